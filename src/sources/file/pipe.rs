//! Reads a pipe without blocking for long, and decides when to stop reading it after a signal.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio_util::sync::CancellationToken;

/// Limit: Time for which a pipe is still read after SIGINT or SIGTERM. If data is still coming then, reading ends
/// with an error, and the exit status is 1.
const PIPE_GRACE: Duration = Duration::from_secs(1);
/// Limit: Time that a stop waits for an etcd that is shutting down to finish writing to a pipe. The pipe is then
/// treated like any other.
///
/// etcd is silent while it transfers its leadership.
const ETCD_SHUTDOWN_GRACE: Duration = Duration::from_secs(15);
/// What etcd logs on a signal, from 3.4 on and before.
const SHUTDOWN_LOGS: [&str; 2] = ["signal; shutting down", "signal, shutting down"];
const CLOSED_LOG: &str = "closed etcd server";
/// A larger read means that an old log is being piped in, so a shutdown in it is not a current one.
const MAX_LIVE_READ: usize = 16 << 10;

/// Reads a pipe or a terminal. With no data it returns `WouldBlock`: at once the first time, so that the lines before
/// are passed on, and then after each short wait.
pub struct Pipe {
    file: File,
    stop: CancellationToken,
    stopped_at: Option<Instant>,
    etcd_stopping_since: Option<Instant>,
    drained: bool,
    /// Remembered, as a terminal signals the end of input only once.
    has_ended: bool,
}

impl Pipe {
    pub fn new(file: File, stop: CancellationToken) -> Self {
        Self { file, stop, stopped_at: None, etcd_stopping_since: None, drained: false, has_ended: false }
    }

    fn note_shutdown(&mut self, bytes: &[u8]) {
        let (has, stopping) =
            (|words: &str| memchr::memmem::find(bytes, words.as_bytes()).is_some(), self.stop.is_cancelled());
        if bytes.len() > MAX_LIVE_READ && !stopping || has(CLOSED_LOG) {
            self.etcd_stopping_since = None;
        // After a stop the wait is not renewed, so that it has an end.
        } else if SHUTDOWN_LOGS.into_iter().any(has) && (self.etcd_stopping_since.is_none() || !stopping) {
            self.etcd_stopping_since = Some(Instant::now());
        }
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.has_ended || buffer.is_empty() {
            return Ok(0);
        }
        let stopping = self.stop.is_cancelled();
        let awaits_etcd = self.etcd_stopping_since.is_some_and(|since| since.elapsed() < ETCD_SHUTDOWN_GRACE);
        if stopping && !awaits_etcd && self.stopped_at.get_or_insert_with(Instant::now).elapsed() > PIPE_GRACE
        {
            return Err(io::Error::other("etcdship was stopped before the pipe ended"));
        }
        let wait = Timespec { tv_sec: 0, tv_nsec: if self.drained { 200_000_000 } else { 0 } };
        let ready = poll(&mut [PollFd::new(&self.file, PollFlags::IN)], Some(&wait))? > 0;
        match (ready, std::mem::replace(&mut self.drained, !ready)) {
            (true, _) => {
                let count = self.file.read(buffer)?;
                self.has_ended = count == 0;
                self.note_shutdown(&buffer[..count]);
                Ok(count)
            }
            (false, true) if stopping && !awaits_etcd => Ok(0),
            (false, _) => Err(ErrorKind::WouldBlock.into()),
        }
    }
}
