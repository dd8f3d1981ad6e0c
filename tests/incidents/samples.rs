//! What samples show and no log does: dead members, silent alarms, and which resource is short.

use serde_json::{Value, json};

use crate::harness::{events, gists, report, with_logs};
use crate::scrapes::{Shown, files};
use crate::story::{Story, every, time};

const ALL: &[usize] = &[0, 1, 2];

fn verdict(files: &[String]) -> String {
    let verdict = &report(files)["verdict"];
    println!("{verdict}");
    let parts = ["severity", "cause", "reason"].into_iter().filter_map(|name| verdict[name].as_str());
    Vec::from_iter(parts).join(" ")
}

fn first_critical(events: &[Value]) -> &Value {
    events.iter().find(|event| event["incident"]["severity"] == "critical").expect("nothing is critical")
}

fn is_before(event: &Value, seconds: f64) -> bool {
    event["timestamp"].as_str().unwrap() <= time(seconds).to_string().as_str()
}

fn killed_at_100(at: f64, _: usize, shown: &mut Shown) {
    shown.failure = (at >= 100.0).then_some("refused");
}

/// With slow reads on `members` from 100 s to 140 s.
fn slow_story(members: &[usize]) -> Story {
    let mut story = Story::new();
    for at in every(0.5, 100.0, 140.0) {
        members.iter().for_each(|&member| story.slow_read(at, member, 0.4, "/registry/pods/a/b"));
    }
    story
}

#[test]
fn a_cluster_that_is_killed_is_critical_within_15_seconds() {
    let files = files(&Story::new(), ALL, (5.0, 200.0), killed_at_100);
    assert!(is_before(first_critical(&events(&files)), 110.0));
    assert_eq!(gists(&report(&files)), ["critical quorum_loss ongoing"]);
}

#[test]
fn one_dead_member_of_three_that_are_sampled_is_a_warning() {
    let files = files(&Story::new(), ALL, (5.0, 300.0), |at, member, shown| {
        shown.failure = (member == 2 && at >= 100.0).then_some("refused");
    });
    assert_eq!(verdict(&files), "warning member_down");
    assert_eq!(report(&files)["verdict"]["suspects"], json!([Story::new().id(2)]));
}

#[test]
fn the_death_of_the_only_member_in_sight_is_a_warning_and_critical_after_a_minute() {
    let mut files = files(&Story::new(), &[0], (5.0, 200.0), killed_at_100);
    files.drain(1..3);
    let events = events(&files);
    assert!(events[0]["incident"]["severity"] == "warning" && is_before(&events[0], 100.0), "{}", events[0]);
    let critical = first_critical(&events);
    assert!(!is_before(critical, 155.0) && is_before(critical, 165.0), "{critical}");
    assert_eq!(critical["incident"]["scope"], "unknown");
}

#[test]
fn a_member_that_has_logged_a_clean_stop_is_not_critical() {
    let mut story = Story::new();
    story.stop(99.0, 1, &[]);
    let mut files = files(&story, &[1], (5.0, 300.0), killed_at_100);
    files.remove(2);
    files.remove(0);
    assert_eq!(verdict(&files), "info planned");
}

#[test]
fn an_address_that_has_never_answered_is_a_fault_of_the_setup() {
    let files = files(&Story::new(), &[0], (5.0, 600.0), |_, _, shown| shown.failure = Some("refused"));
    assert_eq!(verdict(&files), "warning misconfiguration metrics_unreachable");
}

#[test]
fn an_alarm_opens_and_closes_on_what_the_members_report() {
    let alarm = |until: f64| {
        files(&Story::new(), ALL, (5.0, until), |at, _, shown| {
            if (100.0..400.0).contains(&at) {
                // A defragmentation does not disarm it.
                (shown.health, shown.db_bytes) = ("space_alarm", if at < 200.0 { 60e6 } else { 45e6 });
            }
        })
    };
    assert_eq!(gists(&report(&alarm(390.0))), ["critical no_space ongoing"]);
    assert_eq!(gists(&report(&alarm(600.0))), ["critical no_space closed"]);
}

