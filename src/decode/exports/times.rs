//! What an entry shows of its time and its member before it is parsed, which is enough to put it in order.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::quality::FixedState;
use regex::bytes::Regex;

use crate::decode::envelope::{Content, Envelope, Expected, Opener};
use crate::decode::own_record;
use crate::decode::wrappers::{is_bare, strip_prefix};
use crate::etcd::json;
use crate::etcd::time::{Calendar, Written};
use crate::record::{Clock, Entry, Timestamp};

/// A line's time, or its wrapper's, is near its start.
const SEARCHED_BYTES: usize = 256;
/// The start of 2000. A clock that shows less has not been set.
const UNSET_BEFORE_MICROS: i64 = 946_684_800_000_000;

#[derive(Clone, Copy)]
pub struct Times {
    /// The wrapper's, else the line's.
    pub outer: Timestamp,
    /// The line's own, if it is to a fraction of a second.
    pub exact: Option<Timestamp>,
    pub is_from_store: bool,
    pub names_member: bool,
}

impl Times {
    pub fn of(entry: &[u8], calendar: &Calendar) -> Option<Self> {
        unwrap(entry, calendar, |envelope, line, is_record| {
            let own = first_time(line, calendar);
            let is_exact =
                |time: &Timestamp| time.micros() % 1_000_000 != 0 && time.micros() > UNSET_BEFORE_MICROS;
            // A host's name alone is that of a journal or a syslog, which is in order.
            let names_member =
                [envelope.pod, envelope.file, envelope.label].iter().any(|name| !name.is_empty());
            let is_from_store = matches!(envelope.time, Some((_, Clock::Shipper)));
            Some(Self {
                outer: envelope.time.map(|(time, _)| time).or(own)?,
                // The time of a derived record is not that of its place in the stream.
                exact: own
                    .filter(is_exact)
                    .filter(|_| !is_record || line.contains("\"record_type\":\"log\"")),
                is_from_store,
                names_member: is_record || names_member || is_from_store && !envelope.node.is_empty(),
            })
        })
    }

    /// A store's time may be coarse, or be that of a whole batch, so the line's own breaks ties.
    pub fn key(self) -> (Timestamp, Timestamp) {
        (self.outer, self.exact.unwrap_or(self.outer))
    }

    /// A hash of all the names that identify an entry's member.
    pub fn member_of(entry: &Entry, calendar: &Calendar) -> u64 {
        let hasher = FixedState::default();
        let of_line = unwrap(&entry.line, calendar, |envelope, line, is_record| {
            let of_record = |name| json::member(line.get(1..).filter(|_| is_record)?, name);
            Some(
                hasher
                    .hash_one((envelope.names(), ["cluster_name", "node_name", "log_stream"].map(of_record))),
            )
        });
        let mut of_store = Envelope::default();
        of_store.add_labels(entry.labels.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        hasher.hash_one((of_line, of_store.names()))
    }
}

/// Gives `read` what an entry's outermost envelope or prefix says, what is in it, and whether that is a record.
fn unwrap<T>(
    entry: &[u8],
    calendar: &Calendar,
    read: impl Fn(&Envelope<'_>, &str, bool) -> Option<T>,
) -> Option<T> {
    let (text, mut envelope) = (simdutf8::basic::from_utf8(entry).ok()?, Envelope::default());
    if is_bare(text, false) || own_record::is_record(text) {
        return read(&envelope, text, own_record::is_record(text));
    }
    let mut outcome = None;
    let mut take = |envelope: &Envelope<'_>, content: Content<'_>, _| {
        outcome = match content {
            Content::Lines(line, _) => read(envelope, &line, own_record::is_record(&line)),
            Content::Record(json) => read(envelope, json, true),
        };
    };
    if (Opener { calendar, expected: Expected::Envelope }).open(text, &envelope, &mut take).is_some() {
        return outcome;
    }
    let line = strip_prefix(text, calendar, &mut envelope).map_or(text, |(line, _)| line);
    read(&envelope, line, false)
}

fn first_time(text: &str, calendar: &Calendar) -> Option<Timestamp> {
    static TIME: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}[ T][0-9]{2}:").expect("a valid pattern")
    });
    // In a line whose keys are sorted, other times come before its own.
    let named = || text.find("\"ts\":").or_else(|| text.find("\"timestamp\":"));
    let is_usual = !text.starts_with('{') || text.starts_with("{\"timestamp\":");
    let start = if is_usual { 0 } else { named()? };
    let head = &text.as_bytes()[start..text.len().min(start + SEARCHED_BYTES)];
    Some(calendar.resolve(Written::split(&text[start + TIME.find(head)?.start()..])?.0))
}
