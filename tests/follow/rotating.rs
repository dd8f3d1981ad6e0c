//! Each generation is read once and in order, however it is rotated.

use std::fs;
use std::io::Write;
use std::time::Duration;

use crate::binary::wait_until;
use crate::rotation::{POD, Scheme, Writer, compress, point};
use crate::scene::{A_WHILE, BURST, Scene, bulk, lines, number, numbers};

/// Rotates in plain sight, then four times between two polls, then four times while stopped.
fn survives(scheme: Scheme) {
    let scene = Scene::new();
    let mut writer = Writer::new(scheme, &scene.path(""));
    // Each file has an unread tail, and each outgrows the offset in the one before.
    let mut write = |hundreds: std::ops::Range<usize>| {
        for hundred in hundreds {
            writer.write(lines(hundred * 100..hundred * 100 + 20));
            writer.rotate();
            writer.write(lines(hundred * 100 + 20..hundred * 100 + 100));
        }
    };
    write(0..1);
    let mut follower = scene.follow(scheme.pattern());
    follower.gives(0..100);
    write(1..2);
    follower.gives(100..200).unseen(|| write(2..6)).gives(200..600);
    follower.stop().is_quiet();
    write(6..10);
    let mut follower = scene.follow(scheme.pattern());
    follower.gives(600..1000);
    follower.gives_no_more();
}

#[test]
fn the_kubelets_rotations_and_restarts_are_read_once_in_order() {
    survives(Scheme::Kubelet);
}

#[test]
fn etcds_own_backups_are_not_read_again_though_they_match_the_glob() {
    survives(Scheme::Lumberjack);
}

#[test]
fn logrotates_numbered_files_are_read_once_in_order() {
    survives(Scheme::Create);
}

#[test]
fn copytruncate_gives_the_unread_tail_and_nothing_twice() {
    survives(Scheme::CopyTruncate);
}

#[test]
fn copytruncate_under_a_writer_that_does_not_append_gives_no_nuls() {
    survives(Scheme::CopyTruncateWithHole);
}

#[test]
fn a_link_to_each_new_file_is_read_once_in_order() {
    survives(Scheme::Link);
}

#[test]
fn a_long_hole_in_a_compressed_copy_does_not_swallow_the_first_line() {
    let scene = Scene::with(lines(2..3));
    scene.append("etcd.log.1", "\0".repeat(2 << 20) + &lines(0..2));
    compress(&scene.path("etcd.log.1"), ".gz");
    assert_eq!(numbers(&scene.resume().logs()), [0, 1, 2]);
}

#[test]
fn files_that_start_with_a_hole_are_not_taken_for_one_another() {
    let scene = Scene::with("\0".repeat(20_000) + &lines(0..3));
    assert_eq!(numbers(&scene.resume().logs()), [0, 1, 2]);
    scene.remove("etcd.log");
    scene.append("etcd.log.1", "\0".repeat(10_000) + &lines(3..5));
    scene.append("etcd.log", "");
    assert_eq!(numbers(&scene.resume().logs()), [3, 4]);
}

#[test]
fn a_half_written_archive_is_waited_for() {
    let scene = Scene::with("");
    scene.append("staged", lines(0..500));
    compress(&scene.path("staged"), ".gz");
    let archive = fs::read(scene.path("staged.gz")).unwrap();
    let (front, back) = archive.split_at(archive.len() / 2);
    let backup = "etcd-2026-01-02T15-04-05.000.log";
    scene.append(backup, lines(0..500));
    scene.append(&format!("{backup}.gz"), front);
    let mut follower = scene.follow("etcd*");
    follower.gives(0..500);
    scene.append(&format!("{backup}.gz"), back);
    scene.remove(backup);
    scene.append("etcd.log", lines(500..501));
    follower.gives(500..501);
    follower.gives_no_more();
}

#[test]
fn a_rotated_file_is_not_given_up_while_the_sink_is_stalled() {
    let scene = Scene::with(bulk(0..BURST));
    let mut follower = scene.follow("etcd.log");
    follower.gives(0..1);
    scene.remove("etcd.log");
    scene.append("etcd.log", lines(BURST..BURST + 5));
    // Past the time for which a deleted file is kept once it has been read.
    std::thread::sleep(Duration::from_secs(6));
    follower.gives(1..BURST + 5);
    follower.stop().exits(0);
}

