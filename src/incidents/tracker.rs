//! Sorts streams into clusters, and writes what the clusters find back into the batch.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cluster::{Cluster, Event};
use super::member::{Life, Who};
use super::signal::Signal;
use super::{Severity, Thresholds};
use crate::record::{Batch, Clock, IncidentStamp, Level, Origin, RecordType, Timestamp};

/// Past these, the one that has been silent longest is forgotten.
const MOST_STREAMS: usize = 16_384;
const MOST_CLUSTERS: usize = 4096;

/// Joins the lines of requests and finds incidents, in records that come in order of time.
///
/// ```
/// let mut batch = etcdship::LogReader::new("etcd.log")
///     .read("2021-05-14 16:47:40.070062 W | wal: sync duration of 2s, expected less than 1s\n");
/// etcdship::IncidentTracker::default().read(&mut batch);
/// assert_eq!(batch.record(1).get("incident.cause").unwrap().to_string(), "slow_disk");
/// ```
#[derive(Debug, Default)]
pub struct IncidentTracker {
    thresholds: Thresholds,
    state: State,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    streams: Vec<Stream>,
    stream_named: BTreeMap<String, usize>,
    clusters: Vec<Cluster>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Stream {
    /// As of its last record.
    origin: Arc<Origin>,
    /// Absent until it says who it is, or has something to tell that cannot wait for that.
    place: Option<(usize, Who)>,
    /// A start that was logged before then, with the election timeout that it gave.
    start: Option<(Timestamp, Option<std::time::Duration>)>,
    last_line: Timestamp,
}

impl IncidentTracker {
    pub(crate) fn new(thresholds: Thresholds) -> Self {
        Self { thresholds, state: State::default() }
    }

    /// Stamps the records with their requests and incidents, and inserts incident events among them.
    pub fn read(&mut self, batch: &mut Batch) {
        let (mut events, mut positions) = (Vec::new(), Vec::new());
        let mut stream_of = vec![None; batch.origins().len()];
        for index in 0..batch.len() {
            let record = batch.record(index);
            if record.fields.record_type != RecordType::Log || record.fields.event_name == "foreign" {
                continue;
            }
            let known = stream_of[record.origin_index()]
                .filter(|&stream: &usize| Arc::ptr_eq(&self.state.streams[stream].origin, record.origin));
            let signal = Signal::of(record);
            let stream =
                known.unwrap_or_else(|| self.state.stream(record.origin, &self.thresholds, &mut events));
            stream_of[record.origin_index()] = Some(stream);
            if let Some((cluster, who)) =
                self.state.place(stream, record, signal, &self.thresholds, &mut events)
            {
                let outcome =
                    self.state.clusters[cluster].read(record, signal, who, &self.thresholds, &mut events);
                let (time, fields) = (record.fields.timestamp, batch.fields_mut(index));
                (fields.incident_stamp, fields.is_cited) = (outcome.stamp, outcome.is_cited);
                (fields.request.id, fields.request.primary) = (outcome.request, outcome.counts_slow);
                (fields.request.counts_failed, fields.request.counts_abandoned) =
                    (outcome.counts_failed, outcome.counts_abandoned);
                // The end of what went before stands before the record that revealed it.
                let mut position = index;
                for event in &events[positions.len()..] {
                    position = position.max(index + usize::from(event.time >= time));
                    positions.push(position);
                }
            }
            positions.resize(events.len(), index);
        }
        events.into_iter().for_each(|event| append(event, batch));
        batch.place_last(&positions);
    }

    /// Lets time pass without a record, which is only sound when every stream has been read to its end.
    pub fn tick(&mut self, now: Timestamp) -> Batch {
        self.collect(|cluster, thresholds, events| {
            // A log can be ahead of this machine's clock, which is not time starting over.
            if now < cluster.clock {
                return;
            }
            // An incident that is judged only now is judged as of its own time first.
            cluster.judge(cluster.clock, thresholds, events);
            cluster.advance(now, thresholds, events);
            cluster.judge(now, thresholds, events);
        })
    }

    /// Ends the input: each open incident is closed if it has recovered, and reported as ongoing if not.
    pub fn finish(&mut self) -> Batch {
        self.collect(Cluster::finish)
    }

