//! Distinguishes a stream's backlog from a sender whose clock is behind.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::record::{MAX_LIVE_AGE, Timestamp};

/// Lines that are equally old on arrival for this long are live, from a slow clock. A backlog's lines get younger.
const STEADY_AFTER: Duration = Duration::from_secs(30);
/// How much a sender's batching makes their age vary.
const JITTER: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Pace {
    /// How old its live lines are when they arrive.
    offset: Duration,
    /// The age that the latest lines have had, and since when.
    age: Duration,
    since: Timestamp,
}

impl Pace {
    /// Restarts the count of how long lines have been equally old.
    pub fn restart(&mut self, now: Timestamp) {
        self.since = now;
    }

    /// Takes a line's time, and says whether it has just been written.
    #[inline]
    pub fn is_live(&mut self, time: Timestamp, now: Timestamp) -> bool {
        let age = now.since(time);
        if age.abs_diff(self.age) > JITTER {
            (self.age, self.since) = (age, now);
        } else if now.since(self.since) >= STEADY_AFTER {
            self.offset = self.age;
        }
        if age + MAX_LIVE_AGE < self.offset {
            self.offset = Duration::ZERO;
        }
        age <= self.offset + MAX_LIVE_AGE
    }
}
