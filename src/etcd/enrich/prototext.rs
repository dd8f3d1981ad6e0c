//! Go's protobuf text, read as it stands inside a JSON string, so that keys need not be copied.

use std::borrow::Cow;
use std::fmt::Write;
use std::ops::BitOr;

use wide::u8x16;

use crate::record::text;

#[derive(Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// `name:<` or `name:{`.
    Open(&'a str),
    /// `name:"text"`, with both layers of escapes still in the text.
    Quoted(&'a str, &'a str),
    /// `name:word`.
    Bare(&'a str, &'a str),
}

/// The fields of `text`, at any depth, up to the first that is cut off.
#[inline]
pub fn tokens(text: &str) -> impl Iterator<Item = Token<'_>> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    std::iter::from_fn(
        #[inline(always)]
        move || {
            while matches!(*bytes.get(at)?, b' ' | b'>' | b'}') {
                at += 1;
            }
            let start = at;
            at = text::find_byte(bytes, at, b':')?;
            let name = text.get(start..at)?;
            at += 1;
            match bytes[at..] {
                [b'<' | b'{', ..] => {
                    at += 1;
                    Some(Token::Open(name))
                }
                [b'\\', b'"', ..] => {
                    let (start, end) = (at + 2, closing_quote(bytes, at + 2)?);
                    at = end + 2;
                    Some(Token::Quoted(name, text.get(start..end)?))
                }
                _ => {
                    let start = at;
                    let is_end = |block: u8x16| {
                        [b' ', b'>', b'}']
                            .map(|end| block.simd_eq(u8x16::splat(end)))
                            .into_iter()
                            .fold(u8x16::splat(0), BitOr::bitor)
                    };
                    at = text::find_where(bytes, at, is_end).unwrap_or(bytes.len());
                    Some(Token::Bare(name, &text[start..at]))
                }
            }
        },
    )
}

#[inline]
fn closing_quote(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at = text::find_special(bytes, at)?;
        at += match bytes[at..] {
            [b'\\', b'"', ..] => return Some(at),
            // protobuf's escape of a quote or a backslash, each escaped again for JSON.
            [b'\\', b'\\', b'\\', ..] => 4,
            _ => 2,
        };
    }
}

/// A quoted key in the one spelling that records use, whichever version wrote it.
#[inline]
pub fn quoted_key(quoted: &str) -> Cow<'_, str> {
    if text::find_special(quoted.as_bytes(), 0).is_none() {
        return Cow::Borrowed(quoted);
    }
    Cow::Owned(spell_key(&unquote(&text::unescape(quoted))))
}

/// Like [`quoted_key`], for a key in a trace, which has only JSON's escapes.
#[inline]
pub fn raw_key(escaped: &str) -> Cow<'_, str> {
    match text::unescape(escaped) {
        Cow::Borrowed(plain) => Cow::Borrowed(plain),
        Cow::Owned(plain) => Cow::Owned(spell_key(plain.as_bytes())),
    }
}

fn unquote(quoted: &str) -> Vec<u8> {
    let (mut key, mut rest) = (Vec::with_capacity(quoted.len()), quoted.as_bytes());
    let number = |digits: &[u8], radix| u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
    while let Some(&first) = rest.first() {
        let (byte, length) = match rest {
            [b'\\', b'n', ..] => Some((b'\n', 2)),
            [b'\\', b'r', ..] => Some((b'\r', 2)),
            [b'\\', b't', ..] => Some((b'\t', 2)),
            [b'\\', same @ (b'"' | b'\'' | b'\\'), ..] => Some((*same, 2)),
            [b'\\', b'x', _, _, ..] => number(&rest[2..4], 16).map(|byte| (byte, 4)),
            [b'\\', _, _, _, ..] => number(&rest[1..4], 8).map(|byte| (byte, 4)),
            _ => None,
        }
        .unwrap_or((first, 1));
        key.push(byte);
        rest = &rest[length..];
    }
    key
}

/// Text as it is, and `\x00` for a control character or a byte that is not UTF-8. Escaped for JSON.
fn spell_key(key: &[u8]) -> String {
    let mut spelt = String::with_capacity(key.len() + 8);
    for chunk in key.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                ..' ' => write!(spelt, "\\x{:02x}", character as u8),
                _ => spelt.write_char(character),
            }
            .expect("writing to memory cannot fail");
        }
        chunk.invalid().iter().for_each(|byte| spelt += &format!("\\x{byte:02x}"));
    }
    text::escape(&spelt).into_owned()
}
