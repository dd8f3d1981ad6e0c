//! The fast path: one pass over compact JSON that checks it and finds its members.

use std::ops::Range;

use super::MAX_DEPTH;
use crate::record::text::{from_special, read_escape};

pub struct Member<'a> {
    /// Escaped, without its quotes.
    pub name: &'a str,
    /// As written, with any quotes.
    pub value: &'a str,
    /// From the name's opening quote to the value's end.
    pub range: Range<usize>,
}

/// A [`Member`] that has not been cut out of the text, which takes a check at every end.
pub struct Found<'a> {
    pub name: &'a [u8],
    /// The value and the rest of the text.
    pub from_value: &'a [u8],
    pub range: Range<usize>,
}

impl Found<'_> {
    #[inline(always)]
    pub fn value<'a>(&self, text: &'a str) -> &'a str {
        // Unlike a range of two ends, these are inlined.
        let (up_to_end, _) = text.split_at(self.range.end);
        up_to_end.split_at(text.len() - self.from_value.len()).1
    }

    #[inline(always)]
    fn member<'a>(self, text: &'a str) -> Member<'a> {
        let name = &text[self.range.start + 1..][..self.name.len()];
        Member { name, value: self.value(text), range: self.range }
    }
}

/// Visits the members of the object that starts `text`, and returns its length.
///
/// Returns `None`, perhaps after some visits, for anything but valid JSON without white space whose
/// strings are escaped as [`crate::record::text`] does it.
#[inline(always)]
pub fn scan<'a>(text: &'a str, read: usize, mut visit: impl FnMut(Member<'a>)) -> Option<usize> {
    find_in_object(text.as_bytes(), read, |found| visit(found.member(text)))
}

/// Like [`scan`], but skips a nested object for which `known_length` returns a length, as it has been checked before.
#[inline(always)]
pub fn scan_with_known<'a>(
    text: &'a str,
    known_length: impl Fn(&[u8]) -> Option<usize>,
    mut visit: impl FnMut(Member<'a>),
) -> Option<usize> {
    let past = |value: &'a [u8]| match value.starts_with(b"{").then(|| known_length(value)).flatten() {
        Some(length) => value.get(length..),
        None => past_value(value, 1),
    };
    let end = match text.as_bytes() {
        [b'{', b'}', ..] => 1,
        bytes @ [b'{', ..] => walk_members(bytes, 1, past, |found| visit(found.member(text)))?,
        _ => return None,
    };
    (text.as_bytes().get(end) == Some(&b'}')).then_some(end + 1)
}

/// Visits one or more members that start at `at`, and returns where they end.
#[inline(always)]
pub fn scan_members<'a>(text: &'a str, at: usize, mut visit: impl FnMut(Member<'a>)) -> Option<usize> {
    find_members(text.as_bytes(), at, |found| visit(found.member(text)))
}

/// Like [`scan`]. In both, `read` is 0, or the end of some first members that the caller has read itself.
#[inline(always)]
pub fn find_in_object<'a>(bytes: &'a [u8], read: usize, visit: impl FnMut(Found<'a>)) -> Option<usize> {
    let end = match (read, bytes.get(read..)?) {
        (0, [b'{', b'}', ..]) => 1,
        (0, [b'{', ..]) | (1.., [b',', ..]) => find_members(bytes, read + 1, visit)?,
        (0, _) => return None,
        _ => read,
    };
    (bytes.get(end) == Some(&b'}')).then_some(end + 1)
}

/// Like [`scan_members`].
#[inline(always)]
pub fn find_members<'a>(bytes: &'a [u8], at: usize, visit: impl FnMut(Found<'a>)) -> Option<usize> {
    walk_members(bytes, at, |value| past_value(value, 1), visit)
}

