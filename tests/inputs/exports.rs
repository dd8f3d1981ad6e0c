//! Logs as they come out of a store: three members in one text, newest first or not.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use base64::Engine;
use serde_json::{Value, json};

use crate::forms::gzip;
use crate::harness::{
    BINARY, ESSENCE, MEMBERS, assert_same, folder, log_records, printed, read, run_in, show, show_all,
    success,
};

/// A line as a store holds it.
#[derive(Clone)]
struct Row {
    pod: String,
    time: jiff::Timestamp,
    line: String,
}

impl Row {
    fn nanos(&self) -> String {
        self.time.as_nanosecond().to_string()
    }

    fn labels(&self) -> Value {
        json!({ "job": "etcd", "namespace": "db", "pod": self.pod })
    }
}

static CLEAN: LazyLock<[Vec<Value>; 3]> = LazyLock::new(|| MEMBERS.map(read));

fn rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for (number, log) in MEMBERS.iter().enumerate() {
        let mut time = jiff::Timestamp::MIN;
        for (line, record) in log.lines().zip(&CLEAN[number]) {
            time = time.max(show(record, "timestamp").parse().unwrap());
            rows.push(Row { pod: format!("etcd-{number}"), time, line: line.to_owned() });
        }
    }
    rows.sort_by_key(|row| row.time);
    rows
}

fn each(rows: &[Row], write: impl Fn(&Row) -> Value) -> Vec<Value> {
    rows.iter().map(write).collect()
}

fn ndjson(values: Vec<Value>) -> String {
    values.iter().map(|value| format!("{value}\n")).collect()
}

fn by_pod(rows: &[Row], write: impl Fn(&Row, &[Row]) -> Value) -> Vec<Value> {
    let of = |number| Vec::from_iter(rows.iter().filter(|row| row.pod == format!("etcd-{number}")).cloned());
    (0..3).map(of).map(|own| write(&own[0], &own)).collect()
}

fn csv(header: &[&str], rows: &[Row], cells: impl Fn(&Row) -> Vec<String>) -> String {
    let mut writer = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(Vec::new());
    writer.write_record(header).unwrap();
    rows.iter().for_each(|row| writer.write_record(cells(row)).unwrap());
    format!("\u{feff}{}", String::from_utf8(writer.into_inner().unwrap()).unwrap())
}

fn query_range(rows: &[Row]) -> Value {
    let stream = |first: &Row, own: &[Row]| json!({ "stream": first.labels(), "values": each(own, |row| json!([row.nanos(), row.line])) });
    json!({ "status": "success", "data": { "resultType": "streams", "result": by_pod(rows, stream), "stats": {} } })
}

fn subscription(first: &Row, own: &[Row]) -> Value {
    let events =
        each(own, |row| json!({ "id": "1", "timestamp": row.time.as_millisecond(), "message": row.line }));
    json!({ "logEvents": events, "logGroup": "etcd", "logStream": first.pod })
}

fn packed(document: Value) -> String {
    base64::engine::general_purpose::STANDARD.encode(gzip(document.to_string()))
}

/// In the direction of the rows, but with those of one time as they were indexed.
fn hits(rows: &[Row]) -> Vec<Value> {
    let mut rows = rows.to_vec();
    if rows[0].time > rows[rows.len() - 1].time {
        rows.chunk_by_mut(|a, b| a.time == b.time).for_each(<[Row]>::reverse);
    }
    each(&rows, hit)
}

fn hit(row: &Row) -> Value {
    let source = json!({ "@timestamp": row.time, "log": row.line, "kubernetes": { "pod_name": row.pod } });
    json!({ "_index": "logs", "_id": "a", "_source": source })
}

fn gcp(row: &Row) -> Value {
    let mut entry = json!({ "resource": { "type": "k8s_container", "labels": { "pod_name": row.pod } },
        "timestamp": row.time, "severity": "ERROR" });
    match serde_json::from_str::<Value>(&row.line) {
        Ok(parsed) => entry["jsonPayload"] = parsed,
        Err(_) => entry["textPayload"] = row.line.clone().into(),
    }
    entry
}

