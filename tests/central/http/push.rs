//! The push requests of Loki and OTLP.

use std::io::Write;

use flate2::write::{DeflateEncoder, ZlibEncoder};
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, KeyValueList, any_value};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, ResourceLogs, ScopeLogs};
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;
use serde_json::{Value, json};

use super::tier::{Site, invoke};
use super::{gzip, line};
use crate::binary::{etcdship, repository};

const LOKI: &str = "/loki/api/v1/push";
const OTLP: &str = "/v1/logs";
const PROTOBUF: &str = "content-type: application/x-protobuf\r\n";
const JSON: &str = "content-type: application/json; charset=utf-8\r\n";
const SECONDS: u64 = 1_767_607_200;
const TIME: &str = "2026-01-05T10:00:00.000000Z";

/// A length-delimited field.
fn field(tag: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = vec![tag << 3 | 2];
    prost::encode_length_delimiter(content.as_ref().len(), &mut bytes).unwrap();
    [&bytes, content.as_ref()].concat()
}

fn snappy(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    snap::raw::Encoder::new().compress_vec(bytes.as_ref()).unwrap()
}

fn loki_entry(line: impl AsRef<[u8]>, metadata: &[(&str, &str)]) -> Vec<u8> {
    let pairs =
        metadata.iter().flat_map(|(name, value)| field(3, [field(1, name), field(2, value)].concat()));
    field(2, [field(1, SECONDS.encode_to_vec()), field(2, line), pairs.collect()].concat())
}

fn loki_stream(labels: &str, entries: impl AsRef<[u8]>) -> Vec<u8> {
    field(1, [&field(1, labels), entries.as_ref()].concat())
}

fn any(value: &Value) -> Option<AnyValue> {
    let value = match value {
        Value::Object(_) => any_value::Value::KvlistValue(KeyValueList { values: attributes(value) }),
        Value::Number(number) => any_value::Value::IntValue(number.as_i64()?),
        text => any_value::Value::StringValue(text.as_str()?.into()),
    };
    Some(AnyValue { value: Some(value) })
}

fn attributes(object: &Value) -> Vec<KeyValue> {
    let pair =
        |(key, value): (&String, _)| KeyValue { key: key.clone(), value: any(value), ..KeyValue::default() };
    object.as_object().unwrap().iter().map(pair).collect()
}

fn otlp(resource: Value, own: Value, body: Value) -> Vec<u8> {
    let (body, observed_time_unix_nano) = (any(&body), SECONDS * 1_000_000_000);
    let record =
        LogRecord { body, observed_time_unix_nano, attributes: attributes(&own), ..LogRecord::default() };
    let logs = ResourceLogs {
        resource: Some(Resource { attributes: attributes(&resource), ..Resource::default() }),
        scope_logs: vec![ScopeLogs { log_records: vec![record], ..ScopeLogs::default() }],
        ..ResourceLogs::default()
    };
    ExportLogsServiceRequest { resource_logs: vec![logs] }.encode_to_vec()
}

fn columns(site: &Site, names: &[&str]) -> Value {
    site.logs().iter().map(|log| Value::from_iter(names.iter().map(|name| log[name].clone()))).collect()
}

