//! Turns what a source has read into records, in the same way for files, pipes and messages.
//!
//! There is no I/O and no async here. The `parse_etcd` transform drives one [`StreamDecoder`] for each feed, and
//! [`LogReader`] is the simplest example of the same calls. The syntax and meaning of a line belong to [`crate::etcd`].
//!
//! # The path of a line
//!
//! 1. **Detect exports** (`exports`). [`ExportBuffer`] lets an ordinary log straight through. It holds a log store's
//!    export, which must be read whole, split into entries and sorted.
//! 2. **Frame**, in order (`decoder`). [`StreamDecoder::frame`] finds each line's stream (`streams`), removes envelopes
//!    (`envelope`) and wrappers (`wrappers`), and joins the lines of one record. The result is `frames`.
//! 3. **Parse**, in parallel (`parse`). [`parse()`] turns frames into a batch of records. It masks credentials and
//!    computes record ids. etcdship's own records are read back by `own_record`.
//! 4. **Add context**, in order. [`StreamDecoder::add_context`] adds what depends on earlier lines: the member's
//!    identity, the leader, and a missing time, zone or year (`context`; `relayed` for etcdship's own records).
//!
//! # Terms
//!
//! | Term | Meaning |
//! |---|---|
//! | feed | One ordered sequence of input from a source, such as a file with its rotations, or a Kafka partition |
//! | stream | One log in a feed. A file's feed has only its own; a feed of messages has any number, found by name |
//! | sender | A member that wrappers name within one stream, as `kubectl logs --prefix` does |
//! | wrapper | Anything around etcd's line, such as a CRI or syslog prefix |
//! | envelope | A wrapper that is a shipper's JSON object. The `Envelope` type collects the metadata of all wrappers |
//! | frame | The text of one record, with the metadata of its wrappers |
//! | relayed record | A record that an earlier etcdship wrote |
//!
//! # Invariants
//!
//! - Parsing depends only on the frames and the options. Its results must reach `add_context` in the order in which the
//!   frames were taken.
//! - A line that cannot be read still becomes a record. Only blank lines and the structure of an export give none.
//! - Context can be saved ([`SavedStreams`]), but open records cannot. A position is safe to resume from only while
//!   [`StreamDecoder::is_between_records`] is true.
//! - Frames refer to streams by slot, so streams are evicted only when no frame or open record is outstanding.
//! - Input is untrusted: everything that it can make grow has a limit.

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