fn otlp(first: &Row, own: &[Row]) -> Value {
    let records =
        each(own, |row| json!({ "timeUnixNano": row.nanos(), "body": { "stringValue": row.line } }));
    let attributes = json!([{ "key": "k8s.pod.name", "value": { "stringValue": first.pod } }]);
    json!({ "resource": { "attributes": attributes }, "scopeLogs": [{ "scope": {}, "logRecords": records }, {}] })
}

type Export = fn(&[Row]) -> String;

const EXPORTS: &[(&str, Export)] = &[
    ("logcli -o jsonl", |rows| {
        ndjson(each(rows, |row| json!({ "labels": row.labels(), "line": row.line, "timestamp": row.time })))
    }),
    ("labels of no known name", |rows| {
        ndjson(each(
            rows,
            |row| json!({ "labels": { "etcd_member": row.pod }, "line": row.line, "timestamp": row.time }),
        ))
    }),
    ("logcli", |rows| {
        let line =
            |row: &Row| format!("{:.0} {{job=\"etcd\", pod=\"{}\"}}   {}\n", row.time, row.pod, row.line);
        rows.iter().map(line).collect()
    }),
    ("query_range", |rows| query_range(rows).to_string()),
    ("query_range through jq", |rows| format!("{:#}\n", query_range(rows))),
    ("Grafana's JSON", |rows| {
        let entry = |row: &Row| json!({ "line": row.line, "timestamp": row.nanos(), "fields": row.labels() });
        format!("{:#}", json!(each(rows, entry)))
    }),
    ("Grafana's CSV with labels", |rows| {
        csv(&["labels", "Time", "Line", "tsNs"], rows, |row| {
            vec![
                row.labels().to_string(),
                row.time.as_millisecond().to_string(),
                row.line.clone(),
                row.nanos(),
            ]
        })
    }),
    ("a CloudWatch subscription", |rows| ndjson(by_pod(rows, subscription)).replace('\n', "")),
    ("the same in Base64", |rows| {
        by_pod(rows, subscription).into_iter().map(|it| packed(it) + "\n").collect()
    }),
    ("the same for Lambda", |rows| {
        ndjson(by_pod(rows, |first, own| json!({ "awslogs": { "data": packed(subscription(first, own)) } })))
    }),
    ("filter-log-events", |rows| {
        let event = |row: &Row| json!({ "logStreamName": row.pod, "timestamp": row.time.as_millisecond(), "message": row.line });
        format!("{:#}", json!({ "events": each(rows, event), "searchedLogStreams": [] }))
    }),
    ("CloudWatch Insights", |rows| {
        let result = |row: &Row| {
            let time = row.time.strftime("%F %T%.3f").to_string();
            let fields = [("@timestamp", &time), ("@message", &row.line), ("@logStream", &row.pod)];
            fields.map(|(field, value)| json!({ "field": field, "value": value })).into_iter().collect()
        };
        format!("{:#}", json!({ "results": each(rows, result), "status": "Complete" }))
    }),
    ("Google Cloud", |rows| format!("{:#}", json!(each(rows, gcp)))),
    ("Google Cloud, an entry to a line", |rows| ndjson(each(rows, gcp))),
    ("Google Cloud's CSV", |rows| {
        csv(&["resource.labels.pod_name", "textPayload", "timestamp"], rows, |row| {
            vec![row.pod.clone(), row.line.clone(), row.time.to_string()]
        })
    }),
    ("Elasticsearch's fields", |rows| {
        let hit = |row: &Row| json!({ "fields": { "@timestamp": [row.time], "message": [row.line], "pod": [row.pod] } });
        json!({ "hits": { "hits": each(rows, hit) } }).to_string()
    }),
    ("Elasticsearch", |rows| json!({ "took": 3, "hits": { "total": 9, "hits": hits(rows) } }).to_string()),
    ("its hits through jq", |rows| hits(rows).iter().map(|hit| format!("{hit:#}\n")).collect()),
    ("Kibana's CSV", |rows| {
        csv(&["@timestamp", "kubernetes.pod.name", "message", "tag"], rows, |row| {
            vec![
                row.time.strftime("%b %-d, %Y @ %T%.3f").to_string(),
                row.pod.clone(),
                row.line.clone(),
                "-".into(),
            ]
        })
    }),
    ("Splunk", |rows| {
        let time = |row: &Row| row.time.strftime("%F %T%.3f UTC").to_string();
        ndjson(each(
            rows,
            |row| json!({ "preview": false, "result": { "_raw": row.line, "_time": time(row), "host": row.pod } }),
        ))
    }),
    ("Splunk's CSV", |rows| {
        csv(&["_raw", "_time", "host"], rows, |row| {
            vec![row.line.clone(), row.time.to_string(), row.pod.clone()]
        })
    }),
    ("OTLP", |rows| json!({ "resourceLogs": by_pod(rows, otlp) }).to_string()),
];