#[test]
fn new_logs_do_not_stop_the_poll_while_the_sink_is_stalled() {
    let scene = Scene::with(bulk(0..BURST));
    let mut follower = scene.follow("*.log");
    follower.gives(0..1);
    std::thread::sleep(A_WHILE);
    ["a.log", "b.log", "c.log"].iter().for_each(|name| scene.append(name, ""));
    std::thread::sleep(A_WHILE);
    scene.rename("etcd.log", "etcd.log.1");
    scene.append("etcd.log", lines(BURST..BURST + 5));
    std::thread::sleep(2 * A_WHILE);
    scene.remove("etcd.log");
    follower.gives(1..BURST + 5);
}

#[test]
fn a_writer_is_followed_on_its_renamed_and_then_deleted_file() {
    let scene = Scene::with(lines(0..5));
    let (mut file, mut follower) = (scene.open("etcd.log"), scene.follow("etcd.log"));
    follower.gives(0..5);
    scene.rename("etcd.log", "etcd.log.1");
    scene.append("etcd.log", "");
    file.write_all(lines(5..10).as_bytes()).unwrap();
    follower.gives(5..10);
    compress(&scene.path("etcd.log.1"), ".gz");
    std::thread::sleep(Duration::from_secs(6));
    file.write_all(lines(10..15).as_bytes()).unwrap();
    follower.gives(10..15);
    scene.append("etcd.log", lines(15..20));
    follower.gives(15..20);
    follower.gives_no_more();
}

#[test]
fn deleted_files_pin_no_more_than_the_limit_and_the_rest_is_a_gap() {
    let (scene, size) = (Scene::with(bulk(0..2 * BURST)), bulk(0..2 * BURST).len());
    scene.append(
        "p.yaml",
        "sources: {log: {type: file, include: [etcd.log], follow: true, max_pinned_size: 1MB}}\n\
         transforms: {parsed: {type: parse_etcd, inputs: [log]}}\n\
         sinks: {out: {type: stdout, inputs: [parsed]}}",
    );
    let mut follower = scene.start("run p.yaml");
    follower.gives(0..1);
    scene.remove("etcd.log");
    wait_until(|| follower.running.stderr().contains("deleted or overwritten"));
    if let Ok(open) = fs::read_dir(format!("/proc/{}/fd", follower.running.child.id())) {
        let mut targets = open.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        assert!(!targets.any(|target| target.to_string_lossy().contains("etcd.log")));
    }
    scene.append("etcd.log", lines(5000..5001));
    let mut read = 1;
    let gap = loop {
        match follower.next() {
            record if record["record_type"] == "gap" => break record,
            record => assert_eq!(number(&record), read),
        }
        read += 1;
    };
    assert_eq!(gap["lost_bytes"], size - bulk(0..read).len());
    follower.gives(5000..5001);
    follower.stop().exits(1);
}

#[test]
fn files_and_folders_that_appear_later_are_read_whole() {
    let scene = Scene::new();
    let mut follower = scene.follow("pods/*/etcd/*.log later.log --read-from end");
    wait_until(|| follower.running.stderr().contains("waiting"));
    scene.append(&format!("pods/{POD}/0.log"), lines(0..5));
    follower.gives(0..5);
    scene.append("later.log", lines(5..10));
    follower.gives(5..10);
    follower.stop().exits(0);
}

#[test]
fn the_kubelets_link_leads_to_its_pod_and_all_its_files() {
    let scene = Scene::new();
    let mut writer = Writer::new(Scheme::Kubelet, &scene.path("pods"));
    let link = |id: &str| scene.path(&format!("etcd-cp1_kube-system_etcd-{}.log", id.repeat(64)));
    point(&link("a"), scene.path(&format!("pods/{POD}/0.log")));
    writer.write(lines(0..2));
    let mut follower = scene.follow("*.log");
    assert_eq!(follower.gives(0..1).next()["node_name"], "cp1");
    for n in 2..5 {
        writer.rotate();
        writer.write(lines(n..n + 1));
    }
    point(&link("b"), scene.path(&format!("pods/{POD}/1.log")));
    follower.gives(2..5);
    follower.gives_no_more();
}

#[test]
fn the_old_target_of_a_link_is_finished_first() {
    let scene = Scene::new();
    let retarget = |old: &str, new: &str, n: usize| {
        scene.append(old, lines(n..n + 5));
        scene.append(new, lines(n + 5..n + 10));
        point(&scene.path("etcd.log"), new);
    };
    retarget("a/one", "a/one", 0);
    let mut follower = scene.follow("etcd.log");
    follower.gives(0..10).unseen(|| retarget("a/one", "b/two", 10)).gives(10..20);
    follower.stop().is_quiet();
    retarget("b/two", "c/three", 20);
    let mut follower = scene.follow("etcd.log");
    follower.gives(20..30);
    follower.gives_no_more();
}
