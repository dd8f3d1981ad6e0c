//! Incidents in a log that has no end.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::scene::{A_WHILE, Follower, Scene};

fn slow_disk(time: Timestamp) -> String {
    format!(
        r#"{{"level":"warn","ts":"{time:.6}","msg":"slow fdatasync","took":"2.5s","expected-duration":"1s"}}"#
    ) + "\n"
}

fn until(follower: &mut Follower, event: &str) -> Value {
    std::iter::repeat_with(|| follower.next()).find(|record| record["event_name"] == event).unwrap()
}

#[test]
fn an_incident_outlives_a_stop_and_goes_on_under_its_id() {
    let now = Timestamp::now();
    let scene = Scene::with(slow_disk(now));
    let mut follower = scene.follow("etcd.log");
    let id = until(&mut follower, "incident.opened")["incident_id"].take();
    std::thread::sleep(A_WHILE);
    follower.stop().is_quiet();

    let later = [10, 3600, 3601].map(|seconds| slow_disk(now + Duration::from_secs(seconds)));
    scene.append("etcd.log", later.concat());
    let mut follower = scene.follow("etcd.log");
    assert_eq!(until(&mut follower, "disk.slow_fsync")["incident_id"], id);
    assert_eq!(until(&mut follower, "incident.closed")["incident_id"], id);
}

#[test]
fn the_clock_closes_an_incident_in_a_quiet_log() {
    let scene = Scene::with(slow_disk(Timestamp::now() - Duration::from_secs(297)));
    let mut follower = scene.follow("etcd.log");
    let id = until(&mut follower, "incident.opened")["incident_id"].take();
    assert_eq!(until(&mut follower, "incident.closed")["incident_id"], id);
    follower.stop().is_quiet();
}

#[test]
fn the_end_of_a_followed_pipe_ends_its_incidents() {
    let outcome = Scene::new().command("-f --incidents").feed(slow_disk(Timestamp::now()));
    let last: Value = serde_json::from_str(outcome.is_quiet().stdout.lines().last().unwrap()).unwrap();
    assert!(
        ["incident.ongoing", "incident.closed"].contains(&last["event_name"].as_str().unwrap()),
        "{last}"
    );
}

#[test]
fn a_backlog_waits_for_a_pipe_that_has_said_nothing_and_live_lines_do_not() {
    for (age, first) in [(3600, "pipe"), (0, "etcd.log")] {
        let time = Timestamp::now() - Duration::from_secs(age);
        let scene = Scene::with(slow_disk(time));
        let pipe = scene.path("pipe");
        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        let mut follower = scene.follow("etcd.log pipe");
        std::thread::sleep(Duration::from_secs(2));
        std::fs::write(&pipe, slow_disk(time - Duration::from_secs(1))).unwrap();
        assert_eq!(until(&mut follower, "disk.slow_fsync")["log_file"], first);
    }
}