#[test]
fn disk_cpu_and_network_are_told_apart() {
    let with = |change: fn(&mut Shown)| {
        verdict(&files(&slow_story(&[1]), ALL, (5.0, 150.0), |at, member, shown| {
            if member == 1 && (100.0..=140.0).contains(&at) {
                change(shown);
            }
        }))
    };
    assert_eq!(with(|shown| shown.fsync_ms = 200.0), "warning slow_disk");
    assert_eq!(with(|shown| shown.round_trip_ms = 300.0), "warning network");
    // A process without a CPU is also slow to return from a sync.
    let throttled = with(|shown| (shown.throttled_share, shown.fsync_ms) = (0.9, 60.0));
    assert_eq!(throttled, "warning cpu_starvation cpu_throttled");
}

#[test]
fn a_sound_disk_and_a_busy_but_steady_cluster_are_no_incident() {
    let busy = files(&Story::new(), ALL, (5.0, 1800.0), |at, _, shown| {
        let wobble = 1.0 + 0.4 * at.sin();
        (shown.fsync_ms, shown.puts, shown.sent_bytes) = (5.0 * wobble, 800.0 * wobble, 30e6 * wobble);
    });
    assert_eq!(verdict(&busy), "ok");
    let from_cache_to_disk = files(&Story::new(), ALL, (5.0, 600.0), |at, _, shown| {
        shown.fsync_ms = if at < 200.0 { 0.3 } else { 5.0 };
    });
    assert_eq!(verdict(&from_cache_to_disk), "ok");
}

#[test]
fn the_report_lists_its_witnesses_and_the_one_that_would_settle_a_doubt() {
    let story = slow_story(&[0, 1, 2]);
    assert!(report(&story.logs())["missing_witness"].as_str().unwrap().contains("--metrics"));
    let files = files(&story, ALL, (5.0, 150.0), |_, _, _| {});
    let witnesses = report(&files)["witnesses"].clone();
    assert_eq!(witnesses[1], json!({ "kind": "metrics", "records": 3 * 29 }));
    assert_eq!([&witnesses[0]["kind"], &witnesses[2]["kind"]], ["etcd_log", "pressure"]);
    let page = with_logs(&["report", "--format", "html"], &files).run();
    for curve in ["<polyline class=\"fsync\"", "<polyline class=\"size\""] {
        assert_eq!(page.stdout.matches(curve).count(), 3, "{curve}");
    }
}

#[test]
fn samples_alone_make_a_report_and_a_damaged_one_is_counted() {
    let mut files = files(&Story::new(), ALL, (5.0, 100.0), |_, _, _| {}).split_off(3);
    files[0] += "# scraped_at 2026-01-01T00:01:40Z\netcd_server_has_lea";
    let report = report(&files);
    assert_eq!(report["verdict"]["summary"], "No incidents in 57 samples.");
    assert_eq!(report["members"].as_array().unwrap().len(), 3);
    assert_eq!(report["log"]["damaged_records"], 1);
}

#[test]
fn a_log_that_follows_a_scrape_is_no_part_of_it() {
    let line = r#"{"level":"info","ts":"2026-01-01T00:00:09Z","msg":"compact tree index"}"#;
    for prefix in
        ["Jan  1 00:00:09 cp-1 etcd[7]: ", "Jan 1 00:00:09 cp-1 etcd[7]: ", "[pod/etcd-1/etcd] ", "etcd-1 | "]
    {
        let input = format!("# scraped_at {}\netcd_server_has_leader 1\n{prefix}{line}\n", time(5.0));
        assert_eq!(crate::binary::etcdship(&[]).feed(input).logs().len(), 1, "{prefix}");
    }
}

#[test]
fn peers_that_fall_silent_after_telling_of_a_death_may_be_dead_too() {
    let severity = |peers_die_at: f64| {
        let mut story = Story::new();
        story.disconnect(99.0, 2, &[0, 1], "EOF");
        every(5.0, 100.0, peers_die_at).for_each(|at| story.probe_fails(at, 2, 0));
        report(&files(&story, &[2], (5.0, 300.0), killed_at_100))["verdict"]["severity"].clone()
    };
    assert_eq!([severity(300.0), severity(125.0)], ["warning", "critical"]);
}
