//! The same requests, as each release and format logs them.

use crate::harness::{fixture, read, show_all, with};

const BINARY_KEY: &str = r#"/app/café/日本/\x00\x01\xff"q"\"#;
const WITH_KEYS: [&str; 7] =
    ["3.3-capnslog", "3.4-capnslog", "3.4-json", "3.5-json", "3.6-console", "3.6-json", "3.7-json"];

#[test]
fn slow_applies_have_the_same_fields() {
    for name in WITH_KEYS {
        let records = with(&read(fixture(name)), "event_name", "request.slow_apply");
        let names = "level tags request_op request_key k8s_verb k8s_resource k8s_namespace k8s_name";
        let mut found = show_all(&records, names);
        found.sort();
        let wanted = [
            format!("put {BINARY_KEY} - - - -"),
            format!("range {BINARY_KEY} - - - -"),
            "range /registry/leases/kube-system/kube-scheduler get leases kube-system kube-scheduler".into(),
            "range /registry/pods/ list pods - -".into(),
            "txn /registry/pods/shop/cart-0 update pods shop cart-0".into(),
        ];
        assert_eq!(found, wanted.map(|fields| format!("warn [slow_request] {fields}")), "{name}");
        assert!(records.iter().all(|record| record["duration_ms"].as_f64() > Some(100.0)), "{name}");
    }
}

#[test]
fn traces_and_stats_name_the_object_too() {
    for name in &WITH_KEYS[3..] {
        let records = with(&read(fixture(name)), "k8s_name", "kube-scheduler");
        let wanted = ["slow_apply", "trace", "stats"].map(|line| format!("request.{line} range 1"));
        assert_eq!(show_all(&records, "event_name request_op response_count"), wanted, "{name}");
        assert!(records[1]["slowest_step_ms"].as_f64() > Some(100.0), "{name}");
    }
}

#[test]
fn every_line_is_known_and_every_member_tells_who_it_is() {
    for name in WITH_KEYS.into_iter().chain(["3.2-capnslog"]) {
        let records = read(fixture(name));
        for event in ["unknown", "foreign"] {
            assert_eq!(show_all(&with(&records, "event_name", event), "message"), [""; 0], "{name}");
        }
        let elected = &with(&records, "event_name", "raft.became_leader")[0];
        assert_eq!(elected["member_name"], "cp-1", "{name}");
        assert!(elected["etcd_version"].as_str().unwrap().starts_with(&name[..3]), "{name}");
        assert!(elected["cluster_id"].is_string() && elected["leader_id"] == elected["member_id"], "{name}");
        assert_eq!(with(&records, "event_name", "server.signal").len(), 1, "{name}");
    }
}
