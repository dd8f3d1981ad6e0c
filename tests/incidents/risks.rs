//! Warnings ahead of time.

use serde_json::{Value, json};

use crate::harness::report;
use crate::scrapes::{Shown, files};
use crate::story::{HOUR, Story, every, time};

const DAY: f64 = 24.0 * HOUR;

fn sampled(days: f64, change: impl Fn(f64, &mut Shown)) -> Value {
    report(&files(&Story::blank(1, 1).booted(), &[0], (300.0, days * DAY), |at, _, shown| change(at, shown)))
}

/// From a log with a compaction every five minutes. `sizes` gives the file's bytes and those in use.
fn logged(days: f64, sizes: impl Fn(f64) -> (f64, f64)) -> Value {
    let mut story = Story::blank(1, 1).booted();
    story.say(
        1.0,
        0,
        "info",
        "enabled backend quota with default value",
        json!({ "quota-size-bytes": 1u64 << 31 }),
    );
    for at in every(300.0, 300.0, days * DAY) {
        let (bytes, in_use) = sizes(at);
        let fields = json!({
            "compact-revision": at as u64, "took": "50ms",
            "current-db-size-bytes": bytes as u64, "current-db-size-in-use-bytes": in_use as u64,
        });
        story.say(at, 0, "info", "finished scheduled compaction", fields);
    }
    report(&story.logs())
}

fn reasons(report: &Value) -> Vec<&str> {
    let incidents = report["incidents"].as_array().unwrap();
    incidents.iter().for_each(|incident| println!("{}", incident["summary"]));
    assert!(
        incidents.iter().all(|incident| incident["kind"] == "risk" && incident["severity"] != "critical")
    );
    incidents.iter().map(|incident| incident["reason"].as_str().unwrap()).collect()
}

#[test]
fn steady_growth_gives_the_time_at_which_the_quota_is_reached() {
    let size = |at: f64| 500e6 + 20e6 * at / HOUR;
    let full_at = (2_147_483_648.0 - 500e6) / 20e6 * HOUR;
    let of_samples =
        sampled(2.0, |at, shown| (shown.db_bytes, shown.in_use_bytes) = (size(at), size(at) * 0.9));
    for report in [of_samples, logged(2.0, |at| (size(at), size(at) * 0.9))] {
        assert_eq!(reasons(&report), ["quota_forecast"]);
        let said = report["verdict"]["exhausted_at"].as_str().unwrap().to_owned();
        assert!(
            (time(full_at - HOUR).to_string()..time(full_at + HOUR).to_string()).contains(&said),
            "{said}"
        );
    }
}

#[test]
fn a_database_that_is_defragmented_every_night_is_no_risk() {
    let size = |at: f64| 400e6 + 35e6 * (at % DAY) / HOUR;
    assert_eq!(reasons(&logged(7.0, |at| (size(at), 350e6))), [""; 0]);
    let of_samples = sampled(7.0, |at, shown| (shown.db_bytes, shown.in_use_bytes) = (size(at), 350e6));
    assert_eq!(reasons(&of_samples), [""; 0]);
}

#[test]
fn growth_that_has_stopped_short_before_is_forecast_only_the_first_time() {
    let size = |at: f64| 400e6 + 100e6 * ((at % DAY) / HOUR - 6.0).clamp(0.0, 8.0);
    assert!(reasons(&logged(7.0, |at| (size(at), 350e6))).len() <= 1);
}

#[test]
fn a_file_that_stays_mostly_unused_is_fragmented() {
    assert_eq!(reasons(&logged(3.0, |_| (1000e6, 200e6))), ["fragmentation"]);
}

#[test]
fn a_history_that_is_never_compacted_is_a_risk() {
    assert_eq!(reasons(&sampled(3.0, |_, shown| shown.compacts = false)), ["no_compaction"]);
}

#[test]
fn syncs_that_take_longer_each_day_are_a_risk_once_they_are_slow() {
    assert_eq!(reasons(&sampled(7.0, |at, shown| shown.fsync_ms = 3.0 + 2.5 * at / DAY)), ["getting_slower"]);
    assert_eq!(reasons(&sampled(7.0, |at, shown| shown.fsync_ms = 1.0 + 0.5 * at / DAY)), [""; 0]);
}

#[test]
fn a_release_that_can_lose_data_is_a_risk() {
    let logs =
        |version: &str| Vec::from_iter(Story::new().logs().iter().map(|log| log.replace("3.5.21", version)));
    assert_eq!(reasons(&report(&logs("3.5.1"))), ["known_bad_version"]);
    assert_eq!(reasons(&report(&logs("3.5.10"))), [""; 0]);
}
