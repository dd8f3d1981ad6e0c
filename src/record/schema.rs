//! The record's JSON Schema. `meanings.tsv` describes each field, and a test holds `docs/records.md` to it.

use serde_json::{Map, Value, json};

use super::{Field, FieldType, RecordType};

const MEANINGS: &str = include_str!("meanings.tsv");
const REQUIRED: [&str; 8] =
    ["timestamp", "level", "message", "event_name", "tags", "record_type", "record_id", "log_stream"];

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
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "etcdship record",
        "description": "A field that does not apply is absent, never null. Transforms and later versions may add fields.",
        "type": "object",
        "required": REQUIRED,
        "properties": properties,
    })
}

fn property(field: &Field) -> Value {
    let meaning = MEANINGS.lines().find_map(|row| row.strip_prefix(field.name)?.strip_prefix('\t'));
    let mut property = json!({ "type": field.holds.json_type(), "description": meaning });
    let (keyword, value) = match (field.name, field.holds) {
        ("level", _) => ("enum", json!(super::Level::NAMES)),
        ("record_type", _) => ("enum", json!(RecordType::NAMES)),
        ("record_id" | "request_id" | "incident_id" | "repeat_of", _) => ("pattern", json!("^[0-9a-f]{32}$")),
        ("cluster_id" | "member_id" | "leader_id" | "peer_id", _) => ("pattern", json!("^[0-9a-f]{1,16}$")),
        ("labels", _) => ("additionalProperties", json!({ "type": "string" })),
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
            let bold = if REQUIRED.contains(&name.as_str()) { "**" } else { "" };
            let [holds, meaning] = ["type", "description"].map(|key| property[key].as_str().expect(name));
            let row = format!("| {bold}`{name}`{bold} | {holds} | {meaning} |");
            assert!(tables.lines().any(|line| line == row), "docs/records.md lacks:\n{row}");
        }
        let rows = tables.lines().filter(|line| line.starts_with("| ") && !line.starts_with("| Field"));
        assert_eq!([rows.count(), MEANINGS.lines().count()], [Field::ALL.len(); 2]);
    }
}
