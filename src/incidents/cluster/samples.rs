//! Whether a sampled member answers, has a leader, and reports an alarm.

use std::time::Duration;

use super::leadership::SKEW;
use super::{Cluster, Evaluation, Event, Outcome};
use crate::incidents::Thresholds;
use crate::incidents::evidence::{EvidenceKind, Stretch};
use crate::incidents::member::{Member, MemberIndex, MemberState};
use crate::incidents::observe::{Corruption, DatabaseSize, Fault, Line, NoSpace, Signal};
use crate::incidents::open_incident::{OpenIncident, Track};
use crate::incidents::sampled::{Measured, Sampled};
use crate::record::{Health, Metrics, Sample, ScrapeFailure, Timestamp};

/// A sample that is this much older than the last is from a clock that has been set back, and not a copy.
const CLOCK_STEP: Duration = Duration::from_secs(60);
/// Twice the longest interval between samples.
const HEALTH_VALID_FOR: Duration = Duration::from_secs(120);
/// A sample has the time at which it was requested, so a line may report a change that the sample does not show yet.
const SAMPLE_TAKES: Duration = Duration::from_secs(2);

impl Cluster {
    /// `is_live` is false for one that is part of a pushed backlog.
    pub fn read_sample(
        &mut self,
        line: Line<'_>,
        (who, is_live): (MemberIndex, bool),
        thresholds: &Thresholds,
        events: &mut Vec<Event>,
    ) -> Outcome {
        let (time, member) = (line.observation.at, &mut self.roster[who]);
        let Some(sample) = line.observation.sample().filter(|_| member.life != MemberState::Removed) else {
            return Outcome::default();
        };
        let is_scrape = sample.metrics.is_some() || sample.failure.is_some();
        let last = if is_scrape {
            member.sampled.as_ref().map(|it| it.at)
        } else {
            member.pressure.as_ref().map(|it| it.at)
        };
        if last.is_some_and(|last| time <= last && !(is_live && last.since(time) > CLOCK_STEP)) {
            return Outcome::default();
        }
        if is_scrape {
            let first = || Box::new(Sampled { answered_at: time, ..Sampled::default() });
            let sampled = member.sampled.get_or_insert_with(first);
            sampled.endpoint.clone_from(&line.origin.log_stream);
            sampled.at = time;
        }
        self.evaluate(line, (who, time), thresholds, events, |evaluation| evaluation.sample(sample))
    }

    /// For an address that gives no samples, though no member is known to be down there.
    pub fn note_unusable_endpoint(
        &mut self,
        line: Line<'_>,
        thresholds: &Thresholds,
        events: &mut Vec<Event>,
    ) {
        let time = line.observation.at;
        self.advance(time, thresholds, events);
        self.add_unusable_endpoint(line, thresholds);
        self.judge(time, thresholds, events);
    }

    fn add_unusable_endpoint(&mut self, line: Line<'_>, thresholds: &Thresholds) {
        let (time, endpoint) = (line.observation.at, &line.origin.log_stream);
        let index = self.incidents.iter().position(|incident| incident.track == Track::Endpoints);
        // A member that cannot start does not answer either.
        if index.is_none() && self.is_in_trouble() {
            return;
        }
        let index = index.unwrap_or_else(|| self.open(Track::Endpoints, line, time, thresholds));
        let incident = &mut self.incidents[index];
        incident.last_evidence = incident.last_evidence.max(time);
        incident.is_due = true;
        if time.since(incident.started_at) >= thresholds.startup_grace.0
            && incident.cited.iter().all(|it| it.file != *endpoint)
        {
            incident.evidence.kinds.add(EvidenceKind::UnusableEndpoint);
            if let Some(cited) = incident.cite(EvidenceKind::UnusableEndpoint, 0, line, time) {
                (cited.file, cited.detail) = (endpoint.clone(), Some(line.excerpt.gist()));
            }
        }
    }

    /// A member that is down, and of whose peers nothing has been heard since, may have died with all of them.
    pub(super) fn notice_unconfirmed_outage(&mut self, now: Timestamp, thresholds: &Thresholds) {
        let roster = &self.roster;
        let Some(incident) = self.incidents.iter_mut().find(|incident| incident.track == Track::Service)
        else {
            return;
        };
        if roster
            .last_heard_during_outage()
            .is_some_and(|since| now.since(since) >= thresholds.silent_after.0)
        {
            (incident.evidence.was_all_silent, incident.last_critical) = (true, Some(now));
        }
    }

    /// Whether any member has recently reported its health, so that alarms need not be inferred.
    pub(super) fn has_recent_health_sample(&self, now: Timestamp) -> bool {
        let mut sampled = self.roster.members.iter().filter_map(|member| member.sampled.as_ref()?.health_at);
        sampled.any(|at| now.since(at) < HEALTH_VALID_FOR)
    }
}

