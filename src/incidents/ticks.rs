//! How time passes in a live run while no record comes.

use std::time::Duration;

use super::IncidentTracker;
use super::cluster::{Cluster, Event, Unread};
use crate::record::{Batch, Timestamp};
use crate::record::{Reached, Watermark};

const SECOND: Duration = Duration::from_secs(1);
/// A silence this short may be a sender's delay, so it does not count as time that has passed.
const SENDERS_DELAY: Duration = Duration::from_secs(5);
/// How often a live run repeats each open incident, so that a pager can distinguish it from one whose close was lost.
pub const REMIND_EVERY: Duration = Duration::from_secs(3600);
/// The delay of the reminder after a restart, a reload or a rebalance. A new sink must learn of the incidents before
/// its predecessor's alerts expire.
const REMIND_NEWCOMERS_AFTER: Duration = Duration::from_secs(60);

impl IncidentTracker {
    /// Lets a second of a live run pass.
    pub(crate) fn pass_second(&mut self, Watermark { now, reached }: Watermark) -> Batch {
        let evict_after = self.thresholds.evict_after.0;
        let mut events = self.with_backlogs(|backlogs, judge| backlogs.pass_second(now, evict_after, judge));
        let thresholds = &self.thresholds;
        for cluster in &mut self.state.clusters {
            cluster.silent_for += SECOND;
            cluster.undo_clock_change(now);
            let pushed =
                self.state.backlogs.progress(cluster.name.as_deref(), now, thresholds.reorder_wait.0);
            let is_waiting = pushed.is_some_and(|pushed| pushed.is_waiting);
            if let Some(pushed) = pushed.filter(|pushed| pushed.reached != Reached::Unknown) {
                cluster.silent_for = pushed.silent_for;
            }
            if !cluster.has_open_incidents() {
                continue;
            }
            let silence = cluster.silent_for.saturating_sub(SENDERS_DELAY);
            let mut unread = Unread::Nothing;
            match pushed.map_or(reached, |pushed| pushed.reached) {
                Reached::Present => cluster.pass_time(now, thresholds, &mut events),
                Reached::Unknown if silence.is_zero() => {}
                Reached::Unknown => {
                    cluster.pass_time(cluster.last_heard().plus(silence).min(now), thresholds, &mut events)
                }
                Reached::Backlog if pushed.is_some_and(|pushed| pushed.has_live_evidence) => {}
                Reached::Backlog if pushed.is_some() && !is_waiting && !silence.is_zero() => {
                    unread = Unread::Time
                }
                Reached::Backlog => unread = Unread::Lines,
            }
            cluster.report_settling(now, unread, thresholds, &mut events);
        }
        self.state.evict(|_, cluster| cluster.silent_for > evict_after, thresholds, &mut events);
        self.remind_if_due(now, &mut events);
        let mut batch = self.in_order(events);
        for index in 0..batch.len() {
            let fields = batch.fields_mut(index);
            fields.is_reminder = fields.event_name == "incident.ongoing";
        }
        batch
    }

    fn remind_if_due(&mut self, now: Timestamp, events: &mut Vec<Event>) {
        let left = self.until_reminder.unwrap_or(REMIND_EVERY).saturating_sub(SECOND);
        if left.is_zero() {
            let clusters = self.state.clusters.iter();
            events.extend(clusters.flat_map(|cluster| cluster.reminders(now, &self.thresholds)));
        }
        let is_waiting = !left.is_zero() && self.state.clusters.iter().any(Cluster::has_open_incidents);
        self.until_reminder = is_waiting.then_some(left);
    }

    /// Brings the next reminder forward, because a sink may not know of the open incidents.
    pub(crate) fn remind_soon(&mut self) {
        self.until_reminder = Some(self.until_reminder.unwrap_or(REMIND_EVERY).min(REMIND_NEWCOMERS_AFTER));
    }
}
