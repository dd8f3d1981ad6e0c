//! Reads batches back from a queue's segments, and finds what is missing there.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use rustix::io::Errno;

use super::files::{Contents, Segment, segment_header};
use super::frame;
use crate::record::Batch;

/// The next thing in the queue, up to the record number `end`.
pub struct Taken {
    pub end: u64,
    pub found: Result<Arc<Batch>, Damage>,
}

#[derive(Default)]
pub struct Damage {
    /// How many records are lost. Unknown only if the cursor is damaged or gone as well.
    pub records: Option<u64>,
    pub bytes: u64,
    /// For a single record that cannot be read, the log's own text.
    pub raw_line: Option<String>,
}

/// Finds the records of a queue in order. It changes no file.
pub struct Reader {
    /// The number of the next record to take, and where to look for it: a segment's `first`, and an offset.
    pub next: u64,
    pub place: (u64, u64),
    /// Found, and to be taken before anything else.
    pub found: VecDeque<Taken>,
}

impl Reader {
    pub fn starting_at(next: u64) -> Self {
        Self { next, place: (0, 0), found: VecDeque::new() }
    }

    /// Queues damage that has no record numbers of its own, so that taking it moves no cursor.
    pub fn report(&mut self, damage: Damage) {
        self.found.push_back(Taken { end: self.next, found: Err(damage) });
    }

    /// Takes the next batch, or the damage in its place. After an error nothing has been passed over.
    pub fn take(&mut self, segments: &[Segment], written: u64) -> io::Result<Option<Taken>> {
        if !self.found.is_empty() || self.next >= written {
            return Ok(self.found.pop_front());
        }
        let Some(segment) = segments.iter().find(|segment| segment.end > self.next) else {
            return Ok(Some(self.lose(written, 0)));
        };
        if segment.first > self.next {
            return Ok(Some(self.lose(segment.first, 0)));
        }
        let mut offset = if self.place.0 == segment.first { self.place.1 } else { 0 };
        offset = offset.max(segment_header().len() as u64);
        loop {
            let from = offset;
            let frame = match segment.next_frame(&mut offset) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                // A bad sector stays bad, and must not hold up what comes after it.
                Err(error) if Errno::from_io_error(&error) == Some(Errno::IO) => None,
                frame => frame?,
            };
            let Some((head, body)) = frame.filter(|(head, _)| head.end() <= segment.end) else {
                return Ok(Some(self.lose(segment.end, segment.bytes.saturating_sub(from))));
            };
            if head.first > self.next {
                self.place = (segment.first, offset - (frame::HEAD_BYTES + body.len()) as u64);
                return Ok(Some(self.lose(head.first, self.place.1 - from)));
            }
            if head.end() > self.next {
                self.place = (segment.first, offset);
                let Some((batch, unreadable)) = frame::decode(&body) else {
                    return Ok(Some(self.lose(head.end(), body.len() as u64)));
                };
                for line in unreadable {
                    self.report(Damage { records: Some(1), bytes: 0, raw_line: Some(line) });
                }
                self.next = head.end();
                self.found.push_back(Taken { end: self.next, found: Ok(Arc::new(batch)) });
                return Ok(self.found.pop_front());
            }
        }
    }

    fn lose(&mut self, end: u64, bytes: u64) -> Taken {
        let records = Some(end - std::mem::replace(&mut self.next, end));
        Taken { end, found: Err(Damage { records, bytes, raw_line: None }) }
    }
}

/// The records of a queue that its sink has not acknowledged.
pub fn read_unsent(contents: Contents) -> impl Iterator<Item = io::Result<Taken>> {
    let mut reader = Reader::starting_at(contents.cursor.settled);
    std::iter::from_fn(move || reader.take(&contents.segments, contents.cursor.written).transpose())
}
