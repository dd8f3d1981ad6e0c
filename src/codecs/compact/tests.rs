//! No fact is lost: each recorded line is encoded, expanded and read again, and gives the record that it gave before.

use std::io::Read;

use serde_json::{Map, Value};

use super::*;
use crate::LogReader;
use crate::codecs::Codec;
use crate::record::{Batch, Timestamp};

/// What `compact` keeps only as `duration_ms` and `started_at`, or rebuilds from the other members.
const RESPELT: [&str; 9] = [
    "took",
    "duration",
    "time spent",
    "exceeded-duration",
    "start",
    "start time",
    "end",
    "steps",
    "step_count",
];

fn line_of(record: Record<'_>, held: Held) -> String {
    let mut line = Vec::new();
    write(record, held, &mut line);
    String::from_utf8(line).unwrap()
}

fn objects(batch: &Batch) -> Vec<Map<String, Value>> {
    let mut json = Vec::new();
    Codec::default().write_lines(batch, &mut json, |_| {});
    serde_json::Deserializer::from_slice(&json).into_iter().map(Result::unwrap).collect()
}

fn recorded_logs() -> impl Iterator<Item = (String, String)> {
    let root = env!("CARGO_MANIFEST_DIR");
    let patterns = ["examples/*/*.log", "tests/fixtures/**/*.log", "tests/fixtures/**/*.log.gz"];
    patterns.into_iter().flat_map(move |pattern| glob::glob(&format!("{root}/{pattern}")).unwrap()).map(
        |path| {
            let (path, mut log) = (path.unwrap().display().to_string(), Vec::new());
            let mut file = std::fs::File::open(&path).unwrap();
            match path.ends_with(".gz") {
                true => flate2::read::GzDecoder::new(file).read_to_end(&mut log).unwrap(),
                false => file.read_to_end(&mut log).unwrap(),
            };
            (path, String::from_utf8_lossy(&log).into_owned())
        },
    )
}

fn steps(etcd: &Value) -> Vec<(String, u128)> {
    let steps = etcd["steps"].as_array().into_iter().flatten();
    let read = |step: &Value| {
        crate::etcd::enrich::read_step(step.as_str()?).map(|(name, took)| (name.to_owned(), took.as_micros()))
    };
    steps.filter_map(read).collect()
}

/// The words of a request in any order, which a form may change.
fn words(value: &Value) -> Vec<String> {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let mut words = Vec::from_iter(text.split(' ').map(str::to_owned));
    words.sort();
    words
}

fn compare(before: &Map<String, Value>, after: &Map<String, Value>) -> Result<(), String> {
    let micros = |time: &Value| time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_microsecond();
    for (name, value) in before {
        let again = after.get(name).unwrap_or(&Value::Null);
        let is_same = match name.as_str() {
            "record_id" | "log_line" | "parse_problem" => true,
            "duration_ms" | "slowest_step_ms" => {
                again.as_f64().is_some_and(|it| (it - value.as_f64().unwrap()).abs() < 0.001)
            }
            "started_at" => again.is_string() && micros(value).abs_diff(micros(again)) <= 2001,
            "message" if value.as_str().unwrap().ends_with(") to execute") => true,
            "etcd" => {
                let mut members =
                    value.as_object().unwrap().iter().filter(|(name, _)| !RESPELT.contains(&name.as_str()));
                members.all(|(name, it)| {
                    let again = again.get(name).or(again.get(name.replace(' ', "_")));
                    again.is_some_and(|again| words(it) == words(again))
                }) && steps(value) == steps(again)
            }
            _ => value == again,
        };
        if !is_same {
            return Err(format!("{name} was {value}, and is now {again}"));
        }
    }
    Ok(())
}

#[test]
fn every_recorded_line_is_read_back_with_all_its_facts() {
    let mut compared = 0;
    for (path, log) in recorded_logs() {
        let batch = LogReader::new("log").read(log + "\n");
        let lines = Vec::from_iter(batch.iter().map(|record| line_of(record, Held::default())));
        let expanded = lines.iter().flat_map(|line| expand(line, &[], Timestamp::default()).expect(line));
        let again = objects(&LogReader::new("log").read(String::from_iter(expanded.map(|line| line + "\n"))));
        assert_eq!(again.len(), batch.len(), "{path}");
        for ((mut before, after), line) in objects(&batch).into_iter().zip(again).zip(&lines) {
            if before["event_name"] == "foreign" {
                before.retain(|name, _| is_of_the_line(name.as_str()));
            }
            compare(&before, &after).unwrap_or_else(|difference| panic!("{path}: {difference}\n{line}"));
            compared += 1;
        }
    }
    assert!(compared > 10_000, "{compared}");
}

#[test]
fn a_failed_request_is_a_sentence_and_its_facts() {
    let batch = LogReader::new("log").read(concat!(
        r#"{"level":"warn","ts":"2026-01-05T10:00:07.000400Z","caller":"etcdserver/util.go:170","#,
        r#""msg":"apply request took too long","took":"7.000400123s","expected-duration":"100ms","#,
        r#""prefix":"read-only range ","request":"key:\"/registry/leases/kube-system/lock\" limit:1 ","#,
        r#""response":"","error":"etcdserver: request timed out"}"#,
        "\n"
    ));
    assert_eq!(
        line_of(batch.record(0), Held::of(|_| true)),
        "msg=\"get leases kube-system/lock failed\" duration_ms=7000.4 k8s_resource=leases request_op=range \
         request_key=/registry/leases/kube-system/lock limit=1 error_type=timeout \
         error_message=\"etcdserver: request timed out\" caller=etcdserver/util.go:170"
    );
}

#[test]
fn members_have_their_names_in_a_sentence() {
    let batch = LogReader::new("log").read(include_str!("../../../examples/outage/etcd-2.log"));
    let lines = Vec::from_iter(batch.iter().map(|record| line_of(record, Held::of(|_| true))));
    assert!(
        lines.iter().any(|line| line.starts_with("msg=\"raft.node: cp-2 elected leader cp-2 at term 2\""))
    );
}

#[test]
fn any_text_stays_one_line_of_pairs() {
    let (mut random, log) =
        (fastrand::Rng::with_seed(1), include_str!("../../../examples/outage/etcd-2.log"));
    for line in log.lines().cycle().take(3000) {
        let at = line.floor_char_boundary(random.usize(..line.len()));
        let noise = random.choice([" ", "=", "\\\"", "\\n", "\\\\", "é", ";", "\"", "\u{1b}", "*"]).unwrap();
        let batch = LogReader::new("log").read([&line[..at], noise, &line[at..], "\n"].concat());
        for line in batch.iter().map(|record| line_of(record, Held::default())) {
            assert!(!line.contains(|each: char| each < ' '), "{line}");
            for json in expand(&line, &[], Timestamp::default()).expect(&line) {
                serde_json::from_str::<Value>(&json).expect(&json);
            }
        }
    }
}
