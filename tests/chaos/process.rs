//! One run of the binary, with its pipe if it has one.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::binary::{Invocation, Outcome, Running, wait_until};
use crate::coverage::reloads;
use crate::pipe::Pipe;

/// How exactly the time is known at which a line of the pipe was read.
const PIPE_POLL: Duration = Duration::from_millis(10);

pub struct Process {
    pub running: Running,
    pipe: Option<Pipe>,
}

impl Process {
    pub fn start(mut invocation: Invocation, pipe: Option<Pipe>) -> Self {
        if let Some(pipe) = &pipe {
            invocation.command.stdin(pipe.stdin());
        }
        Self { running: invocation.start(), pipe }
    }

    /// Of its `http` source, once that listens.
    pub fn url(&self) -> Option<String> {
        let stderr = self.running.stderr();
        Some(stderr.split_once("listening on ")?.1.split_once('\n')?.0.to_owned())
    }

    /// Whether it is known to handle signals. A run that reads only files gives no sign of that.
    fn has_started(&self) -> bool {
        self.pipe.as_ref().is_some_and(Pipe::has_been_read) || self.url().is_some()
    }

    pub fn wait_until_started(&mut self) {
        wait_until(|| self.has_started() || self.running.has_ended());
    }

    /// Without the signal, it finds the change by itself within a second.
    pub fn reload(&mut self, waits: bool) {
        let before = reloads(&self.running.stderr());
        if self.has_started() {
            self.running.signal(Signal::HUP);
        }
        wait_until(|| !waits || reloads(&self.running.stderr()) > before);
    }

    pub fn write_to_pipe(&mut self, lines: u64, padding: usize) {
        self.pipe.iter_mut().for_each(|pipe| pipe.write(lines, padding));
    }

    pub fn watch_pipe_until(&mut self, end: Instant) {
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            std::thread::sleep(left.min(PIPE_POLL));
            self.pipe.iter_mut().for_each(Pipe::note_reads);
        }
    }

    pub fn wait(self) -> (Outcome, Option<Pipe>) {
        (self.running.wait(), self.pipe)
    }
}
