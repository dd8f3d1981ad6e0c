//! Counts the API server's requests by client, to find which client caused a surge.
//!
//! Only a rise in a client's requests counts. The busiest client of a slow cluster is usually a victim, not the cause.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Offender;
use super::evidence::Stretch;
use super::load::{Culprit, Direction, Surge};
use super::observe::ApiCall;
use crate::record::Timestamp;

/// Requests are counted in buckets of this length, and `MAX_BUCKETS` of them are kept.
const BUCKET: Duration = Duration::from_secs(5);
const MAX_BUCKETS: i64 = 26;
/// A surge is compared with the busier of two windows before it, which are this many buckets long.
const BUCKETS_BEFORE: [i64; 2] = [3, 12];
/// How long after its start a surge can be attributed to a client. Later, the buckets before it are gone.
pub const ATTRIBUTED_WITHIN: Duration = Duration::from_secs(60);
/// Limit: Combinations of client, verb and resource that are tracked in a cluster, for about two minutes, to name an
/// offender. The one whose requests have lately taken least time is forgotten.
const MAX_KINDS: usize = 64;
/// An offender has made at least this many requests, at `FACTOR` times its earlier rate, and adds `FACTOR` times the
/// load of all other candidates.
const FEWEST_REQUESTS: u64 = 3;
const FACTOR: f64 = 3.0;
/// The share of the added writes that an offender must account for. A client keeps its connection, so one API server
/// sees all of its writes.
const LEAST_SHARE: f64 = 0.5;
/// Objects of these resources have about a kilobyte, so they cannot explain writes that have many times that.
const SMALL_RESOURCES: [&str; 2] = ["leases", "events"];
const NOT_SMALL_BYTES: u64 = 10_000;
/// The API server reads no faster than this from etcd, in bytes a second.
const FASTEST_READ: f64 = 2e9;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Clients {
    kinds: Vec<Requests>,
    /// The first bucket from an input that has every request, and not only the slow ones.
    complete_from: Option<i64>,
    /// The latest bucket, and the writes that such an input has shown in it.
    bucket: i64,
    writes_in_bucket: u64,
}

/// One client's requests of one verb for one resource.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Requests {
    call: ApiCall,
    who: Offender,
    /// Decides which entry is evicted: the milliseconds of these requests, halved with each bucket. A new entry starts
    /// with the weight of the one that it evicts, as in the space-saving algorithm.
    weight: u64,
    /// The bucket's number, how many ended in it, and their milliseconds.
    buckets: VecDeque<(i64, u32, u32)>,
}

struct Candidate<'a> {
    requests: &'a Requests,
    per_second: f64,
    added_per_second: f64,
    /// The seconds that the added requests take in each second.
    added_load: f64,
}

fn bucket_of(time: Timestamp) -> i64 {
    time.micros() / BUCKET.as_micros() as i64
}

impl Clients {
    /// Counts a request. If it starts a new bucket, returns the period and the writes of the one that has ended.
    #[inline]
    pub fn note(
        &mut self,
        call: ApiCall,
        (end, took): (Timestamp, Duration),
        who: impl FnOnce() -> Option<Offender>,
    ) -> Option<(Stretch, u64)> {
        let (bucket, millis) = (bucket_of(end), took.as_millis().clamp(1, u32::MAX.into()) as u32);
        let ended =
            (bucket > self.bucket || bucket < self.bucket - MAX_BUCKETS).then(|| self.start_bucket(bucket));
        if !call.is_slow_only {
            self.complete_from.get_or_insert(bucket);
            self.writes_in_bucket += u64::from(call.direction == Direction::Writes);
        }
        let known = self.kinds.iter().position(|requests| requests.call.kind == call.kind);
        if let Some(index) = known.or_else(|| Some(self.add(call, who()?))) {
            self.kinds[index].add(bucket, millis);
        }
        ended.flatten()
    }

    fn start_bucket(&mut self, bucket: i64) -> Option<(Stretch, u64)> {
        let (ended, writes) =
            (std::mem::replace(&mut self.bucket, bucket), std::mem::take(&mut self.writes_in_bucket));
        // After a gap in the log, every client would seem to have begun at once.
        if !(ended..=ended + BUCKETS_BEFORE[1]).contains(&bucket) {
            self.complete_from = None;
        }
        for requests in &mut self.kinds {
            requests.weight /= 2;
            requests.buckets.retain(|(number, ..)| (bucket - MAX_BUCKETS..=bucket).contains(number));
        }
        self.kinds.retain(|requests| !requests.buckets.is_empty());
        let from = Timestamp::from_micros(ended * BUCKET.as_micros() as i64);
        self.complete_from
            .filter(|&first| first < ended)
            .map(|_| (Stretch { from, to: from.plus(BUCKET) }, writes))
    }

    fn add(&mut self, call: ApiCall, who: Offender) -> usize {
        let new = Requests { call, who, weight: 0, buckets: VecDeque::new() };
        let least = (0..self.kinds.len()).min_by_key(|&index| self.kinds[index].weight);
        match least.filter(|_| self.kinds.len() >= MAX_KINDS) {
            Some(index) => {
                self.kinds[index] = Requests { weight: self.kinds[index].weight, ..new };
                index
            }
            None => {
                self.kinds.push(new);
                self.kinds.len() - 1
            }
        }
    }

