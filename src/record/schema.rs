//! The record's JSON Schema, from the table. `docs/records.md` is generated from it.

use serde_json::{Map, Value, json};

use super::by_name::Constraint;
use super::{Field, FieldType};

impl FieldType {
    /// Its name in JSON Schema.
    pub fn json_type(self) -> &'static str {
        match self {
            Self::Text | Self::Time => "string",
            Self::Integer => "integer",
            Self::Number => "number",
            Self::Bool => "boolean",
            Self::List => "array",
            Self::Object => "object",
        }
    }
}

pub fn schema() -> Value {
    let properties: Map<_, _> = Field::ALL.iter().map(|field| (field.name.into(), property(field))).collect();
    let required: Vec<_> =
        Field::ALL.iter().filter(|field| field.is_required).map(|field| field.name).collect();
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "etcdship record",
        "description": "A field that does not apply is absent, never null. Transforms and later versions may add fields.",
        "type": "object",
        "required": required,
        "properties": properties,
    })
}

fn property(field: &Field) -> Value {
    let mut property = json!({ "type": field.holds.json_type(), "description": field.meaning });
    let (keyword, value) = match (field.constraint, field.holds) {
        (Some(Constraint::OneOf(names)), _) => ("enum", json!(names)),
        (Some(Constraint::Pattern(pattern)), _) => ("pattern", json!(pattern)),
        (Some(Constraint::StringMembers), _) => ("additionalProperties", json!({ "type": "string" })),
        (_, FieldType::Time) => ("format", json!("date-time")),
        (_, FieldType::Integer | FieldType::Number) => ("minimum", json!(0)),
        (_, FieldType::List) => ("items", json!({ "type": "string" })),
        _ => return property,
    };
    property[keyword] = value;
    property
}
