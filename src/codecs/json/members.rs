//! Writes a member of each type, unless it is absent. A `key` runs up to the value's first byte.

use std::time::Duration;

use super::pad::Pen;
use crate::record::digits::{self, EIGHT_DIGITS, ZEROS};
use crate::record::{LastDate, MemberId, Record, RecordId, Span, Timestamp, text};

pub struct Members<'a> {
    pub record: Record<'a>,
    /// What the record's spans count in.
    pub text: &'a [u8],
    pub pen: Pen<'a>,
    pub date: &'a mut LastDate,
}

impl Members<'_> {
    /// One of this program's own words, which need no escaping.
    #[inline(always)]
    pub fn word(&mut self, key: &[u8], word: Option<&'static str>) {
        if let Some(word) = word {
            self.pen.word(key, word.as_bytes());
        }
    }

    #[inline(always)]
    pub fn plain(&mut self, key: &[u8], plain: Option<&str>) {
        if let Some(plain) = plain {
            self.pen.enclosed(key, text::escape(plain).as_bytes(), b'"');
        }
    }

    #[inline(always)]
    pub fn span(&mut self, key: &[u8], span: Option<Span>) {
        if let Some(span) = span {
            self.pen.text(key, &self.text[span.range().start..], span.length(), b'"');
        }
    }

    #[inline(always)]
    pub fn object(&mut self, key: &[u8], members: Option<Span>) {
        if let Some(members) = members {
            self.pen.enclosed(key, &self.text[members.range()], b'}');
        }
    }

    #[inline(always)]
    pub fn time(&mut self, key: &[u8], time: Option<Timestamp>) {
        if let Some(time) = time {
            self.pen.piece(
                key,
                #[inline(always)]
                |room| {
                    let (text, after) = room.split_first_chunk_mut().expect("a time is short");
                    self.date.write_rfc3339(time, text);
                    after[0] = b'"';
                    text.len() + 1
                },
            );
        }
    }

    #[inline(always)]
    pub fn record_id(&mut self, key: &[u8], id: Option<RecordId>) {
        if let Some(id) = id {
            self.pen.piece(
                key,
                #[inline(always)]
                |room| {
                    room[..32].copy_from_slice(id.hex().as_flattened());
                    room[32] = b'"';
                    33
                },
            );
        }
    }

    #[inline(always)]
    pub fn member_id(&mut self, key: &[u8], id: Option<MemberId>) {
        if let Some(id) = id {
            self.pen.piece(
                key,
                #[inline(always)]
                |room| {
                    let zero_digits = id.get().leading_zeros() as usize / 4;
                    room[..16].copy_from_slice(&digits::hex(id.get() << (4 * zero_digits)));
                    room[16 - zero_digits] = b'"';
                    17 - zero_digits
                },
            );
        }
    }

    #[inline(always)]
    pub fn integer(&mut self, key: &[u8], integer: Option<u64>) {
        if let Some(integer) = integer {
            self.pen.piece(
                key,
                #[inline(always)]
                |room| put_integer(integer, room),
            );
        }
    }

    /// Always with a fraction, so that a store that guesses types does not settle on an integer.
    #[inline(always)]
    pub fn millis(&mut self, key: &[u8], duration: Option<Duration>) {
        let Some(duration) = duration else { return };
        let nanos = duration.subsec_nanos();
        self.integer(key, Some(duration.as_secs().saturating_mul(1000) + u64::from(nanos / 1_000_000)));
        self.pen.piece(
            b".",
            #[inline(always)]
            |room| {
                let fraction = digits::eight(nanos % 1_000_000) >> 16;
                room[..8].copy_from_slice(&(fraction | ZEROS).to_le_bytes());
                (fraction | 1).ilog2() as usize / 8 + 1
            },
        );
    }
}

/// Puts the digits at the start of `room`, and returns how many they are.
#[inline(always)]
fn put_integer(integer: u64, room: &mut [u8]) -> usize {
    if integer < 10 {
        room[0] = b'0' + integer as u8;
        return 1;
    }
    if integer >= EIGHT_DIGITS {
        return put_long_integer(integer, room);
    }
    let digits = digits::eight(integer as u32);
    let zeros = digits.trailing_zeros() as usize / 8;
    room[..8].copy_from_slice(&((digits | ZEROS) >> (8 * zeros)).to_le_bytes());
    8 - zeros
}

#[cold]
fn put_long_integer(integer: u64, room: &mut [u8]) -> usize {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(integer).as_bytes();
    room[..digits.len()].copy_from_slice(digits);
    digits.len()
}
