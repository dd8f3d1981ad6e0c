//! One story for each event, in the right tense, with advice that fits.

use serde_json::{Value, json};

use crate::harness::{events, gists, report};
use crate::story::{Story, every, time};

fn by_start(report: &Value) -> Vec<Value> {
    let mut incidents = report["incidents"].as_array().unwrap().clone();
    incidents.sort_by_key(|incident| incident["started_at"].to_string());
    incidents
}

#[test]
fn maintenance_a_death_and_an_outage_are_told_apart_among_stray_slow_requests() {
    let mut story = Story::new();
    every(17.0, 60.0, 500.0).for_each(|at| story.slow_read(at, 0, 0.2, "/a"));
    story.stop(100.0, 1, &[0, 2]);
    story.rejoin(105.0, 1);
    story.disconnect(160.0, 1, &[0, 2], "unexpected EOF");
    story.rejoin(200.0, 1);
    story.probe_fails(225.0, 1, 0);
    for member in [1, 2] {
        story.disconnect(250.0, member, &[0], "unexpected EOF");
    }
    story.lose_leader(252.0, 0);
    story.campaign(252.1, 300.0, 0);
    story.elect(300.2, 0, &[0]);
    [1, 2].into_iter().for_each(|member| story.rejoin(300.0, member));
    let report = report(&story.logs());
    let told = Vec::from_iter(by_start(&report).into_iter().filter(|incident| incident["kind"] != "latency"));
    let starts = Vec::from_iter(
        told.iter().map(|it| (it["kind"].as_str().unwrap(), it["started_at"].as_str().unwrap().to_owned())),
    );
    let expected = [("planned", 100.0), ("crash", 160.0), ("quorum_loss", 250.0)];
    assert_eq!(starts, expected.map(|(kind, at)| (kind, time(at).to_string())));
    assert!(told[1]["duration_ms"].as_u64() < Some(50_000), "{}", told[1]);
}

#[test]
fn a_member_that_keeps_dying_is_not_told_anew_each_time() {
    let mut story = Story::new();
    for at in every(120.0, 100.0, 3000.0) {
        story.disconnect(at, 1, &[0, 2], "unexpected EOF");
        story.rejoin(at + 10.0, 1);
    }
    let report = report(&story.logs());
    assert_eq!(gists(&report), ["warning crash closed"; 2]);
    assert_eq!(by_start(&report)[1]["reason"], "restart_loop");
}

#[test]
fn what_goes_on_is_told_in_the_present_tense_with_its_start() {
    let mut story = Story::new();
    story.outage(100.0, 60.0);
    let summaries = Vec::from_iter(
        events(&story.logs())
            .into_iter()
            .filter(|it| it["incident_severity"] == "critical")
            .map(|it| it["message"].to_string()),
    );
    assert!(summaries[0].contains("has had no leader since 00:01:40 UTC"), "{summaries:?}");
    assert!(summaries.last().unwrap().contains("had no leader for 1m00s"), "{summaries:?}");
}

#[test]
fn a_cluster_that_was_killed_whole_closes_soon_after_it_is_back() {
    let mut story = Story::new();
    story.all().into_iter().for_each(|member| story.start(200.0, member));
    story.elect(201.0, 0, &story.all());
    let mut live = story.live(|_| 0.0);
    live.tick(time(232.0));
    assert_eq!(live.last(), "critical crash closed");
}

#[test]
fn a_smaller_database_ends_an_alarm_only_where_its_end_is_not_logged() {
    for (version, status) in [("3.5.21", "ongoing"), ("3.6.4", "closed")] {
        let mut story = Story::blank(1, 1).booted();
        story.say(50.0, 0, "warn", "alarm raised", json!({ "alarm": "NOSPACE", "from": story.id(0) }));
        let sizes =
            json!({ "current-db-size-bytes-diff": -2_000_000_000, "current-db-size-bytes": 150_000_000 });
        story.say(90.0, 0, "info", "finished defragmenting directory", sizes);
        let logs = [story.logs()[0].replace("3.5.21", version)];
        assert_eq!(gists(&report(&logs)), [format!("critical no_space {status}")]);
    }
}

#[test]
fn an_alarm_stands_until_the_member_that_raised_it_has_room() {
    let mut story = Story::new();
    story.say(50.0, 0, "warn", "alarm raised", json!({ "alarm": "NOSPACE", "from": story.id(0) }));
    let mut defragment = |at: f64, member: usize| {
        let sizes =
            json!({ "current-db-size-bytes-diff": -2_000_000_000, "current-db-size-bytes": 150_000_000 });
        story.say(at, member, "info", "finished defragmenting directory", sizes);
        gists(&report(&Vec::from_iter(story.logs().iter().map(|log| log.replace("3.5.21", "3.6.4")))))
    };
    assert_eq!(defragment(90.0, 1), ["critical no_space ongoing"]);
    assert_eq!(defragment(95.0, 0), ["critical no_space closed"]);
}

