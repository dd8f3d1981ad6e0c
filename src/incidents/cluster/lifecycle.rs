//! When incidents open, change and close.

use std::sync::Arc;
use std::time::Duration;

use super::Cluster;
use super::leadership::SKEW;
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::member::{Member, MemberIndex, MemberState};
use crate::incidents::observe::Line;
use crate::incidents::open_incident::{OpenIncident, Track};
use crate::incidents::{CloseReason, Incident, Kind, Severity, Status, Thresholds, narrative, rules};
use crate::record::{Origin, RecordId, Timestamp};

/// Without a new kind of evidence or a new assessment, the rules are run only this often. They cost more than the rest.
const DIAGNOSE_EVERY: Duration = Duration::from_secs(5);
/// How long a blip or a planned step waits for more.
const BLIP_QUIET: Duration = Duration::from_secs(60);
/// A sudden event this long after a blip has nothing to do with it.
const AFTER_BLIP: Duration = Duration::from_secs(2);
/// The most that the wait for quiet is multiplied by.
const MAX_QUIET_FACTOR: u32 = 16;
const STALL_QUIET_FACTOR: u32 = 4;

/// A change in an incident, which becomes a record.
pub struct Event {
    pub id: RecordId,
    pub time: Timestamp,
    pub origin: Arc<Origin>,
    pub incident: Incident,
}

impl Cluster {
    /// Whether something is wrong that only evidence can end.
    pub(super) fn is_in_trouble(&self) -> bool {
        self.space_alarm || self.corruption_alarm || self.roster.members.iter().any(Member::is_in_trouble)
    }

    #[cold]
    pub(super) fn open(
        &mut self,
        track: Track,
        line: Line<'_>,
        time: Timestamp,
        thresholds: &Thresholds,
    ) -> usize {
        // Trouble that keeps coming back is waited for longer each time, and so ends up as one incident.
        let recent = |(ended, quiet_factor): &(Timestamp, u32)| {
            time.since(*ended) < thresholds.quiet_after.0 * 3 * *quiet_factor
        };
        let quiet_factor = self
            .last_closed
            .get(&track)
            .copied()
            .filter(recent)
            .map_or(1, |(_, quiet_factor)| (quiet_factor * 4).min(MAX_QUIET_FACTOR));
        let mut incident = OpenIncident::new(track, line, time, quiet_factor);
        incident.evidence.first_leader = self.leader();
        self.incidents.push(incident);
        self.incidents.len() - 1
    }

    /// When an incident closes if nothing more happens; `None` while it needs evidence to.
    #[inline]
    pub(super) fn deadline(&self, incident: &OpenIncident, thresholds: &Thresholds) -> Option<Timestamp> {
        let in_trouble = || match incident.track {
            Track::Service => self.is_in_trouble(),
            track => self.has_risk(track) == Some(true),
        };
        let quiet = match incident.severity() {
            // An outage ends with itself, so that a page resolves. What lesser trouble remains is a new incident.
            Some(Severity::Critical) if !self.is_critical(incident) => {
                let (ended, serves) =
                    (incident.last_critical.unwrap_or(incident.last_evidence), self.serves_again(incident));
                let long_quiet = thresholds.quiet_after.0 * STALL_QUIET_FACTOR;
                let wait = match incident.last_trouble {
                    Some(_) => thresholds.settle_after.0,
                    // Stalls that keep coming back are one page.
                    None if self
                        .last_stall
                        .is_some_and(|last| incident.started_at.since(last) < long_quiet) =>
                    {
                        long_quiet
                    }
                    None if serves => thresholds.settle_after.0,
                    None => thresholds.quiet_after.0,
                };
                return (serves || !in_trouble()).then(|| ended.plus(wait));
            }
            _ if in_trouble() => return None,
            _ if incident.track == Track::Endpoints => {
                return Some(incident.last_evidence.plus(BLIP_QUIET + SKEW));
            }
            // etcd tries its housekeeping again only every few minutes.
            _ if incident.track == Track::Errors => thresholds.quiet_after.0 * STALL_QUIET_FACTOR,
            Some(Severity::Warning | Severity::Critical) => thresholds.quiet_after.0,
            Some(Severity::Info) | None => BLIP_QUIET.min(thresholds.quiet_after.0),
        };
        Some(incident.last_evidence.plus(quiet * incident.quiet_factor))
    }

