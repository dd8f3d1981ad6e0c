use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::history::History;
use crate::incidents::{Cause, Confidence, Incident, Offender, Severity};
use crate::record::{MemberId, RecordId, Timestamp};

#[derive(Serialize, JsonSchema)]
pub struct Report {
    pub verdict: Verdict,
    pub log: Coverage,
    /// The kinds of input that were read.
    pub witnesses: Vec<Witness>,
    /// What else to collect, if it would settle a doubt in the verdict.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_witness: Option<String>,
    pub members: Vec<Member>,
    pub requests: Requests,
    /// The latest changes of leader, oldest first.
    pub leaders: Vec<Leadership>,
    pub leader_changes: u64,
    pub risky_settings: Vec<Setting>,
    /// Warnings and errors that no incident explains and that are not known to be harmless, the most frequent first.
    pub unexplained_warnings: Vec<UnexplainedWarning>,
    /// What these inputs cannot show.
    pub blind_spots: Vec<&'static str>,
    /// The most severe first.
    pub incidents: Vec<Incident>,
    /// All incidents by their kind, those too many to list included.
    pub incident_groups: Vec<IncidentGroup>,
    /// The text of cited lines, by file and line.
    #[serde(skip)]
    pub cited_lines: HashMap<(String, u64), String>,
}

/// The incident to read first.
#[derive(Serialize, JsonSchema)]
pub struct Verdict {
    /// `ok` when there is none.
    pub severity: &'static str,
    #[serde(flatten)]
    pub diagnosis: Option<Diagnosis>,
    pub summary: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Diagnosis {
    pub incident_id: RecordId,
    pub cause: Cause,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offender: Option<Offender>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exhausted_at: Option<Timestamp>,
    pub confidence: Confidence,
    pub suspects: Vec<MemberId>,
}

#[derive(Serialize, JsonSchema)]
pub struct Witness {
    pub kind: WitnessKind,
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

#[derive(Default, Serialize, JsonSchema)]
pub struct Coverage {
    pub records: u64,
    pub foreign_records: u64,
    pub damaged_records: u64,
    /// Places where lines are known to be missing, and how many lines, as far as that is known.
    pub gaps: u64,
    pub lost_records: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Timestamp>,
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

#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct Member {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member_id: Option<MemberId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<MemberId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub etcd_version: Option<String>,
    pub log_seen: bool,
    /// Whether samples of its metrics were read.
    pub sampled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_stream: Option<String>,
    pub removed: bool,
    /// Starts with earlier lines of the same member before them.
    pub restarts: u64,
    /// Whether its log ends during a start.
    pub start_unfinished: bool,
    /// The times of the latest starts.
    pub starts: Vec<Timestamp>,
    pub compactions: u64,
    pub slowest_compaction_ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub db_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub db_in_use_bytes: Option<u64>,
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
    /// The count and the microseconds in its last sample.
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

/// Requests, not lines. All are lower bounds: etcd logs only the slow tail, and samples in a storm.
#[derive(Serialize, JsonSchema)]
pub struct Requests {
    pub slow: u64,
    pub failed: u64,
    pub abandoned: u64,
    /// The time above which etcd logs a request, if it has said so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threshold_ms: Option<f64>,
    #[serde(flatten)]
    pub times: Times,
    pub by_resource: Vec<RequestGroup>,
    pub by_key: Vec<RequestGroup>,
    pub by_client: Vec<RequestGroup>,
}

#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
pub struct Times {
    pub p50_ms: f64,
    pub p90_ms: f64,
    pub p99_ms: f64,
    pub worst_ms: f64,
}

#[derive(Serialize, JsonSchema)]
pub struct RequestGroup {
    pub name: String,
    pub slow: u64,
    pub failed: u64,
    #[serde(flatten)]
    pub times: Times,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Leadership {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<MemberId>,
    pub leader_id: MemberId,
    pub raft_term: u64,
    pub from: Timestamp,
    /// When it stepped down or was replaced, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<Timestamp>,
}

#[derive(Serialize, JsonSchema)]
pub struct UnexplainedWarning {
    /// Of the first. Messages that differ only in their numbers count as one.
    pub message: String,
    pub log_file: String,
    pub log_line: u64,
    pub count: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct Setting {
    pub note: &'static str,
    pub members: Vec<String>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct IncidentGroup {
    pub severity: Severity,
    pub kind: crate::incidents::Kind,
    pub cause: Cause,
    pub count: u64,
    pub total_ms: u64,
    pub first_at: Timestamp,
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
