//! `sample`, `throttle` and `dedupe`.

use std::collections::BTreeMap;
use std::io::Write;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::binary::{Outcome, etcdship, repository};
use crate::conditions::{line_numbers, through};

fn line(second: i64, level: &str, message: &str) -> String {
    let time = jiff::Timestamp::from_second(1_767_600_000 + second).unwrap();
    format!("{}\n", json!({"level": level, "ts": format!("{time:.6}"), "caller": "a/b.go:1", "msg": message}))
}

/// An `info` line for each letter, all in one second.
fn lines(second: i64, messages: &str) -> String {
    messages.chars().map(|message| line(second, "info", &message.to_string())).collect()
}

fn messages(outcome: &Outcome) -> String {
    outcome.logs().iter().map(|record| record["message"].as_str().unwrap()).collect()
}

/// Every record that comes out of one transform after `incidents`.
fn of_the_outage(options: &str) -> Vec<Value> {
    let yaml = format!(
        "sources: {{ log: {{ type: file, include: ['{}'] }} }}
transforms:
  parsed: {{ type: parse_etcd, inputs: [log] }}
  joined: {{ type: incidents, inputs: [parsed] }}
  it: {{ inputs: [joined], {options} }}
sinks: {{ out: {{ type: stdout, inputs: [it] }} }}",
        repository("examples/outage")
    );
    let outcome = etcdship(&["run", "p.yaml"]).file("p.yaml", yaml).run();
    outcome.exits(0).stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A log that grows, and runs that each resume where the last one stopped.
struct Resuming(TempDir);

impl Resuming {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn run(&self, options: &str, more: &str) -> Outcome {
        let (log, state) = (self.0.path().join("etcd.log"), self.0.path().join("state"));
        let mut file = std::fs::File::options().create(true).append(true).open(&log).unwrap();
        file.write_all(more.as_bytes()).unwrap();
        let yaml = format!(
            "state_dir: {state:?}
sources: {{ log: {{ type: file, include: [{log:?}] }} }}
transforms: {{ parsed: {{ type: parse_etcd, inputs: [log] }}, it: {{ inputs: [parsed], {options} }} }}
sinks: {{ out: {{ type: stdout, inputs: [it] }} }}"
        );
        etcdship(&["run", "p.yaml"]).file("p.yaml", yaml).run()
    }
}

#[test]
fn a_sample_is_of_the_right_size_and_the_same_each_time() {
    let log: String = (0..4000).map(|second| line(second, "info", "a")).collect();
    let [first, second] = [(); 2].map(|()| through("type: sample, rate: 10").feed(&log).logs());
    assert!((320..480).contains(&first.len()), "{}", first.len());
    assert_eq!(first, second);
}

#[test]
fn a_sample_keeps_requests_whole() {
    let lines_by_request = |options| {
        let mut counts = BTreeMap::<String, u32>::new();
        for id in of_the_outage(options).iter().filter_map(|record| record["request_id"].as_str()) {
            *counts.entry(id.to_owned()).or_default() += 1;
        }
        counts
    };
    let (all, kept) = (lines_by_request("type: sample, rate: 1"), lines_by_request("type: sample, rate: 2"));
    assert!(kept.len() < all.len() && kept.values().any(|&lines| lines > 1));
    assert!(kept.iter().all(|(id, lines)| all[id] == *lines));
}

#[test]
fn a_sample_by_key_keeps_a_value_always_or_never() {
    let log = lines(0, &"abcdefghijklmnopqrstuvwxyz".repeat(3));
    let kept = messages(&through("type: sample, rate: 2, key_field: message").feed(log));
    assert!((1..26).contains(&(kept.len() / 3)), "{kept}");
    assert_eq!(kept, kept[..kept.len() / 3].repeat(3));
}

#[test]
fn incident_events_are_spared_unless_asked() {
    let events = |options: &str| {
        of_the_outage(options).iter().filter(|record| record["record_type"] == "incident").count()
    };
    let all = events("type: filter, level: debug");
    for options in ["type: sample, rate: 1000000000", "type: throttle, threshold: 1, window_secs: 86400"] {
        assert_eq!(events(options), all);
        assert!(events(&format!("{options}, spare_important: false")) < all);
    }
}

#[test]
fn errors_and_excluded_lines_are_spared_and_use_no_allowance() {
    let log = line(0, "error", "e") + &lines(0, "xabx") + &line(0, "error", "e");
    let exclude = r#"exclude: 'message == "x"'"#;
    assert_eq!(messages(&through(&format!("type: sample, rate: 1000000000, {exclude}")).feed(&log)), "exxe");
    let throttle = format!("type: throttle, threshold: 1, window_secs: 1, {exclude}");
    assert_eq!(messages(&through(&throttle).feed(&log)), "exaxe");
}

#[test]
fn a_throttle_counts_by_key_in_the_records_own_time() {
    // The third part is late, and counts against its own window.
    let log = [lines(0, "aaab"), lines(60, "aaa"), lines(59, "abb"), lines(119, "ab")].concat();
    let outcome =
        through("type: throttle, threshold: 2, window_secs: 60, key_field: '{{ message }}'").feed(log);
    assert_eq!(line_numbers(&outcome.logs()), [1, 2, 4, 5, 6, 9, 12]);
}

#[test]
fn keys_beyond_the_bound_pass_with_one_warning() {
    let log: String = (0..4100).map(|key| line(0, "info", &key.to_string()).repeat(2)).collect();
    let outcome = through("type: throttle, threshold: 1, window_secs: 1, key_field: message").feed(log);
    assert_eq!(outcome.logs().len(), 4096 + 2 * 4);
    assert_eq!(outcome.stderr.matches("`message` has more than 4096 values").count(), 1);
}

#[test]
fn a_throttle_keeps_its_counts_across_runs_while_they_mean_the_same() {
    let runs = Resuming::new();
    let run =
        |options: &str, more| messages(&runs.run(&format!("type: throttle, {options}"), &lines(0, more)));
    assert_eq!(run("threshold: 3, window_secs: 60", "ab"), "ab");
    assert_eq!(run("threshold: 3, window_secs: 60", "cde"), "c");
    assert_eq!(run("threshold: 4, window_secs: 60", "fg"), "f");
    assert_eq!(run("threshold: 2, window_secs: 30", "hij"), "hi");
}

#[test]
fn dedupe_drops_a_second_copy_of_a_record_but_not_a_twin_line() {
    let yaml = "
sources: { one: { type: file, include: [a.log] }, two: { type: file, include: [copy.log] } }
transforms:
  first: { type: parse_etcd, inputs: [one] }
  second: { type: parse_etcd, inputs: [two] }
  once: { type: dedupe, inputs: [first, second] }
sinks: { out: { type: file, inputs: [once], path: out } }";
    let log = lines(0, "aab");
    let outcome =
        etcdship(&["run", "p.yaml"]).file("p.yaml", yaml).file("a.log", &log).file("copy.log", &log).run();
    assert_eq!(outcome.exits(0).says("3 filtered").file("out").lines().count(), 3);
}

#[test]
fn dedupe_by_fields_forgets_the_oldest_and_passes_lines_without_them() {
    let kept = |options: &str, log| messages(&through(&format!("type: dedupe, {options}")).feed(log));
    assert_eq!(kept("fields: { match: [message] }, cache: { num_events: 2 }", lines(0, "abacab")), "abcab");
    let levels = lines(0, "aa") + &line(1, "warn", "a");
    assert_eq!(kept("fields: { match: [message, k8s_name, level] }", levels), "aa");
    assert_eq!(kept("fields: { match: [request_key] }", lines(0, "aaa")), "aaa");
}

#[test]
fn dedupe_remembers_across_runs_while_the_fields_are_the_same() {
    let runs = Resuming::new();
    let run = |options: &str, more| messages(&runs.run(&format!("type: dedupe, {options}"), &lines(0, more)));
    assert_eq!(run("fields: { match: [message] }", "abca"), "abc");
    assert_eq!(run("fields: { match: [message] }", "bd"), "d");
    assert_eq!(run("fields: { match: [message] }, cache: { num_events: 2 }", "dca"), "a");
    assert_eq!(run("fields: { match: [message, k8s_name] }", "aa"), "a");
}

#[test]
fn a_large_cache_saves_only_its_newest_entries() {
    let (runs, options) =
        (Resuming::new(), "type: dedupe, fields: { match: [message] }, cache: { num_events: 100000 }");
    runs.run(options, &(0..12_000).map(|key| line(0, "info", &key.to_string())).collect::<String>()).exits(0);
    assert!(runs.0.path().join("state/checkpoint").metadata().unwrap().len() < 140 * 1024);
    assert_eq!(messages(&runs.run(options, &(line(0, "info", "11999") + &line(0, "info", "7")))), "7");
}

#[test]
fn bad_options_are_explained() {
    let cases = [
        ("type: sample, rate: 0", "more than zero"),
        ("type: sample, rate: 2, key_field: k8s_nmae", "did you mean `k8s_name`?"),
        ("type: sample, rate: 2, exclude: 'levle == 1'", "did you mean `level`?"),
        ("type: throttle, threshold: 0, window_secs: 1", "more than zero"),
        ("type: throttle, threshold: 1, window_secs: 0", "at least 0.001"),
        ("type: throttle, threshold: 1, window_secs: 1, key_field: '{{ a }}-{{ b }}'", "one field's name"),
        ("type: dedupe, fields: { match: [] }", "at least one field"),
        ("type: dedupe, fields: { match: [mesage] }", "did you mean `message`?"),
        ("type: dedupe, cache: { num_events: 0 }", "must be 1 to"),
    ];
    for (options, words) in cases {
        through(options).run().exits(2).says(words);
    }
}
