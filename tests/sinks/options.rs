//! Options that are wrong are refused before anything is sent.

use serde_json::json;

use crate::harness::{dead_address, ship, with};

#[test]
fn faults_are_explained() {
    let (address, _held) = dead_address();
    let http = |more| with(json!({"type": "http", "uri": format!("http://{address}")}), more);
    let loki = |more| with(json!({"type": "loki", "endpoint": format!("http://{address}")}), more);
    let many: serde_json::Map<_, _> = (0..12).map(|n| (format!("l{n}"), json!("x"))).collect();
    for (sink, words) in [
        (http(json!({"uri": address})), "must start with http://"),
        (http(json!({"auth": {"strategy": "basic", "user": "ann"}})), "needs `password`"),
        (http(json!({"request": {"headers": {"a b": "c"}}})), "a header's name"),
        (http(json!({"request": {"headers": {"a": "b\nc: d"}}})), "a header's value"),
        (http(json!({"tls": {"key_file": "k"}})), "needs its certificate"),
        (http(json!({"batch": {"timeout_secs": -1}})), "from 0 to 3600"),
        (loki(json!({"labels": {"k8s.ns": "x"}})), "a label's name"),
        (loki(json!({"labels": {"ns": "{{ k8s_namespace"}})), "has no `}}`"),
        (loki(json!({"labels": many})), "1 to 15"),
        (loki(json!({"labels": {"ns": "{{ k8s_namspace }}"}})), "k8s_namespace"),
        (http(json!({"uri": "http://{{ member_name }}/in"})), "only after the `/`"),
        (http(json!({"body": "{\"n\": {{ log_line }}}"})), "inside its strings"),
        (http(json!({"body": {"a": {"b": "{{ message"}}})), "has no `}}`"),
        (http(json!({"body": {"{{ message }}": 1}})), "not in a key"),
        (http(json!({"body": {"text": "{{ mesage }}"}})), "`message`"),
        (json!({"type": "file", "path": "{{ clustr_name }}.log"}), "`cluster_name`"),
        (json!({"type": "file", "path": "a", "max_files": 0}), "from 1 to"),
        (json!({"type": "alertmanager", "endpoints": []}), "1 to 16 URLs"),
        (
            json!({"type": "elasticsearch", "endpoints": [format!("http://{address}")], "bulk": {"index": "Etcd"}}),
            "lower-case",
        ),
        (loki(json!({"tenant_id": "a/b"})), "a tenant is"),
    ] {
        ship("", sink).exits(2).says(words);
    }
}

#[test]
#[cfg(feature = "kafka")]
fn kafka_faults_are_explained() {
    let (address, _held) = dead_address();
    let kafka = |more| with(json!({"type": "kafka", "bootstrap_servers": address, "topic": "t"}), more);
    for (sink, words) in [
        (kafka(json!({"topic": "a b"})), "a topic is"),
        (kafka(json!({"topic": "{{ level }}{{ level }}{{ level }}{{ level }}"})), "counts as 64 bytes"),
        (kafka(json!({"key": "{{ k8s_nam }}"})), "`k8s_name`"),
        (kafka(json!({"librdkafka_options": {"lingr.ms": 1}})), "no such setting"),
        (kafka(json!({"librdkafka_options": {"linger.ms": "long"}})), "does not take this value"),
        (kafka(json!({"librdkafka_options": {"acks": 1}})), "`acks` must be set to `all`"),
    ] {
        ship("", sink).exits(2).says(words);
    }
}
