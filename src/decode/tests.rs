use std::sync::Arc;

use serde_json::{Value, json};

use super::{Input, StreamDecoder, StreamDefaults, parse};
use crate::codecs::Codec;
use crate::etcd::Parser;
use crate::record::{Batch, Body, Message, MessageMetadata, RecordType};
use crate::{IncidentTracker, LogReader};

const LINE: &str = r#"{"level":"warn","ts":"2026-03-30T20:45:17.768699Z","caller":"wal/wal.go:805","msg":"slow fdatasync","took":"2s","path":"/var/lib/etcd/db"}"#;

fn decoder() -> StreamDecoder {
    StreamDecoder::new(StreamDefaults::default(), &Default::default())
}

fn relay(decoder: &mut StreamDecoder, metadata: MessageMetadata, body: impl Into<Vec<u8>>) -> Batch {
    let metadata = Arc::new(MessageMetadata { default_stream: "sender".into(), ..metadata });
    let message = Message { body: Body::Text(body.into().into()), metadata, position: 0 };
    let mut input = Input::of_message(message, decoder);
    while decoder.frame(&mut input) {}
    decoder.end_open_records(true);
    let parsed = parse(&Parser::default(), decoder.take_frames());
    decoder.add_context(parsed)
}

fn ndjson(batch: &Batch) -> String {
    let mut out = Vec::new();
    Codec::default().write_lines(batch, &mut out, |_| {});
    String::from_utf8(out).unwrap()
}

