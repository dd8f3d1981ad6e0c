//! Merges one cluster's pushed streams in order of time.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::members::NamedMembers;
use super::queue::StreamQueue;
use super::urgency::Urgency;
use super::{Judge, RecordIndex, judge_at_once};
use crate::incidents::cluster::{Arrival, Outcome};
use crate::incidents::observe::{Observation, Signal};
use crate::incidents::requests::{Proposals, RequestCounts};
use crate::record::Reached;
use crate::record::{MAX_LIVE_AGE, MAX_ZONE_ERROR, Origin, Record, RecordId, Timestamp};

/// Limit: Pushed streams of one cluster that `incidents` puts in order of time. A new stream replaces one that has
/// nothing waiting, or else is not ordered.
const MAX_STREAMS: usize = 32;
/// How many seconds a line that has jumped in time waits for the next to confirm it.
const CONFIRM_WITHIN: u64 = 3;
/// How many seconds after a heartbeat any lines that its sender had not yet read would have arrived.
const HEARTBEAT_SETTLES: u64 = 2;

/// Waits are counted in the seconds of the run, so that the time in which etcdship was down or blocked does not count.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Backlog {
    /// In the order of their names, which decides ties.
    streams: Vec<StreamQueue>,
    named: NamedMembers,
    /// For the requests of records, in the order of arrival.
    proposals: Proposals,
    second: u64,
    /// The seconds in which the last line came, and in which old lines began to.
    heard_in: u64,
    began_in: u64,
    /// Whether the last line was old.
    is_behind: bool,
    urgency: Urgency,
    /// Whether a line has come that is not part of a start. Until then, the other members may not be named yet.
    is_past_start: bool,
    judged_until: Timestamp,
}

#[derive(Clone, Copy)]
pub struct Progress {
    pub reached: Reached,
    /// Whether observations wait for a member.
    pub is_waiting: bool,
    pub silent_for: Duration,
    /// Whether a live line that may show an outage has lately been judged.
    pub has_live_evidence: bool,
}

impl Backlog {
    pub fn weight(&self) -> usize {
        self.streams.iter().map(StreamQueue::weight).sum()
    }

    pub fn waiting(&self) -> usize {
        self.streams.iter().map(StreamQueue::len).sum()
    }

    fn is_empty(&self) -> bool {
        self.streams.iter().all(StreamQueue::is_empty)
    }

    fn time_since(&self, second: u64) -> Duration {
        Duration::from_secs(self.second.saturating_sub(second))
    }

    pub fn progress(&self, now: Timestamp, wait: Duration) -> Progress {
        let (is_waiting, silent_for) = (!self.is_empty(), self.time_since(self.heard_in));
        let reached = match self.is_behind {
            _ if self.urgency.has_ended_wait() => Reached::Unknown,
            _ if is_waiting => Reached::Backlog,
            true if silent_for < wait && !self.streams.iter().all(|stream| stream.is_live) => {
                Reached::Backlog
            }
            true => Reached::Present,
            false => Reached::Unknown,
        };
        Progress { reached, is_waiting, silent_for, has_live_evidence: self.urgency.has_evidence(now, wait) }
    }

    pub fn take(
        &mut self,
        record: Record<'_>,
        place: RecordIndex,
        now: Timestamp,
        judge: &mut impl Judge,
    ) -> Outcome {
        let mut observation = Observation::of(record);
        let is_members =
            !observation.signal.is_of_other_witness() && observation.signal != Signal::ClientError;
        // Most requests to the API server cannot load etcd.
        if observation.signal.is_of_other_witness() && observation.value.is_none() {
            return Outcome::default();
        }
        let Some(index) = self.stream_of(record.origin, observation.at) else {
            return judge_at_once(record, &observation, Arrival::Live, judge);
        };
        self.streams[index].is_members_log |= is_members;
        if let Some(id) = self.find_copy(index, &observation, judge) {
            return Outcome {
                request: RequestCounts { id, ..RequestCounts::default() },
                ..Outcome::default()
            };
        }
        self.urgency.expire(now, judge.wait());
        let is_unconfirmed = self.date(index, &mut observation, now);
        // One line that goes back in time is no reason to expect a backlog of the others.
        if is_unconfirmed && self.streams[index].dating.previous() > Some(observation.at) {
            self.streams[index].heard_in = self.second;
        } else if !observation.is_misdated() {
            self.note_arrival(index, &observation, is_unconfirmed, now, judge.wait());
        }
        let request = self.join_request(index, &observation);
        let stream = &self.streams[index];
        let is_next = stream.is_empty()
            && !is_unconfirmed
            && (observation.is_misdated()
                || stream.is_live && self.is_empty()
                || self.earliest().is_none_or(|earliest| (observation.at, index) < earliest)
                    && !self.must_wait(observation.at, index, judge.wait()));
        if stream.is_live && observation.is_urgent() {
            self.urgency.note_line(now, (!is_next).then_some(self.second));
        }
        let mut outcome = Outcome { request, ..Outcome::default() };
        if is_next {
            let judged = judge_at_once(record, &observation, self.arrival(index, observation.at), judge);
            // The cluster alone knows a copy from another stream of the same member.
            let is_copy = !judged.request.is_slow && judged.request.id == Some(observation.id);
            outcome = if is_copy { judged } else { Outcome { request, ..judged } };
            self.note_judged(index, &observation);
        } else {
            self.streams[index].push(record, observation, request.id, place, is_unconfirmed.then_some(now));
        }
        self.judge_ready(judge);
        outcome
    }

