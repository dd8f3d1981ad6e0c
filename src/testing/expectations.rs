//! Compares the records that arrived with what a test expects.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::diff;
use crate::codecs::json::JsonEncoder;
use crate::config::test_case::{Case, Expectation};
use crate::record::{Batch, Record};
use crate::wording::{counted, shortened};

/// How many records a failure lists.
const MAX_LISTED: usize = 10;

/// An expectation that was not met.
pub struct Failure {
    /// The keys that lead to it from the test.
    pub path: Vec<String>,
    pub message: String,
    /// Those of a diff start with `-` for what was expected, and `+` for what came.
    pub lines: Vec<String>,
}

#[derive(Clone)]
struct Arrival<'a> {
    record: Record<'a>,
    json: Value,
}

pub fn failures(case: &Case, batches: &BTreeMap<&str, Vec<Arc<Batch>>>) -> Vec<Failure> {
    let mut failures = Vec::new();
    let mut add = |key: &str, index: usize, tap: &str, found: Vec<Failure>| {
        failures.extend(found.into_iter().map(|failure| Failure {
            path: [vec![key.to_owned(), index.to_string()], failure.path].concat(),
            message: format!("{tap}: {}", failure.message),
            lines: failure.lines,
        }));
    };
    for (index, expected) in case.outputs.iter().enumerate() {
        let mut arrivals = arrivals(&batches[expected.extract_from.as_str()]);
        arrivals.retain(|it| expected.selection.as_ref().is_none_or(|wanted| wanted.matches(it.record)));
        let found = [counts, fields, conditions].map(|judge| judge(expected, &arrivals));
        add("outputs", index, &expected.extract_from, found.into_iter().flatten().collect());
    }
    for (index, tap) in case.no_outputs_from.iter().enumerate() {
        let arrivals = arrivals(&batches[tap.as_str()]);
        if !arrivals.is_empty() {
            let message = format!("expected no records, got {}", arrivals.len());
            add("no_outputs_from", index, tap, vec![Failure::new(&[], message, listed(&arrivals))]);
        }
    }
    failures
}

impl Failure {
    fn new(path: &[&str], message: String, lines: Vec<String>) -> Self {
        Self { path: path.iter().map(|&key| key.to_owned()).collect(), message, lines }
    }
}

/// The records with their JSON, as a sink would write them.
fn arrivals(batches: &[Arc<Batch>]) -> Vec<Arrival<'_>> {
    let mut arrivals = Vec::new();
    for batch in batches {
        let encoder = JsonEncoder::new(batch);
        arrivals.extend(batch.iter().map(|record| {
            let mut line = Vec::new();
            encoder.write(record, &mut line);
            Arrival { record, json: serde_json::from_slice(&line).unwrap_or_default() }
        }));
    }
    arrivals
}

fn counts(expected: &Expectation, arrivals: &[Arrival<'_>]) -> Vec<Failure> {
    let count = arrivals.len();
    let missed = [
        ("count", "", expected.count.filter(|&wanted| count != wanted)),
        ("at_least", "at least ", expected.at_least.filter(|&least| count < least)),
        ("at_most", "at most ", expected.at_most.filter(|&most| count > most)),
    ];
    let failure = |(key, bound, wanted): (&str, &str, Option<usize>)| {
        let message = format!("expected {bound}{}, got {count}", counted(wanted? as u64, "record"));
        Some(Failure::new(&[key], message, listed(arrivals)))
    };
    missed.into_iter().filter_map(failure).collect()
}

fn fields(expected: &Expectation, arrivals: &[Arrival<'_>]) -> Vec<Failure> {
    let (mut failures, records) = (Vec::new(), arrivals.iter().map(|it| &it.json).collect::<Vec<_>>());
    if let Some(expected_records) = &expected.records
        && let Some(diff) = diff::diff(expected_records, &records)
    {
        let message = match expected_records.len() {
            wanted if wanted == records.len() => "the records differ".to_owned(),
            wanted => format!("expected {}, got {}", counted(wanted as u64, "record"), records.len()),
        };
        failures.push(Failure::new(&["records"], message, diff));
    }
    for (index, wanted) in expected.contains.iter().enumerate() {
        let closest = arrivals.iter().min_by_key(|it| diff::differences(wanted, &it.json));
        let Some(diff) = diff::diff(std::slice::from_ref(wanted), closest.map(|it| &it.json).as_slice())
        else {
            continue;
        };
        let message = match closest {
            Some(it) => format!("no record has these fields; the closest is {}", headline(it)),
            None => "expected a record with these fields, got no records".to_owned(),
        };
        failures.push(Failure::new(&["contains", &index.to_string()], message, diff));
    }
    failures
}

fn conditions(expected: &Expectation, arrivals: &[Arrival<'_>]) -> Vec<Failure> {
    let mut failures = Vec::new();
    for (index, condition) in expected.conditions.iter().enumerate() {
        let others: Vec<_> = arrivals.iter().filter(|it| !condition.matches(it.record)).cloned().collect();
        let message = match (others.len(), arrivals.len()) {
            (_, 0) => "expected records that meet the condition, got no records".to_owned(),
            (0, _) => continue,
            (others, all) => format!("the condition fails for {others} of {}", counted(all as u64, "record")),
        };
        failures.push(Failure::new(&["conditions", &index.to_string()], message, listed(&others)));
    }
    failures
}

fn listed(arrivals: &[Arrival<'_>]) -> Vec<String> {
    let more = arrivals.len().checked_sub(MAX_LISTED).filter(|&more| more > 0);
    let lines = arrivals.iter().take(MAX_LISTED).map(|it| format!("  {}", headline(it)));
    lines.chain(more.map(|more| format!("  and {more} more"))).collect()
}

/// A short description that identifies a record.
fn headline(Arrival { record, json }: &Arrival<'_>) -> String {
    let message = json["message"].as_str().unwrap_or_default();
    let from = match (json["record_type"].as_str(), record.fields.log_line) {
        (Some("log") | None, line) => match json["log_file"].as_str() {
            Some(file) => format!("{file}:{line}"),
            None => format!("line {line}"),
        },
        (Some(derived), _) => derived.to_owned(),
    };
    format!("{from}: {} {} {}", record.level().name(), record.event_name(), shortened(message, 80))
}
