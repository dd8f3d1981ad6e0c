//! The open incidents, and the alerts that follow from them. No I/O, and the time is always given.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::event::{Event, Words};
use crate::incidents::Severity;
use crate::record::Timestamp;

/// Past this, the one that matters least is forgotten.
pub const MOST_INCIDENTS: usize = 1024;
/// A source whose clock is behind looks like catching up for ever, and must still page.
const LONGEST_CATCH_UP: Duration = Duration::from_secs(300);
/// The end of a finite input says nothing about the present if it is older than this.
const RECENT: Duration = Duration::from_secs(300);
/// How long a page fires that could be handed over only after its incident. Alertmanager tells
/// nobody of an alert that resolves within `group_wait`, which is 30 s by default.
const LATE_PAGE: Duration = Duration::from_secs(60);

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
    fn validity(&self) -> Duration {
        (self.renew_every * 4).max(Duration::from_secs(60))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Ledger(BTreeMap<String, Entry>);

#[derive(Serialize, Deserialize)]
struct Entry {
    latest: Event,
    /// When that came, by this machine's clock.
    #[serde(default)]
    heard_at: Timestamp,
    /// For each severity, since when the incident has been at least that. A reload may change which one counts.
    since: [Option<Timestamp>; 3],
    hold: Hold,
    page: Option<Page>,
}

/// Keeps an incident quiet while its end may be in the log that is still to be read.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Hold {
    until: Timestamp,
    /// How far further old events can put that off.
    at_most: Timestamp,
}

impl Hold {
    fn for_catching_up(now: Timestamp, rules: &Rules) -> Self {
        let until = now.plus(rules.catch_up_wait);
        Self { until, at_most: until.max(now.plus(LONGEST_CATCH_UP)) }
    }

    fn until(until: Timestamp) -> Self {
        Self { until, at_most: until }
    }
}

#[derive(Serialize, Deserialize)]
struct Page {
    labels: Words,
    starts_at: Timestamp,
    /// When an Alertmanager first took it.
    taken_at: Option<Timestamp>,
    /// Whether the incident had closed by then.
    was_late: bool,
    resolved_at: Option<Timestamp>,
    /// Whether it was resolved for want of news, and not by its incident's end.
    #[serde(default)]
    was_given_up: bool,
}

/// One alert as Alertmanager's API takes it.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Alert {
    pub labels: Words,
    pub annotations: Words,
    pub starts_at: Timestamp,
    pub ends_at: Timestamp,
    /// The incidents for which it fires: none if it is resolved.
    #[serde(skip)]
    pub firing: Vec<String>,
}

impl Ledger {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// After a restart, any of the incidents may have ended in the meantime.
    pub fn hold_all(&mut self, now: Timestamp, rules: &Rules) {
        self.0.values_mut().for_each(|entry| entry.hold = Hold::for_catching_up(now, rules));
    }

    /// At the end of a finite input nothing is left to catch up with.
    pub fn release_all(&mut self) {
        self.0.values_mut().for_each(|entry| entry.hold = Hold::default());
    }

    /// Returns whether an alert has changed.
    pub fn observe(&mut self, event: Event, now: Timestamp, rules: &Rules) -> bool {
        let age = now.since(event.time);
        let is_old = age > rules.catch_up_wait;
        if is_old {
            for Entry { hold, .. } in self.0.values_mut().filter(|entry| entry.hold.until > now) {
                hold.until = now.plus(rules.catch_up_wait).min(hold.at_most);
            }
        }
        let known = self.0.remove(&event.id);
        let (mut since, hold, page) =
            known.map_or(([None; 3], None, None), |it| (it.since, Some(it.hold), it.page));
        // The incident was not lost after all, so it can fire again.
        let page = page.filter(|page| !page.was_given_up || event.is_closed);
        if event.is_closed && page.is_none() {
            return false;
        }
        for (severity, since) in since.iter_mut().enumerate() {
            // A log's clock can be ahead of this machine's.
            *since = (event.severity as usize >= severity).then(|| since.unwrap_or(event.time.min(now)));
        }
        let hold = match hold {
            Some(hold) if page.is_some() || is_old && hold.until > now => hold,
            _ if is_old => Hold::for_catching_up(now, rules),
            // What is read a little late may be followed by its end as much later.
            // Further updates do not put the page off again.
            Some(hold) if hold.until > now => Hold::until(hold.until.min(now.plus(age))),
            _ => Hold::until(now.plus(age)),
        };
        let has_page = page.is_some();
        self.0.insert(event.id.clone(), Entry { latest: event, heard_at: now, since, hold, page });
        if self.0.len() > MOST_INCIDENTS {
            self.evict();
        }
        has_page
    }

