//! Counts slow requests, whose facts are spread over up to three lines.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use hdrhistogram::Histogram;

use super::model::{RequestGroup, Requests, Times};
use crate::etcd::{duration, json};
use crate::record::{Record, RecordId, RequestLine, text};

/// Limit: Resources, keys or clients whose slow requests a report counts, for each of the three. The half with the
/// least total time is forgotten.
///
/// That leaves the top of the ranking right.
const MAX_GROUPS: usize = 4096;
/// Limit: Rows in a report's ranking of slow requests, whatever `--limit` says. The rest are left out.
const MAX_LISTED: usize = 100;
const NAME_BYTES: usize = 512;
/// Requests that may still get another line.
const MAX_PENDING: usize = 32;

struct Tally {
    name: String,
    failed: u64,
    /// Failed requests that were not slow.
    quick_failures: u64,
    worst_ms: f64,
    /// In milliseconds, to two digits.
    times: Histogram<u64>,
}

impl Tally {
    fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            failed: 0,
            quick_failures: 0,
            worst_ms: 0.0,
            times: Histogram::new(2).expect("two digits are allowed"),
        }
    }

    fn add(&mut self, request: &Pending) {
        // The histogram grows to fit, and a day is longer than any request.
        let _ = self.times.record((request.millis as u64).min(86_400_000));
        (self.failed, self.worst_ms) =
            (self.failed + u64::from(request.failed), self.worst_ms.max(request.millis));
    }

    fn times(&self) -> Times {
        let [p50_ms, p90_ms, p99_ms] =
            [0.5, 0.9, 0.99].map(|share| (self.times.value_at_quantile(share) as f64).min(self.worst_ms));
        Times { p50_ms, p90_ms, p99_ms, worst_ms: self.worst_ms }
    }

    /// A quick failure weighs as much as a request that is just slow enough to be logged.
    fn total_ms(&self) -> u64 {
        (self.times.mean() * self.times.len() as f64) as u64 + self.quick_failures * 100
    }
}

#[derive(Default)]
struct Groups {
    tallies: Vec<Tally>,
    index: HashMap<String, usize>,
}

impl Groups {
    fn find(&mut self, name: &str) -> usize {
        let name = &name[..name.floor_char_boundary(NAME_BYTES)];
        self.index.get(name).copied().unwrap_or_else(|| {
            self.index.insert(name.to_owned(), self.tallies.len());
            self.tallies.push(Tally::new(name));
            self.tallies.len() - 1
        })
    }

    /// Ranked by the time that their requests took together.
    fn keep_largest(&mut self, count: usize) {
        self.tallies.sort_by_cached_key(|tally| (std::cmp::Reverse(tally.total_ms()), tally.name.clone()));
        self.tallies.truncate(count);
        self.index =
            self.tallies.iter().enumerate().map(|(index, tally)| (tally.name.clone(), index)).collect();
    }

    fn finish(mut self) -> Vec<RequestGroup> {
        self.keep_largest(MAX_LISTED);
        let group = |tally: &Tally| RequestGroup {
            name: text::unescape(&tally.name).into_owned(),
            slow: tally.times.len(),
            failed: tally.failed + tally.quick_failures,
            times: tally.times(),
        };
        self.tallies.iter().map(group).collect()
    }
}

struct Pending {
    id: RecordId,
    millis: f64,
    failed: bool,
    /// Its resource, key and client, as far as they are known.
    groups: [Option<usize>; 3],
}

pub struct RequestTally {
    slow: u64,
    failed: u64,
    abandoned: u64,
    /// The slow-request threshold, from the first line that states it.
    threshold: Option<Duration>,
    all: Tally,
    groups: [Groups; 3],
    pending: VecDeque<Pending>,
}

impl Default for RequestTally {
    fn default() -> Self {
        Self {
            threshold: None,
            slow: 0,
            failed: 0,
            abandoned: 0,
            all: Tally::new(""),
            groups: Default::default(),
            pending: VecDeque::new(),
        }
    }
}

impl RequestTally {
    #[inline]
    pub fn read(&mut self, record: Record<'_>) {
        if self.threshold.is_none() && record.fields.request.line == Some(RequestLine::Apply) {
            let members = record.fields.etcd.map_or("", |etcd| record.escaped(etcd));
            self.threshold = json::member(members, "expected-duration").and_then(duration::from_json);
        }
        let (fields, request) = (record.fields, &record.fields.request);
        self.failed += u64::from(request.counts_failed);
        self.abandoned += u64::from(request.counts_abandoned);
        let Some(id) = request.id else {
            if request.counts_failed {
                self.make_room();
                for (groups, name) in self.groups.iter_mut().zip(group_names(record)) {
                    let Some(group) = name.map(|name| groups.find(name)) else { continue };
                    groups.tallies[group].quick_failures += 1;
                }
            }
            return;
        };
        if request.primary {
            self.slow += 1;
            self.make_room();
            self.pending.push_back(Pending { id, millis: 0.0, failed: false, groups: [None; 3] });
        }
        let millis = fields.duration.map_or(0.0, |duration| duration.as_nanos() as f64 / 1e6);
        self.all.worst_ms = self.all.worst_ms.max(millis);
        let Some(index) = self.pending.iter().rposition(|pending| pending.id == id) else { return };
        let pending = &mut self.pending[index];
        (pending.millis, pending.failed) =
            (pending.millis.max(millis), pending.failed || request.counts_failed || request.counts_abandoned);
        for ((group, groups), name) in
            pending.groups.iter_mut().zip(&mut self.groups).zip(group_names(record))
        {
            *group = group.or_else(|| Some(groups.find(name?)));
        }
        if request.line == Some(RequestLine::Stats) {
            self.settle(index);
        }
    }

    fn make_room(&mut self) {
        let is_full = |groups: &Groups| groups.tallies.len() >= MAX_GROUPS;
        self.settle_all_but(if self.groups.iter().any(is_full) { 0 } else { MAX_PENDING });
        // Settling adds no group, and nothing is pending whose group could move.
        self.groups
            .iter_mut()
            .filter(|groups| is_full(groups))
            .for_each(|groups| groups.keep_largest(MAX_GROUPS / 2));
    }

    fn settle_all_but(&mut self, newest: usize) {
        while self.pending.len() > newest {
            self.settle(0);
        }
    }

    fn settle(&mut self, index: usize) {
        let Some(request) = self.pending.remove(index) else { return };
        self.all.add(&request);
        for (groups, group) in self.groups.iter_mut().zip(request.groups) {
            group.into_iter().for_each(|group| groups.tallies[group].add(&request));
        }
    }

    pub fn finish(mut self) -> Requests {
        self.settle_all_but(0);
        let [by_resource, by_key, by_client] = self.groups.map(Groups::finish);
        Requests {
            threshold_ms: self.threshold.map(|threshold| threshold.as_secs_f64() * 1e3),
            slow: self.slow,
            failed: self.failed,
            abandoned: self.abandoned,
            times: self.all.times(),
            by_resource,
            by_key,
            by_client,
        }
    }
}

/// Its resource, key and client.
fn group_names(record: Record<'_>) -> [Option<&str>; 3] {
    let fields = record.fields;
    let [resource, key, client] = [fields.k8s_resource, fields.request.key, fields.request.client_address]
        .map(|span| Some(record.escaped(span?)));
    [resource, key, client.map(|address| address.rsplit_once(':').map_or(address, |(host, _)| host))]
}
