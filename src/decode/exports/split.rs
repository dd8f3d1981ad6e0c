//! Cuts a text into its entries. It looks only at brackets and quotes, so a fault spoils one entry at most.

use std::ops::Range;

/// Objects on a shorter line are split later, when the envelope is opened, which saves most lines a second scan.
const LONG_LINE: usize = 16 << 10;
/// No record has more blank lines in a row, so the rest of them is passed over at once.
const MAX_BLANK_LINES: usize = 8;

/// What kind of entries the splitter expects next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// The lines, and the objects of a long line, as in Fluent Bit's `json_stream`.
    Lines,
    /// Inside such a line, which ends here.
    LongLine(usize),
    /// The elements of a JSON array.
    List,
    /// JSON objects, each over any number of lines.
    Objects,
}

/// A cursor over the entries of a text. It does not borrow the text.
#[derive(Clone, Debug)]
pub struct Splitter {
    at: usize,
    state: State,
}

impl Splitter {
    /// For the elements of a JSON array, or the lines of any other text.
    pub fn new(text: &[u8]) -> Self {
        Self::starting(text, 0)
    }

    pub fn of_objects() -> Self {
        Self { at: 0, state: State::Objects }
    }

    /// Like [`Self::new`], but takes a run of pretty-printed objects for what it is.
    pub fn of_whole_values(text: &[u8]) -> Self {
        match text.trim_ascii_start() {
            [b'{', b'\r' | b'\n', ..] => Self::of_objects(),
            _ => Self::new(text),
        }
    }

    /// For a text that is known to start with the bracket of a JSON array.
    pub fn of_list() -> Self {
        Self { at: 1, state: State::List }
    }

    fn starting(text: &[u8], at: usize) -> Self {
        // One of etcd's text formats starts with a bracket too.
        let is_first = |inside: &[u8]| matches!(inside.trim_ascii_start(), [b'{' | b'"' | b']', ..]);
        match text[at..].trim_ascii_start() {
            [b'[', inside @ ..] if is_first(inside) => {
                Self { at: text.len() - inside.len(), state: State::List }
            }
            _ => Self { at, state: State::Lines },
        }
    }

    pub fn is_in_list(&self) -> bool {
        self.state == State::List
    }

    pub fn is_in_objects(&self) -> bool {
        self.state == State::Objects
    }

    pub fn entries(mut self, text: &[u8]) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || self.next(text))
    }

    #[inline]
    pub fn next(&mut self, text: &[u8]) -> Option<Range<usize>> {
        while self.at < text.len() {
            let entry = match self.state {
                State::Lines => self.next_line(text),
                State::LongLine(end) => self.next_in_line(text, end),
                State::List | State::Objects => self.next_value(text),
            };
            if entry.is_some() {
                return entry;
            }
        }
        None
    }

    #[inline]
    fn next_line(&mut self, text: &[u8]) -> Option<Range<usize>> {
        if text[self.at].is_ascii_whitespace() {
            let blank = &text[self.at..text.len() - text[self.at..].trim_ascii_start().len()];
            self.at += memchr::memrchr_iter(b'\n', blank).nth(MAX_BLANK_LINES).map_or(0, |end| end + 1);
        }
        let end = memchr::memchr(b'\n', &text[self.at..]).map_or(text.len(), |length| self.at + length);
        if end - self.at > LONG_LINE {
            self.state = State::LongLine(end);
            return None;
        }
        Some(std::mem::replace(&mut self.at, end + 1)..end)
    }

    fn next_in_line(&mut self, text: &[u8], line_end: usize) -> Option<Range<usize>> {
        let rest = &text[self.at..line_end];
        let length = rest.starts_with(b"{").then(|| value_length(rest)).flatten().unwrap_or(rest.len());
        let entry = self.at..self.at + length;
        self.at = line_end - rest[length..].trim_ascii_start().len();
        if self.at == line_end {
            (self.at, self.state) = (line_end + 1, State::Lines);
        }
        Some(entry)
    }

    fn next_value(&mut self, text: &[u8]) -> Option<Range<usize>> {
        let rest = text[self.at..].trim_ascii_start();
        let rest = rest.strip_prefix(b",").unwrap_or(rest).trim_ascii_start();
        self.at = text.len() - rest.len();
        let length = match (rest.first()?, self.state) {
            (b']', State::List) => {
                *self = Self::starting(text, text.len() - rest[1..].trim_ascii_start().len());
                return None;
            }
            (b'{', _) | (b'[' | b'"', State::List) => value_length(rest),
            (_, State::List) => memchr::memchr2(b',', b']', rest).map(|length| length.max(1)),
            _ => Some(memchr::memchr(b'\n', rest).unwrap_or(rest.len())),
        };
        // What has no end is read as lines.
        let Some(length) = length else {
            self.state = State::Lines;
            return None;
        };
        self.at += length;
        Some(self.at - length..self.at)
    }
}

/// The length of the object, array or string that starts `bytes`, if it ends.
pub fn value_length(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (0, 0usize);
    loop {
        match bytes.get(at)? {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.checked_sub(1)?,
            b'"' => at = string_end(bytes, at)?,
            _ => {}
        }
        at += 1;
        if depth == 0 {
            return Some(at);
        }
    }
}

/// The place of the quote that ends the string which starts at `at`.
#[inline]
fn string_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += 1 + memchr::memchr2(b'"', b'\\', bytes.get(at + 1..)?)?;
        if bytes[at] == b'"' {
            return Some(at);
        }
        at += 1;
    }
}

/// JSON that ends before its brackets are closed, as a download that was cut short does.
pub struct Cut {
    /// The end of the last element of a list that is whole.
    end: usize,
    /// The brackets that are open there, as they are closed, the outermost first.
    closers: Vec<u8>,
}

impl Cut {
    pub fn of(text: &[u8]) -> Option<Self> {
        /// No export is nested deeper.
        const MAX_DEPTH: usize = 64;
        let (mut open, mut cut, mut at) = (Vec::new(), Self { end: 0, closers: Vec::new() }, 0);
        while let Some(&byte) = text.get(at).filter(|_| open.len() < MAX_DEPTH) {
            match byte {
                b'{' => open.push(b'}'),
                b'[' => open.push(b']'),
                b'}' | b']' => {
                    open.pop();
                    if open.last() != Some(&b'}') {
                        cut.end = at + 1;
                        cut.closers.clone_from(&open);
                    }
                }
                b'"' if !open.is_empty() => at = string_end(text, at).unwrap_or(text.len()),
                _ => {}
            }
            at += 1;
        }
        (!open.is_empty()).then_some(cut)
    }

    /// The text with its whole entries closed, and the rest on a line of its own.
    pub fn repair(self, text: &[u8]) -> Vec<u8> {
        let (whole, rest) = text.split_at(self.end);
        let rest = rest.trim_ascii_start();
        let closers = Vec::from_iter(self.closers.into_iter().rev());
        [whole, &closers, b"\n", rest.strip_prefix(b",").unwrap_or(rest)].concat()
    }
}
