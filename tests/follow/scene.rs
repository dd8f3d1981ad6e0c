//! A folder of logs that outlives the runs in it, and a follower whose output is read on demand.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::binary::{Invocation, Outcome, Running, etcdship, wait_until};

/// Several polls, for a test that must show that nothing happens.
pub const A_WHILE: Duration = Duration::from_millis(1200);
/// Lines of [`bulk`] that fill every queue before an output that is not read.
pub const BURST: usize = 600;

fn line(n: usize, message: &str) -> String {
    format!("{{\"level\":\"info\",\"ts\":\"2026-01-01T00:00:00.000000Z\",\"msg\":\"{message}\",\"n\":{n}}}\n")
}

/// Lines that carry their number as `etcd.n`.
pub fn lines(numbers: Range<usize>) -> String {
    numbers.map(|n| line(n, "hello")).collect()
}

/// The same, of 10 kB each.
pub fn bulk(numbers: Range<usize>) -> String {
    numbers.map(|n| line(n, &"x".repeat(10_000))).collect()
}

pub fn number(record: &Value) -> usize {
    record["etcd"]["n"].as_u64().unwrap_or_else(|| panic!("no numbered line: {record}")) as usize
}

pub fn numbers(records: &[Value]) -> Vec<usize> {
    records.iter().map(number).collect()
}

pub struct Scene(TempDir);

impl Scene {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn with(log: impl AsRef<[u8]>) -> Self {
        let scene = Self::new();
        scene.append("etcd.log", log);
        scene
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn open(&self, name: &str) -> File {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        File::options().create(true).append(true).open(self.path(name)).unwrap()
    }

    pub fn append(&self, name: &str, text: impl AsRef<[u8]>) {
        self.open(name).write_all(text.as_ref()).unwrap();
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Invocation {
        let mut invocation = etcdship(&Vec::from_iter(arguments.split(' ')));
        invocation.command.current_dir(self.0.path());
        invocation
    }

    pub fn start(&self, arguments: &str) -> Follower {
        Follower::of(self.command(arguments))
    }

    pub fn follow(&self, arguments: &str) -> Follower {
        self.start(&format!("-f --state-dir state {arguments}"))
    }

    /// Reads `etcd.log` from the checkpoint to its end.
    pub fn resume(&self) -> Outcome {
        self.command("etcd.log --state-dir state").run()
    }

    pub fn state(&self) -> String {
        self.command("state state").run().stdout
    }

    pub fn wait_for_checkpoint(&self, with: &str) {
        wait_until(|| {
            fs::read_to_string(self.path("state/checkpoint")).is_ok_and(|saved| saved.contains(with))
        });
    }
}

pub struct Follower {
    pub running: Running,
    next_line: Box<dyn FnMut() -> Option<String>>,
}

impl Follower {
    pub fn of(invocation: Invocation) -> Self {
        let mut running = invocation.start();
        Self { next_line: Box::new(running.lines()), running }
    }

    #[track_caller]
    pub fn next(&mut self) -> Value {
        let line = (self.next_line)().unwrap_or_else(|| panic!("it ended: {}", self.running.stderr()));
        serde_json::from_str(&line).unwrap()
    }

    pub fn take(&mut self, count: usize) -> Vec<Value> {
        (0..count).map(|_| self.next()).collect()
    }

    /// Exactly these lines come next, in order.
    #[track_caller]
    pub fn gives(&mut self, wanted: Range<usize>) -> &mut Self {
        for n in wanted {
            assert_eq!(number(&self.next()), n, "{}", self.running.stderr());
        }
        self
    }

    /// Has all of `change` happen between two polls.
    pub fn unseen(&mut self, change: impl FnOnce()) -> &mut Self {
        self.running.signal(Signal::STOP);
        change();
        self.running.signal(Signal::CONT);
        self
    }

    /// Returns the records that were still to come.
    pub fn end(mut self, signal: Signal) -> (Vec<Value>, Outcome) {
        self.running.signal(signal);
        let rest = std::iter::from_fn(&mut self.next_line).map(|line| serde_json::from_str(&line).unwrap());
        (rest.collect(), self.running.wait())
    }

    /// Stops it, and demands that it had nothing more to give.
    #[track_caller]
    pub fn stop(self) -> Outcome {
        let (rest, outcome) = self.end(Signal::TERM);
        assert!(rest.is_empty(), "{} more records, from {}", rest.len(), rest[0]);
        outcome
    }

    /// The same, after time enough to read something twice.
    #[track_caller]
    pub fn gives_no_more(self) {
        std::thread::sleep(A_WHILE);
        self.stop().exits(0).hides("error");
    }
}
