//! A text that has to be seen whole: a message, or what a log store exports. It may be a JSON list, a store's
//! answer, or CSV, and may have its newest line first.

mod buffer;
mod documents;
mod order;
mod split;
mod table;
mod times;

use std::ops::Range;

use bytes::Bytes;

use super::envelope::{Envelope, Expected, Opener};
use crate::etcd::time::Calendar;
use crate::record::Entry;
pub use buffer::{ExportBuffer, MAX_EXPORT_BYTES};
use order::Order;
use split::Splitter;

/// Limit: Smallest average size of an entry in an export. An export with more entries than that allows is read as
/// lines.
///
/// An entry takes about this much memory beside its text.
const MIN_ENTRY_BYTES: usize = 24;

/// Limit: Bytes unpacked from CloudWatch's Base64 documents in one message. Further documents are passed on as they
/// are. In a file, the limit on an export applies.
///
/// They are unpacked after the source has accounted for the message's memory.
const MAX_UNPACKED_MESSAGE_BYTES: usize = 16 << 20;

/// How a text arrived.
#[derive(Clone, Copy)]
pub enum Delivery {
    File,
    /// The tracker merges the members of messages by itself, so lines that are oldest first stay as they stand.
    Message,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Lines,
    /// A JSON array.
    List,
    /// JSON objects that each hold many entries.
    Documents,
    /// With its delimiter.
    Csv(u8),
}

impl Layout {
    pub fn of(head: &[u8]) -> Self {
        if documents::starts(head) {
            Self::Documents
        } else if Splitter::new(head).is_in_list() {
            Self::List
        } else {
            table::delimiter(head).map_or(Self::Lines, Self::Csv)
        }
    }
}

/// Whether a file that starts so is a JSON export, one line of which may hold any number of records.
pub fn is_json_export(head: &[u8]) -> bool {
    matches!(Layout::of(without_bom(head)), Layout::List | Layout::Documents)
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// An entry, with its place in the text.
#[derive(Default)]
pub struct Placed {
    pub entry: Entry,
    pub offset: usize,
    /// How many lines come before it.
    pub lines_before: u64,
    /// What it was made from, if that is not its line.
    pub raw: Option<Bytes>,
}

/// The entries of a text, oldest first.
pub struct Entries {
    text: Bytes,
    pub layout: Layout,
    source: Source,
}

enum Source {
    /// In order as they stand, so they are cut off one by one. With the offset and the lines up to the last.
    Split(Splitter, usize, u64),
    Listed(std::vec::IntoIter<Placed>),
}

impl Entries {
    pub fn of_text(text: Bytes, calendar: &Calendar, kept_labels: &[String], delivery: Delivery) -> Self {
        let text = text.slice(text.len() - without_bom(&text).len()..);
        let layout = Layout::of(&text);
        let splitter =
            if layout == Layout::Documents { Splitter::of_objects() } else { Splitter::new(&text) };
        let whole = if layout == Layout::Lines { Splitter::of_whole_values(&text) } else { splitter.clone() };
        let split = || whole.clone().entries(&text);
        let has_documents = layout == Layout::Documents
            || layout == Layout::List && split().next().is_some_and(|first| documents::starts(&text[first]));
        let (max_unpacked, is_sorted) = match delivery {
            Delivery::File => (MAX_EXPORT_BYTES, true),
            Delivery::Message => (MAX_UNPACKED_MESSAGE_BYTES, false),
        };
        let is_newest_first = || {
            split().nth(1).is_some()
                && Order::of(split().map(|entry| &text[entry]), calendar).is_newest_first()
        };
        let room = text.len() / MIN_ENTRY_BYTES + 1024;
        let listed = match layout {
            Layout::Csv(delimiter) => table::rows(&text, delimiter, room),
            _ if has_documents => {
                documents::entries(&text, split(), calendar, kept_labels, room, max_unpacked)
            }
            _ if is_sorted || is_newest_first() => {
                let all: Vec<Placed> = split().take(room).map(|entry| placed(&text, entry)).collect();
                Some(all).filter(|all| all.len() < room)
            }
            _ => None,
        };
        let source = match listed {
            Some(mut listed) => {
                number_lines(&text, &mut listed);
                order::sort(&mut listed, calendar);
                Source::Listed(listed.into_iter())
            }
            None => Source::Split(splitter, 0, 0),
        };
        Self { text, layout, source }
    }

    /// A protocol lists them stream by stream, so they are put in order of time.
    pub fn of_list(entries: Vec<Entry>) -> Self {
        let mut listed: Vec<Placed> =
            entries.into_iter().map(|entry| Placed { entry, ..Placed::default() }).collect();
        listed.sort_by_key(|placed| placed.entry.time);
        Self { text: Bytes::new(), layout: Layout::List, source: Source::Listed(listed.into_iter()) }
    }

    /// Calls `take` with the next entry, if there is one. Lines are counted only if `counts_lines`.
    #[inline]
    pub fn next(&mut self, counts_lines: bool, take: impl FnOnce(EntryRef<'_>)) -> bool {
        match &mut self.source {
            Source::Split(splitter, offset, lines_before) => {
                let Some(range) = splitter.next(&self.text) else { return false };
                if counts_lines {
                    *lines_before += count_lines(&self.text[*offset..range.start]);
                }
                *offset = range.start;
                let line = &self.text[range];
                take(EntryRef {
                    stored: None,
                    line,
                    raw: line,
                    offset: *offset,
                    lines_before: *lines_before,
                });
            }
            Source::Listed(listed) => {
                let Some(Placed { entry, offset, lines_before, raw }) = listed.next() else { return false };
                let raw = raw.as_deref().unwrap_or(&entry.line);
                take(EntryRef { stored: Some(&entry), line: &entry.line, raw, offset, lines_before });
            }
        }
        true
    }
}

/// A view of the next of some [`Entries`].
#[derive(Clone, Copy)]
pub struct EntryRef<'a> {
    stored: Option<&'a Entry>,
    pub line: &'a [u8],
    pub raw: &'a [u8],
    pub offset: usize,
    pub lines_before: u64,
}

impl<'a> EntryRef<'a> {
    pub fn stored_labels(&self) -> &'a [(String, String)] {
        self.stored.map_or(&[], |entry| &entry.labels)
    }

    /// The store's metadata for the entry.
    #[inline]
    pub fn envelope(&self) -> Envelope<'a> {
        let mut envelope = Envelope::default();
        if let Some(Entry { labels, time, .. }) = self.stored {
            envelope.time = time.map(|time| (time, crate::record::Clock::Shipper));
            envelope.add_labels(labels.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        }
        envelope
    }
}

fn placed(text: &Bytes, range: Range<usize>) -> Placed {
    let entry = Entry { line: text.slice(range.clone()), ..Entry::default() };
    Placed { entry, offset: range.start, ..Placed::default() }
}

fn count_lines(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}

/// Sets each entry's `lines_before`. The entries must still be in the order of the text.
fn number_lines(text: &[u8], listed: &mut [Placed]) {
    let (mut counted_to, mut lines) = (0, 0);
    for placed in listed {
        let offset = placed.offset.clamp(counted_to, text.len());
        lines += count_lines(&text[counted_to..offset]);
        (counted_to, placed.lines_before) = (offset, lines);
    }
}

fn is_envelope(entry: &[u8], expected: Expected, calendar: &Calendar) -> bool {
    let opener = Opener { calendar, expected };
    opener.open(&String::from_utf8_lossy(entry), &Envelope::default(), &mut |_, _, _| {}).is_some()
}
