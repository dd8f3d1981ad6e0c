//! Records to bytes. A codec does not know where the bytes go.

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
    /// name=value pairs
    Logfmt,
    /// The lines as they were read, with credentials masked
    Raw,
}

/// A format, with what it needs to know of its reader.
#[derive(Clone, Copy, Debug, Default)]
pub struct Codec {
    pub format: Format,
    pub colour: bool,
    /// Whether a terminal will show the bytes, so that even `raw` must not pass control characters.
    pub terminal: bool,
}

impl Codec {
    /// Whether this codec writes anything for `record`. A derived record has no raw form.
    pub fn writes(&self, record: Record<'_>) -> bool {
        self.format != Format::Raw || record.fields.record_type == RecordType::Log
    }

    /// Appends each record of `batch` with a newline, and calls `written` with the length of `out` after each.
    pub fn write_lines(&self, batch: &Batch, out: &mut Vec<u8>, mut written: impl FnMut(usize)) {
        let json = JsonEncoder::new(batch);
        for record in batch.iter() {
            if self.writes(record) {
                let start = out.len();
                match self.format {
                    Format::Json => json.write(record, out),
                    Format::Pretty => pretty::write(record, self.colour, out),
                    Format::Logfmt => logfmt::write(record, out),
                    Format::Raw => out.extend_from_slice(record.raw().as_bytes()),
                }
                if self.terminal && matches!(self.format, Format::Raw | Format::Json) {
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
        if self.format == Format::Json {
            return out.extend(text::printable_json(&written).bytes());
        }
        for piece in written.split_inclusive(['\n', '\t']) {
            let (text, end) = piece.split_at(piece.trim_end_matches(['\n', '\t']).len());
            out.extend(text::printable(text).bytes().chain(end.bytes()));
        }
    }
}
