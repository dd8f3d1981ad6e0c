//! The record's JSON Schema, from the table. A test holds `docs/records.md` to it.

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_on_records_has_the_same_fields_types_and_meanings() {
        let page = include_str!("../../docs/records.md");
        let tables = page.split_once("\n## `record_id`").unwrap().0;
        for (name, property) in schema()["properties"].as_object().unwrap() {
            let bold = if Field::named(name).unwrap().is_required { "**" } else { "" };
            let [holds, meaning] = ["type", "description"].map(|key| property[key].as_str().expect(name));
            let row = format!("| {bold}`{name}`{bold} | {holds} | {meaning} |");
            assert!(tables.lines().any(|line| line == row), "docs/records.md lacks:\n{row}");
        }
        let rows = tables.lines().filter(|line| line.starts_with("| ") && !line.starts_with("| Field"));
        assert_eq!(rows.count(), Field::ALL.len());
    }
}
