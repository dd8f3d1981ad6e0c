//! Sorts streams into clusters, and bounds how many of each are known.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::Thresholds;
use super::cluster::{Arrival, Cluster, Event, Outcome};
use super::member::{MemberIndex, MemberState};
use super::observe::{Line, Observation, Settings, Signal};
use super::reorder::Backlogs;
use crate::record::{MAX_LIVE_AGE, MAX_ZONE_ERROR, Origin, RecordId, Timestamp};

/// Limit: Streams that an `incidents` transform tracks. The eighth that has been silent longest is forgotten, and
/// learned again from later lines.
const MAX_STREAMS: usize = 65_536;
/// Limit: Clusters that an `incidents` transform tracks. The eighth that has been silent longest is forgotten, those
/// without incidents first, and open incidents close as `evicted`.
pub const MAX_CLUSTERS: usize = 16_384;
/// Limit: Record ids that `incidents` remembers to recognise duplicates, shared equally among all streams. The oldest
/// are forgotten.
const MAX_REMEMBERED: usize = 1 << 19;

/// All the state of an `incidents` transform, which is what a checkpoint saves.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Fleet {
    streams: Vec<Stream>,
    pub clusters: Vec<Cluster>,
    pub backlogs: Backlogs,
    #[serde(skip)]
    remembered_by_each: usize,
    #[serde(skip)]
    stream_named: HashMap<String, usize>,
    #[serde(skip)]
    clusters_named: BTreeMap<Option<String>, Vec<usize>>,
    /// Keyed by the address of each stream's origin, so that most records need no look-up by name.
    #[serde(skip)]
    stream_at: HashMap<usize, usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Stream {
    /// As of its last record.
    origin: Arc<Origin>,
    /// Its cluster and member. Absent until the stream identifies itself, or logs evidence that cannot wait for that.
    place: Option<(usize, MemberIndex)>,
    /// A start that was logged while `place` was absent, and the settings in its lines.
    start: Option<Timestamp>,
    settings: Option<Box<Settings>>,
    last_line: Timestamp,
}

impl Stream {
    /// The stream after the clusters have moved to their [`new_places`], or `None` if its cluster is gone.
    fn moved(&self, places: &[Option<usize>], is_kept_if_loose: bool) -> Option<Self> {
        match self.place {
            Some((at, who)) => Some(Self { place: Some((places[at]?, who)), ..self.clone() }),
            None => is_kept_if_loose.then(|| self.clone()),
        }
    }
}

impl Fleet {
    #[cfg(test)]
    pub fn stream_count(&self) -> usize {
        self.streams.len()
    }

    /// A copy of the clusters with these names, and of their streams.
    pub fn named(&self, names: &BTreeSet<String>) -> Self {
        let is_kept: Vec<bool> = self.clusters.iter().map(|cluster| is_among(&cluster.name, names)).collect();
        let (places, clusters) = (new_places(&is_kept), self.clusters.iter().zip(&is_kept));
        let streams =
            self.streams.iter().filter_map(|it| it.moved(&places, is_among(&it.origin.cluster_name, names)));
        Self {
            streams: streams.collect(),
            clusters: clusters.filter(|(_, is_kept)| **is_kept).map(|(cluster, _)| cluster.clone()).collect(),
            backlogs: self.backlogs.named(names),
            ..Self::default()
        }
    }

    /// Forgets the clusters with these names, and their streams, without an event.
    pub fn forget(&mut self, names: &BTreeSet<String>) {
        self.backlogs.forget(names);
        self.take_out(
            |_, cluster| is_among(&cluster.name, names),
            |origin| is_among(&origin.cluster_name, names),
        );
    }

    /// Removes and returns the clusters that pass `is_out`, and drops their streams. `is_loose_out` selects among the
    /// streams that have no cluster.
    fn take_out(
        &mut self,
        is_out: impl Fn(usize, &Cluster) -> bool,
        is_loose_out: impl Fn(&Origin) -> bool,
    ) -> Vec<Cluster> {
        let is_kept: Vec<bool> =
            self.clusters.iter().enumerate().map(|(at, cluster)| !is_out(at, cluster)).collect();
        let (places, mut is_kept) = (new_places(&is_kept), is_kept.into_iter());
        let gone = self.clusters.extract_if(.., |_| is_kept.next() == Some(false)).collect();
        self.streams =
            self.streams.iter().filter_map(|it| it.moved(&places, !is_loose_out(&it.origin))).collect();
        self.index();
        gone
    }

