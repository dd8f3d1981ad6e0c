//! Whose log it is.

use serde_json::json;

use crate::harness::{LOG, MEMBERS, fixture, folder, log_records, read, run_in, show, show_all, success};

const WHO: &str = "member_name member_id cluster_id etcd_version";

#[test]
fn a_log_that_starts_in_mid_life_learns_from_the_first_line_that_tells() {
    let slow = LOG.lines().find(|line| line.contains("apply request took too long")).unwrap();
    let campaign = LOG.lines().find(|line| line.contains("is starting a new election")).unwrap();
    let stream = LOG.lines().find(|line| line.contains("established TCP streaming connection")).unwrap();
    let id = show(read(LOG).last().unwrap(), "member_id");
    for telling in [campaign, stream] {
        assert_eq!(show_all(&read([slow, telling, slow].join("\n")), "member_id"), ["-", &id, &id]);
    }
}

#[test]
fn a_restart_with_a_new_id_replaces_the_old() {
    let logs = [fixture("3.3-capnslog"), fixture("3.7-json"), MEMBERS[2].to_owned()];
    for count in 2..=logs.len() {
        let (found, alone) = (read(logs[..count].concat()), read(&logs[count - 1]));
        assert_eq!(show(found.last().unwrap(), WHO), show(alone.last().unwrap(), WHO));
    }
}

#[test]
fn the_pipeline_can_say_who_it_is_until_the_log_does() {
    let pipeline = json!({
        "sources": {"in": {"type": "file", "include": ["etcd.log"]}},
        "transforms": {"parsed": {"type": "parse_etcd", "inputs": ["in"], "member_name": "mine", "member_id": "abc"}},
        "sinks": {"out": {"type": "stdout", "inputs": ["parsed"]}},
    });
    let files = folder(&[("pipeline.yaml", pipeline.to_string().as_str()), ("etcd.log", LOG)]);
    let records = log_records(&success(run_in(&files, &["run", "pipeline.yaml"])));
    let mut found = show_all(&records, "member_name member_id");
    found.retain(|who| who != "mine -");
    found.dedup();
    assert_eq!(
        found,
        ["mine abc".to_owned(), format!("mine {}", show(read(LOG).last().unwrap(), "member_id"))]
    );
}
