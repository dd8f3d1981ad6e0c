//! Turns the lines of one stream into frames: removes wrappers, and holds records that are not complete yet.

use std::borrow::Cow;

use super::characters::CutCharacters;
use super::is_native;
use super::multiline::{Kind, Open};
use super::quoted::{self, Unquoted};
use super::senders::{Sender, Senders};
use super::unknown::{self, Shapes};
use super::{MAX_JOINED_LINES, Part, has_metadata, is_bare, prefixes};
use crate::decode::envelope::{Content, Envelope, Expected, Opener};
use crate::decode::frames::{Frame, FrameKind, Output};
use crate::decode::own_record;
use crate::etcd::time::Calendar;
use crate::etcd::{Author, scrape};
use crate::record::{Clock, MAX_RECORD_BYTES, ParseProblem, text};

/// Limit: Wrappers around a line. What is left becomes the message.
const MAX_LAYERS: usize = 8;
/// Limit: Unfinished records in one stream, such as panics or partial lines. The oldest is ended.
const MAX_OPEN: usize = 16;

#[derive(Debug)]
pub struct Unwrapper {
    calendar: Calendar,
    senders: Senders,
    open: Vec<Open>,
    shapes: Shapes,
    cut_characters: CutCharacters,
    /// How many joined records are being peeled inside one another.
    closing: usize,
}

/// A line whose wrappers are being removed.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub frame: Frame,
    pub raw: &'a str,
    pub envelope: Envelope<'a>,
    /// The sender of a line that was joined from parts, unless a wrapper inside names another.
    sender: u16,
    /// Whether `raw` came in one wrapper with the line before it.
    shares_wrapper: bool,
    layers: usize,
}

impl<'a> Line<'a> {
    #[inline]
    pub fn new(frame: Frame, raw: &'a str, envelope: Envelope<'a>) -> Self {
        Self { frame, raw, envelope, sender: 0, shares_wrapper: false, layers: 0 }
    }

    fn own_raw(&self) -> Option<&'a str> {
        (!self.shares_wrapper).then_some(self.raw)
    }
}

impl Unwrapper {
    pub fn new(calendar: Calendar) -> Self {
        let (senders, open, shapes, cut_characters) = Default::default();
        Self { calendar, senders, open, shapes, cut_characters, closing: 0 }
    }

    /// None for lines that name nobody.
    pub fn sender(&self, index: u16) -> Option<&Sender> {
        self.senders.get(index)
    }

    pub fn sender_count(&self) -> usize {
        self.senders.len()
    }

    /// Whether every line so far has come out in a frame.
    pub fn is_between_records(&self) -> bool {
        self.open.is_empty()
    }

    /// Takes a line as it was read.
    #[inline]
    pub fn line(&mut self, frame: Frame, raw: &str, may_have_colours: bool, output: &mut Output<'_>) {
        let raw = raw.strip_suffix('\r').unwrap_or(raw);
        let is_usual = !may_have_colours && !output.may_have_metadata && self.open.is_empty();
        if is_usual && raw.starts_with("{\"level\":\"") {
            return output.push(frame, raw, raw.trim_ascii_end());
        }
        let mut line = Line::new(frame, raw, Envelope::default());
        if may_have_colours {
            self.peel(line, &prefixes::without_colours(raw), output);
        } else if let Some((rest, part)) = prefixes::strip_cri(raw, &self.calendar, &mut line.envelope) {
            // The kubelet's files are the most common input, so they are not tried as every format first.
            self.join(Line { layers: 1, ..line }, rest, part, output);
        } else {
            self.peel(line, raw, output);
        }
    }

