//! One file of a stream, tracked across renames, copies and compression.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::content::{self, Encoding, HEAD_BYTES, Reader};
use super::fingerprint::{Edges, Fingerprint, Log};
use crate::record::Block;
use crate::record::naming;
use crate::sources::lines::{LinePosition, LineReader};

/// What a checkpoint keeps of a generation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedFile {
    /// Its last known name, and the file behind that if it was a link.
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// The part that has been read. It ends between two lines.
    pub read: Fingerprint,
    pub lines: u64,
    pub first_line_hash: u64,
    /// The whole content when the file was last checked.
    pub seen: Fingerprint,
    /// Lines before this offset were there when a run started at the end.
    pub preview_to: u64,
}

/// What follows the last newline.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rest {
    Nothing,
    HalfLine,
    /// JSON, or its last bracket, which is a whole line that lacks only its newline.
    WholeObject,
}

impl Rest {
    fn of(lines: &mut LineReader<Reader>) -> Self {
        let is_object = |bytes: &[u8]| match bytes {
            // The last line of a pretty-printed export.
            b"}" | b"]" => true,
            [b'{' | b'[', ..] => serde_json::from_slice::<IgnoredAny>(bytes).is_ok(),
            _ => false,
        };
        match lines.take_rest() {
            None => Self::Nothing,
            Some(rest) if is_object(&rest.bytes) => Self::WholeObject,
            Some(_) => Self::HalfLine,
        }
    }
}

pub struct Generation {
    pub saved: SavedFile,
    /// Absent while it is being looked for: after a restart, or after its file was truncated.
    pub log: Option<Log>,
    /// A copy or a compressed form, to fall back on.
    pub copy: Option<(Log, String)>,
    /// Where its name sorts; absent while it has none.
    pub rank: Option<naming::Generation>,
    /// Scans that have failed to find it.
    pub misses: u32,
    /// Scans in a row in which it was open, but had none of the stream's names.
    pub unlisted: u32,
    /// Whether it was the newest file of an earlier run and has not been found again. It may have grown since.
    pub was_live: bool,
    pub grew_at: Instant,
    /// Bytes that were seen but not read, and are in no file any more.
    pub not_in_copy: u64,
    /// Its stored size when a read last found no whole line, and what was left.
    exhausted: Option<(u64, Rest)>,
    /// Kept between reads for a log that is read sequentially.
    reader: Option<(LineReader<Reader>, Edges)>,
    /// An error that came after a partial line. It is returned once that line has been passed on.
    damage: Option<io::Error>,
}

impl Generation {
    pub fn new(saved: SavedFile) -> Self {
        Self {
            saved,
            log: None,
            copy: None,
            rank: None,
            misses: 0,
            unlisted: 0,
            was_live: false,
            grew_at: Instant::now(),
            not_in_copy: 0,
            exhausted: None,
            reader: None,
            damage: None,
        }
    }

    pub fn attach(&mut self, log: Log, path: String) {
        (self.saved.path, self.misses, self.exhausted, self.reader) = (path, 0, None, None);
        if let Some(seen) = log.whole() {
            // Whatever was written after a copy was made is not in it.
            self.not_in_copy +=
                self.saved.seen.length.saturating_sub(seen.length.max(self.saved.read.length));
            self.saved.seen = seen;
        }
        (self.log, self.was_live) = (Some(log), false);
    }

    /// Attaches without a fingerprint. A run that keeps no position need not decompress a file to take one.
    pub fn attach_unseen(&mut self, log: Log, path: String) {
        (self.log, self.saved.path) = (Some(log), path);
    }

    /// Closes its file, and switches to its copy if it has one.
    pub fn detach(&mut self) {
        (self.log, self.reader, self.damage) = (None, None, None);
        if let Some((copy, path)) =
            self.copy.take().filter(|(copy, _)| self.is_in(copy) || self.starts_in(copy))
        {
            self.attach(copy, path);
        }
    }

    /// What any file that holds it must start with.
    fn known(&self) -> Option<Fingerprint> {
        [self.saved.read, self.saved.seen].into_iter().find(|known| known.length > 0)
    }

    pub fn is_in(&self, log: &Log) -> bool {
        self.known().is_some_and(|known| log.continues(known))
    }

    /// Whether `log` is a copy that was made before its last lines were written.
    pub fn starts_in(&self, log: &Log) -> bool {
        self.known().is_some_and(|known| log.is_start_of(known))
    }

    /// Keeps a file that holds `whole`, the start of this generation.
    pub fn keep_copy(&mut self, copy: Log, path: String, whole: Fingerprint) {
        // Else the truncation of a file that was last seen empty would go unnoticed.
        if whole.length > self.saved.seen.length {
            self.saved.seen = whole;
        }
        self.copy = Some((copy, path));
    }

