//! Partial and hostile lines.

use serde_json::json;

use crate::scene::{A_WHILE, BURST, Scene, bulk, lines, number, numbers};

fn cri(stream: &str, text: &str) -> String {
    let flag = if text.ends_with('\n') { 'F' } else { 'P' };
    format!("2026-01-01T00:00:00.000000001Z {stream} {flag} {}\n", text.trim_end_matches('\n'))
}

fn docker(stream: &str, text: &str) -> String {
    format!("{}\n", json!({"log": text, "stream": stream, "time": "2026-01-01T00:00:00.000000001Z"}))
}

#[test]
fn parts_are_joined_for_each_file_and_each_output_on_its_own() {
    let scene = Scene::new();
    let logs = [("a.log", lines(0..1), lines(1..2)), ("b.log", lines(2..3), lines(3..4))];
    for (name, long, between) in &logs {
        scene.append(name, cri("stdout", &long[..30]) + &cri("stderr", between));
    }
    let mut follower = scene.follow("*.log");
    let mut records = follower.take(2);
    logs.iter().for_each(|(name, long, _)| scene.append(name, cri("stdout", &long[30..])));
    records.extend(follower.take(2));
    records.sort_by_key(number);
    assert_eq!(numbers(&records), [0, 1, 2, 3]);
    assert!(records.iter().all(|record| record["message"] == "hello" && record["parse_problem"].is_null()));
    follower.stop().is_quiet();
}

#[test]
fn parts_are_joined_across_a_rotation_and_across_a_restart() {
    for wrap in [cri, docker] {
        let part = |n: usize, is_first: bool| {
            let line = lines(n..n + 1);
            wrap("stderr", if is_first { &line[..30] } else { &line[30..] })
        };
        let whole = |n: usize| wrap("stderr", &lines(n..n + 1));
        let scene = Scene::with(whole(0) + &part(1, true));
        let mut follower = scene.follow("etcd.log");
        follower.gives(0..1);
        scene.rename("etcd.log", "etcd.log.1");
        scene.append("etcd.log", part(1, false));
        follower.gives(1..2);
        scene.append("etcd.log", whole(2) + &part(3, true));
        follower.gives(2..3);
        follower.stop().is_quiet();
        scene.append("etcd.log", part(3, false));
        let mut follower = scene.follow("etcd.log");
        follower.gives(3..4);
        follower.stop().is_quiet();
    }
}

#[test]
fn a_half_written_line_is_never_split() {
    let (first, last) = (bulk(1..2), bulk(BURST..BURST + 1));
    let scene = Scene::with(lines(0..1) + &first[..5000]);
    let mut follower = scene.follow("etcd.log");
    follower.gives(0..1);
    std::thread::sleep(A_WHILE);
    // This time the sink is stalled during the pause, and a restart follows.
    scene.append("etcd.log", first[5000..].to_owned() + &bulk(2..BURST) + &last[..5000]);
    std::thread::sleep(A_WHILE);
    follower.gives(1..BURST);
    follower.stop().exits(0);
    scene.append("etcd.log", &last[5000..]);
    assert_eq!(numbers(&scene.resume().logs()), [BURST]);
}

#[test]
fn a_last_line_without_a_newline_arrives_once() {
    let log = lines(0..2);
    let scene = Scene::with(log.trim_end());
    for outcome in [scene.command("-f").feed(log.trim_end()), scene.command("etcd.log").run()] {
        assert_eq!(numbers(&outcome.logs()), [0, 1]);
    }
    let mut follower = scene.follow("etcd.log");
    follower.gives(0..1);
    scene.rename("etcd.log", "etcd.log.1");
    scene.append("etcd.log", lines(2..3));
    follower.gives(1..3);
    follower.stop().is_quiet();
    assert!(scene.resume().logs().is_empty());
}

#[test]
fn the_checkpoint_passes_oversize_and_filtered_lines() {
    let warning = |n| lines(n..n + 1).replace("info", "warn");
    let log = [warning(0), "x".repeat(3 << 20) + "\n", lines(1..2), warning(2), lines(3..4)].concat();
    let scene = Scene::with(&log);
    let mut follower = scene.follow("etcd.log --level warn");
    follower.gives(0..1).gives(2..3);
    follower.stop().exits(0);
    assert!(scene.state().contains(&format!("at byte {}, after 5 lines", log.len())), "{}", scene.state());
    assert!(scene.resume().logs().is_empty());
}

#[test]
fn hostile_lines_pass_and_leave_the_next_unharmed() {
    let hostile: [&[u8]; 5] = [
        b"a\0\0\0b",
        b"\xff\xfe\xc3",
        br#"{"level":"info","ts":"2026-01-01T00:00:00Z","msg":"cu"#,
        b"2026-01-01T00:00:00Z stderr X near",
        b"2026-01-01 00:00:00.000000 Q | etcdserver",
    ];
    let scene = Scene::with(lines(0..1));
    let mut follower = scene.follow("etcd.log");
    follower.gives(0..1);
    for (n, line) in (1..).zip(hostile) {
        scene.append("etcd.log", [line, b"\n", lines(n..n + 1).as_bytes()].concat());
        assert_eq!(follower.next()["log_line"], 2 * n);
        follower.gives(n..n + 1);
    }
    follower.stop().is_quiet();
    assert!(scene.resume().logs().is_empty());
}
