//! What `validate --connect` asks of each kind of destination.

use serde_json::{Value, json};

use crate::harness::{Outcome, Pipeline, dead_address, with};
use crate::loki_double::{Limits, Loki};
use crate::receiver::{Receiver, Reply};

fn probe(sink: Value) -> Outcome {
    Pipeline::probing(sink).run()
}

fn web_sinks(url: &str) -> [Value; 6] {
    [
        json!({"type": "http", "uri": url}),
        json!({"type": "http", "uri": url, "body": {"text": "{{ message }}"}}),
        json!({"type": "loki", "endpoint": url}),
        json!({"type": "otlp", "endpoint": url}),
        json!({"type": "elasticsearch", "endpoints": [url]}),
        json!({"type": "alertmanager", "endpoints": [url]}),
    ]
}

#[test]
fn credentials_are_checked_with_a_request_that_holds_nothing() {
    let receiver = Receiver::answering(|request| match request.header("authorization") {
        "Bearer sesame" if request.target.starts_with("/_bulk") => Reply::new(400, "1: no requests added;"),
        "Bearer sesame" => Reply::new(200, ""),
        _ => Reply::new(401, ""),
    });
    for sink in web_sinks(&receiver.url) {
        probe(sink.clone()).exits(1).prints("check the credentials");
        probe(with(sink, json!({"auth": {"strategy": "bearer", "token": "sesame"}})))
            .exits(0)
            .prints(&receiver.url);
    }
    let requests = receiver.take_accepted();
    assert!(requests.iter().all(|request| request.body.len() <= 2));
    assert_eq!(requests[1].method, "HEAD");
}

#[test]
fn a_dead_or_silent_server_is_named() {
    let ((address, _held), silent) = (dead_address(), Receiver::answering(|_| Reply::Never));
    for (url, words) in [(&format!("http://{address}"), "cannot connect"), (&silent.url, "no answer")] {
        for sink in web_sinks(url) {
            probe(with(sink, json!({"request": {"timeout_secs": 0.2}}))).exits(1).prints(url).prints(words);
        }
    }
}

#[test]
fn loki_is_asked_about_the_tenant() {
    let loki = Loki::start(Limits { needs_tenant: true, ..Limits::default() });
    for compression in ["snappy", "gzip"] {
        let sink = json!({"type": "loki", "endpoint": loki.receiver.url, "compression": compression});
        probe(sink.clone()).exits(1).prints("tenant_id");
        probe(with(sink, json!({"tenant_id": "a"}))).exits(0);
    }
    assert!(loki.entries().is_empty());
}

#[test]
fn a_file_is_not_created() {
    let folder = tempfile::tempdir().unwrap();
    probe(json!({"type": "file", "path": folder.path().join("new/{{ level }}.log")}))
        .exits(0)
        .prints("writable");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    probe(json!({"type": "file", "path": "pipeline.yaml/a.log"})).exits(1).prints("not a directory");
}
