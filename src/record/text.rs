//! Conversions between plain text and the escaped form in which records keep it.
//!
//! The escaped form is the inside of a JSON string with only the escapes that JSON demands, so
//! that equal texts have equal bytes.

use std::borrow::Cow;

use wide::{i8x16, u8x16};

/// The first quote, backslash or control character at or after `from`.
#[inline(always)]
pub fn find_special(bytes: &[u8], from: usize) -> Option<usize> {
    find_where(bytes, from, is_special)
}

/// The first byte at or after `from` that passes `test`, which is given sixteen at a time.
/// Unlike `memchr` it is inlined, which matters for stretches as short as the fields of a line.
#[inline(always)]
pub fn find_where(bytes: &[u8], from: usize, test: impl Fn(u8x16) -> u8x16) -> Option<usize> {
    let mut rest = bytes.get(from..)?;
    while let Some((block, after)) = rest.split_first_chunk() {
        match test(u8x16::from_array(*block)).to_bitmask() {
            0 => rest = after,
            bits => return Some(bytes.len() - rest.len() + bits.trailing_zeros() as usize),
        }
    }
    let bits = match bytes.last_chunk() {
        Some(block) => test(u8x16::from_array(*block)).to_bitmask() >> (16 - rest.len()),
        None => test(padded(rest)).to_bitmask() & ((1 << rest.len()) - 1),
    };
    (bits != 0).then(|| bytes.len() - rest.len() + bits.trailing_zeros() as usize)
}

/// The first quote, backslash or control character, and what follows it.
#[inline(always)]
pub fn from_special(mut rest: &[u8]) -> Option<&[u8]> {
    while let Some((block, after)) = rest.split_first_chunk() {
        match is_special(u8x16::from_array(*block)).to_bitmask() as u16 {
            0 => rest = after,
            bits => return Some(&rest[bits.trailing_zeros() as usize..]),
        }
    }
    // The padding is special too, so the search ends at the text's end.
    let at = is_special(padded(rest)).to_bitmask().trailing_zeros() as usize;
    rest.get(at..).filter(|rest| !rest.is_empty())
}

/// Fewer than sixteen bytes and then zeros, from two reads that overlap.
#[inline]
fn padded(short: &[u8]) -> u8x16 {
    let length = short.len();
    let (low, high) = if let (Some(first), Some(last)) = (short.first_chunk(), short.last_chunk()) {
        (u64::from_le_bytes(*first), u64::from_le_bytes(*last) >> 8 >> (8 * (15 - length)))
    } else if let (Some(first), Some(last)) = (short.first_chunk(), short.last_chunk()) {
        let [first, last] = [first, last].map(|four| u64::from(u32::from_le_bytes(*four)));
        (first | last << (8 * (length - 4)), 0)
    } else {
        (short.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)), 0)
    };
    u8x16::from_array((u128::from(high) << 64 | u128::from(low)).to_le_bytes())
}

#[inline(always)]
pub fn find_byte(bytes: &[u8], from: usize, wanted: u8) -> Option<usize> {
    find_where(bytes, from, |block| block.simd_eq(u8x16::splat(wanted)))
}

/// The last `wanted`, which is expected near the end.
#[inline(always)]
pub fn rfind_byte(bytes: &[u8], wanted: u8) -> Option<usize> {
    let near = bytes.last_chunk().and_then(|block| {
        u8x16::from_array(*block).simd_eq(u8x16::splat(wanted)).to_bitmask().checked_ilog2()
    });
    near.map(|at| bytes.len() - 16 + at as usize).or_else(|| memchr::memrchr(wanted, bytes))
}

#[inline(always)]
pub fn is_between(block: u8x16, low: u8, high: u8) -> u8x16 {
    let above_low = block - u8x16::splat(low);
    above_low.min(u8x16::splat(high - low)).simd_eq(above_low)
}

#[inline(always)]
pub fn is_special(block: u8x16) -> u8x16 {
    // Flipping one bit swaps the quote with the space, which puts it next to the control characters.
    // Flipping the low seven as well makes those the greatest of the signed bytes.
    let flipped = (block ^ u8x16::splat(b'"' ^ b' ' ^ 0x7f)).cast_signed();
    flipped.simd_gt(i8x16::splat(0x7f - 0x21)).cast_unsigned() | block.simd_eq(u8x16::splat(b'\\'))
}

pub fn escape(text: &str) -> Cow<'_, str> {
    if find_special(text.as_bytes(), 0).is_none() {
        return Cow::Borrowed(text);
    }
    let mut out = String::with_capacity(text.len() + 16);
    escape_into(text, &mut out);
    Cow::Owned(out)
}

pub fn escape_into(text: &str, out: &mut String) {
    let mut from = 0;
    while let Some(at) = find_special(text.as_bytes(), from) {
        out.push_str(&text[from..at]);
        match text.as_bytes()[at] {
            b'"' => out.push_str("\\\""),
            b'\\' => out.push_str("\\\\"),
            b'\n' => out.push_str("\\n"),
            b'\r' => out.push_str("\\r"),
            b'\t' => out.push_str("\\t"),
            control => {
                out.push_str(if control < 0x10 { "\\u000" } else { "\\u001" });
                out.push(char::from(b"0123456789abcdef"[usize::from(control & 0xf)]));
            }
        }
        from = at + 1;
    }
    out.push_str(&text[from..]);
}

/// Reverses [`escape`]. An escape that it does not write is left as it stands.
#[inline]
pub fn unescape(escaped: &str) -> Cow<'_, str> {
    match find_byte(escaped.as_bytes(), 0, b'\\') {
        None => Cow::Borrowed(escaped),
        Some(_) => Cow::Owned(unescaped(escaped)),
    }
}

