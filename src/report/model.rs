use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::history::History;
use crate::incidents::{Cause, Confidence, Incident, Offender, Severity};
use crate::record::{MemberId, RecordId, Timestamp};

/// What `etcdship report --format json` prints.
#[derive(Serialize, JsonSchema)]
pub struct Report {
    /// The incident to read first, or `ok`.
    pub verdict: Verdict,
    /// How much of the input was read and understood.
    pub log: Coverage,
    /// The kinds of input that were read.
    pub witnesses: Vec<Witness>,
    /// Which other input to collect, if it would settle the cause or the client in the verdict.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_witness: Option<String>,
    /// Every member that was read, sampled or named by another.
    pub members: Vec<Member>,
    /// The slow and failed requests, in all and by Kubernetes resource, key and client.
    pub requests: Requests,
    /// Who led when, oldest first.
    pub leaders: Vec<Leadership>,
    /// How many times a leader was elected, not counting each cluster's first.
    pub leader_changes: u64,
    /// Settings in start-up lines that put data or availability at risk, such as disabled fsync.
    pub risky_settings: Vec<Setting>,
    /// Warnings and errors outside any incident that the event catalogue lacks, or knows to be a sign of trouble. The
    /// most frequent is first.
    pub unexplained_warnings: Vec<UnexplainedWarning>,
    /// What these inputs cannot show, such as a space alarm from etcd 3.6 on without samples.
    pub blind_spots: Vec<&'static str>,
    /// The incidents, the most severe first.
    pub incidents: Vec<Incident>,
    /// All incidents, counted by severity, kind and cause. This includes any that are too many to list.
    pub incident_groups: Vec<IncidentGroup>,
    /// The text of cited lines, by file and line.
    #[serde(skip)]
    pub cited_lines: HashMap<(String, u64), String>,
}

