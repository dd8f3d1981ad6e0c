//! The `condense` transform.

use std::collections::BTreeMap;
use std::io::Write;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::binary::{etcdship, repository, wait_until};
use crate::editing::{pipeline, recordings, records, run};

fn condensed(options: &str, log: &str) -> Vec<Value> {
    let yaml = pipeline("etcd.log", &format!("type: condense, {options}"), "type: stdout");
    records(&etcdship(&["run", "p.yaml"]).file("p.yaml", yaml).file("etcd.log", log).run().exits(0).stdout)
}

fn lines_told(records: &[Value]) -> u64 {
    let told = records.iter().filter(|it| it["record_type"] == "log" || it["record_type"] == "summary");
    told.map(|it| it["line_count"].as_u64().unwrap_or(1)).sum()
}

/// Each record as its type and its count.
fn shape(records: &[Value]) -> String {
    let told = records.iter().filter(|it| it["record_type"] != "incident");
    let words = told.map(|it| match it["line_count"].as_u64() {
        Some(count) => format!("{}:{count}", it["record_type"].as_str().unwrap()),
        None => "log".to_owned(),
    });
    words.collect::<Vec<_>>().join(" ")
}

fn line(second: u32, fields: &str) -> String {
    let time = format!("2026-01-05T10:{:02}:{:02}Z", second / 60, second % 60);
    format!("{{\"level\":\"warn\",\"ts\":\"{time}\",\"caller\":\"etcdserver/server.go:1\",{fields}}}\n")
}

const ADVICE: &str = r#""msg":"some advice""#;

