//! Routes each record to its cluster, and writes the results and the incident events back into the batch.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::cluster::{Arrival, Event, Outcome};
use super::fleet::Fleet;
use super::observe::{self, Excerpt, Line, Observation};
use super::reorder::{Backlogs, Judge, RecordIndex};
use super::requests::RequestCounts;
use super::{Incident, Severity, Tally, Thresholds};
use crate::record::{Batch, Clock, IncidentStamp, Level, Origin, Record, RecordId, RecordType, Timestamp};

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
    pub(super) thresholds: Thresholds,
    pub(super) state: Fleet,
    /// How many incident events of an upstream tracker were removed from the input.
    superseded: u64,
    /// The counts for metrics. Absent until they are first requested.
    tally: Option<Tally>,
    /// How long it is until the open incidents are repeated. Absent while there are none.
    pub(super) until_reminder: Option<Duration>,
    /// How many batches have been read.
    batches: u64,
    /// The JSON of the event that is being written.
    object: Vec<u8>,
}

/// The results of evaluating observations that waited in a backlog.
#[derive(Default)]
struct Findings {
    events: Vec<Event>,
    /// The number of the batch that is being read, whose records can still be stamped.
    batch: Option<u64>,
    /// The outcomes for records of that batch, by their index.
    stamps: Vec<(usize, Outcome)>,
}

struct Judging<'a> {
    fleet: &'a mut Fleet,
    thresholds: &'a Thresholds,
    found: &'a mut Findings,
}

impl Judge for Judging<'_> {
    fn judge(&mut self, line: Line<'_>, arrival: Arrival, place: Option<RecordIndex>) -> Outcome {
        if line.observation.signal.is_of_other_witness() {
            return self.fleet.judge_witness(line, Some(arrival), self.thresholds, &mut self.found.events);
        }
        let stream = self.fleet.stream(line.origin);
        let outcome = self.fleet.judge(stream, line, Some(arrival), self.thresholds, &mut self.found.events);
        if let Some((_, index)) = place.filter(|(batch, _)| Some(*batch) == self.found.batch) {
            self.found.stamps.push((index, outcome));
        }
        outcome
    }

    fn find_copy(&self, origin: &Arc<Origin>, id: RecordId, time: Timestamp) -> Option<Option<RecordId>> {
        self.fleet.find_copy(origin, id, time)
    }

    fn wait(&self) -> Duration {
        self.thresholds.reorder_wait.0
    }
}

impl IncidentTracker {
    pub(crate) fn new(thresholds: Thresholds) -> Self {
        Self { thresholds, ..Self::default() }
    }

    /// Stamps the records with their requests and incidents, and inserts incident events among them.
    /// Those of an earlier tracker are removed.
    pub fn read(&mut self, batch: &mut Batch) {
        self.read_at(batch, Timestamp::default());
    }

    /// As [`Self::read`], with the wall clock, which distinguishes live pushed records from a backlog.
    pub(crate) fn read_at(&mut self, batch: &mut Batch, now: Timestamp) {
        self.remove_earlier_events(batch);
        self.batches += 1;
        let (count, mut found) = (batch.len(), Findings { batch: Some(self.batches), ..Findings::default() });
        self.state.keep_in_bounds(&self.thresholds, &mut found.events);
        let mut positions = vec![0; found.events.len()];
        self.append_all(&mut found.events, batch);
        let (mut backlogs, mut latest) = (std::mem::take(&mut self.state.backlogs), None);
        for index in 0..count {
            let record = batch.record(index);
            match record.fields.record_type {
                RecordType::Log if record.fields.event_name != "foreign" || observe::is_host_exit(record) => {
                }
                RecordType::Sample => {}
                RecordType::Heartbeat => {
                    self.read_heartbeat(batch, index, &mut backlogs);
                    continue;
                }
                _ => continue,
            }
            if record.origin.is_shared && !observe::holds_without_writer(record) {
                continue;
            }
            let time = record.fields.corrected_time.unwrap_or(record.fields.timestamp);
            // A line with no time of any kind has no place among the others.
            let outcome = if record.fields.is_unordered && record.fields.clock != Clock::Reading {
                latest = None;
                let mut judging =
                    Judging { fleet: &mut self.state, thresholds: &self.thresholds, found: &mut found };
                backlogs.take(record, (self.batches, index), now, &mut judging)
            } else {
                self.judge_in_order(record, &mut latest, &mut found.events)
            };
            self.stamp(batch, index, outcome);
            for (earlier, outcome) in found.stamps.drain(..) {
                let fields = batch.fields_mut(earlier);
                (fields.incident_stamp, fields.is_cited) = (outcome.stamp, outcome.is_cited);
            }
            if !found.events.is_empty() {
                // An event that is older than this record, such as a close, goes before it.
                let mut position = index;
                for event in &found.events {
                    position = position.max(index + usize::from(event.time >= time));
                    positions.push(position);
                }
                self.append_all(&mut found.events, batch);
            }
        }
        self.state.backlogs = backlogs;
        batch.place_last(&positions);
    }

