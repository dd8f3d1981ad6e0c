//! Standard output and files.

use std::fs;
use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::harness::{Pipeline, all_but, log, numbers, ship, wait_until};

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
