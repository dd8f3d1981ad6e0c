//! Which file is which, and whose log it is.

use std::fs;

use rustix::process::Signal;

use crate::binary::dead_address;
use crate::scene::{Scene, lines, numbers};

const STARTED: &str = r#"{"level":"info","ts":"2026-01-01T00:00:00Z","msg":"restarting local member","local-member-id":"a1","cluster-id":"c1"}
"#;

#[test]
fn new_content_under_the_same_inode_is_read_from_its_start() {
    for length in [10, 50, 90] {
        let scene = Scene::with(lines(100..150));
        assert_eq!(scene.resume().logs().len(), 50);
        fs::write(scene.path("etcd.log"), lines(200..200 + length)).unwrap();
        let outcome = scene.resume();
        assert_eq!(
            numbers(&outcome.says("if it went on after line 50").logs()),
            Vec::from_iter(200..200 + length)
        );
    }
}

#[test]
fn files_that_begin_alike_or_are_tiny_are_all_read_whole() {
    let scene = Scene::new();
    for (name, text) in [("a.log", lines(0..200)), ("b.log", lines(0..200)), ("c.log", String::new())] {
        scene.append(name, text);
    }
    scene.append("d.log", "ten bytes\n");
    let mut follower = scene.follow("*.log");
    let mut records = follower.take(401);
    follower.stop().is_quiet();
    for (name, n) in [("a.log", 200), ("b.log", 300), ("c.log", 400)] {
        scene.append(name, lines(n..n + 1));
    }
    let mut follower = scene.follow("*.log");
    records.extend(follower.take(3));
    follower.gives_no_more();
    let of = |name: &str| Vec::from_iter(records.iter().filter(|record| record["log_file"] == name).cloned());
    assert_eq!(numbers(&of("a.log")), Vec::from_iter(0..201));
    assert_eq!(numbers(&of("b.log")), Vec::from_iter((0..200).chain([300])));
    assert_eq!(numbers(&of("c.log")), [400]);
    assert_eq!(of("d.log")[0]["message"], "ten bytes");
}

#[test]
fn generations_that_begin_alike_are_told_apart() {
    let scene = Scene::with(lines(0..200) + &lines(300..301));
    assert_eq!(scene.resume().logs().len(), 201);
    scene.rename("etcd.log", "etcd.log.1");
    scene.append("etcd.log", lines(0..202));
    assert_eq!(numbers(&scene.resume().logs()), Vec::from_iter(0..202));
}

#[test]
fn a_start_at_the_end_still_learns_whose_log_it_is() {
    let (log, scene) = (lines(5..7), Scene::new());
    scene.append("etcd.log.1", STARTED);
    scene.append("etcd.log", lines(0..5) + &log[..20]);
    let mut follower = scene.follow("etcd.log --read-from end");
    scene.wait_for_checkpoint("etcd.log.1");
    scene.append("etcd.log", &log[20..]);
    let records = follower.take(2);
    assert_eq!(numbers(&records), [5, 6]);
    assert_eq!((&records[0]["member_id"], &records[0]["log_line"]), (&"a1".into(), &6.into()));
    follower.stop().is_quiet();

    scene.append("etcd.log", lines(7..9));
    let mut follower = scene.follow("etcd.log --read-from end");
    assert_eq!(follower.gives(7..8).next()["cluster_id"], "c1");
}

#[test]
fn a_start_at_the_end_is_not_moved_by_a_kill_before_the_first_delivery() {
    let (scene, (address, _held)) = (Scene::with(lines(0..5)), dead_address());
    let follower = scene.follow(&format!("etcd.log --read-from end --http http://{address}"));
    scene.wait_for_checkpoint("preview_to");
    scene.append("etcd.log", lines(5..10));
    follower.end(Signal::KILL);
    let mut follower = scene.follow("etcd.log --read-from end");
    follower.gives(5..10);
    follower.stop().is_quiet();
}