    fn evict(&mut self) {
        let worth = |entry: &Entry| {
            let page = entry.page.as_ref().map(|page| page.resolved_at.is_none());
            (page != Some(false), page, entry.latest.severity, entry.latest.time)
        };
        let least = self.0.iter().min_by_key(|(_, entry)| worth(entry)).map(|(id, _)| id.clone());
        if let Some(entry) = least.and_then(|id| self.0.remove(&id)).filter(|entry| !entry.latest.is_closed) {
            tracing::warn!(
                "more than {MOST_INCIDENTS} incidents are open, so {} gets no alert",
                entry.latest.id
            );
        }
    }

    /// Fires and resolves what is due, and returns whether an alert has changed.
    pub fn advance(&mut self, now: Timestamp, rules: &Rules, is_finite: bool) -> bool {
        let mut has_changed = false;
        self.0.retain(|_, entry| {
            has_changed |= entry.advance(now, rules, is_finite);
            // By then the alert has expired at any endpoint that has missed its end.
            entry
                .page
                .as_ref()
                .and_then(|page| page.resolved_at)
                .is_none_or(|at| now.since(at) < rules.validity())
        });
        has_changed
    }

    /// Notes that an Alertmanager has these incidents' pages, and returns whether that is news.
    pub fn confirm(&mut self, ids: &[String], now: Timestamp) -> bool {
        let mut is_news = false;
        for id in ids {
            if let Some(Entry { page: Some(page @ Page { taken_at: None, .. }), latest, .. }) =
                self.0.get_mut(id)
            {
                (page.taken_at, page.was_late, is_news) = (Some(now), latest.is_closed, true);
            }
        }
        is_news
    }

    /// The pages that no Alertmanager has yet.
    pub fn owed(&self) -> usize {
        self.0
            .values()
            .filter(|entry| entry.page.as_ref().is_some_and(|page| page.taken_at.is_none()))
            .count()
    }

    /// What fires, and what has resolved since `told_at`. Incidents with the same labels are one
    /// alert, which fires until the last of them has closed.
    pub fn alerts(&self, now: Timestamp, told_at: Timestamp, rules: &Rules) -> Vec<Alert> {
        let mut groups = BTreeMap::<&Words, Vec<(&Entry, &Page)>>::new();
        for (entry, page) in self.0.values().filter_map(|entry| Some((entry, entry.page.as_ref()?))) {
            groups.entry(&page.labels).or_default().push((entry, page));
        }
        let alert = |(labels, mut group): (&Words, Vec<(&Entry, &Page)>)| {
            group.sort_by_key(|(Entry { latest, .. }, page)| {
                (page.resolved_at.map(Reverse), latest.is_closed, Reverse(latest.severity), page.starts_at)
            });
            let (first, page) = group[0];
            let mut alert = Alert {
                labels: labels.clone(),
                annotations: first.latest.annotations.clone(),
                starts_at: page.starts_at,
                ends_at: now.plus(rules.validity()),
                firing: Vec::new(),
            };
            if let Some(resolved_at) = page.resolved_at {
                // The last evidence is in the past even for an Alertmanager whose clock is a little behind.
                alert.ends_at = first.latest.ended_at.min(resolved_at).max(page.starts_at);
                return (resolved_at >= told_at).then_some(alert);
            }
            group.retain(|(entry, page)| page.resolved_at.is_none() && entry.hold.until <= now);
            alert.starts_at = group.iter().map(|(_, page)| page.starts_at).min()?;
            alert.annotations.clone_from(&group[0].0.latest.annotations);
            alert.firing = group.iter().map(|(entry, _)| entry.latest.id.clone()).collect();
            if let [_, others @ ..] = &*alert.firing
                && !others.is_empty()
            {
                alert.annotations.insert("other_incident_ids".into(), others.join(","));
            }
            Some(alert)
        };
        groups.into_iter().filter_map(alert).collect()
    }
}

impl Entry {
    fn advance(&mut self, now: Timestamp, rules: &Rules, is_finite: bool) -> bool {
        let is_held = self.hold.until > now;
        let Some(page) = &mut self.page else {
            let lasting = if self.latest.is_urgent { Duration::ZERO } else { rules.lasting };
            let has_lasted =
                self.since[rules.min_severity as usize].is_some_and(|since| now.since(since) >= lasting);
            let is_history = is_finite && now.since(self.latest.time) > RECENT;
            if !has_lasted || is_held || is_history || self.latest.is_settling {
                return false;
            }
            self.hold = Hold::default();
            self.page = Some(Page {
                labels: self.latest.labels.clone(),
                starts_at: self.latest.started_at.min(now),
                taken_at: None,
                was_late: false,
                resolved_at: None,
                was_given_up: false,
            });
            return true;
        };
        let has_shown = page.taken_at.is_some_and(|at| !page.was_late || now.since(at) >= LATE_PAGE);
        // A tracker that has lost its state never closes the incident.
        let is_lost = !self.latest.is_closed
            && !is_held
            && page.taken_at.is_some_and(|at| now.since(at.max(self.heard_at)) >= rules.give_up_after);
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
