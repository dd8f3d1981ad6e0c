//! What a record means to the tracker, whatever version or format it came in.

use serde::{Deserialize, Serialize};

use crate::apiserver;
use crate::etcd::{Author, json};
use crate::record::{Level, Record, Tag, Tags};

/// How a connection to a peer failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Loss {
    /// The peer ended it in good order, as on SIGTERM.
    Closed,
    /// The peer's process or port went away.
    Dropped,
    /// Nothing came back: a cut network, a frozen process or a dead host.
    Silent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Complaint {
    /// Lasts until the peer is reported active.
    Inactive,
    /// Repeats for as long as the peer is away.
    Probe,
    /// One of several connections, which often goes long after the peer did.
    Stream,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Signal {
    SlowRequest,
    FailedApply,
    ReadRetry,
    SlowFsync,
    LateHeartbeat,
    MissedTick,
    /// Shows that the member waits, and no more.
    Symptom,
    Leaderless,
    SteppedDown,
    Campaign,
    Elected,
    Transfer,
    TransferReceived,
    Healthy,
    Configuration,
    PeerLost(Complaint, Option<Loss>),
    PeerActive,
    MemberAdded,
    MemberRemoved,
    MemberPromoted,
    MemberUpdated,
    SelfRemoved,
    Starting,
    StartupStep,
    /// A start has not ended after many seconds, or cannot go on yet.
    StartWaits,
    /// A start waits for the database's lock, which is logged only once.
    StartWaitsForLock,
    Ready,
    Terminating,
    Closing,
    Crash,
    /// The kernel or systemd says that it has killed etcd.
    Killed,
    /// A fatal line of another program, which may be one that has etcd inside.
    HostExit,
    DefragStarted,
    DefragFinished,
    Compacted,
    SpaceAlarmDisarmed,
    CorruptionAlarmDisarmed,
    ClockDrift,
    /// These two are not of an etcd log, and have no stream in the tracker.
    Sample,
    ApiRequest,
    /// A client says that a call to etcd has failed, perhaps to another cluster.
    ClientError,
    /// Raft's own chatter, which a member also writes while it is cut off or just waking.
    Raft,
    Other,
}

impl Signal {
    #[inline]
    pub fn of(record: Record<'_>) -> Self {
        let fields = record.fields;
        if fields.request.line.is_some() {
            return Self::SlowRequest;
        }
        match fields.event_name {
            "foreign" => Self::HostExit,
            "sample" => Self::Sample,
            apiserver::AUDIT | apiserver::TRACE | apiserver::HTTP => Self::ApiRequest,
            "client.retrying" if apiserver::is_etcd_client_line(record) => Self::ClientError,
            "process.oom_killed" => Self::Killed,
            "process.panic" if !may_be_server(record) => Self::Other,
            _ if fields.level >= Level::Panic || fields.tags.has(Tag::Crash) => Self::Crash,
            "config.invalid" => Self::Crash,
            "member.publish_failed" if matches!(fields.error_type, Some("canceled" | "stopped")) => {
                Self::Symptom
            }
            "member.publish_failed" | "dns.resolve_failed" => Self::StartWaits,
            "backend.locked" => Self::StartWaitsForLock,
            "raft.ticks_advanced" if is_alone(record) => Self::Configuration,
            "request.apply_failed" => Self::FailedApply,
            "read.index_retry" => Self::ReadRetry,
            "disk.slow_fsync" => Self::SlowFsync,
            "raft.heartbeat_late" => Self::LateHeartbeat,
            "raft.tick_missed" => Self::MissedTick,
            "raft.leader_lost" | "raft.dropped_no_leader" | "health.no_leader" => Self::Leaderless,
            "raft.stepped_down" => Self::SteppedDown,
            "raft.campaign" => Self::Campaign,
            "raft.leader_elected" | "raft.leader_changed" => Self::Elected,
            "leadership.transfer_started" | "leadership.transfer_finished" => Self::Transfer,
            "leadership.transfer_received" => Self::TransferReceived,
            "health.ok" => Self::Healthy,
            "raft.configuration" => Self::Configuration,
            "peer.inactive" => Self::peer_lost(Complaint::Inactive, record),
            "peer.probe_failed" | "peer.url_unreachable" => Self::peer_lost(Complaint::Probe, record),
            "peer.stream_lost" | "peer.io_failed" => Self::peer_lost(Complaint::Stream, record),
            "peer.active" => Self::PeerActive,
            "member.added" => Self::MemberAdded,
            "member.removed" => Self::MemberRemoved,
            "member.promoted" => Self::MemberPromoted,
            "member.updated" => Self::MemberUpdated,
            "member.self_removed" => Self::SelfRemoved,
            "server.error" if fields.error_type == Some("member_removed") => Self::SelfRemoved,
            "server.error" => Self::Crash,
            "server.starting" => Self::Starting,
            "server.ready" | "member.published" => Self::Ready,
            "server.signal" => Self::Terminating,
            "server.closing" => Self::Closing,
            "defrag.started" => Self::DefragStarted,
            "defrag.finished" | "defrag.failed" => Self::DefragFinished,
            "compaction.finished" => Self::Compacted,
            "alarm.disarmed" => Self::alarm_disarmed(record),
            "peer.clock_drift" => Self::ClockDrift,
            // Only a member that hears from a leader ignores a vote.
            "raft.vote_ignored" => Self::Other,
            _ if fields.tags.has(Tag::Startup) => Self::StartupStep,
            _ if fields.tags.overlaps(Tags::from(Tag::ReadStall) | Tag::HealthFailure | Tag::NoLeader) => {
                Self::Symptom
            }
            name if name.starts_with("raft.") => Self::Raft,
            _ => Self::Other,
        }
    }

    fn peer_lost(complaint: Complaint, record: Record<'_>) -> Self {
        let loss = match record.fields.error_type {
            // The writer of the line ended the connection itself.
            Some("canceled" | "closed" | "stopped" | "member_removed") => return Self::Raft,
            Some("eof" | "peer_not_found") => Some(Loss::Closed),
            Some("unexpected_eof" | "connection_refused" | "connection_reset") => Some(Loss::Dropped),
            Some("io_timeout" | "no_route" | "dns" | "deadline_exceeded") => Some(Loss::Silent),
            _ => None,
        };
        Self::PeerLost(complaint, loss)
    }

    fn alarm_disarmed(record: Record<'_>) -> Self {
        let alarm = record.fields.etcd.and_then(|etcd| json::member_text(record.escaped(etcd), "alarm"));
        match alarm.is_some_and(|alarm| alarm.contains("CORRUPT")) {
            true => Self::CorruptionAlarmDisarmed,
            false => Self::SpaceAlarmDisarmed,
        }
    }

    #[inline]
    pub fn is_of_other_witness(self) -> bool {
        matches!(self, Self::Sample | Self::ApiRequest)
    }

    pub fn lacks_leader(self) -> bool {
        matches!(self, Self::Leaderless | Self::SteppedDown | Self::Campaign)
    }

    /// Whether a member that writes this, and has not said that it lacks a leader, shows that it has one.
    pub fn is_calm(self) -> bool {
        matches!(
            self,
            Self::Other
                | Self::Compacted
                | Self::Healthy
                | Self::PeerLost(..)
                | Self::PeerActive
                | Self::ClockDrift
        )
    }
}

/// A support bundle has the logs of other Go programs too, which panic in the same words.
fn may_be_server(record: Record<'_>) -> bool {
    let origin = record.origin;
    origin.member_id.is_some()
        || origin.etcd_version.is_some()
        || origin.place.container_name.as_deref().is_none_or(|name| Author::named(name) != Author::Other)
}

/// Before 3.4, only this line shows that a cluster has one member.
pub(super) fn is_alone(record: Record<'_>) -> bool {
    record.message().contains(" as single-node; ")
}
