//! One file's worth of a stream, under whatever name and in whatever form it has now.

use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::fingerprint::{Edges, Fingerprint, Log};
use crate::record::Block;
use crate::record::naming;
use crate::sources::content::Reader;
use crate::sources::lines::{LineReader, Mark};

/// What a checkpoint keeps of a generation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Saved {
    /// Its last known name, and the file behind that if it was a link.
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<PathBuf>,
    /// All that has been read, which ends between two lines.
    pub read: Fingerprint,
    pub lines: u64,
    pub first_line_hash: u64,
    /// All that it was last seen to hold.
    pub seen: Fingerprint,
    /// Lines before this offset were there when a run started at the end.
    pub preview_to: u64,
}

pub struct Generation {
    pub saved: Saved,
    /// Absent while it is being looked for: after a restart, or after its file was truncated.
    pub log: Option<Log>,
    /// A copy or a compressed form, to fall back on.
    pub copy: Option<(Log, String)>,
    /// Where its name sorts; absent while it has none.
    pub rank: Option<naming::Generation>,
    /// Scans that have looked for it in vain.
    pub misses: u32,
    /// Scans in a row in which it was open, but had none of the stream's names.
    pub unlisted: u32,
    /// The newest of an earlier run, and not found again yet: it may have grown unseen.
    pub was_live: bool,
    pub grew_at: Instant,
    /// Bytes that were seen but not read, and are in no file any more.
    pub not_in_copy: u64,
    /// Its stored size when a read last found no whole line, and whether half of one was left.
    exhausted: Option<(u64, bool)>,
    unpacking: Option<(LineReader<Reader>, Edges)>,
}

impl Generation {
    pub fn new(saved: Saved) -> Self {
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
            unpacking: None,
        }
    }

    pub fn attach(&mut self, log: Log, path: String) {
        (self.saved.path, self.misses, self.exhausted, self.unpacking) = (path, 0, None, None);
        if let Some(seen) = log.whole() {
            // Whatever was written after a copy was made is not in it.
            self.not_in_copy +=
                self.saved.seen.length.saturating_sub(seen.length.max(self.saved.read.length));
            self.saved.seen = seen;
        }
        (self.log, self.was_live) = (Some(log), false);
    }

    /// Lets go of its file, for its copy if it has one.
    pub fn detach(&mut self) {
        (self.log, self.unpacking) = (None, None);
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

    pub fn is_all_of(&self, log: &Log) -> bool {
        self.saved.seen.length > 0 && log.whole() == Some(self.saved.seen)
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
        self.log.as_ref().is_some_and(|log| log.status().is_ok_and(|(_, has_name)| !has_name))
    }

    /// Notes what its file holds now. False if that is no longer this generation.
    pub fn look(&mut self) -> bool {
        let Some(log) = &self.log else { return true };
        let Ok((size, _)) = log.status() else { return true };
        if log.is_encoded {
            return true;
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

    /// Whether a read could give anything. With `is_over`, half a line counts.
    pub fn has_more(&self, is_over: bool) -> bool {
        let Some(Ok((size, _))) = self.log.as_ref().map(Log::status) else { return false };
        // What fills a file that was last seen empty may follow a copy that only a scan can find.
        let has_nothing_new = self.log.as_ref().is_some_and(|log| !log.is_encoded)
            && (size == self.saved.read.length || self.saved.seen.length == 0);
        !has_nothing_new
            && self.exhausted.is_none_or(|(at, has_half_line)| at != size || has_half_line && is_over)
    }

    /// The next lines, and whether they are only to learn from. `None` with no file left means that it was truncated.
    pub fn read(&mut self, block_bytes: usize, is_over: bool) -> io::Result<Option<(Block, bool)>> {
        let Some(log) = self.log.clone() else { return Ok(None) };
        let size = log.status()?.0;
        // Until proved otherwise, so that an error is not met again before the file changes.
        self.exhausted = Some((size, false));
        let block = if log.is_encoded {
            self.unpack(&log, block_bytes)?
        } else {
            self.read_plain(&log, size, block_bytes, is_over)?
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

    fn lines(&self, text: Reader, offset: u64, block_bytes: usize) -> LineReader<Reader> {
        let Saved { lines, first_line_hash, .. } = self.saved;
        LineReader::new(
            text,
            Some(Arc::from(self.saved.path.as_str())),
            block_bytes,
            Mark { offset, lines, first_line_hash },
        )
    }

    fn start_in(&self, log: &Log) -> io::Result<u64> {
        if self.saved.read.length == 0 { end_of_hole(log) } else { Ok(self.saved.read.length) }
    }

    fn advance(&mut self, mark: Mark, read: Fingerprint) {
        (self.saved.read, self.saved.lines, self.saved.first_line_hash) =
            (read, mark.lines, mark.first_line_hash);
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
        let mut lines = self.lines(
            Box::new(log.text_from(start)?.take(available)),
            start,
            block_bytes.min(available as usize + 1),
        );
        let block = match lines.next_block()? {
            None if end < size => {
                self.saved.preview_to = 0;
                return self.read_plain(log, size, block_bytes, is_over);
            }
            None if is_over => lines.take_rest(),
            block => block,
        };
        let after = log.fingerprint(lines.mark().offset);
        // Checked after the read, as the file may have been truncated and filled again during it.
        let same_start = |block: &Block| log.has_at(start, &block.bytes[..block.bytes.len().min(512)]);
        let is_intact = (before.length == 0 || log.continues(before))
            && (self.saved.seen.length == 0 || log.continues(self.saved.seen));
        match (block, after) {
            (Some(block), Some(after)) if is_intact && same_start(&block) => {
                self.advance(lines.mark(), after);
                return Ok(Some(block));
            }
            (None, _) if is_intact || self.is_short_copy(log) => self.exhausted = Some((size, available > 0)),
            _ if is_intact => self.exhausted = None,
            _ => self.detach(),
        }
        Ok(None)
    }

    fn is_short_copy(&self, log: &Log) -> bool {
        self.saved.seen.length < self.saved.read.length && log.continues(self.saved.seen)
    }

    fn unpack(&mut self, log: &Log, block_bytes: usize) -> io::Result<Option<Block>> {
        let read = self.saved.read.length;
        let (mut lines, mut edges) = match self.unpacking.take() {
            Some(unpacking) => unpacking,
            None if log.whole().is_some_and(|whole| whole.length <= read) => return Ok(None),
            None => {
                let start = self.start_in(log)?;
                let (edges, text) = Edges::at(log, start)?;
                (self.lines(text, start, block_bytes), edges)
            }
        };
        let Some(block) = lines.next_block()?.or_else(|| lines.take_rest()) else { return Ok(None) };
        edges.add(&block.bytes);
        let read = edges.fingerprint();
        if read.length == lines.mark().offset {
            self.advance(lines.mark(), read);
            self.unpacking = Some((lines, edges));
        } else {
            // The rest of an overlong line was skipped, so the edges must be found again.
            self.advance(
                lines.mark(),
                log.fingerprint(lines.mark().offset).ok_or(io::ErrorKind::UnexpectedEof)?,
            );
        }
        Ok(Some(block))
    }
}

/// A writer that does not append goes on at its old offset after a truncation, behind a run of NULs.
fn end_of_hole(log: &Log) -> io::Result<u64> {
    let (mut text, mut buffer, mut offset) = (log.text_from(0)?, [0; 4096], 0);
    loop {
        let count = text.read(&mut buffer)?;
        let zeros = buffer[..count].iter().take_while(|&&byte| byte == 0).count();
        offset += zeros as u64;
        if zeros < count || count == 0 {
            return Ok(offset);
        }
    }
}
