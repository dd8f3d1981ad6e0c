//! From what a source has read to records, in the same way for files, pipes and messages.
//!
//! There are three steps. [`StreamDecoder`] frames its input in order: it takes off envelopes and wrappers, finds each
//! line's stream, and joins the lines of one record. [`parse`] turns those frames into a batch; it is pure, so
//! batches are parsed in parallel. [`StreamDecoder::add_context`] then adds what only earlier lines can tell, in
//! order again. There is no I/O here.

mod context;
mod decoder;
mod envelope;
mod exports;
mod frames;
mod large_origin;
pub mod own_record;
mod parse;
mod reader;
mod relayed;
mod stream_table;
mod streams;
#[cfg(test)]
mod tests;
mod wrappers;

use crate::record::MAX_NAME_BYTES;
pub use context::StreamDefaults;
pub use decoder::{Input, StreamDecoder};
pub use envelope::labels::MAX_NAMES as MAX_LABEL_NAMES;
pub use exports::{ExportBuffer, MAX_EXPORT_BYTES, is_json_export};
pub use parse::{Parsed, parse};
pub use reader::LogReader;
pub use streams::SavedStreams;

fn short_name(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}
