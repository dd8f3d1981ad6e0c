//! Writes numbered lines to the binary's standard input, and notes when it has read each.

use std::io::{PipeReader, PipeWriter, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::member::plain_line;

/// Less than a pipe holds, so that no write blocks.
const MAX_UNREAD_BYTES: u64 = 12 << 10;

/// What may become of a line.
#[derive(Clone, Copy)]
pub enum Fate {
    /// Its run was stopped, so it must arrive.
    Stopped,
    /// Its run was killed this long after it had read the line.
    Killed(Duration),
    /// It was not read before the kill, or a full buffer may have kept it in memory.
    Unprotected,
}

/// The standard input of one run.
pub struct Pipe {
    writer: PipeWriter,
    /// Never read from. It tells how much is waiting.
    reader: PipeReader,
    first_number: usize,
    /// For each line, the bytes that were written up to its end.
    ends: Vec<u64>,
    read_at: Vec<Instant>,
}

impl Pipe {
    pub fn new(first_number: usize) -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        Self { writer, reader, first_number, ends: Vec::new(), read_at: Vec::new() }
    }

    pub fn stdin(&self) -> Stdio {
        self.reader.try_clone().unwrap().into()
    }

    /// Writes fewer lines if the binary is not reading.
    pub fn write(&mut self, lines: u64, padding: usize) {
        for _ in 0..lines {
            if self.unread_bytes() > MAX_UNREAD_BYTES {
                break;
            }
            let line = plain_line("piped", (self.first_number + self.ends.len()) as u64, padding);
            self.writer.write_all(line.as_bytes()).unwrap();
            self.ends.push(self.written_bytes() + line.len() as u64);
        }
    }

    pub fn note_reads(&mut self) {
        let read = self.written_bytes() - self.unread_bytes();
        self.read_at.resize(self.ends.partition_point(|&end| end <= read), Instant::now());
    }

    pub fn has_been_read(&self) -> bool {
        self.unread_bytes() < self.written_bytes()
    }

    /// One for each line.
    pub fn fates(&self, killed_at: Option<Instant>, had_room: bool) -> impl Iterator<Item = Fate> {
        (0..self.ends.len()).map(move |index| match (killed_at, self.read_at.get(index)) {
            (None, _) => Fate::Stopped,
            (Some(killed_at), Some(&read_at)) if had_room => Fate::Killed(killed_at - read_at),
            _ => Fate::Unprotected,
        })
    }

    fn written_bytes(&self) -> u64 {
        self.ends.last().copied().unwrap_or(0)
    }

    fn unread_bytes(&self) -> u64 {
        rustix::io::ioctl_fionread(&self.reader).unwrap()
    }
}
