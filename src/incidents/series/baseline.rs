//! Distinguishes a value that has risen from one that has always been high.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::incidents::evidence::Stretch;

/// Requests go to one member or another, so an interval or two may be calm amid a surge.
const MAX_PAUSE: Duration = Duration::from_secs(15);
/// A level that has lasted this long is the usual one.
const MAX_RISE: Duration = Duration::from_secs(6 * 3600);
/// The usual value needs at least this many intervals, and is the mean of about the last `MOST_INTERVALS`.
const FEWEST_INTERVALS: u64 = 2;
const MOST_INTERVALS: u64 = 120;
/// The mean is kept in fractions, so that it can follow small values.
const SCALE: u64 = 1000;

/// Consecutive intervals in which a condition held, allowing short pauses.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Streak {
    pub stretch: Stretch,
    pub count: u32,
}

impl Streak {
    /// `earlier` with one more interval, or a new one if that is long over.
    pub fn after(earlier: Option<Self>, interval: Stretch) -> Self {
        match earlier.filter(|earlier| earlier.reaches(interval)) {
            Some(Self { stretch, count }) => {
                Self { stretch: Stretch { to: interval.to, ..stretch }, count: count.saturating_add(1) }
            }
            None => Self { stretch: interval, count: 1 },
        }
    }

    fn reaches(self, interval: Stretch) -> bool {
        interval.from.since(self.stretch.to) <= MAX_PAUSE
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rise {
    pub streak: Streak,
    /// As it was before the rise.
    pub usual: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Baseline {
    scaled_mean: u64,
    intervals: u64,
    rise: Option<Rise>,
}

impl Baseline {
    pub fn usual(&self) -> u64 {
        self.rise.map_or(self.scaled_mean / SCALE, |rise| rise.usual)
    }

    /// Takes an interval's value. Returns the rise if it is at least `floor`, and `factor` times the usual.
    pub fn note(&mut self, value: u64, interval: Stretch, floor: u64, factor: u64) -> Option<Rise> {
        self.rise.take_if(|rise| !rise.streak.reaches(interval) || rise.streak.stretch.length() > MAX_RISE);
        let usual = self.usual();
        let is_high = self.intervals >= FEWEST_INTERVALS && value >= floor.max(usual.saturating_mul(factor));
        if is_high {
            self.rise =
                Some(Rise { streak: Streak::after(self.rise.map(|rise| rise.streak), interval), usual });
        }
        // Bursts that keep coming become usual, but one of them must not hide the next for long.
        let counted = if is_high { value.min(floor.max(usual.saturating_mul(4 * factor))) } else { value };
        self.intervals = (self.intervals + 1).min(MOST_INTERVALS);
        let weight = if is_high { MOST_INTERVALS } else { self.intervals };
        self.scaled_mean = (self.scaled_mean - self.scaled_mean / weight)
            .saturating_add(counted.saturating_mul(SCALE) / weight);
        self.rise.filter(|_| is_high)
    }
}