    /// Merges `other` in, replacing the state of the clusters that it names.
    pub fn absorb(&mut self, other: Self) {
        let of_streams = other.streams.iter().map(|stream| &stream.origin.cluster_name);
        let names =
            other.clusters.iter().map(|cluster| &cluster.name).chain(of_streams).flatten().cloned().collect();
        self.forget(&names);
        self.backlogs.absorb(other.backlogs);
        let shift = self.clusters.len();
        self.clusters.extend(other.clusters);
        let shifted =
            |stream: Stream| Stream { place: stream.place.map(|(at, who)| (at + shift, who)), ..stream };
        self.streams.extend(other.streams.into_iter().map(shifted));
        self.index();
    }

    fn index(&mut self) {
        self.remembered_by_each = MAX_REMEMBERED / self.streams.len().max(1);
        self.stream_named =
            self.streams.iter().zip(0..).map(|(stream, at)| (name_of(&stream.origin), at)).collect();
        (self.clusters_named, self.stream_at) = Default::default();
        for (at, cluster) in self.clusters.iter().enumerate() {
            self.clusters_named.entry(cluster.name.clone()).or_default().push(at);
        }
    }

    /// Closes the incidents of the clusters that pass the test, and forgets them.
    pub fn evict(
        &mut self,
        is_out: impl Fn(usize, &Cluster) -> bool,
        thresholds: &Thresholds,
        events: &mut Vec<Event>,
    ) {
        if self.clusters.iter().enumerate().any(|(at, cluster)| is_out(at, cluster)) {
            self.take_out(is_out, |_| false).iter_mut().for_each(|cluster| cluster.evict(thresholds, events));
        }
    }

    /// Enforces the limits on clusters and streams. Call it only between batches, as it changes their indices.
    pub fn keep_in_bounds(&mut self, thresholds: &Thresholds, events: &mut Vec<Event>) {
        if self.clusters.len() > MAX_CLUSTERS {
            let worth = |at: usize, cluster: &Cluster| (cluster.has_open_incidents(), cluster.clock, at);
            let mut order: Vec<_> =
                self.clusters.iter().enumerate().map(|(at, cluster)| worth(at, cluster)).collect();
            let (_, &mut oldest_kept, _) =
                order.select_nth_unstable(self.clusters.len() - MAX_CLUSTERS / 8 * 7);
            self.evict(|at, cluster| worth(at, cluster) < oldest_kept, thresholds, events);
        }
        if self.streams.len() > MAX_STREAMS {
            self.streams.sort_by_key(|stream| std::cmp::Reverse(stream.last_line));
            self.streams.truncate(MAX_STREAMS / 8 * 7);
            self.index();
        }
    }

    /// The index of an origin's stream. The stream is moved if the origin names another member or cluster.
    #[inline]
    pub fn stream(&mut self, origin: &Arc<Origin>) -> usize {
        let known = self.stream_at.get(&Arc::as_ptr(origin).addr()).copied();
        known.unwrap_or_else(|| self.meet(origin))
    }

    /// Moves a stream, and its cluster with any open incidents, to the name that the user has given it.
    fn follow_rename(&mut self, origin: &Origin) -> Option<()> {
        let cluster_name = Some(origin.former_cluster_name.clone()?).filter(|name| !name.is_empty());
        let former = name_of(&Origin { cluster_name, ..origin.clone() });
        let index =
            *self.stream_named.get(&former).filter(|_| !self.stream_named.contains_key(&name_of(origin)))?;
        let stream = &mut self.streams[index];
        Arc::make_mut(&mut stream.origin).cluster_name.clone_from(&origin.cluster_name);
        stream.place.inspect(|&(at, _)| self.clusters[at].rename(origin.cluster_name.clone()));
        self.index();
        Some(())
    }

