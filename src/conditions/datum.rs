//! The values that a condition computes with.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;

use serde_json::value::RawValue;

use crate::codecs::json::write_value;
use crate::record::{Timestamp, Value, text};

#[derive(Clone, Debug)]
pub enum Datum<'a> {
    Bool(bool),
    /// Wide enough for CEL's `int` and for etcd's unsigned ids.
    Integer(i128),
    Float(f64),
    Text(Cow<'a, str>),
    /// Nanoseconds since the Unix epoch.
    Time(i128),
    /// Nanoseconds.
    Duration(i128),
    List(Arc<[Datum<'static>]>),
    /// As JSON, which is read only if a member is asked for.
    Object(Cow<'a, str>),
    /// Only as an item of a list, where it keeps the others in their places.
    Null,
}

impl<'a> Datum<'a> {
    #[inline]
    pub fn from_value(value: Value<'a>) -> Option<Self> {
        Some(match value {
            Value::Text(text) => Self::Text(text),
            Value::Integer(integer) => Self::Integer(integer.into()),
            Value::Number(number) => Self::Float(number),
            Value::Bool(flag) => Self::Bool(flag),
            Value::List(items) => Self::list(items.into_iter().map(Self::Text)),
            Value::Json(json) if json.starts_with('{') => Self::Object(json),
            Value::Json(json) => Datum::from_json(&json)?.into_owned(),
        })
    }

    /// `None` for `null`, which counts as absent.
    pub fn from_json(json: &'a str) -> Option<Self> {
        Some(match json.as_bytes().first()? {
            b'"' => Self::Text(match json.get(1..json.len() - 1)? {
                inside if text::is_escaped(inside) => text::unescape(inside),
                _ => Cow::Owned(serde_json::from_str(json).ok()?),
            }),
            b'{' => Self::Object(Cow::Borrowed(json)),
            b'[' => {
                let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
                Self::list(items.into_iter().map(|item| Self::from_json(item.get()).unwrap_or(Self::Null)))
            }
            b't' | b'f' => Self::Bool(json == "true"),
            _ => json.parse().map(Self::Integer).or_else(|_| json.parse().map(Self::Float)).ok()?,
        })
    }

    pub fn time(time: Timestamp) -> Self {
        Self::Time(i128::from(time.micros()) * 1000)
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::List(items.into_iter().map(Self::into_owned).collect())
    }

    pub fn into_owned(self) -> Datum<'static> {
        match self {
            Self::Bool(flag) => Datum::Bool(flag),
            Self::Integer(integer) => Datum::Integer(integer),
            Self::Float(float) => Datum::Float(float),
            Self::Text(text) => Datum::Text(Cow::Owned(text.into_owned())),
            Self::Time(nanos) => Datum::Time(nanos),
            Self::Duration(nanos) => Datum::Duration(nanos),
            Self::List(items) => Datum::List(items),
            Self::Null => Datum::Null,
            Self::Object(json) => Datum::Object(Cow::Owned(json.into_owned())),
        }
    }

    /// The same value, without a copy of its text.
    #[inline]
    pub fn borrowed(&self) -> Datum<'_> {
        match self {
            Self::Text(text) => Datum::Text(Cow::Borrowed(text)),
            other => other.clone(),
        }
    }

    #[inline]
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    #[inline]
    pub fn float(&self) -> Option<f64> {
        match *self {
            // The narrower conversion is one instruction.
            Self::Integer(wide) => Some(i64::try_from(wide).map_or_else(|_| wide as f64, |it| it as f64)),
            Self::Float(float) => Some(float),
            _ => None,
        }
    }

    /// Of a list, or the names in an object.
    pub fn items(&self) -> Option<Arc<[Datum<'static>]>> {
        match self {
            Self::List(items) => Some(Arc::clone(items)),
            Self::Object(json) => Some(
                Value::Json(Cow::Borrowed(json))
                    .members()
                    .into_keys()
                    .map(|name| Datum::Text(name.into()))
                    .collect(),
            ),
            _ => None,
        }
    }

    /// As a field. `None` for what no field can hold.
    #[inline]
    pub fn into_value(self) -> Option<Value<'static>> {
        Some(match self {
            Self::Bool(flag) => Value::Bool(flag),
            Self::Integer(integer) => u64::try_from(integer)
                .map_or_else(|_| Value::Json(integer.to_string().into()), Value::Integer),
            Self::Float(float) => Value::Number(Some(float).filter(|float| float.is_finite())?),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Time(nanos) => {
                Value::Text(Timestamp::from_micros((nanos / 1000).try_into().ok()?).to_string().into())
            }
            Self::List(items) => {
                let mut json = Vec::new();
                for item in items.iter() {
                    json.push(if json.is_empty() { b'[' } else { b',' });
                    write_value(&item.clone().into_value().unwrap_or(Value::Json("null".into())), &mut json);
                }
                Value::parse(&if json.is_empty() {
                    "[]".into()
                } else {
                    String::from_utf8_lossy(&json) + "]"
                })
            }
            Self::Object(json) => Value::Json(json.into_owned().into()),
            Self::Duration(_) | Self::Null => return None,
        })
    }

    pub fn member(&self, name: &str) -> Option<Datum<'static>> {
        let Self::Object(json) = self else { return None };
        Datum::from_value(Value::Json(Cow::Borrowed(json)).members().remove(name)?)
    }

    /// `None` if the two have no order.
    #[inline]
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Text(one), Self::Text(other)) => Some(one.cmp(other)),
            (Self::Bool(one), Self::Bool(other)) => Some(one.cmp(other)),
            (Self::Integer(one), Self::Integer(other))
            | (Self::Time(one), Self::Time(other))
            | (Self::Duration(one), Self::Duration(other)) => Some(one.cmp(other)),
            _ => self.float()?.partial_cmp(&other.float()?),
        }
    }

    /// Values of different types are unequal, but all numbers are of one type.
    #[inline]
    pub fn equals(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Text(one), Self::Text(other)) => one == other,
            (Self::Object(one), Self::Object(other)) => {
                let [one, other] =
                    [one, other].map(|json| serde_json::from_str::<serde_json::Value>(json).ok());
                one == other
            }
            (Self::Null, Self::Null) => true,
            (Self::List(one), Self::List(other)) => {
                one.len() == other.len() && one.iter().zip(other.iter()).all(|(one, other)| one.equals(other))
            }
            _ => self.compare(other) == Some(Ordering::Equal),
        }
    }
}
