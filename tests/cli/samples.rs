//! Logs for the tests to read.

use serde_json::{Value, json};

/// One line a second from 10:00:01: a debug line, a lost leader, two slow reads, a slow fsync and an error.
pub const STORY: &str = r#"{"level":"debug","ts":"2026-01-05T10:00:01.000Z","caller":"a/b.go:1","msg":"hello"}
{"level":"info","ts":"2026-01-05T10:00:02.000Z","logger":"raft","caller":"a/b.go:1","msg":"raft.node: a1 lost leader b2 at term 3"}
{"level":"warn","ts":"2026-01-05T10:00:03.000Z","caller":"a/b.go:1","msg":"apply request took too long","took":"500ms","prefix":"read-only range ","request":"key:\"/registry/pods/shop/cart\" "}
{"level":"warn","ts":"2026-01-05T10:00:04.000Z","caller":"a/b.go:1","msg":"apply request took too long","took":"1.5s","prefix":"read-only range ","request":"key:\"/acme/east/secrets/shop/db\" "}
{"level":"warn","ts":"2026-01-05T10:00:05.000Z","caller":"a/b.go:1","msg":"slow fdatasync","took":"2s"}
{"level":"error","ts":"2026-01-05T10:00:06.000Z","caller":"a/b.go:1","msg":"goodbye"}
"#;

pub fn line(time: jiff::Timestamp, message: &str) -> String {
    format!(
        "{}\n",
        json!({"level": "info", "ts": format!("{time:.6}"), "caller": "a/b.go:1", "msg": message})
    )
}

/// Lines that open no incident, and that Loki finds recent enough.
pub fn chatter(lines: usize) -> String {
    line(jiff::Timestamp::now(), "hello").repeat(lines)
}

/// One member of the example outage, moved to yesterday so that Loki accepts it.
#[cfg(feature = "kafka")]
pub fn recent_outage() -> String {
    let log = std::fs::read_to_string(crate::binary::repository("examples/outage/etcd-2.log")).unwrap();
    let day = &log.split_once(r#""ts":""#).unwrap().1[..10];
    let yesterday = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24);
    log.replace(day, &yesterday.to_string()[..10])
}

pub fn line_numbers(records: &[Value]) -> Vec<u64> {
    records.iter().map(|record| record["log_line"].as_u64().unwrap()).collect()
}
