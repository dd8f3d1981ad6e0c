//! One recorded fault for each cause.

use serde_json::Value;

use crate::binary::{etcdship, repository};
use crate::harness::{gists, recording, report};

#[track_caller]
fn check(name: &str, gist: &str, confidence: &str) {
    let (logs, truth) = recording(name);
    let report = report(&logs);
    let verdict = &report["verdict"];
    assert_eq!(gists(&report), [gist]);
    assert_eq!((&verdict["cause"], &verdict["confidence"]), (&truth["cause"], &confidence.into()));
    let (suspects, culprits) =
        (verdict["suspects"].as_array().unwrap(), truth["culprits"].as_array().unwrap());
    assert_eq!(suspects.is_empty(), truth["cause"] == "planned");
    assert!(suspects.iter().all(|suspect| culprits.contains(suspect)), "{verdict}");
    assert!(!report["incidents"][0]["evidence"].as_array().unwrap().is_empty());
}

macro_rules! recordings {
    ($($name:ident: $gist:literal, $confidence:literal;)+) => {
        $(#[test] fn $name() { check(stringify!($name), $gist, $confidence) })+
    };
}

recordings! {
    mild_disk: "warning latency ongoing", "medium";
    cpu_quota: "warning latency ongoing", "medium";
    large_lists: "warning latency ongoing", "high";
    followers_killed: "critical quorum_loss closed", "medium";
    leader_cut: "warning peer_unreachable closed", "high";
    follower_cut: "critical quorum_loss closed", "high";
    rolling_restart: "info planned closed", "high";
    member_replaced: "info planned closed", "high";
    quota: "critical no_space closed", "high";
    damaged_wal: "critical corruption ongoing", "high";
    expired_client: "warning tls_failure ongoing", "high";
    denied_writes: "warning auth_failure ongoing", "high";
    wiped_member: "warning cluster_mismatch ongoing", "high";
    clock_ahead: "warning clock_drift ongoing", "high";
    open_files: "warning resource_exhaustion closed", "high";
}

#[test]
fn a_healthy_cluster_has_none() {
    assert_eq!(report(&recording("healthy").0)["verdict"]["severity"], "ok");
}

#[test]
fn the_survivor_of_a_frozen_majority_is_not_blamed() {
    let (logs, truth) = recording("majority_frozen");
    let verdict = &report(&logs)["verdict"];
    assert_eq!((&verdict["severity"], &verdict["confidence"]), (&"critical".into(), &"low".into()));
    assert_eq!(verdict["suspects"], serde_json::json!([truth["culprits"][0]]));
}

#[test]
fn a_stalled_disk_that_costs_the_leadership() {
    let outcome = etcdship(&["report", &repository("examples/outage"), "--format", "json"]).run();
    let report: Value = serde_json::from_str(&outcome.is_quiet().stdout).unwrap();
    assert_eq!(gists(&report), ["warning leader_change ongoing"]);
    assert_eq!(report["verdict"]["cause"], "slow_disk");
    assert_eq!(report["verdict"]["suspects"][0], report["members"][1]["member_id"]);
}

#[test]
fn the_log_of_a_cut_off_member_alone_does_not_claim_to_know() {
    let report = report(&recording("leader_cut").0[..1]);
    let incident = &report["incidents"][0];
    assert_eq!(gists(&report), ["critical quorum_loss closed"]);
    assert_eq!((&incident["scope"], &incident["confidence"]), (&"unknown".into(), &"low".into()));
    let step = incident["next_steps"][1].as_str().unwrap();
    for member in report["members"].as_array().unwrap().iter().filter(|member| member["log_seen"] == false) {
        assert!(step.contains(member["member_name"].as_str().unwrap()), "{step}");
    }
}

#[test]
fn no_single_log_is_sure_and_wrong() {
    for name in ["mild_disk", "cpu_quota", "followers_killed", "leader_cut", "follower_cut", "damaged_wal"] {
        let (logs, truth) = recording(name);
        for log in logs {
            let verdict = &report(&[log])["verdict"];
            assert!(
                verdict["confidence"] != "high" || verdict["cause"] == truth["cause"],
                "{name}: {verdict}"
            );
        }
    }
}