    /// Notes a heartbeat, and clears its leader if that is gone. A killed member's log would name it for ever.
    fn read_heartbeat(&self, batch: &mut Batch, index: usize, backlogs: &mut Backlogs) {
        let record = batch.record(index);
        if record.fields.is_unordered {
            backlogs.note_heartbeat(record.origin, record.fields.timestamp);
        }
        if record.fields.leader_id.is_some_and(|leader| self.state.is_leader_gone(record.origin, leader)) {
            batch.fields_mut(index).leader_id = None;
        }
    }

    /// `latest` is the origin of the record before, and its stream.
    #[inline]
    fn judge_in_order(
        &mut self,
        record: Record<'_>,
        latest: &mut Option<(usize, usize)>,
        events: &mut Vec<Event>,
    ) -> Outcome {
        let mut observation = Observation::of(record);
        if let Some(time) = record.fields.corrected_time {
            observation.correct_time(time);
        }
        let line =
            Line { observation: &observation, origin: record.origin, excerpt: Excerpt::Record(record) };
        if observation.signal.is_of_other_witness() {
            return self.state.judge_witness(line, None, &self.thresholds, events);
        }
        let stream = match *latest {
            Some((origin, stream)) if origin == record.origin_index() => stream,
            _ => latest.insert((record.origin_index(), self.state.stream(record.origin))).1,
        };
        self.state.judge(stream, line, None, &self.thresholds, events)
    }

    #[inline]
    fn stamp(&mut self, batch: &mut Batch, index: usize, outcome: Outcome) {
        batch.forget_given_stamp(index);
        let (fields, RequestCounts { id, is_slow, is_failed, is_abandoned }) =
            (batch.fields_mut(index), outcome.request);
        (fields.incident_stamp, fields.is_cited) = (outcome.stamp, outcome.is_cited);
        (fields.request.id, fields.request.primary) = (id, is_slow);
        (fields.request.counts_failed, fields.request.counts_abandoned) = (is_failed, is_abandoned);
        if let Some(tally) = &mut self.tally {
            tally.count_request(batch.record(index));
        }
    }

    fn remove_earlier_events(&mut self, batch: &mut Batch) {
        let given = batch.len();
        // Few batches have any, and looking costs less than viewing each record.
        if (0..given).any(|index| batch.fields_mut(index).record_type == RecordType::Incident) {
            batch.retain(|record| record.fields.record_type != RecordType::Incident);
            self.superseded += (given - batch.len()) as u64;
        }
    }

    /// Lets time pass without a record, which is only sound when every stream has been read to its end.
    pub fn tick(&mut self, now: Timestamp) -> Batch {
        let mut events = Vec::new();
        self.state
            .clusters
            .iter_mut()
            .for_each(|cluster| cluster.pass_time(now, &self.thresholds, &mut events));
        self.in_order(events)
    }