/// `past` skips a value that is no string.
#[inline(always)]
fn walk_members<'a>(
    bytes: &'a [u8],
    at: usize,
    past: impl Fn(&'a [u8]) -> Option<&'a [u8]>,
    mut visit: impl FnMut(Found<'a>),
) -> Option<usize> {
    let (mut member, place) = (bytes.get(at..)?, |rest: &[u8]| bytes.len() - rest.len());
    loop {
        let value = past_name(member)?;
        let rest = match value {
            [b'"', inside @ ..] => past_string(inside)?,
            _ => past(value)?,
        };
        visit(Found {
            name: member.get(1..member.len() - value.len() - 2)?,
            from_value: value,
            range: place(member)..place(rest),
        });
        let [b',', next @ ..] = rest else { return Some(place(rest)) };
        member = next;
    }
}

/// The string after `start`, with its quotes, if `rest` starts so. Moves `rest` past it.
/// A caller that knows which member comes next saves the search for the name, and matching it.
#[inline(always)]
pub fn expect_string<'a, const N: usize>(rest: &mut &'a str, start: &[u8; N]) -> Option<&'a str> {
    let (found, [b'"', inside @ ..]) = rest.as_bytes().split_first_chunk()? else { return None };
    let after = past_string((found == start).then_some(inside)?)?;
    let (member, after) = rest.split_at_checked(rest.len() - after.len())?;
    *rest = after;
    member.get(N..)
}

/// The escaped texts of a list of strings that [`scan`] has accepted.
#[inline]
pub fn strings(list: &str) -> impl Iterator<Item = &str> {
    let mut rest = list.strip_prefix('[').unwrap_or_default();
    std::iter::from_fn(move || {
        let inside = rest.strip_prefix('"')?;
        let length = inside.len() - past_string(inside.as_bytes())?.len() - 1;
        rest = inside.get(length + 2..).unwrap_or_default();
        inside.get(..length)
    })
}

/// What follows the colon.
#[inline(always)]
fn past_name(member: &[u8]) -> Option<&[u8]> {
    let [b'"', inside @ ..] = member else { return None };
    let [b':', value @ ..] = past_string(inside)? else { return None };
    Some(value)
}

/// `inside` starts after the opening quote.
#[inline(always)]
pub fn past_string(mut inside: &[u8]) -> Option<&[u8]> {
    loop {
        inside = match from_special(inside)? {
            [b'"', rest @ ..] => return Some(rest),
            [b'\\', b'"', rest @ ..] => rest,
            escape => escape.get(read_escape(escape)?.1..)?,
        };
    }
}

/// What follows the value that starts `value`, and is nested `depth` deep.
pub fn past_value(value: &[u8], depth: usize) -> Option<&[u8]> {
    match value {
        [b'"', inside @ ..] => past_string(inside),
        [b'-', number @ ..] | number @ [b'0'..=b'9', ..] => past_number(number),
        [b'[' | b'{', ..] if depth >= MAX_DEPTH => None,
        [b'[', b']', rest @ ..] | [b'{', b'}', rest @ ..] => Some(rest),
        [opening @ (b'[' | b'{'), inside @ ..] => {
            let (is_object, mut item) = (*opening == b'{', inside);
            loop {
                let rest = match if is_object { past_name(item)? } else { item } {
                    [b'"', inside @ ..] => past_string(inside)?,
                    other => past_value(other, depth + 1)?,
                };
                match (rest, is_object) {
                    ([b',', next @ ..], _) => item = next,
                    ([b'}', rest @ ..], true) | ([b']', rest @ ..], false) => return Some(rest),
                    _ => return None,
                }
            }
        }
        [b't', b'r', b'u', b'e', rest @ ..]
        | [b'n', b'u', b'l', b'l', rest @ ..]
        | [b'f', b'a', b'l', b's', b'e', rest @ ..] => Some(rest),
        _ => None,
    }
}

/// `number` starts after any minus sign.
fn past_number(number: &[u8]) -> Option<&[u8]> {
    let mut rest = number.strip_prefix(b"0").or_else(|| past_digits(number))?;
    if let [b'.', fraction @ ..] = rest {
        rest = past_digits(fraction)?;
    }
    match rest {
        [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] => past_digits(exponent),
        _ => Some(rest),
    }
}

fn past_digits(digits: &[u8]) -> Option<&[u8]> {
    let count = digits.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (count > 0).then(|| &digits[count..])
}
