//! The pure step: frames in, records out.

use super::envelope::labels::LabelSet;
use super::frames::{Frame, FrameKind, Frames, Run};
use super::own_record;
use super::wrappers::past_joined_wrapper;
use crate::apiserver::{self, audit};
use crate::codecs::RecordDecoder;
use crate::etcd::formats::{self, Entry};
use crate::etcd::time::{self, Written};
use crate::etcd::{Parser, enrich, journal, mask, scrape};
use crate::record::text::{offset_in, unescape};
use crate::record::{Batch, Clock, Draft, Fields, MAX_RECORD_BYTES, ParseProblem, RecordId, Timestamp};

/// Records that still lack their context.
pub struct Parsed {
    pub(super) batch: Batch,
    /// One for each record.
    pub(super) infos: Vec<LineInfo>,
    /// Their `end`s are indices of records, no longer of frames.
    pub(super) runs: Vec<Run>,
}

/// What adding context needs to know of a record's line.
#[derive(Clone, Copy)]
pub struct LineInfo {
    pub sender: u16,
    pub labels: LabelSet,
    /// Whether it was one of etcdship's own records already.
    pub is_record: bool,
    pub zone: Zone,
}

/// The zone of a line's own time, in seconds east of UTC.
#[derive(Clone, Copy)]
pub enum Zone {
    Stated(i32),
    /// The line states no zone, and was read in this one.
    Assumed(i32),
    Unknown,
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

pub fn parse(parser: &Parser, mut frames: Frames) -> Parsed {
    let mut runs = std::mem::take(&mut frames.runs);
    let (count, texts) = (frames.frames.len(), frames.texts());
    // Room for the text that enrichment adds, and for a few derived records.
    let batch = Batch::with_capacity(count + count / 16, frames.text_bytes() * 5 / 4);
    let (infos, scratch, decoder) = (Vec::with_capacity(count), String::new(), RecordDecoder::default());
    let (mut parsing, mut start) = (Parsing { parser, batch, infos, scratch, decoder }, 0);
    for run in &mut runs {
        let first = parsing.batch.len();
        for frame in &frames.frames[start..run.end] {
            let piece = Piece { raw: texts.get(frame.raw), content: texts.get(frame.content), id: None };
            match past_limit_as_json(piece.content) {
                _ if frame.kind == FrameKind::Record => parsing.own_records(frame, piece),
                _ if frame.kind == FrameKind::Scrape => parsing.sample(frame, piece),
                None => parsing.records(frame, piece),
                Some(end) => parsing.cut_record(frame, piece, end),
            }
        }
        if run.salt != 0 {
            parsing.salt_ids(first, run.salt);
        }
        start = std::mem::replace(&mut run.end, parsing.batch.len());
    }
    Parsed { batch: parsing.batch, infos: parsing.infos, runs }
}

struct Parsing<'a> {
    parser: &'a Parser,
    batch: Batch,
    infos: Vec<LineInfo>,
    scratch: String,
    decoder: RecordDecoder,
}