    /// Ends the input: each open incident is closed if it has recovered, and reported as ongoing if not.
    pub fn finish(&mut self) -> Batch {
        let mut events = self.with_backlogs(Backlogs::judge_all);
        for cluster in self.state.clusters.iter_mut().filter(|cluster| cluster.has_open_incidents()) {
            cluster.finish(&self.thresholds, &mut events);
        }
        self.in_order(events)
    }

    /// Evaluates all waiting observations, without waiting any longer for members that are behind.
    pub(crate) fn judge_backlogs(&mut self) -> Batch {
        let events = self.with_backlogs(Backlogs::judge_all);
        self.in_order(events)
    }

    /// Evaluates enough waiting observations to make these clusters' state small enough to hand over.
    pub(crate) fn shrink_backlogs(&mut self, cluster_names: &BTreeSet<String>) -> Batch {
        let events = self.with_backlogs(|backlogs, judge| backlogs.shrink(cluster_names, judge));
        self.in_order(events)
    }

    /// Runs `step` on the backlogs, and returns the events that result.
    pub(super) fn with_backlogs(&mut self, step: impl FnOnce(&mut Backlogs, &mut dyn Judge)) -> Vec<Event> {
        let (mut backlogs, mut found) = (std::mem::take(&mut self.state.backlogs), Findings::default());
        step(
            &mut backlogs,
            &mut Judging { fleet: &mut self.state, thresholds: &self.thresholds, found: &mut found },
        );
        self.state.backlogs = backlogs;
        found.events
    }

    pub(crate) fn fleet(&self) -> &Fleet {
        &self.state
    }

    /// Replaces the state of the clusters that `fleet` names.
    pub(crate) fn load_fleet(&mut self, fleet: Fleet) {
        self.state.absorb(fleet);
        self.remind_soon();
    }

    pub(crate) fn remove_clusters(&mut self, cluster_names: &BTreeSet<String>) {
        self.state.forget(cluster_names);
    }

    pub(crate) fn superseded(&self) -> u64 {
        self.superseded
    }

    /// The incidents that are open, and the counts since the first call.
    pub(crate) fn measure(&mut self) -> (Vec<Incident>, &Tally) {
        let open: Vec<_> =
            self.state.clusters.iter().flat_map(|it| it.open_incidents(&self.thresholds)).collect();
        let tally = self.tally.get_or_insert_with(|| Tally::starting_with(&open));
        tally.count_open(&open);
        (open, tally)
    }

    pub(super) fn in_order(&mut self, mut events: Vec<Event>) -> Batch {
        let mut batch = Batch::default();
        // An incident's events keep their order, even where a late line has set its time back.
        let mut latest = HashMap::default();
        let keys = events.iter().map(|event| {
            let time = latest.entry(event.incident.id).or_insert(event.time);
            *time = event.time.max(*time);
            *time
        });
        let mut keyed = Vec::from_iter(Vec::from_iter(keys).into_iter().zip(events.drain(..)));
        keyed.sort_by_key(|(time, _)| *time);
        events.extend(keyed.into_iter().map(|(_, event)| event));
        self.append_all(&mut events, &mut batch);
        batch
    }

    fn append_all(&mut self, events: &mut Vec<Event>, batch: &mut Batch) {
        for event in events.drain(..) {
            self.tally.iter_mut().for_each(|tally| tally.count_incident(&event.incident));
            append(&event, &mut self.object, batch);
        }
    }
}

fn append(Event { id, time, origin, incident }: &Event, object: &mut Vec<u8>, batch: &mut Batch) {
    object.clear();
    incident.write_members(object);
    batch.reserve_derived(incident.summary.len() + object.len());
    let mut draft = batch.draft("");
    draft.fields.message = draft.keep_plain(&incident.summary);
    let members = simdutf8::basic::from_utf8(object).expect("JSON is text");
    draft.fields.incident = Some(draft.keep(members));
    let fields = draft.fields;
    (fields.record_type, fields.record_id, fields.timestamp, fields.clock) =
        (RecordType::Incident, *id, *time, Clock::Own);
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
    batch.set_origin(batch.len() - 1, origin);
}
