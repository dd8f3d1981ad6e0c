//! The bytes of a push, in protobuf or JSON.
//!
//! ```text
//! PushRequest { 1 streams }      Stream { 1 labels, 2 entries }
//! Entry { 1 { 1 seconds, 2 nanos }, 2 line, 3 metadata { 1 name, 2 value } }
//! ```

use std::cell::RefCell;

use super::labels::{MAX_VALUE_BYTES, Streams};
use super::metadata::MetadataWriter;
use super::{Compression, Stamp};
use crate::codecs::json::write_string;
use crate::codecs::{Codec, Format, RecordWriter};
use crate::delivery::{Encoded, Entry, Item};
use crate::record::{Batch, Record, Timestamp, text};
use crate::sinks::protobuf::{Field, write_varint};
use crate::sinks::template::Template;
use crate::web::Body;

pub struct EntryEncoder<'a> {
    pub streams: &'a Streams,
    pub codec: &'a Codec,
    pub metadata: &'a [(String, Template)],
    pub stamp: Stamp,
    pub json: bool,
}

impl EntryEncoder<'_> {
    pub fn encode(&self, batch: &Batch, out: &mut Encoded) {
        let (lines, mut streams) = (self.codec.writer(batch), self.streams.of_batch(&mut out.groups));
        let mut scratch = (Vec::new(), String::new());
        let mut metadata = MetadataWriter::new(self.metadata);
        for (index, record) in batch.iter().enumerate() {
            let time = match self.stamp {
                // A first line that was stamped with the present would make Loki refuse an old log as too far behind.
                Stamp::Event => record.fields.sort_time.unwrap_or(record.fields.timestamp),
                // Distinct times keep the records in order when they are read back.
                Stamp::Now => Timestamp::from_micros(out.received.micros() + index as i64),
            };
            let mut item = Item { group: streams.index(record), time, ..Item::default() };
            if self.json {
                self.write_json(record, &lines, &mut item, &mut scratch, &mut out.bytes);
            } else {
                self.write_protobuf(record, &lines, &mut metadata, &mut item, &mut out.bytes);
            }
            out.items.push(item);
        }
    }

    /// Loki keeps only one of equal entries. A compact line has no id, so its number in its file goes into the
    /// nanoseconds, which no record has. That also keeps the order among lines of one time.
    #[inline]
    fn nanos(&self, record: Record<'_>) -> u64 {
        if self.codec.format == Format::Compact { record.fields.log_line % 1000 } else { 0 }
    }

    #[inline]
    fn write_protobuf(
        &self,
        record: Record<'_>,
        lines: &RecordWriter<'_>,
        metadata: &mut MetadataWriter<'_>,
        item: &mut Item,
        out: &mut Vec<u8>,
    ) {
        let (start, micros) = (out.len(), item.time.micros() as u64);
        let entry = Field::<4>::open(2, out);
        let time = Field::<1>::open(1, out);
        out.push(1 << 3);
        write_varint(micros / 1_000_000, out);
        out.push(2 << 3);
        write_varint(micros % 1_000_000 * 1000 + self.nanos(record), out);
        time.close(out);
        let line = Field::<4>::open(2, out);
        lines.write(record, out);
        item.record_bytes = out.len() - line.content;
        line.close(out);
        metadata.write(record, out);
        entry.close(out);
        item.bytes = start..out.len();
    }

    fn write_json(
        &self,
        record: Record<'_>,
        lines: &RecordWriter<'_>,
        item: &mut Item,
        (value, escaped): &mut (Vec<u8>, String),
        out: &mut Vec<u8>,
    ) {
        let start = out.len();
        value.clear();
        lines.write(record, value);
        item.record_bytes = value.len();
        escaped.clear();
        text::escape_into(&String::from_utf8_lossy(value), escaped);
        let nanos = i128::from(item.time.micros()) * 1000 + i128::from(self.nanos(record));
        for piece in ["[\"", itoa::Buffer::new().format(nanos), "\",\"", escaped, "\",{"] {
            out.extend_from_slice(piece.as_bytes());
        }
        for (name, template) in self.metadata {
            value.clear();
            if template.write(record, MAX_VALUE_BYTES, value) > 0 {
                write_string(name, out);
                out.push(b':');
                write_string(&String::from_utf8_lossy(value), out);
                out.push(b',');
            }
        }
        out.pop_if(|last| *last == b',');
        out.extend_from_slice(b"}],");
        item.bytes = start..out.len();
    }
}

/// A push of entries that are all of one stream.
pub fn push(labels: &str, entries: &[Entry<'_>], compression: Compression) -> Body {
    let json = || Body::list(format!("{{\"streams\":[{{\"stream\":{labels},\"values\":["), entries, "]}]}");
    match compression {
        Compression::Snappy => protobuf_push(labels, entries),
        Compression::Gzip => json().gzip(),
        Compression::None => json(),
    }
}

/// A push without streams.
pub fn empty_push(compression: Compression) -> Body {
    // Snappy's form of nothing is its length.
    Body::single(if compression == Compression::Snappy { "\0" } else { "{\"streams\":[]}" }.into())
}

fn protobuf_push(labels: &str, entries: &[Entry<'_>]) -> Body {
    let mut head = Vec::with_capacity(labels.len() + 16);
    let stream = Field::<5>::open(1, &mut head);
    let field = Field::<3>::open(1, &mut head);
    head.extend_from_slice(labels.as_bytes());
    field.close(&mut head);
    let length = head.len() + entries.iter().map(|entry| entry.item.bytes.len()).sum::<usize>();
    stream.close_at(length, &mut head);

    let mut body = Vec::with_capacity(length / 4);
    write_varint(length as u64, &mut body);
    let pieces = [&*head].into_iter().chain(entries.iter().map(Entry::bytes));
    SNAPPY.with_borrow_mut(|snappy| snappy.compress(pieces, &mut body));
    Body::single(body.into())
}

/// Snappy compresses this much at a time and never refers further back, so the blocks of a body can
/// be compressed apart, while they are in the cache, and joined.
const SNAPPY_BLOCK: usize = 1 << 16;

thread_local! {
    static SNAPPY: RefCell<Snappy> = RefCell::new(Snappy {
        encoder: snap::raw::Encoder::new(),
        block: Vec::new(),
        compressed_block: vec![0; snap::raw::max_compress_len(SNAPPY_BLOCK)],
    });
}

struct Snappy {
    encoder: snap::raw::Encoder,
    block: Vec<u8>,
    compressed_block: Vec<u8>,
}

impl Snappy {
    fn compress<'a>(&mut self, pieces: impl Iterator<Item = &'a [u8]>, out: &mut Vec<u8>) {
        for mut rest in pieces {
            while let Some((filling, after)) = rest.split_at_checked(SNAPPY_BLOCK - self.block.len()) {
                self.block.extend_from_slice(filling);
                self.compress_block(out);
                rest = after;
            }
            self.block.extend_from_slice(rest);
        }
        self.compress_block(out);
    }

    fn compress_block(&mut self, out: &mut Vec<u8>) {
        let length = self
            .encoder
            .compress(&self.block, &mut self.compressed_block)
            .expect("there is room for a block");
        // Each block starts with its own length, which the body has stated for all.
        let stated_length = self.compressed_block.iter().take_while(|&&byte| byte >= 0x80).count() + 1;
        out.extend_from_slice(&self.compressed_block[stated_length..length]);
        self.block.clear();
    }
}
