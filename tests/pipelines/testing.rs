//! `etcdship test`.

use crate::binary::{Invocation, Outcome, etcdship};
use crate::receiver::Receiver;

const LOG: &str = r#"{"level":"info","ts":"2026-01-05T10:00:01.000Z","msg":"hello"}
{"level":"warn","ts":"2026-01-05T10:00:02.000Z","msg":"slow fdatasync","took":"1.5s"}
{"level":"error","ts":"2026-01-05T10:00:03.000Z","msg":"bye \u001b[2J"}
"#;

/// The tests start on line 12.
const PIPELINE: &str = r#"state_dir: state
sources:
  etcd: { type: file, include: [absent.log], follow: true }
transforms:
  parsed: { type: parse_etcd, inputs: [etcd], member_id: 1234 }
  by: { type: route, inputs: [parsed], route: { bad: level >= "warn", none: level == "fatal" } }
sinks:
  web: { type: http, inputs: [by.bad], uri: "${URL:-http://127.0.0.1:1}" }
  disk: { type: file, inputs: [parsed], path: out.json, buffer: { type: disk } }
  idle: { type: stdout, inputs: [by.none] }
tests:
"#;

fn test(tests: &str) -> Invocation {
    etcdship(&["test", "in/p.yaml"]).file("in/p.yaml", format!("{PIPELINE}{tests}")).file("in/etcd.log", LOG)
}

/// `expectation` is on line 16.
fn expecting(from: &str, expectation: &str) -> Outcome {
    let start = "  - name: it\n    inputs: [{ file: etcd.log }]\n    outputs:";
    test(&format!("{start}\n      - extract_from: {from}\n        {expectation}")).run()
}

#[test]
fn a_passing_test_touches_no_sink_and_no_state() {
    let receiver = Receiver::accepting();
    let run = test(
        r#"  - name: trouble goes out
    inputs: [{ file: etcd.log }]
    outputs:
      - extract_from: web
        count: 2
        records: [{ duration_ms: 1500.0, member_id: 1234, tags: [slow_disk] }, { duration_ms: null }]
        conditions: ['level >= "warn"']
      - { extract_from: disk, where: 'level == "info"', at_least: 1, at_most: 1 }
      - { extract_from: by._unmatched, contains: [{ message: hello }] }
    no_outputs_from: [idle, by.none]"#,
    );
    let left = ["state", "out.json", "in/state"].map(|name| run.path(name));
    let outcome = run.env("URL", &receiver.url).run();
    assert_eq!(outcome.is_quiet().stdout, "ok     in/p.yaml:12:5: trouble goes out\n1 passed, 0 failed\n");
    assert!(receiver.requests().is_empty() && left.iter().all(|path| !path.exists()));
}

#[test]
fn each_kind_of_expectation_can_fail_and_names_its_line() {
    for (from, expectation, words) in [
        ("web", "count: 1", "web: expected 1 record, got 2\n      in/etcd.log:2: warn "),
        ("web", "at_least: 3", "web: expected at least 3 records, got 2"),
        ("web", "at_most: 0", "web: expected at most 0 records, got 2"),
        ("web", "records: []", "web: expected 0 records, got 2"),
        ("web", "records: [{ level: error }, { level: warn }]", "web: the records differ"),
        ("web", "contains: [{ level: warn, duration_ms: 2 }]", "the closest is in/etcd.log:2"),
        ("idle", "contains: [{}]", "idle: expected a record with these fields, got no records"),
        (
            "web",
            "conditions: [duration_ms > 1]",
            "web: the condition fails for 1 of 2 records\n      in/etcd.log:3",
        ),
        ("idle", "conditions: [duration_ms > 1]", "got no records"),
    ] {
        let outcome = expecting(from, expectation);
        outcome.exits(1).prints("FAILED in/p.yaml:12:5: it\n  in/p.yaml:16:").prints(words).hides("\x1b");
    }
    let outcome = test("  - { name: it, inputs: [{ lines: hello }], no_outputs_from: [disk] }").run();
    outcome.exits(1).prints("disk: expected no records, got 1").prints("0 passed, 1 failed");
}