    /// Takes a line that may be too long, or not be UTF-8.
    pub fn suspect_line(&mut self, mut frame: Frame, bytes: &[u8], output: &mut Output<'_>) {
        let kept = &bytes[..bytes.len().min(MAX_RECORD_BYTES)];
        let repaired =
            if str::from_utf8(kept).is_ok() { kept.into() } else { self.cut_characters.repair(kept) };
        let text = String::from_utf8_lossy(&repaired);
        if bytes.len() > MAX_RECORD_BYTES {
            frame.problem = Some(ParseProblem::TooLong);
        } else if matches!(text, Cow::Owned(_)) {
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
        self.line(frame, &text, true, output);
    }

    /// Takes what was in an envelope or a string: one line as a rule, but an agent may have joined several.
    pub fn unwrapped(&mut self, line: Line<'_>, lines: &str, part: Option<Part>, output: &mut Output<'_>) {
        let lines = prefixes::without_colours(lines.strip_suffix('\n').unwrap_or(lines));
        if memchr::memchr(b'\n', lines.as_bytes()).is_none() {
            return self.join(line, &lines, part, output);
        }
        let mut pieces = lines.splitn(MAX_JOINED_LINES, '\n').peekable();
        let mut line = Line { frame: Frame { has_others_in_raw: true, ..line.frame }, ..line };
        while let Some(piece) = pieces.next() {
            let is_last = pieces.peek().is_none();
            let part = part.map(|part| Part { is_last: part.is_last || !is_last, ..part });
            self.join(line, piece, part, output);
            if let Some(next) = pieces.peek() {
                (line.raw, line.shares_wrapper, line.frame.has_others_in_raw) = (next, true, false);
                line.frame.offset += piece.len() as u64 + 1;
            }
        }
    }

    /// Takes an entry of an export, which is an envelope if it is an object.
    pub fn entry(&mut self, line: Line<'_>, text: &str, output: &mut Output<'_>) {
        if is_bare(text, true) || !self.peel_envelope(line, text, Expected::Envelope, output) {
            self.unwrapped(line, text, None, output);
        }
    }

    /// Takes the content of the envelope that `line` has been through.
    pub fn content_of_envelope(&mut self, line: Line<'_>, content: &Content<'_>, output: &mut Output<'_>) {
        match content {
            Content::Lines(lines, part) => self.unwrapped(line, lines, Some(*part), output),
            Content::Record(json) => output.push(Frame { kind: FrameKind::Record, ..line.frame }, json, json),
        }
    }

    /// Ends the open records, at the end of the input or after a silence. Unless `all`, a line that
    /// a container runtime has cut goes on waiting for its last part.
    pub fn flush(&mut self, all: bool, output: &mut Output<'_>) {
        // Parts go first, as they may belong to a record that is open too.
        while let Some(index) = self.open.iter().position(|open| all && open.is_parts()) {
            self.open[index].frame.problem.get_or_insert(ParseProblem::Truncated);
            self.close(index, output);
        }
        while let Some(index) = self.open.iter().position(|open| !open.is_parts()) {
            self.close(index, output);
        }
    }

    fn peel<'a>(&mut self, mut line: Line<'a>, indented: &'a str, output: &mut Output<'_>) {
        // logrotate's copytruncate can leave a run of NULs before a line.
        let text = indented.trim_start_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\0'));
        if let Some(index) = self.open.iter().position(|open| open.kind == Kind::Scrape) {
            match self.open[index].add_to_scrape(text.trim_ascii_end()) {
                Some(scrape::Part::End) => return self.close(index, output),
                Some(_) => return,
                None => self.close(index, output),
            }
        }
        let is_native = is_native(text);
        line.layers += 1;
        if is_native || text.is_empty() || line.layers > MAX_LAYERS {
            let is_unchecked = || output.may_have_metadata || text::offset_in(output.input, text).is_none();
            let has_metadata = is_native && is_unchecked() && has_metadata(text.as_bytes());
            if !(has_metadata
                && line.layers <= MAX_LAYERS
                && self.peel_envelope(line, text, Expected::Anything, output))
            {
                self.content(line, text, text, is_native, output);
            }
            return;
        }
        if own_record::is_record(text) {
            return self.content_of_envelope(line, &Content::Record(text.trim_ascii_end()), output);
        }
        if let Some((rest, part)) = prefixes::strip(text, &self.calendar, &mut line.envelope) {
            return self.join(line, rest, part, output);
        }
        // A line of pretty-printed JSON can look like a wrapper, and a wrapper like a line of a stack.
        let continued = self.continued_record(&line, text.trim_end());
        if !matches!(continued, Some(Kind::Json { .. })) && self.peel_quoted(line, text, output) {
            return;
        }
        if let Some(length) = self.shapes.find(text) {
            let (prefix, rest) = text.split_at(length);
            unknown::read(prefix, &self.calendar, &mut line.envelope);
            return self.peel(line, unknown::without_closing(prefix, rest), output);
        }
        if continued.is_some() || starts_object(text) || text.starts_with(scrape::START) {
            return self.content(line, indented, text, false, output);
        }
        let start = unknown::find_line(text);
        if let Some(unquoted) = quoted::find_quoted(text, start) {
            return self.peel_unquoted(line, &unquoted, output);
        }
        if let Some(rest) = prefixes::past_etcd_process(text, start, &self.calendar, &mut line.envelope) {
            return self.peel(line, rest, output);
        }
        match start.or_else(|| unknown::find_crash(text, &self.calendar)) {
            Some(start) => self.peel_unknown(line, text.split_at(start), output),
            None => self.content(line, indented, text, false, output),
        }
    }

