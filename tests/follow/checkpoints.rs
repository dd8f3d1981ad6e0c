//! What the state folder holds, and when it moves.

use std::fs;

use rustix::process::Signal;

use crate::binary::wait_until;
use crate::receiver::{Receiver, Reply};
use crate::scene::{BURST, Scene, bulk, lines, numbers};

#[test]
fn a_damaged_checkpoint_means_a_warning_and_reading_again() {
    let scene = Scene::with(lines(0..5));
    scene.resume().is_quiet();
    let whole = fs::read(scene.path("state/checkpoint")).unwrap();
    // `src/state.rs` tries every length and every byte.
    for damaged in [&vec![0; whole.len()], &whole[..0], &whole[..20], &whole[..whole.len() - 1]] {
        fs::write(scene.path("state/checkpoint"), damaged).unwrap();
        let mut follower = scene.follow("etcd.log --read-from end");
        follower.gives(0..5);
        follower.stop().exits(0).says("is damaged");
    }
    assert!(scene.resume().is_quiet().logs().is_empty());
}

#[test]
fn new_labels_transforms_and_sinks_send_nothing_again() {
    let (scene, receiver) = (Scene::with(lines(0..5)), Receiver::accepting());
    assert_eq!(scene.command("etcd.log --state-dir state --label a=old").run().logs().len(), 5);
    scene.append("etcd.log", lines(5..7));
    let changed = format!("--label a=new --cluster c --level info --no-incidents --http {}", receiver.url);
    scene.command(&format!("./etcd.log --state-dir state {changed}")).run().exits(0);
    assert_eq!(numbers(&receiver.records()), [5, 6]);
    assert_eq!(receiver.records()[0]["labels"]["a"], "new");
}

#[test]
fn the_checkpoint_stays_while_any_sink_is_down_and_buffers_in_memory() {
    let (scene, down) = (Scene::with(lines(0..5)), Receiver::answering(|_| Reply::new(503, "")));
    let pipeline = serde_json::json!({
        "state_dir": "state",
        "sources": {"files": {"type": "file", "include": ["etcd.log"], "follow": true}},
        "transforms": {"parsed": {"type": "parse_etcd", "inputs": ["files"]}},
        "sinks": {
            "screen": {"type": "stdout", "inputs": ["parsed"]},
            "down": {"type": "http", "inputs": ["parsed"], "uri": down.url, "retry_for": "100ms", "buffer": {"type": "memory"}},
        },
    });
    scene.append("p.yaml", pipeline.to_string());
    let mut follower = scene.start("run p.yaml");
    let printed = follower.take(5);
    // Over two seconds: past `--retry-for`, and past the time of a checkpoint.
    wait_until(|| down.requests().len() >= 5);
    assert_eq!(follower.end(Signal::KILL).1.status, None);
    assert_eq!(scene.resume().logs(), printed);
}

#[test]
fn a_kill_after_a_checkpoint_sends_nothing_again() {
    let scene = Scene::with(lines(0..5));
    let mut follower = scene.follow("etcd.log");
    follower.gives(0..5);
    wait_until(|| scene.state().contains("after 5 lines"));
    follower.end(Signal::KILL);
    scene.append("etcd.log", lines(5..6));
    assert_eq!(numbers(&scene.resume().logs()), [5]);
}

#[test]
fn a_second_instance_is_refused() {
    let scene = Scene::with(lines(0..1));
    let mut follower = scene.follow("etcd.log");
    follower.gives(0..1);
    assert_eq!(scene.resume().exits(2).says("another etcdship is using it").stdout, "");
    follower.stop().is_quiet();
    scene.resume().is_quiet();
}

#[test]
fn what_was_deleted_unread_between_two_runs_is_one_gap_record() {
    let (scene, size) = (Scene::with(bulk(0..2 * BURST)), bulk(0..2 * BURST).len());
    let mut follower = scene.follow("etcd.log");
    follower.gives(0..1);
    let read = 1 + follower.end(Signal::TERM).0.len();
    scene.remove("etcd.log");
    scene.append("etcd.log", lines(5000..5001));
    let mut follower = scene.follow("etcd.log");
    let gap = follower.next();
    assert_eq!((&gap["record_type"], &gap["level"]), (&"gap".into(), &"error".into()));
    assert_eq!(gap["lost_bytes"], size - bulk(0..read).len());
    follower.gives(5000..5001);
    follower.stop().exits(1).says(&format!("after line {read}, were deleted"));
    assert_eq!(scene.resume().is_quiet().stdout, "");
}

#[test]
fn state_shows_positions_and_lag() {
    let scene = Scene::with(lines(0..5));
    scene.command("state state").run().exits(1).says("not a state folder");
    scene.resume().is_quiet();
    scene.rename("etcd.log", "etcd.log.1");
    scene.append("etcd.log", lines(5..7));
    let (read, unread) = (lines(0..5).len(), lines(5..7).len());
    scene
        .command("state state")
        .run()
        .is_quiet()
        .prints(&format!("etcd.log: {unread} B behind"))
        .prints(&format!("etcd.log.1: at byte {read}, after 5 lines; 0 B unread"));
}
