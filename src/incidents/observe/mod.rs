//! Extracts from a record all that the tracker needs. Nothing past this module reads log text.

mod call;
mod excerpt;
mod fault;
mod proof;
mod request;
mod settings;
mod signal;

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::etcd::{duration, json};
use crate::record::{Clock, Level, MemberId, Origin, ParseProblem, Record, RecordId, Sample, Timestamp};
pub use call::ApiCall;
pub use excerpt::{Excerpt, SavedExcerpt};
pub use fault::{Corruption, Fault, NoSpace};
pub use proof::Proof;
pub use request::{SlowRequest, Spent};
pub use settings::{Settings, TlsFiles};
pub use signal::{Complaint, Loss, Signal};

const VOTERS: &str = "voters=(";
const MAX_VOTERS: usize = 16;

/// What one line shows. Any text in it is only for wording. It is saved in checkpoints while it waits in a backlog.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Observation {
    pub id: RecordId,
    pub at: Timestamp,
    pub line: u64,
    pub signal: Signal,
    /// Whether the time is only that of its second, its wrapper or the line before.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_time_rough: bool,
    /// The line's own date, if that seemed wrong and `at` is that of a neighbour.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wrong_date: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_false")]
    pub has_tags: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    pub names_writer: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leader: Option<MemberId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub term: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<MemberId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration: Option<Duration>,
    /// The id of a write's raft entry, which is the same on every member.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proposal: Option<NonZeroU64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<Box<Proof>>,
}

/// An observation, with its origin and the text to quote.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub observation: &'a Observation,
    pub origin: &'a Arc<Origin>,
    pub excerpt: Excerpt<'a>,
}

/// What only one kind of line has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Value {
    Request(SlowRequest),
    Voters(Vec<Voter>),
    Settings(Box<Settings>),
    /// A hash that is the same for the last line of each attempt to start, and differs within one.
    Exit(u64),
    Database(DatabaseSize),
    /// With its size, if the line gives it. A drift that a slow answer explains has no value.
    Drift(Option<Duration>),
    PeerError {
        is_refusal: bool,
    },
    Sample(Box<Sample>),
    Call(ApiCall),
}

/// As of a compaction or a defragmentation.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DatabaseSize {
    pub bytes: u64,
    pub in_use_bytes: Option<u64>,
    pub has_shrunk: bool,
}

/// An id in raft's configuration, which is decimal up to 3.6 and hex from 3.7.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Voter {
    /// Holds if a member with this id is known.
    pub as_hex: Option<MemberId>,
    pub otherwise: Option<MemberId>,
}

/// Whether a line that is not etcd's can be evidence.
#[inline]
pub fn is_host_exit(record: Record<'_>) -> bool {
    record.fields.level == Level::Fatal && record.fields.error_message.is_some()
}

/// Whether a line that any member may have written means something without its writer. Starts, stops and elections of
/// several members, read as one's, would look like crashes.
#[cold]
pub fn holds_without_writer(record: Record<'_>) -> bool {
    use Signal::*;
    let signal = Signal::of(record);
    matches!(signal, SlowRequest | FailedApply | ReadRetry | SlowFsync | LateHeartbeat)
        || matches!(signal, ClockDrift | SpaceAlarmDisarmed | CorruptionAlarmDisarmed | Crash | Ready)
        || signal.is_of_other_witness()
        || Fault::of(record, signal).is_some()
}

fn is_false(flag: &bool) -> bool {
    !flag
}

impl Observation {
    #[inline]
    pub fn of(record: Record<'_>) -> Self {
        let (fields, signal) = (record.fields, Signal::of(record));
        Self {
            id: fields.record_id,
            at: fields.timestamp,
            line: fields.log_line,
            signal,
            is_time_rough: fields.clock != Clock::Own,
            wrong_date: None,
            has_tags: !fields.tags.is_empty(),
            names_writer: fields.writer_id.is_some(),
            leader: fields.leader_id,
            term: fields.raft_term,
            peer: fields.peer_id,
            duration: fields.duration,
            proposal: fields.request.proposal,
            fault: Fault::of(record, signal),
            value: Value::of(record, signal),
            proof: Proof::of(record, signal),
        }
    }

    pub fn correct_time(&mut self, time: Timestamp) {
        if let Some(Value::Request(request)) = &mut self.value {
            request.start = time.minus(self.at.since(request.start));
        }
        let logged = self.wrong_date.unwrap_or(self.at);
        (self.at, self.wrong_date) = (time, Some(logged).filter(|&logged| logged != time));
    }