    /// Silence is not recovery: it takes a leader, an answer, or lines of lesser trouble only.
    pub(super) fn serves_again(&self, incident: &OpenIncident) -> bool {
        let Some(critical) = incident.last_critical.filter(|_| !incident.evidence.has(EvidenceKind::Corrupt))
        else {
            return false;
        };
        incident.evidence.gap.is_some_and(|gap| gap.stretch.to.plus(SKEW) > critical)
            || self.roster.members.iter().any(|member| member.last_answer >= critical)
            || self
                .roster
                .members
                .iter()
                .any(|member| member.life == MemberState::Running && member.started_at >= Some(critical))
            || incident.last_evidence > critical.plus(3 * SKEW)
    }

    pub(super) fn is_critical(&self, incident: &OpenIncident) -> bool {
        self.space_alarm
            || self.corruption_alarm
            || incident.evidence.gap.is_some_and(|gap| gap.is_open && gap.witness.is_none())
            || self.roster.majority_down().is_some()
            || incident.evidence.was_all_silent
                && self
                    .roster
                    .last_heard_during_outage()
                    .is_some_and(|heard| Some(heard) < incident.last_critical)
    }

    /// Lets time pass without a record.
    pub fn pass_time(&mut self, now: Timestamp, thresholds: &Thresholds, events: &mut Vec<Event>) {
        // A log can be ahead of this machine's clock, which is not time starting over.
        if now >= self.clock {
            // An incident that is judged only now is judged as of its own time first.
            self.judge(self.clock, thresholds, events);
            self.advance(now, thresholds, events);
            self.judge(now, thresholds, events);
        }
    }

    /// Advances the clock, and closes the incidents that have been quiet or recovered for long enough.
    #[inline]
    pub fn advance(&mut self, now: Timestamp, thresholds: &Thresholds, events: &mut Vec<Event>) {
        self.clock = self.clock.max(now);
        // Nothing closes sooner than this, so most records skip the full check.
        let least_wait = thresholds.settle_after.0.min(thresholds.quiet_after.0);
        if self
            .incidents
            .iter()
            .any(|incident| now < incident.started_at || incident.has_waited(least_wait, now))
        {
            self.close_what_is_over(now, least_wait, thresholds, events);
        }
    }

    #[inline(never)]
    fn close_what_is_over(
        &mut self,
        now: Timestamp,
        least_wait: Duration,
        thresholds: &Thresholds,
        events: &mut Vec<Event>,
    ) {
        let mut index = 0;
        while let Some(incident) = self.incidents.get(index) {
            // Time has started over, as when members' logs are joined end to end.
            let is_in_future = incident.started_at.since(now) > thresholds.quiet_after.0;
            let deadline =
                incident.has_waited(least_wait, now).then(|| self.deadline(incident, thresholds)).flatten();
            match deadline.filter(|&deadline| now > deadline) {
                Some(deadline) => {
                    let time = deadline.max(incident.last_evidence);
                    let goes_on = incident.track == Track::Service && self.is_in_trouble();
                    let follow_up = goes_on.then(|| incident.follow_up(&self.roster, time));
                    self.close(index, Status::Closed, time, thresholds, events);
                    self.incidents.extend(follow_up);
                }
                None if is_in_future => self.close(
                    index,
                    self.status_at_end(incident, thresholds),
                    self.clock,
                    thresholds,
                    events,
                ),
                None => index += 1,
            }
        }
    }

    /// A new kind of trouble is a new incident after a calm, even if the last is still waiting for quiet,
    /// and amid slowness that has long been the background.
    #[inline]
    pub(super) fn split_from_earlier_incident(
        &mut self,
        evidence_kind: EvidenceKind,
        who: MemberIndex,
        now: Timestamp,
        thresholds: &Thresholds,
        events: &mut Vec<Event>,
    ) {
        if evidence_kind.is_mild_slowness() {
            return;
        }
        let is_apart = |incident: &OpenIncident| {
            let (reported, calm) =
                (incident.reported.map(|(reported, _)| reported), now.since(incident.last_evidence));
            let is_blip = reported
                .is_none_or(|reported| (reported.kind, reported.severity) == (Kind::Latency, Severity::Info));
            let has_died = [EvidenceKind::Vanished, EvidenceKind::Crashed]
                .into_iter()
                .any(|it| incident.evidence.has(it));
            let is_like = match reported.is_some_and(|reported| reported.kind == Kind::Planned) {
                true => evidence_kind.is_planned(),
                // A second death is a separate incident. From the third, they are one incident of a member that keeps
                // failing.
                false
                    if evidence_kind.is_loss()
                        && has_died
                        && self.last_repeated_loss != Some(incident.started_at) =>
                {
                    false
                }
                false => incident.evidence.has_similar_kind(evidence_kind, who),
            };
            let is_background = || {
                incident.last_trouble.is_none()
                    && now.since(incident.started_at) > thresholds.quiet_after.0
                    && incident
                        .last_critical
                        .is_none_or(|critical| now.since(critical) > thresholds.settle_after.0)
                    && incident.reported.is_some_and(|(reported, _)| reported.kind == Kind::Latency)
            };
            incident.track == Track::Service
                && !is_like
                && (calm > thresholds.settle_after.0
                    || is_blip && evidence_kind.is_sudden() && calm > AFTER_BLIP
                    || is_background())
        };
        if let Some(index) = self.incidents.iter().position(is_apart).filter(|_| !self.is_in_trouble()) {
            if evidence_kind.is_loss() && self.incidents[index].evidence.has_similar_kind(evidence_kind, who)
            {
                self.last_repeated_loss = Some(now);
            }
            self.close(index, Status::Closed, now, thresholds, events);
            self.last_closed.remove(&Track::Service);
        }
    }

