//! A queue of batches on disk. Every call blocks.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use super::files::{CURSOR_FILE, Contents, Cursor, Segment, segment_header};
use super::reader::{Damage, Reader, Taken};
use super::worker::QueueStatus;
use super::{Folder, frame};
use crate::record::Batch;

/// Space is freed a segment at a time, so a full buffer is split into about this many.
const SEGMENTS_WHEN_FULL: u64 = 16;
const MAX_SEGMENT_BYTES: u64 = 8 << 20;
/// The least size that a segment is counted as, which also bounds the number of segments.
const DISK_BLOCK: u64 = 4096;

pub struct DiskQueue {
    folder: Folder,
    max_bytes: u64,
    segments: VecDeque<Segment>,
    /// The last segment, while it is appended to. One from an earlier run never is.
    active: Option<File>,
    /// Locked, so that no other sink opens this queue.
    cursor_file: File,
    cursor: Cursor,
    saved: Option<Cursor>,
    has_marker: bool,
    reader: Reader,
    is_full: bool,
}

impl DiskQueue {
    pub fn open(folder: Folder, max_bytes: u64) -> anyhow::Result<Self> {
        let (sink, dir) = (&folder.sink, &folder.dir);
        let marker_of_lost = folder.read_marker().filter(|_| !dir.join(CURSOR_FILE).exists());
        let cursor_file = open_cursor(dir)?;
        let Contents { segments, mut cursor, is_guessed, torn_bytes } = Contents::of(dir)?;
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
        let mut reader = Reader::starting_at(cursor.settled);
        match marker_of_lost.filter(|_| segments.is_empty()).map(|marker| marker.records) {
            // They are then reported as any records that no segment holds.
            Some(Some(records)) => cursor.written = records,
            Some(None) => reader.report(Damage::default()),
            None if is_guessed && torn_bytes > 0 => {
                reader.report(Damage { bytes: torn_bytes, ..Damage::default() })
            }
            None => {}
        }
        // A new name survives a power cut only once its folder is synced, which not all allow.
        for folder in dir.ancestors().take(3) {
            let _ = File::open(folder).and_then(|folder| folder.sync_all());
        }
        let mut queue = Self {
            folder,
            max_bytes,
            segments: segments.into(),
            active: None,
            cursor_file,
            cursor,
            saved: None,
            has_marker: true,
            reader,
            is_full: false,
        };
        // The next segment takes the name of a last one that holds nothing.
        if let Some(empty) = queue.segments.pop_back_if(|last| last.first == last.end) {
            fs::remove_file(empty.path)?;
        }
        queue.settle(cursor.settled, cursor.unreported_drops);
        queue.rewrite_marker();
        Ok(queue)
    }

    /// Applies a new name, destination or size of its sink.
    pub fn reconfigure(&mut self, folder: Folder, max_bytes: u64) {
        self.max_bytes = max_bytes;
        self.is_full = false;
        if folder.dir != self.folder.dir {
            if let Err(error) = self.folder.move_to(&folder) {
                return tracing::warn!(
                    "{}: its buffer stays in {}: {error}",
                    folder.sink,
                    self.folder.dir.display()
                );
            }
            for segment in &mut self.segments {
                segment.path = Segment::starting_at(&folder.dir, segment.first).path;
            }
        }
        self.folder = folder;
        self.rewrite_marker();
    }

    fn rewrite_marker(&mut self) {
        self.has_marker = self.has_marker && self.folder.write_marker(None).is_ok();
    }

    pub fn status(&self) -> QueueStatus {
        QueueStatus {
            dir: self.folder.dir.clone(),
            cursor: self.cursor,
            bytes: self.segments.iter().map(|segment| segment.bytes).sum(),
            max_bytes: self.max_bytes,
            is_full: self.is_full,
            has_unread: self.has_unread(),
        }
    }

    pub fn has_unread(&self) -> bool {
        self.reader.next < self.cursor.written || !self.reader.found.is_empty()
    }

    /// Makes sure that what is written next can be found again, even if someone has deleted the files.
    fn prepare_to_append(&mut self) -> io::Result<()> {
        if self.cursor_file.metadata()?.nlink() == 0 {
            self.cursor_file = open_cursor(&self.folder.dir)?;
            self.saved = None;
        }
        self.active.take_if(|file| file.metadata().is_ok_and(|metadata| metadata.nlink() == 0));
        if !self.has_marker {
            self.folder.write_marker(None)?;
            self.has_marker = true;
        }
        Ok(())
    }

    /// Stores as many of the batches as fit, in order, and syncs them. Returns their number, and the I/O error if one
    /// stopped it.
    pub fn append(&mut self, batches: &[Arc<Batch>]) -> (usize, Option<io::Error>) {
        if let Some(Err(error)) = (!batches.is_empty()).then(|| self.prepare_to_append()) {
            return (0, Some(error));
        }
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
        let segment_bytes = (self.max_bytes / SEGMENTS_WHEN_FULL).clamp(DISK_BLOCK, MAX_SEGMENT_BYTES);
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
        let (segment, header) =
            (Segment::starting_at(&self.folder.dir, self.cursor.written), segment_header());
        let file = private().truncate(true).open(&segment.path)?;
        let started =
            file.write_all_at(header.as_bytes(), 0).and_then(|()| File::open(&self.folder.dir)?.sync_all());
        started.inspect_err(|_| drop(fs::remove_file(&segment.path)))?;
        Ok((file, Segment { bytes: header.len() as u64, ..segment }))
    }

    /// Takes the next batch without reading it, for a caller that still has it.
    pub fn take_known(&mut self, batch: &Arc<Batch>) -> Taken {
        self.reader.next += batch.len() as u64;
        if let Some(last) = self.segments.back().filter(|last| last.end == self.reader.next) {
            self.reader.place = (last.first, last.bytes);
        }
        Taken { end: self.reader.next, found: Ok(Arc::clone(batch)) }
    }

    pub fn take(&mut self) -> io::Result<Option<Taken>> {
        self.reader.take(self.segments.make_contiguous(), self.cursor.written)
    }

    /// Moves the cursor, and deletes the segments behind it.
    ///
    /// A cursor that cannot be saved costs duplicates and no record, so failures are passed over.
    pub fn settle(&mut self, settled: u64, unreported_drops: u64) {
        (self.cursor.settled, self.cursor.unreported_drops) = (settled, unreported_drops);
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
        if settled == self.cursor.written && std::mem::take(&mut self.has_marker) {
            self.folder.remove_marker();
        }
    }

    /// Leaves only what is still to be sent.
    pub fn close(mut self, settled: u64, unreported_drops: u64) -> anyhow::Result<()> {
        self.active = None;
        self.settle(settled, unreported_drops);
        let _ = self.cursor_file.sync_data();
        if self.has_marker {
            let _ = self.folder.write_marker(Some(self.cursor.written - settled));
        }
        let is_whole = self.segments.iter().all(|segment| segment.path.exists());
        anyhow::ensure!(
            is_whole,
            "records are lost, as files of the buffer {} are gone",
            self.folder.dir.display()
        );
        Ok(())
    }
}

pub fn open_cursor(dir: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let file = private().truncate(false).open(dir.join(CURSOR_FILE))?;
    file.try_lock().map_err(|_| io::Error::other("another sink is using it"))?;
    Ok(file)
}

fn private() -> fs::OpenOptions {
    let mut options = File::options();
    options.write(true).create(true).mode(0o600);
    options
}