/// A line inside an envelope has an escape every few bytes. So the backslashes of a whole block are found at once, and
/// the stretches between them are copied at a fixed size, which needs no call.
fn unescaped(escaped: &str) -> String {
    const BLOCK: usize = 32;
    let bytes = escaped.as_bytes();
    let (mut out, mut read, mut written) = (vec![0; bytes.len() + BLOCK], 0, 0);
    while let Some(window) = bytes[read..].first_chunk::<{ 2 * BLOCK }>() {
        let mut backslashes = window.as_chunks::<16>().0[..BLOCK / 16].iter().rfold(0, |bits, half| {
            bits << 16 | u64::from(u8x16::from_array(*half).simd_eq(u8x16::splat(b'\\')).to_bitmask())
        });
        let mut at = 0;
        while at < BLOCK {
            let next = (backslashes | 1 << BLOCK).trailing_zeros() as usize;
            out[written..written + BLOCK].copy_from_slice(&window[at..at + BLOCK]);
            (written, at) = (written + next - at, next);
            if next < BLOCK {
                let (character, length) = read_escape(&window[next..]).unwrap_or((b'\\', 1));
                out[written] = character;
                (written, at) = (written + 1, next + length);
                backslashes &= u64::MAX << at;
            }
        }
        read += at;
    }
    while let Some(&byte) = bytes.get(read) {
        let (character, length) = read_escape(&bytes[read..]).unwrap_or((byte, 1));
        out[written] = character;
        (read, written) = (read + length, written + 1);
    }
    out.truncate(written);
    String::from_utf8(out).expect("only ASCII has been replaced, by ASCII")
}

/// The character and the length of the escape that starts `bytes`, if [`escape`] writes it so.
#[inline(always)]
pub fn read_escape(bytes: &[u8]) -> Option<(u8, usize)> {
    match *bytes {
        [b'\\', same @ (b'"' | b'\\'), ..] => Some((same, 2)),
        [b'\\', b'n', ..] => Some((b'\n', 2)),
        [b'\\', b'r', ..] => Some((b'\r', 2)),
        [b'\\', b't', ..] => Some((b'\t', 2)),
        [b'\\', b'u', b'0', b'0', high @ (b'0' | b'1'), low @ (b'0'..=b'9' | b'a'..=b'f'), ..] => {
            let control = (high - b'0') * 16 + if low > b'9' { low - b'a' + 10 } else { low - b'0' };
            (!b"\n\r\t".contains(&control)).then_some((control, 6))
        }
        _ => None,
    }
}

/// Whether `text` is as [`escape`] would have written it.
pub fn is_escaped(text: &str) -> bool {
    let mut from = 0;
    while let Some(at) = find_special(text.as_bytes(), from) {
        let Some((_, length)) = read_escape(&text.as_bytes()[at..]) else { return false };
        from = at + length;
    }
    true
}

/// Where `part` starts, if it is a slice of `whole` rather than equal text elsewhere.
#[inline]
pub fn offset_in(whole: &str, part: &str) -> Option<usize> {
    let offset = part.as_ptr().addr().wrapping_sub(whole.as_ptr().addr());
    (offset <= whole.len() && part.len() <= whole.len() - offset).then_some(offset)
}

/// Text that a terminal will show rather than obey: control and direction-changing characters
/// become visible escapes.
pub fn printable(text: &str) -> Cow<'_, str> {
    with_escapes(text, is_hidden, |character, out| out.extend(character.escape_default()))
}

/// Like [`printable`], for JSON or escaped text, whose meaning and line ends stay as they are.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    let write_escape =
        |character, out: &mut String| out.push_str(&format!("\\u{:04x}", u32::from(character)));
    with_escapes(json, |character| character > '~' && is_hidden(character), write_escape)
}

fn is_hidden(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn with_escapes(
    text: &str,
    hidden: impl Fn(char) -> bool,
    write_escape: impl Fn(char, &mut String),
) -> Cow<'_, str> {
    if find_where(text.as_bytes(), 0, |block| !is_between(block, b' ', b'~')).is_none()
        || !text.contains(&hidden)
    {
        return Cow::Borrowed(text);
    }
    let mut out = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if hidden(character) { write_escape(character, &mut out) } else { out.push(character) }
    }
    Cow::Owned(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaping_agrees_with_serde_json_and_reverses() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet = ['a', ' ', '"', '\\', '\n', '\t', '\u{8}', '\0', '\u{1f}', 'µ', '😀', 'u', '0', 'x'];
        for _ in 0..5000 {
            let text: String = (0..random.usize(..150)).map(|_| random.choice(alphabet).unwrap()).collect();
            let escaped = escape(&text);
            assert_eq!(serde_json::from_str::<String>(&format!("\"{escaped}\"")).unwrap(), text);
            assert_eq!(unescape(&escaped), text);
        }
    }

    #[test]
    fn a_special_byte_is_found_at_any_place_in_text_of_any_length() {
        for (length, byte) in (1..40).flat_map(|length| (0..=255).map(move |byte| (length, byte))) {
            for at in 0..length {
                let mut text = vec![b'a'; length];
                text[at] = byte;
                let wanted = matches!(byte, ..b' ' | b'"' | b'\\').then_some(at);
                assert_eq!(find_special(&text, at / 2), wanted);
                assert_eq!(find_special(&text, at + 1), None);
            }
        }
    }

    #[test]
    fn terminal_commands_become_text() {
        assert_eq!(printable("a\u{1b}[2J\u{9b}\u{202e}µ\n"), r"a\u{1b}[2J\u{9b}\u{202e}µ\n");
    }
}