impl Parsing<'_> {
    /// Text that turns out not to be a valid record is read as a line.
    fn own_records(&mut self, frame: &Frame, piece: Piece<'_>) {
        let mut rest = piece.content;
        while let Some(length) = own_record::read(rest, &mut self.decoder, &mut self.batch) {
            self.infos.push(LineInfo {
                sender: 0,
                labels: frame.labels,
                is_record: true,
                zone: Zone::Unknown,
            });
            rest = rest[length..].trim_start_matches(|c: char| c.is_whitespace() || matches!(c, ',' | ']'));
            if rest.is_empty() {
                return;
            }
        }
        let offset = frame.offset + (piece.content.len() - rest.len()) as u64;
        self.records(&Frame { offset, ..*frame }, Piece { raw: rest, content: rest, id: None });
    }

    #[cold]
    fn sample(&mut self, frame: &Frame, piece: Piece<'_>) {
        let id = RecordId::new(frame.first_line_hash, frame.offset, piece.content.as_bytes());
        scrape::fill(piece.content, &self.parser.calendar, &mut start_record(&mut self.batch, frame, "", id));
        self.infos.push(LineInfo {
            sender: frame.sender,
            labels: frame.labels,
            is_record: false,
            zone: Zone::Unknown,
        });
    }

    /// Mixes `salt` into the ids of lines without an exact time, as their bytes alone are not unique.
    fn salt_ids(&mut self, first: usize, salt: u64) {
        for index in first..self.batch.len() {
            let fields = self.batch.fields_mut(index);
            if fields.clock != Clock::Own && !self.infos[index].is_record {
                fields.record_id = fields.record_id.mixed_with(salt, 0);
            }
        }
    }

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
            // rsyslog may spell the line's end out.
            if matches!(rest, "" | "]" | "#012") {
                return;
            }
            offset += (piece.content.len() - rest.len()) as u64;
            let id = piece.id.map(|id| id.mixed_with(offset, 0));
            piece = Piece { raw: rest, content: past_joined_wrapper(rest), id };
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
        if audit::starts(piece.content)
            && let Some(length) = self.audit_event(frame, piece, offset)
        {
            return length;
        }
        let (mut raw, mut id, mut may_leak) = (piece.raw, RecordId::default(), true);
        let is_dump = frame.kind == FrameKind::Dump;
        let length = formats::read(piece.content, is_dump, &self.parser.calendar, |entry, length| {
            raw = raw_up_to(piece, length);
            id = piece.id.unwrap_or_else(|| RecordId::new(frame.first_line_hash, offset, raw.as_bytes()));
            if frame.has_others_in_raw {
                raw = &piece.content[..length];
            }
            let mut draft = start_record(&mut self.batch, frame, raw, id);
            if let Some(level) = frame.level {
                (draft.fields.level, draft.fields.level_is_known) = (level, true);
            }
            enrich::fill(entry, frame.author, self.parser, &mut self.scratch, &mut draft);
            if draft.fields.event_name == "foreign" {
                apiserver::interpret(&entry.message.plain(), entry.fields, &self.parser.calendar, &mut draft);
            }
            let zone = resolve_zone(entry, frame, draft.fields);
            self.infos.push(LineInfo { sender: frame.sender, labels: frame.labels, is_record: false, zone });
            if entry.time.is_none() {
                journal::note_suppression(piece.content, draft.fields);
            }
            let only_keys = draft.fields.request.shows_only_keys && draft.fields.parse_problem.is_none();
            may_leak = !only_keys || memchr::memchr(b'@', &piece.content.as_bytes()[..length]).is_some();
        });
        if !may_leak || piece.id.is_some() {
            return length;
        }
        if let Some(length) = self.replace_with_audit_event(frame, piece, offset) {
            return length;
        }
        if self.parser.mask_credentials {
            self.mask_last(frame, Piece { raw, content: &piece.content[..length], id: Some(id) });
        }
        length
    }

    #[inline(never)]
    fn audit_event(&mut self, frame: &Frame, piece: Piece<'_>, offset: u64) -> Option<usize> {
        audit::read(piece.content, self.parser.mask_credentials, |event, length| {
            let raw = raw_up_to(piece, length);
            let id = piece.id.unwrap_or_else(|| RecordId::new(frame.first_line_hash, offset, raw.as_bytes()));
            let raw = if event.is_reduced || frame.has_others_in_raw { event.text } else { raw };
            event.fill(&self.parser.calendar, &mut start_record(&mut self.batch, frame, raw, id));
            self.infos.push(LineInfo {
                sender: frame.sender,
                labels: frame.labels,
                is_record: false,
                zone: Zone::Unknown,
            });
        })
    }

    /// Replaces the last record if it was not understood and is a reformatted or partial audit event.
    #[inline]
    fn replace_with_audit_event(&mut self, frame: &Frame, piece: Piece<'_>, offset: u64) -> Option<usize> {
        let is_unclear =
            matches!(self.batch.fields_mut(self.batch.len() - 1).event_name, "foreign" | "unknown");
        (is_unclear && audit::may_be_in(piece.content)).then_some(())?;
        audit::read(piece.content, false, |_, _| {})?;
        self.batch.discard_last();
        self.infos.pop();
        self.audit_event(frame, piece, offset)
    }

    fn mask_last(&mut self, frame: &Frame, piece: Piece<'_>) {
        // In a text that was not understood, a line may stand inside a string, whose escapes would hide its secrets.
        let is_foreign = self.batch.fields_mut(self.batch.len() - 1).event_name == "foreign";
        let hides_more = || {
            let plain = unescape(mask::mask(piece.content).as_deref().unwrap_or(piece.content)).into_owned();
            mask::mask(&plain).is_some_and(|masked| masked != plain)
        };
        let is_escaped = is_foreign && piece.content.contains("\\\"") && hides_more();
        let unescaped = is_escaped.then(|| unescape(piece.content));
        let Some(content) = unescaped.and_then(|it| mask::mask(&it)).or_else(|| mask::mask(piece.content))
        else {
            return;
        };
        // A wrapper that escapes or splits the line could hide the secret from the patterns, so it is left off.
        let raw =
            offset_in(piece.raw, piece.content).filter(|_| !is_escaped).and_then(|_| mask::mask(piece.raw));
        self.batch.discard_last();
        self.infos.pop();
        self.records(frame, Piece { raw: raw.as_ref().unwrap_or(&content), content: &content, id: piece.id });
    }
}

/// Starts the batch's next record, with what its frame says.
#[inline(always)]
fn start_record<'a>(batch: &'a mut Batch, frame: &Frame, raw: &'a str, id: RecordId) -> Draft<'a> {
    let draft = batch.draft(raw);
    (draft.fields.record_id, draft.fields.log_line, draft.fields.parse_problem) =
        (id, frame.line, frame.problem);
    if let Some((time, clock)) = frame.time {
        (draft.fields.timestamp, draft.fields.clock) = (time, clock);
    }
    draft
}

/// The zone of a line's own time. If it names none, its wrapper's time may show it, and the record's is corrected.
#[inline]
fn resolve_zone(entry: &Entry<'_>, frame: &Frame, fields: &mut Fields) -> Zone {
    let ts = entry.fields.map_or("", |fields| fields.ts);
    let written = match entry.written {
        None if ts.is_empty() => return Zone::Unknown,
        _ if fields.event_name == "foreign" => return Zone::Unknown,
        None if ts.ends_with("Z\"") => return Zone::Stated(0),
        written => written.or_else(|| Some(Written::split(ts.strip_prefix('"')?)?.0)),
    };
    let Some(written) = written else { return Zone::Unknown };
    let exact = frame.time.filter(|(_, clock)| *clock == Clock::Wrapper);
    match written.utc_offset().or_else(|| time::offset_between(written, exact?.0)) {
        Some(offset) => {
            fields.timestamp = written.in_zone(offset);
            Zone::Stated(offset)
        }
        None => Zone::Assumed(seconds_between(written.in_zone(0), fields.timestamp)),
    }
}

fn seconds_between(later: Timestamp, earlier: Timestamp) -> i32 {
    ((later.micros() - earlier.micros()) / 1_000_000) as i32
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