    fn meet(&mut self, origin: &Arc<Origin>) -> usize {
        self.follow_rename(origin);
        let index = *self.stream_named.entry(name_of(origin)).or_insert_with(|| {
            self.streams.push(Stream {
                origin: Arc::default(),
                place: None,
                start: None,
                settings: None,
                last_line: Timestamp::default(),
            });
            self.remembered_by_each = MAX_REMEMBERED / self.streams.len();
            self.streams.len() - 1
        });
        let before = std::mem::replace(&mut self.streams[index].origin, Arc::clone(origin));
        // An address is listed only while the stream keeps it from being used again.
        self.stream_at.remove(&Arc::as_ptr(&before).addr());
        self.stream_at.insert(Arc::as_ptr(origin).addr(), index);
        if before == *origin {
            return index;
        }
        match self.streams[index].place {
            Some((cluster, who)) if origin.member_id.is_none() && before.member_id.is_some() => {
                // Another member's log follows. The start was its own.
                let start = self.clusters[cluster].roster[who].unclaimed_start.take();
                (self.streams[index].place, self.streams[index].start) = (None, start);
            }
            None if origin.member_id.is_none() && origin.cluster_id.is_none() => {}
            _ => _ = self.settle(index),
        }
        index
    }

    /// Takes a line of the stream at `index` to its cluster, if it has one yet. `arrival` is for a pushed line.
    #[inline]
    pub fn judge(
        &mut self,
        index: usize,
        line: Line<'_>,
        arrival: Option<Arrival>,
        thresholds: &Thresholds,
        events: &mut Vec<Event>,
    ) -> Outcome {
        let Some((cluster, who)) = self.place(index, line.observation) else { return Outcome::default() };
        let cluster = &mut self.clusters[cluster];
        cluster.roster[who].seen.keep_at_most(self.remembered_by_each);
        // A stream's first line is compared only with this machine's clock, which the whole cluster may be ahead of.
        let (at, clock) = (line.observation.at, cluster.clock);
        if let Some(logged) =
            line.observation.wrong_date.filter(|&logged| logged > at && clock.since(at) > MAX_LIVE_AGE)
        {
            let mut observation = line.observation.clone();
            observation.correct_time(if logged.since(clock) <= MAX_ZONE_ERROR { logged } else { clock });
            cluster.silent_for = Duration::ZERO;
            return cluster.read(Line { observation: &observation, ..line }, who, thresholds, events);
        }
        if arrival.is_some_and(|arrival| cluster.is_too_late(at, arrival, thresholds)) {
            return cluster.read_late(line.observation, who);
        }
        cluster.silent_for = Duration::ZERO;
        match arrival {
            Some(arrival) => cluster.read_pushed(line, who, arrival, thresholds, events),
            None => cluster.read(line, who, thresholds, events),
        }
    }

    /// If the line is a duplicate, returns the request id that the original was given.
    pub fn find_copy(&self, origin: &Origin, id: RecordId, time: Timestamp) -> Option<Option<RecordId>> {
        let (cluster, who) = self.place_of(origin)?;
        self.clusters[cluster].roster[who].seen.find(id, time)
    }

    /// The cluster and the member of a log.
    pub(super) fn place_of(&self, origin: &Origin) -> Option<(usize, MemberIndex)> {
        self.streams[*self.stream_named.get(&name_of(origin))?].place
    }

    pub(super) fn move_streams(&mut self, from: (usize, MemberIndex), to: MemberIndex) {
        let moved = self.streams.iter_mut().filter(|stream| stream.place == Some(from));
        moved.for_each(|stream| stream.place = Some((from.0, to)));
    }

    pub(super) fn has_cluster(&self, name: &Option<String>) -> bool {
        self.clusters_named.contains_key(name)
    }

