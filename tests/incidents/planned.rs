//! What is harmless stays quiet, unless it hurts.

use serde_json::json;

use crate::harness::{gists, report, with_logs};
use crate::story::{HOUR, Story, every, time};

pub fn rolling_restart() -> Story {
    let mut story = Story::new();
    for member in story.all() {
        let at = 100.0 + 12.0 * member as f64;
        story.hand_over(at, (member + 1) % 3);
        story.stop(at + 0.1, member, &story.all());
        story.probe_fails(at + 2.0, member, (member + 1) % 3);
        story.rejoin(at + 4.0, member);
    }
    story
}

#[test]
fn a_start_and_probes_that_hang_up_are_nothing() {
    let mut story = Story::new();
    story.campaign(0.6, 1.0, 0);
    story.probe_fails(0.2, 1, 0);
    for at in every(2.0, 10.0, 600.0) {
        let fields = json!({ "remote-addr": "192.0.2.99:4000", "error": "EOF" });
        story.say(at, 0, "warn", "rejected connection", fields);
    }
    assert_eq!(report(&story.logs())["verdict"]["severity"], "ok");
}

#[test]
fn a_learner_may_take_its_time() {
    let mut story = Story::new();
    let added = json!({ "added-peer-id": story.id(3), "added-peer-peer-urls": ["http://192.0.2.4:2380"] });
    story
        .all()
        .into_iter()
        .for_each(|member| story.say(100.0, member, "info", "added member", added.clone()));
    every(5.0, 105.0, 200.0).for_each(|at| story.probe_fails(at, 3, 0));
    story.connect(200.0, 3, &[0, 1, 2]);
    story.compact(HOUR);
    assert_eq!(gists(&report(&story.logs())), ["info planned closed"]);
}

#[test]
fn a_rolling_restart_is_planned() {
    let report = report(&rolling_restart().logs());
    assert_eq!(gists(&report), ["info planned closed"]);
    assert!(report["members"].as_array().unwrap().iter().all(|member| member["restarts"] == 1));
}

#[test]
fn stopping_two_of_three_is_an_outage() {
    let mut story = Story::new();
    story.stop(100.0, 1, &[0, 2]);
    story.stop(105.0, 2, &[0]);
    story.lose_leader(106.5, 0);
    story.campaign(107.0, 130.0, 0);
    [1, 2].into_iter().for_each(|member| story.start(129.0, member));
    story.elect(130.0, 0, &story.all());
    for logs in [&story.logs()[..], &story.logs()[..1]] {
        let report = report(logs);
        assert_eq!(report["verdict"]["severity"], "critical");
        assert_eq!(report["verdict"]["cause"], "planned", "{:?}", gists(&report));
        assert_eq!(report["verdict"]["suspects"], json!([story.id(1), story.id(2)]));
    }
}

#[test]
fn a_stop_without_a_return_becomes_a_warning() {
    let mut story = Story::new();
    story.stop(100.0, 2, &story.all());
    let mut live = story.live(|_| 0.0);
    live.tick(time(200.0));
    assert_eq!(live.told, ["info planned opened"]);
    live.tick(time(HOUR));
    assert_eq!(live.last(), "warning peer_unreachable updated");
}

#[test]
fn a_restart_of_the_whole_cluster_is_as_grave_as_it_is_long() {
    for (down, expected) in [
        (2.0, "info planned closed"),
        (20.0, "warning planned closed"),
        (900.0, "critical quorum_loss closed"),
    ] {
        let mut story = Story::new();
        story.all().into_iter().for_each(|member| story.stop(100.0, member, &[]));
        story.all().into_iter().for_each(|member| story.start(100.0 + down, member));
        story.campaign(100.9 + down, 101.0 + down, 1);
        story.elect(101.0 + down, 1, &story.all());
        let report = report(&story.logs());
        assert_eq!(gists(&report), [expected]);
        assert_eq!(report["verdict"]["cause"], "planned");
    }
}

#[test]
fn a_restore_under_new_ids_is_planned_downtime() {
    let (mut old, mut new) = (Story::new(), Story::blank(3, 2));
    old.stop(100.0, 1, &[0, 2]);
    old.stop(101.0, 2, &[0]);
    old.lose_leader(102.0, 0);
    old.stop(102.5, 0, &[]);
    new.all().into_iter().for_each(|member| new.start(121.0, member));
    new.elect(122.0, 1, &new.all());
    let logs = Vec::from_iter(old.logs().into_iter().zip(new.logs()).map(|(old, new)| old + &new));
    for name in [&[][..], &["--cluster", "prod"]] {
        let outcome = with_logs(&[&["report", "--format", "json"], name].concat(), &logs).run();
        let report = serde_json::from_str(&outcome.is_quiet().stdout).unwrap();
        assert_eq!(gists(&report), ["warning planned closed"]);
        assert!(report["verdict"]["summary"].as_str().unwrap().ends_with(" was down for 20.0s."));
    }
}
