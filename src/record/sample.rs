//! The `sample` object: what a member's endpoints and its host showed at one moment.
//!
//! Totals run from the start of the process or the cgroup, so a sample that is lost costs no more than its moment.

use serde::{Deserialize, Serialize};

use super::{MemberId, Record, RecordType};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sample {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<ScrapeFailure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<Health>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Metrics>,
    /// Of etcd's own cgroup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<Pressure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Pressure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScrapeFailure {
    /// Nothing listens, or the connection was dropped.
    Refused,
    Timeout,
    /// Something answered, but not with etcd's metrics.
    Unusable,
    #[serde(other)]
    Unknown,
}

/// The answer to `/health`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    SpaceAlarm,
    CorruptionAlarm,
    /// A read through raft failed, or was not answered in time.
    #[serde(other)]
    Failing,
}

/// What a version does not export is 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Metrics {
    pub process_start_seconds: u64,
    pub has_leader: bool,
    pub is_leader: bool,
    pub is_learner: bool,
    pub is_defragmenting: bool,
    pub db_bytes: u64,
    pub db_in_use_bytes: u64,
    pub quota_bytes: u64,
    pub revision: u64,
    pub compact_revision: u64,
    /// Rises each time an alarm is raised again, and falls by one at its end, so only a change is meaningful.
    pub alarm_activations: u64,
    pub fsyncs: u64,
    pub fsync_micros: u64,
    pub commits: u64,
    pub commit_micros: u64,
    pub puts: u64,
    pub put_bytes: u64,
    pub sent_bytes: u64,
    pub backups: u64,
    pub peers: Vec<PeerMetrics>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PeerMetrics {
    pub id: MemberId,
    pub is_active: bool,
    pub round_trips: u64,
    pub round_trip_micros: u64,
}

/// For how long some task has waited for each resource, and how many scheduler periods a CPU limit has cut short.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pressure {
    pub cpu_micros: u64,
    pub io_micros: u64,
    pub memory_micros: u64,
    pub periods: u64,
    pub throttled_periods: u64,
}

impl Sample {
    pub fn shows_trouble(&self) -> bool {
        self.failure.is_some() || self.health.is_some_and(|health| health != Health::Ok)
    }
}

impl Record<'_> {
    /// `None` for any other record, or if a transform has spoilt the object.
    pub(crate) fn sample(&self) -> Option<Sample> {
        let members = self.fields.sample.filter(|_| self.fields.record_type == RecordType::Sample)?;
        serde_json::from_str(&["{", self.escaped(members), "}"].concat()).ok()
    }
}
