//! A state folder that outlives the runs of a test, and the one that every later version must open.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use crate::binary::{Invocation, etcdship, repository};
use crate::harness::{Outcome, numbers};
use crate::receiver::Receiver;

pub struct StateFolder(TempDir);

impl StateFolder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With a copy of a folder as the buffer of the `http` sink.
    pub fn with_buffer(folder: &Path) -> Self {
        let state = Self::new();
        fs::create_dir_all(state.buffer()).unwrap();
        for file in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), state.buffer().join(file.file_name())).unwrap();
        }
        state
    }

    pub fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    pub fn buffer(&self) -> PathBuf {
        self.0.path().join("buffer/http")
    }

    pub fn segments(&self) -> Vec<PathBuf> {
        let files = fs::read_dir(self.buffer()).unwrap().map(|file| file.unwrap().path());
        let mut segments: Vec<_> = files.filter(|path| !path.ends_with("cursor")).collect();
        segments.sort();
        segments
    }

    pub fn etcdship(&self, flags: &[&str]) -> Invocation {
        etcdship(&[&["--state-dir", self.path()], flags].concat())
    }

    pub fn shown(&self) -> String {
        etcdship(&["state", self.path()]).run().stdout
    }

    /// A run without input, to a sink that works.
    pub fn drain(&self) -> (Outcome, Vec<Value>) {
        let receiver = Receiver::accepting();
        (self.etcdship(&["--buffer", "64MiB", "--http", &receiver.url]).run(), receiver.records())
    }
}

/// The sum of `lost_records` over the gaps.
pub fn lost(records: &[Value]) -> usize {
    let gaps = records.iter().filter(|record| record["record_type"] == "gap");
    gaps.map(|gap| gap["lost_records"].as_u64().unwrap() as usize).sum()
}

#[test]
fn a_buffer_of_format_1_is_sent() {
    let state = StateFolder::with_buffer(repository("tests/fixtures/state-v1/buffer/http").as_ref());
    assert!(state.shown().contains("buffer http: 5 records"), "{}", state.shown());
    let (outcome, records) = state.drain();
    outcome.exits(0).says("http: 5 delivered, 0 rejected (with 5 recovered from the buffer)");
    assert_eq!(numbers(&records), [0, 1, 2, 3, 4]);
    assert_eq!(records[4]["cluster_name"], "lab");
}

#[test]
fn dead_letters_of_format_1_are_replayed() {
    let file = repository("tests/fixtures/state-v1/dead-letters/http.ndjson");
    let stored = fs::read_to_string(&file).unwrap();
    let stored = stored.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["record"].take());
    let replayed = etcdship(&["replay", &file]).run().logs();
    assert_eq!(numbers(&replayed), [5, 6]);
    assert_eq!(replayed, stored.collect::<Vec<_>>());
}

#[test]
fn a_record_that_was_buffered_as_invalid_json_costs_no_other_and_keeps_its_line() {
    let state =
        StateFolder::with_buffer(repository("tests/fixtures/state-v1/buffer/invalid-record").as_ref());
    let (outcome, records) = state.drain();
    outcome.exits(1).says("lost 1 record");
    assert_eq!((numbers(&records), lost(&records)), (vec![0, 2], 1));
    assert!(records[0]["message"].as_str().unwrap().contains("Opening bbolt db (/x) successfully"));
}
