//! A small buffer in which a record's many short pieces are put together.
//!
//! Appending a piece to a `Vec` takes a capacity check and a call. In a buffer of fixed size, a piece is written in a
//! few fixed-size copies that may run past its end, as the next piece overwrites the excess.

const STAGING_BYTES: usize = 2048;
/// The most that one piece may touch.
const ROOM: usize = 96;
/// A text up to this long is moved as if it were this long.
const SHORT_TEXT: usize = 64;

pub struct StagingBuffer([u8; STAGING_BYTES]);

impl Default for StagingBuffer {
    fn default() -> Self {
        Self([0; STAGING_BYTES])
    }
}

/// Appends to `out` through the staging buffer, whose contents reach `out` at [`StagedWriter::flush`].
pub struct StagedWriter<'a> {
    staging: &'a mut StagingBuffer,
    used: usize,
    out: &'a mut Vec<u8>,
}

impl<'a> StagedWriter<'a> {
    pub fn new(staging: &'a mut StagingBuffer, out: &'a mut Vec<u8>) -> Self {
        Self { staging, used: 0, out }
    }

    #[inline(always)]
    pub fn flush(&mut self) {
        append(&self.staging.0[..self.used], self.out);
        self.used = 0;
    }

    /// Writes `key`, a constant, and then what `write` puts in the room after it, whose length it returns.
    #[inline(always)]
    pub fn piece(&mut self, key: &[u8], write: impl FnOnce(&mut [u8]) -> usize) {
        if self.used > STAGING_BYTES - ROOM {
            std::hint::cold_path();
            self.flush();
        }
        let (start, room) = self.staging.0[self.used..][..ROOM].split_at_mut(key.len());
        start.copy_from_slice(key);
        self.used += key.len() + write(room);
    }

    #[inline(always)]
    pub fn constant(&mut self, bytes: &[u8]) {
        self.piece(bytes, |_| 0);
    }

    /// Writes bytes of any length.
    #[inline(always)]
    pub fn bytes(&mut self, bytes: &[u8]) {
        if let Some(room) = self.staging.0.get_mut(self.used..self.used + bytes.len()) {
            room.copy_from_slice(bytes);
            self.used += bytes.len();
        } else {
            std::hint::cold_path();
            self.flush();
            append(bytes, self.out);
        }
    }

    /// Writes `key`, the first `length` bytes of `source`, and `closing`. It is quickest if `source` goes on.
    #[inline(always)]
    pub fn text(&mut self, key: &[u8], source: &[u8], length: usize, closing: u8) {
        match source.first_chunk::<SHORT_TEXT>() {
            Some(chunk) if length <= SHORT_TEXT => self.piece(key, |room| {
                room[..SHORT_TEXT].copy_from_slice(chunk);
                room[length] = closing;
                length + 1
            }),
            _ => self.enclosed(key, &source[..length], closing),
        }
    }

    /// Writes `key`, a short `word` and a quote.
    #[inline(always)]
    pub fn word(&mut self, key: &[u8], word: &[u8]) {
        match word.len() {
            2..4 => self.piece(key, |room| quoted_by_ends::<2>(word, room)),
            4..8 => self.piece(key, |room| quoted_by_ends::<4>(word, room)),
            8..16 => self.piece(key, |room| quoted_by_ends::<8>(word, room)),
            16..32 => self.piece(key, |room| quoted_by_ends::<16>(word, room)),
            _ => self.enclosed(key, word, b'"'),
        }
    }

    #[inline(always)]
    pub fn enclosed(&mut self, key: &[u8], value: &[u8], closing: u8) {
        self.constant(key);
        self.bytes(value);
        self.constant(&[closing]);
    }
}

/// Copies `N` to `2 * N` bytes in two moves that overlap.
#[inline(always)]
fn quoted_by_ends<const N: usize>(word: &[u8], room: &mut [u8]) -> usize {
    let length = word.len();
    room[..N].copy_from_slice(&word[..N]);
    room[length - N..][..N].copy_from_slice(&word[length - N..][..N]);
    room[length] = b'"';
    length + 1
}

#[inline(never)]
fn append(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(bytes);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_of_any_length_arrive_whole_and_in_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let source: Vec<u8> = (0..2 * STAGING_BYTES).map(|_| random.u8(..)).collect();
        let (mut staging, mut out, mut wanted) = (StagingBuffer::default(), Vec::new(), Vec::new());
        let mut writer = StagedWriter::new(&mut staging, &mut out);
        for _ in 0..5000 {
            let longest = source.len() >> random.usize(..10);
            let rest = &source[source.len() - random.usize(..=longest)..];
            let length = random.usize(..=rest.len());
            writer.text(b"text", rest, length, b'}');
            writer.word(b"word", &rest[..length]);
            wanted.extend([b"text", &rest[..length], b"}word", &rest[..length], b"\""].concat());
        }
        writer.flush();
        assert!(out == wanted);
    }
}
