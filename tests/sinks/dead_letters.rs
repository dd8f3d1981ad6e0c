//! Records that are refused for good, and `etcdship replay`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::binary::etcdship;
use crate::harness::{Pipeline, all_but, log, log_with, numbers, wait_until};
use crate::loki_double::{Limits, Loki};
use crate::receiver::{Receiver, Reply};
use crate::state_folder::StateFolder;

fn picky() -> Receiver {
    Receiver::answering(|request| {
        match String::from_utf8_lossy(&request.body).contains(r#""message":"bad""#) {
            true => Reply::new(400, "no thanks"),
            false => Reply::new(200, ""),
        }
    })
}

/// Records 3 and 7 are refused.
fn mixed() -> String {
    log_with(10, |number| [3, 7].contains(&number).then(|| "bad".into()))
}

fn letters(file: &str) -> Vec<Value> {
    file.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn rejected(file: &str) -> Vec<usize> {
    numbers(letters(file).iter().map(|letter| &letter["record"]))
}

#[test]
fn a_refused_record_is_kept_alone_with_its_reason() {
    let (state, receiver) = (StateFolder::new(), picky());
    let path = format!("{}/dead-letters/http.ndjson", state.path());
    let outcome = state.etcdship(&["--buffer", "1MiB", "--http", &receiver.url]).feed(mixed());
    outcome
        .exits(1)
        .says(&format!("go to {path}"))
        .says(&format!("8 delivered, 2 rejected (kept in {path})"));
    assert_eq!(numbers(&receiver.records()), all_but(10, &[3, 7]));
    let file = fs::read_to_string(&path).unwrap();
    assert_eq!(rejected(&file), [3, 7]);
    let letter = &letters(&file)[0];
    let told =
        ["etcdship_dead_letter", "sink", "kind", "possibly_delivered"].map(|name| letter[name].clone());
    assert_eq!(told, [json!(1), json!("http"), json!("refused"), json!(false)]);
    assert!(letter["reason"].as_str().unwrap().contains("no thanks"));
    letter["rejected_at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(state.shown().contains("http.ndjson: 2 records"));
}

#[test]
fn a_record_of_an_unanswered_request_is_marked_as_possibly_delivered() {
    let mut statuses = [503].into_iter();
    let receiver = Receiver::answering(move |_| Reply::new(statuses.next().unwrap_or(400), ""));
    let outcome = etcdship(&["--http", &receiver.url, "--dead-letters", "dead"]).feed(log(1));
    assert_eq!(letters(&outcome.exits(1).file("dead/http.ndjson"))[0]["possibly_delivered"], true);
}

#[test]
fn without_a_state_folder_they_go_to_the_users() {
    let receiver = picky();
    let places = [
        ("XDG_STATE_HOME", "there/etcdship/dead-letters/http.ndjson"),
        ("HOME", "there/.local/state/etcdship/dead-letters/http.ndjson"),
        ("NEITHER", "etcdship-dead-letters/http.ndjson"),
    ];
    for (variable, path) in places {
        let invocation = etcdship(&["--http", &receiver.url]);
        let there = invocation.path("there");
        let outcome = invocation.env(variable, there).feed(mixed());
        assert_eq!(rejected(&outcome.exits(1).says(&format!("{path})")).file(path)), [3, 7]);
    }
}

#[test]
fn a_finite_run_fails_when_the_file_is_at_its_limit() {
    let receiver = picky();
    let sink =
        json!({"type": "http", "uri": receiver.url, "dead_letter_path": "dead", "dead_letter_max_size": 800});
    let outcome = Pipeline::reading(&mixed(), sink).run();
    outcome
        .exits(1)
        .says("cannot keep rejected records in dead")
        .says("1 rejected (kept in dead), 3 not delivered");
    assert_eq!(rejected(&outcome.file("dead")), [3]);
}

#[test]
fn a_follower_holds_its_records_until_the_file_can_be_written() {
    let (state, receiver) = (StateFolder::new(), picky());
    let obstacle = format!("{}/dead-letters", state.path());
    fs::write(&obstacle, "").unwrap();
    let flags = ["etcd.log", "-f", "--http", &receiver.url];
    let running = state.etcdship(&flags).file("etcd.log", mixed()).start();
    wait_until(|| running.stderr().contains("holding the records"));
    wait_until(|| state.shown().contains("buffer http: 10 records"));
    fs::remove_file(&obstacle).unwrap();
    wait_until(|| state.shown().contains("buffer http: 0 records"));
    assert_eq!(rejected(&fs::read_to_string(format!("{obstacle}/http.ndjson")).unwrap()), [3, 7]);
}

#[test]
fn a_replay_gives_loki_what_it_would_have_got() {
    let (log, whose) = (log_with(3, |_| Some("long ".repeat(300))), ["--member", "m1", "--loki"]);
    let (direct, replayed) = (Loki::start(Limits::default()), Loki::start(Limits::default()));
    let strict = Loki::start(Limits { line_bytes: 1000, ..Limits::default() });
    etcdship(&[&whose[..], &[&direct.receiver.url]].concat()).feed(&log).exits(0);
    let refused = etcdship(&[&whose[..], &[&strict.receiver.url, "--dead-letters", "."]].concat()).feed(&log);
    let replay = etcdship(&["replay", "dead", "--loki", &replayed.receiver.url]);
    replay.file("dead", refused.exits(1).file("loki.ndjson")).run().exits(0).says("loki: 3 delivered");
    let entries = |loki: &Loki| -> Vec<_> {
        loki.entries()
            .into_iter()
            .map(|entry| (entry.labels, entry.time, entry.line, entry.metadata))
            .collect()
    };
    assert_eq!(entries(&replayed), entries(&direct));
}

#[test]
fn a_dead_letter_keeps_its_labels_and_tenant() {
    let strict = Loki::start(Limits { line_bytes: 100, ..Limits::default() });
    let sink = json!({
        "type": "loki", "endpoint": strict.receiver.url, "tenant_id": "team-a", "dead_letter_path": "dead",
        "labels": {"env": "prod", "said": "{{ message }}", "job": null},
    });
    let dead = Pipeline::reading(&log(2), sink).run().settles(0, 2).file("dead");
    for (flags, tenant) in [(&[][..], "team-a"), (&["--loki-tenant", "team-b"], "team-b")] {
        let loki = Loki::start(Limits::default());
        let replay = etcdship(&[&["replay", "dead", "--loki", &loki.receiver.url], flags].concat());
        replay.file("dead", &dead).run().exits(0);
        let labels = json!({"cluster_name": "prod", "env": "prod", "instance": "m1.log", "record_type": "log", "said": "hello"});
        assert_eq!(json!(loki.entries()[1].labels), labels);
        assert_eq!(loki.receiver.requests()[0].header("x-scope-orgid"), tenant);
    }
}

#[test]
fn a_replay_can_use_a_sink_of_a_pipeline_file() {
    let receiver = Receiver::accepting();
    let pipeline = json!({
        "state_dir": "state",
        "sources": {"log": {"type": "stdin", "follow": true}},
        "transforms": {"parsed": {"type": "parse_etcd", "inputs": ["log"]}},
        "sinks": {
            "collector": {"type": "otlp", "inputs": ["parsed"], "endpoint": receiver.url, "buffer": {"type": "disk"}},
            "screen": {"type": "stdout", "inputs": ["parsed"]},
        },
    });
    let file = crate::binary::repository("tests/fixtures/state-v1/dead-letters/http.ndjson");
    let replay = |flags: &[&str]| {
        etcdship(&[&["replay", &file, "--pipeline", "p.yaml"], flags].concat())
            .file("p.yaml", pipeline.to_string())
            .run()
    };
    replay(&[]).exits(2).says("--sink: name one of the pipeline's sinks: collector, screen");
    assert_eq!(replay(&["--sink", "collector"]).exits(0).says("collector: 2 delivered").stdout, "");
    assert_eq!(receiver.requests()[0].target, "/v1/logs");
}

#[test]
fn what_is_refused_again_goes_to_a_new_file() {
    let receiver = picky();
    let flags = ["--http", &receiver.url, "--dead-letters", "."];
    let file = etcdship(&flags).feed(mixed()).file("http.ndjson");
    let outcome =
        etcdship(&[&["replay", "http.ndjson"], &flags[..]].concat()).file("http.ndjson", &file).run();
    assert_eq!(outcome.exits(1).says("0 delivered, 2 rejected").file("http.ndjson"), file);
    let (_, named) = outcome.stderr.split_once("(kept in ").unwrap();
    assert_eq!(rejected(&outcome.file(named.trim_end().trim_end_matches(')'))), [3, 7]);
}

#[test]
fn bad_lines_are_named_and_a_torn_one_spoils_no_other() {
    let receiver = picky();
    let before = "{\"etcdship_dead_letter\":2}\n\n{\"etcdship_dead_le";
    let first = etcdship(&["--http", &receiver.url, "--dead-letters", "."]).file("http.ndjson", before);
    let file = first.feed(mixed()).file("http.ndjson");
    let outcome = etcdship(&["replay", "missing", "dead"]).file("dead", file).run();
    outcome
        .exits(1)
        .says("cannot read missing")
        .says("dead:1: this has format 2")
        .says("dead:3: this is not");
    assert_eq!(numbers(&letters(&outcome.stdout)), [3, 7]);
}
