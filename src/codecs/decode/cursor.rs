//! Reads a value of each kind in the field table. `None` means that the typed field cannot hold it.

use std::time::Duration;

use super::words;
use crate::etcd::json;
use crate::etcd::time::Calendar;
use crate::record::{
    LastDate, Level, MemberId, ParseProblem, RecordId, RecordType, Span, Tag, Tags, Timestamp,
};

pub struct Cursor<'a> {
    json: &'a str,
    rest: &'a [u8],
    /// Where `json` is or will be in the record's text.
    offset: usize,
    /// False once a value was read that the encoder would format differently.
    pub is_exact: bool,
    /// Escaped. It has no typed field, as it belongs to the origin.
    pub peer_name: Option<&'a str>,
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub fn new(json: &'a str, offset: usize) -> Self {
        Self { json, rest: json.as_bytes(), offset, is_exact: true, peer_name: None }
    }

    #[inline(always)]
    pub fn position(&self) -> usize {
        self.json.len() - self.rest.len()
    }

    /// Moves past `constant` if it comes next.
    #[inline(always)]
    pub fn skip(&mut self, constant: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(constant.as_bytes()) else { return false };
        self.rest = rest;
        true
    }

    #[inline(always)]
    pub fn skip_value(&mut self) -> Option<()> {
        // An `etcd` object may be as deep as the line that it came from.
        self.rest = match self.rest {
            [b'"', inside @ ..] => json::past_string(inside)?,
            other => json::past_value(other, 0)?,
        };
        Some(())
    }

    /// The span between the first and the last byte of the next value, which must start with `opening`.
    #[inline(always)]
    fn inside(&mut self, opening: u8) -> Option<Span> {
        let start = self.position() + 1;
        (self.rest.first() == Some(&opening)).then_some(())?;
        self.skip_value()?;
        Some(Span::new(self.offset + start, self.position() - 1 - start))
    }

    /// Escaped, without its quotes.
    #[inline(always)]
    fn string(&mut self) -> Option<&'a str> {
        let ([b'"', inside @ ..], start) = (self.rest, self.position() + 1) else { return None };
        self.rest = json::past_string(inside)?;
        self.json.get(start..self.position() - 1)
    }

    #[inline(always)]
    fn digits(&mut self) -> &'a [u8] {
        let digits;
        (digits, self.rest) =
            self.rest.split_at(self.rest.iter().take_while(|it| it.is_ascii_digit()).count());
        digits
    }

    #[inline(always)]
    pub fn text(&mut self) -> Option<Span> {
        self.inside(b'"')
    }

    #[inline(always)]
    pub fn object(&mut self) -> Option<Span> {
        self.inside(b'{')
    }

    #[inline(always)]
    pub fn word(&mut self) -> Option<&'static str> {
        words::find(self.string()?)
    }

    #[inline(always)]
    pub fn integer(&mut self) -> Option<u64> {
        match self.digits() {
            [] | [b'0', _, ..] => None,
            digits => digits
                .iter()
                .try_fold(0u64, |number, digit| number.checked_mul(10)?.checked_add(u64::from(digit - b'0'))),
        }
    }

    #[inline(always)]
    pub fn ordinal(&mut self) -> Option<u64> {
        self.integer().filter(|&ordinal| ordinal > 0)
    }

    #[inline(always)]
    pub fn flag(&mut self) -> Option<bool> {
        self.skip("true").then_some(true)
    }

    #[inline(always)]
    pub fn time(&mut self) -> Option<Timestamp> {
        const SHORTEST: usize = "2026-01-05T10:00:00Z".len();
        let start = self.position();
        let given = self.string().filter(|given| given.len() >= SHORTEST)?;
        let time = Calendar::default().read_json(self.json.get(start..self.position())?)?;
        let mut written = [0; 27];
        LastDate::default().write_rfc3339(time, &mut written);
        self.is_exact &= written == given.as_bytes();
        Some(time)
    }

    /// Read as decimal digits, since a float would lose the nanoseconds of a long duration.
    #[inline(always)]
    pub fn millis(&mut self) -> Option<Duration> {
        let whole = Duration::from_millis(self.integer()?);
        let fraction = if self.skip(".") { self.digits() } else { &[] };
        self.is_exact &= fraction.len() <= 6 && matches!(fraction, [b'0'] | [.., b'1'..=b'9']);
        let digit = |place: usize| fraction.get(place).map_or(0, |digit| u64::from(digit - b'0'));
        whole.checked_add(Duration::from_nanos((0..6).fold(0, |nanos, place| nanos * 10 + digit(place))))
    }

    #[inline(always)]
    pub fn record_id(&mut self) -> Option<RecordId> {
        RecordId::from_hex(self.string()?)
    }

    #[inline(always)]
    pub fn member_id(&mut self) -> Option<MemberId> {
        let hex = self.string()?;
        // A fold has no early exit, so it is done for all bytes at once.
        let is_lower = hex.bytes().fold(true, |all, byte| all & matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        self.is_exact &= is_lower && !hex.starts_with('0');
        MemberId::from_hex(hex)
    }

    #[inline(always)]
    pub fn level(&mut self) -> Option<Level> {
        Level::named(self.string()?)
    }

    /// The tags that this version knows.
    #[inline(always)]
    pub fn tags(&mut self) -> Option<Tags> {
        let (mut tags, mut lowest) = (Tags::default(), 0);
        if self.skip("[]") {
            return Some(tags);
        }
        let mut has_more = self.skip("[");
        while has_more {
            if let Some(tag) = Tag::named(self.string()?) {
                self.is_exact &= tag as usize >= lowest;
                lowest = tag as usize + 1;
                tags |= tag;
            } else {
                self.is_exact = false;
            }
            has_more = self.skip(",");
        }
        self.skip("]").then_some(tags)
    }

    #[inline(always)]
    pub fn record_type(&mut self) -> Option<RecordType> {
        RecordType::named(self.string()?)
    }

    #[inline(always)]
    pub fn problem(&mut self) -> Option<ParseProblem> {
        ParseProblem::named(self.string()?)
    }

    #[inline(always)]
    pub fn peer_name(&mut self) -> Option<()> {
        self.peer_name = Some(self.string()?);
        Some(())
    }

    #[inline(always)]
    pub fn peer_address(&mut self) -> Option<Span> {
        self.text()
    }
}

/// Puts a value at a place of the table.
macro_rules! put {
    ($fields:ident, (), $value:expr) => {
        $value
    };
    ($fields:ident, ($group:ident ? . $member:ident), $value:expr) => {{
        let value = $value;
        $fields.$group.get_or_insert_default().$member = value.into();
    }};
    ($fields:ident, ($($member:ident).+), $value:expr) => {
        $fields.$($member).+ = $value.into()
    };
}

pub(super) use put;
