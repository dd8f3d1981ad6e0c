use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde_json::value::RawValue;

/// The value of a field.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// A string. Times and ids are strings too.
    Text(Cow<'a, str>),
    /// A count or a size.
    Integer(u64),
    /// A duration in milliseconds, or any other number.
    Number(f64),
    /// A flag.
    Bool(bool),
    /// A list of strings.
    List(Vec<Cow<'a, str>>),
    /// Valid JSON on one line: an object, or a value from one that fits no other variant.
    Json(Cow<'a, str>),
}

impl Value<'_> {
    /// The same value, no longer borrowing from its record.
    pub fn into_owned(self) -> Value<'static> {
        let own = |text: Cow<'_, str>| Cow::Owned(text.into_owned());
        match self {
            Self::Text(text) => Value::Text(own(text)),
            Self::Integer(integer) => Value::Integer(integer),
            Self::Number(number) => Value::Number(number),
            Self::Bool(flag) => Value::Bool(flag),
            Self::List(items) => Value::List(items.into_iter().map(own).collect()),
            Self::Json(json) => Value::Json(own(json)),
        }
    }

    /// The members of an object, by name; nothing for any other value.
    pub(crate) fn members(&self) -> BTreeMap<String, Value<'static>> {
        let Self::Json(json) = self else { return BTreeMap::new() };
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(json).unwrap_or_default();
        members.into_iter().filter_map(|(name, json)| Some((name, Value::from_json(json.get())?))).collect()
    }

    /// Any JSON value, as the variant that fits it.
    pub(crate) fn parse(json: &str) -> Value<'static> {
        match json.starts_with('[').then(|| serde_json::from_str(json)) {
            Some(Ok(items)) => Value::List(items),
            _ => Self::from_json(json).unwrap_or_else(|| Value::Json(Cow::Owned(json.to_owned()))),
        }
    }

    fn from_json(json: &str) -> Option<Value<'static>> {
        Some(match json.as_bytes().first()? {
            b'n' => return None,
            b'"' => Value::Text(Cow::Owned(serde_json::from_str(json).ok()?)),
            b't' | b'f' => Value::Bool(json == "true"),
            b'[' | b'{' => Value::Json(Cow::Owned(json.to_owned())),
            _ => json.parse().map(Value::Integer).or_else(|_| json.parse().map(Value::Number)).ok()?,
        })
    }
}

/// Bare text, as in a label or a key. Lists are joined by commas.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) | Self::Json(text) => f.write_str(text),
            Self::Integer(integer) => integer.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Bool(flag) => flag.fmt(f),
            Self::List(items) => f.write_str(&items.join(",")),
        }
    }
}
