//! A queue of batches on disk. Every call blocks.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::io::Errno;

use super::files::{CURSOR_FILE, Contents, Cursor, Segment, segment_header};
use super::frame;
use crate::record::Batch;

/// Room comes back a segment at a time.
const SEGMENTS_WHEN_FULL: u64 = 16;
const LARGEST_SEGMENT: u64 = 8 << 20;
/// What the smallest segment counts for, which also bounds their number.
const DISK_BLOCK: u64 = 4096;

/// The next thing in the queue, up to the record number `end`.
pub struct Taken {
    pub end: u64,
    pub found: Result<Arc<Batch>, Damage>,
}

pub struct Damage {
    /// Unknown only if the cursor was damaged as well.
    pub records: Option<u64>,
    pub bytes: u64,
}

pub struct Spool {
    dir: PathBuf,
    max_bytes: u64,
    segments: VecDeque<Segment>,
    /// The last segment, while it is appended to. One from an earlier run never is.
    active: Option<File>,
    cursor_file: File,
    cursor: Cursor,
    saved: Option<Cursor>,
    /// The number of the next record to take, and where to look for it: a segment's `first`, and an offset.
    next: u64,
    place: (u64, u64),
    /// Damage that was found on opening, and is to be told first.
    torn: Option<Damage>,
    is_full: bool,
}

