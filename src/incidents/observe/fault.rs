//! Faults that etcd names explicitly. They are read from the tags, as their errors appear on lines of many kinds.

use serde::{Deserialize, Serialize};

use super::Signal;
use crate::record::{Record, Tag, Tags};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Fault {
    DiskFull,
    NoSpace(NoSpace),
    Corruption(Corruption),
    Exhausted,
    Mismatch,
    Tls { is_on_peer_port: bool, is_on_client_port: bool, is_refused: bool },
    Auth,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum NoSpace {
    QuotaExceeded,
    AlarmRaised,
    AlarmStands,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Corruption {
    AlarmRaised,
    AlarmStands,
    HashMismatch,
    Damage,
    /// Files or entries are missing. What is there may be sound.
    Loss,
}

impl Fault {
    #[inline]
    pub fn of(record: Record<'_>, signal: Signal) -> Option<Self> {
        use Tag::{AuthFailure, ClusterMismatch, ResourceExhaustion, TlsFailure};
        let faults = Tags::from(Tag::NoSpace)
            | Tag::Corruption
            | ResourceExhaustion
            | ClusterMismatch
            | TlsFailure
            | AuthFailure;
        // Other programs log through etcd's client too, about a cluster that may not be this one.
        let is_fault = record.fields.tags.overlaps(faults) && record.event_name() != "client.retrying";
        is_fault.then(|| Self::named(record, signal))
    }

    fn named(record: Record<'_>, signal: Signal) -> Self {
        let fields = record.fields;
        match fields.tags {
            tags if tags.has(Tag::NoSpace) => Self::no_space(record),
            tags if tags.has(Tag::Corruption) => Self::Corruption(match (fields.event_name, signal) {
                ("alarm.raised", _) => Corruption::AlarmRaised,
                ("health.failed", _) | (_, Signal::FailedApply | Signal::SlowRequest) => {
                    Corruption::AlarmStands
                }
                ("corruption.hash_mismatch", _) => Corruption::HashMismatch,
                ("raft.log_lost" | "corruption.database_missing", _) => Corruption::Loss,
                _ if fields.error_type == Some("data_missing")
                    || record.message().starts_with("tocommit(") =>
                {
                    Corruption::Loss
                }
                _ => Corruption::Damage,
            }),
            tags if tags.has(Tag::ResourceExhaustion) => Self::Exhausted,
            tags if tags.has(Tag::ClusterMismatch) => Self::Mismatch,
            tags if tags.has(Tag::TlsFailure) => Self::Tls {
                is_on_peer_port: fields.is_on_peer_port,
                is_on_client_port: record.message().ends_with("client endpoint"),
                is_refused: fields.error_type == Some("tls_refused"),
            },
            _ => Self::Auth,
        }
    }

    fn no_space(record: Record<'_>) -> Self {
        let error = record.fields.error_message.map_or_else(|| record.message(), |error| record.plain(error));
        if error.contains("on device") || error.contains("disk quota") || error.contains("on the disk") {
            return Self::DiskFull;
        }
        Self::NoSpace(match record.event_name() {
            "quota.exceeded" => NoSpace::QuotaExceeded,
            "alarm.raised" => NoSpace::AlarmRaised,
            _ => NoSpace::AlarmStands,
        })
    }
}
