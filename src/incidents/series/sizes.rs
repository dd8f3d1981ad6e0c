//! A database's size over time, and when it will reach its quota.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::A_DAY_AND_MORE;
use crate::record::Timestamp;

const MAX_AGE_MILLIS: i64 = 14 * 24 * 3_600_000;
/// Growth must have been seen for this long, and in `FEWEST_STEPS` steps.
const SHORTEST_WINDOW_MILLIS: i64 = 15_000;
const FEWEST_STEPS: usize = 3;
/// A forecast reaches at most this many times as far ahead as the growth has lasted, and no further than `HORIZON`.
const MAX_EXTRAPOLATION: u32 = 4;
const HORIZON: Duration = Duration::from_secs(3 * 24 * 3600);
/// With less time left, nobody should count on a defragmentation that is due.
const URGENT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Forecast {
    pub exhausted_at: Timestamp,
    pub time_left: Duration,
    pub bytes_per_hour: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SizeHistory {
    /// Milliseconds since 1970, and bytes. The older they are the further apart, which leaves about 40 at most.
    points: Vec<(i64, u64)>,
    /// The last defragmentation, or else the first point.
    since: Timestamp,
    has_shrunk: bool,
    /// Between the last two defragmentations.
    period: Duration,
    /// The size just before the last defragmentation.
    last_peak: u64,
}

impl SizeHistory {
    pub fn note(&mut self, time: Timestamp, bytes: u64) {
        let now = time.micros() / 1000;
        match self.points.last() {
            Some(&(last, _)) if now <= last && last - now < 3_600_000 => return,
            // Only a defragmentation makes the file smaller.
            Some(&(last, before)) if now > last && bytes < before / 20 * 19 => {
                let period = if self.has_shrunk { time.since(self.since) } else { Duration::ZERO };
                *self = Self { points: Vec::new(), since: time, has_shrunk: true, period, last_peak: before };
            }
            Some(&(last, _)) if now > last => {}
            _ => *self = Self { since: time, ..Self::default() },
        }
        self.points.push((now, bytes));
        self.points.retain(|&(at, _)| now - at <= MAX_AGE_MILLIS);
        for index in (1..self.points.len().saturating_sub(1)).rev() {
            let (before, after) = (self.points[index - 1], self.points[index + 1]);
            if before.1 == after.1 || (after.0 - before.0) * 2 <= now - after.0 {
                self.points.remove(index);
            }
        }
    }

    /// By when the next defragmentation would have come, if they are regular. A nightly one may not have been seen yet.
    pub fn defragmentation_due(&self) -> Timestamp {
        self.since.plus(A_DAY_AND_MORE.max(self.period + self.period / 20))
    }

    /// From the shortest stretch of steady growth that reaches the present, and is long enough to go by.
    pub fn forecast(&self, quota: u64) -> Option<Forecast> {
        let &(now, size) = self.points.last().filter(|(_, size)| *size < quota)?;
        // The database has been this large before, and stopped well short of its quota.
        if size <= self.last_peak / 10 * 11 && self.last_peak < quota / 10 * 7 {
            return None;
        }
        let starts = &self.points[..self.points.len().saturating_sub(FEWEST_STEPS)];
        let (window, growth, time_left) = starts.iter().rev().find_map(|&(from, before)| {
            let growth = size.checked_sub(before).filter(|_| now - from >= SHORTEST_WINDOW_MILLIS)?;
            let window = Duration::from_millis((now - from) as u64);
            let seconds_left = window.as_secs_f64() * (quota - size) as f64 / growth as f64;
            let time_left = Duration::try_from_secs_f64(seconds_left).ok()?;
            (time_left <= HORIZON.min(window * MAX_EXTRAPOLATION) && self.is_steady(from, now, growth))
                .then_some((window, growth, time_left))
        })?;
        let now = Timestamp::from_micros(now * 1000);
        let exhausted_at = now.plus(time_left);
        let is_saved_in_time =
            time_left >= URGENT && (now..exhausted_at).contains(&self.defragmentation_due());
        let bytes_per_hour = (growth as f64 * 3600.0 / window.as_secs_f64()) as u64;
        (!is_saved_in_time).then_some(Forecast { exhausted_at, time_left, bytes_per_hour })
    }

    /// Whether each third of the time has at least half of its share of the growth.
    fn is_steady(&self, from: i64, to: i64, growth: u64) -> bool {
        let sizes = [0, 1, 2, 3].map(|thirds| self.size_at(from + (to - from) * thirds / 3));
        sizes.windows(2).all(|pair| (pair[1] - pair[0]) * 6.0 >= growth as f64)
    }

    fn size_at(&self, time: i64) -> f64 {
        let next = self.points.partition_point(|&(at, _)| at < time).clamp(1, self.points.len() - 1);
        let [(from, before), (to, after)] = [self.points[next - 1], self.points[next]];
        before as f64 + (after as f64 - before as f64) * (time - from) as f64 / (to - from) as f64
    }
}