impl Spool {
    pub fn open(sink: &str, dir: &Path, max_bytes: u64) -> anyhow::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        let Contents { segments, cursor, is_guessed, torn_bytes } = Contents::of(dir)?;
        let shown = dir.display();
        if is_guessed {
            tracing::warn!(
                "{sink}: the cursor of the buffer {shown} is damaged, so all it holds is sent again"
            );
        } else if torn_bytes > 0 {
            tracing::warn!(
                "{sink}: the buffer {shown} ends in {torn_bytes} bytes of a write that was never acknowledged"
            );
        }
        let mut spool = Self {
            dir: dir.to_owned(),
            max_bytes,
            segments: segments.into(),
            active: None,
            cursor_file: private().truncate(false).open(dir.join(CURSOR_FILE))?,
            cursor,
            saved: None,
            next: cursor.settled,
            place: (0, 0),
            torn: (is_guessed && torn_bytes > 0).then_some(Damage { records: None, bytes: torn_bytes }),
            is_full: false,
        };
        // The next segment takes the name of a last one that holds nothing.
        if let Some(empty) = spool.segments.pop_back_if(|last| last.first == last.end) {
            fs::remove_file(empty.path)?;
        }
        spool.settle(cursor.settled, cursor.untold);
        // A new name survives a power cut only once its folder is synced, which not all allow.
        for folder in dir.ancestors().take(3) {
            let _ = File::open(folder).and_then(|folder| folder.sync_all());
        }
        Ok(spool)
    }

    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    pub fn has_more(&self) -> bool {
        self.next < self.cursor.written || self.torn.is_some()
    }

    /// Whether a batch was turned away, and no room has been made since.
    /// The bytes of its segments, and the most that there may be.
    pub fn usage(&self) -> (u64, u64) {
        (self.segments.iter().map(|segment| segment.bytes).sum(), self.max_bytes)
    }

    pub fn is_full(&self) -> bool {
        self.is_full
    }

    /// Stores the first batches, as many as fit, and returns their number once they are synced. With it
    /// comes the error of the disk, if that is what stopped it.
    pub fn append(&mut self, batches: &[Arc<Batch>]) -> (usize, Option<io::Error>) {
        let mut stored = 0;
        while stored < batches.len() && !self.is_full {
            let (count, error) = self.append_to_segment(&batches[stored..]);
            stored += count;
            if error.is_some() {
                return (stored, error);
            }
        }
        (stored, None)
    }

    fn append_to_segment(&mut self, batches: &[Arc<Batch>]) -> (usize, Option<io::Error>) {
        let (file, mut segment) =
            match self.active.take().and_then(|file| Some((file, self.segments.pop_back()?))) {
                Some(active) => active,
                None => match self.start_segment() {
                    Ok(started) => started,
                    Err(error) => return (0, Some(error)),
                },
            };
        let others: u64 = self.segments.iter().map(|segment| segment.bytes.max(DISK_BLOCK)).sum();
        let segment_bytes = (self.max_bytes / SEGMENTS_WHEN_FULL).clamp(DISK_BLOCK, LARGEST_SEGMENT);
        let (synced, mut count) = ((segment.bytes, segment.end), 0);
        let mut write = || {
            for batch in batches {
                let frame = frame::encode(batch, segment.end)?;
                // An empty buffer takes a frame of any size, which could otherwise never pass.
                self.is_full = others + segment.bytes + frame.len() as u64 > self.max_bytes
                    && segment.end > self.cursor.settled;
                if self.is_full {
                    break;
                }
                file.write_all_at(&frame, segment.bytes)?;
                segment.bytes += frame.len() as u64;
                segment.end += batch.len() as u64;
                count += 1;
                if segment.bytes >= segment_bytes {
                    break;
                }
            }
            Ok(())
        };
        let mut error = write().err();
        if let Some(Err(failed)) = (count > 0).then(|| file.sync_data()) {
            ((segment.bytes, segment.end), count, error) = (synced, 0, Some(failed));
        }
        if error.is_some() {
            // What this leaves, if it fails too, lies past the segment's end and is never read.
            let _ = file.set_len(segment.bytes);
        }
        self.cursor.written = segment.end;
        if segment.end == segment.first {
            let _ = fs::remove_file(&segment.path);
        } else {
            self.active = (error.is_none() && !self.is_full && segment.bytes < segment_bytes).then_some(file);
            self.segments.push_back(segment);
        }
        (count, error)
    }

    fn start_segment(&self) -> io::Result<(File, Segment)> {
        let (segment, header) = (Segment::starting_at(&self.dir, self.cursor.written), segment_header());
        let file = private().truncate(true).open(&segment.path)?;
        let started =
            file.write_all_at(header.as_bytes(), 0).and_then(|()| File::open(&self.dir)?.sync_all());
        started.inspect_err(|_| drop(fs::remove_file(&segment.path)))?;
        Ok((file, Segment { bytes: header.len() as u64, ..segment }))
    }

    /// Takes the next batch without reading it, for a caller that still has it.
    pub fn take_known(&mut self, batch: &Arc<Batch>) -> Taken {
        self.next += batch.len() as u64;
        if let Some(last) = self.segments.back().filter(|last| last.end == self.next) {
            self.place = (last.first, last.bytes);
        }
        Taken { end: self.next, found: Ok(Arc::clone(batch)) }
    }

    /// Takes the next batch, or the damage in its place. After an error nothing has been passed over.
    pub fn take(&mut self) -> io::Result<Option<Taken>> {
        if let Some(torn) = self.torn.take() {
            return Ok(Some(Taken { end: self.next, found: Err(torn) }));
        }
        if !self.has_more() {
            return Ok(None);
        }
        let Some(segment) = self.segments.iter().find(|segment| segment.end > self.next) else {
            return Ok(Some(self.lose(self.cursor.written, 0)));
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
                let Some(batch) = frame::decode(&body) else {
                    return Ok(Some(self.lose(head.end(), body.len() as u64)));
                };
                self.next = head.end();
                return Ok(Some(Taken { end: self.next, found: Ok(Arc::new(batch)) }));
            }
        }
    }

    fn lose(&mut self, end: u64, bytes: u64) -> Taken {
        let records = Some(end - std::mem::replace(&mut self.next, end));
        Taken { end, found: Err(Damage { records, bytes }) }
    }

    /// Moves the cursor, and deletes the segments behind it.
    ///
    /// A cursor that cannot be saved costs duplicates and no record, so failures are passed over.
    pub fn settle(&mut self, settled: u64, untold: u64) {
        (self.cursor.settled, self.cursor.untold) = (settled, untold);
        let line = self.cursor.line();
        if self.saved != Some(self.cursor) && self.cursor_file.write_all_at(line.as_bytes(), 0).is_ok() {
            self.saved = Some(self.cursor);
        }
        let closed = self.segments.len() - usize::from(self.active.is_some());
        let done = self.segments.iter().take(closed).take_while(|segment| segment.end <= settled).count();
        if done > 0 {
            // With an older cursor, the deleted records would be reported as lost.
            let _ = self.cursor_file.sync_data();
            self.segments.drain(..done).for_each(|segment| drop(fs::remove_file(segment.path)));
            self.is_full = false;
        }
    }

    /// Leaves only what is still to be sent.
    pub fn close(mut self, settled: u64, untold: u64) {
        self.active = None;
        self.settle(settled, untold);
        let _ = self.cursor_file.sync_data();
    }
}

fn private() -> fs::OpenOptions {
    let mut options = File::options();
    options.write(true).create(true).mode(0o600);
    options
}
