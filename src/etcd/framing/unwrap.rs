//! Peels a line's wrappers one by one, and joins the lines that belong together.

use std::sync::Arc;

use super::MAX_NAME_BYTES;
use super::frames::{Author, Frame, Output, Sender};
use super::multiline::{Kind, Open};
use super::prefixes::{self, Envelope, Part};
use super::quoted::{self, Unquoted};
use super::unknown::{self, Shapes};
use crate::etcd::formats;
use crate::etcd::time::Calendar;
use crate::record::{ParseProblem, Place};

/// Wrappers inside wrappers.
const MAX_LAYERS: usize = 8;
/// Members told apart within one stream. Any more share the identity of lines without a prefix.
const MAX_SENDERS: usize = 256;
/// Unfinished records in one stream. One more ends the oldest.
const MAX_OPEN: usize = 16;

#[derive(Debug)]
pub struct Unwrapper {
    calendar: Calendar,
    senders: Arc<Vec<Sender>>,
    open: Vec<Open>,
    shapes: Shapes,
    /// How many joined records are being peeled inside one another.
    closing: usize,
}

/// A line on its way through its wrappers.
#[derive(Clone, Copy)]
struct Line<'a> {
    frame: Frame,
    raw: &'a str,
    envelope: Envelope<'a>,
    layers: usize,
}

impl Unwrapper {
    pub fn new(calendar: Calendar) -> Self {
        Self {
            calendar,
            senders: Arc::new(vec![Sender::default()]),
            open: Vec::new(),
            shapes: Shapes::default(),
            closing: 0,
        }
    }

    pub fn senders(&self) -> Arc<Vec<Sender>> {
        Arc::clone(&self.senders)
    }

    pub fn sender(&self, index: u16) -> &Sender {
        &self.senders[usize::from(index)]
    }

    pub fn is_between_records(&self) -> bool {
        self.open.is_empty()
    }

    #[inline]
    pub fn line(&mut self, frame: Frame, raw: &str, may_have_colours: bool, output: &mut Output<'_>) {
        let raw = raw.strip_suffix('\r').unwrap_or(raw);
        if !may_have_colours && self.open.is_empty() && raw.starts_with("{\"level\":\"") {
            return output.push(frame, raw, raw.trim_ascii_end());
        }
        let mut line = Line { frame, raw, envelope: Envelope::default(), layers: 0 };
        if may_have_colours {
            self.peel(line, &prefixes::without_colours(raw), output);
        } else if let Some((rest, part)) = prefixes::strip_cri(raw, &self.calendar, &mut line.envelope) {
            // The kubelet's files are the most common input, so they are not tried as every format first.
            self.join(Line { layers: 1, ..line }, rest, part, output);
        } else {
            self.peel(line, raw, output);
        }
    }