    fn stream_of(&mut self, origin: &Arc<Origin>, time: Timestamp) -> Option<usize> {
        if let known @ Some(_) = self.streams.iter().position(|stream| Arc::ptr_eq(&stream.origin, origin)) {
            return known;
        }
        let order = |stream: &StreamQueue| {
            (&stream.origin.log_stream, stream.origin.namesake).cmp(&(&origin.log_stream, origin.namesake))
        };
        if self.streams.len() >= MAX_STREAMS && self.streams.binary_search_by(order).is_err() {
            let idle = (0..self.streams.len()).filter(|&index| self.streams[index].is_empty());
            self.streams.remove(idle.min_by_key(|&index| self.streams[index].heard_in)?);
        }
        let index = match self.streams.binary_search_by(order) {
            Ok(index) => index,
            Err(index) => {
                self.streams.insert(index, StreamQueue::new(origin, self.second));
                index
            }
        };
        self.streams[index].origin = Arc::clone(origin);
        self.named.note_origin(origin, time, self.second);
        Some(index)
    }

    fn find_copy(
        &self,
        index: usize,
        observation: &Observation,
        judge: &impl Judge,
    ) -> Option<Option<RecordId>> {
        let stream = &self.streams[index];
        // A line that is in order costs one comparison.
        if stream
            .unconfirmed_time()
            .or(stream.dating.previous())
            .is_none_or(|previous| previous < observation.at)
        {
            return None;
        }
        stream
            .find_copy(observation)
            .or_else(|| judge.find_copy(&stream.origin, observation.id, observation.at))
    }

    /// Corrects a wrong date. True if only the stream's next line can show whether it is one.
    fn date(&mut self, index: usize, observation: &mut Observation, now: Timestamp) -> bool {
        let is_empty = self.is_empty();
        let (stream, time) = (&mut self.streams[index], observation.at);
        if stream.unconfirmed_time() == Some(time) {
            return true;
        }
        stream.date(Some(time));
        if stream.dating.is_jump(time) {
            let was_live = stream.is_live || stream.dating.previous().is_none() && is_empty;
            if !was_live || !{ stream.pace }.is_live(time, now) {
                return true;
            }
        }
        if let Some(corrected) = stream.dating.date(time, None, now) {
            observation.correct_time(corrected);
        }
        false
    }

    fn note_arrival(
        &mut self,
        index: usize,
        observation: &Observation,
        is_unconfirmed: bool,
        now: Timestamp,
        wait: Duration,
    ) {
        let stream = &mut self.streams[index];
        // In an outage, a sender that only keeps pace with its backlog must not be taken for a clock that is behind.
        if self.urgency.has_ended_wait() && self.urgency.has_evidence(now, wait) {
            stream.pace.restart(now);
        }
        let is_live = stream.pace.is_live(observation.at, now);
        (stream.heard_in, stream.is_live, stream.heartbeat) = (self.second, is_live, None);
        stream.complete_until =
            if is_live && !is_unconfirmed { now } else { stream.complete_until.min(observation.at) };
        let is_new_backlog = !self.is_behind || self.time_since(self.heard_in) >= wait;
        if self.urgency.has_ended_wait() {
            if !is_live && observation.at < self.judged_until {
                self.urgency.end_wait(now);
            }
        } else if !is_live && is_new_backlog && self.is_empty() {
            // Those that were live before may have been cut off with this one.
            self.began_in = self.second;
            self.streams.iter_mut().for_each(|stream| stream.is_live = false);
        }
        self.is_behind = !is_live;
        self.heard_in = self.second;
        self.named.note_arrival(observation, self.second);
        self.is_past_start |= !is_part_of_start(observation);
    }

    /// A record is delivered before its observation is judged, so it cannot wait for the cluster to find its request.
    fn join_request(&mut self, index: usize, observation: &Observation) -> RequestCounts {
        let stream = &mut self.streams[index];
        // A write is remembered until the members that are behind have come to it.
        let time = if stream.is_live { observation.at } else { self.judged_until };
        match observation.request() {
            Some(request) => {
                let member = stream.origin.member_id;
                stream.requests.join((observation, request), member, &mut self.proposals, time).counts
            }
            None => {
                let is_failed = observation.signal == Signal::FailedApply
                    && self.proposals.note_failure(observation.proposal, time);
                RequestCounts { is_failed, ..RequestCounts::default() }
            }
        }
    }

    /// The time of the first observation that waits, and its stream.
    #[inline]
    fn earliest(&self) -> Option<(Timestamp, usize)> {
        self.streams.iter().zip(0..).filter_map(|(stream, index)| Some((stream.next_time()?, index))).min()
    }

