//! Ends the wait for a cluster's backlogs when a live line may show an outage, whose page must not be late.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::record::Timestamp;

/// Limit: Time that a live line which may show an outage waits in `incidents` behind its cluster's backlog. The wait
/// then ends, even if the members that are behind keep sending.
const URGENT_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Urgency {
    /// When the last urgent line arrived, by this machine's clock.
    last_line_at: Option<Timestamp>,
    /// The second of the run in which the oldest waiting urgent line arrived.
    waits_since: Option<u64>,
    /// When the wait was ended, or when an overtaken line last arrived after that.
    ended_wait_at: Option<Timestamp>,
}

impl Urgency {
    /// Notes an urgent line. `waits_from` is the second of the run, or `None` if the line is evaluated at once.
    pub fn note_line(&mut self, now: Timestamp, waits_from: Option<u64>) {
        (self.last_line_at, self.waits_since) = (Some(now), self.waits_since.or(waits_from));
    }

    pub fn note_all_judged(&mut self) {
        self.waits_since = None;
    }

    pub fn end_wait(&mut self, now: Timestamp) {
        (self.waits_since, self.ended_wait_at) = (None, Some(now));
    }

    /// While this holds, no member is waited for.
    pub fn has_ended_wait(&self) -> bool {
        self.ended_wait_at.is_some()
    }

    /// Members are waited for again once none has been behind for `wait`.
    #[inline]
    pub fn expire(&mut self, now: Timestamp, wait: Duration) {
        self.ended_wait_at.take_if(|ended| now.since(*ended) >= wait);
    }

    pub fn pass_second(&mut self, second: u64, now: Timestamp, wait: Duration) {
        self.expire(now, wait);
        let limit = URGENT_WAIT.min(wait).as_secs();
        if self.waits_since.is_some_and(|since| second.saturating_sub(since) >= limit) {
            self.end_wait(now);
        }
    }

    /// Whether an urgent line has arrived within `wait`, and has been evaluated.
    pub fn has_evidence(&self, now: Timestamp, wait: Duration) -> bool {
        self.waits_since.is_none() && self.last_line_at.is_some_and(|last| now.since(last) < wait)
    }
}
