//! The OTLP sink, read back with the official protobuf definitions.

use opentelemetry_proto::tonic::collector::logs::v1::{
    ExportLogsPartialSuccess, ExportLogsServiceRequest, ExportLogsServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use prost::Message;
use serde_json::{Value, json};

use crate::binary::{etcdship, repository};
use crate::harness::{Outcome, log, ship, with};
use crate::receiver::{Receiver, Reply};

fn export(log: &str, receiver: &Receiver, more: Value) -> Outcome {
    ship(log, with(json!({"type": "otlp", "endpoint": receiver.url}), more))
}

fn plain(value: Option<AnyValue>) -> Value {
    match value.and_then(|value| value.value) {
        Some(any_value::Value::StringValue(text)) => text.into(),
        Some(any_value::Value::BoolValue(flag)) => flag.into(),
        Some(any_value::Value::IntValue(integer)) => integer.into(),
        Some(any_value::Value::DoubleValue(number)) => number.into(),
        Some(any_value::Value::ArrayValue(list)) => list.values.into_iter().map(Some).map(plain).collect(),
        Some(any_value::Value::KvlistValue(object)) => members(object.values),
        _ => Value::Null,
    }
}

fn members(pairs: Vec<KeyValue>) -> Value {
    pairs.into_iter().map(|pair| (pair.key, plain(pair.value))).collect()
}

fn decoded(receiver: &Receiver) -> Vec<Value> {
    let mut records = Vec::new();
    for request in receiver.take_accepted() {
        assert_eq!(
            (&*request.target, request.header("content-type")),
            ("/v1/logs", "application/x-protobuf")
        );
        for logs in ExportLogsServiceRequest::decode(&*request.body).unwrap().resource_logs {
            let resource = members(logs.resource.unwrap().attributes);
            records.extend(logs.scope_logs.into_iter().flat_map(|scope| scope.log_records).map(|record| {
                json!({
                    "resource": resource, "time": record.time_unix_nano, "event": record.event_name,
                    "severity": [record.severity_number, record.severity_text],
                    "body": plain(record.body), "attributes": members(record.attributes),
                })
            }));
        }
    }
    records
}

#[test]
fn a_real_log_decodes_to_the_same_records() {
    let (receiver, log) =
        (Receiver::accepting(), std::fs::read_to_string(repository("examples/outage/etcd-2.log")).unwrap());
    let printed = etcdship(&["m1.log"]).file("m1.log", &log).run().logs();
    export(&log, &receiver, json!({"compression": "gzip"})).settles(printed.len(), 0);
    let sent = decoded(&receiver);
    assert_eq!(sent.len(), printed.len());
    for record in &printed {
        let sent =
            sent.iter().find(|sent| sent["attributes"]["log.record.uid"] == record["record_id"]).unwrap();
        let time: jiff::Timestamp = record["timestamp"].as_str().unwrap().parse().unwrap();
        assert_eq!(sent["time"], time.as_nanosecond() as u64);
        assert_eq!([&sent["body"], &sent["event"]], [&record["message"], &record["event_name"]]);
        assert_eq!(sent["resource"]["service.instance.id"], record["member_id"]);
        assert_eq!(sent["resource"]["service.version"], record["etcd_version"]);
        for field in ["tags", "duration_ms", "request_key", "raft_term", "log_line"] {
            assert_eq!(sent["attributes"][field], record[field], "{field}");
        }
    }
}

#[test]
fn etcds_own_fields_keep_their_types() {
    let receiver = Receiver::accepting();
    let own = json!({"text": "a\"\n", "id": u64::MAX, "less": -1, "part": 0.5, "on": true, "deep": [{"a": null}, ""]});
    let line = with(json!({"level": "warn", "ts": "9999-01-01T00:00:00Z", "msg": "hello"}), own.clone());
    export(&format!("{line}\n"), &receiver, json!({})).settles(1, 0);
    let sent = decoded(&receiver).remove(0);
    assert_eq!(sent["attributes"]["etcd"], with(own, json!({"id": u64::MAX.to_string()})));
    assert_eq!([&sent["severity"], &sent["time"]], [&json!([13, "warn"]), &json!(0)]);
    assert_eq!(
        sent["resource"],
        json!({"service.name": "etcd", "service.namespace": "prod", "log_stream": "m1.log"})
    );
}

#[test]
fn a_partial_success_is_not_sent_again() {
    for (rejected_log_records, delivered) in [(2, 0), (0, 5)] {
        let partial = ExportLogsPartialSuccess { rejected_log_records, error_message: "too old ".repeat(20) };
        let answer = ExportLogsServiceResponse { partial_success: Some(partial) }.encode_to_vec();
        let receiver = Receiver::answering(move |_| Reply::new(200, answer.clone()));
        export(&log(5), &receiver, json!({})).settles(delivered, 5 - delivered).says("too old");
        assert_eq!(receiver.requests().len(), 1);
    }
}

#[test]
fn a_permanent_error_is_not_answered_with_the_same_request() {
    for (status, is_repeated) in
        [(429, true), (502, true), (503, true), (504, true), (400, false), (500, false)]
    {
        let mut first = Some(Reply::new(status, b"\x08\x03\x12\x07no room"));
        let receiver = Receiver::answering(move |_| first.take().unwrap_or(Reply::new(200, "")));
        export(&log(3), &receiver, json!({})).settles(3, 0);
        let requests = receiver.requests();
        assert_eq!(requests[0].body == requests[1].body, is_repeated, "{status}");
    }
}

#[test]
fn the_collectors_limit_on_size_halves_a_request() {
    let receiver = Receiver::answering(|request| match request.body.len() > 50_000 {
        true => Reply::new(400, b"\x08\x03\x12\x1chttp: request body too large"),
        false => Reply::new(200, ""),
    });
    export(&log(2000), &receiver, json!({})).settles(2000, 0);
}

#[test]
fn an_answer_of_lokis_about_entries_may_have_stored_the_others() {
    let receiver =
        Receiver::answering(|_| Reply::new(400, "entry for stream '{}' has timestamp too old: 2020"));
    let outcome = export(&log(3), &receiver, json!({"dead_letter_path": "dead"}));
    assert_eq!(outcome.settles(0, 3).file("dead").matches("\"possibly_delivered\":true").count(), 3);
}
