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

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Incident {
    pub id: RecordId,
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub close_reason: Option<CloseReason>,
    /// Only in a live run: the outage seems over and stays open for late lines, or its end may be in a backlog.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub settling: bool,
    pub kind: Kind,
    pub scope: Scope,
    pub severity: Severity,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<MemberId>,
    pub started_at: Timestamp,
    /// The time of the last evidence so far.
    pub ended_at: Timestamp,
    pub duration_ms: u64,
    pub leaderless_ms: u64,
    pub slow_requests: u64,
    pub failed_requests: u64,
    pub abandoned_requests: u64,
    pub worst_ms: u64,
    pub cause: Cause,
    /// The thing to fix within the cause, where the evidence shows one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offender: Option<Offender>,
    /// On a `risk`: when the quota will be reached at the present rate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exhausted_at: Option<Timestamp>,
    pub confidence: Confidence,
    pub suspects: Vec<MemberId>,
    pub summary: String,
    /// Why that cause, and why no more firmly.
    pub reasoning: String,
    pub evidence: Vec<Citation>,
    pub next_steps: Vec<String>,
}

/// The requests that caused an incident, and their client if an input names it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Offender {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_agent: Option<String>,
    pub resource: String,
    pub verb: String,
}

/// A line that an incident rests on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Citation {
    pub timestamp: Timestamp,
    #[schemars(with = "String")]
    pub kind: super::EvidenceKind,
    /// The stream's name where there is no file.
    pub log_file: String,
    pub log_line: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record_id: Option<RecordId>,
    pub note: String,
}
