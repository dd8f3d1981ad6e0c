//! Keeps a fault that lasts from flooding the log.

use std::time::{Duration, Instant};

/// Lets one warning through in each interval.
pub struct WarningLimiter {
    interval: Duration,
    last: Option<Instant>,
}

impl Default for WarningLimiter {
    fn default() -> Self {
        Self::every(Duration::from_secs(10))
    }
}

impl WarningLimiter {
    pub fn every(interval: Duration) -> Self {
        Self { interval, last: None }
    }

    pub fn once() -> Self {
        Self::every(Duration::MAX)
    }

    /// Whether to warn now. If so, the next interval starts.
    pub fn is_due(&mut self) -> bool {
        let is_due = self.last.is_none_or(|at| at.elapsed() >= self.interval);
        if is_due {
            self.last = Some(Instant::now());
        }
        is_due
    }
}
