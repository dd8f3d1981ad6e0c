//! Takes each record to its cluster, and writes what the clusters find back into the batch.

use std::collections::BTreeSet;
use std::time::Duration;

use super::cluster::{Cluster, Event};
use super::fleet::Fleet;
use super::signal::Signal;
use super::{Incident, Severity, Tally, Thresholds};
use crate::record::{Batch, Clock, IncidentStamp, Level, RecordType, Timestamp};

/// How many records all members together remember, to know those that are sent again.
const MAX_REMEMBERED: usize = 1 << 19;
/// A silence may be a sender's delay for this long, before it counts as time that has passed.
const SENDERS_DELAY: Duration = Duration::from_secs(5);
/// How often a live run repeats each open incident, so that a pager can tell it from one whose end was lost.
pub const REMIND_EVERY: Duration = Duration::from_secs(3600);
/// The same after a restart, a reload or a rebalance. A pager that is new must learn of the incidents before its
/// predecessor's alerts expire.
const REMIND_NEWCOMERS_AFTER: Duration = Duration::from_secs(60);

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
    state: Fleet,
    /// Incident events that came among the records.
    superseded: u64,
    /// Absent until someone asks for it.
    tally: Option<Tally>,
    /// How long it is until the open incidents are repeated. Absent while there are none.
    until_reminder: Option<Duration>,
    /// The JSON of the event that is being written.
    object: Vec<u8>,
}

impl IncidentTracker {
    pub(crate) fn new(thresholds: Thresholds) -> Self {
        Self { thresholds, ..Self::default() }
    }

    /// Stamps the records with their requests and incidents, and inserts incident events among them.
    /// Those of an earlier tracker are removed.
    pub fn read(&mut self, batch: &mut Batch) {
        self.remove_earlier_events(batch);
        let (count, mut events) = (batch.len(), Vec::new());
        self.state.keep_in_bounds(&self.thresholds, &mut events);
        let mut positions = vec![0; events.len()];
        self.append_all(&mut events, batch);
        let memory = MAX_REMEMBERED / self.state.stream_count().max(1);
        let mut latest = None;
        for index in 0..count {
            let record = batch.record(index);
            if record.fields.record_type != RecordType::Log || record.fields.event_name == "foreign" {
                continue;
            }
            let stream = match latest {
                Some((origin, stream)) if origin == record.origin_index() => stream,
                _ => latest.insert((record.origin_index(), self.state.stream(record.origin))).1,
            };
            let signal = Signal::of(record);
            if let Some((cluster, who)) = self.state.place(stream, record, signal) {
                let cluster = &mut self.state.clusters[cluster];
                cluster.roster[who].seen.keep_at_most(memory);
                let outcome = cluster.read(record, signal, who, &self.thresholds, &mut events);
                let (time, fields) = (record.fields.timestamp, batch.fields_mut(index));
                (fields.incident_stamp, fields.is_cited) = (outcome.stamp, outcome.is_cited);
                (fields.request.id, fields.request.primary) = (outcome.request, outcome.counts_slow);
                (fields.request.counts_failed, fields.request.counts_abandoned) =
                    (outcome.counts_failed, outcome.counts_abandoned);
                if let Some(tally) = &mut self.tally {
                    tally.count_request(batch.record(index));
                }
                if !events.is_empty() {
                    // The end of what went before stands before the record that revealed it.
                    let mut position = index;
                    for event in &events {
                        position = position.max(index + usize::from(event.time >= time));
                        positions.push(position);
                    }
                    self.append_all(&mut events, batch);
                }
            } else {
                batch.fields_mut(index).incident_stamp = None;
            }
        }
        batch.place_last(&positions);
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
        self.collect(|cluster, thresholds, events| {
            cluster.pass_time(now, thresholds, events);
        })
    }

    /// Lets a second pass where nobody knows whether all has been read, as when others send the logs. A
    /// cluster's time then goes on from its last record, and never past `now`.
    pub(crate) fn pass_second(&mut self, now: Timestamp) -> Batch {
        let (mut events, thresholds) = (Vec::new(), &self.thresholds);
        for cluster in &mut self.state.clusters {
            cluster.silent_for += Duration::from_secs(1);
            if cluster.silent_for > SENDERS_DELAY && cluster.has_open_incidents() {
                let time = cluster.last_heard().plus(cluster.silent_for - SENDERS_DELAY);
                cluster.pass_time(time.min(now), thresholds, &mut events);
            }
            cluster.tell_of_settling(now, thresholds, &mut events);
        }
        self.state.evict(|_, cluster| cluster.silent_for > thresholds.evict_after.0, thresholds, &mut events);
        self.remind_if_due(now, &mut events);
        let mut batch = self.in_order(events);
        for index in 0..batch.len() {
            let fields = batch.fields_mut(index);
            fields.is_reminder = fields.event_name == "incident.ongoing";
        }
        batch
    }

    fn remind_if_due(&mut self, now: Timestamp, events: &mut Vec<Event>) {
        let left = self.until_reminder.unwrap_or(REMIND_EVERY).saturating_sub(Duration::from_secs(1));
        if left.is_zero() {
            events.extend(
                self.state.clusters.iter().flat_map(|cluster| cluster.reminders(now, &self.thresholds)),
            );
        }
        let is_waiting = !left.is_zero() && self.state.clusters.iter().any(Cluster::has_open_incidents);
        self.until_reminder = is_waiting.then_some(left);
    }

    /// For when some sink may not know of the incidents that are open.
    pub(crate) fn remind_soon(&mut self) {
        self.until_reminder = Some(self.until_reminder.unwrap_or(REMIND_EVERY).min(REMIND_NEWCOMERS_AFTER));
    }

    /// Ends the input: each open incident is closed if it has recovered, and reported as ongoing if not.
    pub fn finish(&mut self) -> Batch {
        self.collect(Cluster::finish)
    }

    fn collect(&mut self, step: impl Fn(&mut Cluster, &Thresholds, &mut Vec<Event>)) -> Batch {
        let mut events = Vec::new();
        for cluster in self.state.clusters.iter_mut().filter(|cluster| cluster.has_open_incidents()) {
            step(cluster, &self.thresholds, &mut events);
        }
        self.in_order(events)
    }

    pub(crate) fn fleet(&self) -> &Fleet {
        &self.state
    }

    pub(crate) fn restore(&mut self, fleet: Fleet) {
        self.state = fleet;
        self.state.index();
        self.remind_soon();
    }

    pub(crate) fn inherit(&mut self, fleet: Fleet) {
        self.state.absorb(fleet);
        self.remind_soon();
    }

    pub(crate) fn surrender(&mut self, cluster_names: &BTreeSet<String>) {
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

    fn in_order(&mut self, mut events: Vec<Event>) -> Batch {
        let mut batch = Batch::default();
        events.sort_by_key(|event| event.time);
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
    let mut draft = batch.draft("");
    draft.fields.message = draft.keep_plain(&incident.summary);
    object.clear();
    incident.write_members(object);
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
