//! The open incidents, and when each one's page fires and resolves. No I/O, and the time is always given.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::event::{Event, LabelSet};
use crate::incidents::{REMIND_EVERY, Severity};
use crate::record::Timestamp;

/// Limit: Open incidents that an `alertmanager` sink tracks. Further ones share the alert `EtcdshipTooManyIncidents`.
/// Those below `min_severity` take half of the room at most.
pub const MAX_INCIDENTS: usize = 4096;
/// Limit: Time that an old incident's alert waits while etcdship catches up, unless `catch_up_wait` is longer. It
/// then fires if the incident is still open.
///
/// A source whose clock is behind looks like catching up for ever, and must still page.
const MAX_CATCH_UP: Duration = Duration::from_secs(300);
/// Limit: Age of an incident's last event for which a finite run still fires an alert. An older incident does not
/// fire.
///
/// The end of an old input says nothing about the present.
const RECENT: Duration = Duration::from_secs(300);
/// Limit: Time that an alert fires if it reached Alertmanager only after its incident had closed. It then resolves.
///
/// Alertmanager notifies nobody of an alert that resolves within `group_wait`, which is 30 s by default.
const LATE_PAGE: Duration = Duration::from_secs(60);
/// Only after this long without an event is it certain that the tracker does not have an incident open.
pub const MISSED_REMINDERS: Duration = REMIND_EVERY.saturating_mul(3);
/// Holds are extended at most this often, so that an event does not cost a pass over all incidents.
const EXTEND_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct Rules {
    pub min_severity: Severity,
    pub lasting: Duration,
    pub renew_every: Duration,
    pub catch_up_wait: Duration,
    pub give_up_after: Duration,
}

impl Rules {
    /// How long Alertmanager goes on firing without a renewal.
    pub fn validity(&self) -> Duration {
        (self.renew_every * 4).max(Duration::from_secs(60))
    }
}

#[derive(Default)]
pub struct AlertTable {
    entries: BTreeMap<String, TrackedIncident>,
    /// Grows with each change to an alert.
    revision: u64,
    /// The ids of the entries that have changed or gone since they were last saved.
    unsaved: BTreeSet<String>,
    /// Since when this sink could have heard a reminder.
    listening_since: Timestamp,
    holds_extended_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct TrackedIncident {
    pub latest: Event,
    /// When the latest event arrived, by this machine's clock.
    heard_at: Timestamp,
    /// For each severity, since when the incident has been at least that. A reload may change which one counts.
    since: BTreeMap<Severity, Timestamp>,
    hold: Hold,
    pub page: Option<Page>,
    /// The table's revision when this entry's alert last changed.
    #[serde(skip)]
    pub revision: u64,
}

/// Keeps an incident quiet while its end may be in the log that is still to be read.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Hold {
    until: Timestamp,
    /// The latest time to which further old events can extend the hold.
    at_most: Timestamp,
}

impl Hold {
    fn for_catching_up(now: Timestamp, rules: &Rules) -> Self {
        let until = now.plus(rules.catch_up_wait);
        Self { until, at_most: until.max(now.plus(MAX_CATCH_UP)) }
    }

