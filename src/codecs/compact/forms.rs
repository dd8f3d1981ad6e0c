//! The forms of `forms.tsv`: a value to the fields in it, and back.

use std::sync::LazyLock;

use wide::u8x16;

use super::pairs::Pairs;
use crate::etcd::catalogue;
use crate::record::text;

/// The record's own fields that forms use. They are written first, so a form only checks them.
pub const RECORD_FIELDS: [&str; 8] = [
    "request_op",
    "request_key",
    "request_range_end",
    "request_bytes",
    "response_count",
    "response_bytes",
    "client_address",
    "client_user",
];
const MAX_FIELDS: usize = 32;

pub static FORMS: LazyLock<Forms> = LazyLock::new(Forms::new);

pub struct Forms {
    members: Vec<Member>,
    /// Each kind of line, with how many of the members are its own.
    lines: Vec<(&'static str, usize)>,
    /// The names that parts refer to by position.
    fields: Vec<&'static str>,
    /// For each of those, how its pair starts.
    pair_starts: Vec<String>,
}

pub struct Member {
    /// `apply`, `trace`, `loop` or `stats`.
    line: &'static str,
    pub name: &'static str,
    forms: Vec<Vec<Part>>,
}

enum Part {
    Text(&'static str),
    Field { index: usize, usual: Option<&'static str> },
    Fixed { index: usize, value: &'static str },
    Optional(Vec<Part>),
}

/// The fields that a line has so far, as escaped text.
#[derive(Default)]
pub struct Found<'a> {
    /// A bit for each of `values`, so that a form that does not fit is undone at once.
    present: u32,
    values: [&'a str; MAX_FIELDS],
}

impl<'a> Found<'a> {
    #[inline]
    pub fn set(&mut self, index: usize, value: &'a str) {
        self.present |= 1 << index;
        self.values[index] = value;
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&'a str> {
        (self.present & 1 << index != 0).then(|| self.values[index])
    }

    /// Whether `value` has one of the member's forms. If so, its fields are added.
    #[inline]
    pub fn take(&mut self, member: &Member, value: &'a str) -> bool {
        let before = self.present;
        member.forms.iter().any(|form| {
            let fits = self.read(form, value).is_some_and(str::is_empty);
            if !fits {
                self.present = before;
            }
            fits
        })
    }

    /// Returns what follows the parts.
    fn read(&mut self, parts: &[Part], mut rest: &'a str) -> Option<&'a str> {
        for part in parts {
            rest = match *part {
                Part::Text(text) => past(text, rest)?,
                Part::Fixed { index, value } => {
                    self.get(index).is_none_or(|known| known == value).then(|| self.set(index, value))?;
                    rest
                }
                Part::Field { index, usual } => match self.get(index) {
                    Some(known) => rest.strip_prefix(known)?,
                    None => {
                        let (value, rest) = rest.split_at(value_length(rest));
                        if Some(value) != usual {
                            self.set(index, value);
                        }
                        rest
                    }
                },
                Part::Optional(ref parts) => {
                    let before = self.present;
                    self.read(parts, rest).unwrap_or_else(|| {
                        self.present = before;
                        rest
                    })
                }
            };
        }
        Some(rest)
    }

    #[inline]
    pub fn write(&self, pairs: &mut Pairs<'_>) {
        let (starts, mut left) = (&FORMS.pair_starts, self.present);
        while left != 0 {
            let index = left.trailing_zeros() as usize;
            pairs.text_after(&starts[index], self.values[index]);
            left &= left - 1;
        }
    }
}

/// What follows `literal` in `text`. Most forms and optional parts do not fit, which their ends show without a call.
#[inline(always)]
fn past<'a>(literal: &str, text: &'a str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(literal.len())?;
    let (start, literal) = (start.as_bytes(), literal.as_bytes());
    let same_ends = start.first() == literal.first() && start.last() == literal.last();
    (same_ends && (literal.len() <= 2 || start == literal)).then_some(rest)
}

#[inline(always)]
fn value_length(text: &str) -> usize {
    let is_end = |block: u8x16| {
        b" \\\";>]".iter().fold(u8x16::splat(0), |found, &end| found | block.simd_eq(u8x16::splat(end)))
    };
    text::find_where(text.as_bytes(), 0, is_end).unwrap_or(text.len())
}

impl Member {
    /// Its value, if the fields that `get` gives fill one of its forms.
    pub fn rebuild<'a>(&self, get: &impl Fn(&str) -> Option<&'a str>) -> Option<String> {
        self.forms.iter().find_map(|form| fill(form, get))
    }
}

fn fill<'a>(parts: &[Part], get: &impl Fn(&str) -> Option<&'a str>) -> Option<String> {
    let mut text = String::new();
    for part in parts {
        match *part {
            Part::Text(literal) => text += literal,
            Part::Field { index, usual } => text += get(FORMS.fields[index]).or(usual)?,
            Part::Fixed { index, value } => (get(FORMS.fields[index])? == value).then_some(())?,
            Part::Optional(ref parts) => text.extend(fill(parts, get)),
        }
    }
    Some(text)
}

impl Forms {
    fn new() -> Self {
        let mut forms = Self {
            members: Vec::new(),
            lines: Vec::new(),
            fields: RECORD_FIELDS.into(),
            pair_starts: Vec::new(),
        };
        for [line, name, mut form] in catalogue::rows(include_str!("forms.tsv")) {
            let parts = forms.parse(&mut form);
            match forms.members.last_mut().filter(|last| (last.line, last.name) == (line, name)) {
                Some(member) => member.forms.push(parts),
                None => forms.members.push(Member { line, name, forms: vec![parts] }),
            }
        }
        assert!(forms.fields.len() <= MAX_FIELDS, "forms.tsv names too many fields");
        forms.pair_starts = forms.fields.iter().map(|name| format!(" {name}=")).collect();
        for members in forms.members.chunk_by(|a, b| a.line == b.line) {
            forms.lines.push((members[0].line, members.len()));
        }
        forms
    }

    /// The members of one kind of line.
    #[inline]
    pub fn of_line(&self, line: &str) -> &[Member] {
        let mut rest = &self.members[..];
        for &(name, count) in &self.lines {
            let members;
            (members, rest) = rest.split_at(count);
            if name == line {
                return members;
            }
        }
        rest
    }

    /// Reads up to the end, or to the end of an optional part.
    fn parse(&mut self, rest: &mut &'static str) -> Vec<Part> {
        let mut parts = Vec::new();
        loop {
            let (text, from_mark) = rest.split_at(rest.find(['$', '(', ')']).unwrap_or(rest.len()));
            parts.extend((!text.is_empty()).then_some(Part::Text(text)));
            *rest = from_mark.get(1..).unwrap_or_default();
            parts.push(match from_mark.bytes().next() {
                Some(b'(') => Part::Optional(self.parse(rest)),
                Some(b'$') => {
                    let (field, after) = rest[1..].split_once('}').expect("a field ends with a brace");
                    *rest = after;
                    match (field.split_once('='), field.split_once('|')) {
                        (Some((name, value)), _) => Part::Fixed { index: self.index_of(name), value },
                        (_, Some((name, usual))) => {
                            Part::Field { index: self.index_of(name), usual: Some(usual) }
                        }
                        _ => Part::Field { index: self.index_of(field), usual: None },
                    }
                }
                _ => return parts,
            });
        }
    }

    fn index_of(&mut self, name: &'static str) -> usize {
        self.fields.iter().position(|known| *known == name).unwrap_or_else(|| {
            self.fields.push(name);
            self.fields.len() - 1
        })
    }
}
