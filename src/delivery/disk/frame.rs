//! Encodes a batch as one frame of a segment, and decodes it. The parent module describes the format.

use std::borrow::Cow;
use std::io;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3;

use crate::codecs::json::{JsonEncoder, write_string};
use crate::codecs::{RecordContext, RecordDecoder};
use crate::record::{Batch, Origin, RequestLine};

/// Starts every frame, so that the one after a damaged stretch can be found. It is not UTF-8, so no
/// log line can pose as a frame.
pub const MARKER: [u8; 4] = [0xff, b'e', b's', 0xfe];
pub const HEAD_BYTES: usize = 28;
/// The checksum follows the marker, and covers everything after itself.
const CHECKED_FROM: usize = 12;

/// A frame's header.
#[derive(Clone, Copy)]
pub struct Head {
    checksum: u64,
    /// The number of the first record. Records are numbered through the buffer's life, so a gap in the numbers shows
    /// how many are missing.
    pub first: u64,
    pub records: u32,
    pub body_bytes: u32,
}

impl Head {
    pub fn read(bytes: &[u8; HEAD_BYTES]) -> Option<Self> {
        let rest = bytes.strip_prefix(&MARKER)?;
        let (checksum, rest) = rest.split_first_chunk()?;
        let (first, rest) = rest.split_first_chunk()?;
        let (records, rest) = rest.split_first_chunk()?;
        Some(Self {
            checksum: u64::from_le_bytes(*checksum),
            first: u64::from_le_bytes(*first),
            records: u32::from_le_bytes(*records),
            body_bytes: u32::from_le_bytes(*rest.first_chunk()?),
        })
    }

    /// The number after that of the last record.
    pub fn end(&self) -> u64 {
        self.first.saturating_add(self.records.into())
    }

    pub fn matches_checksum(&self, body: &[u8]) -> bool {
        self.checksum == self.checksum_with(body)
    }

    fn checksum_with(&self, body: &[u8]) -> u64 {
        let mut hash = Xxh3::new();
        hash.update(&self.bytes()[CHECKED_FROM..]);
        hash.update(body);
        hash.digest()
    }

    fn bytes(&self) -> Vec<u8> {
        let wide = [self.checksum, self.first].map(u64::to_le_bytes);
        let narrow = [self.records, self.body_bytes].map(u32::to_le_bytes);
        [&MARKER, wide.as_flattened(), narrow.as_flattened()].concat()
    }
}

/// A whole frame, whose first record gets the number `first`.
pub fn encode(batch: &Batch, first: u64) -> io::Result<Vec<u8>> {
    let (json, mut text) = (JsonEncoder::new(batch), Vec::with_capacity(batch.text_bytes() * 4));
    serde_json::to_writer(&mut text, batch.origins())?;
    for record in batch.iter() {
        text.extend_from_slice(b"\n[");
        text.extend_from_slice(itoa::Buffer::new().format(record.origin_index()).as_bytes());
        text.push(b',');
        serde_json::to_writer(&mut text, &record.fields.request.line)?;
        text.push(b',');
        write_string(record.raw(), &mut text);
        text.extend_from_slice(b"]\n");
        json.write(record, &mut text);
    }
    let body = zstd::bulk::compress(&text, 1)?;
    let mut head = Head { checksum: 0, first, records: batch.len() as u32, body_bytes: body.len() as u32 };
    head.checksum = head.checksum_with(&body);
    Ok([head.bytes(), body].concat())
}

/// The records, and the raw lines of any that cannot be read. `None` if none can.
pub fn decode(body: &[u8]) -> Option<(Batch, Vec<String>)> {
    let text = String::from_utf8(zstd::decode_all(body).ok()?).ok()?;
    let (mut lines, mut decoder) = (text.split('\n'), RecordDecoder::default());
    let origins: Vec<Arc<Origin>> = serde_json::from_str(lines.next()?).ok()?;
    let (mut batch, mut unreadable) = (Batch::default(), Vec::new());
    while let Some(beside) = lines.next() {
        let (origin, request_line, raw): (usize, Option<RequestLine>, Cow<'_, str>) =
            serde_json::from_str(beside).ok()?;
        let unwritten = RecordContext {
            origin: Some(origins.get(origin)?),
            raw: &raw,
            request_line,
            ..RecordContext::default()
        };
        if decoder.read(lines.next()?, &unwritten, &mut batch).is_err() {
            unreadable.push(raw.into_owned());
        }
    }
    batch.restore_sort_times();
    Some((batch, unreadable))
}
