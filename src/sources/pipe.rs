use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio_util::sync::CancellationToken;

/// How long a pipe is still read after a stop: its writer may be saying goodbye to the same signal.
const PIPE_GRACE: Duration = Duration::from_secs(1);

/// Reads a pipe or a terminal. When it has nothing it says `WouldBlock`: at once after some data,
/// so that those lines go on their way, and then after each short wait.
pub struct Pipe {
    file: File,
    stop: CancellationToken,
    stopped_at: Option<Instant>,
    drained: bool,
    /// A terminal says so only once.
    has_ended: bool,
}

impl Pipe {
    pub fn new(file: File, stop: CancellationToken) -> Self {
        Self { file, stop, stopped_at: None, drained: false, has_ended: false }
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.has_ended || buffer.is_empty() {
            return Ok(0);
        }
        let stopping = self.stop.is_cancelled();
        if stopping && self.stopped_at.get_or_insert_with(Instant::now).elapsed() > PIPE_GRACE {
            return Err(io::Error::other("stopped while more was coming"));
        }
        let wait = Timespec { tv_sec: 0, tv_nsec: if self.drained { 200_000_000 } else { 0 } };
        let ready = poll(&mut [PollFd::new(&self.file, PollFlags::IN)], Some(&wait))? > 0;
        match (ready, std::mem::replace(&mut self.drained, !ready)) {
            (true, _) => self.file.read(buffer).inspect(|&count| self.has_ended = count == 0),
            (false, true) if stopping => Ok(0),
            (false, _) => Err(ErrorKind::WouldBlock.into()),
        }
    }
}
