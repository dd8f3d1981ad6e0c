//! The records of one ordering key, and how its attempts have gone.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::refusals::UnprovenRefusal;
use super::request::{RecordRef, Request, TimeSpan};
use crate::delivery::{ErrorKind, Failure, Outage};

/// Limit: Requests in flight for one ordering key, in sinks that let them overlap. Further requests wait.
const MAX_OVERLAP: usize = 8;

/// An unbroken run of one key's failures.
pub struct KeyOutage {
    pub outage: Outage,
    pub failure: Failure,
    pub failed_at: Instant,
    pub retry_at: Instant,
    /// Whether the failure is known not to affect other keys.
    pub is_isolated: bool,
}

/// What a key adds to the totals of its sink.
#[derive(Clone, Copy, Default)]
pub struct Load {
    /// Unsent bytes that count against taking more batches.
    pub blocking_bytes: usize,
    pub failing_keys: usize,
    /// The failing keys, except those that are only rate-limited.
    pub down_keys: usize,
}

impl Load {
    pub fn replace(&mut self, old: Self, new: Self) {
        self.blocking_bytes = self.blocking_bytes + new.blocking_bytes - old.blocking_bytes;
        self.failing_keys = self.failing_keys + new.failing_keys - old.failing_keys;
        self.down_keys = self.down_keys + new.down_keys - old.down_keys;
    }
}

#[derive(Default)]
pub struct KeyQueue {
    /// Requests that have failed, in order. They go before `fresh`, one at a time.
    retries: VecDeque<Request>,
    fresh: VecDeque<RecordRef>,
    /// The size of `retries` and `fresh` together.
    bytes: usize,
    /// Whether the fresh records have waited long enough for others.
    pub is_ready: bool,
    /// The start and the times of each attempt in flight.
    in_flight: Vec<(Instant, Option<TimeSpan>)>,
    /// The start of the latest attempt that the destination has taken.
    stored_at: Option<Instant>,
    pub outage: Option<KeyOutage>,
    pub unproven_refusal: Option<UnprovenRefusal>,
    /// The scheduler's last view of this key: its place in the timetable, and its share of the load.
    pub due: Option<Instant>,
    pub counted: Load,
}

impl KeyQueue {
    pub fn push(&mut self, record: RecordRef) {
        self.bytes += record.bytes as usize;
        self.fresh.push_back(record);
    }

    /// Puts a request back in its place.
    pub fn push_retry(&mut self, request: Request) {
        if let Some(first) = request.records.first() {
            self.bytes += request.bytes();
            let place = self.retries.partition_point(|earlier| earlier.records[0] < *first);
            self.retries.insert(place, request);
        }
    }

    pub fn first_retry(&self) -> Option<&Request> {
        self.retries.front()
    }

    /// The first retry, or else as many fresh records as fit.
    pub fn pop(&mut self, max_bytes: usize, max_records: usize) -> Request {
        let request = self.retries.pop_front().unwrap_or_else(|| {
            let count = self.fitting(max_bytes, max_records);
            Request::of(self.fresh.drain(..count).collect())
        });
        self.bytes -= request.bytes();
        self.is_ready &= !self.fresh.is_empty();
        request
    }

    fn fitting(&self, max_bytes: usize, max_records: usize) -> usize {
        let mut bytes = 0;
        let fits = |record: &&RecordRef| {
            bytes += record.bytes as usize;
            bytes <= max_bytes
        };
        self.fresh.iter().take(max_records).take_while(fits).count().max(1).min(self.fresh.len())
    }

    /// All that is not in flight, in order.
    pub fn records(&self) -> impl Iterator<Item = RecordRef> {
        self.retries.iter().flat_map(|request| &request.records).chain(&self.fresh).copied()
    }

    pub fn remove(&mut self, record: RecordRef) {
        self.bytes -= record.bytes as usize;
        self.fresh.retain(|other| *other != record);
        self.retries.retain_mut(|request| {
            request.records.retain(|other| *other != record);
            !request.records.is_empty()
        });
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn len(&self) -> usize {
        self.retries.iter().map(|request| request.records.len()).sum::<usize>() + self.fresh.len()
    }

    pub fn fresh_records(&self) -> usize {
        self.fresh.len()
    }

    pub fn is_empty(&self) -> bool {
        self.retries.is_empty() && self.fresh.is_empty()
    }

    pub fn is_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    pub fn note_started(&mut self, started: Instant, request: &Request) {
        self.in_flight.push((started, TimeSpan::of(&request.records)));
    }

    pub fn note_finished(&mut self, started: Instant) {
        if let Some(position) = self.in_flight.iter().position(|(other, _)| *other == started) {
            self.in_flight.remove(position);
        }
    }

    pub fn note_success(&mut self, started: Instant) {
        self.stored_at = self.stored_at.max(Some(started));
        // An attempt that began before the last failure says nothing of how things are now.
        self.outage.take_if(|outage| outage.failed_at <= started);
        self.unproven_refusal = None;
    }

    /// Whether the destination has taken other records of this key since it first refused the request.
    pub fn has_proof_against(&self, request: &Request) -> bool {
        request.refused_at.is_some() && self.stored_at > request.refused_at
    }

    /// When it can next make an attempt, unless that waits for an answer or for more records.
    pub fn next_attempt_at(&self, now: Instant, overlap_after: Duration) -> Option<Instant> {
        let is_in_order = self.retries.is_empty() && self.outage.is_none() && self.unproven_refusal.is_none();
        if self.is_empty() || is_in_order && !self.is_ready {
            return None;
        }
        match self.in_flight.last() {
            None => Some(self.outage.as_ref().map_or(now, |outage| outage.retry_at)),
            Some((started, _)) => {
                (is_in_order && self.in_flight.len() < MAX_OVERLAP).then(|| *started + overlap_after)
            }
        }
    }

    /// The span of record timestamps in flight, if the next request were sent too.
    pub fn span_with_next(&self, max_bytes: usize, max_records: usize) -> Duration {
        let next = TimeSpan::of(self.fresh.iter().take(self.fitting(max_bytes, max_records)));
        let spans = self.in_flight.iter().filter_map(|(_, span)| *span).chain(next);
        spans.reduce(TimeSpan::join).map_or(Duration::ZERO, TimeSpan::length)
    }

    pub fn load(&self) -> Load {
        // Later batches may hold other keys' records, or a record that shows who is at fault for a refusal.
        let lets_others_pass =
            self.unproven_refusal.is_some() || self.outage.as_ref().is_some_and(|outage| outage.is_isolated);
        Load {
            blocking_bytes: if lets_others_pass { 0 } else { self.bytes },
            failing_keys: usize::from(self.outage.is_some()),
            down_keys: usize::from(
                self.outage.as_ref().is_some_and(|outage| outage.failure.kind != ErrorKind::Throttled),
            ),
        }
    }
}
