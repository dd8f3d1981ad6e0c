//! Puts rows in the order in which they were logged, which is not always the order of Loki's times.

use std::sync::Arc;

use foldhash::HashMap;
use serde::Deserialize;

use super::api::Row;
use crate::record::{Entry, Labels, Timestamp};

/// In microseconds. The search for incidents allows a stream this much lateness.
const MAX_LATENESS: i64 = 30_000_000;

/// The stream, line number and time that a record, or a line in etcd's JSON, states.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Place {
    log_stream: Option<String>,
    log_line: u64,
    #[serde(alias = "ts")]
    timestamp: Option<jiff::Timestamp>,
}

impl Place {
    fn of(row: &Row) -> Self {
        serde_json::from_str(&row.line).unwrap_or_default()
    }
}

/// Whether a page has lines that Loki filed under the time of shipping, long after their own. Members that were
/// shipped one after another then come one after another.
pub fn is_backfill(page: &[Row]) -> bool {
    const SAMPLE: usize = 16;
    let is_late = |row: &Row| {
        Place::of(row).timestamp.is_some_and(|own| row.nanos / 1000 - own.as_microsecond() > MAX_LATENESS)
    };
    page.iter().step_by(page.len().div_ceil(SAMPLE).max(1)).chain(page.last()).any(is_late)
}

/// Sorts records of the same time by their line numbers, as Loki does not keep their order. Raw lines of one stream
/// stay as they are.
pub fn sort_ties(page: &mut [Row]) {
    for tied in page.chunk_by_mut(|a, b| a.nanos == b.nanos).filter(|tied| tied.len() > 1) {
        tied.sort_by_cached_key(|row| {
            let place = Place::of(row);
            (place.log_stream, place.log_line, Arc::clone(&row.labels))
        });
    }
}

/// Files each row under its line's own time, and merges the streams by that. A line that has none, or is a little
/// early, keeps its place in its stream.
pub fn sort_by_own_time(rows: &mut [Row]) {
    let mut last_times = HashMap::<(Option<String>, Labels), Option<i64>>::default();
    for row in rows.iter_mut() {
        let Place { log_stream, timestamp, .. } = Place::of(row);
        let last = last_times.entry((log_stream, Arc::clone(&row.labels))).or_default();
        let is_early = |own: &i64| last.is_some_and(|last| (last - MAX_LATENESS..last).contains(own));
        *last = timestamp.map(|own| own.as_microsecond()).filter(|own| !is_early(own)).or(*last);
        row.nanos = last.map_or(row.nanos, |micros| micros.saturating_mul(1000));
    }
    rows.sort_by_key(|row| row.nanos);
}

pub fn into_entry(Row { nanos, labels, metadata, line }: Row) -> Entry {
    let labels = if metadata.is_empty() { labels } else { labels.iter().cloned().chain(metadata).collect() };
    Entry { labels, time: Some(Timestamp::from_micros(nanos / 1000)), line: line.into() }
}
