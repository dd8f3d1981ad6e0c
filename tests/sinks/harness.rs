//! Runs the binary on a pipeline with one sink, named `out`.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;

/// A line of etcd's log that carries its number as `etcd.n`.
pub fn line(number: usize, time: Timestamp, message: &str) -> String {
    let line = json!({"level": "info", "ts": format!("{time:.6}"), "caller": "x/y.go:1", "msg": message, "n": number});
    format!("{line}\n")
}

/// Recent lines, of which those that `special` picks have a message of its choosing.
pub fn log_with(lines: usize, special: impl Fn(usize) -> Option<String>) -> String {
    let start = Timestamp::now() - Duration::from_secs(60);
    let time = |number| start + Duration::from_micros(number as u64);
    (0..lines).map(|number| line(number, time(number), &special(number).unwrap_or("hello".into()))).collect()
}

pub fn log(lines: usize) -> String {
    log_with(lines, |_| None)
}

pub fn numbers<'a>(records: impl IntoIterator<Item = &'a Value>) -> Vec<usize> {
    records.into_iter().filter_map(|record| Some(record["etcd"]["n"].as_u64()? as usize)).collect()
}

pub fn all_but(lines: usize, missing: &[usize]) -> Vec<usize> {
    (0..lines).filter(|number| !missing.contains(number)).collect()
}

/// `base`, with the members of `more` added.
pub fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// A loopback address that refuses connections, and what keeps another test from taking it.
pub fn dead_address() -> (String, tokio::net::TcpSocket) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    (socket.local_addr().unwrap().to_string(), socket)
}

pub fn listen() -> (String, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (listener.local_addr().unwrap().to_string(), listener)
}

#[track_caller]
pub fn wait_until(mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < Duration::from_secs(60), "waited a minute in vain");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub struct Pipeline {
    pub command: Command,
    directory: TempDir,
}

impl Pipeline {
    pub fn reading(log: &str, sink: Value) -> Self {
        let directory = TempDir::new().unwrap();
        std::fs::write(directory.path().join("m1.log"), log).unwrap();
        Self::new(directory, json!({"type": "file", "include": ["m1.log"]}), sink)
    }

    /// Reads standard input.
    pub fn piped(sink: Value) -> Self {
        Self::new(TempDir::new().unwrap(), json!({"type": "stdin"}), sink)
    }

    fn new(directory: TempDir, source: Value, sink: Value) -> Self {
        let pipeline = json!({
            "sources": {"log": source},
            "transforms": {"parsed": {"type": "parse_etcd", "inputs": ["log"], "cluster_name": "prod"}},
            "sinks": {"out": with(sink, json!({"inputs": ["parsed"]}))},
        });
        std::fs::write(directory.path().join("pipeline.yaml"), format!("{pipeline:#}")).unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_etcdship"));
        command.args(["run", "pipeline.yaml"]).current_dir(directory.path()).env_clear();
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(std::fs::File::create(directory.path().join("stderr")).unwrap());
        Self { command, directory }
    }

    pub fn start(mut self) -> Running {
        Running { child: self.command.spawn().unwrap(), directory: self.directory }
    }
}

pub fn ship(log: &str, sink: Value) -> Outcome {
    Pipeline::reading(log, sink).start().finish()
}

pub struct Running {
    pub child: Child,
    directory: TempDir,
}

impl Running {
    pub fn write(&mut self, log: &str) {
        self.child.stdin.as_mut().unwrap().write_all(log.as_bytes()).unwrap();
    }

    pub fn stderr(&self) -> String {
        std::fs::read_to_string(self.directory.path().join("stderr")).unwrap()
    }

    pub fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        let pipe = self.child.stdout.take();
        let stdout = std::thread::spawn(move || {
            let mut text = String::new();
            pipe.map(|mut pipe| pipe.read_to_string(&mut text).unwrap());
            text
        });
        wait_until(|| self.child.try_wait().unwrap().is_some());
        Outcome {
            status: self.child.wait().unwrap().code(),
            stdout: stdout.join().unwrap(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Outcome {
    status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn exits(&self, status: i32) -> &Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.stderr.contains(words), "no {words:?} in:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn hides(&self, secret: &str) -> &Self {
        assert!(!self.stderr.contains(secret), "{secret:?} in:\n{}", self.stderr);
        self
    }

    /// The run went through all its input, with these counts.
    #[track_caller]
    pub fn settles(&self, delivered: usize, rejected: usize) -> &Self {
        self.exits(i32::from(rejected > 0)).says(&format!("out: {delivered} delivered, {rejected} rejected"))
    }
}
