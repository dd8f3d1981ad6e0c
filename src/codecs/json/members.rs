//! Writes a member of each kind in the field table, unless it is absent. A `key` runs up to the value's first byte.

use std::collections::BTreeMap;
use std::time::Duration;

use super::staging::StagedWriter;
use crate::record::digits::{self, EIGHT_DIGITS, ZEROS};
use crate::record::{
    LastDate, Level, MemberId, ParseProblem, Peer, RecordId, RecordType, Span, Tags, Timestamp, text,
};

pub struct Members<'a> {
    pub peer: Option<&'a Peer>,
    /// The text that the record's spans index.
    pub text: &'a [u8],
    pub writer: StagedWriter<'a>,
    pub date: &'a mut LastDate,
}

impl Members<'_> {
    /// Writes one of etcdship's own constant strings, which need no escaping.
    #[inline(always)]
    pub fn word(&mut self, key: &[u8], word: Option<&'static str>) {
        if let Some(word) = word {
            self.writer.word(key, word.as_bytes());
        }
    }

    #[inline(always)]
    pub fn level(&mut self, key: &[u8], level: Level) {
        self.word(key, Some(level.name()));
    }

    #[inline(always)]
    pub fn record_type(&mut self, key: &[u8], record_type: RecordType) {
        self.word(key, Some(record_type.name()));
    }

    #[inline(always)]
    pub fn problem(&mut self, key: &[u8], problem: Option<ParseProblem>) {
        self.word(key, problem.map(ParseProblem::name));
    }

    /// `key` includes the value.
    #[inline(always)]
    pub fn flag(&mut self, key: &[u8], flag: bool) {
        if flag {
            self.writer.constant(key);
        }
    }

    #[inline(always)]
    pub fn tags(&mut self, [empty, key]: [&[u8]; 2], tags: Tags) {
        let mut tags = tags.iter();
        let Some(first) = tags.next() else { return self.writer.constant(empty) };
        self.writer.word(key, first.name().as_bytes());
        for tag in tags {
            self.writer.word(b",\"", tag.name().as_bytes());
        }
        self.writer.constant(b"]");
    }

    #[inline(always)]
    pub fn peer_name(&mut self, key: &[u8], (): ()) {
        self.plain(key, self.peer.and_then(|peer| peer.name.as_deref()));
    }

    #[inline(always)]
    pub fn peer_address(&mut self, key: &[u8], own: Option<Span>) {
        self.text(key, own);
        if own.is_none() {
            self.plain(key, self.peer.and_then(|peer| peer.address.as_deref()));
        }
    }

    #[inline(always)]
    fn plain(&mut self, key: &[u8], plain: Option<&str>) {
        if let Some(plain) = plain {
            self.writer.enclosed(key, text::escape(plain).as_bytes(), b'"');
        }
    }

    #[inline(always)]
    pub fn text(&mut self, key: &[u8], span: Option<Span>) {
        if let Some(span) = span {
            self.writer.text(key, &self.text[span.range().start..], span.length(), b'"');
        }
    }

    #[inline(always)]
    pub fn object(&mut self, key: &[u8], members: Option<Span>) {
        if let Some(members) = members {
            self.writer.enclosed(key, &self.text[members.range()], b'}');
        }
    }

    #[inline(always)]
    pub fn time(&mut self, key: &[u8], time: Option<Timestamp>) {
        if let Some(time) = time {
            self.writer.piece(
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
            self.writer.piece(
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
            self.writer.piece(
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
            self.writer.piece(
                key,
                #[inline(always)]
                |room| put_integer(integer, room),
            );
        }
    }

    #[inline(always)]
    pub fn ordinal(&mut self, key: &[u8], ordinal: u64) {
        self.integer(key, Some(ordinal).filter(|&ordinal| ordinal > 0));
    }

    /// Always with a fraction, so that a store that guesses types does not settle on an integer.
    #[inline(always)]
    pub fn millis(&mut self, key: &[u8], duration: Option<Duration>) {
        let Some(duration) = duration else { return };
        let nanos = duration.subsec_nanos();
        self.integer(key, Some(duration.as_secs().saturating_mul(1000) + u64::from(nanos / 1_000_000)));
        self.writer.piece(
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

/// Writes the members that come from an origin.
pub struct OriginMembers(pub Vec<u8>);

impl OriginMembers {
    pub fn plain(&mut self, key: &[u8], plain: Option<&String>) {
        if let Some(plain) = plain {
            self.0.extend_from_slice(key);
            self.0.extend_from_slice(text::escape(plain).as_bytes());
            self.0.push(b'"');
        }
    }

    pub fn member_id(&mut self, key: &[u8], id: Option<&MemberId>) {
        if let Some(id) = id {
            self.0.extend_from_slice(key);
            id.write_hex(&mut self.0);
            self.0.push(b'"');
        }
    }

    pub fn labels(&mut self, key: &[u8], labels: &BTreeMap<String, String>) {
        if !labels.is_empty() {
            self.0.extend_from_slice(key);
            serde_json::to_writer(&mut self.0, labels).expect("a map of strings is JSON");
        }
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
