//! Logs that others have read and pass on: many streams in one input, each line perhaps in an agent's
//! envelope, or made into a record by an earlier etcdship.

mod entries;
mod envelope;
mod lines;
mod records;
mod roll;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Given, Parser};
use crate::record::{Batch, Message};
pub use entries::Entries;
use envelope::{Content, Envelope};
use lines::Lines;
use records::Records;

/// Senders choose the names, so each is cut to this.
const LONGEST_NAME: usize = 512;
/// Lines in one envelope. Any more stay with the last.
const MAX_JOINED_LINES: usize = 10_000;

fn short_name(name: &str) -> &str {
    &name[..name.floor_char_boundary(LONGEST_NAME)]
}

/// What is known of every stream.
#[derive(Default, Serialize, Deserialize)]
pub struct Known {
    lines: Vec<lines::Saved>,
    records: Vec<Vec<records::Saved>>,
}

impl Known {
    pub fn cluster_names(&self) -> BTreeSet<String> {
        let of_records = self.records.iter().flatten().map(|stream| &stream.origin.cluster_name);
        self.lines.iter().map(|stream| &stream.cluster_name).chain(of_records).flatten().cloned().collect()
    }

    /// The streams by the routing key of their last message.
    pub fn by_routing_key(self) -> BTreeMap<Arc<str>, Self> {
        let mut keyed = BTreeMap::<_, Self>::new();
        for stream in self.lines {
            keyed.entry(Arc::clone(&stream.routing_key)).or_default().lines.push(stream);
        }
        for namesakes in self.records {
            if let Some(first) = namesakes.first() {
                keyed.entry(Arc::clone(&first.routing_key)).or_default().records.push(namesakes);
            }
        }
        keyed
    }

    /// For streams that were saved under this key.
    pub fn with_routing_key(mut self, key: &str) -> Self {
        let key = Arc::<str>::from(key);
        self.lines.iter_mut().for_each(|stream| stream.routing_key = Arc::clone(&key));
        self.records.iter_mut().flatten().for_each(|stream| stream.routing_key = Arc::clone(&key));
        self
    }
}

/// Sorts entries into their streams, and gathers their records. Each stream keeps its order.
pub struct Switchboard {
    lines: Lines,
    records: Records,
}

impl Switchboard {
    pub fn new(parser: &Arc<Parser>, given: &Given) -> Self {
        Self {
            lines: Lines::new(Arc::clone(parser), given.clone()),
            records: Records::new(Arc::clone(parser), given.clone()),
        }
    }

    /// Twins are counted within a message, so that one which is sent again gives the same ids.
    pub fn start_message(&mut self, message: &Message) {
        self.lines.start_message(message);
    }

    /// Takes one of the message's [`Entries`].
    pub fn push(&mut self, message: &Message, entry: &[u8]) {
        let entry = match simdutf8::basic::from_utf8(entry) {
            Ok(text) => text.into(),
            // An envelope still names its stream. A bare line is left to the framer, which marks it.
            Err(_) if envelope::may_be(entry) => String::from_utf8_lossy(entry),
            Err(_) => return self.lines.push(message, &Envelope::default(), entry),
        };
        envelope::open(&entry, &mut |envelope, content| {
            let text = match content {
                Content::Record(json) if self.records.push(&message.metadata, &json) => return,
                Content::Record(text) | Content::Lines(text) => text,
            };
            let text = text.strip_suffix('\n').unwrap_or(&text).as_bytes();
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', text).take(MAX_JOINED_LINES - 1).chain([text.len()]) {
                self.lines.push(message, envelope, &text[start..end]);
                start = end + 1;
            }
        });
    }

    /// Whether it is time to [`Self::take`].
    pub fn is_full(&self) -> bool {
        self.lines.is_full() || self.records.is_full() || self.is_crowded()
    }

    /// Whether it is time to [`Self::forget_idle`].
    pub fn is_crowded(&self) -> bool {
        self.lines.is_crowded() || self.records.is_crowded()
    }

    pub fn is_between_records(&self) -> bool {
        self.lines.is_between_records()
    }

    /// Takes a panic, or a line in parts, to be complete.
    pub fn end_open_records(&mut self) {
        self.lines.end_open_records();
    }

    pub fn take(&mut self) -> [Batch; 2] {
        [self.lines.take(), self.records.take()]
    }

    /// Only when all open records have been ended and taken. `seconds` count from any fixed moment.
    pub fn forget_idle(&mut self, seconds: u64) {
        self.lines.forget_idle(seconds);
        self.records.forget_idle(seconds);
    }

    pub fn known(&self) -> Known {
        Known { lines: self.lines.save(), records: self.records.save() }
    }

    pub fn learn(&mut self, known: Known) {
        self.lines.restore(known.lines);
        self.records.restore(known.records);
    }
}
