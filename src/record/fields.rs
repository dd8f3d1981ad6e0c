use std::num::NonZeroU32;
use std::ops::Range;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::overlay::Overlay;
use super::{MemberId, Raw, RecordId, Tags, Timestamp};

/// How serious etcd thought a line was.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Level {
    Debug,
    #[default]
    Info,
    Warn,
    Error,
    Panic,
    Fatal,
}

impl Level {
    pub(super) const NAMES: &[&str] = &["debug", "info", "warn", "error", "panic", "fatal"];

    /// The name that records carry.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        let all = [Self::Debug, Self::Info, Self::Warn, Self::Error, Self::Panic, Self::Fatal];
        all.into_iter().find(|level| level.name() == name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RecordType {
    #[default]
    Log,
    Incident,
    /// Stands for something that is known to be lost.
    Gap,
    /// Stands for the repeats of a line.
    Summary,
    /// Shows that a stream is being followed.
    Heartbeat,
    /// What a member's endpoints showed at one moment.
    Sample,
}

impl RecordType {
    pub const NAMES: &[&str] = &["log", "incident", "gap", "summary", "heartbeat", "sample"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        let all = [Self::Log, Self::Incident, Self::Gap, Self::Summary, Self::Heartbeat, Self::Sample];
        all.into_iter().find(|record_type| record_type.name() == name)
    }
}

/// Where a record's time came from, best first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clock {
    Own,
    /// The line's own time, but only to the second.
    OwnCoarse,
    Wrapper,
    /// An agent's or a store's, which may be when it read the line.
    Shipper,
    /// A wrapper's time whose year is a guess.
    Yearless,
    PreviousLine,
    #[default]
    Reading,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParseProblem {
    Truncated,
    TooLong,
    TooManyLines,
    TooDeep,
    InvalidUtf8,
    InvalidJson,
    InvalidTime,
}

impl ParseProblem {
    pub fn name(self) -> &'static str {
        match self {
            Self::Truncated => "truncated",
            Self::TooLong => "too_long",
            Self::TooManyLines => "too_many_lines",
            Self::TooDeep => "too_deep",
            Self::InvalidUtf8 => "invalid_utf8",
            Self::InvalidJson => "invalid_json",
            Self::InvalidTime => "invalid_time",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        use ParseProblem::*;
        let all = [Truncated, TooLong, TooManyLines, TooDeep, InvalidUtf8, InvalidJson, InvalidTime];
        all.into_iter().find(|problem| problem.name() == name)
    }
}

/// A stretch of one record's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    start: u32,
    /// One more than the length, which makes `Option<Span>` free.
    past_length: NonZeroU32,
}

impl Span {
    #[inline]
    pub fn new(start: usize, length: usize) -> Self {
        Self { start: start as u32, past_length: NonZeroU32::MIN.saturating_add(length as u32) }
    }

    #[inline]
    pub fn length(self) -> usize {
        (self.past_length.get() - 1) as usize
    }

    #[inline]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.length()
    }
}

impl Default for Span {
    fn default() -> Self {
        Self::new(0, 0)
    }
}

/// Which of the up to three lines of a slow request this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RequestLine {
    Apply,
    Trace,
    Stats,
}

