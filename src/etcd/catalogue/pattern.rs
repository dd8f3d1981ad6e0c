//! The patterns of `messages.tsv`. A pattern is literal text with captures, and must match the whole message.
//!
//! | Capture | Matches | Goes to |
//! |---|---|---|
//! | `{name}` | Any text up to the next literal | `etcd.name` |
//! | `{name:n}` | Digits | `etcd.name` |
//! | `{name:id}` | 1 to 16 lower-case hex digits | `etcd.name` |
//! | `{name:q}` | A quoted Go string | `etcd.name`, without the quotes |
//! | `{}`, `{:n}`, `{:id}`, `{:q}` | As the named forms | Nowhere |
//! | `{@self}`, `{@peer}`, `{@leader}` | A hex id | The member that wrote the line, `peer_id`, `leader_id` |
//! | `{@term}` | Digits | `raft_term` |
//!
//! Matching never backtracks: `{name}` ends at the first occurrence of the next literal or, if it is the last capture,
//! at the literal that ends the message. A pattern has at most [`MAX_CAPTURES`] named captures.
//!
//! Names have lower-case letters and `-`; any other braces are literal. Use the name that zap gives the same value,
//! such as `took` or `error`, and it is enriched in the same way.
//!
//! A pattern without captures wins. Next come those that start with the message's first word, then those that start
//! with an id and its second word, then the rest. Within each group, the one with the most literal text wins.

use crate::record::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Any,
    HexId,
    Number,
    /// A Go string in quotes. The captured text is the inside, still escaped.
    Quoted,
}

#[derive(Clone, Copy, Debug)]
pub struct Capture {
    /// Empty if the text is discarded; starting with `@` if it sets a typed field.
    pub name: &'static str,
    pub shape: Shape,
}

/// The most named captures that a pattern may have.
pub const MAX_CAPTURES: usize = 6;

/// The named captures of a match.
#[derive(Default)]
pub struct Captures<'a> {
    found: [Option<(&'static Capture, &'a str)>; MAX_CAPTURES],
    count: usize,
}

impl<'a> Captures<'a> {
    pub fn iter(&self) -> impl Iterator<Item = (&'static Capture, &'a str)> {
        self.found[..self.count].iter().flatten().copied()
    }
}

#[derive(Debug)]
pub struct Pattern {
    pub start: &'static str,
    /// Each capture with the literal text that follows it.
    pub parts: Vec<(Capture, &'static str)>,
}

impl Pattern {
    pub fn new(text: &'static str) -> Self {
        let (mut literals, mut captures, mut literal_start) = (Vec::new(), Vec::new(), 0);
        for (open, _) in text.match_indices('{') {
            let inside = text[open + 1..].split_once('}').map(|(inside, _)| inside);
            if let Some((inside, capture)) = inside.and_then(|inside| Some((inside, read_capture(inside)?))) {
                literals.push(&text[literal_start..open]);
                captures.push(capture);
                literal_start = open + inside.len() + 2;
            }
        }
        literals.push(&text[literal_start..]);
        Self { start: literals[0], parts: captures.into_iter().zip(literals.into_iter().skip(1)).collect() }
    }

    pub fn literal_length(&self) -> usize {
        self.start.len() + self.parts.iter().map(|(_, literal)| literal.len()).sum::<usize>()
    }

    /// Matches the whole of `message`, without backtracking. `captures` means nothing after a miss.
    pub fn matches<'a>(&'static self, message: &'a str, captures: &mut Captures<'a>) -> Option<()> {
        let mut rest = past(self.start, message)?;
        captures.count = 0;
        for (index, (capture, literal)) in self.parts.iter().enumerate() {
            let length = self.capture_length(index, rest)?;
            if !capture.name.is_empty() {
                let quotes = usize::from(capture.shape == Shape::Quoted);
                *captures.found.get_mut(captures.count)? = Some((capture, &rest[quotes..length - quotes]));
                captures.count += 1;
            }
            rest = past(literal, &rest[length..])?;
        }
        rest.is_empty().then_some(())
    }

    /// How many literal bytes agree with `start`, if a message of this pattern can start so.
    pub fn agreement_with(&self, start: &str) -> Option<usize> {
        let (mut rest, mut literal, mut agreed) = (start, self.start, 0);
        for (index, (capture, next_literal)) in self.parts.iter().enumerate() {
            if literal.starts_with(rest) {
                break;
            }
            (rest, agreed) = (rest.strip_prefix(literal)?, agreed + literal.len());
            let Some(length) = self.capture_length(index, rest) else {
                return matches!(capture.shape, Shape::Any | Shape::Quoted).then_some(agreed);
            };
            (rest, literal) = (&rest[length..], next_literal);
        }
        literal.starts_with(rest).then_some(agreed + rest.len())
    }

    #[inline(always)]
    fn capture_length(&self, index: usize, rest: &str) -> Option<usize> {
        let (capture, literal) = self.parts[index];
        let is_digit = |block| text::is_between(block, b'0', b'9');
        let run_ending_at = |end: Option<usize>| Some(end.unwrap_or(rest.len())).filter(|&length| length > 0);
        match capture.shape {
            Shape::HexId => {
                let end = text::find_where(rest.as_bytes(), 0, |block| {
                    !(is_digit(block) | text::is_between(block, b'a', b'f'))
                });
                run_ending_at(end).filter(|&length| length <= 16)
            }
            Shape::Number => run_ending_at(text::find_where(rest.as_bytes(), 0, |block| !is_digit(block))),
            Shape::Quoted => quoted_length(rest),
            Shape::Any if index + 1 == self.parts.len() => rest.strip_suffix(literal).map(str::len),
            Shape::Any => find_literal(rest.as_bytes(), literal.as_bytes()),
        }
    }
}

/// Literals and captures are short, so setting up a real substring search would cost more than it saves.
#[inline]
fn find_literal(text: &[u8], literal: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at = text::find_byte(text, at, *literal.first()?)?;
        if text[at..].starts_with(literal) {
            return Some(at);
        }
        at += 1;
    }
}

/// What follows `literal` in `text`. A message that ends in an empty value has lost the space before it.
#[inline(always)]
fn past<'a>(literal: &str, text: &'a str) -> Option<&'a str> {
    let Some((start, rest)) = text.split_at_checked(literal.len()) else {
        return (literal.strip_suffix(' ') == Some(text)).then_some("");
    };
    // The ends settle most comparisons without a call: literals are often tiny, and rivals start alike.
    let (start, literal) = (start.as_bytes(), literal.as_bytes());
    let same_ends = start.last() == literal.last() && start.first() == literal.first();
    (same_ends && (literal.len() <= 2 || start == literal)).then_some(rest)
}

fn read_capture(inside: &'static str) -> Option<Capture> {
    let (name, shape) = match inside.split_once(':') {
        None if inside == "@term" => (inside, Shape::Number),
        None if inside.starts_with('@') => (inside, Shape::HexId),
        None => (inside, Shape::Any),
        Some((name, "id")) => (name, Shape::HexId),
        Some((name, "n")) => (name, Shape::Number),
        Some((name, "q")) => (name, Shape::Quoted),
        Some(_) => return None,
    };
    name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'-' | b'@')).then_some(Capture { name, shape })
}

/// The length of the quoted string that starts `text`, both quotes included.
pub fn quoted_length(text: &str) -> Option<usize> {
    let (bytes, mut at) = (text.as_bytes(), 1);
    if bytes.first() != Some(&b'"') {
        return None;
    }
    loop {
        at = text::find_special(bytes, at)?;
        match bytes[at] {
            b'"' => return Some(at + 1),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
}
