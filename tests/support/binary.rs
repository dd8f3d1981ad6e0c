//! Runs the real binary in a scratch directory, with an empty environment.

#![allow(dead_code, reason = "each test binary uses its own part")]

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// Long enough for a busy machine. It only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The full path of something in the repository.
pub fn repository(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// A loopback address that refuses connections, and what keeps another test from taking it.
pub fn dead_address() -> (String, tokio::net::TcpSocket) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    (socket.local_addr().unwrap().to_string(), socket)
}

#[track_caller]
pub fn wait_until(mut done: impl FnMut() -> bool) {
    let started = Instant::now();
    while !done() {
        assert!(started.elapsed() < PATIENCE, "waited a minute in vain");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn etcdship(arguments: &[&str]) -> Invocation {
    Invocation::of(env!("CARGO_BIN_EXE_etcdship"), arguments)
}

pub struct Invocation {
    /// Standard input and output are pipes until a test says otherwise.
    pub command: Command,
    directory: Arc<TempDir>,
    stderr: tempfile::NamedTempFile,
}

impl Invocation {
    pub fn of(program: &str, arguments: &[&str]) -> Self {
        let (directory, stderr) = (TempDir::new().unwrap(), tempfile::NamedTempFile::new().unwrap());
        let mut command = Command::new(program);
        command.args(arguments).current_dir(directory.path()).env_clear();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr.reopen().unwrap());
        Self { command, directory: Arc::new(directory), stderr }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Puts a file in the scratch directory.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn start(mut self) -> Running {
        Running { child: self.command.spawn().unwrap(), directory: self.directory, stderr: self.stderr }
    }

    /// With nothing on standard input.
    pub fn run(self) -> Outcome {
        self.start().finish()
    }

    /// With `input` on a pipe.
    pub fn feed(self, input: impl AsRef<[u8]>) -> Outcome {
        let (mut running, input) = (self.start(), input.as_ref().to_vec());
        let mut stdin = running.child.stdin.take().unwrap();
        // A run that is refused reads nothing.
        std::thread::spawn(move || stdin.write_all(&input));
        running.finish()
    }
}

pub struct Running {
    pub child: Child,
    directory: Arc<TempDir>,
    stderr: tempfile::NamedTempFile,
}

impl Running {
    pub fn write(&mut self, log: &str) {
        self.child.stdin.as_mut().unwrap().write_all(log.as_bytes()).unwrap();
    }

    /// Takes standard output, and returns what waits for its next line.
    pub fn lines(&mut self) -> impl FnMut() -> Option<String> + use<> {
        let (stdout, (sender, lines)) = (self.child.stdout.take().unwrap(), mpsc::sync_channel(1));
        std::thread::spawn(move || BufReader::new(stdout).lines().try_for_each(|line| sender.send(line)));
        move || match lines.recv_timeout(PATIENCE) {
            Err(mpsc::RecvTimeoutError::Timeout) => panic!("no line came in a minute"),
            line => line.ok().map(Result::unwrap),
        }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn stderr(&self) -> String {
        std::fs::read_to_string(self.stderr.path()).unwrap()
    }

    /// Closes standard input, and waits.
    pub fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        self.wait()
    }

    /// Waits with standard input left open.
    pub fn wait(mut self) -> Outcome {
        let pipe = self.child.stdout.take();
        let stdout = std::thread::spawn(move || {
            let mut text = String::new();
            pipe.map(|mut pipe| pipe.read_to_string(&mut text).unwrap());
            text
        });
        wait_until(|| self.has_ended());
        Outcome {
            status: self.child.wait().unwrap().code(),
            stdout: stdout.join().unwrap(),
            stderr: self.stderr(),
            directory: Arc::clone(&self.directory),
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
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    directory: Arc<TempDir>,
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
    pub fn prints(&self, words: &str) -> &Self {
        assert!(self.stdout.contains(words), "no {words:?} in:\n{}", self.stdout);
        self
    }

    #[track_caller]
    pub fn hides(&self, secret: &str) -> &Self {
        for output in [&self.stderr, &self.stdout] {
            assert!(!output.contains(secret), "{secret:?} in:\n{output}");
        }
        self
    }

    /// Status 0, and nothing on standard error.
    #[track_caller]
    pub fn is_quiet(&self) -> &Self {
        assert_eq!(self.exits(0).stderr, "");
        self
    }

    /// The printed records that were read rather than derived, of a run that succeeded.
    #[track_caller]
    pub fn logs(&self) -> Vec<Value> {
        logs(self.exits(0).stdout.lines())
    }

    /// A file that the run left in its directory.
    pub fn file(&self, name: &str) -> String {
        std::fs::read_to_string(self.directory.path().join(name)).unwrap()
    }
}

/// The records of `record_type` `log` among lines of JSON.
pub fn logs(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<Value> {
    let records = lines.into_iter().map(|line| serde_json::from_str::<Value>(line.as_ref()).unwrap());
    records.filter(|record| record["record_type"] == "log").collect()
}