    /// False if `text` does not hold a line in a string or an envelope.
    fn peel_quoted(&mut self, line: Line<'_>, text: &str, output: &mut Output<'_>) -> bool {
        let docker = quoted::docker(text);
        if docker.is_none() && self.peel_envelope(line, text, Expected::Anything, output) {
            return true;
        }
        let Some(unquoted) = docker.or_else(|| quoted::unquote(text)) else { return false };
        self.peel_unquoted(line, &unquoted, output);
        true
    }

    /// False if `text` does not start with an envelope. Others may follow it, as in Fluent Bit's `json_stream`.
    fn peel_envelope(
        &mut self,
        mut line: Line<'_>,
        mut text: &str,
        expected: Expected,
        output: &mut Output<'_>,
    ) -> bool {
        let (calendar, whole_length) = (self.calendar.clone(), text.len());
        let opener = Opener { calendar: &calendar, expected };
        let (outer, mut raw) = (line.envelope, Some(line.raw));
        while let Some(length) = opener.open(text, &outer, &mut |envelope, content, length| {
            let raw = raw.filter(|_| past_value(text, length).is_empty()).unwrap_or(&text[..length]);
            let frame = Frame {
                labels: output.frames.labels.of_object(&text[..length], line.frame.labels),
                ..line.frame
            };
            self.content_of_envelope(Line { frame, raw, envelope: *envelope, ..line }, &content, output);
        }) {
            (text, raw) = (past_value(text, length), None);
            line.frame.offset += length as u64;
        }
        if !text.is_empty() && text.len() < whole_length {
            self.peel(Line { raw: text, ..line }, text, output);
        }
        text.len() < whole_length
    }

    fn peel_unquoted(&mut self, mut line: Line<'_>, unquoted: &Unquoted, output: &mut Output<'_>) {
        if let Some(time) = unquoted.time {
            line.envelope.time = Some((self.calendar.resolve(time), Clock::Wrapper));
        }
        line.frame.problem = line.frame.problem.or(unquoted.cut.then_some(ParseProblem::Truncated));
        self.unwrapped(line, &unquoted.line, unquoted.part, output);
    }