#[test]
fn a_diff_has_only_the_fields_that_were_asked_for() {
    let outcome = expecting("disk", "records: [{ message: hello }, { level: warn, duration_ms: 15 }]");
    let diff = r#"
      * message: "hello"
      * level: "warn"
    -   duration_ms: 15
    +   duration_ms: 1500.0
    + * log_file: "in/etcd.log"
    +   log_line: 3
    +   event_name: "unknown"
    +   message: "bye \u001b[2J"
"#;
    outcome.exits(1).prints(diff);
}

#[test]
fn each_test_starts_afresh_and_a_failure_stops_none() {
    let yaml = r#"
sources: { a: { type: stdin }, b: { type: file, include: [b.log] } }
transforms:
  first: { type: parse_etcd, inputs: [a], member_name: a }
  second: { type: parse_etcd, inputs: [b], member_name: b }
  once: { type: dedupe, inputs: [first, second] }
sinks: { out: { type: stdout, inputs: [once] } }
tests:
  - { name: one, inputs: &in [{ insert_at: b, lines: hello }], no_outputs_from: [out] }
  - { name: two, inputs: *in, outputs: [{ extract_from: out, records: [{ member_name: b }] }] }"#;
    let outcome = etcdship(&["test", "p.yaml"]).file("p.yaml", yaml).run();
    outcome.exits(1).prints(": two\n1 passed, 1 failed");
    let unplaced = etcdship(&["test", "p.yaml"]).file("p.yaml", yaml.replace("insert_at: b,", "")).run();
    unplaced.exits(2).says("say which source this stands in for: a, b");
}

#[test]
fn a_test_that_could_not_fail_is_refused() {
    let case = |rest| format!("  - {{ name: it, {rest} }}");
    for (tests, words) in [
        ("  []".to_owned(), "there are no `tests`"),
        (String::new(), "there are no `tests`"),
        (case("inputs: [{ lines: a }]"), "the test expects nothing"),
        (case("inputs: [{ lines: a }], outputs: [{ extract_from: web }]"), "this expects nothing"),
        (case("inputs: [], no_outputs_from: [web]"), "needs at least one"),
        (case("inputs: [{ lines: '' }], no_outputs_from: [web]"), "give either `lines` or `file`"),
        (case("inputs: [{ file: gone.log }], no_outputs_from: [web]"), "its input could not be read"),
        (case("inputs: [{ lines: a }], no_outputs_from: [webb]"), "did you mean `web`?"),
        (case("inputs: [{ lines: a }], no_outputs_from: [etcd]"), "gives lines, not records"),
    ] {
        test(&tests).run().exits(2).says("in/p.yaml:").says(words);
    }
    expecting("web", "contains: [{ duraton_ms: null }]").exits(2).says("did you mean `duration_ms`?");
    expecting("web", "contains: [{ incident: { cuase: null } }]")
        .exits(2)
        .says("did you mean `incident.cause`?");
}

#[test]
#[cfg(feature = "kafka")]
fn every_recipe_is_valid_and_passes_its_tests_without_variables() {
    let recipes = std::fs::read_dir(crate::binary::repository("pipelines")).unwrap();
    let recipes: Vec<String> = recipes.map(|entry| entry.unwrap().path().display().to_string()).collect();
    assert!(recipes.len() >= 6);
    for command in ["validate", "test"] {
        let arguments: Vec<&str> = [command].into_iter().chain(recipes.iter().map(String::as_str)).collect();
        let outcome = etcdship(&arguments).run();
        assert_eq!(outcome.status, Some(0), "{}{}", outcome.stdout, outcome.stderr);
        recipes.iter().for_each(|recipe| _ = outcome.prints(recipe));
    }
}

#[test]
fn every_recipe_passes_its_tests_when_copied_elsewhere() {
    for recipe in std::fs::read_dir(crate::binary::repository("pipelines")).unwrap() {
        let text = std::fs::read(recipe.unwrap().path()).unwrap();
        etcdship(&["test", "copy.yaml"]).file("copy.yaml", text).run().exits(0);
    }
}