    pub fn is_misdated(&self) -> bool {
        self.wrong_date.is_some()
    }

    #[inline]
    pub fn request(&self) -> Option<&SlowRequest> {
        if let Some(Value::Request(request)) = &self.value { Some(request) } else { None }
    }

    pub fn settings(&self) -> Option<&Settings> {
        if let Some(Value::Settings(settings)) = &self.value { Some(settings) } else { None }
    }

    pub fn sample(&self) -> Option<&Sample> {
        if let Some(Value::Sample(sample)) = &self.value { Some(sample) } else { None }
    }

    /// Whether it shows only that its member was running at that time.
    pub fn is_plain(&self) -> bool {
        self.signal == Signal::Other && !self.has_tags && !self.names_writer && self.proof.is_none()
    }

    /// Whether it can be the start of an outage.
    pub fn is_urgent(&self) -> bool {
        let is_alarm = matches!(self.fault, Some(Fault::NoSpace(_) | Fault::DiskFull | Fault::Corruption(_)));
        let has_waited = self.request().is_some_and(|request| request.has_failed || request.is_unanswered);
        self.signal.lacks_leader()
            || matches!(self.signal, Signal::Crash | Signal::Killed | Signal::ReadRetry)
            || is_alarm
            || has_waited
            || self.sample().is_some_and(Sample::shows_trouble)
    }
}

impl Value {
    #[inline]
    fn of(record: Record<'_>, signal: Signal) -> Option<Self> {
        match signal {
            Signal::SlowRequest => SlowRequest::of(record).map(Self::Request),
            Signal::Configuration => voters(record).map(Self::Voters),
            Signal::Starting | Signal::StartupStep => Settings::of(record).map(Box::new).map(Self::Settings),
            Signal::Crash | Signal::Killed | Signal::HostExit => {
                let has_header = record.fields.caller.or(record.fields.logger).is_some();
                Some(Self::Exit(xxh3_64_with_seed(record.message().as_bytes(), u64::from(has_header))))
            }
            Signal::DefragFinished | Signal::Compacted => database_size(record).map(Self::Database),
            Signal::ClockDrift => drift(record),
            Signal::Sample if record.fields.parse_problem == Some(ParseProblem::InvalidTime) => None,
            Signal::Sample => record.sample().map(Box::new).map(Self::Sample),
            Signal::ApiRequest => ApiCall::of(record).map(Self::Call),
            Signal::PeerLost(..) => record.fields.error_message.is_some().then_some(Self::PeerError {
                is_refusal: record.fields.error_type == Some("connection_refused"),
            }),
            _ => None,
        }
    }
}

fn voters(record: Record<'_>) -> Option<Vec<Voter>> {
    if record.event_name() == "raft.ticks_advanced" {
        let own = Some(record.origin.member_id?);
        return Some(vec![Voter { as_hex: own, otherwise: own }]);
    }
    let message = record.message();
    let start = memchr::memmem::find(message.as_bytes(), VOTERS.as_bytes())?;
    let (list, _) = message[start + VOTERS.len()..].split_once(')')?;
    let read = |id: &str| {
        let as_hex = if id.len() <= 16 { MemberId::from_hex(id) } else { None };
        let otherwise = id.parse().map_or(as_hex, MemberId::new);
        as_hex.or(otherwise).map(|_| Voter { as_hex, otherwise })
    };
    Some(list.split(' ').filter_map(read).take(MAX_VOTERS).collect())
}

fn database_size(record: Record<'_>) -> Option<DatabaseSize> {
    let (mut bytes, mut in_use_bytes, mut has_shrunk) = (None, None, false);
    json::scan_members(record.escaped(record.fields.etcd?), 0, |member| match member.name {
        "current-db-size-bytes" => bytes = member.value.parse().ok(),
        "current-db-size-in-use-bytes" => in_use_bytes = member.value.parse().ok(),
        "current-db-size-bytes-diff" => has_shrunk = member.value.starts_with('-'),
        _ => {}
    });
    Some(DatabaseSize { bytes: bytes?, in_use_bytes, has_shrunk })
}

fn drift(record: Record<'_>) -> Option<Value> {
    let members = record.fields.etcd.map_or("", |etcd| record.escaped(etcd));
    let [drift, round_trip] =
        ["clock-drift", "rtt"].map(|name| json::member(members, name).and_then(duration::from_json));
    // A slow answer is measured as drift too.
    let is_slow_answer = round_trip.zip(drift).is_some_and(|(round_trip, drift)| round_trip * 2 > drift);
    (!is_slow_answer).then_some(Value::Drift(drift))
}