    fn peel_unknown<'a>(
        &mut self,
        mut line: Line<'a>,
        (prefix, rest): (&'a str, &'a str),
        output: &mut Output<'_>,
    ) {
        // The end of a record whose start was cut off, with the next record joined to it.
        if prefix.trim_end().ends_with('}') && prefix.contains("\":") {
            self.content(Line { raw: prefix, ..line }, prefix, prefix, false, output);
            (line.raw, line.frame.offset) = (rest, line.frame.offset + prefix.len() as u64);
        } else {
            self.shapes.learn(unknown::read(prefix, &self.calendar, &mut line.envelope).unwrap_or(prefix));
        }
        self.peel(line, unknown::without_closing(prefix, rest), output);
    }

    /// Holds back the parts of a line until the last has come.
    #[inline]
    fn join<'a>(&mut self, line: Line<'a>, text: &'a str, part: Option<Part>, output: &mut Output<'_>) {
        let Some(part) = part.filter(|part| !part.is_last || !self.open.is_empty()) else {
            return self.peel(line, text, output);
        };
        let (kind, frame) = (Kind::Parts(part.channel), self.frame_of(&line));
        match self.open.iter().position(|open| open.kind == kind && open.frame.sender == frame.sender) {
            None if part.is_last => self.peel(line, text, output),
            None => self.hold(Open::new(kind, frame, line.raw, text), output),
            Some(index) => {
                let open = &mut self.open[index];
                // The rest of a line that is too long is cut off, as it would be without the wrapper.
                match open
                    .limit_passed_by(line.raw)
                    .or(open.frame.problem.filter(|p| *p == ParseProblem::TooLong))
                {
                    Some(_) => open.frame.problem = Some(ParseProblem::TooLong),
                    None => open.add(line.own_raw(), text, frame.problem),
                }
                if part.is_last {
                    self.close(index, output);
                }
            }
        }
    }

    fn open_record_of(&mut self, line: &Line<'_>) -> Option<usize> {
        if self.open.is_empty() {
            return None;
        }
        let Frame { sender, author, .. } = self.frame_of(line);
        let is_same_writer = |frame: &Frame| {
            frame.sender == sender && (frame.author == Author::Other) == (author == Author::Other)
        };
        self.open.iter().position(|open| !open.is_parts() && is_same_writer(&open.frame))
    }

    fn continued_record(&mut self, line: &Line<'_>, text: &str) -> Option<Kind> {
        self.open_record_of(line).and_then(|index| self.open[index].kind.continued_by(text))
    }

    /// Takes a line that has no wrapper left.
    #[inline]
    fn content(
        &mut self,
        line: Line<'_>,
        indented: &str,
        text: &str,
        is_native: bool,
        output: &mut Output<'_>,
    ) {
        let (frame, text) = (self.frame_of(&line), text.trim_ascii_end());
        let mut starts = Kind::started_by(text, is_native);
        if let Some(index) = self.open_record_of(&line) {
            let open = &mut self.open[index];
            let next = if is_native { None } else { open.kind.continued_by(text) };
            match (next, open.limit_passed_by(line.raw)) {
                (Some(kind), None) => {
                    open.add(line.own_raw(), indented.trim_ascii_end(), frame.problem);
                    open.kind = kind;
                    if kind.has_ended() {
                        self.close(index, output);
                    }
                    return;
                }
                (Some(kind), limit) => {
                    open.frame.problem = limit;
                    starts =
                        (!matches!(kind, Kind::Json { .. } | Kind::Trace { .. })).then_some(Kind::Goroutines);
                }
                (None, _) => {}
            }
            self.close(index, output);
        }
        match starts {
            // The brackets are those around a pretty-printed list of records.
            _ if matches!(text, "" | "[" | "]") => {}
            Some(kind) => self.hold(Open::new(kind, frame, line.raw, text.trim_start_matches('[')), output),
            None => output.push(frame, line.raw, text),
        }
    }

    fn hold(&mut self, open: Open, output: &mut Output<'_>) {
        if self.open.len() >= MAX_OPEN {
            self.close(0, output);
        }
        self.open.push(open);
    }

    fn close(&mut self, index: usize, output: &mut Output<'_>) {
        let open = self.open.remove(index);
        let Frame { time, level, author, sender, .. } = open.frame;
        self.closing += 1;
        let envelope = Envelope { time, level, author, ..Envelope::default() };
        let line = Line { sender, layers: self.closing * 2, ..Line::new(open.frame, &open.raw, envelope) };
        let is_peeled = match open.kind {
            Kind::Parts(_) => {
                self.peel(line, &open.content, output);
                true
            }
            // Pretty-printed JSON may be a wrapper itself.
            Kind::Json { depth: 0 } => self.peel_quoted(line, open.content.trim_end_matches(','), output),
            _ => false,
        };
        self.closing -= 1;
        if !is_peeled {
            open.emit(output);
        }
    }

    #[inline]
    fn frame_of(&mut self, line: &Line<'_>) -> Frame {
        let Envelope { time, level, author, .. } = line.envelope;
        let named = self.senders.index_of(&line.envelope);
        Frame { time, level, author, sender: if named == 0 { line.sender } else { named }, ..line.frame }
    }
}

/// What follows the JSON value that takes up `length` bytes of `text`, past the punctuation of a list.
fn past_value(text: &str, length: usize) -> &str {
    text[length..].trim_start_matches(|c: char| c.is_whitespace() || matches!(c, ',' | ']'))
}

/// Whether `text` starts a JSON object, and not labels such as `{pod="etcd-0"} `, which Loki's tools put before a line.
fn starts_object(text: &str) -> bool {
    text.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'))
}
