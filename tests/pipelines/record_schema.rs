//! `etcdship schema record`, against what is really written.

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::Value;

use crate::binary::etcdship;
use crate::editing::{recordings, records, run};

/// Knows the keywords that the schema uses, and fails on any other.
fn meets(value: &Value, schema: &Value) -> bool {
    schema.as_object().unwrap().iter().all(|(keyword, rule)| match (keyword.as_str(), rule.as_str()) {
        ("type", Some("string")) => value.is_string(),
        ("type", Some("integer")) => value.is_u64(),
        ("type", Some("number")) => value.is_number(),
        ("type", Some("boolean")) => value.is_boolean(),
        ("type", Some("array")) => value.is_array(),
        ("type", Some("object")) => value.is_object(),
        ("description", Some(text)) => !text.is_empty(),
        ("format", Some("date-time")) => value.as_str().unwrap().parse::<jiff::Timestamp>().is_ok(),
        ("pattern", Some(pattern)) => Regex::new(pattern).unwrap().is_match(value.as_str().unwrap()),
        ("enum", _) => rule.as_array().unwrap().contains(value),
        ("minimum", _) => value.as_f64() >= rule.as_f64(),
        ("items", _) => value.as_array().unwrap().iter().all(|item| meets(item, rule)),
        ("additionalProperties", _) => value.as_object().unwrap().values().all(|member| meets(member, rule)),
        _ => panic!("unknown keyword {keyword}: {rule}"),
    })
}

#[test]
fn real_records_meet_the_schema() {
    let schema: Value = serde_json::from_str(&etcdship(&["schema", "record"]).run().exits(0).stdout).unwrap();
    let mut seen = BTreeSet::new();
    for record in recordings().iter().flat_map(|path| records(&run(path, "type: condense", "json"))) {
        for name in schema["required"].as_array().unwrap() {
            assert!(record.get(name.as_str().unwrap()).is_some(), "no {name} in {record}");
        }
        for (name, value) in record.as_object().unwrap() {
            // Ids are alike but for their length, and compiling a pattern for each would take minutes.
            let is_id = name.ends_with("_id") || name == "repeat_of";
            let sample = if is_id { format!("{:?}", value.as_str().map(str::len)) } else { String::new() };
            if seen.insert((name.clone(), sample)) || !is_id {
                assert!(meets(value, &schema["properties"][name]), "{name} in {record}");
            }
        }
    }
    assert!(seen.iter().map(|(name, _)| name).collect::<BTreeSet<_>>().len() > 45);
}
