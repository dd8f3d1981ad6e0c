//! What is one incident, and what is two.

use crate::harness::{events, gists, report};
use crate::story::{HOUR, Story, every, time};

#[test]
fn a_peer_that_flaps_for_hours_is_one_incident() {
    for period in [20.0, 120.0, 280.0] {
        let mut story = Story::new();
        for at in every(period, 100.0, 6.0 * HOUR) {
            story.disconnect(at, 2, &[0, 1], "i/o timeout");
            story.connect(at + 4.0, 2, &[0, 1]);
        }
        assert_eq!(gists(&report(&story.logs())), ["warning peer_unreachable closed"], "{period}");
        assert!(events(&story.logs()).len() <= 3);
    }
}

#[test]
fn a_disk_that_is_slow_all_day_is_one_incident() {
    let mut story = Story::new();
    for at in every(90.0, 100.0, 24.0 * HOUR) {
        story.slow_sync(at, 0);
        story.slow_read(at + 0.1, 1, 1.1, "/a");
    }
    let report = report(&story.logs());
    assert_eq!(gists(&report), ["warning latency ongoing"]);
    assert_eq!(report["incidents"][0]["slow_requests"], 959);
    assert!(events(&story.logs()).len() <= 4);
}

#[test]
fn trouble_that_returns_after_each_quiet_is_soon_one_incident() {
    for (members, took) in [(3, 1.1), (1, 4.0)] {
        let mut story = Story::blank(members, 1).booted();
        for at in every(600.0, 100.0, 24.0 * HOUR) {
            story.slow_sync(at, 0);
            story.slow_read(at + 0.1, 0, took, "/a");
        }
        assert_eq!(gists(&report(&story.logs())).len(), 2, "{members}");
    }
}

#[test]
fn an_outage_amid_background_slowness_has_its_own_figures() {
    let mut story = Story::new();
    every(7.0, 100.0, 2.0 * HOUR).for_each(|at| story.slow_read(at, 1, 0.15, "/a"));
    story.outage(HOUR, 6.0);
    let report = report(&story.logs());
    assert_eq!(
        gists(&report),
        ["warning latency closed", "critical quorum_loss closed", "warning latency ongoing"]
    );
    let outage = &report["incidents"][0];
    assert_eq!(outage["started_at"], time(HOUR - 0.15).to_string());
    assert_eq!(outage["leaderless_ms"], 6000);
    assert!(outage["duration_ms"].as_u64() < Some(40_000));
}

#[test]
fn slowness_that_grows_into_an_outage_keeps_its_id() {
    let mut story = Story::new();
    every(5.0, 100.0, 160.0).for_each(|at| story.slow_sync(at, 0));
    story.outage(160.0, 6.0);
    let events = events(&story.logs());
    assert_eq!(events[0]["incident_kind"], "latency");
    let last = events.last().unwrap();
    assert_eq!((&last["incident_kind"], &last["level"]), (&"quorum_loss".into(), &"error".into()));
    assert_eq!(last["incident"]["cause"], "slow_disk");
    assert!(events.iter().all(|event| event["incident_id"] == last["incident_id"]));
}

#[test]
fn two_outages_minutes_apart_are_two() {
    let mut story = Story::new();
    story.outage(100.0, 5.0);
    story.outage(220.0, 8.0);
    let report = report(&story.logs());
    assert_eq!(gists(&report), ["critical quorum_loss closed"; 2]);
    assert_eq!(
        [0, 1].map(|rank| report["incidents"][rank]["leaderless_ms"].as_u64()),
        [Some(8000), Some(5000)]
    );
}

#[test]
fn wrong_passwords_are_not_mixed_into_an_outage() {
    let mut story = Story::new();
    for at in every(5.0, 50.0, 200.0) {
        story.say(at, 1, "info", "invalid password", serde_json::json!({ "user-name": "backup" }));
    }
    story.outage(100.0, 5.0);
    let report = report(&story.logs());
    assert_eq!(gists(&report), ["warning auth_failure ongoing", "critical quorum_loss closed"]);
    assert_ne!(report["verdict"]["cause"], "auth_failure");
}
