//! Records to bytes. A codec does not know where the bytes go.

pub mod compact;
mod decode;
pub mod json;
mod logfmt;
mod pretty;
#[cfg(test)]
mod tests;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::record::{Batch, Record, RecordType, text};
pub use decode::{RecordDecoder, Unwritten};
use json::JsonEncoder;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    /// One JSON object a line
    #[default]
    Json,
    /// One aligned line a record, for people
    Pretty,
    /// One short line of name=value pairs that starts with a sentence
    Compact,
    /// Every field as a name=value pair
    Logfmt,
    /// The lines as they were read, with credentials masked
    Raw,
}

/// A sink's option.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Encoding {
    /// `json`, `compact`, `logfmt`, `raw` or `pretty`.
    pub codec: Option<Format>,
}

impl Encoding {
    /// JSON, unless another is given.
    pub fn codec(&self) -> Codec {
        Codec { format: self.codec.unwrap_or_default(), ..Codec::default() }
    }
}

/// A format, with what it needs to know of its reader.
#[derive(Clone, Copy, Debug, Default)]
pub struct Codec {
    pub format: Format,
    pub colour: bool,
    /// Whether a terminal will show the bytes, so that even `raw` must not pass control characters.
    pub terminal: bool,
    /// What `compact` can leave out.
    pub held: compact::Held,
}

/// Writes the records of one batch.
pub struct RecordWriter {
    codec: Codec,
    json: Option<JsonEncoder>,
}

impl RecordWriter {
    /// Appends the record, without a line end.
    #[inline]
    pub fn write(&self, record: Record<'_>, out: &mut Vec<u8>) {
        match self.codec.format {
            Format::Json => self.json.iter().for_each(|json| json.write(record, out)),
            Format::Compact => compact::write(record, self.codec.held, out),
            Format::Pretty => pretty::write(record, self.codec.colour, out),
            Format::Logfmt => logfmt::write(record, out),
            Format::Raw => out.extend_from_slice(record.raw().as_bytes()),
        }
    }
}

impl Codec {
    pub fn writer(self, batch: &Batch) -> RecordWriter {
        RecordWriter { codec: self, json: (self.format == Format::Json).then(|| JsonEncoder::new(batch)) }
    }

    /// Whether this codec writes anything for `record`. A derived record has no raw form.
    pub fn writes(&self, record: Record<'_>) -> bool {
        self.format != Format::Raw || record.fields.record_type == RecordType::Log
    }

    /// Appends each record of `batch` with a newline, and calls `written` with the length of `out` after each.
    pub fn write_lines(&self, batch: &Batch, out: &mut Vec<u8>, mut written: impl FnMut(usize)) {
        let writer = self.writer(batch);
        for record in batch.iter() {
            if self.writes(record) {
                let start = out.len();
                writer.write(record, out);
                if self.terminal && matches!(self.format, Format::Raw | Format::Json | Format::Compact) {
                    self.neutralise(start, out);
                }
                out.push(b'\n');
            }
            written(out.len());
        }
    }

    /// Rewrites the control characters in `out[start..]`, but for line ends and tabs.
    fn neutralise(&self, start: usize, out: &mut Vec<u8>) {
        let written = out.split_off(start);
        let written = String::from_utf8_lossy(&written);
        if self.format != Format::Raw {
            return out.extend(text::printable_json(&written).bytes());
        }
        for piece in written.split_inclusive(['\n', '\t']) {
            let (text, end) = piece.split_at(piece.trim_end_matches(['\n', '\t']).len());
            out.extend(text::printable(text).bytes().chain(end.bytes()));
        }
    }
}
