//! Derives an incident's kind, scope and severity from its evidence.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::evidence::{Downtime, Evidence, EvidenceKind, MemberEvidence, Proven};
use super::member::{Member, MemberIndex, MemberState, Roster};
use super::observe::Loss;
use super::open_incident::{Cited, OpenIncident, Track};
use super::series::Forecast;
use super::{Kind, Scope, Severity, Thresholds};
use crate::etcd::catalogue::reasons::When;
use crate::record::Timestamp;

/// How many seconds with slowness make a blip, and how many make lasting slowness: among any ten seconds, or within ten
/// minutes.
const BLIP: u32 = 3;
pub const LASTING_IN_TEN: u32 = 4;
const LASTING_IN_WINDOW: u32 = 30;
/// A time of day that is further from the present than this needs its date.
const SAME_DAY: Duration = Duration::from_secs(12 * 3600);

/// The inputs of an assessment and of the rules.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub track: Track,
    pub evidence: &'a Evidence,
    pub cited: &'a [Cited],
    pub roster: &'a Roster,
    /// The newest that is known.
    pub leader: Option<MemberIndex>,
    pub thresholds: &'a Thresholds,
    pub now: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assessment {
    pub kind: Kind,
    pub scope: Scope,
    pub severity: Severity,
}

impl Facts<'_> {
    /// `None` while the evidence is too little to report.
    pub fn assess(&self) -> Option<Assessment> {
        let evidence = self.evidence;
        let repeated = evidence.failures.count >= self.thresholds.repeated_failures;
        let (kind, severity) = match self.track {
            Track::Service => self.service()?,
            Track::Tls => repeated.then_some((Kind::TlsFailure, Severity::Warning))?,
            Track::Auth => repeated.then_some((Kind::AuthFailure, Severity::Warning))?,
            Track::Drift => (Kind::ClockDrift, Severity::Warning),
            Track::Endpoints if !evidence.has(EvidenceKind::UnusableEndpoint) => return None,
            Track::Risk | Track::Slowing | Track::Version | Track::Endpoints => {
                (Kind::Risk, if self.is_serious_risk() { Severity::Warning } else { Severity::Info })
            }
            Track::Errors => {
                self.has_repeated(When::Error).then_some((Kind::RepeatedError, Severity::Warning))?
            }
        };
        Some(Assessment { kind, scope: self.scope(kind), severity })
    }

    fn is_serious_risk(&self) -> bool {
        let mut members = self.roster.members.iter();
        match (self.track, self.space_risk()) {
            // Without a sample or its start-up lines, a member's quota is a guess.
            (_, Some(EvidenceKind::NearQuota | EvidenceKind::Growing)) => {
                members.any(|it| it.settings.quota_bytes.is_some())
            }
            (_, Some(EvidenceKind::NoCompaction)) => members.any(|member| member.sampled.is_some()),
            (Track::Slowing, _) => {
                members.any(|it| it.trends.as_ref().is_some_and(|it| it.slowing_fsyncs().is_some()))
            }
            (track, _) => track == Track::Endpoints,
        }
    }

    /// The most severe space risk that a member still has, or else that one has had.
    pub fn space_risk(&self) -> Option<EvidenceKind> {
        let members_with = || EvidenceKind::SPACE_RISKS.into_iter().filter(|&risk| self.evidence.has(risk));
        let lasts = |&risk: &EvidenceKind| self.roster.voting().any(|(_, member)| member.has_risk(risk));
        members_with().find(lasts).or(members_with().next())
    }

    /// The forecast of the member that will reach its quota first.
    pub fn forecast(&self) -> Option<Forecast> {
        let forecasts = self.roster.voting().filter_map(|(_, member)| member.trends.as_ref()?.forecast);
        forecasts.filter(|_| self.track == Track::Risk).min_by_key(|forecast| forecast.exhausted_at)
    }

    /// `09:14:02 UTC`, with the date if that is not the present one.
    pub fn time(&self, time: Timestamp) -> String {
        let text = time.rfc3339();
        let text = str::from_utf8(&text).unwrap_or_default();
        match self.now.since(time).max(time.since(self.now)) < SAME_DAY {
            true => [&text[11..19], " UTC"].concat(),
            false => [&text[..10], " ", &text[11..19], " UTC"].concat(),
        }
    }

    /// The most severe condition that holds decides the kind.
    fn service(&self) -> Option<(Kind, Severity)> {
        let evidence = self.evidence;
        let outage = self.is_outage();
        let hurt = if outage { Severity::Critical } else { Severity::Warning };
        let repeated_tls = evidence.failures.count >= self.thresholds.repeated_failures;
        let stalled = self.longest_unanswered() >= self.thresholds.outage_after.0;
        let kind = match evidence {
            seen if seen.has(EvidenceKind::Corrupt) => return Some((Kind::Corruption, Severity::Critical)),
            seen if seen.has(EvidenceKind::Alarm) => return Some((Kind::NoSpace, Severity::Critical)),
            seen if seen.has(EvidenceKind::DataLost) || seen.has(EvidenceKind::StartedEmpty) => {
                Kind::Corruption
            }
            seen if outage && !seen.leaderless().is_zero() => Kind::QuorumLoss,
            seen if seen.has(EvidenceKind::DiskFull) => Kind::NoSpace,
            seen if seen.has(EvidenceKind::Exhausted) => Kind::ResourceExhaustion,
            seen if seen.has(EvidenceKind::Mismatch) => Kind::ClusterMismatch,
            _ if repeated_tls => Kind::TlsFailure,
            seen if seen.has(EvidenceKind::Crashed) || seen.has(EvidenceKind::Vanished) => Kind::Crash,
            seen if seen.has(EvidenceKind::RestartLoop) || self.was_removed_unasked() => Kind::Crash,
            _ if self.proofs(When::Wait).any(|proven| evidence.by_member[proven.who].is_stuck) => Kind::Crash,
            _ if outage && self.majority_was_down() => Kind::QuorumLoss,
            seen if seen.any(|member| member.is_stuck) => {
                if outage {
                    Kind::QuorumLoss
                } else {
                    Kind::PeerUnreachable
                }
            }
            _ if !self.away().is_empty() || !self.cut_off().is_empty() => Kind::PeerUnreachable,
            seen if seen.forced_elections > 0 || self.is_electing() => Kind::LeaderChange,
            _ if self.majority_was_down() => Kind::Planned,
            _ if self.is_lasting_slowness() => Kind::Latency,
            _ if stalled && self.is_planned() => Kind::Planned,
            _ if stalled => Kind::Latency,
            _ if self.has_repeated(When::Repeat) || self.has_repeated(When::RepeatForPeer) => {
                Kind::RepeatedError
            }
            _ => return self.harmless().map(|kind| (kind, Severity::Info)),
        };
        Some((kind, hurt))
    }

    /// Something planned, or a blip that is more than a slow request or two.
    fn harmless(&self) -> Option<Kind> {
        match self.evidence {
            _ if self.is_planned() => Some(Kind::Planned),
            seen if seen.has(EvidenceKind::LostLeader) || seen.has(EvidenceKind::SteppedDown) => {
                Some(Kind::LeaderChange)
            }
            seen if seen.has(EvidenceKind::ReadStall)
                || seen.has(EvidenceKind::FailedRequest)
                || seen.has(EvidenceKind::ReadSurge)
                || seen.has(EvidenceKind::WriteSurge)
                || seen.has(EvidenceKind::SlowLink)
                || seen.seconds.count >= BLIP =>
            {
                Some(Kind::Latency)
            }
            _ => None,
        }
    }

    pub fn is_planned(&self) -> bool {
        [EvidenceKind::Stopped, EvidenceKind::Transfer, EvidenceKind::Membership, EvidenceKind::Defrag]
            .into_iter()
            .any(|evidence_kind| self.evidence.has(evidence_kind))
    }

    fn proofs(&self, when: When) -> impl Iterator<Item = &Proven> {
        self.evidence
            .proofs
            .iter()
            .filter(move |proven| proven.proof.row().is_some_and(|row| row.when == when))
    }

    pub fn is_repeated(&self, proven: &Proven) -> bool {
        proven.seconds.count >= self.thresholds.repeated_failures
    }

    fn has_repeated(&self, when: When) -> bool {
        self.proofs(when).any(|proven| self.is_repeated(proven))
    }

    /// Whether a line says why a member has exited, in words that the catalogue knows.
    pub fn has_exit_reason(&self) -> bool {
        [When::Start, When::Join, When::Alone, When::Exit]
            .into_iter()
            .any(|when| self.proofs(when).next().is_some())
    }

    /// A member that was removed stops, which is no fault if its peers have logged the request.
    pub fn has_exited(&self, who: MemberIndex) -> bool {
        let own = self.evidence.by_member.get(who);
        own.is_some_and(|own| {
            own.crashes > 0 || own.has(EvidenceKind::SelfRemoved) && !own.has(EvidenceKind::Removed)
        })
    }

    fn was_removed_unasked(&self) -> bool {
        self.evidence.has(EvidenceKind::SelfRemoved)
            && (0..self.evidence.by_member.len()).any(|who| self.has_exited(who))
    }

    /// The members whose start has failed or hangs, and that have not had a leader since.
    pub fn not_started(&self) -> Vec<MemberIndex> {
        self.evidence.those(|who| {
            let (own, member) = (&self.evidence.by_member[who], &self.roster[who]);
            own.failed_starts > 0 && !member.is_up() || own.is_stuck && member.starts.is_waiting
        })
    }

    /// Whether a member cannot start or has crashed, and no majority serves without it.
    fn cannot_serve(&self) -> bool {
        let (evidence, roster) = (self.evidence, self.roster);
        if !evidence.any(|own| own.crashes > 0 || own.is_stuck) {
            return false;
        }
        let has_failed = |(who, _): (MemberIndex, &Member)| {
            evidence.by_member.get(who).is_some_and(|own| own.failed_starts > 0 || own.is_stuck)
        };
        let not_started = self.not_started();
        let is_out = |(who, member): &(MemberIndex, &Member)| {
            not_started.contains(who)
                || matches!(member.life, MemberState::Stopped(_) | MemberState::Crashed(_))
        };
        let others_serve = roster.voting().any(|(_, member)| {
            member.life == MemberState::Running && member.log.is_some() && member.leaderless_since.is_none()
        });
        // One that waits for a leader would hear of any. One that has exited says nothing of the others.
        let is_unaided = |&who: &MemberIndex| match roster[who].starts.is_waiting
            || self.proofs(When::Alone).next().is_some()
        {
            true => !others_serve,
            false => {
                roster.voting().all(|(other, _)| other == who)
                    && roster[who].life != MemberState::Removed
                    && roster[who].settings.initial_members.is_none_or(|count| count == 1)
                    && self.proofs(When::Join).next().is_none()
            }
        };
        roster.is_single() && roster.voting().any(has_failed)
            || roster.voting().filter(is_out).count() >= roster.blocking_count()
            || not_started.iter().any(is_unaided)
    }

    /// Whether the logs of the other members are here too, or there are none.
    pub fn sees_all_sides(&self) -> bool {
        self.roster.logs() > 1 || self.roster.is_single()
    }

    /// The voters whose logs were not read.
    pub fn missing_logs(&self) -> Vec<MemberIndex> {
        self.roster.voting().filter(|(_, member)| member.log.is_none()).map(|(who, _)| who).collect()
    }

    /// Whether an unplanned election has begun, and has no winner yet.
    fn is_electing(&self) -> bool {
        let seeks = |(member_evidence, member): (&MemberEvidence, &Member)| {
            member.leaderless_since.is_some()
                && (member_evidence.campaigns > 0 || member_evidence.has(EvidenceKind::SteppedDown))
        };
        !self.is_planned() && self.evidence.by_member.iter().zip(&self.roster.members).any(seeks)
    }

    pub fn downtime(&self) -> Downtime {
        self.evidence.downtime.or_current(self.now, self.roster)
    }

    pub fn majority_was_down(&self) -> bool {
        self.downtime().length() >= self.thresholds.outage_after.0
    }

    fn is_lasting_slowness(&self) -> bool {
        let Evidence { seconds, worst_unexplained, .. } = self.evidence;
        self.evidence.has(EvidenceKind::SlowFsync)
            || self.evidence.any(MemberEvidence::is_measured_slow)
            || seconds.densest >= LASTING_IN_TEN
            || seconds.most_in_window >= LASTING_IN_WINDOW
            || *worst_unexplained >= self.thresholds.very_slow.0
    }

    pub fn longest_unanswered(&self) -> Duration {
        self.evidence.by_member.iter().map(MemberEvidence::unanswered_for).max().unwrap_or_default()
    }

    fn lost_quorum(&self) -> bool {
        self.evidence.longest_gap() >= self.thresholds.outage_after.0
    }

    pub fn first_start_without_stop(&self) -> Option<Timestamp> {
        self.cited
            .iter()
            .filter(|cited| cited.evidence_kind == EvidenceKind::Vanished)
            .map(|cited| cited.time)
            .min()
    }

    /// Every voter started again without a stop, and none was lost only after another was back.
    pub fn all_vanished(&self) -> bool {
        let vanished = |own: &MemberEvidence| {
            own.has(EvidenceKind::Vanished)
                && (!own.unreachable || own.lost_at < self.first_start_without_stop())
        };
        !self.roster.voters.is_empty()
            && self.evidence.has(EvidenceKind::Vanished)
            && self.roster.voting().all(|(who, _)| self.evidence.by_member.get(who).is_some_and(vanished))
    }

    /// Requests went unanswered for long, and nothing shows that the rest of the cluster served on.
    pub fn is_outage(&self) -> bool {
        // Whoever stops a whole cluster knows of it, and is given the time that a restart takes.
        let downtime = self.downtime();
        let allowed =
            if downtime.after_crash { self.thresholds.outage_after } else { self.thresholds.planned_grace };
        if self.evidence.was_all_silent
            || self.lost_quorum()
            || self.all_vanished()
            || downtime.length() >= allowed.0
            || self.cannot_serve()
        {
            return true;
        }
        if self.longest_unanswered() < self.thresholds.outage_after.0 {
            return false;
        }
        let blocked = self.blocked();
        let others_serve = self
            .roster
            .voting()
            .any(|(who, member)| member.is_observed() && member.is_up() && !blocked.contains(&who));
        !others_serve || blocked.len() >= self.roster.blocking_count()
    }

    /// The voters that were out of service during the widest stall.
    fn blocked(&self) -> Vec<MemberIndex> {
        let stalled = |who: MemberIndex| self.evidence.stalled_together.contains(&who);
        // One log cannot show that a peer was down, only that it could not be reached.
        let down = |who: MemberIndex| self.roster[who].is_observed() && self.was_down(who);
        self.evidence.those(|who| (stalled(who) || down(who)) && self.roster.votes(who))
    }

    /// Whether its process ended, by its own log or by how its connections did.
    pub fn was_down(&self, who: MemberIndex) -> bool {
        let member_evidence = &self.evidence.by_member[who];
        let dropped = (member_evidence.first_loss == Some(Loss::Dropped) || member_evidence.refused)
            && member_evidence.unreachable
            && !member_evidence.outlived_loss;
        member_evidence.has(EvidenceKind::Crashed)
            || member_evidence.has(EvidenceKind::Vanished)
            || dropped
            || member_evidence.has(EvidenceKind::NoAnswer)
                && member_evidence.measured.as_ref().is_some_and(|it| it.seems_ended())
            || self.is_overdue(who)
    }

    /// Stopped on purpose, and not back in the time that a restart takes.
    pub fn is_overdue(&self, who: MemberIndex) -> bool {
        let since = || match self.roster[who].life {
            MemberState::Stopped(since) => Some(since),
            MemberState::Removed => None,
            _ => self.roster[who].inactive_since,
        };
        self.evidence
            .by_member
            .get(who)
            .is_some_and(|member_evidence| member_evidence.has(EvidenceKind::Stopped))
            && since().is_some_and(|since| self.now.since(since) >= self.thresholds.planned_grace.0)
    }

    /// The members that could not be reached, for no planned reason.
    pub fn away(&self) -> Vec<MemberIndex> {
        self.evidence.those(|who| {
            let own = &self.evidence.by_member[who];
            own.unreachable || own.has(EvidenceKind::NoAnswer) || self.is_overdue(who)
        })
    }

    /// The members that went on seeking a leader, the most persistent first.
    pub fn cut_off(&self) -> Vec<MemberIndex> {
        let least = self.thresholds.outage_after.0;
        let mut members =
            self.evidence.members(|member| member.campaigns >= 2 && member.unanswered_for() >= least);
        members.sort_by_key(|&who| std::cmp::Reverse(self.evidence.by_member[who].campaigns));
        members
    }

    fn scope(&self, kind: Kind) -> Scope {
        let (evidence, roster) = (self.evidence, self.roster);
        let slow = evidence
            .by_member
            .iter()
            .filter(|member| {
                member.slow_requests > 0 || member.late_heartbeats > 0 || member.is_measured_slow()
            })
            .count();
        let reporters =
            evidence.by_member.iter().filter(|member| member.has(EvidenceKind::Tls) || member.blamed).count();
        let by_count = |affected: usize| match affected {
            _ if affected >= roster.blocking_count() => Scope::Cluster,
            _ if roster.voting().filter(|(_, member)| member.is_observed()).count() > affected => {
                Scope::Member
            }
            _ => Scope::Unknown,
        };
        match kind {
            _ if roster.is_single() => Scope::Cluster,
            Kind::QuorumLoss | Kind::Crash | Kind::PeerUnreachable if self.is_outage() => {
                let is_shown = self.majority_was_down()
                    || self.all_vanished()
                    || self.not_started().len() >= roster.blocking_count()
                    || self.blocked().len() >= roster.blocking_count().max(2);
                if is_shown { Scope::Cluster } else { Scope::Unknown }
            }
            Kind::TlsFailure | Kind::Corruption if self.cannot_serve() => {
                if self.not_started().len() >= roster.blocking_count() {
                    Scope::Cluster
                } else {
                    Scope::Unknown
                }
            }
            Kind::NoSpace | Kind::Corruption
                if evidence.has(EvidenceKind::Alarm) || evidence.has(EvidenceKind::CorruptAlarm) =>
            {
                Scope::Cluster
            }
            Kind::LeaderChange | Kind::Planned | Kind::Risk => Scope::Cluster,
            Kind::PeerUnreachable
                if roster.is_outage_unconfirmed() && !evidence.has(EvidenceKind::PeerLost) =>
            {
                Scope::Unknown
            }
            Kind::Latency if evidence.has(EvidenceKind::WriteSurge) => Scope::Cluster,
            Kind::Latency => by_count(slow),
            Kind::TlsFailure | Kind::AuthFailure if self.track != Track::Service => by_count(reporters),
            _ => Scope::Member,
        }
    }
}

impl<'a> Facts<'a> {
    /// As of when the incident was last judged.
    pub fn of(
        incident: &'a OpenIncident,
        roster: &'a Roster,
        leader: Option<MemberIndex>,
        thresholds: &'a Thresholds,
    ) -> Self {
        let OpenIncident { track, evidence, cited, judged_at, .. } = incident;
        Self { track: *track, evidence, cited, roster, leader, thresholds, now: *judged_at }
    }

    /// The words of the first line of this kind.
    pub fn detail(&self, kind: EvidenceKind) -> Option<&'a str> {
        self.cited.iter().find(|cited| cited.evidence_kind == kind)?.detail.as_deref()
    }
}