#[test]
fn recordings_keep_their_counts_incidents_evidence_and_the_facts_of_requests() {
    let mut joined = 0;
    for path in recordings() {
        let whole = records(&run(&path, "type: filter, level: debug", "json"));
        let short = records(&run(&path, "type: condense", "json"));
        assert_eq!(lines_told(&short), lines_told(&whole), "{path}");
        let events =
            |all: &[Value]| all.iter().filter(|it| it["incident"].is_object()).cloned().collect::<Vec<_>>();
        assert_eq!(events(&short), events(&whole), "{path}");

        let request = |it: &Value| format!("{} {}", it["log_stream"], it["request_id"]);
        let mut requests = BTreeMap::<_, Vec<_>>::new();
        short.iter().for_each(|it| requests.entry(request(it)).or_default().push(it));
        for line in whole.iter().filter(|it| it["request_id"].is_string()) {
            let holds_it = |record: &&Value| {
                let has_members = line["etcd"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .all(|(name, value)| record["etcd"][name] == *value);
                let has_names = line.as_object().unwrap().keys().all(|name| !record[name].is_null());
                has_members && has_names && record["duration_ms"].as_f64() >= line["duration_ms"].as_f64()
            };
            assert!(requests[&request(line)].iter().any(holds_it), "{line}");
        }
        joined += short.iter().filter(|it| it["line_count"] == 3 && it["record_type"] == "log").count();

        let is_at = |it: &Value, cited: &Value| {
            it["log_file"] == cited["log_file"] && it["log_line"] == cited["log_line"]
        };
        for event in events(&whole) {
            for cited in event["incident"]["evidence"].as_array().unwrap() {
                let is_request = whole.iter().any(|it| is_at(it, cited) && it["request_id"].is_string());
                assert!(is_request || short.iter().any(|it| is_at(it, cited)), "{cited}");
            }
        }
    }
    assert!(joined > 50, "{joined}");
}

#[test]
fn a_summary_has_the_count_the_span_and_the_slowest_repeat() {
    let sync = |second, took| line(second, &format!(r#""msg":"something new was slow","took":"{took}""#));
    let records = condensed(
        "",
        &[sync(0, "1.1s"), sync(1, "1.2s"), sync(2, "3s"), sync(3, "1.5s"), sync(4, "20s")].concat(),
    );
    assert_eq!(shape(&records), "log log summary:3");
    let summary = records.last().unwrap();
    assert_eq!(
        ["repeat_of", "first_timestamp", "timestamp", "duration_ms"].map(|name| summary[name].clone()),
        [
            records[0]["record_id"].clone(),
            json!("2026-01-05T10:00:01.000000Z"),
            json!("2026-01-05T10:00:03.000000Z"),
            json!(3000.0)
        ]
    );
}

#[test]
fn what_matters_tells_lines_apart_and_what_is_incidental_does_not() {
    let alike = |member: &str, one: &str, other: &str| {
        let log = [one, other].map(|value| line(0, &format!(r#"{ADVICE},"{member}":"{value}""#)));
        shape(&condensed("", &log.concat())) == "log summary:1"
    };
    assert!(!alike("remote-peer-id", "a1", "a2"));
    assert!(!alike("error", "EOF", "i/o timeout"));
    assert!(!alike("remote-addr", "192.0.2.1:40000", "192.0.2.2:40000"));
    assert!(!alike("address", "192.0.2.1:2379", "192.0.2.1:2380"));
    assert!(!alike("heartbeat-interval", "100ms", "200ms"));
    assert!(!alike("index", "7", "8"));
    assert!(alike("error", "read tcp [::1]:2379->[::1]:40001: EOF", "read tcp [::1]:2379->[::1]:40002: EOF"));
    assert!(alike(
        "error",
        "current time 2026-01-05T10:00:00Z is late",
        "current time 2026-01-05T10:00:09Z is late"
    ));
    assert!(alike("sent-request-id", "7", "8"));
}

#[test]
fn a_line_is_sent_again_only_after_a_window_without_repeats() {
    let log = [0, 30, 50, 70, 100, 140, 600].map(|second| line(second, ADVICE)).concat();
    assert_eq!(shape(&condensed("window: 1m", &log)), "log summary:2 summary:2 summary:1 log");
    assert_eq!(shape(&condensed("repeats: false", &log)), ["log"; 7].join(" "));
}

#[test]
fn crashes_are_never_repeats() {
    let crash = line(0, ADVICE).replace("warn", "fatal");
    assert_eq!(shape(&condensed("", &crash.repeat(2))), "log log");
}

#[test]
fn a_follower_lets_go_when_the_log_falls_silent() {
    let yaml = pipeline("etcd.log", "type: condense, window: 200ms", "type: stdout")
        .replace("follow: false", "follow: true");
    let mut running =
        etcdship(&["run", "p.yaml"]).file("p.yaml", yaml).file("etcd.log", line(0, ADVICE).repeat(5)).start();
    let mut next = running.lines();
    assert_eq!(shape(&records(&[next().unwrap(), next().unwrap()].join("\n"))), "log summary:4");
}

#[test]
fn what_is_held_survives_a_kill() {
    let log = std::fs::read_to_string(repository("examples/outage/etcd-2.log")).unwrap();
    let lines: Vec<&str> = log.split_inclusive('\n').collect();
    // Between two lines of a request, and after some repeats.
    let cut = 1 + lines.iter().rposition(|line| line.contains("apply request took too long")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let yaml = |follow: &str, out: &str| {
        let sink = format!("type: file, path: {}", path(out));
        pipeline(&path("etcd.log"), "type: condense, window: 1h, request_wait: 1h", &sink)
            .replace("follow: false", follow)
    };
    let resumable = |follow| {
        etcdship(&["run", "p.yaml"])
            .file("p.yaml", format!("state_dir: {}\n{}", path("state"), yaml(follow, "killed")))
    };
    std::fs::write(path("etcd.log"), lines[..cut].concat()).unwrap();
    let running = resumable("follow: true").start();
    let last = serde_json::from_str::<Value>(lines[cut - 1]).unwrap()["took"].as_str().unwrap().to_owned();
    wait_until(|| std::fs::read_to_string(path("state/checkpoint")).is_ok_and(|saved| saved.contains(&last)));
    running.signal(Signal::KILL);
    running.wait();
    let output = |name| records(&std::fs::read_to_string(path(name)).unwrap());
    assert!(lines_told(&output("killed")) < cut as u64 - 2);

    let mut file = std::fs::File::options().append(true).open(path("etcd.log")).unwrap();
    file.write_all(lines[cut..].concat().as_bytes()).unwrap();
    resumable("follow: false").run().exits(0);
    etcdship(&["run", "p.yaml"]).file("p.yaml", yaml("follow: false", "unbroken")).run().exits(0);
    // A follower's clock also closes incidents, so only what condense decides is compared.
    let requests = |name| {
        let all = output(name).into_iter().filter(|it| it["request_id"].is_string());
        all.map(|it| [&it["record_id"], &it["line_count"], &it["etcd"]].map(Value::clone)).collect::<Vec<_>>()
    };
    assert_eq!(requests("killed"), requests("unbroken"));
    assert_eq!(lines_told(&output("killed")), lines.len() as u64);
}

#[test]
fn options_that_could_hold_nothing_are_refused() {
    let yaml = pipeline("etcd.log", "type: condense, window: 0s, max_size: 5", "type: stdout");
    let outcome = etcdship(&["validate", "p.yaml"]).file("p.yaml", yaml).run();
    outcome.exits(2).says("repeats: false").says("1KiB");
}