/// The records of each member, which the export's labels must have kept apart.
#[track_caller]
fn assert_members(records: &[Value], form: &str) {
    for (number, clean) in CLEAN.iter().enumerate() {
        let mut own = records.to_vec();
        own.retain(|record| show(record, "log_stream").contains(&format!("etcd-{number}")));
        // Where a store's times are equal, lines are put in the order of their own, which is not always etcd's.
        let by_time = |records: &[Value]| {
            let mut records = records.to_vec();
            records.sort_by_cached_key(|record| show(record, "timestamp"));
            records
        };
        assert_same(&by_time(&own), &by_time(clean), ESSENCE, form);
    }
}

fn incidents(report: &str) -> Vec<String> {
    let report: Value = serde_json::from_str(report).unwrap();
    let names = "kind severity scope cause status started_at ended_at slow_requests summary";
    report["incidents"].as_array().unwrap().iter().map(|incident| show(incident, names)).collect()
}

#[test]
fn every_export_gives_each_members_records_and_the_incidents_of_the_files() {
    let files = folder(&[0, 1, 2].map(|number| (format!("etcd-{number}.log"), MEMBERS[number])));
    let wanted = incidents(&success(run_in(&files, &["report", "--format", "json", "."])));
    assert!(!wanted.is_empty());
    let (oldest_first, mut newest_first) = (rows(), rows());
    newest_first.reverse();
    for (form, export) in EXPORTS {
        assert_members(&read(export(&oldest_first)), form);
        let export = export(&newest_first);
        assert_members(&read(&export), &format!("{form}, newest first"));
        assert_eq!(incidents(&printed(&export, &["report", "--format", "json"])), wanted, "{form}");
    }
}

#[test]
fn lines_without_labels_are_put_in_order_too() {
    let mut rows = rows();
    rows.retain(|row| row.pod == "etcd-1");
    rows.reverse();
    let bare: String = rows.iter().map(|row| format!("{}\n", row.line)).collect();
    let text: String =
        rows.iter().map(|row| format!("{}\t{}\t{}\n", row.nanos(), row.time, row.line)).collect();
    let table = csv(&["Date", "Time", "Line", "tsNs", "id"], &rows, |row| {
        vec![row.time.to_string(), "0".into(), row.line.clone(), row.nanos(), "a".into()]
    });
    for (form, export) in [("raw", &bare), ("Grafana's text", &text), ("Grafana's CSV", &table)] {
        assert_same(&read(export), &CLEAN[1], ESSENCE, form);
    }
    assert_eq!(read(&bare)[0]["log_line"], rows.len());
}

#[test]
fn an_answer_on_one_line_may_be_longer_than_any_record() {
    let rows = Vec::from_iter(std::iter::repeat_n(rows(), 10).flatten());
    let answer = query_range(&rows).to_string();
    assert!(answer.len() > 1 << 20, "{}", answer.len());
    let records = read(answer);
    let ids = std::collections::BTreeSet::from_iter(records.iter().map(|record| show(record, "record_id")));
    assert_eq!((records.len(), ids.len()), (rows.len(), rows.len()));
    assert!(records.iter().all(|record| record["parse_problem"].is_null()));
}

#[test]
fn a_store_may_write_to_a_pipe_a_line_at_a_time() {
    let mut rows = rows();
    rows.reverse();
    let export = EXPORTS[0].1(&rows);
    let mut child = Command::new(BINARY).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let writer = std::thread::spawn(move || {
        for (number, line) in export.split_inclusive('\n').enumerate() {
            stdin.write_all(line.as_bytes()).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(if number < 20 { 10 } else { 0 }));
        }
    });
    assert_members(&log_records(&success(child.wait_with_output().unwrap())), "a pipe");
    writer.join().unwrap();
}

