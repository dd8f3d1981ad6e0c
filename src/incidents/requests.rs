//! Joins the apply, trace and stats lines of a request, which share no id.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::observe::{Observation, SlowRequest};
use crate::record::{MemberId, RecordId, RequestLine, Timestamp};

/// A request's lines are written within milliseconds, unless the process is frozen between them.
const WAIT: Duration = Duration::from_secs(2);
/// Requests of one member that wait for more lines.
const MAX_WAITING: usize = 256;
/// How far apart two lines may put the same moment, in microseconds.
const TOLERANCE: i64 = 10_000;
/// etcd hides a step that is shorter than this, in microseconds.
const HIDDEN_STEP: i64 = 50_000;
/// Limit: Slow or failed writes that `incidents` remembers in a cluster, so that a write that several members log
/// counts once. The oldest is forgotten, and may count again.
const MAX_PROPOSALS: usize = 512;
/// Limit: Time within which `incidents` counts several members' lines about one write once. A later line counts again.
///
/// A member that lags applies a write late, but seldom by more than this.
const MAX_PROPOSAL_AGE: Duration = Duration::from_secs(60);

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
    /// How well `self`, a later line, fits the last line of a waiting request. Smaller is better.
    #[inline]
    fn distance(&self, earlier: &Self, request: &SlowRequest) -> Option<i64> {
        if self.op != earlier.op || self.key.zip(earlier.key).is_some_and(|(own, other)| own != other) {
            return None;
        }
        let (offset, later_by_at_most) = match (earlier.line, self.line) {
            // An apply starts when raft has agreed.
            (RequestLine::Apply, RequestLine::Trace) if self.is_write && earlier.is_write => {
                let wait = i64::from(request.raft_wait_micros);
                (earlier.start - self.start - wait, if wait == 0 { HIDDEN_STEP } else { TOLERANCE })
            }
            // The apply line of a read-only transaction leaves out the wait, so only the ends agree.
            (RequestLine::Apply, RequestLine::Trace) if request.is_txn => {
                (Some(earlier.end - self.end).filter(|_| self.is_write == earlier.is_write)?, TOLERANCE)
            }
            (RequestLine::Apply, RequestLine::Trace) => (earlier.start - self.start, TOLERANCE),
            // A write that failed has no trace.
            (RequestLine::Trace, RequestLine::Stats) if request.is_unanswered && self.is_write => {
                return None;
            }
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

/// A line's request, and what the line is the first to show of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct RequestCounts {
    pub id: Option<RecordId>,
    pub is_slow: bool,
    pub is_failed: bool,
    pub is_abandoned: bool,
}

pub struct Joined {
    pub counts: RequestCounts,
    pub sighting: RequestSighting,
    /// Whether the member has logged no earlier line of the request.
    pub is_first_here: bool,
}

impl Waiting {
    /// Gives a line of this member its request. `time` is the cluster's, by which `proposals` are forgotten.
    #[inline]
    pub fn join(
        &mut self,
        (observation, request): (&Observation, &SlowRequest),
        member: Option<MemberId>,
        proposals: &mut Proposals,
        time: Timestamp,
    ) -> Joined {
        let SlowRequest { line, op, key, is_write, has_failed, .. } = *request;
        let (start, end, heavy) =
            (request.start.micros(), observation.at.micros(), request.heavy_bytes.is_some());
        let mut sighting = RequestSighting {
            request: observation.id,
            line,
            op,
            key,
            is_write,
            start,
            end,
            failed: false,
            heavy,
        };
        let earlier = self.take_match(&sighting, request);
        let mut known_as = earlier.map(|earlier| earlier.request);
        let mut known_failed = earlier.is_some_and(|earlier| earlier.failed);
        let mut served_here = true;
        if let Some(id) = observation.proposal {
            let proposal = proposals.entry(id, time);
            (known_as, known_failed) = (proposal.request, proposal.failed);
            proposal.request = known_as.or(Some(sighting.request));
            proposal.failed |= has_failed;
            served_here = member.is_none_or(|member| proposed(member, id));
        }
        sighting.request = known_as.unwrap_or(sighting.request);
        sighting.failed = known_failed || has_failed;
        sighting.heavy |= earlier.is_some_and(|earlier| earlier.heavy);
        if served_here {
            self.keep(sighting, earlier.as_ref());
        }
        let counts = RequestCounts {
            id: Some(sighting.request),
            is_slow: known_as.is_none(),
            is_failed: has_failed && !known_failed,
            is_abandoned: request.is_unanswered && !sighting.failed,
        };
        Joined { counts, sighting, is_first_here: earlier.is_none() }
    }

    /// Takes out the request that `line` continues, nearest start first.
    #[inline]
    fn take_match(&mut self, line: &RequestSighting, request: &SlowRequest) -> Option<RequestSighting> {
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
            .filter_map(|(index, earlier)| Some((line.distance(earlier, request)?, index)));
        self.0.remove(fits.min()?.1)
    }

    #[inline]
    fn keep(&mut self, line: RequestSighting, earlier: Option<&RequestSighting>) {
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

/// A write's id starts with the last bytes of the id of the member that the client addressed.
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
    /// Notes that a write was refused. True if that was not known.
    pub fn note_failure(&mut self, id: Option<NonZeroU64>, time: Timestamp) -> bool {
        id.is_none_or(|id| !std::mem::replace(&mut self.entry(id, time).failed, true))
    }

    fn entry(&mut self, id: NonZeroU64, time: Timestamp) -> &mut Proposal {
        while self.0.len() >= MAX_PROPOSALS
            || self
                .0
                .front()
                .is_some_and(|known| time.since(known.time).as_secs() > MAX_PROPOSAL_AGE.as_secs())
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
