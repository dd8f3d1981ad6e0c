//! An incident as users see it, in events and in the report.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::record::{MemberId, RecordId, Timestamp};

macro_rules! words {
    ($(#[$doc:meta])* $type:ident { $($variant:ident $name:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        pub enum $type { $(#[serde(rename = $name)] $variant),+ }

        impl $type {
            #[allow(dead_code, reason = "only some of these enums are listed")]
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                const NAMES: &[&str] = &[$($name),+];
                NAMES[self as usize]
            }
        }
    };
}

pub(super) use words;

words!(Status { Opened "opened", Updated "updated", Closed "closed", Ongoing "ongoing" });
words!(Scope { Unknown "unknown", Member "member", Cluster "cluster" });
words!(CloseReason { Recovered "recovered", Quiet "quiet", Evicted "evicted" });
words!(Severity { Info "info", Warning "warning", Critical "critical" });
words!(Confidence { Low "low", Medium "medium", High "high" });
words!(
    /// What happened.
    Kind {
        QuorumLoss "quorum_loss", LeaderChange "leader_change", Latency "latency",
        PeerUnreachable "peer_unreachable", Crash "crash", Planned "planned", NoSpace "no_space",
        Corruption "corruption", TlsFailure "tls_failure", AuthFailure "auth_failure",
        ClusterMismatch "cluster_mismatch", ClockDrift "clock_drift", ResourceExhaustion "resource_exhaustion",
        RepeatedError "repeated_error", Risk "risk",
    }
);
words!(
    /// Why it happened.
    Cause {
        Unknown "unknown", SlowDisk "slow_disk", CpuStarvation "cpu_starvation",
        ExpensiveRequest "expensive_request", MemberDown "member_down", Network "network", Planned "planned",
        NoSpace "no_space", Corruption "corruption", TlsFailure "tls_failure", AuthFailure "auth_failure",
        ClusterMismatch "cluster_mismatch", ClockDrift "clock_drift", ResourceExhaustion "resource_exhaustion",
        Misconfiguration "misconfiguration", Overload "overload",
    }
);

/// One period of trouble in one cluster, however many lines and members report it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Incident {
    /// The incident's id, derived from the record that opened it. It stays the same as the incident grows.
    pub id: RecordId,
    /// `opened` at first; `updated` when the kind, severity, scope, cause, reason, offender or `settling` changes;
    /// `closed`; or `ongoing` if it is still open when the input ends, and as an hourly reminder in a live run. It is
    /// also in `event_name`, as in `incident.opened`.
    pub status: Status,
    /// Why it closed: `recovered` if the input showed its end, `quiet` if the evidence stopped coming, or `evicted` if
    /// its cluster was forgotten after `evict_after` or at a limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub close_reason: Option<CloseReason>,
    /// `true` while an outage seems over and stays open for late lines, or while an old incident's end may be in a
    /// backlog. Only a live run sets it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub settling: bool,
    /// What happened, such as `quorum_loss` or `latency`. It can change as the incident grows.
    pub kind: Kind,
    /// How far it reached: `cluster`, `member` for a minority of the members, or `unknown` if the input cannot show
    /// which.
    pub scope: Scope,
    /// `info`, `warning` or `critical`. The event's `level` is `info`, `warn` or `error` to match.
    pub severity: Severity,
    /// The cluster's name, as configured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_name: Option<String>,
    /// The cluster's id, if it is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<MemberId>,
    /// The time of the first evidence.
    pub started_at: Timestamp,
    /// The time of the last evidence so far.
    pub ended_at: Timestamp,
    /// The time from `started_at` to `ended_at`.
    pub duration_ms: u64,
    /// How long no member was known to have a leader.
    pub leaderless_ms: u64,
    /// How many requests were slow. This is a lower bound, as etcd does not log every one.
    pub slow_requests: u64,
    /// How many requests failed. This is a lower bound.
    pub failed_requests: u64,
    /// How many writes their clients gave up on. This is a lower bound, and such a write may still have been applied.
    pub abandoned_requests: u64,
    /// The duration of the slowest request that was logged.
    pub worst_ms: u64,
    /// The family of the fault, such as `slow_disk` or `network`, or `unknown`.
    pub cause: Cause,
    /// The thing to fix within the cause, such as `port_in_use` or `certificate_expired`, if the evidence shows one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The requests whose load caused the incident, and their client if an input names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offender: Option<Offender>,
    /// On a `risk`: when the database will reach its quota at the present rate of growth.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exhausted_at: Option<Timestamp>,
    /// How certain the cause is: `high` if etcd names it or independent lines agree, `medium` if another cause could
    /// look the same, or `low` if the input only hints at it.
    pub confidence: Confidence,
    /// The ids of the members that seem to be at fault.
    pub suspects: Vec<MemberId>,
    /// The incident in a sentence or two, which is also the event's `message`. Trouble that continues is described in
    /// the present tense, with its start time.
    pub summary: String,
    /// Why this cause was chosen, and why the confidence is not higher.
    pub reasoning: String,
    /// The first line of each kind of evidence from each member, in order of time.
    pub evidence: Vec<Citation>,
    /// What to do: the fix first, and last the command that shows the turning points. Each is `command  # purpose`, or
    /// only the comment. Words in capitals are for you to fill in. An `etcdctl` command is meant for a member's host,
    /// and has the endpoints and certificates of the start-up lines; a member without a log is assumed to have a client
    /// URL like the others'.
    pub next_steps: Vec<String>,
}

/// The requests that caused an incident, and their client if an input names it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Offender {
    /// The Kubernetes user who made the requests. Only the audit log names one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The user agent of the program that made them, from the API server's log or audit log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_agent: Option<String>,
    /// The Kubernetes resource that they were for, such as `events`.
    pub resource: String,
    /// Their verb, such as `list`.
    pub verb: String,
}

/// A log line or a sample that is evidence for an incident.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Citation {
    /// The time of the line.
    pub timestamp: Timestamp,
    /// The kind of evidence, such as `lost_leader` or `slow_fsync`.
    #[schemars(with = "String")]
    pub kind: super::EvidenceKind,
    /// The file that the line is in, or the stream's name if there is no file.
    pub log_file: String,
    /// The line's number in that file.
    pub log_line: u64,
    /// The `record_id` of the line's record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record_id: Option<RecordId>,
    /// What the line shows, in words.
    pub note: String,
}