    /// Whether a known member may still send something from before this time of the stream at `index`.
    fn must_wait(&self, time: Timestamp, index: usize, wait: Duration) -> bool {
        if self.urgency.has_ended_wait() {
            return false;
        }
        let is_recent = |second: u64| self.time_since(second.max(self.began_in)) < wait;
        let is_behind = |(other, stream): (usize, &StreamQueue)| {
            let is_expected = !stream.is_live && stream.complete_until <= time && is_recent(stream.heard_in);
            other != index && stream.next_time().is_none() && (is_expected || !stream.is_empty())
        };
        if self.streams.iter().enumerate().any(is_behind) {
            return true;
        }
        let nameless =
            self.streams.iter().filter(|it| it.is_members_log && it.origin.member_id.is_none()).count();
        let is_unclear = !self.is_past_start && self.streams.iter().all(|stream| !stream.is_live);
        self.named.missing(is_recent) > nameless || is_unclear && is_recent(self.heard_in)
    }

    fn judge_ready(&mut self, judge: &mut (impl Judge + ?Sized)) {
        while let Some((time, index)) = self.earliest() {
            // The place of a line with a wrong date is right after the one before it.
            if !self.streams[index].is_next_misdated() && self.must_wait(time, index, judge.wait()) {
                return;
            }
            self.judge_first(index, judge);
        }
        if self.is_empty() {
            self.urgency.note_all_judged();
        }
    }

    /// How a line of the stream at `index` relates in time to those already evaluated.
    #[inline]
    fn arrival(&self, index: usize, time: Timestamp) -> Arrival {
        let stream = &self.streams[index];
        if stream.is_live && stream.dating.previous().is_none_or(|last| last.since(time) <= MAX_LIVE_AGE) {
            Arrival::Live
        } else if self.urgency.has_ended_wait() && time < self.judged_until {
            Arrival::Overtaken
        } else {
            Arrival::Old
        }
    }

    fn judge_first(&mut self, index: usize, judge: &mut (impl Judge + ?Sized)) {
        let Some(time) = self.streams[index].next_time() else { return };
        let arrival = self.arrival(index, time);
        if let Some(observation) = self.streams[index].judge_first(arrival, judge) {
            self.note_judged(index, &observation);
        }
    }

    fn note_judged(&mut self, index: usize, observation: &Observation) {
        if observation.is_misdated() {
            return;
        }
        let complete_until = &mut self.streams[index].complete_until;
        *complete_until = observation.at.max(*complete_until);
        self.judged_until = self.judged_until.max(observation.at);
        self.named.note_judged(observation);
    }

    /// Judges the oldest observations until no more than this weight is left.
    #[inline]
    pub fn shrink_to(&mut self, weight: usize, judge: &mut (impl Judge + ?Sized)) {
        while self.weight() > weight {
            match self.earliest() {
                Some((_, index)) => self.judge_first(index, judge),
                None => self.streams.iter_mut().for_each(StreamQueue::date_alone),
            }
        }
    }

    pub fn note_heartbeat(&mut self, origin: &Arc<Origin>, time: Timestamp) {
        if let Some(index) = self.stream_of(origin, time) {
            let stream = &mut self.streams[index];
            stream.is_members_log = true;
            if stream.heartbeat.replace(time).is_none() {
                stream.heard_in = self.second;
            }
        }
    }

    /// False once it has no stream left.
    pub fn pass_second(&mut self, now: Timestamp, evict_after: Duration, judge: &mut dyn Judge) -> bool {
        self.second += 1;
        self.urgency.pass_second(self.second, now, judge.wait());
        if self.judged_until.since(now) > MAX_ZONE_ERROR {
            let latest = self.streams.iter().filter_map(|stream| stream.dating.previous()).max();
            self.judged_until = self.judged_until.min(latest.unwrap_or(now));
        }
        for stream in &mut self.streams {
            let silent_for = self.second.saturating_sub(stream.heard_in);
            if silent_for >= CONFIRM_WITHIN {
                stream.date_alone();
            }
            if let Some(time) = stream.heartbeat.take_if(|_| silent_for >= HEARTBEAT_SETTLES) {
                stream.complete_until = stream.complete_until.max(time.min(now));
                stream.is_live |= now.since(time) <= MAX_LIVE_AGE;
            }
        }
        if self.time_since(self.heard_in) > evict_after {
            self.shrink_to(0, judge);
        }
        self.judge_ready(judge);
        let second = self.second;
        let is_recent =
            |stream: &StreamQueue| Duration::from_secs(second.saturating_sub(stream.heard_in)) <= evict_after;
        self.streams.retain(|stream| !stream.is_empty() || is_recent(stream));
        !self.streams.is_empty()
    }
}

/// Whether a member can write this before it has named the others, without it being evidence of anything.
fn is_part_of_start(observation: &Observation) -> bool {
    use Signal::{Configuration, MemberAdded, Other, Raft, Starting, StartupStep};
    observation.fault.is_none()
        && observation.proof.is_none()
        && matches!(
            observation.signal,
            Starting | StartupStep | Signal::Compacted | Configuration | MemberAdded | Raft | Other
        )
}
