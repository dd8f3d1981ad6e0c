//! What framing hands to parsing: the text of each record, and what its wrappers said.

use std::sync::Arc;

use bytes::Bytes;

use super::envelope::labels::{KeptLabels, LabelSet};
use crate::etcd::Author;
use crate::record::{Clock, Level, MessageMetadata, ParseProblem, Timestamp, text};

/// Keeps a batch small however short its lines are.
pub const MAX_FRAMES: usize = 2048;
/// Also bounds a batch by the text that framing had to copy.
const MAX_WRITTEN_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FrameKind {
    #[default]
    Line,
    /// A crash, or goroutines' stacks.
    Dump,
    /// One of etcdship's own records.
    Record,
    /// A member's metrics at one moment.
    Scrape,
}

/// A range of the input or, past the input's length, of the text that framing had to copy.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stretch {
    start: u32,
    end: u32,
}

/// The text of one record, and what its wrappers said.
#[derive(Clone, Copy, Debug, Default)]
pub struct Frame {
    pub raw: Stretch,
    pub content: Stretch,
    /// Whether `raw` is a wrapper that also holds other lines. Masking this line would miss their credentials.
    pub has_others_in_raw: bool,
    pub kind: FrameKind,
    /// With the offset and the raw text, this makes the record's id. A stream without a file has its name's hash.
    pub first_line_hash: u64,
    pub offset: u64,
    pub line: u64,
    pub sender: u16,
    pub labels: LabelSet,
    pub author: Author,
    pub time: Option<(Timestamp, Clock)>,
    pub level: Option<Level>,
    pub problem: Option<ParseProblem>,
}

/// Frames in a row that are of one stream, and of one file or message.
#[derive(Clone, Debug, Default)]
pub struct Run {
    /// The index after its last frame.
    pub end: usize,
    /// Its stream's slot in the table, or none for the feed's own stream.
    pub slot: Option<usize>,
    pub file: Option<Arc<str>>,
    pub metadata: Option<Arc<MessageMetadata>>,
    /// Mixed into the id of a line without an exact time, to separate identical lines of different messages; or 0.
    pub salt: u64,
}

/// Whole records, ready to be parsed on any thread.
#[derive(Debug, Default)]
pub struct Frames {
    /// Valid UTF-8.
    pub(super) input: Bytes,
    written: String,
    pub(super) frames: Vec<Frame>,
    pub(super) runs: Vec<Run>,
    /// The labels that the frames' `LabelSet`s refer to. They stay with the decoder when the frames are taken.
    pub(super) labels: KeptLabels,
}

impl Frames {
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.frames.len() >= MAX_FRAMES || self.written.len() >= MAX_WRITTEN_BYTES
    }

    /// Takes them all, and leaves room for as many.
    pub(super) fn take(&mut self) -> Self {
        let room = Self {
            written: String::with_capacity(self.written.len().min(MAX_WRITTEN_BYTES)),
            frames: Vec::with_capacity(self.frames.len().min(MAX_FRAMES)),
            labels: std::mem::take(&mut self.labels),
            ..Self::default()
        };
        std::mem::replace(self, room)
    }

    /// Assigns the frames that are in no run yet. `is_same` tells whether they continue the last run.
    #[inline]
    pub(super) fn end_run(&mut self, is_same: impl FnOnce(&Run) -> bool, run: impl FnOnce() -> Run) {
        let end = self.frames.len();
        match self.runs.last_mut() {
            Some(last) if last.end == end || is_same(last) => last.end = end,
            None if end == 0 => {}
            _ => self.runs.push(Run { end, ..run() }),
        }
    }

    pub(super) fn texts(&self) -> Texts<'_> {
        // Checking again costs a hundredth of the parsing, and saves an `unsafe`.
        let input = simdutf8::basic::from_utf8(&self.input).expect("framing has checked the input");
        Texts { input, written: &self.written }
    }

    pub(super) fn text_bytes(&self) -> usize {
        self.input.len() + self.written.len()
    }
}

pub struct Texts<'a> {
    input: &'a str,
    written: &'a str,
}

impl<'a> Texts<'a> {
    #[inline]
    pub fn get(&self, stretch: Stretch) -> &'a str {
        let (start, end) = (stretch.start as usize, stretch.end as usize);
        match start.checked_sub(self.input.len()) {
            Some(written_start) => &self.written[written_start..end - self.input.len()],
            None => &self.input[start..end],
        }
    }
}

/// Appends frames. Text that is a slice of `input` is not copied.
pub struct Output<'a> {
    pub input: &'a str,
    pub frames: &'a mut Frames,
    /// False if the input is known to have no line to which an agent has added Kubernetes metadata.
    pub may_have_metadata: bool,
}

impl Output<'_> {
    #[inline(always)]
    pub fn push(&mut self, frame: Frame, raw: &str, content: &str) {
        let raw_stretch = self.keep(raw);
        let content = match text::offset_in(raw, content) {
            Some(offset) => {
                let start = raw_stretch.start + offset as u32;
                Stretch { start, end: start + content.len() as u32 }
            }
            None => self.keep(content),
        };
        self.frames.frames.push(Frame { raw: raw_stretch, content, ..frame });
    }

    #[inline]
    fn keep(&mut self, part: &str) -> Stretch {
        let start = text::offset_in(self.input, part).unwrap_or_else(|| {
            self.frames.written.push_str(part);
            self.input.len() + self.frames.written.len() - part.len()
        });
        Stretch { start: start as u32, end: (start + part.len()) as u32 }
    }
}