    pub fn is_deleted(&self) -> bool {
        self.log.as_ref().is_some_and(|log| log.stored.is_deleted())
    }

    /// Updates `saved.seen` from the file. Returns false if the file no longer holds this generation.
    pub fn look(&mut self) -> bool {
        let Some(log) = &mut self.log else { return true };
        let size = match log.stored.size() {
            Ok(size) => size,
            Err(error) => return error.kind() != ErrorKind::NotFound,
        };
        // An encoded file that has changed is opened anew, and found again by its content.
        if log.is_encoded() {
            return size == log.opened_size;
        }
        // A file that was opened too early to tell may turn out not to be plain text.
        if size != log.opened_size && log.opened_size < HEAD_BYTES && self.saved.read.length == 0 {
            match Log::open(log.stored.clone()) {
                Ok(reopened) if !reopened.is_encoded() => *log = reopened,
                _ => {
                    self.saved.seen = Fingerprint::default();
                    return false;
                }
            }
        }
        // Taken before the check, so that a truncation between the two cannot go unnoticed.
        let now = (size != self.saved.seen.length).then(|| log.fingerprint(size));
        if self.saved.seen.length > 0 && !log.continues(self.saved.seen) {
            return false;
        }
        if let Some(Some(now)) = now {
            (self.saved.seen, self.grew_at) = (now, Instant::now());
        }
        true
    }

    pub fn unread_bytes(&self) -> u64 {
        self.saved.seen.length.saturating_sub(self.saved.read.length)
    }

    /// Whether a read could return anything. With `is_over`, a last line without a newline counts.
    pub fn has_more(&self, is_over: bool) -> bool {
        let Some(log) = &self.log else { return false };
        // A read finds out what is wrong.
        let Ok(size) = log.stored.size() else { return self.exhausted.is_none() };
        // What fills a file that was last seen empty may follow a copy that only a scan can find.
        let has_nothing_new =
            !log.is_encoded() && (size == self.saved.read.length || self.saved.seen.length == 0);
        !has_nothing_new
            && self.exhausted.is_none_or(|(at, rest)| at != size || rest != Rest::Nothing && is_over)
    }

    /// Whether its last line is whole but for a newline, which has not come for `quiet`.
    pub fn lacks_only_newline(&self, quiet: Duration) -> bool {
        let (Some(log), Some((size, Rest::WholeObject))) = (&self.log, self.exhausted) else { return false };
        log.stored.is_older_than(quiet) && log.stored.size().is_ok_and(|now| now == size)
    }