/// The incident to read first. The most severe wins. Among outages that is the one that did most harm; among other
/// incidents, a quota that is filling, and then the best explained.
#[derive(Serialize, JsonSchema)]
pub struct Verdict {
    /// The incident's severity. Without an incident it is `ok`, or `info` if there are unexplained warnings or lost
    /// lines, a log ends during a start, or no member answered.
    pub severity: &'static str,
    /// Absent if there is no incident.
    #[serde(flatten)]
    pub diagnosis: Option<Diagnosis>,
    /// The incident's summary, or else how much was read and what is unexplained.
    pub summary: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Diagnosis {
    /// The incident's `id`.
    pub incident_id: RecordId,
    /// The family of the fault, such as `slow_disk`.
    pub cause: Cause,
    /// The thing to fix within the cause, if the evidence shows one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The requests whose load caused the incident, and their client if an input names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offender: Option<Offender>,
    /// On a `risk`: when the database will reach its quota at the present rate of growth.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exhausted_at: Option<Timestamp>,
    /// How certain the cause is: `high`, `medium` or `low`.
    pub confidence: Confidence,
    /// The ids of the members that seem to be at fault.
    pub suspects: Vec<MemberId>,
}

/// A kind of input that was read.
#[derive(Serialize, JsonSchema)]
pub struct Witness {
    /// `etcd_log`, `metrics`, `pressure`, `api_server_log` or `audit_log`.
    pub kind: WitnessKind,
    /// How many lines or samples of this kind were read.
    pub records: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WitnessKind {
    EtcdLog,
    Metrics,
    Pressure,
    ApiServerLog,
    AuditLog,
}

/// How much was read, between `--since` and `--until`.
#[derive(Default, Serialize, JsonSchema)]
pub struct Coverage {
    /// How many etcd log records were read.
    pub records: u64,
    /// How many lines came from other programs.
    pub foreign_records: u64,
    /// How many records or samples have a `parse_problem`.
    pub damaged_records: u64,
    /// In how many places lines are known to be missing.
    pub gaps: u64,
    /// How many lines are missing in those gaps, as far as is known.
    pub lost_records: u64,
    /// The time of the earliest etcd line or sample.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Timestamp>,
    /// The time of the latest etcd line or sample.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<Timestamp>,
    /// etcd's records outside `--since` and `--until`.
    #[serde(skip)]
    pub outside_window: u64,
}

impl Coverage {
    /// What is missing, for a log that has gaps.
    pub fn loss(&self) -> String {
        let gaps = crate::wording::counted(self.gaps, "gap");
        match self.lost_records {
            0 => format!("lines were lost in {gaps}"),
            lost => format!("the log lacks {} in {gaps}", crate::wording::counted(lost, "line")),
        }
    }
}

/// A member of a cluster.
#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct Member {
    /// The member's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member_id: Option<MemberId>,
    /// The member's name, or else its pod's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member_name: Option<String>,
    /// The address at which its peers reach it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// The id of its cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<MemberId>,
    /// The name of its cluster, as configured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_name: Option<String>,
    /// The version of etcd that it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd_version: Option<String>,
    /// Whether its own log was read.
    pub log_seen: bool,
    /// Whether samples of its metrics were read.
    pub sampled: bool,
    /// The `log_stream` of its log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_stream: Option<String>,
    /// Whether it was removed from its cluster.
    pub removed: bool,
    /// How many times it started again. A start at the beginning of its log does not count.
    pub restarts: u64,
    /// Whether its log ends during a start.
    pub start_unfinished: bool,
    /// The times of its latest starts.
    pub starts: Vec<Timestamp>,
    /// How many compactions it logged.
    pub compactions: u64,
    /// The duration of the slowest of those compactions.
    pub slowest_compaction_ms: f64,
    /// The latest known size of its database file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub db_bytes: Option<u64>,
    /// How much of that file is in use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub db_in_use_bytes: Option<u64>,
    /// The quota of its database.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quota_bytes: Option<u64>,
    #[serde(skip)]
    pub history: History,
    /// Whether a line shows that the log is a server's, and not that of a proxy, a client or another program.
    #[serde(skip)]
    pub is_server: bool,
    #[serde(skip)]
    pub node: Option<String>,
    #[serde(skip)]
    pub last_compaction: Option<Timestamp>,
    #[serde(skip)]
    pub endpoint: Option<String>,
    #[serde(skip)]
    pub has_health_samples: bool,
    /// The count of fsyncs and their total microseconds, as of its last sample.
    #[serde(skip)]
    pub fsync_totals: Option<(u64, u64)>,
}

impl Member {
    pub fn label(&self) -> String {
        let known = self
            .member_name
            .clone()
            .or_else(|| self.address.clone())
            .or_else(|| self.node.clone())
            .or_else(|| self.endpoint.clone())
            .or_else(|| self.member_id.map(|id| id.to_string()));
        known.or_else(|| Some(self.log_stream.as_ref()?.rsplit('/').next()?.to_owned())).unwrap_or_default()
    }
}

/// Counts of requests, not of lines. All are lower bounds: etcd logs only requests over a threshold, 100 ms by default,
/// and samples its log when it is flooded.
#[derive(Serialize, JsonSchema)]
pub struct Requests {
    /// How many requests were slow.
    pub slow: u64,
    /// How many requests failed.
    pub failed: u64,
    /// How many writes their clients gave up on. Such a write may still have been applied.
    pub abandoned: u64,
    /// The duration above which etcd logs a request, if a line states it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threshold_ms: Option<f64>,
    /// The durations of all slow requests.
    #[serde(flatten)]
    pub times: Times,
    /// The Kubernetes resources whose requests took most time in total. `--limit` sets how many.
    pub by_resource: Vec<RequestGroup>,
    /// The keys whose requests took most time in total.
    pub by_key: Vec<RequestGroup>,
    /// The client hosts whose requests took most time in total.
    pub by_client: Vec<RequestGroup>,
}

/// Percentiles of the slow requests, not of all traffic. They are accurate to 1%.
#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
pub struct Times {
    /// The median duration of the slow requests.
    pub p50_ms: f64,
    /// The 90th percentile of their durations.
    pub p90_ms: f64,
    /// The 99th percentile of their durations.
    pub p99_ms: f64,
    /// The duration of the slowest request.
    pub worst_ms: f64,
}

/// The requests for one resource or key, or from one client.
#[derive(Serialize, JsonSchema)]
pub struct RequestGroup {
    /// The resource, the key or the client's host.
    pub name: String,
    /// How many of its requests were slow.
    pub slow: u64,
    /// How many of its requests failed or were abandoned.
    pub failed: u64,
    /// The durations of its slow requests.
    #[serde(flatten)]
    pub times: Times,
}

/// One member's term as leader.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Leadership {
    /// The id of the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<MemberId>,
    /// The id of the leader.
    pub leader_id: MemberId,
    /// The raft term in which it led.
    pub raft_term: u64,
    /// When its election was logged.
    pub from: Timestamp,
    /// When it stepped down or was replaced, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<Timestamp>,
}

/// A warning or an error that no incident explains.
#[derive(Serialize, JsonSchema)]
pub struct UnexplainedWarning {
    /// The message of its first occurrence. Messages that differ only in their numbers count as one.
    pub message: String,
    /// The file of that occurrence, or the stream's name if there is no file.
    pub log_file: String,
    /// The line's number in that file.
    pub log_line: u64,
    /// How many times it was logged, by all members together.
    pub count: u64,
}

/// A risky setting.
#[derive(Serialize, JsonSchema)]
pub struct Setting {
    /// The setting, and what it risks.
    pub note: &'static str,
    /// The members that have it.
    pub members: Vec<String>,
}

/// The incidents that share a severity, a kind and a cause.
#[derive(Clone, Serialize, JsonSchema)]
pub struct IncidentGroup {
    /// Their severity.
    pub severity: Severity,
    /// Their kind.
    pub kind: crate::incidents::Kind,
    /// Their cause.
    pub cause: Cause,
    /// How many there were.
    pub count: u64,
    /// The sum of their durations.
    pub total_ms: u64,
    /// When the first of them started.
    pub first_at: Timestamp,
    /// When the last of them started.
    pub last_at: Timestamp,
}

impl Report {
    pub fn member_label(&self, id: MemberId) -> String {
        self.members
            .iter()
            .find(|member| member.member_id == Some(id))
            .map_or_else(|| id.to_string(), Member::label)
    }

    pub fn worst_severity(&self) -> Option<Severity> {
        self.incidents.first().map(|incident| incident.severity)
    }
}
