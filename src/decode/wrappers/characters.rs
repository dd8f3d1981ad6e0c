//! containerd cuts a long line at a byte count, even inside a character.

use std::borrow::Cow;

use memchr::memmem;

/// The start of the character in which the last part of stdout, and of stderr, ended: at most three bytes each.
#[derive(Debug, Default)]
pub struct CutCharacters([Vec<u8>; 2]);

impl CutCharacters {
    /// Moves a cut character from the end of one CRI part to the start of the next.
    pub fn repair<'a>(&mut self, line: &'a [u8]) -> Cow<'a, [u8]> {
        let Some((stream, is_last, content_start)) = header(line) else { return Cow::Borrowed(line) };
        let held = std::mem::take(&mut self.0[stream]);
        let mut repaired = [&line[..content_start], &held, &line[content_start..]].concat();
        let end = repaired.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        if !is_last && str::from_utf8(end).is_err_and(|error| error.error_len().is_none()) {
            self.0[stream] = repaired.split_off(repaired.len() - end.len());
        }
        Cow::Owned(repaired)
    }
}

/// The stream, whether the part is the last, and where its content starts.
fn header(line: &[u8]) -> Option<(usize, bool, usize)> {
    let start = memmem::find(line, b" std")? + " std".len();
    let (stream, flag) = match line[start..] {
        [b'o', b'u', b't', b' ', flag @ (b'F' | b'P'), b' ', ..] => (0, flag),
        [b'e', b'r', b'r', b' ', flag @ (b'F' | b'P'), b' ', ..] => (1, flag),
        _ => return None,
    };
    Some((stream, flag == b'F', start + "out F ".len()))
}
