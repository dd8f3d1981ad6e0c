//! Alerts about etcdship itself, for when an incident could go without a page. They are entries of the table like
//! any incident, and so are saved, renewed and resolved in the same way.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashSet;
use xxhash_rust::xxh3::xxh3_64;

use super::event::{Event, LabelSet};
use super::table::{AlertTable, MAX_INCIDENTS, Rules};
use crate::incidents::Severity;
use crate::record::Timestamp;

/// Followed by the sink's name, this is the id of an entry.
const READING_STOPPED: &str = "reading_stopped/";
/// A full buffer that drains slowly stops and frees the reading many times a second, which is one alert.
const RESUMED_AFTER: Duration = Duration::from_secs(3);
const OVERFLOW: &str = "overflow";
/// Limit: Incidents behind `EtcdshipTooManyIncidents` whose end is watched for. Beyond it, or after a restart, that
/// alert resolves only three hours after the last such event.
const MAX_UNTRACKED: usize = 65_536;

pub struct Health {
    /// The labels of all these alerts, so that they are routed like the sink's others.
    labels: LabelSet,
    /// When each sink last stopped the reading, if that is less than [`RESUMED_AFTER`] ago.
    blocked_at: BTreeMap<String, Timestamp>,
    /// Hashes of the ids of the open incidents for which the table had no room.
    untracked: HashSet<u64>,
    /// False if there may be others: after a restart, or past [`MAX_UNTRACKED`].
    knows_all_untracked: bool,
}

impl Health {
    pub fn new(labels: LabelSet, table: &AlertTable) -> Self {
        let is_overflowing = table.entries().get(OVERFLOW).is_some_and(|entry| !entry.latest.is_closed);
        Self {
            labels,
            blocked_at: BTreeMap::new(),
            untracked: HashSet::default(),
            knows_all_untracked: !is_overflowing,
        }
    }

    /// Gives the event to the table, or else counts its incident towards `EtcdshipTooManyIncidents`.
    pub fn observe(&mut self, table: &mut AlertTable, event: Event, now: Timestamp, rules: &Rules) {
        let hash = xxh3_64(event.id.as_bytes());
        if table.has_room_for(&event, rules) {
            self.untracked.remove(&hash);
            table.observe(event, now, rules);
        } else if event.is_closed || event.severity < rules.min_severity {
            self.untracked.remove(&hash);
        } else {
            if self.untracked.len() < MAX_UNTRACKED {
                self.untracked.insert(hash);
            } else {
                self.knows_all_untracked = false;
            }
            let open = table.entries().get(OVERFLOW).filter(|entry| !entry.latest.is_closed);
            // Each event has a hold of its own, so a flood of them could put the page off for as long as it lasts.
            if open.is_some_and(|entry| entry.page.is_none()) {
                return;
            }
            let started_at = open.map_or(event.time, |entry| entry.latest.started_at);
            let summary =
                format!("More than {MAX_INCIDENTS} incidents are open, and some have no alert of their own");
            let mut overflow = self.event(OVERFLOW.into(), "EtcdshipTooManyIncidents", summary, event.time);
            if let Some(latest) = event.annotations.get("summary") {
                overflow.annotations.insert("description".into(), format!("The latest of them: {latest}"));
            }
            overflow.started_at = started_at;
            table.observe_recurring(overflow, now, rules);
        }
    }

    /// Opens and closes the alerts as things now stand.
    pub fn update(
        &mut self,
        table: &mut AlertTable,
        blocked_sinks: &BTreeSet<String>,
        now: Timestamp,
        rules: &Rules,
    ) {
        if !blocked_sinks.is_empty() {
            table.note_reading_stopped(now, rules);
        }
        let is_open =
            |table: &AlertTable, id: &str| table.entries().get(id).is_some_and(|it| !it.latest.is_closed);
        self.blocked_at.retain(|_, at| now.since(*at) < RESUMED_AFTER);
        for sink in blocked_sinks {
            self.blocked_at.insert(sink.clone(), now);
            let id = format!("{READING_STOPPED}{sink}");
            if !is_open(table, &id) {
                table.observe_recurring(self.reading_stopped(id, sink, now), now, rules);
            }
        }
        let ids = table.entries().range(READING_STOPPED.to_owned()..).map(|(id, _)| id);
        let sinks = ids.map_while(|id| id.strip_prefix(READING_STOPPED));
        for sink in
            Vec::from_iter(sinks.filter(|sink| !self.blocked_at.contains_key(*sink)).map(str::to_owned))
        {
            table.close(&format!("{READING_STOPPED}{sink}"), now, rules);
        }
        let Some(overflow) = table.entries().get(OVERFLOW) else { return };
        let is_quiet = blocked_sinks.is_empty() && overflow.has_missed_reminders(now);
        if is_quiet || self.knows_all_untracked && self.untracked.is_empty() {
            self.untracked.clear();
            self.knows_all_untracked = true;
            table.close(OVERFLOW, now, rules);
        }
    }

    fn reading_stopped(&self, id: String, sink: &str, now: Timestamp) -> Event {
        let summary = format!("etcdship has stopped reading, because sink `{sink}` can hold no more");
        let mut event = self.event(id, "EtcdshipReadingStopped", summary, now);
        event.labels.insert("sink".into(), sink.into());
        let description = "No incident is found or paged until that sink's destination takes records again. \
                           etcdship's log has the error. Fix the destination, or reload with a larger `buffer`, with `when_full: drop_newest`, \
                           or without the sink.";
        event.annotations.insert("description".into(), description.into());
        event
    }

    fn event(&self, id: String, alertname: &str, summary: String, time: Timestamp) -> Event {
        let mut labels = self.labels.clone();
        labels.insert("alertname".into(), alertname.into());
        Event {
            generator_url: None,
            id,
            time,
            is_closed: false,
            is_settling: false,
            severity: Severity::Critical,
            is_urgent: true,
            started_at: time,
            ended_at: time,
            labels,
            annotations: [("summary".into(), summary)].into(),
        }
    }
}
