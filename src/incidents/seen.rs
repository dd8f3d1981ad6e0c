//! Recognises a member's duplicate records, such as those of a sender's retry.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::record::{RecordId, Timestamp};

/// Limit: Latest records of one member among which `incidents` recognises a duplicate. A copy of an older record counts
/// again.
const MAX_RECORDS: usize = 2048;
/// Only this many are saved, as all of them would be most of a checkpoint.
const MAX_SAVED: usize = 16;
/// Limit: Log time within which `incidents` recognises a duplicate record. A copy of an older record counts again.
const MAX_AGE: Duration = Duration::from_secs(600);

/// The latest time seen up to a record, its id, and the request it belonged to.
type Entry = (i64, RecordId, Option<RecordId>);

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Seen(VecDeque<Entry>);

impl Serialize for Seen {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.range(self.0.len().saturating_sub(MAX_SAVED)..))
    }
}

impl Seen {
    /// For a fleet, whose members cannot each have [`MAX_RECORDS`].
    #[inline]
    pub fn keep_at_most(&mut self, records: usize) {
        if self.0.len() > records {
            self.0.drain(..self.0.len() - records);
            self.0.shrink_to(records + 1);
        }
    }

    /// If the record is a duplicate, returns the request id of the original. Otherwise remembers the record.
    #[inline]
    pub fn check(&mut self, id: RecordId, time: Timestamp) -> Option<Option<RecordId>> {
        let latest = match self.0.back().map_or(0, |(latest, ..)| *latest) {
            // An earlier copy has the same time, so a record that is in order costs one comparison.
            latest if latest < time.micros() => time.micros(),
            _ if let request @ Some(_) = self.find(id, time) => return request,
            // Time has started over, as when logs are joined in the wrong order.
            latest if latest > time.plus(2 * MAX_AGE).micros() => {
                self.0.clear();
                time.micros()
            }
            latest => latest,
        };
        let oldest_kept = time.minus(MAX_AGE).micros();
        while self.0.len() >= MAX_RECORDS || self.0.front().is_some_and(|(latest, ..)| *latest < oldest_kept)
        {
            self.0.pop_front();
        }
        self.0.push_back((latest, id, None));
        None
    }

    pub fn find(&self, id: RecordId, time: Timestamp) -> Option<Option<RecordId>> {
        let mut candidates = self.0.iter().rev().take_while(|(latest, ..)| *latest >= time.micros());
        candidates.find(|(_, known, _)| *known == id).map(|(.., request)| *request)
    }

    /// As [`Self::find`], for a line whose own time cannot be used.
    pub fn find_anywhere(&self, id: RecordId) -> Option<Option<RecordId>> {
        self.find(id, Timestamp::default())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn note_request(&mut self, request: RecordId) {
        if let Some((.., noted)) = self.0.back_mut() {
            *noted = Some(request);
        }
    }
}
