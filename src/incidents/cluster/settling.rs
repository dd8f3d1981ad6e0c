//! Sets `settling` on the open incidents that a pager should not fire for.

use std::sync::Arc;
use std::time::Duration;

use super::{Cluster, Event};
use crate::incidents::{Severity, Status, Thresholds};
use crate::record::{MAX_LIVE_AGE, Timestamp};

/// Stalls with less than this between them are one outage that goes on.
const SETTLING_AFTER: Duration = Duration::from_secs(5);
/// A log whose time is further than this from the wall clock's is history.
const PRESENT: Duration = Duration::from_secs(300);

/// The longest that an incident is said to be settling only because its cluster's log is behind.
const MAX_UNDECIDED: Duration = Duration::from_secs(300);

/// What lies between a cluster's last line and the present, and has not been evaluated.
#[derive(Clone, Copy)]
pub enum Unread {
    Nothing,
    /// Most likely only silence.
    Time,
    Lines,
}

impl Cluster {
    /// Emits an event when an incident seems or may be over, and again when it no longer does. A pager then need not
    /// wait for the close, and does not fire for an incident whose end is still to be read.
    pub fn report_settling(
        &mut self,
        now: Timestamp,
        unread: Unread,
        thresholds: &Thresholds,
        events: &mut Vec<Event>,
    ) {
        let is_present = now.since(self.clock).max(self.clock.since(now)) < PRESENT;
        for index in 0..self.incidents.len() {
            let incident = &self.incidents[index];
            let seems_over = is_present
                && incident.severity() == Some(Severity::Critical)
                && incident.last_critical.is_some_and(|critical| self.clock.since(critical) > SETTLING_AFTER)
                && !self.is_critical(incident)
                && self.serves_again(incident);
            let may_be_over = incident.severity() >= Some(Severity::Warning)
                && now.since(self.clock) > MAX_LIVE_AGE
                && match unread {
                    Unread::Nothing => false,
                    Unread::Time => self.deadline(incident, thresholds).is_some(),
                    Unread::Lines => true,
                };
            // A reader that never catches up must still page.
            let undecided_for = if may_be_over { incident.undecided_for + 1 } else { 0 };
            let limit = MAX_UNDECIDED.max(thresholds.reorder_wait.0.saturating_mul(2));
            let is_settling = seems_over || (1..=limit.as_secs()).contains(&undecided_for);
            let has_changed = is_settling != incident.is_settling;
            self.incidents[index].undecided_for = undecided_for;
            if has_changed {
                self.incidents[index].is_settling = is_settling;
                // Whether this event is emitted depends on the wall clock, which must not change later events' ids.
                let (incident, time) = (&self.incidents[index], self.clock);
                let (id, origin) = (
                    incident.id.mixed_with(time.micros() as u64, u64::MAX - u64::from(!is_settling)),
                    Arc::clone(&incident.origin),
                );
                let incident = self.describe(incident, Status::Updated, None, thresholds);
                events.extend(incident.map(|incident| Event { id, time, origin, incident }));
            }
        }
    }
}