#[test]
fn lokis_labels_and_metadata_tell_whose_line_it_is() {
    let site = Site::new(json!({}));
    let tier = site.start();
    let streams = [
        loki_stream(
            r#"{job="etcd", pod="a"}"#,
            [loki_entry("one", &[]), loki_entry(b"tw\xff", &[])].concat(),
        ),
        loki_stream(r#"{job="etcd"}"#, loki_entry("three", &[("pod", "b")])),
    ];
    tier.send(LOKI, PROTOBUF, snappy(streams.concat())).answer().is(204, "");
    let push = json!({ "streams": [{ "stream": { "pod": "c" }, "values": [[format!("{SECONDS}000000000"), "four"]] }] });
    tier.send(LOKI, JSON, push.to_string()).answer().is(204, "");
    tier.send(LOKI, JSON, r#"{"streams":[]}"#).answer().is(204, "");
    tier.send(LOKI, PROTOBUF, [0]).answer().is(204, "");
    let expected =
        json!([["one", "a", TIME], ["tw\u{fffd}", "a", TIME], ["three", "b", TIME], ["four", "c", TIME]]);
    assert_eq!(columns(&site, &["message", "pod_name", "timestamp"]), expected);
}

#[test]
fn otlps_body_may_be_a_line_or_a_map_and_its_attributes_tell_whose_it_is() {
    let site = Site::new(json!({}));
    let tier = site.start();
    let parsed = |message| json!({ "level": "warn", "ts": TIME, "msg": message, "count": 2 });
    for request in [
        otlp(json!({ "k8s.pod.name": "a" }), json!({}), json!("one")),
        otlp(json!({}), json!({ "kubernetes": { "pod_name": "b" } }), parsed("two")),
        otlp(json!({ "k8s.pod.name": "c" }), parsed("three"), Value::Null),
        Vec::new(),
    ] {
        tier.send("/otlp/v1/logs", PROTOBUF, request).answer().is(200, "application/x-protobuf");
    }
    let record = json!({ "timeUnixNano": format!("{SECONDS}000000000"), "body": { "stringValue": "four" } });
    let resource = json!({ "attributes": [{ "key": "k8s.pod.name", "value": { "stringValue": "d" } }] });
    let request =
        json!({ "resourceLogs": [{ "resource": resource, "scopeLogs": [{ "logRecords": [record] }] }] });
    for request in [request, json!({}), json!({ "resourceLogs": [] })] {
        tier.send(OTLP, JSON, request.to_string()).answer().is(200, "\r\n\r\n{}");
    }
    let expected = json!([["one", "a", TIME], ["two", "b", TIME], ["three", "c", TIME], ["four", "d", TIME]]);
    assert_eq!(columns(&site, &["message", "pod_name", "timestamp"]), expected);
}

/// Each `Content-Encoding`, with `bytes` in it.
fn compressed(bytes: &[u8]) -> [(String, Vec<u8>); 7] {
    let level = flate2::Compression::fast();
    let (mut raw, mut zlib) = (DeflateEncoder::new(Vec::new(), level), ZlibEncoder::new(Vec::new(), level));
    let mut framed = snap::write::FrameEncoder::new(Vec::new());
    for encoder in [&mut raw as &mut dyn Write, &mut zlib, &mut framed] {
        encoder.write_all(bytes).unwrap();
    }
    let forms = [
        ("gzip", gzip(bytes)),
        ("deflate", raw.finish().unwrap()),
        ("deflate", zlib.finish().unwrap()),
        ("zstd", zstd::encode_all(bytes, 1).unwrap()),
        ("zstd", zstd::bulk::compress(bytes, 1).unwrap()),
        ("snappy", snappy(bytes)),
        ("snappy", framed.into_inner().unwrap()),
    ];
    forms.map(|(name, bytes)| (format!("{PROTOBUF}content-encoding: {name}\r\n"), bytes))
}

#[test]
fn every_compression_is_undone_and_bounded() {
    let site = Site::new(json!({ "max_unpacked_size": "256KiB" }));
    let tier = site.start();
    let request = |length| otlp(json!({ "padding": "x".repeat(length) }), json!({}), json!("hello"));
    for (headers, body) in compressed(&request(200_000)) {
        tier.send(OTLP, &headers, &body).answer().is(200, "");
        tier.send(OTLP, &headers, &body[..body.len() - 5]).answer().is(400, "the body is not valid");
    }
    for (headers, body) in compressed(&request(300_000)) {
        tier.send(OTLP, &headers, body).answer().is(413, "`max_unpacked_size`");
    }
    let push = snappy(loki_stream("{}", loki_entry("hello", &[])));
    for (name, body) in [("snappy", push.clone()), ("gzip", gzip(&push))] {
        tier.send(LOKI, &format!("{PROTOBUF}content-encoding: {name}\r\n"), body).answer().is(204, "");
    }
    assert_eq!(columns(&site, &["message"]), json!(vec![["hello"]; 9]));
}

#[test]
fn a_bad_push_is_told_why_in_its_own_encoding_and_delivers_nothing() {
    let site = Site::new(json!({ "read_timeout": "500ms" }));
    let tier = site.start();
    let good = loki_stream("{}", loki_entry("hello", &[]));
    let push = |rest: &[u8]| tier.send(LOKI, PROTOBUF, snappy([&good, rest].concat())).answer();
    push(&good[..good.len() - 1]).is(400, "not valid protobuf");
    push(&loki_stream("{a=b}", [])).is(400, "labels are not of the form");
    push(&loki_stream("{}", loki_entry("x", &[("a", "b"); 1025]))).is(400, "more than 1024 labels");
    tier.send(LOKI, PROTOBUF, &good).answer().is(400, "not valid snappy");
    tier.send(LOKI, JSON, r#"{"streams":["#).answer().is(400, "not valid JSON at line 1, column 12");
    tier.send(OTLP, JSON, "[".repeat(9999))
        .answer()
        .is(400, r#"{"code":3,"message":"the body has values nested"#);
    let deep = (0..3000).fold(Vec::new(), |inner, _| field(5, field(1, inner)));
    let deep = field(1, field(2, field(2, field(5, deep))));
    tier.send(OTLP, PROTOBUF, deep).answer().is(400, "\r\n\r\n\x08\x03\x12").is(400, "nested more than");
    tier.send("/v1/metrics", PROTOBUF, &good).answer().is(415, "/v1/logs");
    tier.open(format!("POST {LOKI} HTTP/1.1\r\n{JSON}content-length: 9\r\n\r\n{{"))
        .answer()
        .is(503, "`read_timeout`");
    assert_eq!(site.count_logs(), 0);

    // Lines could always be posted to any path.
    tier.post(OTLP, "not JSON").is_ok();
    tier.send(OTLP, JSON, line("x").repeat(2)).answer().is_ok();
    assert_eq!(site.count_logs(), 3);
}

#[test]
fn what_a_small_request_decodes_to_counts_against_the_memory() {
    let site =
        Site::new(json!({ "max_body_size": "512KiB", "max_unpacked_size": "512KiB", "max_memory": "1MiB" }));
    let tier = site.start();
    let long_labels = format!("{{{}}}", format!("a=\"{}\",", "x".repeat(2000)).repeat(10));
    let with_metadata = (0..100).flat_map(|number| loki_entry("x", &[("n", &number.to_string())]));
    for push in [
        loki_stream("{}", field(2, []).repeat(50_000)),
        loki_stream(&long_labels, Vec::from_iter(with_metadata)),
    ] {
        tier.send(LOKI, PROTOBUF, snappy(push)).answer().is(413, "`max_memory`");
    }
    let escaped = otlp(json!({}), json!({}), json!({ "msg": "\x01".repeat(200_000) }));
    tier.send(OTLP, PROTOBUF, escaped).answer().is(413, "`max_memory`");
    // Entries without metadata share their stream's labels.
    tier.send(LOKI, PROTOBUF, snappy(loki_stream(&long_labels, loki_entry("x", &[]).repeat(100))))
        .answer()
        .is(204, "");
    assert_eq!(site.count_logs(), 100);
}

#[test]
fn what_our_own_sinks_send_arrives_as_its_records() {
    let odd = json!({ "level": "warn", "ts": TIME, "msg": "odd\u{1}", "took": "2.5s", "id": u64::MAX, "ratio": 1.0,
        "none": null, "empty": {}, "list": [-1, "2", [], { "a": false }], "digits": "123", "error": "context canceled" });
    let odd =
        format!("{odd}\n{}", std::fs::read_to_string(repository("examples/outage/etcd-2.log")).unwrap());
    let direct =
        etcdship(&["etcd.log", "--cluster", "eu", "--label", "rack=7"]).file("etcd.log", &odd).run().logs();
    for sink in [("otlp", "gzip"), ("loki", "snappy"), ("loki", "gzip")] {
        let site = Site::new(json!({ "auth": { "tokens": ["sesame"] } }));
        let tier = site.start();
        let endpoint = format!("http://anyone:sesame@{}", tier.address);
        let sidecar = json!({
            "sources": { "in": { "type": "file", "include": ["etcd.log"], "follow": false } },
            "transforms": {
                "parsed": { "type": "parse_etcd", "inputs": ["in"], "cluster_name": "eu", "labels": { "rack": "7" } },
                "tagged": { "type": "incidents", "inputs": ["parsed"] },
            },
            "sinks": { "out": { "type": sink.0, "compression": sink.1, "inputs": ["tagged"], "endpoint": endpoint } },
        });
        invoke("run", &sidecar).file("etcd.log", &odd).run().exits(0);
        let mut arrived = site.logs();
        arrived.sort_by_key(|log| log["log_line"].as_u64());
        assert_eq!(arrived.len(), direct.len(), "{sink:?}");
        for (arrived, direct) in arrived.into_iter().zip(direct.clone()) {
            assert_eq!(without_stamp(arrived), without_stamp(direct), "{sink:?}");
        }
    }
}

#[test]
fn a_records_large_labels_and_names_are_delivered_but_not_remembered() {
    let mut site = Site::new(json!({}));
    let state = site.folder.path().join("state");
    site.pipeline["state_dir"] = json!(state);
    let (tier, large) = (site.start(), "x".repeat(50_000));
    let mut record = etcdship(&[]).feed(line("a1 became follower at term 2")).logs().remove(0);
    (record["labels"], record["pod_name"]) = (json!({ "large": large, "small": "y" }), json!(large));
    tier.post("/", record.to_string()).is_ok();
    tier.stop().exits(0);
    assert_eq!(site.logs(), [record]);
    let files =
        std::fs::read_dir(state).unwrap().flat_map(|file| std::fs::read_to_string(file.unwrap().path()));
    let saved = String::from_iter(files);
    assert!(saved.contains("small") && saved.len() < large.len(), "{} bytes", saved.len());
}

/// The central tier stamps the evidence of its own incidents.
fn without_stamp(mut record: Value) -> Value {
    record.as_object_mut().unwrap().retain(|name, _| !name.starts_with("incident_"));
    record
}

#[test]
#[ignore = "needs Fluent Bit, named by FLUENT_BIT_BIN"]
fn real_fluent_bit_delivers_through_its_loki_and_opentelemetry_outputs() {
    let program = std::env::var("FLUENT_BIT_BIN").expect("FLUENT_BIT_BIN");
    let logs = [1, 2, 3].map(|member| repository(&format!("examples/outage/etcd-{member}.log")));
    let essence = |logs: Vec<Value>| {
        let fields = ["log_file", "timestamp", "message", "event_name", "member_id", "duration_ms", "etcd"];
        let mut all = Vec::from_iter(logs.iter().map(|log| json!(fields.map(|name| &log[name])).to_string()));
        all.sort();
        all
    };
    let expected = essence(etcdship(&logs.each_ref().map(String::as_str)).run().logs());
    let (bearer, as_attributes) = ("header=Authorization Bearer sesame", "logs_body_key_attributes=true");
    for (output, options) in [
        ("loki", &["bearer_token=sesame"][..]),
        (
            "loki",
            &[
                "http_user=me",
                "http_passwd=sesame",
                "compress=gzip",
                "label_keys=$file",
                "drop_single_key=raw",
            ],
        ),
        ("opentelemetry", &[bearer, as_attributes]),
        ("opentelemetry", &[bearer, as_attributes, "compress=gzip"]),
        ("opentelemetry", &[bearer, as_attributes, "compress=zstd"]),
    ] {
        let site = Site::new(json!({ "auth": { "tokens": ["sesame"] } }));
        let tier = site.start();
        let port = format!("port={}", tier.address.rsplit_once(':').unwrap().1);
        let path = format!("path={}", logs.join(","));
        let mut arguments =
            vec!["-f", "0.2", "-i", "tail", "-p", &path, "-p", "path_key=file", "-p", "read_from_head=true"];
        arguments.extend(["-o", output, "-m", "*", "-p", "host=127.0.0.1", "-p", &port]);
        arguments.extend(options.iter().flat_map(|option| ["-p", option]));
        let mut agent = crate::binary::Invocation::of(&program, &arguments).start();
        crate::binary::wait_until(|| site.count_logs() >= expected.len() || agent.has_ended());
        let arrived = essence(site.logs());
        assert_eq!(arrived.len(), expected.len(), "{options:?}: {}", agent.stderr());
        arrived
            .iter()
            .zip(&expected)
            .for_each(|(arrived, expected)| assert_eq!(arrived, expected, "{options:?}"));
        tier.stop().exits(0).hides("answered");
    }
}