    /// `None` unless one client alone fits. `resource` is what etcd's own log has shown the large requests to be for.
    pub fn culprit(&self, direction: Direction, surge: &Surge, resource: Option<&str>) -> Option<Culprit> {
        let fitting = self.kinds.iter().filter(|requests| {
            requests.call.direction == direction && resource.is_none_or(|it| it == requests.who.resource)
        });
        let has_size = direction == Direction::Writes && surge.mean_write_bytes() >= NOT_SMALL_BYTES;
        let (too_small, mut candidates): (Vec<_>, Vec<_>) = fitting
            .filter_map(|it| self.rise_of(it, surge.stretch))
            .partition(|it| has_size && SMALL_RESOURCES.contains(&it.requests.who.resource.as_str()));
        let unexplained =
            surge.added_puts() as f64 - too_small.iter().map(|it| it.added_per_second).sum::<f64>();
        candidates.retain(|it| match direction {
            // Slow requests alone say nothing of how many there were.
            Direction::Writes if it.requests.call.is_slow_only => self.complete_from.is_none(),
            Direction::Writes => it.added_per_second >= unexplained * LEAST_SHARE,
            Direction::Reads => it.added_load >= surge.mean_bytes_per_second() as f64 / FASTEST_READ,
        });
        // Only the audit log has the user, and a trace only the requests that were slow.
        let has_user = |it: &Candidate<'_>| it.requests.who.user.is_some();
        let audited = Vec::from_iter(candidates.iter().filter(|it| has_user(it)).map(|it| &it.requests.who));
        candidates.retain(|it| {
            has_user(it) || audited.iter().all(|who| who.user_agent != it.requests.who.user_agent)
        });
        // A flood is made by the number of requests. Large objects and lists show in the time that they take.
        let is_flood = direction == Direction::Writes && !has_size;
        let share = |it: &Candidate<'_>| if is_flood { it.added_per_second } else { it.added_load };
        let first = candidates.iter().max_by(|a, b| share(a).total_cmp(&share(b)))?;
        let who = &first.requests.who;
        let is_rival = |it: &&Candidate<'_>| {
            (&it.requests.who.user, &it.requests.who.user_agent) != (&who.user, &who.user_agent)
        };
        let rivals_share: f64 = candidates.iter().filter(is_rival).map(share).sum();
        let is_named = who.user.is_some() || who.user_agent.is_some();
        (is_named && share(first) >= rivals_share * FACTOR)
            .then(|| Culprit { offender: who.clone(), requests_per_hour: (first.per_second * 3600.0) as u64 })
    }

    /// Whether an input that has every request covers `stretch`, and shows none from this client in it.
    pub fn is_idle(&self, client: &Offender, stretch: Stretch) -> bool {
        let since = bucket_of(stretch.from)..=self.bucket;
        self.complete_from.is_some()
            && self.bucket >= bucket_of(stretch.to)
            && self.kinds.iter().all(|it| it.who != *client || it.total(since.clone()).0 == 0)
    }

    fn rise_of<'a>(&self, requests: &'a Requests, stretch: Stretch) -> Option<Candidate<'a>> {
        let (first, last) = (bucket_of(stretch.from), bucket_of(stretch.to).min(self.bucket));
        // The load may have begun in the interval before the one in which it showed.
        let before_end = first - 2;
        let known_from = if requests.call.is_slow_only { i64::MIN } else { self.complete_from? };
        let rate_before = |length: i64| {
            let from = (before_end - length + 1).max(known_from);
            (from <= before_end)
                .then(|| requests.total(from..=before_end).0 as f64 / seconds_in(from..=before_end))
        };
        let before = rate_before(BUCKETS_BEFORE[0])?.max(rate_before(BUCKETS_BEFORE[1])?);
        let (count, millis) = requests.total(first..=last);
        // The first and the last bucket may be partly outside of it.
        let per_second = match last - first {
            2.. => requests.total(first + 1..=last - 1).0 as f64 / seconds_in(first + 1..=last - 1),
            _ => count as f64 / seconds_in(first..=last.max(first)),
        };
        let added_per_second = per_second - before;
        let added_load = added_per_second * millis as f64 / 1000.0 / count.max(1) as f64;
        (count >= FEWEST_REQUESTS && added_per_second > 0.0 && per_second >= before * FACTOR)
            .then_some(Candidate { requests, per_second, added_per_second, added_load })
    }
}

fn seconds_in(buckets: RangeInclusive<i64>) -> f64 {
    (buckets.end() - buckets.start() + 1) as f64 * BUCKET.as_secs_f64()
}

impl Requests {
    #[inline]
    fn add(&mut self, bucket: i64, millis: u32) {
        self.weight += u64::from(millis);
        match self.buckets.iter_mut().rev().find(|(number, ..)| *number == bucket) {
            Some((_, count, total)) => {
                (*count, *total) = (count.saturating_add(1), total.saturating_add(millis))
            }
            None => self.buckets.push_back((bucket, 1, millis)),
        }
    }

    /// How many, and their milliseconds.
    fn total(&self, buckets: RangeInclusive<i64>) -> (u64, u64) {
        let inside = self.buckets.iter().filter(|(number, ..)| buckets.contains(number));
        inside.fold((0, 0), |(count, millis), it| (count + u64::from(it.1), millis + u64::from(it.2)))
    }
}
