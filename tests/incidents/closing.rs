//! When a page comes, and when it resolves.

use serde_json::json;

use crate::harness::{events, gists, report};
use crate::story::{HOUR, Story, every, time};

#[test]
fn silence_does_not_end_an_outage() {
    let mut story = Story::new();
    for member in story.all() {
        story.lose_leader(100.0, member);
        story.campaign(100.0, 110.0, member);
    }
    assert_eq!(gists(&report(&story.logs())), ["critical quorum_loss ongoing"]);
    let mut live = story.live(|_| 0.0);
    live.tick(time(48.0 * HOUR));
    assert_eq!(live.last(), "critical quorum_loss updated");
}

#[test]
fn ticks_close_quiet_slowness() {
    let mut story = Story::new();
    story.slow_sync(100.0, 0);
    let mut live = story.live(|_| 0.0);
    // The first is from a clock that is far behind the log's.
    [-HOUR, 399.0].into_iter().for_each(|now| live.tick(time(now)));
    assert_eq!(live.told, ["warning latency opened"]);
    live.tick(time(401.0));
    assert_eq!(live.last(), "warning latency closed");
}

#[test]
fn ticks_close_an_outage_that_has_recovered() {
    let mut story = Story::new();
    story.outage(100.0, 5.0);
    let mut live = story.live(|_| 0.0);
    live.tick(time(136.0));
    assert_eq!(live.last(), "critical quorum_loss closed");
}

#[test]
fn a_page_resolves_although_one_member_stays_down() {
    for probes in [true, false] {
        let mut story = Story::new();
        [1, 2].into_iter().for_each(|member| story.disconnect(100.0, member, &[0], "unexpected EOF"));
        story.lose_leader(101.0, 0);
        story.campaign(101.0, 120.0, 0);
        story.start(119.0, 1);
        story.connect(119.5, 1, &[0]);
        story.elect(120.0, 0, &[0, 1]);
        every(5.0, 121.0, 600.0).filter(|_| probes).for_each(|at| story.probe_fails(at, 2, 0));
        story.say(600.0, 0, "info", "compact tree index", json!({ "revision": 7 }));
        let report = report(&story.logs());
        assert_eq!(
            gists(&report),
            ["critical quorum_loss closed", "warning peer_unreachable ongoing"],
            "{probes}"
        );
        assert_eq!(report["incidents"][1]["suspects"], json!([story.id(2)]));
        let closed =
            events(&story.logs()).into_iter().find(|event| event["event_name"] == "incident.closed").unwrap();
        assert_eq!(closed["timestamp"], time(150.0).to_string());
        assert_eq!(closed["incident"]["close_reason"], "recovered");
    }
}

#[test]
fn a_page_for_a_stall_resolves_although_slowness_goes_on() {
    let mut story = Story::blank(1, 1).booted();
    story.slow_read(100.0, 0, 4.0, "/a");
    every(5.0, 105.0, 200.0).for_each(|at| story.slow_sync(at, 0));
    let report = report(&story.logs());
    assert_eq!(gists(&report), ["critical latency closed", "warning latency ongoing"]);
    assert_eq!(report["incidents"][0]["close_reason"], "recovered");
}

#[test]
fn a_cluster_that_never_gets_a_leader_is_critical() {
    let mut story = Story::blank(3, 1);
    story.start(0.0, 0);
    story.campaign(1.0, 25.0, 0);
    assert_eq!(gists(&report(&story.logs()[..1])), [""; 0]);
    story.campaign(25.0, 90.0, 0);
    assert_eq!(gists(&report(&story.logs()[..1])), ["critical quorum_loss ongoing"]);
}

#[test]
fn an_election_without_a_winner_is_more_than_a_blip() {
    let mut story = Story::new();
    story.lose_leader(100.0, 1);
    story.campaign(100.0, 101.0, 1);
    assert_eq!(gists(&report(&story.logs()[1..2])), ["warning leader_change ongoing"]);
}

#[test]
fn a_crash_is_critical_once_it_leaves_no_majority() {
    for (members, expected) in [(3, "warning crash"), (1, "critical crash")] {
        let mut story = Story::blank(members, 1).booted();
        story.say(100.0, 0, "panic", "assertion failed", json!({}));
        let mut live = story.live(|_| 0.0);
        live.tick(time(HOUR));
        assert!(live.last().starts_with(expected) && !live.last().ends_with("closed"), "{:?}", live.told);
        story.rejoin(110.0, 0);
        assert_eq!(gists(&report(&story.logs())), [format!("{expected} closed")]);
    }
}

#[test]
fn a_loss_of_power_is_critical_although_nobody_complained() {
    for members in [1, 3] {
        let mut story = Story::blank(members, 1).booted();
        story.all().into_iter().for_each(|member| story.start(100.0, member));
        story.elect(101.0, 0, &story.all());
        assert_eq!(gists(&report(&story.logs())), ["critical crash closed"]);
    }
}

#[test]
fn a_space_alarm_stands_until_it_is_disarmed() {
    let mut story = Story::new();
    let alarm = json!({ "alarm": "NOSPACE", "from": story.id(0) });
    story.say(100.0, 0, "warn", "alarm raised", alarm.clone());
    story.compact(HOUR);
    assert_eq!(gists(&report(&story.logs())), ["critical no_space ongoing"]);
    story.say(2.0 * HOUR, 0, "warn", "alarm disarmed", alarm);
    assert_eq!(gists(&report(&story.logs())), ["critical no_space closed"]);
}

#[test]
fn a_corruption_alarm_is_its_own_cause_on_every_member() {
    let mut story = Story::new();
    story.say(100.0, 1, "warn", "alarm raised", json!({ "alarm": "CORRUPT", "from": story.id(2) }));
    let verdict = &report(&story.logs())["verdict"];
    assert_eq!((&verdict["severity"], &verdict["cause"]), (&"critical".into(), &"corruption".into()));
}

#[test]
fn thresholds_can_be_set() {
    let mut story = Story::new();
    story.outage(100.0, 5.0);
    let pipeline = "
sources: { etcd: { type: file, include: [etcd.log] } }
transforms:
  parsed: { type: parse_etcd, inputs: [etcd] }
  tagged: { type: incidents, inputs: [parsed], outage_after: 10s }
sinks: { out: { type: file, inputs: [tagged], path: out.json } }";
    let run = crate::binary::etcdship(&["run", "p.yaml"])
        .file("p.yaml", pipeline)
        .file("etcd.log", &story.logs()[0]);
    let out = run.run().exits(0).file("out.json");
    assert!(out.contains(r#""incident_severity":"warning""#) && !out.contains("critical"));
}
