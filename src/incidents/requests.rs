//! Joins the apply, trace and stats lines of a request, which share no id.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wide::u8x16;
use xxhash_rust::xxh3::xxh3_64;

use crate::record::{MemberId, Record, RecordId, RequestLine, Timestamp, text};

/// A request's lines are written within milliseconds, unless the process is frozen between them.
const WAIT: Duration = Duration::from_secs(2);
/// Requests of one member that wait for more lines.
const MAX_WAITING: usize = 256;
/// How far apart two lines may put the same moment, in microseconds.
const TOLERANCE: i64 = 10_000;
/// etcd hides a step that is shorter than this, in microseconds.
const HIDDEN_STEP: i64 = 50_000;
/// Writes remembered so that another member's line about one is known.
const MAX_PROPOSALS: usize = 512;

/// What a line says of its request, to be compared with what others said.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RequestSighting {
    pub request: RecordId,
    line: RequestLine,
    /// Hashes of the operation, and of the key if the line has one.
    op: u64,
    key: Option<u64>,
    is_write: bool,
    start: i64,
    end: i64,
    pub failed: bool,
    /// Whether its response or value is large enough to explain its time.
    pub heavy: bool,
}

impl RequestSighting {
    #[inline]
    pub fn of(record: Record<'_>, line: RequestLine) -> Self {
        let (fields, request) = (record.fields, &record.fields.request);
        // A trace loses the bytes of a key that are not UTF-8, so only the plain start is compared.
        let plain_start = |key: &[u8]| {
            xxh3_64(&key[..key.iter().position(|&byte| byte == b'\\' || byte > 0x7e).unwrap_or(key.len())])
        };
        let is_odd = |block: u8x16| block.simd_eq(u8x16::splat(b'\\')) | text::is_between(block, 0x80, 0xff);
        let is_plain = |key| text::find_where(key, 0, is_odd).is_none();
        let key = request.key.map(|key| record.escaped_bytes(key));
        Self {
            request: fields.record_id,
            line,
            op: xxh3_64(request.op.unwrap_or_default().as_bytes()),
            key: key.map(|key| if is_plain(key) { xxh3_64(key) } else { plain_start(key) }),
            is_write: request.is_write,
            start: fields.started_at.unwrap_or(fields.timestamp).micros(),
            end: fields.timestamp.micros(),
            failed: false,
            heavy: false,
        }
    }

    /// How well `self`, a later line, fits the last line of a waiting request. Smaller is better.
    #[inline]
    fn distance(&self, earlier: &Self, record: Record<'_>) -> Option<i64> {
        if self.op != earlier.op || self.key.zip(earlier.key).is_some_and(|(own, other)| own != other) {
            return None;
        }
        let request = &record.fields.request;
        let (offset, later_by_at_most) = match (earlier.line, self.line) {
            // An apply starts when raft has agreed.
            (RequestLine::Apply, RequestLine::Trace) if self.is_write && earlier.is_write => {
                let wait = i64::from(request.raft_wait_micros);
                (earlier.start - self.start - wait, if wait == 0 { HIDDEN_STEP } else { TOLERANCE })
            }
            // The apply line of a read-only transaction leaves out the wait, so only the ends agree.
            (RequestLine::Apply, RequestLine::Trace) if request.op == Some("txn") => {
                (Some(earlier.end - self.end).filter(|_| self.is_write == earlier.is_write)?, TOLERANCE)
            }
            (RequestLine::Apply, RequestLine::Trace) => (earlier.start - self.start, TOLERANCE),
            // A write that failed has no trace.
            (RequestLine::Trace, RequestLine::Stats) if request.unanswered && self.is_write => return None,
            (RequestLine::Trace, RequestLine::Stats) => (earlier.start - self.start, TOLERANCE),
            // Without a trace, all that is known is that the apply lies inside the call.
            (RequestLine::Apply, RequestLine::Stats)
                if self.key == earlier.key && earlier.start + TOLERANCE >= self.start =>
            {
                return Some(TOLERANCE + self.end - earlier.end);
            }
            _ => return None,
        };
        (-TOLERANCE..=later_by_at_most).contains(&offset).then_some(offset.abs())
    }
}

/// One member's requests that may get another line.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Waiting(VecDeque<RequestSighting>);

impl Waiting {
    /// Takes out the request that `line` continues, nearest start first.
    #[inline]
    pub fn take_match(&mut self, line: &RequestSighting, record: Record<'_>) -> Option<RequestSighting> {
        let oldest = Timestamp::from_micros(line.end).minus(WAIT).micros();
        while self.0.front().is_some_and(|waiting| waiting.end < oldest) {
            self.0.pop_front();
        }
        if line.line == RequestLine::Apply {
            return None;
        }
        let fits = self
            .0
            .iter()
            .enumerate()
            .filter_map(|(index, earlier)| Some((line.distance(earlier, record)?, index)));
        self.0.remove(fits.min()?.1)
    }

    #[inline]
    pub fn keep(&mut self, line: RequestSighting, earlier: Option<&RequestSighting>) {
        if line.line != RequestLine::Stats {
            if self.0.len() == MAX_WAITING {
                self.0.pop_front();
            }
            self.0.push_back(RequestSighting {
                key: line.key.or(earlier.and_then(|earlier| earlier.key)),
                ..line
            });
        }
    }
}

/// A write's id starts with the end of the id of the member that the client addressed.
#[inline]
pub fn proposed(member: MemberId, write: NonZeroU64) -> bool {
    member.get() as u16 == (write.get() >> 48) as u16
}

/// What is known of a write, which every member applies under the same id.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Proposal {
    id: NonZeroU64,
    time: Timestamp,
    /// Set once it has been counted as slow.
    pub request: Option<RecordId>,
    pub failed: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Proposals(VecDeque<Proposal>);

impl Proposals {
    pub fn entry(&mut self, id: NonZeroU64, time: Timestamp) -> &mut Proposal {
        // A member that lags applies a write late, but seldom by more than a minute.
        while self.0.len() >= MAX_PROPOSALS
            || self.0.front().is_some_and(|known| time.since(known.time).as_secs() > 60)
        {
            self.0.pop_front();
        }
        let index = self.0.iter().rposition(|known| known.id == id).unwrap_or_else(|| {
            self.0.push_back(Proposal { id, time, request: None, failed: false });
            self.0.len() - 1
        });
        &mut self.0[index]
    }
}
