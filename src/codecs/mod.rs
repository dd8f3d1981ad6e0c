//! Encodes records as bytes, and decodes etcdship's JSON back into records. A codec does not know where the bytes go.
//!
//! A sink's [`Encoding`] option gives a [`Codec`], which makes a [`RecordWriter`] for each batch. That calls `json`,
//! `compact`, `logfmt` or `pretty`, or copies the raw line. `columns` aligns chosen fields for a person.
//!
//! `decode` reverses `json`: a record that is decoded and encoded again has the same bytes. Both expand the field table
//! in `record/table.rs`. `compact` leaves some fields out, so `compact::expand` rebuilds etcd's line rather than the
//! record. Output for a terminal has its control characters escaped.

pub mod columns;
pub mod compact;
mod decode;
pub mod json;
mod logfmt;
mod pretty;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::options::{Fault, Mention, Name};
use crate::record::{Batch, Record, RecordType, Value, text};
pub use decode::{RecordContext, RecordDecoder};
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
    /// Only these fields, in this order. `pretty` puts them in columns. Default: all.
    #[serde(default)]
    pub only_fields: Vec<String>,
}

impl Encoding {
    /// JSON, unless another is given.
    pub fn codec(&self) -> Codec {
        Codec {
            format: self.codec.unwrap_or_default(),
            only_fields: self.only_fields[..].into(),
            ..Codec::default()
        }
    }

    pub fn check(&self) -> Option<Fault> {
        (self.codec == Some(Format::Raw) && !self.only_fields.is_empty())
            .then(|| Fault::new(&["encoding", "only_fields"], "a raw line has no fields; use another format"))
    }

    pub fn mentions(&self) -> Vec<Mention> {
        let fields = self.only_fields.iter().enumerate();
        fields
            .map(|(index, name)| {
                Name::Field(name.clone()).at(&["encoding", "only_fields", &index.to_string()])
            })
            .collect()
    }
}

/// A format, with what it needs to know of its reader.
#[derive(Clone, Debug, Default)]
pub struct Codec {
    pub format: Format,
    pub colour: bool,
    /// Whether a terminal will show the bytes, so that even `raw` must not pass control characters.
    pub terminal: bool,
    /// The fields that the destination stores separately, which `compact` can leave out.
    pub held: compact::Held,
    /// The terminal's width, to which `pretty` fits its lines.
    pub width: Option<usize>,
    /// Empty for all.
    pub only_fields: Arc<[String]>,
}

/// Writes the records of one batch.
pub struct RecordWriter<'a> {
    codec: &'a Codec,
    json: Option<JsonEncoder>,
}

impl RecordWriter<'_> {
    /// Appends the record, without a line end.
    #[inline]
    pub fn write(&self, record: Record<'_>, out: &mut Vec<u8>) {
        match self.codec.format {
            format if !self.codec.only_fields.is_empty() => {
                write_fields(&self.codec.only_fields, |name| record.get(name), format, out)
            }
            Format::Json => self.json.iter().for_each(|json| json.write(record, out)),
            Format::Compact => compact::write(record, self.codec.held, out),
            Format::Pretty => pretty::write(record, self.codec.colour, self.codec.width, out),
            Format::Logfmt => logfmt::write(record.all(), out),
            Format::Raw => out.extend_from_slice(record.raw().as_bytes()),
        }
    }
}

/// Appends the named fields. For `pretty`, they are the cells of a row that [`columns::Columns`] aligns.
pub fn write_fields<'a>(
    names: &[String],
    get: impl Fn(&str) -> Option<Value<'a>>,
    format: Format,
    out: &mut Vec<u8>,
) {
    let present = names.iter().filter_map(|name| Some((name.as_str(), get(name)?)));
    match format {
        Format::Pretty => {
            let cells = Vec::from_iter(names.iter().map(|name| columns::cell(name, get(name).as_ref())));
            out.extend(cells.join(&columns::SEPARATOR.to_string()).bytes());
        }
        Format::Json => json::write_object(present, out),
        Format::Compact | Format::Logfmt | Format::Raw => logfmt::write(present, out),
    }
}

impl Codec {
    pub fn writer(&self, batch: &Batch) -> RecordWriter<'_> {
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
