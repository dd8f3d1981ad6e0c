//! The fast path: one pass over compact JSON that checks it and finds its members.

use std::ops::Range;

use super::MAX_DEPTH;
use crate::record::text::{find_special, read_escape};

pub struct Member<'a> {
    /// Escaped, without its quotes.
    pub name: &'a str,
    /// As written, with any quotes.
    pub value: &'a str,
    /// From the name's opening quote to the value's end.
    pub range: Range<usize>,
}

/// Visits the members of the object that starts `text`, and returns its length. `read` is 0, or
/// the end of some first members that the caller has read itself.
///
/// Returns `None`, perhaps after some visits, for anything but valid JSON without white space whose
/// strings are escaped as [`crate::record::text`] does it.
#[inline(always)]
pub fn scan<'a>(text: &'a str, read: usize, visit: impl FnMut(Member<'a>)) -> Option<usize> {
    let end = match (read, text.as_bytes().get(read..)?) {
        (0, [b'{', b'}', ..]) => 1,
        (0, [b'{', ..]) | (1.., [b',', ..]) => scan_members(text, read + 1, visit)?,
        (0, _) => return None,
        _ => read,
    };
    (text.as_bytes().get(end) == Some(&b'}')).then_some(end + 1)
}

/// Visits one or more members that start at `at`, and returns where they end.
#[inline(always)]
pub fn scan_members<'a>(text: &'a str, mut at: usize, mut visit: impl FnMut(Member<'a>)) -> Option<usize> {
    let bytes = text.as_bytes();
    loop {
        let value_start = name_end(bytes, at)?;
        let end = match bytes.get(value_start)? {
            b'"' => string_end(bytes, value_start)?,
            _ => value_end(bytes, value_start, 1)?,
        };
        visit(Member {
            name: text.get(at + 1..value_start - 2)?,
            value: text.get(value_start..end)?,
            range: at..end,
        });
        if bytes.get(end) != Some(&b',') {
            return Some(end);
        }
        at = end + 1;
    }
}

/// The string at `at`, with its quotes, if `start` comes just before it. Moves `at` past it.
/// A caller that knows which member comes next saves the search for the name, and matching it.
#[inline(always)]
pub fn expect_string<'a, const N: usize>(text: &'a str, at: &mut usize, start: &[u8; N]) -> Option<&'a str> {
    let (bytes, opening) = (text.as_bytes(), *at + N);
    let is_next = bytes.get(*at..)?.first_chunk() == Some(start) && bytes.get(opening) == Some(&b'"');
    let value = text.get(opening..string_end(bytes, is_next.then_some(opening)?)?)?;
    *at = opening + value.len();
    Some(value)
}

/// The escaped texts of a list of strings that [`scan`] has accepted.
pub fn strings(list: &str) -> impl Iterator<Item = &str> {
    let mut at = if list.starts_with('[') { 1 } else { list.len() };
    std::iter::from_fn(move || {
        let start = Some(at).filter(|&at| list.as_bytes().get(at) == Some(&b'"'))?;
        at = string_end(list.as_bytes(), start)? + 1;
        list.get(start + 1..at - 2)
    })
}

/// Just past the colon.
#[inline(always)]
fn name_end(bytes: &[u8], at: usize) -> Option<usize> {
    if *bytes.get(at)? != b'"' {
        return None;
    }
    let end = string_end(bytes, at)?;
    (*bytes.get(end)? == b':').then_some(end + 1)
}

#[inline(always)]
fn string_end(bytes: &[u8], opening: usize) -> Option<usize> {
    let mut at = opening + 1;
    loop {
        at = find_special(bytes, at)?;
        if bytes[at] == b'"' {
            return Some(at + 1);
        }
        at += read_escape(&bytes[at..])?.1;
    }
}

fn value_end(bytes: &[u8], at: usize, depth: usize) -> Option<usize> {
    match bytes.get(at..)? {
        [b'"', ..] => string_end(bytes, at),
        [b'-' | b'0'..=b'9', ..] => number_end(bytes, at),
        [b'[' | b'{', ..] if depth >= MAX_DEPTH => None,
        [b'[', b']', ..] | [b'{', b'}', ..] => Some(at + 2),
        [opening @ (b'[' | b'{'), ..] => {
            let (is_object, mut at) = (*opening == b'{', at);
            loop {
                at = value_end(bytes, if is_object { name_end(bytes, at + 1)? } else { at + 1 }, depth + 1)?;
                match (bytes.get(at)?, is_object) {
                    (b',', _) => {}
                    (b'}', true) | (b']', false) => return Some(at + 1),
                    _ => return None,
                }
            }
        }
        [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => Some(at + 4),
        [b'f', b'a', b'l', b's', b'e', ..] => Some(at + 5),
        _ => None,
    }
}

fn number_end(bytes: &[u8], at: usize) -> Option<usize> {
    let digits_end = |at: usize| {
        let count = bytes.get(at..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(at + count)
    };
    let start = at + usize::from(bytes[at] == b'-');
    let mut end = if bytes.get(start) == Some(&b'0') { start + 1 } else { digits_end(start)? };
    if bytes.get(end) == Some(&b'.') {
        end = digits_end(end + 1)?;
    }
    if matches!(bytes.get(end), Some(b'e' | b'E')) {
        end = digits_end(end + 1 + usize::from(matches!(bytes.get(end + 1), Some(b'+' | b'-'))))?;
    }
    Some(end)
}