    fn until(until: Timestamp) -> Self {
        Self { until, at_most: until }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Page {
    pub labels: LabelSet,
    /// When it fired. Alertmanager counts `group_wait` from this.
    pub starts_at: Timestamp,
    /// When an Alertmanager first took it.
    taken_at: Option<Timestamp>,
    /// Whether the incident had closed by then.
    was_late: bool,
    pub resolved_at: Option<Timestamp>,
    /// Whether it was resolved because events stopped coming, and not because its incident closed.
    was_given_up: bool,
}

impl AlertTable {
    pub fn resuming(entries: BTreeMap<String, TrackedIncident>, now: Timestamp) -> Self {
        Self { unsaved: entries.keys().cloned().collect(), entries, listening_since: now, ..Self::default() }
    }

    pub fn entries(&self) -> &BTreeMap<String, TrackedIncident> {
        &self.entries
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Each entry that has changed since the last call, and `None` for each that has gone.
    pub fn take_unsaved(&mut self) -> impl Iterator<Item = (String, Option<&TrackedIncident>)> {
        std::mem::take(&mut self.unsaved).into_iter().map(|id| {
            let entry = self.entries.get(&id);
            (id, entry)
        })
    }

    /// After a restart, any of the incidents may have ended in the meantime.
    pub fn hold_all(&mut self, now: Timestamp, rules: &Rules) {
        self.entries.values_mut().for_each(|entry| entry.hold = Hold::for_catching_up(now, rules));
    }

    /// At the end of a finite input nothing is left to catch up with.
    pub fn release_all(&mut self) {
        self.revision += 1;
        for entry in self.entries.values_mut() {
            entry.hold = Hold::default();
            entry.revision = self.revision;
        }
    }

    /// While nothing is read, silence shows neither that the log has been caught up with nor that an incident is lost.
    pub fn note_reading_stopped(&mut self, now: Timestamp, rules: &Rules) {
        self.listening_since = now;
        self.extend_holds(now, rules, |entry| entry.page.is_none());
    }

    fn extend_holds(&mut self, now: Timestamp, rules: &Rules, applies: impl Fn(&TrackedIncident) -> bool) {
        for entry in self.entries.values_mut().filter(|entry| entry.hold.until > now && applies(entry)) {
            entry.hold.until = now.plus(rules.catch_up_wait).min(entry.hold.at_most);
        }
    }

    pub fn has_room_for(&self, event: &Event, rules: &Rules) -> bool {
        let room = if event.severity >= rules.min_severity { MAX_INCIDENTS } else { MAX_INCIDENTS / 2 };
        self.entries.len() < room || self.entries.contains_key(&event.id)
    }

    /// Takes an event even if there is no room for it.
    pub fn observe(&mut self, event: Event, now: Timestamp, rules: &Rules) {
        let age = now.since(event.time);
        let is_old = age > rules.catch_up_wait;
        if is_old && !(self.holds_extended_at..self.holds_extended_at.plus(EXTEND_EVERY)).contains(&now) {
            self.holds_extended_at = now;
            self.extend_holds(now, rules, |_| true);
        }
        let (mut since, hold, page) = match self.entries.remove(&event.id) {
            Some(known) => (known.since, Some(known.hold), known.page),
            None if event.is_closed => return,
            None => Default::default(),
        };
        self.unsaved.insert(event.id.clone());
        // The incident was not lost after all, so it can fire again.
        let page = page.filter(|page| !page.was_given_up || event.is_closed);
        if event.is_closed && page.is_none() {
            return;
        }
        since.retain(|&severity, _| severity <= event.severity);
        for &severity in Severity::ALL.iter().filter(|&&severity| severity <= event.severity) {
            // A log's clock can be ahead of this machine's.
            since.entry(severity).or_insert(event.time.min(now));
        }
        let hold = match hold {
            Some(hold) if page.is_some() || is_old && hold.until > now => hold,
            _ if is_old => Hold::for_catching_up(now, rules),
            // What is read a little late may be followed by its end as much later.
            // Further updates do not put the page off again.
            Some(hold) if hold.until > now => Hold::until(hold.until.min(now.plus(age))),
            _ => Hold::until(now.plus(age)),
        };
        self.revision += u64::from(page.is_some());
        let entry =
            TrackedIncident { latest: event, heard_at: now, since, hold, page, revision: self.revision };
        self.entries.insert(entry.latest.id.clone(), entry);
    }

    /// Like [`Self::observe`], for an alert that can come back under the same id and must then fire again.
    pub fn observe_recurring(&mut self, event: Event, now: Timestamp, rules: &Rules) {
        if let Some(entry) = self.entries.get_mut(&event.id) {
            entry.page.take_if(|page| page.resolved_at.is_some());
        }
        self.observe(event, now, rules);
    }

    /// Closes an entry for which no closing event will come, such as an alert about etcdship itself.
    pub fn close(&mut self, id: &str, now: Timestamp, rules: &Rules) {
        if let Some(TrackedIncident { latest, .. }) =
            self.entries.get(id).filter(|entry| !entry.latest.is_closed)
        {
            self.observe(Event { time: now, ended_at: now, is_closed: true, ..latest.clone() }, now, rules);
        }
    }

    /// Fires and resolves what is due.
    pub fn advance(&mut self, now: Timestamp, rules: &Rules, is_finite: bool) {
        self.entries.retain(|id, entry| {
            let has_changed = entry.advance(now, self.listening_since, rules, is_finite);
            if has_changed {
                self.revision += 1;
                entry.revision = self.revision;
            }
            // By then the alert has expired at any endpoint that has missed its end.
            let resolved_at = entry.page.as_ref().and_then(|page| page.resolved_at);
            let has_expired = resolved_at.is_some_and(|at| now.since(at) >= rules.validity());
            // One that never fired would keep its place for ever if its end was lost.
            let is_over =
                has_expired || entry.page.is_none() && entry.is_lost(now, self.listening_since, rules);
            if has_changed || is_over {
                self.unsaved.insert(id.clone());
            }
            !is_over
        });
    }

    /// Notes that an Alertmanager has these incidents' pages.
    pub fn confirm(&mut self, ids: &[String], now: Timestamp) {
        for id in ids {
            if let Some(TrackedIncident { page: Some(page @ Page { taken_at: None, .. }), latest, .. }) =
                self.entries.get_mut(id)
            {
                page.taken_at = Some(now);
                page.was_late = latest.is_closed;
                self.unsaved.insert(id.clone());
            }
        }
    }

    /// The pages that no Alertmanager has yet.
    pub fn unsent(&self) -> usize {
        let pages = self.entries.values().filter_map(|entry| entry.page.as_ref());
        pages.filter(|page| page.taken_at.is_none()).count()
    }
}

impl TrackedIncident {
    pub fn is_held(&self, now: Timestamp) -> bool {
        self.hold.until > now
    }

    pub fn has_missed_reminders(&self, now: Timestamp) -> bool {
        now.since(self.heard_at) >= MISSED_REMINDERS
    }

    /// Whether the tracker has lost its state or is gone, and so will never close the incident.
    fn is_lost(&self, now: Timestamp, listening_since: Timestamp, rules: &Rules) -> bool {
        let taken_at = self.page.as_ref().map_or(Some(self.heard_at), |page| page.taken_at);
        !self.latest.is_closed
            && self.has_missed_reminders(now)
            && now.since(listening_since) >= MISSED_REMINDERS
            && taken_at.is_some_and(|at| now.since(at.max(self.heard_at)) >= rules.give_up_after)
    }

    /// Returns whether its alert has changed.
    fn advance(
        &mut self,
        now: Timestamp,
        listening_since: Timestamp,
        rules: &Rules,
        is_finite: bool,
    ) -> bool {
        let (is_held, is_lost) = (self.is_held(now), self.is_lost(now, listening_since, rules));
        let Some(page) = &mut self.page else {
            let lasting = if self.latest.is_urgent { Duration::ZERO } else { rules.lasting };
            let has_lasted =
                self.since.get(&rules.min_severity).is_some_and(|&since| now.since(since) >= lasting);
            let is_history = is_finite && now.since(self.latest.time) > RECENT;
            if !has_lasted || is_held || is_history || self.latest.is_settling {
                return false;
            }
            self.hold = Hold::default();
            self.page = Some(Page {
                labels: self.latest.labels.clone(),
                starts_at: now,
                taken_at: None,
                was_late: false,
                resolved_at: None,
                was_given_up: false,
            });
            return true;
        };
        let has_shown = page.taken_at.is_some_and(|at| !page.was_late || now.since(at) >= LATE_PAGE);
        let resolves = (self.latest.is_closed && has_shown || is_lost) && page.resolved_at.is_none();
        if resolves && is_lost {
            page.was_given_up = true;
            self.latest.annotations.insert("close_reason".into(), "given_up".into());
            let id = &self.latest.id;
            tracing::warn!("incident {id} has had no event for `give_up_after`, so it no longer fires");
        }
        if resolves {
            page.resolved_at = Some(now);
        }
        // The page of an earlier run is renewed as soon as its hold is over.
        let is_released = !is_held && std::mem::take(&mut self.hold).until != Timestamp::default();
        resolves || is_released
    }
}