impl RequestLine {
    pub fn name(self) -> &'static str {
        ["apply", "trace", "stats"][self as usize]
    }
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub line: Option<RequestLine>,
    pub id: Option<RecordId>,
    pub primary: bool,
    /// Whether this line is the first to show that the request failed, or was given up by its client.
    pub counts_failed: bool,
    pub counts_abandoned: bool,
    pub op: Option<&'static str>,
    pub key: Option<Span>,
    pub range_end: Option<Span>,
    /// Whether it went through raft as a proposal, where the line tells.
    pub is_write: bool,
    /// The id of a write's raft entry, which is the same on every member.
    pub proposal: Option<std::num::NonZeroU64>,
    /// A stats line whose call ended without a response.
    pub unanswered: bool,
    /// Whether the line is known to hold nothing of a client's but keys, and so no credential.
    pub shows_only_keys: bool,
    /// How long a trace waited for raft, before any local work.
    pub raft_wait_micros: u32,
    pub bytes: Option<u64>,
    pub response_bytes: Option<u64>,
    pub response_count: Option<u64>,
    pub client_address: Option<Span>,
    pub client_user: Option<Span>,
    /// These two only for a request to the API server.
    pub user_agent: Option<Span>,
    pub status_code: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Step {
    pub name: Span,
    pub duration: Duration,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct IncidentStamp {
    pub id: RecordId,
    pub kind: &'static str,
    pub severity: &'static str,
}

/// What a record that stands for several lines says of them.
#[derive(Clone, Debug, Default)]
pub struct Condensed {
    pub line_count: u64,
    /// On a summary: the line that was repeated, and the time of the first repeat.
    pub repeat_of: Option<RecordId>,
    pub first_timestamp: Option<Timestamp>,
}

/// A record's typed fields. Spans hold escaped text, except where noted.
#[derive(Clone, Debug, Default)]
pub struct Fields {
    /// The record's share of the batch's text.
    pub(super) text: Range<u32>,
    /// An index into the batch's origins.
    pub(super) origin: u32,
    pub(super) overlay: Option<Box<Overlay>>,
    pub raw: Raw,
    pub timestamp: Timestamp,
    pub clock: Clock,
    /// Whether it only repeats that an incident is still open, which is for sinks that keep alerts alive.
    pub is_reminder: bool,
    /// Whether a sender pushed it into a live run, so that it has not been merged by time with other streams.
    pub is_unordered: bool,
    /// For a line whose date is far from those around it, the time used for ordering and incident detection.
    pub corrected_time: Option<Timestamp>,
    /// For a line whose time is missing or has only seconds, a neighbour's, which keeps its place in a store that sorts.
    pub sort_time: Option<Timestamp>,
    pub level: Level,
    /// Whether a wrapper gave the level, for a line that has none of its own.
    pub level_is_known: bool,
    pub message: Span,
    pub record_type: RecordType,
    pub record_id: RecordId,
    pub event_name: &'static str,
    pub tags: Tags,
    /// The member that the line names as its writer.
    pub writer_id: Option<MemberId>,
    /// Whether `etcd` holds a field that the stream's context should learn from.
    pub tells_identity: bool,
    pub leader_id: Option<MemberId>,
    pub raft_term: Option<u64>,
    pub peer_id: Option<MemberId>,
    pub peer_address: Option<Span>,
    /// Whether the line is about a connection to the peer port.
    pub is_on_peer_port: bool,
    pub duration: Option<Duration>,
    pub started_at: Option<Timestamp>,
    pub request: Request,
    pub slowest_step: Option<Step>,
    pub k8s_verb: Option<&'static str>,
    pub k8s_group: Option<Span>,
    pub k8s_resource: Option<Span>,
    pub k8s_namespace: Option<Span>,
    pub k8s_name: Option<Span>,
    pub error_type: Option<&'static str>,
    pub error_message: Option<Span>,
    pub stacktrace: Option<Span>,
    pub incident_stamp: Option<IncidentStamp>,
    /// Whether an incident lists this line among its evidence.
    pub is_cited: bool,
    /// The members of the `incident` object, without its braces.
    pub incident: Option<Span>,
    /// The members of the `sample` object, without its braces.
    pub sample: Option<Span>,
    pub logger: Option<Span>,
    pub caller: Option<Span>,
    /// The members of the `etcd` object, without its braces.
    pub etcd: Option<Span>,
    /// On a gap, as far as they are known.
    pub lost_bytes: Option<u64>,
    pub lost_records: Option<u64>,
    pub condensed: Option<Box<Condensed>>,
    /// Counted from 1; 0 on a derived record.
    pub log_line: u64,
    pub parse_problem: Option<ParseProblem>,
}
