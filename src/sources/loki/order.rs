//! Puts a page's rows in the order in which they were logged.

use std::sync::Arc;

use serde::Deserialize;

use super::api::Row;
use crate::record::{Entry, Labels, Timestamp};

/// What one of etcdship's records says of its place. Loki does not keep the order among entries of one time.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct RecordPlace {
    log_stream: String,
    #[serde(default)]
    log_line: u64,
}

/// `rows` are in order of time. Among those of one time, raw lines keep Loki's order within each stream.
pub fn into_entries(mut rows: Vec<Row>) -> Vec<Entry> {
    for tied in rows.chunk_by_mut(|a, b| a.nanos == b.nanos).filter(|tied| tied.len() > 1) {
        tied.sort_by_cached_key(|row| {
            (serde_json::from_str::<RecordPlace>(&row.line).ok(), row.labels.clone())
        });
    }
    let entry = |Row { nanos, labels, metadata, line }| {
        let labels: Labels = if metadata.is_empty() {
            Arc::clone(&labels)
        } else {
            labels.iter().cloned().chain(metadata).collect()
        };
        Entry { labels, time: Some(Timestamp::from_micros(nanos / 1000)), line: line.into() }
    };
    rows.into_iter().map(entry).collect()
}