    /// The next lines, and whether they are a preview: parsed for the member's identity, but not delivered. If this
    /// returns `None` and `log` has become `None`, the file was truncated or is gone.
    pub fn read(&mut self, block_bytes: usize, is_over: bool) -> io::Result<Option<(Block, bool)>> {
        let Some(log) = self.log.clone() else { return Ok(None) };
        let block = match self.read_block(&log, block_bytes, is_over) {
            // A file that is not held open has been renamed or deleted.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.detach();
                None
            }
            outcome => outcome?,
        };
        let is_preview = block.as_ref().is_some_and(|block| block.offset < self.saved.preview_to);
        if block.is_some() {
            self.exhausted = None;
            if self.saved.read.length > self.saved.seen.length {
                (self.saved.seen, self.grew_at) = (self.saved.read, Instant::now());
            }
        }
        Ok(block.map(|block| (block, is_preview)))
    }

    fn read_block(&mut self, log: &Log, block_bytes: usize, is_over: bool) -> io::Result<Option<Block>> {
        // Set first, so that a read that fails is not repeated before the file changes.
        self.exhausted = Some((0, Rest::Nothing));
        let size = log.stored.size()?;
        self.exhausted = Some((size, Rest::Nothing));
        match log.encoding {
            Encoding::Plain => self.read_plain(log, size, block_bytes, is_over),
            Encoding::Utf16 => self.read_encoded(log, block_bytes, is_over),
            Encoding::Compressed => self.read_encoded(log, block_bytes, true),
        }
    }

    /// The next lines of a file that is read once, and so needs neither fingerprints nor checks for a truncation.
    pub fn read_once(&mut self, block_bytes: usize) -> io::Result<Option<Block>> {
        if let (None, Some(log)) = (&self.reader, &self.log) {
            // What was read to identify it is no progress.
            log.stored.take_bytes_read();
            let (start, text) = content::skip_hole(log.text_from(0)?)?;
            self.reader = Some((self.lines(text, self.position_at(start), block_bytes), Edges::default()));
        }
        self.next_block(true)
    }

    fn position_at(&self, offset: u64) -> LinePosition {
        LinePosition { offset, lines: self.saved.lines, first_line_hash: self.saved.first_line_hash }
    }

    fn lines(&self, text: Reader, position: LinePosition, block_bytes: usize) -> LineReader<Reader> {
        LineReader::new(text, Some(Arc::from(self.saved.path.as_str())), block_bytes, position)
    }

    fn start_in(&self, log: &Log) -> io::Result<u64> {
        match self.saved.read.length {
            0 => Ok(content::skip_hole(log.text_from(0)?)?.0),
            offset => Ok(offset),
        }
    }

    fn advance(&mut self, position: LinePosition, read: Fingerprint) {
        (self.saved.read, self.saved.lines, self.saved.first_line_hash) =
            (read, position.lines, position.first_line_hash);
    }

    /// Keeps nothing between reads: half a line is read again when it is whole, so it is never split.
    fn read_plain(
        &mut self,
        log: &Log,
        size: u64,
        block_bytes: usize,
        is_over: bool,
    ) -> io::Result<Option<Block>> {
        let before = self.saved.read;
        let start = self.start_in(log)?;
        let end = if start < self.saved.preview_to { self.saved.preview_to.min(size) } else { size };
        let available = end.saturating_sub(start);
        let mut position = self.position_at(start);
        // A last line was taken without its newline, and what follows has that line's number. A count of 0 would
        // have the first line hashed anew.
        if position.lines > 1 && !log.has_at(start.saturating_sub(1), b"\n") {
            position.lines -= 1;
        }
        let text = Box::new(log.text_from(start)?.take(available));
        let mut lines = self.lines(text, position, block_bytes.min(available as usize + 1));
        let block = match lines.next_block()? {
            None if end < size => {
                self.saved.preview_to = 0;
                return self.read_plain(log, size, block_bytes, is_over);
            }
            None if is_over => lines.take_rest(),
            block => block,
        };
        let after = log.fingerprint(lines.position().offset);
        // Checked after the read, as the file may have been truncated and filled again during it.
        let same_start = |block: &Block| log.has_at(start, &block.bytes[..block.bytes.len().min(512)]);
        let is_intact = (before.length == 0 || log.continues(before))
            && (self.saved.seen.length == 0 || log.continues(self.saved.seen));
        match (block, after) {
            (Some(block), Some(after)) if is_intact && same_start(&block) => {
                self.advance(lines.position(), after);
                return Ok(Some(block));
            }
            (None, _) if is_intact || self.is_short_copy(log) => {
                self.exhausted = Some((size, Rest::of(&mut lines)))
            }
            _ if is_intact => self.exhausted = None,
            _ => self.detach(),
        }
        Ok(None)
    }

    fn is_short_copy(&self, log: &Log) -> bool {
        self.saved.seen.length < self.saved.read.length && log.continues(self.saved.seen)
    }

    fn read_encoded(&mut self, log: &Log, block_bytes: usize, is_over: bool) -> io::Result<Option<Block>> {
        if self.reader.is_none() {
            if log.whole().is_some_and(|whole| whole.length <= self.saved.read.length) {
                return Ok(None);
            }
            let start = self.start_in(log)?;
            let (edges, text) = Edges::at(log, start)?;
            self.reader = Some((self.lines(text, self.position_at(start), block_bytes), edges));
        }
        let (Some(block), Some((lines, edges))) = (self.next_block(is_over)?, &mut self.reader) else {
            return Ok(None);
        };
        edges.add(&block.bytes);
        let position = lines.position();
        if edges.length != position.offset {
            // The rest of an overlong line was skipped, so the edges must be found again.
            *edges = Edges::at(log, position.offset)?.0;
        }
        let read = edges.fingerprint();
        self.advance(position, read);
        Ok(Some(block))
    }

    /// Reads from the open reader, and drops it at the end of the data, as a decompressor holds much memory.
    fn next_block(&mut self, is_over: bool) -> io::Result<Option<Block>> {
        let Some((mut lines, edges)) = self.reader.take() else { return Ok(None) };
        if let Some(error) = self.damage.take() {
            return Err(error);
        }
        let block = match lines.next_block() {
            Ok(None) if !is_over => {
                self.exhausted = self.exhausted.map(|(size, _)| (size, Rest::of(&mut lines)));
                None
            }
            Ok(block) => block.or_else(|| lines.take_rest()),
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(error),
            Err(error) => {
                let Some(rest) = lines.take_rest() else { return Err(error) };
                self.damage = Some(error);
                Some(rest)
            }
        };
        self.reader = block.is_some().then_some((lines, edges));
        Ok(block)
    }
}
