//! Cuts a reader's bytes into blocks of whole lines.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use crate::decode::{MAX_EXPORT_BYTES, is_json_export};
use crate::record::{Block, MAX_RECORD_BYTES};

/// How much of an overlong line is kept: enough for framing to see that it is too long.
const KEPT_OF_LONG_LINE: usize = MAX_RECORD_BYTES + 1;

/// A position between two lines of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinePosition {
    pub offset: u64,
    pub lines: u64,
    /// Known once the first line is whole.
    pub first_line_hash: u64,
}

pub struct LineReader<R> {
    reader: R,
    file: Option<Arc<str>>,
    block_bytes: usize,
    /// The end of the last block.
    position: LinePosition,
    /// The start of a line whose end has not been read.
    partial: Vec<u8>,
    /// Bytes of that line that were not kept.
    skipped: u64,
    /// Lines that were read together with the end of an overlong one.
    ahead: Vec<u8>,
    error: Option<io::Error>,
}

impl<R: Read> LineReader<R> {
    /// `reader` must be positioned at `position`.
    pub fn new(reader: R, file: Option<Arc<str>>, block_bytes: usize, position: LinePosition) -> Self {
        Self {
            reader,
            file,
            block_bytes,
            position,
            partial: Vec::new(),
            skipped: 0,
            ahead: Vec::new(),
            error: None,
        }
    }

    pub fn position(&self) -> LinePosition {
        self.position
    }

    /// The next whole lines, as soon as there are any; `None` at the end of the data.
    /// After an error or the end, it can be called again.
    pub fn next_block(&mut self) -> io::Result<Option<Block>> {
        loop {
            let searched = self.partial.len();
            if self.read_more()? == 0 {
                return Ok(None);
            }
            let first_end = memchr::memchr(b'\n', &self.partial[searched..]).map(|at| searched + at);
            let first_length = first_end.unwrap_or(self.partial.len());
            let kept = self.kept_of_line(first_length);
            if first_length >= kept {
                self.ahead = first_end.map(|end| self.partial.split_off(end + 1)).unwrap_or_default();
                self.skipped += (self.partial.len() - kept) as u64;
                self.partial.truncate(kept);
                if first_end.is_some() {
                    return Ok(self.take_rest());
                }
            } else if first_end.is_some() {
                let end = memchr::memrchr(b'\n', &self.partial).map_or(0, |at| at + 1);
                let rest = self.partial[end..].to_vec();
                self.partial.truncate(end);
                let block = self.take_rest();
                self.partial = rest;
                return Ok(block);
            }
        }
    }

    /// How many bytes to keep of the current line. An export gets more, as a store's whole response may be one line.
    fn kept_of_line(&self, length: usize) -> usize {
        let is_export = length >= KEPT_OF_LONG_LINE && is_json_export(&self.partial);
        if is_export { MAX_EXPORT_BYTES } else { KEPT_OF_LONG_LINE }
    }

    /// The last line, if it has no newline. Call it only when no more data can come.
    pub fn take_rest(&mut self) -> Option<Block> {
        let mut bytes = Some(std::mem::take(&mut self.partial)).filter(|bytes| !bytes.is_empty())?;
        if bytes.len() < bytes.capacity() / 4 {
            // A queue of single lines must not hold a whole block's memory for each.
            bytes.shrink_to_fit();
        }
        if self.position.lines == 0 {
            self.position.first_line_hash =
                xxh3_64(&bytes[..memchr::memchr(b'\n', &bytes).unwrap_or(bytes.len())]);
        }
        let LinePosition { offset, lines, first_line_hash } = self.position;
        self.position.offset += bytes.len() as u64 + std::mem::take(&mut self.skipped);
        self.position.lines +=
            memchr::memchr_iter(b'\n', &bytes).count() as u64 + u64::from(!bytes.ends_with(b"\n"));
        Some(Block {
            bytes: Bytes::from(bytes),
            file: self.file.clone(),
            first_line_hash,
            offset,
            lines_before: lines,
        })
    }

    fn read_more(&mut self) -> io::Result<usize> {
        if !self.ahead.is_empty() {
            let count = self.ahead.len();
            self.partial.append(&mut self.ahead);
            return Ok(count);
        }
        if let Some(error) = self.error.take() {
            return Err(error);
        }
        let start = self.partial.len();
        self.partial.reserve_exact(self.block_bytes);
        // On a pipe with no more data, this returns early with `WouldBlock`.
        let outcome = self.reader.by_ref().take(self.block_bytes as u64).read_to_end(&mut self.partial);
        match (outcome, self.partial.len() - start) {
            (Err(error), 0) => Err(error),
            // The lines before an error are passed on first.
            (Err(error), count) if error.kind() != ErrorKind::WouldBlock => {
                self.error = Some(error);
                Ok(count)
            }
            (_, count) => Ok(count),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line's offset, number and length.
    fn lines(input: &[u8], block_bytes: usize) -> Vec<(u64, u64, usize)> {
        let mut reader = LineReader::new(input, None, block_bytes, LinePosition::default());
        let mut found = Vec::new();
        while let Some(block) = reader.next_block().unwrap().or_else(|| reader.take_rest()) {
            let mut offset = block.offset;
            for (line, number) in
                block.bytes.split_inclusive(|&byte| byte == b'\n').zip(block.lines_before + 1..)
            {
                found.push((offset, number, line.len()));
                offset += line.len() as u64;
            }
        }
        found
    }

    #[test]
    fn positions_do_not_depend_on_the_block_size_even_past_a_long_line() {
        let long = MAX_RECORD_BYTES * 2;
        let input = [b"one\n".to_vec(), vec![b'x'; long], b"\nthree\n\nlast".to_vec()].concat();
        let after = long as u64 + 5;
        for block_bytes in [1000, 4096, 65_536, 262_144] {
            let wanted =
                [(0, 1, 4), (4, 2, KEPT_OF_LONG_LINE), (after, 3, 6), (after + 6, 4, 1), (after + 7, 5, 4)];
            assert_eq!(lines(&input, block_bytes), wanted, "{block_bytes}");
        }
    }
}
