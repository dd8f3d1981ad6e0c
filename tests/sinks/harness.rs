//! Runs the binary on a pipeline with one sink, named `out`.

use std::net::TcpListener;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::binary::{Invocation, etcdship};
pub use crate::binary::{Outcome, dead_address, wait_until};

/// A line of etcd's log that carries its number as `etcd.n`.
pub fn line(number: usize, time: Timestamp, message: &str) -> String {
    let line = json!({"level": "info", "ts": format!("{time:.6}"), "caller": "x/y.go:1", "msg": message, "n": number});
    format!("{line}\n")
}

/// Recent lines, of which those that `special` picks have a message of its choosing.
pub fn log_with(lines: usize, special: impl Fn(usize) -> Option<String>) -> String {
    let start = Timestamp::now() - Duration::from_secs(60);
    let time = |number| start + Duration::from_micros(number as u64);
    (0..lines).map(|number| line(number, time(number), &special(number).unwrap_or("hello".into()))).collect()
}

/// One recent line for each message.
pub fn log_of(messages: &[&str]) -> String {
    log_with(messages.len(), |number| Some(messages[number].into()))
}

pub fn log(lines: usize) -> String {
    log_with(lines, |_| None)
}

pub fn numbers<'a>(records: impl IntoIterator<Item = &'a Value>) -> Vec<usize> {
    records.into_iter().filter_map(|record| Some(record["etcd"]["n"].as_u64()? as usize)).collect()
}

pub fn all_but(lines: usize, missing: &[usize]) -> Vec<usize> {
    (0..lines).filter(|number| !missing.contains(number)).collect()
}

/// `base`, with the members of `more` added.
pub fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

pub fn listen() -> (String, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (listener.local_addr().unwrap().to_string(), listener)
}

pub type Pipeline = Invocation;

impl Pipeline {
    pub fn reading(log: &str, sink: Value) -> Self {
        Self::new(json!({"type": "file", "include": ["m1.log"]}), sink).file("m1.log", log)
    }

    /// Reads standard input.
    pub fn piped(sink: Value) -> Self {
        Self::new(json!({"type": "stdin"}), sink)
    }

    /// Asks the sink's destination whether it would take records.
    pub fn probing(sink: Value) -> Self {
        Self::with_command(&["validate", "--connect", "pipeline.yaml"], json!({"type": "http"}), sink)
    }

    pub fn new(source: Value, sink: Value) -> Self {
        Self::with_command(&["run", "pipeline.yaml"], source, sink)
    }

    fn with_command(arguments: &[&str], source: Value, sink: Value) -> Self {
        let pipeline = json!({
            "sources": {"log": source},
            "transforms": {"parsed": {"type": "parse_etcd", "inputs": ["log"], "cluster_name": "prod"}},
            "sinks": {"out": with(sink, json!({"inputs": ["parsed"]}))},
        });
        etcdship(arguments).file("pipeline.yaml", format!("{pipeline:#}"))
    }
}

pub fn ship(log: &str, sink: Value) -> Outcome {
    Pipeline::reading(log, sink).run()
}

impl Outcome {
    /// The run went through all its input, with these counts.
    #[track_caller]
    pub fn settles(&self, delivered: usize, rejected: usize) -> &Self {
        self.exits(i32::from(rejected > 0)).says(&format!("out: {delivered} delivered, {rejected} rejected"))
    }
}