    fn collect(&mut self, step: impl Fn(&mut Cluster, &Thresholds, &mut Vec<Event>)) -> Batch {
        let (mut events, mut batch) = (Vec::new(), Batch::default());
        for cluster in self.state.clusters.iter_mut().filter(|cluster| cluster.has_open_cases()) {
            step(cluster, &self.thresholds, &mut events);
        }
        events.sort_by_key(|event| event.time);
        events.into_iter().for_each(|event| append(event, &mut batch));
        batch
    }

    pub(crate) fn snapshot(&self) -> serde_json::Value {
        serde_json::to_value(&self.state).expect("the state is plain data")
    }

    pub(crate) fn restore(&mut self, snapshot: &serde_json::Value) -> serde_json::Result<()> {
        State::deserialize(snapshot).map(|state| self.state = state)
    }
}

impl State {
    /// The stream of an origin, which is moved if the origin tells of another member or cluster.
    fn stream(&mut self, origin: &Arc<Origin>, thresholds: &Thresholds, events: &mut Vec<Event>) -> usize {
        let name = format!("{}\n{}", origin.cluster_name.as_deref().unwrap_or_default(), origin.log_stream);
        let index = self.stream_named.get(&name).copied().unwrap_or_else(|| self.add_stream(name));
        let before = std::mem::replace(&mut self.streams[index].origin, Arc::clone(origin));
        if before == *origin {
            return index;
        }
        match self.streams[index].place {
            Some((cluster, who)) if origin.member_id.is_none() && before.member_id.is_some() => {
                // Another member's log follows. The start was its own.
                let start = self.clusters[cluster].roster[who].unclaimed_start.take();
                (self.streams[index].place, self.streams[index].start) =
                    (None, start.map(|time| (time, None)));
            }
            None if origin.member_id.is_none() && origin.cluster_id.is_none() => {}
            _ => _ = self.settle(index, thresholds, events),
        }
        index
    }

    fn add_stream(&mut self, name: String) -> usize {
        let stream =
            Stream { origin: Arc::default(), place: None, start: None, last_line: Timestamp::default() };
        let index = match self.streams.len() {
            count if count < MOST_STREAMS => {
                self.streams.push(stream);
                count
            }
            count => {
                let index = (0..count).min_by_key(|&index| self.streams[index].last_line).unwrap_or(0);
                self.stream_named.retain(|_, known| *known != index);
                self.streams[index] = stream;
                index
            }
        };
        self.stream_named.insert(name, index);
        index
    }

    #[inline]
    fn place(
        &mut self,
        index: usize,
        record: crate::record::Record<'_>,
        signal: Signal,
        thresholds: &Thresholds,
        events: &mut Vec<Event>,
    ) -> Option<(usize, Who)> {
        let stream = &mut self.streams[index];
        stream.last_line = record.fields.timestamp;
        let (cluster, who) = match (stream.place, signal) {
            (Some(place), _) => place,
            (None, Signal::Starting | Signal::StartupStep) => {
                let timeout = super::cluster::election_timeout(record)
                    .or(stream.start.and_then(|(_, timeout)| timeout));
                stream.start = Some((record.fields.timestamp, timeout));
                return None;
            }
            (None, Signal::Other | Signal::Raft) if record.fields.tags.is_empty() => return None,
            (None, _) => self.settle(index, thresholds, events),
        };
        let who = self.clusters[cluster].original_of(who, record).unwrap_or(who);
        Some(*self.streams[index].place.insert((cluster, who)))
    }