    /// Takes a line whose outermost wrapper is off already, and has left its time in `frame`.
    pub fn enveloped_line(
        &mut self,
        frame: Frame,
        raw: &str,
        part: Part,
        has_colours: bool,
        output: &mut Output<'_>,
    ) {
        let raw = raw.strip_suffix('\r').unwrap_or(raw);
        let line =
            Line { frame, raw, envelope: Envelope { time: frame.time, ..Envelope::default() }, layers: 1 };
        let text = if has_colours { prefixes::without_colours(raw) } else { raw.into() };
        // An agent that leaves the runtime's prefix on knows nothing of parts.
        let part = Some(part).filter(|part| {
            !part.is_last || prefixes::strip_cri(&text, &self.calendar, &mut Envelope::default()).is_none()
        });
        self.join(line, &text, part, output);
    }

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
        let is_native = formats::is_native(text);
        line.layers += 1;
        if is_native || line.layers > MAX_LAYERS {
            return self.content(line, text, text, is_native, output);
        }
        if let Some((rest, part)) = prefixes::strip(text, &self.calendar, &mut line.envelope) {
            return self.join(line, rest, part, output);
        }
        if let Some(length) = self.shapes.find(text) {
            let (prefix, rest) = text.split_at(length);
            unknown::read(prefix, &self.calendar, &mut line.envelope);
            return self.peel(line, unknown::without_closing(prefix, rest), output);
        }
        // A line of pretty-printed JSON can look like a wrapper, and a wrapper like a line of a stack.
        let continued = self.continued_record(&line, text.trim_end());
        if !matches!(continued, Some(Kind::Json { .. }))
            && let Some(unquoted) = quoted::unquote(text)
        {
            return self.peel_unquoted(line, &unquoted, output);
        }
        if continued.is_some() || starts_object(text) {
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

    fn peel_unquoted<'a>(&mut self, mut line: Line<'a>, unquoted: &'a Unquoted, output: &mut Output<'_>) {
        unquoted.describe(&self.calendar, &mut line.envelope);
        line.frame.problem = line.frame.problem.or(unquoted.cut.then_some(ParseProblem::Truncated));
        self.join(line, &prefixes::without_colours(&unquoted.line), unquoted.part, output);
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
        let (kind, frame) = (Kind::of(part), self.frame_of(&line));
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
                    None => open.add(line.raw, text, frame.problem),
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
                    open.add(line.raw, indented.trim_ascii_end(), frame.problem);
                    open.kind = kind;
                    if kind == (Kind::Json { depth: 0 }) {
                        self.close(index, output);
                    }
                    return;
                }
                (Some(kind), limit) => {
                    open.frame.problem = limit;
                    starts = (!matches!(kind, Kind::Json { .. })).then_some(Kind::Goroutines);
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
        let joined = match open.kind {
            Kind::Parts { .. } => &open.content,
            // Pretty-printed JSON may be a wrapper itself.
            Kind::Json { depth: 0 } if quoted::unquote(open.content.trim_end_matches(',')).is_some() => {
                open.content.trim_end_matches(',')
            }
            _ => return open.emit(output),
        };
        let (senders, Frame { time, level, author, .. }) = (self.senders(), open.frame);
        let envelope =
            Envelope { time, level, author, ..envelope_of(&senders[usize::from(open.frame.sender)]) };
        self.closing += 1;
        self.peel(
            Line { frame: open.frame, raw: &open.raw, envelope, layers: self.closing * 2 },
            joined,
            output,
        );
        self.closing -= 1;
    }

    #[inline]
    fn frame_of(&mut self, line: &Line<'_>) -> Frame {
        let Envelope { time, level, author, .. } = line.envelope;
        Frame { time, level, author, sender: self.sender_of(&line.envelope), ..line.frame }
    }

    #[inline]
    fn sender_of(&mut self, envelope: &Envelope<'_>) -> u16 {
        let names = envelope.names();
        if names.iter().all(|name| name.is_empty()) || names.iter().any(|name| name.len() > MAX_NAME_BYTES) {
            return 0;
        }
        let known = self.senders.iter().position(|sender| envelope_of(sender).names() == names);
        let index = known.or_else(|| {
            let index = Some(self.senders.len()).filter(|&count| count < MAX_SENDERS)?;
            let [node_name, pod_namespace, pod_name, container_name, label] =
                names.map(|name| (!name.is_empty()).then(|| name.to_owned()));
            let place = Place { node_name, pod_name, pod_namespace, container_name };
            Arc::make_mut(&mut self.senders).push(Sender { label, place });
            Some(index)
        });
        index.unwrap_or(0) as u16
    }
}

fn envelope_of(sender: &Sender) -> Envelope<'_> {
    let [node, namespace, pod, container, label] = sender.names();
    Envelope { node, namespace, pod, container, label, ..Envelope::default() }
}

/// The rest of a line after its first record, less the wrapper of a second line that was joined to it.
pub fn past_joined_wrapper(rest: &str) -> &str {
    let mut rest = rest;
    for _ in 0..2 {
        if rest.starts_with('{') || formats::is_native(rest) {
            break;
        }
        rest = &rest[unknown::find_line(rest).unwrap_or(0)..];
    }
    rest
}

/// Unlike `{pod="etcd-0"} `, which Loki's tools put before a line.
fn starts_object(text: &str) -> bool {
    text.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'))
}