impl Evaluation<'_> {
    fn sample(&mut self, sample: &Sample) {
        self.pressure(sample);
        match (&sample.metrics, sample.failure) {
            (Some(metrics), _) => self.answered(metrics, sample.health),
            (None, Some(failure)) => self.unanswered(failure),
            (None, None) => {}
        }
    }

    pub(super) fn sampled(&mut self) -> &mut Sampled {
        self.cluster.roster[self.who].sampled.get_or_insert_default()
    }

    /// What the open incident has measured of a member. Looking does not make the sample its evidence.
    pub(super) fn measured(&mut self, who: MemberIndex) -> Option<&mut Measured> {
        Some(self.cluster.service_incident()?.evidence.of(who).measured.get_or_insert_default())
    }

    fn unanswered(&mut self, failure: ScrapeFailure) {
        let (who, time, excerpt) = (self.who, self.time, self.line.excerpt);
        let Member { life, started_at, last_line, .. } = self.cluster.roster[who];
        let sampled = self.sampled();
        let since = *sampled.failing_since.get_or_insert(time);
        (sampled.leaderless_since, sampled.unhealthy_since) = (None, None);
        if matches!(life, MemberState::Stopped(_) | MemberState::Crashed(_) | MemberState::Starting) {
            return;
        }
        // A process that has never answered may have been started without that endpoint.
        sampled.is_endpoint_in_doubt |=
            started_at > Some(sampled.answered_at) || last_line.since(since) > SAMPLE_TAKES;
        if sampled.is_endpoint_in_doubt || failure == ScrapeFailure::Unusable {
            self.end_silence(None);
            if failure != ScrapeFailure::Timeout || self.cluster.service_incident().is_none() {
                self.cluster.add_unusable_endpoint(self.line, self.thresholds);
            }
            return;
        }
        // One timeout may be a busy moment.
        if failure != ScrapeFailure::Refused && since == time {
            return;
        }
        self.add_evidence(EvidenceKind::NoAnswer, who, |cited| {
            (cited.time, cited.detail) = (since, Some(excerpt.gist()))
        });
        self.sampled().silent_since.get_or_insert(since);
        let incident = self.incident(Track::Service);
        (incident.started_at, incident.is_due) = (incident.started_at.min(since), true);
        incident.evidence.of(who).measured.get_or_insert_default().was_refused |=
            failure == ScrapeFailure::Refused;
    }

    /// `is_same_process` is given if it has answered.
    fn end_silence(&mut self, is_same_process: Option<bool>) {
        let (who, time) = (self.who, self.time);
        if self.sampled().silent_since.is_none() {
            return;
        }
        self.end_downtime(time);
        self.sampled().silent_since = None;
        self.add_evidence_in(Track::Service, EvidenceKind::Answers, who, |_| {});
        let incident = self.incident(Track::Service);
        incident.last_trouble = Some(time);
        incident.evidence.of(who).measured.get_or_insert_default().is_same_process =
            is_same_process.or(Some(true));
    }

    /// The line of a clean stop has come after the samples that it explains.
    pub(super) fn excuse_silence(&mut self, who: MemberIndex) {
        let stopped_at = self.time;
        let Some(sampled) = &mut self.cluster.roster[who].sampled else { return };
        if sampled.silent_since.take().is_some_and(|since| stopped_at.since(since) < SKEW)
            && let Some(incident) = self.cluster.service_incident()
        {
            incident.forget(EvidenceKind::NoAnswer, who);
        }
    }

    fn answered(&mut self, metrics: &Metrics, health: Option<Health>) {
        let (who, time, sampled) = (self.who, self.time, self.sampled());
        let (earlier, has_failed) =
            (sampled.metrics.replace(metrics.clone()), sampled.failing_since.take().is_some());
        let interval = Stretch { from: std::mem::replace(&mut sampled.answered_at, time), to: time };
        sampled.is_endpoint_in_doubt = false;
        let earlier =
            earlier.filter(|earlier| earlier.process_start_seconds == metrics.process_start_seconds);
        self.end_silence(Some(earlier.is_some()));
        self.learn_of_members(metrics);
        self.leader_sampled(metrics);
        match (health, &earlier) {
            (Some(health), _) => self.health(health, metrics.has_leader),
            (None, Some(earlier)) if metrics.alarm_activations > earlier.alarm_activations => {
                self.named_fault(Fault::NoSpace(NoSpace::AlarmStands), Signal::Sample)
            }
            (None, Some(earlier)) if metrics.alarm_activations < earlier.alarm_activations => {
                self.alarm_disarmed(Signal::SpaceAlarmDisarmed)
            }
            (None, _) => {}
        }
        // A process that was frozen measures one long sync, and then catches up.
        if let Some(earlier) = earlier.as_ref().filter(|_| !has_failed && interval.from < time) {
            if !self.is_excused(interval.from) && !earlier.is_defragmenting && !metrics.is_defragmenting {
                self.disk(earlier, metrics, interval);
                self.load(earlier, metrics, interval);
            }
            self.round_trips(earlier, metrics);
        }
        if metrics.revision > 0 {
            self.trends().compactions.note_revisions(time, metrics.compact_revision, metrics.revision);
        }
        if metrics.db_bytes > 0 {
            let has_shrunk =
                self.cluster.roster[who].database.is_some_and(|before| metrics.db_bytes < before.bytes);
            let in_use_bytes = Some(metrics.db_in_use_bytes).filter(|&bytes| bytes > 0);
            self.database_measured(DatabaseSize { bytes: metrics.db_bytes, in_use_bytes, has_shrunk });
        }
        self.check_version();
    }

    fn learn_of_members(&mut self, metrics: &Metrics) {
        let (time, origin, roster) = (self.time, self.line.origin, &mut self.cluster.roster);
        let member = &mut roster[self.who];
        member.settings.quota_bytes =
            Some(metrics.quota_bytes).filter(|&it| it > 0).or(member.settings.quota_bytes);
        if member.log.is_none() || member.version.is_none() {
            member.version.clone_from(&origin.etcd_version);
        }
        // Without a log of its own, its stop was only inferred by its peers.
        if member.log.is_none()
            && matches!(member.life, MemberState::Stopped(stop) if time.since(stop) > SKEW)
        {
            (member.life, member.back_at) = (MemberState::Unknown, Some(time));
        }
        let active = || metrics.peers.iter().filter(|peer| peer.is_active);
        if roster.voters.is_empty() && metrics.is_leader && metrics.peers.is_empty() {
            roster.voters.extend(origin.member_id);
        } else if roster.is_single() && roster.logs() == 0 && active().next().is_some() {
            roster.voters.clear();
        }
        active().for_each(|peer| _ = roster.find_or_add(peer.id));
        for peer in &metrics.peers {
            let is_silent =
                |&who: &MemberIndex| self.cluster.roster[who].silent_since().is_some_and(|it| it < time);
            if let Some(measured) =
                self.cluster.roster.find(peer.id).filter(is_silent).and_then(|it| self.measured(it))
            {
                measured.stayed_connected = Some(peer.is_active && measured.stayed_connected != Some(false));
            }
        }
    }

    fn leader_sampled(&mut self, metrics: &Metrics) {
        let time = self.time;
        if metrics.has_leader {
            self.sampled().leaderless_since = None;
            let member = &self.cluster.roster[self.who];
            if member.leaderless_since.is_some() && member.last_leaderless < Some(time.minus(SAMPLE_TAKES)) {
                self.has_leader_again();
            }
            return self.calm_line();
        }
        let started =
            Timestamp::from_micros((metrics.process_start_seconds as i64).saturating_mul(1_000_000));
        let since = *self.sampled().leaderless_since.get_or_insert(time);
        // One sample may have met an ordinary election, or two samples two of them.
        let has_elected = self.cluster.elected_at.last() > since;
        if has_elected {
            self.sampled().leaderless_since = Some(time);
        } else if since < time && time.since(started) > self.thresholds.startup_grace.0 {
            self.leaderless(Signal::Leaderless, since);
        }
    }

    fn health(&mut self, health: Health, has_leader: bool) {
        let (time, sampled) = (self.time, self.sampled());
        let unhealthy_since = sampled.unhealthy_since.take();
        sampled.health_at = Some(time);
        sampled.was_ever_healthy |= health == Health::Ok;
        match health {
            Health::Ok => self.served(time, true),
            Health::SpaceAlarm => self.named_fault(Fault::NoSpace(NoSpace::AlarmStands), Signal::Sample),
            Health::CorruptionAlarm => {
                self.named_fault(Fault::Corruption(Corruption::AlarmStands), Signal::Sample)
            }
            Health::Failing if has_leader && sampled.was_ever_healthy => {
                sampled.unhealthy_since = unhealthy_since.or(Some(time));
                if let Some(since) = unhealthy_since {
                    self.add_evidence(EvidenceKind::ReadStall, self.who, |_| {});
                    self.unanswered_since(since);
                }
            }
            Health::Failing => {}
        }
    }
}

impl OpenIncident {
    fn forget(&mut self, evidence_kind: EvidenceKind, who: MemberIndex) {
        self.evidence.of(who).kinds.remove(evidence_kind);
        if !self.evidence.any(|member| member.has(evidence_kind)) {
            self.evidence.kinds.remove(evidence_kind);
        }
        self.cited.retain(|cited| (cited.evidence_kind, cited.who) != (evidence_kind, who));
        self.is_due = true;
    }
}
