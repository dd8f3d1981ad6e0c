//! Standard output and files.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::binary::Invocation;
use crate::harness::{Pipeline, all_but, log, numbers, ship, wait_until};
use crate::state_folder::StateFolder;

fn records(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_pipe_gets_json_in_order_across_many_batches() {
    let outcome = ship(&log(30_000), json!({"type": "stdout"}));
    assert_eq!(numbers(&records(&outcome.exits(0).stdout)), all_but(30_000, &[]));
}

#[test]
fn the_codec_can_be_chosen() {
    let log = log(3);
    assert_eq!(ship(&log, json!({"type": "stdout", "encoding": {"codec": "raw"}})).stdout, log);
}

#[test]
fn a_line_does_not_wait_for_the_next() {
    let mut running = Pipeline::piped(json!({"type": "stdout"})).start();
    running.write(&log(1));
    let line = BufReader::new(running.child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(numbers(&records(&line)), [0]);
}

#[test]
fn a_closed_pipe_ends_the_run_without_an_error() {
    let mut running = Pipeline::reading(&log(30_000), json!({"type": "stdout"})).start();
    BufReader::new(running.child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    running.finish().exits(0).hides("pipe");
}

#[test]
fn a_file_is_created_and_appended_to_after_a_torn_line() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("new/directory/out.json");
    ship(&log(5000), json!({"type": "file", "path": path})).settles(5000, 0);
    let first = fs::read_to_string(&path).unwrap();
    assert_eq!(numbers(&records(&first)), all_but(5000, &[]));

    fs::write(&path, "{\"torn").unwrap();
    ship(&log(2), json!({"type": "file", "path": path})).settles(2, 0);
    let second = fs::read_to_string(&path).unwrap();
    assert_eq!(numbers(&records(second.strip_prefix("{\"torn\n").unwrap())), [0, 1]);
}

#[test]
fn a_file_is_written_while_the_input_stays_open() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut running = Pipeline::piped(json!({"type": "file", "path": file.path()})).start();
    running.write(&log(1));
    wait_until(|| fs::read_to_string(&file).unwrap().ends_with('\n'));
    running.finish().settles(1, 0);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_named() {
    ship(&log(3), json!({"type": "file", "path": "/dev/full"}))
        .exits(1)
        .says("/dev/full")
        .says("No space left");
}

#[test]
fn lines_that_a_pipes_reader_has_left_are_printed_again() {
    for lines in [20, 30_000] {
        let state = StateFolder::new();
        let path = format!("{}/etcd.log", state.path());
        fs::write(&path, log(lines)).unwrap();
        let script = r#""$0" --state-dir "$1" "$2" | head -n 1"#;
        let arguments = ["-c", script, env!("CARGO_BIN_EXE_etcdship"), state.path(), &path];
        assert_eq!(numbers(&Invocation::of("/bin/sh", &arguments).run().logs()), [0]);
        assert_eq!(numbers(&state.etcdship(&[&path]).run().logs()), all_but(lines, &[]));
        assert_eq!(state.etcdship(&[&path]).run().is_quiet().stdout, "");
    }
}

#[test]
fn only_its_owner_can_read_a_new_file() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("new/out.json");
    ship(&log(1), json!({"type": "file", "path": path})).settles(1, 0);
    let modes =
        [&path, path.parent().unwrap()].map(|path| path.metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes, [0o600, 0o700]);
}

#[test]
fn a_follower_writes_to_the_file_at_its_path_and_waits_out_a_full_disk() {
    let pipeline =
        Pipeline::new(json!({"type": "stdin", "follow": true}), json!({"type": "file", "path": "out"}));
    let (path, rotated, log) = (pipeline.path("out"), pipeline.path("out.1"), log(4));
    let (mut running, mut lines) = (pipeline.start(), log.split_inclusive('\n'));
    let written = || numbers(&records(&fs::read_to_string(&path).unwrap_or_default()));
    running.write(lines.next().unwrap());
    wait_until(|| written() == [0]);

    fs::rename(&path, &rotated).unwrap();
    running.write(lines.next().unwrap());
    wait_until(|| written() == [1]);

    fs::remove_file(&path).unwrap();
    std::os::unix::fs::symlink("/dev/full", &path).unwrap();
    running.write(lines.next().unwrap());
    wait_until(|| running.stderr().contains("No space left"));
    fs::remove_file(&path).unwrap();
    running.write(lines.next().unwrap());
    wait_until(|| written() == [2, 3]);
    running.finish().settles(4, 0);
}