    /// Finds the stream's cluster and its member there, and passes on what its origin knows.
    fn settle(&mut self, index: usize, thresholds: &Thresholds, events: &mut Vec<Event>) -> (usize, Who) {
        let (origin, before) = (Arc::clone(&self.streams[index].origin), self.streams[index].place);
        let at = self
            .cluster_for(&origin, before)
            .unwrap_or_else(|| self.add_cluster(&origin, thresholds, events));
        if let Some((left, who)) = before {
            let old = &mut self.clusters[left].roster[who];
            if left != at || old.id.is_some() && old.id != origin.member_id {
                let start = old.unclaimed_start.take().map(|time| (time, None));
                self.streams[index].start = start.or(self.streams[index].start);
            }
            // It was only a guest there, for as long as its own cluster was not known.
            if left != at && (old.id.is_none() || old.id == origin.member_id) {
                old.life = Life::Removed;
            }
        }
        let cluster = &mut self.clusters[at];
        cluster.id = cluster.id.or(origin.cluster_id);
        let previous = before.filter(|(left, _)| *left == at).map(|(_, who)| who);
        let roster = &mut cluster.roster;
        let who = match (origin.member_id.and_then(|id| roster.find(id)), previous) {
            (Some(known), _) => known,
            (None, Some(previous)) if roster[previous].id.is_none() => previous,
            (None, _) => roster.add(origin.member_id),
        };
        match previous.filter(|&previous| previous != who) {
            Some(nameless) if roster[nameless].id.is_none() && roster[who].log.is_none() => {
                cluster.merge(nameless, who)
            }
            // The member has another log already, whose account stands.
            Some(nameless) if roster[nameless].id.is_none() => {
                self.streams[index].start = roster[nameless].started_at.map(|started| (started, None));
                roster[nameless].life = Life::Removed;
            }
            // A start under the same name and a new id is the end of the old one; else the stream mixes members.
            Some(old) if self.streams[index].start.is_some() && roster[old].name == origin.member_name => {
                roster[old].life = Life::Removed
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
        for peer in &origin.peers {
            let known = roster.find_or_add(peer.id);
            roster[known].name = roster[known].name.take().or_else(|| peer.name.clone());
            roster[known].address = peer.address.clone().or(roster[known].address.take());
        }
        if let Some((time, election_timeout)) = self.streams[index].start.take() {
            cluster.note_earlier_start(who, time, election_timeout);
        }
        *self.streams[index].place.insert((at, who))
    }

    /// Streams are one cluster unless their names or cluster ids say otherwise.
    fn cluster_for(&self, origin: &Origin, before: Option<(usize, Who)>) -> Option<usize> {
        let named = || (0..self.clusters.len()).filter(|&at| self.clusters[at].name == origin.cluster_name);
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

    fn add_cluster(&mut self, origin: &Origin, thresholds: &Thresholds, events: &mut Vec<Event>) -> usize {
        let cluster = Cluster::new(origin.cluster_name.clone(), origin.cluster_id);
        if self.clusters.len() < MOST_CLUSTERS {
            self.clusters.push(cluster);
            return self.clusters.len() - 1;
        }
        let at = (0..MOST_CLUSTERS)
            .min_by_key(|&at| (self.clusters[at].has_open_cases(), self.clusters[at].clock))
            .unwrap_or(0);
        std::mem::replace(&mut self.clusters[at], cluster).evict(thresholds, events);
        self.streams.iter_mut().for_each(|stream| _ = stream.place.take_if(|(cluster, _)| *cluster == at));
        at
    }
}

fn append(Event { id, time, origin, incident }: Event, batch: &mut Batch) {
    let mut draft = batch.draft("");
    draft.fields.message = draft.keep_plain(&incident.summary);
    let mut object = Vec::with_capacity(4096);
    serde_json::to_writer(&mut object, &incident).expect("an incident is plain data");
    let members = simdutf8::basic::from_utf8(&object[1..object.len() - 1]).expect("JSON is text");
    draft.fields.incident = Some(draft.keep(members));
    let fields = draft.fields;
    (fields.record_type, fields.record_id, fields.timestamp, fields.clock) =
        (RecordType::Incident, id, time, Clock::Own);
    fields.event_name = ["incident.opened", "incident.updated", "incident.closed", "incident.ongoing"]
        [incident.status as usize];
    fields.incident_stamp = Some(IncidentStamp {
        id: incident.id,
        kind: incident.kind.name(),
        severity: incident.severity.name(),
    });
    fields.level = match incident.severity {
        Severity::Info => Level::Info,
        Severity::Warning => Level::Warn,
        Severity::Critical => Level::Error,
    };
    batch.set_origin(batch.len() - 1, &origin);
}