fn records(body: impl ToString) -> Vec<Value> {
    let batch = relay(&mut decoder(), MessageMetadata::default(), body.to_string());
    ndjson(&batch).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn parsed(added: Value) -> Value {
    let mut line: Value = serde_json::from_str(LINE).unwrap();
    line.as_object_mut().unwrap().extend(added.as_object().unwrap().clone());
    line.sort_all_objects();
    line
}

#[test]
fn every_envelope_gives_the_line_and_names_its_stream() {
    let fluent = json!({ "pod_name": "etcd-0", "namespace_name": "db", "container_name": "etcd", "host": "n1", "labels": { "a": "b" } });
    let vector = json!({ "pod_name": "etcd-0", "pod_namespace": "db", "container_name": "etcd", "pod_node_name": "n1" });
    let kubelet = "/var/log/pods/db_etcd-0_1234-5678/etcd/3.log";
    let cases = [
        (json!(LINE), "sender"),
        (json!({ "log": LINE, "container_name": "/etcd1" }), "sender:etcd1"),
        (json!({ "log": { "offset": 7 }, "message": LINE, "host": { "name": "n1" } }), "n1"),
        (json!({ "date": 1.5, "log": LINE }), "sender"),
        (
            json!({ "date": 1.5, "log": format!("{LINE}\n"), "stream": "stderr", "kubernetes": fluent }),
            "n1:db/etcd-0/etcd",
        ),
        (
            json!({ "log": format!("2026-03-30T20:45:18Z stderr F {LINE}"), "path": kubelet, "date": 1 }),
            "sender:db/etcd-0/etcd",
        ),
        (json!({ "MESSAGE": LINE, "_HOSTNAME": "n1", "date": 1.5 }), "n1"),
        (
            json!({ "file": "/var/log/etcd.log.1", "host": "n1", "message": LINE, "source_type": "file" }),
            "n1:/var/log/etcd.log",
        ),
        (json!({ "kubernetes": vector, "file": kubelet, "message": parsed(json!({})) }), "n1:db/etcd-0/etcd"),
        (json!({ "kubernetes": fluent, "log_processed": parsed(json!({})), "_p": "P" }), "n1:db/etcd-0/etcd"),
        (
            parsed(json!({ "date": 1.5, "_p": "F", "stream": "stderr", "kubernetes": fluent })),
            "n1:db/etcd-0/etcd",
        ),
        (
            parsed(
                json!({ "host": "n1", "file": "/e.log", "source_type": "file", "timestamp": "2026-03-30T20:46:00Z" }),
            ),
            "n1:/e.log",
        ),
    ];
    let plain = &records(LINE)[0];
    assert_eq!(plain["etcd"], json!({ "took": "2s", "path": "/var/lib/etcd/db" }));
    for (entry, stream) in cases {
        let stream_of_objects = entry.is_object().then(|| format!("{entry}").repeat(200));
        let bodies = [format!("{entry}\r\n").repeat(200), format!("{:#}", json!(vec![&entry; 200]))];
        for body in bodies.into_iter().chain(stream_of_objects) {
            let records = records(body);
            assert_eq!(records.len(), 200, "{entry}");
            for name in ["timestamp", "event_name", "duration_ms", "caller", "etcd"] {
                assert_eq!(records[199][name], plain[name], "{name} of {entry}");
            }
            assert_eq!(records[199]["log_stream"], stream, "{entry}");
        }
    }
}

#[test]
fn a_parser_that_took_the_time_leaves_the_envelopes() {
    let record =
        &records(json!({ "date": 1_774_903_517.25, "level": "warn", "msg": "slow fdatasync", "took": "2s" }))
            [0];
    assert_eq!(record["timestamp"], "2026-03-30T20:45:17.250000Z");
    assert_eq!(record["tags"], json!(["slow_disk"]));
}

#[test]
fn parts_and_panics_are_joined_within_their_stream() {
    let part =
        |host: &str, text: &str, flag: &str| json!({ "host": host, "date": 1, "log": text, "logtag": flag });
    let body = json!([
        part("a", &LINE[..40], "P"),
        part("b", "panic: boom", "F"),
        part("b", "", "F"),
        part("a", &LINE[40..], "F"),
        part("b", "goroutine 1 [running]:\nmain.main()\n\t/main.go:1 +0x1", "F"),
    ]);
    let told: Vec<_> =
        records(body).iter().map(|it| format!("{} {}", it["log_stream"], it["event_name"])).collect();
    assert_eq!(told, [format!("\"a\" {}", records(LINE)[0]["event_name"]), "\"b\" \"process.panic\"".into()]);
}

#[test]
fn twins_differ_and_a_message_sent_again_has_the_same_ids() {
    let (mut decoder, body) = (decoder(), format!("{LINE}\n{LINE}\n"));
    let mut ids = |cluster: &str| {
        let batch = relay(
            &mut decoder,
            MessageMetadata { cluster_name: Some(cluster.into()), ..MessageMetadata::default() },
            &*body,
        );
        batch.iter().map(|record| record.fields.record_id).collect::<Vec<_>>()
    };
    let (first, again, clone) = (ids("a"), ids("a"), ids("b"));
    assert!(first == again && first[0] != first[1] && first[0] != clone[0]);
}

#[test]
fn a_fault_in_one_entry_spoils_no_other() {
    let good = json!({ "host": "n1", "log": LINE }).to_string().into_bytes();
    let faults: [&[u8]; 4] =
        [b"{\"host\":\"n1\",\"log\":\"\xff\"}", b"{\"host\":\"n1\",\"log\":oops}", b"7", b"[1]"];
    for (fault, cut_end) in faults.into_iter().flat_map(|fault| [(fault, false), (fault, true)]) {
        let entries = [vec![&good[..]; 100], vec![fault], vec![&good[..]; 100]].concat();
        let end: &[u8] = if cut_end { b",{\"log\":\"cut" } else { b"]\n" };
        let batch =
            relay(&mut decoder(), MessageMetadata::default(), [b"[", &entries.join(&b',')[..], end].concat());
        let named = batch.iter().filter(|record| record.origin.log_stream == "n1").count();
        assert_eq!(
            (batch.len(), named),
            (201 + usize::from(cut_end), 200 + usize::from(fault.contains(&0xff)))
        );
    }
}

#[test]
fn equal_lines_without_a_time_differ_from_one_message_to_another() {
    let ids = ["hello\none", "hello\ntwo"].map(|body| records(body)[0]["record_id"].clone());
    assert_ne!(ids[0], ids[1]);
}

#[test]
fn what_is_no_envelope_is_a_line() {
    let bodies: [&[u8]; 7] = [
        b"{\"other\":1}",
        b"[1,",
        b"{\"log\":5}",
        b"\xff\xfe",
        b"\"",
        b"{\"log\":\"cut",
        br#"{"timestamp":1,"record_id":2,"record_type":3}"#,
    ];
    for body in bodies {
        assert_eq!(
            relay(&mut decoder(), MessageMetadata::default(), body).len(),
            1,
            "{}",
            body.escape_ascii()
        );
    }
}

/// The events of a tracker that is given the batches' records by time.
fn events(members: &[Batch]) -> Vec<String> {
    let mut order: Vec<_> =
        members.iter().flat_map(|batch| (0..batch.len()).map(move |index| (batch, index))).collect();
    order.retain(|(batch, index)| batch.record(*index).fields.record_type == RecordType::Log);
    order.sort_by_key(|(batch, index)| batch.record(*index).timestamp());
    let (mut merged, mut tracker) = (Batch::default(), IncidentTracker::default());
    order.into_iter().for_each(|(batch, index)| merged.copy_from(batch, index..index + 1));
    tracker.read(&mut merged);
    let all = ndjson(&merged) + &ndjson(&tracker.finish());
    all.lines().filter(|line| line.contains("\"incident\":{")).map(str::to_owned).collect()
}

#[test]
fn records_pass_unchanged_and_tell_the_same_incidents_as_their_lines() {
    let lab = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/lab");
    let mut compared = 0;
    for recording in std::fs::read_dir(lab).unwrap().flatten().filter(|entry| entry.path().is_dir()) {
        let logs = std::fs::read_dir(recording.path()).unwrap().flatten().map(|entry| entry.path());
        let logs = logs.filter(|path| path.extension().is_some_and(|extension| extension == "gz"));
        let (mut decoder, mut direct, mut relayed) = (decoder(), Vec::new(), Vec::new());
        for path in logs {
            let log =
                std::io::read_to_string(flate2::read::GzDecoder::new(std::fs::File::open(&path).unwrap()));
            let mut batch = LogReader::new(&path.to_string_lossy()).read(log.unwrap());
            direct.push(batch.clone());
            IncidentTracker::default().read(&mut batch);
            let sent = ndjson(&batch);
            let received = relay(&mut decoder, MessageMetadata::default(), &*sent);
            sent.lines()
                .zip(ndjson(&received).lines())
                .for_each(|(sent, received)| assert_eq!(received, sent));
            assert_eq!(received.len(), batch.len());
            relayed.push(received);
        }
        let (direct, relayed) = (events(&direct), events(&relayed));
        direct.iter().zip(&relayed).for_each(|(direct, relayed)| assert_eq!(relayed, direct));
        assert_eq!(direct.len(), relayed.len());
        compared += direct.len();
    }
    assert!(compared > 20, "{compared}");
}

#[test]
fn an_object_of_names_tells_the_same_when_it_comes_again() {
    let line = r#"{"level":"info","ts":"2026-01-05T10:00:00Z","msg":"hello"}"#;
    let entry = |name: &str, pod: usize| {
        let names = json!({ "pod_name": format!("etcd-{pod}"), "host": format!("node-{pod}") });
        json!({ name: names, "log": line }).to_string() + "\n"
    };
    // More pods than are remembered, each twice in a row, and then the last object under a name that means nothing.
    let pods = Vec::from_iter((0..60).map(|index| index / 2 % 12));
    let body = pods.iter().map(|&pod| entry("kubernetes", pod)).collect::<String>() + &entry("other", 5);
    let records = records(body);
    for (record, pod) in records.iter().zip(&pods) {
        assert_eq!(record["pod_name"], format!("etcd-{pod}"));
        assert_eq!(record["node_name"], format!("node-{pod}"));
    }
    assert_eq!(records[pods.len()].get("pod_name"), None);
}