    /// Reassesses each incident that has new kinds of evidence or was last assessed a second ago, and emits any
    /// changes.
    #[inline]
    pub fn judge(&mut self, now: Timestamp, thresholds: &Thresholds, events: &mut Vec<Event>) {
        for index in 0..self.incidents.len() {
            let incident = &self.incidents[index];
            // Time alone changes nothing in the other tracks.
            if incident.is_due
                || incident.track == Track::Service && now.micros() - incident.judged_at.micros() >= 1_000_000
            {
                self.judge_again(index, now, thresholds, events);
            }
        }
    }

    #[inline(never)]
    fn judge_again(
        &mut self,
        index: usize,
        now: Timestamp,
        thresholds: &Thresholds,
        events: &mut Vec<Event>,
    ) {
        let reported = self.incidents[index].reported;
        if self.reassess(index, now, thresholds) {
            let status = if reported.is_none() { Status::Opened } else { Status::Updated };
            events.extend(self.event(index, status, None, now, thresholds));
        }
    }

    /// Returns whether anything has changed that needs an event.
    fn reassess(&mut self, index: usize, now: Timestamp, thresholds: &Thresholds) -> bool {
        let (in_trouble, leader) = (self.is_in_trouble(), self.leader());
        if in_trouble {
            self.notice_stuck_starts(now, false, thresholds);
            self.notice_unconfirmed_outage(now, thresholds);
        }
        self.share_surges(index);
        let incident = &mut self.incidents[index];
        let period = |time: Timestamp| time.micros() / DIAGNOSE_EVERY.as_micros() as i64;
        let is_cause_due = incident.is_due || period(now) != period(incident.judged_at);
        (incident.is_due, incident.judged_at) = (false, now);
        if in_trouble && incident.track == Track::Service {
            incident.last_trouble = Some(now);
        }
        let (facts, before) = (Facts::of(incident, &self.roster, leader, thresholds), incident.reported);
        if let Some(assessment) = facts.assess() {
            if !is_cause_due && before.is_some_and(|(reported, _)| reported == assessment) {
                return false;
            }
            let rules::Diagnosis { cause, reason, finding, .. } = rules::diagnose(&facts, assessment.kind);
            let client = finding.culprit(&facts).map(|culprit| culprit.offender.clone());
            incident.reported = Some((assessment, cause));
            if incident.reported_reason.as_deref() != reason || incident.reported_client != client {
                (incident.reported_reason, incident.reported_client) = (reason.map(str::to_owned), client);
                return true;
            }
        } else if let Some((assessment, _)) = &mut incident.reported {
            // Later lines have shown all of it to be harmless.
            assessment.severity = Severity::Info;
        }
        incident.reported != before
    }

    fn event(
        &mut self,
        index: usize,
        status: Status,
        reason: Option<CloseReason>,
        time: Timestamp,
        thresholds: &Thresholds,
    ) -> Option<Event> {
        let incident = self.describe(&self.incidents[index], status, reason, thresholds)?;
        let open = &mut self.incidents[index];
        open.events += 1;
        let id = open.id.mixed_with(open.events, status as u64);
        Some(Event { id, time, origin: Arc::clone(&open.origin), incident })
    }

    /// `None` if it is still too minor to report.
    pub(super) fn describe(
        &self,
        incident: &OpenIncident,
        status: Status,
        reason: Option<CloseReason>,
        thresholds: &Thresholds,
    ) -> Option<Incident> {
        let (facts, reported) =
            (Facts::of(incident, &self.roster, self.leader(), thresholds), incident.reported?.0);
        let goes_on = status != Status::Closed
            && match reported.kind {
                Kind::Risk => self.has_risk(incident.track) != Some(false),
                _ if incident.track != Track::Service => true,
                Kind::QuorumLoss => self.is_critical(incident) || !facts.not_started().is_empty(),
                Kind::NoSpace if incident.evidence.has(EvidenceKind::Alarm) => self.space_alarm,
                Kind::Crash | Kind::PeerUnreachable | Kind::LeaderChange | Kind::Planned => {
                    self.is_in_trouble()
                }
                _ => true,
            };
        let state =
            narrative::State { status, close_reason: reason, goes_on, cluster_name: self.name.as_deref() };
        Some(Incident { cluster_id: self.id, ..narrative::describe(incident, &facts, reported, state) })
    }