    #[inline]
    fn place(&mut self, index: usize, observation: &Observation) -> Option<(usize, MemberIndex)> {
        let stream = &mut self.streams[index];
        stream.last_line = observation.at;
        if let Some(reported) = observation.settings() {
            let member = stream.place.map(|(cluster, who)| &mut self.clusters[cluster].roster[who]);
            let is_own =
                |own: &Settings| reported.name.is_none() || own.name.is_none() || own.name == reported.name;
            // Under another name, it is the next member whose log follows in this stream.
            match member.filter(|member| stream.settings.is_none() && is_own(&member.settings)) {
                Some(member) => member.settings.update(reported),
                None => stream.settings.get_or_insert_default().update(reported),
            }
        }
        let (cluster, who) = match (stream.place, observation.signal) {
            (Some(place), _) => place,
            (None, Signal::Starting | Signal::StartupStep) => {
                stream.start = Some(observation.at);
                return None;
            }
            (None, Signal::HostExit | Signal::ClientError) => return None,
            // The kernel's log is no member of its own.
            (None, Signal::Killed) if stream.start.is_none() => return self.only_member_on_node(index),
            (None, Signal::Other | Signal::Raft) if !observation.has_tags && observation.proof.is_none() => {
                return None;
            }
            (None, _) => self.settle(index),
        };
        let who = self.clusters[cluster].original_of(who, observation).unwrap_or(who);
        Some(*self.streams[index].place.insert((cluster, who)))
    }

    fn only_member_on_node(&self, index: usize) -> Option<(usize, MemberIndex)> {
        let origin = &self.streams[index].origin;
        let node = origin.place.node_name.as_ref()?;
        let clusters = self.clusters_named.get(&origin.cluster_name)?.iter();
        let members = clusters
            .flat_map(|&at| self.clusters[at].roster.voting().map(move |(who, member)| (at, who, member)));
        let mut there = members
            .filter(|(.., member)| [&member.node, &member.name].into_iter().flatten().any(|it| it == node));
        there.next().filter(|_| there.next().is_none()).map(|(at, who, _)| (at, who))
    }

    /// Finds the stream's cluster and its member there, and passes on what its origin knows.
    fn settle(&mut self, index: usize) -> (usize, MemberIndex) {
        let (origin, before) = (Arc::clone(&self.streams[index].origin), self.streams[index].place);
        let at = self.cluster_for(&origin, before).unwrap_or_else(|| self.add_cluster(&origin));
        if let Some((left, who)) = before {
            let old = &mut self.clusters[left].roster[who];
            if left != at || old.id.is_some() && old.id != origin.member_id {
                let start = old.unclaimed_start.take();
                self.streams[index].start = start.or(self.streams[index].start);
            }
            // It was only there while its own cluster was unknown, or it has been restored from a backup.
            let is_namesake = old.name.is_some() && old.name == origin.member_name;
            if left != at && (old.id.is_none() || old.id == origin.member_id || is_namesake) {
                self.clusters[left].retire(who, self.streams[index].start);
            }
        }
        let cluster = &mut self.clusters[at];
        cluster.id = cluster.id.or(origin.cluster_id);
        let previous = before.filter(|(left, _)| *left == at).map(|(_, who)| who);
        let roster = &mut cluster.roster;
        let who = match (origin.member_id.and_then(|id| roster.find(id)), previous) {
            (Some(known), _) => known,
            (None, Some(previous)) if roster[previous].id.is_none() => previous,
            // Only its samples have given its id.
            (None, Some(previous)) if origin.member_id.is_none() && roster[previous].sampled.is_some() => {
                previous
            }
            // A start that fails early gives no id, but its peers may know its name.
            (None, _) if origin.member_id.is_none() => {
                let is_namesake = |who: &MemberIndex| {
                    origin.member_name.is_some() && roster[*who].name == origin.member_name
                };
                let unseen = (0..roster.members.len()).filter(|&who| roster[who].log.is_none());
                previous.into_iter().chain(unseen).find(is_namesake).unwrap_or_else(|| roster.add(None))
            }
            (None, _) => roster.add(origin.member_id),
        };
        match previous.filter(|&previous| previous != who) {
            Some(nameless) if roster[nameless].id.is_none() && roster[who].log.is_none() => {
                cluster.merge(nameless, who)
            }
            // The member already has another log, which takes precedence.
            Some(nameless) if roster[nameless].id.is_none() => {
                self.streams[index].start = roster[nameless].started_at;
                roster[nameless].life = MemberState::Removed;
            }
            // A start under the same name and a new id is the end of the old one; else the stream mixes members.
            Some(old) if self.streams[index].start.is_some() && roster[old].name == origin.member_name => {
                cluster.retire(old, self.streams[index].start)
            }
            _ => {}
        }
        let roster = &mut cluster.roster;
        let member = &mut roster[who];
        member.id = origin.member_id.or(member.id);
        member.name =
            origin.member_name.clone().or(member.name.take()).or_else(|| origin.place.pod_name.clone());
        member.log = Some(origin.log_file.as_ref().unwrap_or(&origin.log_stream).clone());
        member.file.clone_from(&origin.log_file);
        member.node.clone_from(&origin.place.node_name);
        if origin.etcd_version.is_some() && origin.etcd_version != member.version {
            member.earlier_version = std::mem::replace(&mut member.version, origin.etcd_version.clone());
        }
        let is_named_alike =
            |reported: &mut Box<Settings>| reported.name.is_none() || reported.name == member.name;
        if let Some(reported) =
            self.streams[index].settings.take_if(|reported| before.is_none() || is_named_alike(reported))
        {
            member.settings.update(&reported);
        }
        for peer in &origin.peers {
            let known = roster.find_or_name(peer.id, peer.name.as_deref());
            roster[known].name = roster[known].name.take().or_else(|| peer.name.clone());
            if peer.address.is_some() {
                roster[known].address.clone_from(&peer.address);
            }
        }
        if let Some(time) = self.streams[index].start.take() {
            cluster.note_earlier_start(who, time);
        }
        *self.streams[index].place.insert((at, who))
    }