#[test]
fn a_database_over_its_quota_is_an_alarm_where_none_is_logged() {
    let mut story = Story::blank(1, 1).booted();
    story.say(0.05, 0, "info", "enabled backend quota", json!({ "quota-size-bytes": 1_000_000_000 }));
    let sizes =
        json!({ "current-db-size-bytes": 1_000_100_000, "current-db-size-in-use-bytes": 990_000_000 });
    story.say(300.0, 0, "info", "finished scheduled compaction", sizes);
    assert_eq!(gists(&report(&[story.logs()[0].replace("3.5.21", "3.6.4")])), ["critical no_space ongoing"]);
}

#[test]
fn members_that_are_killed_in_turn_are_an_outage_only_if_all_were_down_at_once() {
    for (down, severity) in [(1.0, "warning"), (20.0, "critical")] {
        let mut story = Story::new();
        for member in story.all() {
            let at = 100.0 + 2.0 * member as f64;
            let is_up = |&peer: &usize| peer > member || down < 2.0;
            story.disconnect(
                at,
                member,
                &Vec::from_iter(story.all().into_iter().filter(is_up)),
                "unexpected EOF",
            );
            story.rejoin(at + down, member);
        }
        assert_eq!(report(&story.logs())["verdict"]["severity"], severity);
    }
}

#[test]
fn a_database_near_its_quota_is_a_risk_until_it_has_shrunk() {
    let mut story = Story::blank(1, 1).booted();
    story.say(0.05, 0, "info", "enabled backend quota", json!({ "quota-size-bytes": 1_000_000_000 }));
    let mut compact = |at: f64, bytes: u64| {
        let sizes = json!({ "current-db-size-bytes": bytes, "current-db-size-in-use-bytes": 450_000_000 });
        story.say(at, 0, "info", "finished scheduled compaction", sizes);
        report(&story.logs())
    };
    assert_eq!(compact(300.0, 700_000_000)["verdict"]["severity"], "ok");
    compact(600.0, 850_000_000);
    let near = compact(9000.0, 900_000_000);
    assert_eq!(gists(&near), ["warning risk ongoing"]);
    assert!(
        near["verdict"]["summary"].as_str().unwrap().ends_with("(90%). A defragmentation would free 50%.")
    );
    assert!(near["incidents"][0]["next_steps"][0].as_str().unwrap().contains(" defrag "));
    compact(9300.0, 500_000_000);
    assert_eq!(gists(&compact(9900.0, 500_000_000)), ["warning risk closed"]);
}

#[test]
fn only_a_leader_with_followers_is_told_to_move() {
    for (members, slow, is_told) in [(1, 0, false), (3, 1, false), (3, 0, true)] {
        let mut story = Story::blank(members, 1).booted();
        story.slow_sync(100.0, slow);
        assert_eq!(
            report(&story.logs())["incidents"][0]["next_steps"].to_string().contains("move-leader"),
            is_told
        );
    }
}

#[test]
fn commands_have_the_endpoints_and_certificates_of_the_start_up_lines() {
    let mut story = Story::new();
    story.say(
        0.05,
        0,
        "info",
        "starting an etcd server",
        json!({ "name": "cp-0", "advertise-client-urls": ["https://192.0.2.1:2379"] }),
    );
    let files = "cert = /pki/server.crt, key = /pki/server.key, client-cert=, client-key=, trusted-ca = /pki/ca.crt, client-cert-auth = true";
    story.say(0.3, 0, "info", "starting with client TLS", json!({ "tls-info": files }));
    story.outage(100.0, 5.0);
    let expected = "etcdctl --endpoints=https://192.0.2.1:2379,https://192.0.2.2:2379,https://192.0.2.3:2379 \
        --cacert=/pki/ca.crt --cert=/pki/server.crt --key=/pki/server.key endpoint status -w table  # ";
    let step = report(&story.logs()[..1])["incidents"][0]["next_steps"][0].take();
    assert!(step.as_str().unwrap().starts_with(expected), "{step}");
}

#[test]
fn the_threshold_of_slow_requests_is_the_one_that_etcd_logs() {
    let mut story = Story::new();
    let fields = json!({ "took": "400ms", "expected-duration": "250ms", "prefix": "read-only range ", "request": "key:\"/a\" " });
    story.say(100.0, 0, "warn", "apply request took too long", fields);
    crate::harness::with_logs(&["report"], &story.logs()).run().prints("only requests over 250ms");
}
