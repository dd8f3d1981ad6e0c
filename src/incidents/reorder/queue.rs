//! One pushed stream: its waiting observations, and its progress.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::pace::Pace;
use super::{Judge, RecordIndex};
use crate::incidents::cluster::Arrival;
use crate::incidents::observe::{Excerpt, Line, Observation, SavedExcerpt, Value};
use crate::incidents::requests::Waiting;
use crate::record::{Dating, Origin, Record, RecordId, Timestamp};

/// An origin takes about as much room as this many observations.
const ORIGIN_WEIGHT: usize = 8;
/// The weights of a sample, and of a request to the API server with its client.
const SAMPLE_WEIGHT: usize = 6;
const CALL_WEIGHT: usize = 2;
/// Of the lines within this time that show only that a member runs, the first and the last are enough.
const PLAIN_EVERY: Duration = Duration::from_secs(1);
/// Limit: Waiting lines of a pushed stream that `incidents` searches to put a delayed request back in order. A line
/// that belongs further back stays out of order.
///
/// It also bounds the search for a duplicate. The cluster finds the others.
const MAX_SEARCHED: usize = 2048;
/// A log's own lines can be out of order by this much. A longer step back is a request that was overtaken.
const MAX_DISORDER: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StreamQueue {
    /// Of the last line that came.
    pub origin: Arc<Origin>,
    /// Of the last observation that was queued, and of the last that has left the queue.
    #[serde(skip)]
    back_origin: Option<Arc<Origin>>,
    front_origin: Option<Arc<Origin>>,
    entries: VecDeque<Entry>,
    weight: usize,
    /// How many of the last entries have jumped in time, so that only the next line shows whether that is right.
    unconfirmed: usize,
    /// When the last of those came.
    undated_at: Timestamp,
    pub dating: Dating,
    pub pace: Pace,
    /// Its requests that may get another line, in the order of arrival.
    pub requests: Waiting,
    /// The second of the run in which its last line came, and whether that was live.
    pub heard_in: u64,
    pub is_live: bool,
    /// No earlier line is to come.
    pub complete_until: Timestamp,
    /// The time of the stream's last heartbeat, unless a line has come since.
    pub heartbeat: Option<Timestamp>,
    /// Whether it has had a line that a member may have written.
    pub is_members_log: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Entry {
    observation: Observation,
    #[serde(default, skip_serializing_if = "SavedExcerpt::is_empty")]
    excerpt: SavedExcerpt,
    /// Only where it differs from that of the entry before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    origin: Option<Arc<Origin>>,
    /// What its record was given, if that is not its own id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    request: Option<RecordId>,
    #[serde(skip)]
    place: Option<RecordIndex>,
}

impl Entry {
    fn weight(&self) -> usize {
        let own = match self.observation.value {
            Some(Value::Sample(_)) => SAMPLE_WEIGHT,
            Some(Value::Call(_)) => CALL_WEIGHT,
            _ => 1,
        };
        own + if self.origin.is_some() { ORIGIN_WEIGHT } else { 0 }
    }
}

impl StreamQueue {
    pub fn new(origin: &Arc<Origin>, second: u64) -> Self {
        Self {
            origin: Arc::clone(origin),
            back_origin: None,
            front_origin: None,
            entries: VecDeque::new(),
            weight: 0,
            unconfirmed: 0,
            undated_at: Timestamp::default(),
            dating: Dating::default(),
            pace: Pace::default(),
            requests: Waiting::default(),
            heard_in: second,
            is_live: false,
            complete_until: Timestamp::default(),
            heartbeat: None,
            is_members_log: false,
        }
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The time of the first observation, unless that time is unconfirmed.
    #[inline]
    pub fn next_time(&self) -> Option<Timestamp> {
        self.entries
            .front()
            .filter(|_| self.entries.len() > self.unconfirmed)
            .map(|entry| entry.observation.at)
    }

    pub fn is_next_misdated(&self) -> bool {
        self.entries.front().is_some_and(|entry| entry.observation.is_misdated())
    }

    /// The time of the last observations, while it is unconfirmed.
    pub fn unconfirmed_time(&self) -> Option<Timestamp> {
        self.entries.back().filter(|_| self.unconfirmed > 0).map(|entry| entry.observation.at)
    }

    /// Confirms or corrects the unconfirmed time without a next line.
    pub fn date_alone(&mut self) {
        self.date(None);
    }

    /// Confirms or corrects the unconfirmed time, by the next line's if there is one.
    pub fn date(&mut self, next: Option<Timestamp>) {
        let Some(time) = self.unconfirmed_time() else { return };
        let first = self.entries.len() - std::mem::take(&mut self.unconfirmed);
        if let Some(corrected) = self.dating.date(time, next, self.undated_at) {
            self.entries.range_mut(first..).for_each(|entry| entry.observation.correct_time(corrected));
        }
        (first..self.entries.len()).for_each(|index| self.put_in_order(index));
    }

    /// For a line that waits already, the request that it was given.
    pub fn find_copy(&self, observation: &Observation) -> Option<Option<RecordId>> {
        let is_candidate =
            |entry: &&Entry| entry.observation.at >= observation.at || entry.observation.is_misdated();
        let mut candidates = self.entries.iter().rev().take(MAX_SEARCHED).take_while(is_candidate);
        let copy = candidates.find(|entry| entry.observation.id == observation.id)?;
        Some(copy.request.or(observation.request().map(|_| observation.id)))
    }

    /// `undated_at` is the present, if the time of the line is unconfirmed.
    pub fn push(
        &mut self,
        record: Record<'_>,
        observation: Observation,
        request: Option<RecordId>,
        place: RecordIndex,
        undated_at: Option<Timestamp>,
    ) {
        let is_same = self
            .back_origin
            .as_ref()
            .is_some_and(|back| Arc::ptr_eq(back, &self.origin) || *back == self.origin);
        let origin = (!is_same).then(|| Arc::clone(self.back_origin.insert(Arc::clone(&self.origin))));
        if origin.is_none() && undated_at.is_none() && self.is_last_redundant(&observation) {
            self.entries.pop_back();
            self.weight -= 1;
        }
        let (excerpt, request) =
            (SavedExcerpt::of(record, &observation), request.filter(|id| *id != observation.id));
        let entry = Entry { observation, excerpt, origin, request, place: Some(place) };
        self.weight += entry.weight();
        if let Some(now) = undated_at {
            (self.unconfirmed, self.undated_at) = (self.unconfirmed + 1, now);
        }
        self.entries.push_back(entry);
        if undated_at.is_none() {
            self.put_in_order(self.entries.len() - 1);
        }
    }

    /// Moves an entry that steps back in time to its place among those before it.
    #[inline]
    fn put_in_order(&mut self, index: usize) {
        let Some(before) = index.checked_sub(1) else { return };
        let observation = &self.entries[index].observation;
        if self.entries[before].observation.at.since(observation.at) > MAX_DISORDER
            && !observation.is_misdated()
        {
            self.move_back(index);
        }
    }

    #[cold]
    fn move_back(&mut self, index: usize) {
        let (own, before) = (self.origin_at(index), self.origin_at(index - 1));
        // Another member's log follows in the same stream.
        if before.member_id.is_some() && before.member_id != own.member_id {
            return;
        }
        let time = self.entries[index].observation.at;
        let is_earlier = |at: &usize| self.entries[*at].observation.at <= time;
        let place = (index.saturating_sub(MAX_SEARCHED)..index).rev().find(is_earlier).map(|at| at + 1);
        let Some(place) = place.or((index <= MAX_SEARCHED).then_some(0)) else { return };
        // An entry without an origin has that of the one before it, so those that get another neighbour need their own.
        if index + 1 < self.entries.len() {
            self.pin_origin(index + 1);
        } else {
            self.back_origin = Some(before);
        }
        self.pin_origin(place);
        let mut entry = self.entries.remove(index).expect("it was just looked at");
        self.weight -= entry.weight();
        entry.origin = (place == 0 || self.origin_at(place - 1) != own).then_some(own);
        self.weight += entry.weight();
        self.entries.insert(place, entry);
    }

    fn origin_at(&self, index: usize) -> Arc<Origin> {
        let own = self.entries.range(..=index).rev().find_map(|entry| entry.origin.as_ref());
        Arc::clone(own.or(self.front_origin.as_ref()).unwrap_or(&self.origin))
    }

    fn pin_origin(&mut self, index: usize) {
        if self.entries[index].origin.is_none() {
            self.entries[index].origin = Some(self.origin_at(index));
            self.weight += ORIGIN_WEIGHT;
        }
    }

    fn is_last_redundant(&self, next: &Observation) -> bool {
        let mut latest = self.entries.iter().rev();
        let (Some(last), Some(before)) = (latest.next(), latest.next()) else { return false };
        [next, &last.observation, &before.observation].into_iter().all(Observation::is_plain)
            && last.origin.is_none()
            && last.observation.at.since(next.at) <= MAX_DISORDER
            && next.at.since(before.observation.at) < PLAIN_EVERY
    }

    /// Judges the first observation, and returns it.
    pub fn judge_first(
        &mut self,
        arrival: Arrival,
        judge: &mut (impl Judge + ?Sized),
    ) -> Option<Observation> {
        let entry = self.entries.pop_front()?;
        self.weight -= entry.weight();
        self.unconfirmed = self.unconfirmed.min(self.entries.len());
        let Entry { observation, excerpt, origin, place, .. } = entry;
        self.front_origin = origin.or(self.front_origin.take());
        let origin = self.front_origin.as_ref().unwrap_or(&self.origin);
        judge.judge(
            Line { observation: &observation, origin, excerpt: Excerpt::Saved(&excerpt) },
            arrival,
            place,
        );
        // In a fleet, each of thousands of queues grows by a request and is then cut back to its share.
        if self.entries.len() + 4 < self.entries.capacity() / 3 * 2 {
            self.entries.shrink_to(self.entries.len() + self.entries.len() / 8);
        }
        Some(observation)
    }
}
