//! Compares records with the fields that a test gives of them.

use serde_json::Value;
use similar::TextDiff;

use crate::config::test_case::{ExpectedFields, leaves};

/// The most lines of a diff that are shown.
const LONGEST: usize = 60;
/// How many records beyond the expected ones a diff shows.
const MAX_EXTRA: usize = 5;

/// In how many of the expected fields the record is different.
pub fn differences(expected: &ExpectedFields, record: &Value) -> usize {
    leaves(expected).iter().filter(|(path, wanted)| !same(wanted, find(record, path))).count()
}

/// The lines of a diff, or `None` if each record has the fields that are expected at its position.
pub fn diff(expected_records: &[ExpectedFields], records: &[&Value]) -> Option<Vec<String>> {
    let fits = |expected: &ExpectedFields, record: &Value| differences(expected, record) == 0;
    if expected_records.len() == records.len()
        && expected_records.iter().zip(records).all(|(it, record)| fits(it, record))
    {
        return None;
    }
    let wanted: String = expected_records.iter().map(|expected| written(leaves(expected))).collect();
    let (mut found, mut unmet) = (String::new(), Vec::from_iter(expected_records));
    for (index, record) in records.iter().enumerate().take(expected_records.len() + MAX_EXTRA) {
        // After one record too many or too few, the others should still line up.
        let met = unmet.iter().position(|it| fits(it, record)).map(|at| unmet.remove(at));
        let own = expected_records.get(index).filter(|own| !fits(own, record));
        let mut fields = match met.or(own) {
            Some(expected) => leaves(expected),
            None => {
                let known = ["log_file", "log_line", "event_name", "message"]
                    .map(|name| (name.to_owned(), &record[name]));
                known.into_iter().filter(|(_, value)| !value.is_null()).collect()
            }
        };
        for (path, value) in &mut fields {
            if !same(value, find(record, path)) {
                *value = find(record, path);
            }
        }
        found += &written(fields);
    }
    let diff = TextDiff::from_lines(&wanted, &found);
    let mut lines = Vec::new();
    for (index, hunk) in diff.grouped_ops(4).iter().enumerate() {
        lines.extend((index > 0).then(|| "  …".to_owned()));
        let changes = hunk.iter().flat_map(|operation| diff.iter_changes(operation));
        lines.extend(changes.map(|change| format!("{} {}", change.tag(), change.value().trim_end())));
    }
    if lines.len() > LONGEST {
        lines.splice(LONGEST.., ["  …".to_owned()]);
    }
    let more = records.len().saturating_sub(expected_records.len() + MAX_EXTRA);
    lines.extend((more > 0).then(|| format!("  and {more} more")));
    Some(lines)
}

/// A bullet starts each record, as a dash would look like the diff's.
fn written(fields: Vec<(String, &Value)>) -> String {
    let line = |(index, (path, value))| format!("{} {path}: {value}\n", if index == 0 { '*' } else { ' ' });
    if fields.is_empty() {
        "* any record\n".to_owned()
    } else {
        fields.into_iter().enumerate().map(line).collect()
    }
}

/// Null if the record lacks it. A name may itself hold a dot.
fn find<'a>(record: &'a Value, path: &str) -> &'a Value {
    match (record.get(path), path.split_once('.')) {
        (None, Some((object, member))) => find(&record[object], member),
        (found, _) => found.unwrap_or(&Value::Null),
    }
}

/// YAML cannot tell the id `1234` from a number, and the file's `1.50` is kept as text.
fn same(wanted: &Value, found: &Value) -> bool {
    match (wanted, found) {
        (Value::Array(wanted), Value::Array(found)) => {
            wanted.len() == found.len() && wanted.iter().zip(found).all(|(wanted, found)| same(wanted, found))
        }
        (Value::Number(_) | Value::Bool(_), Value::String(text)) => *text == format!("{wanted}"),
        (Value::Number(wanted), Value::Number(found)) if wanted.is_f64() || found.is_f64() => {
            wanted.as_f64() == found.as_f64()
        }
        (Value::String(text), Value::Number(_) | Value::Bool(_)) => {
            serde_json::from_str(text).is_ok_and(|wanted: Value| !wanted.is_string() && same(&wanted, found))
        }
        (Value::String(wanted), Value::String(found)) if wanted != found => {
            let instant = |text: &str| text.parse::<jiff::Timestamp>().ok();
            instant(wanted).is_some_and(|wanted| Some(wanted) == instant(found))
        }
        _ => wanted == found,
    }
}
