//! What is known of a value before any record is read.

use std::fmt;

use serde::de::{self, DeserializeOwned, Visitor};

use super::FieldPath;
use super::datum::Datum;
use super::tree::{Node, Scope};
use crate::etcd::{self, catalogue};
use crate::incidents::{Cause, CloseReason, Confidence, Incident, Kind, Scope as Reach, Severity, Status};
use crate::record::{Field, FieldType, Level, RecordType};
use crate::wording;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Bool,
    Number,
    Text,
    Time,
    Duration,
    List,
    Object,
    /// The type depends on the record, as for etcd's own fields and those that a transform adds.
    Any,
}

impl Type {
    pub fn fits(self, other: Self) -> bool {
        self == other || self == Self::Any || other == Self::Any
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names =
            ["true or false", "a number", "text", "a time", "a duration", "a list", "an object", "any value"];
        f.write_str(names[*self as usize])
    }
}

/// A compiled part of a condition.
pub struct Typed {
    pub node: Node,
    pub holds: Type,
}

impl Typed {
    /// Folds the node to a constant if it does not depend on the record.
    pub fn new(node: Node, holds: Type) -> Result<Self, String> {
        if !node.is_foldable() {
            return Ok(Self { node, holds });
        }
        let constant = node.value(&Scope::default()).map(Datum::into_owned).ok_or(match holds {
            Type::Time => r#"write a time like "2026-03-30T20:45:10Z" or "2026-03-30""#,
            Type::Duration => r#"write a duration like "500ms" or "1h30m""#,
            _ => "this never has a value",
        })?;
        Ok(Self { node: Node::Constant(constant), holds })
    }

    pub fn text(text: &str) -> Self {
        Self { node: Node::Constant(Datum::Text(text.to_owned().into())), holds: Type::Text }
    }

    pub fn boolean(node: Node) -> Self {
        Self { node, holds: Type::Bool }
    }

    /// `name` may reach into an object.
    pub fn of_field(name: &str) -> Result<Self, String> {
        let holds = match name.split_once('.') {
            Some(("labels", _)) => Type::Text,
            Some(("incident", member)) => type_in_incident(member)?,
            _ => Field::named(name).map_or(Type::Any, |field| match field.holds {
                FieldType::Text => Type::Text,
                FieldType::Time => Type::Time,
                FieldType::Integer | FieldType::Number => Type::Number,
                FieldType::Bool => Type::Bool,
                FieldType::List => Type::List,
                FieldType::Object => Type::Object,
            }),
        };
        let node = Node::Field(FieldPath::new(name));
        // Inside an object, a time is text.
        let is_written_time = holds == Type::Time && name.contains('.');
        let node = if is_written_time { Node::Unary(super::functions::to_time, node.into()) } else { node };
        Ok(Self { node, holds })
    }

    pub fn field(&self) -> Option<&str> {
        if let Node::Field(path) = &self.node { Some(path.as_str()) } else { None }
    }

    pub fn constant_text(&self) -> Option<&str> {
        if let Node::Constant(constant) = &self.node { constant.text() } else { None }
    }

    /// Its possible values, if it is a field with a fixed set of them.
    pub fn vocabulary(&self) -> Option<Vocabulary> {
        let (words, is_ranked) = match self.field()? {
            "level" => (names_in::<Level>(), true),
            "incident_severity" | "incident.severity" => (names_in::<Severity>(), true),
            "incident.confidence" => (names_in::<Confidence>(), true),
            "record_type" => (names_in::<RecordType>(), false),
            "incident_kind" | "incident.kind" => (names_in::<Kind>(), false),
            "incident.status" => (names_in::<Status>(), false),
            "incident.close_reason" => (names_in::<CloseReason>(), false),
            "incident.scope" => (names_in::<Reach>(), false),
            "incident.cause" => (names_in::<Cause>(), false),
            "event_name" => (catalogue::EVENTS.iter().map(|event| event.about.name).collect(), false),
            "k8s_verb" => (etcd::K8S_VERBS.to_vec(), false),
            "request_op" => (etcd::request_ops().collect(), false),
            "error_type" => (catalogue::error_types().into_iter().collect(), false),
            _ => return None,
        };
        Some(Vocabulary { words, is_ranked })
    }
}

/// For an error: the field with its type, or the type alone.
impl fmt::Display for Typed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.field() {
            Some(field) => write!(f, "`{field}` ({})", self.holds),
            None => self.holds.fmt(f),
        }
    }
}

pub struct Vocabulary {
    pub words: Vec<&'static str>,
    /// Whether the values are ordered, from lowest to highest.
    pub is_ranked: bool,
}

fn type_in_incident(member: &str) -> Result<Type, String> {
    let members = names_in::<Incident>();
    if !members.contains(&member) {
        return Err(format!("`incident` has no `{member}`{}", wording::suggestion(member, members)));
    }
    Ok(match member.rsplit('_').next() {
        Some("at") => Type::Time,
        Some("ms" | "requests") => Type::Number,
        Some("offender") => Type::Object,
        Some("settling") => Type::Bool,
        Some("suspects" | "evidence" | "steps") => Type::List,
        _ => Type::Text,
    })
}

/// The variants of an enum or the fields of a struct, as serde names them, so that no list is kept twice.
fn names_in<T: DeserializeOwned>() -> Vec<&'static str> {
    let mut names = Vec::new();
    let _ = T::deserialize(NameCollector(&mut names));
    names
}

struct NameCollector<'a>(&'a mut Vec<&'static str>);

impl<'de> de::Deserializer<'de> for NameCollector<'_> {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("only the names are wanted"))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        self.deserialize_struct(name, variants, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        self.0.extend(fields);
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map identifier ignored_any
    }
}
