//! Whether a member's history is still being compacted.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::A_DAY_AND_MORE;
use crate::record::Timestamp;

/// A compaction's line and the sample that shows it come within this.
const SAME_COMPACTION: Duration = Duration::from_secs(61);
/// Regular compactions count as stopped after this many of their intervals, and at least `SHORTEST_WAIT`.
const MISSED_INTERVALS: u32 = 6;
const SHORTEST_WAIT: Duration = Duration::from_secs(3600);
/// A log must go on for this long after that, as it may have a gap or its member may have been down.
const LOG_GOES_ON: Duration = Duration::from_secs(1800);
/// An etcd that is hardly written to has nothing to compact.
const FEWEST_REVISIONS: u64 = 10_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Compactions {
    /// The last one, or else the first sample.
    pub since: Option<Timestamp>,
    count: u32,
    interval: Duration,
    /// The first line after one was due.
    overdue_line: Option<Timestamp>,
    /// The compacted and the current revision, as of `since`.
    revisions: Option<(u64, u64)>,
    /// How many revisions have been written since, if samples show it.
    pub uncompacted: Option<u64>,
    pub are_missing: bool,
}

impl Compactions {
    pub fn note(&mut self, time: Timestamp) {
        let interval = self.since.map(|since| time.since(since));
        if self.count == 0 || interval > Some(SAME_COMPACTION) {
            (self.count, self.interval) = (self.count.saturating_add(1), interval.unwrap_or_default());
        }
        (self.since, self.overdue_line, self.are_missing) = (Some(time), None, false);
    }

    fn are_regular(&self) -> bool {
        self.count >= 3
    }

    fn is_overdue(&self, now: Timestamp) -> bool {
        let wait = if self.are_regular() {
            SHORTEST_WAIT.max(self.interval * MISSED_INTERVALS)
        } else {
            A_DAY_AND_MORE
        };
        self.since.is_some_and(|since| now.since(since) > wait)
    }

    pub fn note_revisions(&mut self, time: Timestamp, compacted: u64, current: u64) {
        let (before, _) = *self.revisions.get_or_insert((compacted, current));
        if compacted > before {
            self.note(time);
            self.revisions = Some((compacted, current));
        }
        self.since.get_or_insert(time);
        self.uncompacted = self.revisions.map(|(_, then)| current.saturating_sub(then));
        self.are_missing = self.is_overdue(time) && self.uncompacted >= Some(FEWEST_REVISIONS);
    }

    /// For any other line of a member that is not sampled. True if it shows that compactions have stopped.
    #[inline]
    pub fn note_line(&mut self, time: Timestamp) -> bool {
        if self.are_regular() && self.is_overdue(time) {
            self.are_missing = time.since(*self.overdue_line.get_or_insert(time)) >= LOG_GOES_ON;
        }
        self.are_missing
    }
}