    /// Streams are one cluster unless their names or cluster ids say otherwise.
    pub(super) fn cluster_for(&self, origin: &Origin, before: Option<(usize, MemberIndex)>) -> Option<usize> {
        let named = || self.clusters_named.get(&origin.cluster_name).into_iter().flatten().copied();
        if origin.cluster_name.is_some() {
            return named().next();
        }
        let id_of = |at: &usize| self.clusters[*at].id;
        let own_address = origin.member_id.and_then(|id| origin.peer(id)?.address.as_ref());
        // A member that comes back with another cluster id is a fault of its old cluster, if that has others.
        let stays = before.filter(|&(at, who)| {
            let (roster, member) = (&self.clusters[at].roster, &self.clusters[at].roster[who]);
            let is_same = member.id.is_some() && member.id == origin.member_id
                || own_address.is_some() && member.address.as_ref() == own_address;
            origin.cluster_id.is_none()
                || id_of(&at) == origin.cluster_id
                || is_same && roster.voters.len() > 1
        });
        let by_id = || named().find(|at| origin.cluster_id.is_some() && id_of(at) == origin.cluster_id);
        let by_member = || {
            named().find(|at| {
                (origin.cluster_id.is_none() || id_of(at).is_none())
                    && origin.member_id.is_some_and(|id| self.clusters[*at].roster.find(id).is_some())
            })
        };
        let undecided = || named().find(|at| id_of(at).is_none());
        // Raft's configuration lists every voter, and learners come with their cluster's id.
        let is_stranger =
            |at: &usize| origin.member_id.is_some() && !self.clusters[*at].roster.voters.is_empty();
        let only_one = || {
            named()
                .next()
                .filter(|at| origin.cluster_id.is_none() && named().count() == 1 && !is_stranger(at))
        };
        stays.map(|(at, _)| at).or_else(by_id).or_else(by_member).or_else(undecided).or_else(only_one)
    }

    pub(super) fn add_cluster(&mut self, origin: &Origin) -> usize {
        self.clusters_named.entry(origin.cluster_name.clone()).or_default().push(self.clusters.len());
        self.clusters.push(Cluster::new(origin.cluster_name.clone(), origin.cluster_id));
        self.clusters.len() - 1
    }
}

/// The new index of each cluster when only some are kept.
fn new_places(is_kept: &[bool]) -> Vec<Option<usize>> {
    let mut free = 0..;
    is_kept.iter().map(|&is_kept| if is_kept { free.next() } else { None }).collect()
}

fn is_among(name: &Option<String>, names: &BTreeSet<String>) -> bool {
    name.as_ref().is_some_and(|name| names.contains(name))
}

fn name_of(Origin { cluster_name, log_stream, namesake, .. }: &Origin) -> String {
    format!("{}\n{log_stream}\n{namesake}", cluster_name.as_deref().unwrap_or_default())
}
