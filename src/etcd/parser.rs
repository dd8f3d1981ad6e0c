//! The pure step: frames in, records out.

use std::sync::Arc;

use super::framing::{self, Frame, Frames, Sender};
use super::time::Calendar;
use super::{enrich, formats, mask};
use crate::record::text::offset_in;
use crate::record::{Batch, MAX_RECORD_BYTES, ParseProblem, RecordId};

#[derive(Clone, Debug)]
pub struct Parser {
    pub calendar: Calendar,
    /// Roots of Kubernetes keys beside the usual ones, each with a slash at both ends.
    pub k8s_prefixes: Vec<String>,
    pub mask_credentials: bool,
}

impl Default for Parser {
    fn default() -> Self {
        Self { calendar: Calendar::default(), k8s_prefixes: Vec::new(), mask_credentials: true }
    }
}

/// Records that still lack their [`super::Context`].
pub struct Parsed {
    pub(super) batch: Batch,
    /// For each record, an index into `senders`.
    pub(super) sender_of: Vec<u16>,
    pub(super) senders: Arc<Vec<Sender>>,
    pub(super) file: Option<Arc<str>>,
}

impl Parsed {
    /// The batch, and the `sender` of each record's frame.
    pub(super) fn into_parts(self) -> (Batch, Vec<u16>) {
        (self.batch, self.sender_of)
    }
}

/// Some text of a frame, on its way to becoming records.
#[derive(Clone, Copy)]
struct Piece<'a> {
    /// With any wrappers.
    raw: &'a str,
    content: &'a str,
    /// The id, if it is already settled: masking must not change it.
    id: Option<RecordId>,
}

impl Parser {
    pub fn parse(&self, frames: &Frames) -> Parsed {
        let (count, texts) = (frames.frames.len(), frames.texts());
        // Room for the text that enrichment adds, and for a few derived records.
        let batch = Batch::with_capacity(count + count / 16, frames.text_bytes() * 5 / 4);
        let mut run = Run { parser: self, batch, scratch: String::new() };
        let mut sender_of = Vec::with_capacity(count);
        for frame in &frames.frames {
            let piece = Piece { raw: texts.get(frame.raw), content: texts.get(frame.content), id: None };
            match past_limit_as_json(piece.content) {
                None => run.records(frame, piece),
                Some(end) => run.cut_record(frame, piece, end),
            }
            sender_of.resize(run.batch.len(), frame.sender);
        }
        Parsed {
            batch: run.batch,
            sender_of,
            senders: Arc::clone(&frames.senders),
            file: frames.file.clone(),
        }
    }
}

struct Run<'a> {
    parser: &'a Parser,
    batch: Batch,
    scratch: String,
}

impl Run<'_> {
    /// One record as a rule, but a line can hold several.
    #[inline]
    fn records(&mut self, frame: &Frame, mut piece: Piece<'_>) {
        let mut offset = frame.offset;
        loop {
            let length = self.first_record(frame, piece, offset);
            if length == piece.content.len() {
                return;
            }
            let rest = piece.content[length..]
                .trim_start_matches(|c: char| c.is_whitespace() || c == ',' || c == '\u{feff}');
            if rest.is_empty() || rest == "]" {
                return;
            }
            offset += (piece.content.len() - rest.len()) as u64;
            let id = piece.id.map(|id| id.mixed_with(offset, 0));
            piece = Piece { raw: rest, content: framing::past_joined_wrapper(rest), id };
        }
    }

    /// Reads only the start of the content. The record's id is still that of the whole line.
    #[cold]
    fn cut_record(&mut self, frame: &Frame, piece: Piece<'_>, end: usize) {
        let (first, content) = (self.batch.len(), &piece.content[..end]);
        let frame = Frame { problem: Some(ParseProblem::TooLong), ..*frame };
        self.records(&frame, Piece { raw: raw_up_to(piece, end), content, id: None });
        self.batch.fields_mut(first).record_id =
            RecordId::new(frame.first_line_hash, frame.offset, piece.raw.as_bytes());
    }

    #[inline]
    fn first_record(&mut self, frame: &Frame, piece: Piece<'_>, offset: u64) -> usize {
        let (mut raw, mut id, mut may_leak) = (piece.raw, RecordId::default(), true);
        let length = formats::read(piece.content, frame.kind, &self.parser.calendar, |entry, length| {
            raw = raw_up_to(piece, length);
            id = piece.id.unwrap_or_else(|| RecordId::new(frame.first_line_hash, offset, raw.as_bytes()));
            let mut draft = self.batch.draft(raw);
            (draft.fields.record_id, draft.fields.log_line, draft.fields.parse_problem) =
                (id, frame.line, frame.problem);
            if let Some((time, clock)) = frame.time {
                (draft.fields.timestamp, draft.fields.clock) = (time, clock);
            }
            if let Some(level) = frame.level {
                (draft.fields.level, draft.fields.level_is_known) = (level, true);
            }
            enrich::fill(entry, frame.author, self.parser, &mut self.scratch, &mut draft);
            let only_keys = draft.fields.request.shows_only_keys && draft.fields.parse_problem.is_none();
            may_leak = !only_keys || memchr::memchr(b'@', &piece.content.as_bytes()[..length]).is_some();
        });
        if may_leak && self.parser.mask_credentials && piece.id.is_none() {
            self.mask_last(frame, Piece { raw, content: &piece.content[..length], id: Some(id) });
        }
        length
    }

    fn mask_last(&mut self, frame: &Frame, piece: Piece<'_>) {
        let Some(content) = mask::mask(piece.content) else { return };
        // A wrapper that escapes or splits the line could hide the secret from the patterns, so it is left off.
        let raw = offset_in(piece.raw, piece.content).and_then(|_| mask::mask(piece.raw));
        self.batch.discard_last();
        self.records(frame, Piece { raw: raw.as_ref().unwrap_or(&content), content: &content, id: piece.id });
    }
}

/// Where a text passes [`MAX_RECORD_BYTES`] once its control characters are escaped, at six bytes each.
#[inline]
fn past_limit_as_json(text: &str) -> Option<usize> {
    const ESCAPE_BYTES: usize = r"\u0000".len();
    if text.len() <= MAX_RECORD_BYTES / ESCAPE_BYTES {
        return None;
    }
    let mut bytes = 0;
    let end = text.bytes().position(|byte| {
        bytes += if byte < b' ' && !byte.is_ascii_whitespace() { ESCAPE_BYTES } else { 1 };
        bytes > MAX_RECORD_BYTES
    });
    end.map(|end| text.floor_char_boundary(end))
}

/// The raw text of a record that takes up `length` bytes of the piece's content.
#[inline]
fn raw_up_to(piece: Piece<'_>, length: usize) -> &str {
    if length == piece.content.len() {
        return piece.raw;
    }
    offset_in(piece.raw, piece.content).map_or(&piece.content[..length], |start| &piece.raw[..start + length])
}
