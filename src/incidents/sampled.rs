//! What samples have shown of a member: its current state, and its measurements during one incident.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::series::{Baseline, Streak};
use crate::record::{MemberId, Metrics, Pressure, Timestamp};

/// A member whose endpoint has answered at least once.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sampled {
    /// Its URL, or the file of its scrapes.
    pub endpoint: String,
    /// The times of the last sample, and of the last one that the member answered.
    pub at: Timestamp,
    pub answered_at: Timestamp,
    /// The metrics in that answer.
    pub metrics: Option<Metrics>,
    /// The time of the first failed sample since then.
    pub failing_since: Option<Timestamp>,
    /// Set to that time once the failures count as the member being down.
    pub silent_since: Option<Timestamp>,
    /// Whether its log has shown it running while its endpoint did not answer.
    pub is_endpoint_in_doubt: bool,
    /// When it last reported its health, and with that any alarm.
    pub health_at: Option<Timestamp>,
    pub was_ever_healthy: bool,
    /// The first of the samples in a row without a leader, and with a failed health check.
    pub leaderless_since: Option<Timestamp>,
    pub unhealthy_since: Option<Timestamp>,
    pub fsync_micros: Baseline,
    pub slow_disk: Option<Streak>,
    pub links: Vec<Link>,
    /// Baselines of these three rates, per second.
    pub puts: Baseline,
    pub put_bytes: Baseline,
    pub sent_bytes: Baseline,
    /// When it last began to send a backup.
    pub backup_at: Option<Timestamp>,
}

/// The round trips to one peer.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Link {
    pub peer: MemberId,
    pub latest: Duration,
    /// How many in a row were slow.
    pub slow_count: u32,
}

/// The totals of a member's last pressure files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PressureTotals {
    pub at: Timestamp,
    pub cgroup: Option<Pressure>,
    pub host: Option<Pressure>,
    pub throttled: Option<Streak>,
}

/// What was measured of a member during an incident.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measured {
    /// Whether a value was bad for long enough to be a warning by itself.
    pub is_severe: bool,
    /// Intervals in which it synced, those in which that was slow, and the worst of their means.
    pub sync_intervals: u32,
    pub slow_disk_intervals: u32,
    pub worst_sync: Duration,
    pub throttled_intervals: u32,
    /// The worst interval's shares of the time, in percent.
    pub throttled_percent: u8,
    pub cpu_wait_percent: u8,
    pub io_wait_percent: u8,
    pub memory_wait_percent: u8,
    /// While it did not answer: whether it refused, and whether every peer that was asked still had it connected.
    pub was_refused: bool,
    pub stayed_connected: Option<bool>,
    /// Whether the process is the same as before. Known once it answers again.
    pub is_same_process: Option<bool>,
}

impl Measured {
    /// Whether the process that did not answer had ended, as far as is known.
    pub fn seems_ended(&self) -> bool {
        self.is_same_process
            .map_or(self.was_refused || self.stayed_connected != Some(true), |is_same| !is_same)
    }

    pub fn has_sound_disk(&self) -> bool {
        self.sync_intervals > 0 && self.slow_disk_intervals == 0
    }
}

/// The path of a file without its endings, which is the same for `m1.log`, `m1.metrics` and `m1.cgroup.gz`.
pub fn stem(stream: &str) -> Option<&str> {
    let plain = [".gz", ".zst", ".xz"].into_iter().find_map(|it| stream.strip_suffix(it)).unwrap_or(stream);
    plain.rsplit_once('.').filter(|(_, ending)| !ending.contains(['/', ':'])).map(|(stem, _)| stem)
}
