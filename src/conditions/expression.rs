//! An expression that gives a field its value.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::tree::Scope;
use super::types::{Type, Typed};
use super::{compile, syntax};
use crate::options::Mention;
use crate::record::{FieldType, Record, Value};

/// Such as `duration_ms / 1000.0`.
pub struct Expression {
    typed: Typed,
    names: compile::Names,
}

impl Expression {
    /// `None` if it depends on a field that the record lacks.
    #[inline]
    pub fn value(&self, record: Record<'_>) -> Option<Value<'static>> {
        self.typed.node.value(&Scope::of(record))?.into_value()
    }

    /// The type of its value, or `None` if that depends on the record.
    pub fn gives(&self) -> Option<FieldType> {
        Some(match self.typed.holds {
            Type::Bool => FieldType::Bool,
            Type::Number => FieldType::Number,
            Type::Text | Type::Time => FieldType::Text,
            Type::List => FieldType::List,
            Type::Object => FieldType::Object,
            Type::Duration | Type::Any => return None,
        })
    }

    pub fn mentions(&self, path: &[&str]) -> Vec<Mention> {
        self.names.mentions(path)
    }
}

impl<'de> Deserialize<'de> for Expression {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text,
            plain @ (serde_json::Value::Number(_) | serde_json::Value::Bool(_)) => plain.to_string(),
            _ => {
                return Err(D::Error::custom(
                    "an expression is one string of CEL, like 'duration_ms / 1000.0'",
                ));
            }
        };
        let (expression, source) = syntax::parse(&text).map_err(D::Error::custom)?;
        let (typed, names) = compile::expression(&expression, &source).map_err(D::Error::custom)?;
        Ok(Self { typed, names })
    }
}

impl JsonSchema for Expression {
    fn schema_name() -> Cow<'static, str> {
        "Expression".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "number", "boolean"], "description": "A value in CEL, like `duration_ms / 1000.0`." })
    }
}
