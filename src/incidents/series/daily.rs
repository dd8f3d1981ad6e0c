//! How long something has taken on each of the last days.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::record::Timestamp;

const MICROS_IN_A_DAY: i64 = 86_400_000_000;
const MAX_DAYS: usize = 8;
/// A day with fewer measurements than this does not count.
const FEWEST_IN_A_DAY: u64 = 12;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Slowing {
    pub from: Duration,
    pub to: Duration,
    pub days: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DailyMeans {
    day: i64,
    total_micros: u64,
    count: u64,
    /// Of the days before that one.
    means_micros: Vec<u64>,
}

impl DailyMeans {
    /// Takes `count` measurements that took `total` together. True if a day has ended.
    pub fn note(&mut self, time: Timestamp, total: Duration, count: u64) -> bool {
        let day = time.micros() / MICROS_IN_A_DAY;
        let has_ended = day > self.day;
        if has_ended {
            self.means_micros.extend((self.count >= FEWEST_IN_A_DAY).then(|| self.total_micros / self.count));
            self.means_micros.drain(..self.means_micros.len().saturating_sub(MAX_DAYS));
            (self.day, self.total_micros, self.count) = (day, 0, 0);
        }
        self.total_micros = self.total_micros.saturating_add(total.as_micros() as u64);
        self.count = self.count.saturating_add(count);
        has_ended
    }

    /// If both of the last two days were at least `floor`, and half as slow again as each of the first three, of
    /// which one is a working day.
    pub fn slowing(&self, floor: Duration) -> Option<Slowing> {
        let [first, second, third, .., yesterday, latest] = self.means_micros[..] else { return None };
        let is_slower = yesterday.min(latest)
            >= (floor.as_micros() as u64).max(first.max(second).max(third).saturating_mul(3) / 2);
        let [from, to] = [first, latest].map(Duration::from_micros);
        is_slower.then_some(Slowing { from, to, days: self.means_micros.len() as u64 - 1 })
    }
}
