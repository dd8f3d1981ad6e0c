//! The first step: cuts a stream into records and takes off their wrappers, in order.

mod characters;
mod frames;
mod mixed;
mod multiline;
mod prefixes;
mod quoted;
mod unknown;
mod unwrap;

use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::time::Calendar;
use crate::record::{Block, MAX_RECORD_BYTES, ParseProblem};
use characters::CutCharacters;
use frames::Output;
pub use frames::{Author, Frame, FrameKind, Frames, Sender};
pub use mixed::Mixed;
use unwrap::Unwrapper;
pub use unwrap::past_joined_wrapper;

/// Past this, a dump goes on in another record.
const MAX_RECORD_LINES: usize = 10_000;
/// The longest name or unknown prefix that is remembered; a DNS name has this many bytes.
const MAX_NAME_BYTES: usize = 253;
/// Keeps a batch small however short its lines are.
const MAX_LINES_AT_ONCE: usize = 2048;

#[derive(Debug)]
pub struct Framer {
    unwrapper: Unwrapper,
    cut_characters: CutCharacters,
    file: Option<Arc<str>>,
}

impl Framer {
    pub fn new(calendar: Calendar) -> Self {
        Self { unwrapper: Unwrapper::new(calendar), cut_characters: CutCharacters::default(), file: None }
    }

    /// Whether every line so far has come out in a frame.
    pub fn is_between_records(&self) -> bool {
        self.unwrapper.is_between_records()
    }

    /// Frames the first lines of `block`, and takes them off it. Call again until it is empty.
    pub fn frame(&mut self, block: &mut Block) -> Frames {
        let bytes = &block.bytes[..];
        let valid = simdutf8::basic::from_utf8(bytes).ok();
        let has_colours = memchr::memchr(0x1b, bytes).is_some();
        let frames = Vec::with_capacity((bytes.len() / 192).clamp(1, MAX_LINES_AT_ONCE));
        let mut output = Output { input: valid.unwrap_or_default(), written: String::new(), frames };
        let (mut start, mut line) = (0, block.lines_before);
        for end in memchr::memchr_iter(b'\n', bytes).chain([bytes.len()]).take(MAX_LINES_AT_ONCE) {
            if start == bytes.len() {
                break;
            }
            line += 1;
            let offset = block.offset + start as u64;
            let frame = Frame { first_line_hash: block.first_line_hash, offset, line, ..Frame::default() };
            match valid {
                Some(text) if end - start <= MAX_RECORD_BYTES => {
                    self.unwrapper.line(frame, &text[start..end], has_colours, &mut output);
                }
                _ => self.suspect_line(frame, &bytes[start..end], &mut output),
            }
            start = (end + 1).min(bytes.len());
        }
        let input = if valid.is_some() { block.bytes.clone() } else { Bytes::new() };
        self.file.clone_from(&block.file);
        let frames = self.finish(input, output);
        block.bytes.advance(start);
        (block.offset, block.lines_before) = (block.offset + start as u64, line);
        frames
    }

    /// Ends the open records, at the end of the input or after a silence. Unless `all`, a line that
    /// a container runtime has cut goes on waiting for its last part.
    pub fn flush(&mut self, all: bool) -> Frames {
        let mut output = Output { input: "", written: String::new(), frames: Vec::new() };
        self.unwrapper.flush(all, &mut output);
        self.finish(Bytes::new(), output)
    }

    fn suspect_line(&mut self, mut frame: Frame, bytes: &[u8], output: &mut Output<'_>) {
        let kept = &bytes[..bytes.len().min(MAX_RECORD_BYTES)];
        let mended = if str::from_utf8(kept).is_ok() { kept.into() } else { self.cut_characters.mend(kept) };
        let text = String::from_utf8_lossy(&mended);
        if bytes.len() > MAX_RECORD_BYTES {
            frame.problem = Some(ParseProblem::TooLong);
        } else if matches!(text, std::borrow::Cow::Owned(_)) {
            frame.problem = Some(ParseProblem::InvalidUtf8);
        }
        // Looking for every wrapper in noise would be most of the cost of a binary file.
        let controls = kept.iter().filter(|&&byte| matches!(byte, 1..=8 | 0x0e..=0x1a)).count();
        if frame.problem.is_some()
            && controls * 32 > kept.len()
            && memchr::memmem::find(kept, b"\"msg").is_none()
        {
            return output.push(frame, &text, &text);
        }
        self.unwrapper.line(frame, &text, true, output);
    }

    fn finish(&self, input: Bytes, Output { written, frames, .. }: Output<'_>) -> Frames {
        Frames { input, written, frames, senders: self.unwrapper.senders(), file: self.file.clone() }
    }
}
