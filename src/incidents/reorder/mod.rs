//! Puts the observations of pushed backlogs in order of time, as the merge does with files.
//!
//! A pushed record cannot be held back, since its sender waits. So only its observation waits, while a known member of
//! its cluster is behind. Live records do not wait unless a backlog does: a member that is quiet is not behind.

mod backlog;
mod members;
mod pace;
mod queue;
#[cfg(test)]
mod tests;
mod urgency;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize, Serializer};

use super::cluster::{Arrival, Outcome};
use super::fleet::MAX_CLUSTERS;
use super::observe::{Excerpt, Line, Observation};
use crate::record::{Origin, Record, RecordId, Timestamp};
use backlog::Backlog;
pub use backlog::Progress;

/// Limit: Lines of one cluster's pushed backlog that wait in `incidents` for a member that is behind. The oldest are
/// evaluated without waiting.
const MAX_FOR_A_CLUSTER: usize = 40_000;
/// Limit: Lines of all clusters' pushed backlogs that wait in `incidents`. The oldest of the longest backlogs are
/// evaluated without waiting.
const MAX_IN_ALL: usize = 60_000;
/// Limit: Lines of one Kafka partition that wait in `incidents` at a commit. The oldest are evaluated without waiting.
///
/// The state of a partition's clusters must fit in one message.
const MAX_HANDED_OVER: usize = 12_000;

/// The number of a record's batch, and its index there.
pub type RecordIndex = (u64, usize);

/// Evaluates observations once they are in order.
pub trait Judge {
    /// `place` is given for an observation that has waited.
    fn judge(&mut self, line: Line<'_>, arrival: Arrival, place: Option<RecordIndex>) -> Outcome;

    /// If the line is a duplicate, returns the request id that the original was given.
    fn find_copy(&self, origin: &Arc<Origin>, id: RecordId, time: Timestamp) -> Option<Option<RecordId>>;

    /// How long a member that is behind is waited for.
    fn wait(&self) -> Duration;
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Backlogs {
    /// By the cluster's name, which is empty for streams that have none.
    #[serde(serialize_with = "in_order")]
    by_cluster: HashMap<String, Backlog>,
    /// The sum of their weights.
    #[serde(skip)]
    weight: usize,
}

fn in_order<S: Serializer>(backlogs: &HashMap<String, Backlog>, serializer: S) -> Result<S::Ok, S::Error> {
    BTreeMap::from_iter(backlogs).serialize(serializer)
}

fn key_of(origin: &Origin) -> &str {
    origin.cluster_name.as_deref().unwrap_or_default()
}

impl Backlogs {
    /// Evaluates a pushed record now, or queues it. The outcome has its request id either way.
    pub fn take(
        &mut self,
        record: Record<'_>,
        place: RecordIndex,
        now: Timestamp,
        judge: &mut impl Judge,
    ) -> Outcome {
        let (key, has_room) = (key_of(record.origin), self.by_cluster.len() < MAX_CLUSTERS);
        let backlog = match self.by_cluster.get_mut(key) {
            Some(backlog) => backlog,
            None if has_room => self.by_cluster.entry(key.to_owned()).or_default(),
            None => return judge_at_once(record, &Observation::of(record), Arrival::Live, judge),
        };
        self.weight -= backlog.weight();
        let outcome = backlog.take(record, place, now, judge);
        backlog.shrink_to(MAX_FOR_A_CLUSTER, judge);
        self.weight += backlog.weight();
        if self.weight > MAX_IN_ALL {
            self.shrink_to(MAX_IN_ALL / 16 * 15, |_| true, judge);
        }
        outcome
    }

    pub fn note_heartbeat(&mut self, origin: &Arc<Origin>, time: Timestamp) {
        if let Some(backlog) = self.by_cluster.get_mut(key_of(origin)) {
            backlog.note_heartbeat(origin, time);
        }
    }

    /// Evaluates what has waited long enough, and forgets the streams that have been silent for `evict_after`.
    pub fn pass_second(&mut self, now: Timestamp, evict_after: Duration, judge: &mut dyn Judge) {
        self.by_cluster.retain(|_, backlog| backlog.pass_second(now, evict_after, judge));
        self.recount();
    }

    /// `None` if nothing is pushed for this cluster.
    pub fn progress(&self, cluster_name: Option<&str>, now: Timestamp, wait: Duration) -> Option<Progress> {
        Some(self.by_cluster.get(cluster_name.unwrap_or_default())?.progress(now, wait))
    }

    /// How many observations wait in each cluster, by its name.
    pub fn waiting(&self) -> impl Iterator<Item = (&str, usize)> {
        self.by_cluster.iter().map(|(name, backlog)| (name.as_str(), backlog.waiting()))
    }

    pub fn judge_all(&mut self, judge: &mut dyn Judge) {
        self.shrink_to(0, |_| true, judge);
    }

    pub fn shrink(&mut self, cluster_names: &BTreeSet<String>, judge: &mut dyn Judge) {
        self.shrink_to(MAX_HANDED_OVER, |name| cluster_names.contains(name), judge);
    }

    /// Shortens the longest backlogs first, so that one busy cluster does not cost the others their order.
    #[cold]
    fn shrink_to(&mut self, total: usize, is_meant: impl Fn(&str) -> bool, judge: &mut dyn Judge) {
        let mut meant = Vec::from_iter(self.by_cluster.iter_mut().filter(|(name, _)| is_meant(name)));
        meant.sort_by_cached_key(|(name, backlog)| (backlog.weight(), *name));
        let (count, mut room) = (meant.len(), total);
        for (done, (_, backlog)) in meant.into_iter().enumerate() {
            backlog.shrink_to(room / (count - done), judge);
            room -= backlog.weight();
        }
        self.recount();
    }

    fn recount(&mut self) {
        self.weight = self.by_cluster.values().map(Backlog::weight).sum();
    }

    pub fn named(&self, names: &BTreeSet<String>) -> Self {
        let named = names.iter().filter_map(|name| Some((name.clone(), self.by_cluster.get(name)?.clone())));
        Self { by_cluster: named.collect(), weight: 0 }
    }

    pub fn forget(&mut self, names: &BTreeSet<String>) {
        self.by_cluster.retain(|name, _| !names.contains(name));
        self.recount();
    }

    pub fn absorb(&mut self, other: Self) {
        self.by_cluster.extend(other.by_cluster);
        self.recount();
    }
}

fn judge_at_once(
    record: Record<'_>,
    observation: &Observation,
    arrival: Arrival,
    judge: &mut impl Judge,
) -> Outcome {
    judge.judge(Line { observation, origin: record.origin, excerpt: Excerpt::Record(record) }, arrival, None)
}