    pub fn open_incidents(&self, thresholds: &Thresholds) -> impl Iterator<Item = Incident> {
        self.incidents
            .iter()
            .filter_map(|incident| self.describe(incident, Status::Ongoing, None, thresholds))
    }

    /// An `ongoing` event for each open incident. They depend on the wall clock, and so change no later event's id.
    pub fn reminders(&self, now: Timestamp, thresholds: &Thresholds) -> impl Iterator<Item = Event> {
        self.incidents.iter().filter_map(move |incident| {
            Some(Event {
                id: incident.id.mixed_with(now.micros() as u64, Status::Ongoing as u64),
                time: self.clock,
                origin: Arc::clone(&incident.origin),
                incident: self.describe(incident, Status::Ongoing, None, thresholds)?,
            })
        })
    }

    fn close(
        &mut self,
        index: usize,
        status: Status,
        time: Timestamp,
        thresholds: &Thresholds,
        events: &mut Vec<Event>,
    ) {
        let incident = &self.incidents[index];
        let recovered = incident.ends_in_recovery(thresholds.settle_after.0)
            || incident.severity() == Some(Severity::Critical) && self.serves_again(incident);
        let reason = if recovered { CloseReason::Recovered } else { CloseReason::Quiet };
        self.end(index, status, (status == Status::Closed).then_some(reason), time, thresholds, events);
    }

    fn end(
        &mut self,
        index: usize,
        status: Status,
        reason: Option<CloseReason>,
        time: Timestamp,
        thresholds: &Thresholds,
        events: &mut Vec<Event>,
    ) {
        if self.incidents[index].reported.is_some() {
            self.reassess(
                index,
                self.incidents[index].judged_at.max(self.incidents[index].last_evidence),
                thresholds,
            );
            events.extend(self.event(index, status, reason, time, thresholds));
        }
        let incident = self.incidents.remove(index);
        if incident.reported.is_some() {
            self.history.note_end(&incident, time, thresholds);
            let was_outage = incident.severity() == Some(Severity::Critical);
            if was_outage {
                self.last_closed.remove(&incident.track);
            } else {
                self.last_closed.insert(incident.track, (incident.last_evidence, incident.quiet_factor));
            }
            if was_outage && incident.last_trouble.is_none() {
                self.last_stall = incident.last_critical;
            }
        }
    }

    /// What has recovered is closed. What would have needed more evidence or more quiet is ongoing.
    fn status_at_end(&self, incident: &OpenIncident, thresholds: &Thresholds) -> Status {
        let recovered = incident.ends_in_recovery(thresholds.settle_after.0);
        let only_planned = incident.reported.is_some_and(|(assessment, _)| assessment.kind == Kind::Planned);
        let is_over =
            incident.track == Track::Service && !self.is_in_trouble() && (recovered || only_planned)
                || self.has_risk(incident.track) == Some(false);
        if is_over { Status::Closed } else { Status::Ongoing }
    }

    /// What is ongoing stays open, for a later run that resumes from this one's state.
    pub fn finish(&mut self, thresholds: &Thresholds, events: &mut Vec<Event>) {
        self.incidents
            .iter_mut()
            .for_each(|incident| (incident.is_due, incident.is_settling) = (true, false));
        self.notice_stuck_starts(self.clock, true, thresholds);
        self.judge(self.clock, thresholds, events);
        let mut index = 0;
        while let Some(incident) = self.incidents.get(index) {
            if self.status_at_end(incident, thresholds) == Status::Closed {
                self.close(index, Status::Closed, self.clock, thresholds, events);
                continue;
            }
            let as_of = incident.last_evidence;
            if self.incidents[index].ongoing_as_of.replace(as_of) != Some(as_of) {
                events.extend(self.event(index, Status::Ongoing, None, self.clock, thresholds));
            }
            index += 1;
        }
    }

    pub fn evict(&mut self, thresholds: &Thresholds, events: &mut Vec<Event>) {
        while !self.incidents.is_empty() {
            self.end(0, Status::Closed, Some(CloseReason::Evicted), self.clock, thresholds, events);
        }
    }

    pub fn has_open_incidents(&self) -> bool {
        !self.incidents.is_empty()
    }
}