#[test]
fn other_json_and_tables_are_not_taken_for_exports_and_lose_nothing() {
    let others = [
        r#"{"events":[{"kind":"Pod"},{"kind":"Node"}]}"#,
        r#"{"results":[1,2,3]}"#,
        r#"{"user":"x","events":[]}"#,
        r#"{"level":"info","message":"hello","user":"x"}"#,
        "name,size",
        "H4sI is no Base64",
    ];
    for other in others {
        let records = read(other);
        assert_eq!(Vec::from_iter(records.iter().map(|it| show(it, "message"))), [other]);
    }
}

fn loki_streams(streams: &[(&str, &str, &[&str])]) -> String {
    let stream = |(pod, nanos, lines): &(&str, &str, &[&str])| json!({ "stream": { "pod": pod }, "values": Vec::from_iter(lines.iter().map(|line| [nanos, line])) });
    json!({ "streams": Vec::from_iter(streams.iter().map(stream)) }).to_string()
}

#[test]
fn the_order_of_streams_says_nothing_of_the_order_within_one() {
    let panic = ["panic: boom", "", "goroutine 1 [running]:", "main.main()"];
    let records =
        read(loki_streams(&[("a", "1798189630000000000", &panic), ("b", "1798189620000000000", &["x"])]));
    assert_eq!(show_all(&records, "pod_name event_name"), ["b foreign", "a process.panic"]);
}

#[test]
fn an_entry_may_hold_several_envelopes() {
    let line = json!({ "log": "one" }).to_string() + &json!({ "log": "two" }).to_string();
    let records = read(loki_streams(&[("a", "1798189630000000000", &[&line])]));
    assert_eq!(show_all(&records, "message"), ["one", "two"]);
}

#[test]
fn an_export_that_is_cut_short_gives_its_whole_entries_and_fails() {
    for (form, export) in
        EXPORTS.iter().filter(|(form, _)| ["query_range", "Google Cloud", "OTLP"].contains(form))
    {
        let whole = export(&rows());
        let output = run_in(&folder(&[("cut.json", &whole.as_bytes()[..whole.len() / 2])]), &["cut.json"]);
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(1) && said.contains("cut.json to its end: its JSON is cut"),
            "{said}"
        );
        let mut records = log_records(&String::from_utf8(output.stdout).unwrap());
        records.retain(|record| !record["pod_name"].is_null() && record["parse_problem"].is_null());
        assert!(records.len() > rows().len() / 4, "{form}: {}", records.len());
    }
    assert_eq!(show_all(&read("[]\n}\n"), "message"), ["}"]);
}

#[test]
fn members_are_merged_by_their_own_times_however_they_are_listed() {
    let files = folder(&[0, 1, 2].map(|number| (format!("etcd-{number}.log"), MEMBERS[number])));
    let wanted = incidents(&success(run_in(&files, &["report", "--format", "json", "."])));
    let mut by_member = rows();
    by_member.sort_by_key(|row| row.pod.clone());
    let kubectl = by_member.iter().map(|row| format!("[pod/{}/etcd] {}\n", row.pod, row.line)).collect();
    let own = (0..3).map(|number| success(run_in(&files, &[&format!("etcd-{number}.log")]))).collect();
    // An agent has stamped each line when it read it, a member at a time.
    let mut read_late = by_member.clone();
    for (number, row) in (0..).zip(&mut read_late) {
        row.time = jiff::Timestamp::from_millisecond(1_800_000_000_000 + number).unwrap();
    }
    // Whole seconds, newest first, and ties as they were indexed.
    let mut coarse = rows();
    coarse.iter_mut().for_each(|row| row.time = jiff::Timestamp::from_second(row.time.as_second()).unwrap());
    coarse.sort_by_key(|row| std::cmp::Reverse(row.time));
    let search = |rows: &[Row]| json!({ "hits": { "hits": each(rows, hit) } }).to_string();
    let texts: [String; 5] =
        [kubectl, own, ndjson(each(&by_member, hit)), search(&read_late), search(&coarse)];
    for (number, text) in texts.iter().enumerate() {
        assert_eq!(incidents(&printed(text, &["report", "--format", "json"])), wanted, "form {number}");
    }
}
