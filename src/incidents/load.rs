//! Surges: periods in which clients ask far more of a cluster than usual.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Offender;
use super::evidence::Stretch;
use super::series::per_second;
use crate::record::Timestamp;

/// A surge that pauses for less than this goes on. Many controllers list once a minute.
const MAX_PAUSE: Duration = Duration::from_secs(75);
/// By then a surge has reached its level, so a further rise by this factor is another client's doing.
const RAMP_UP: Duration = Duration::from_secs(15);
const FURTHER_RISE: u64 = 3;
/// etcd's guidance sizes a small cluster for 200 requests a second.
const HEAVY_PUTS: u64 = 200;
const HEAVY_BYTES: u64 = 5_000_000;
/// From this mean size, it is the objects that make the load and not their number.
const LARGE_OBJECT_BYTES: u64 = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    Reads,
    Writes,
}

/// One member's load, by the second. Reads have only bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub puts: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Surge {
    pub stretch: Stretch,
    /// The end of its last pause, if it has had one.
    pub resumed_at: Timestamp,
    pub usual: Rates,
    pub peak: Rates,
    /// All that was written, or that all members sent.
    pub total_bytes: u64,
    /// Whether it is large enough to report by itself. A smaller surge only explains why a database grows.
    pub is_major: bool,
    pub client: Option<Culprit>,
}

/// The client whose requests have made a surge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Culprit {
    pub offender: Offender,
    pub requests_per_hour: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Surges {
    reads: Option<Surge>,
    writes: Option<Surge>,
}

impl Surges {
    pub fn get(&self, direction: Direction) -> Option<&Surge> {
        if direction == Direction::Reads { self.reads.as_ref() } else { self.writes.as_ref() }
    }

    pub fn slot(&mut self, direction: Direction) -> &mut Option<Surge> {
        if direction == Direction::Reads { &mut self.reads } else { &mut self.writes }
    }

    /// Takes an `interval` in which one member has had these rates, as part of a rise that began at `rise.from`.
    pub fn note(
        &mut self,
        direction: Direction,
        rise: Stretch,
        interval: Stretch,
        usual: Rates,
        rates: Rates,
    ) -> &mut Surge {
        let slot = self.slot(direction);
        slot.take_if(|surge| interval.from.since(surge.stretch.to) > MAX_PAUSE);
        let surge = slot.get_or_insert_with(|| Surge {
            stretch: Stretch { from: rise.from, to: interval.from },
            usual,
            ..Surge::default()
        });
        let exceeds = |now: u64, peak: u64| peak > 0 && now >= peak.saturating_mul(FURTHER_RISE);
        if interval.from.since(surge.stretch.from) > RAMP_UP
            && (exceeds(rates.puts, surge.peak.puts) || exceeds(rates.bytes, surge.peak.bytes))
        {
            let stretch = Stretch { from: interval.from, to: interval.from };
            *surge = Surge { stretch, usual: surge.peak, ..Surge::default() };
        }
        if interval.from > surge.stretch.to {
            surge.resumed_at = interval.from;
        }
        // Every member stores the same writes.
        let counted = match direction {
            Direction::Reads => interval.length(),
            Direction::Writes => interval.to.since(surge.stretch.to.max(interval.from)),
        };
        surge.total_bytes =
            surge.total_bytes.saturating_add((rates.bytes as f64 * counted.as_secs_f64()) as u64);
        surge.stretch.to = surge.stretch.to.max(interval.to);
        surge.peak =
            Rates { puts: surge.peak.puts.max(rates.puts), bytes: surge.peak.bytes.max(rates.bytes) };
        surge
    }
}

impl Surge {
    /// Starts a new surge if the load has continued for a while without its client, and so must be another client's.
    pub fn restart_if_client_is_idle(&mut self, is_idle_since: impl FnOnce(&Offender, Timestamp) -> bool) {
        let from = self.stretch.to.minus(RAMP_UP);
        if from >= self.resumed_at && self.client.as_ref().is_some_and(|it| is_idle_since(&it.offender, from))
        {
            let total_bytes = self.peak.bytes.saturating_mul(RAMP_UP.as_secs());
            *self = Self { stretch: Stretch { from, ..self.stretch }, total_bytes, client: None, ..*self };
        }
    }

    pub fn added_puts(&self) -> u64 {
        self.peak.puts.saturating_sub(self.usual.puts)
    }

    pub fn mean_bytes_per_second(&self) -> u64 {
        per_second(self.total_bytes, self.stretch.length())
    }

    /// Of the added writes.
    pub fn mean_write_bytes(&self) -> u64 {
        self.peak.bytes.saturating_sub(self.usual.bytes) / self.added_puts().max(1)
    }

    pub fn large_object_bytes(&self) -> Option<u64> {
        Some(self.mean_write_bytes()).filter(|&size| size >= LARGE_OBJECT_BYTES)
    }

    /// Whether it would strain a sound member.
    pub fn is_heavy(&self) -> bool {
        self.peak.puts >= HEAVY_PUTS || self.peak.bytes >= HEAVY_BYTES
    }
}
