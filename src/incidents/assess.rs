//! What an incident is, how far it reaches, and how bad it is.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::evidence::{Downtime, Evidence, EvidenceKind, MemberEvidence};
use super::member::{Life, Member, MemberIndex, Roster};
use super::observe::Loss;
use super::open_incident::Track;
use super::{Kind, Scope, Severity, Thresholds};
use crate::record::Timestamp;

/// Seconds with slowness that make a blip, and that make it last: among any ten, or in all.
const BLIP: u32 = 3;
const LASTING_IN_TEN: u32 = 4;
const LASTING_IN_ALL: u32 = 30;

/// Everything that a judgement may rest on.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub track: Track,
    pub evidence: &'a Evidence,
    pub roster: &'a Roster,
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
    /// `None` while there is too little to speak of.
    pub fn assess(&self) -> Option<Assessment> {
        let evidence = self.evidence;
        let repeated = evidence.failures.count >= self.thresholds.repeated_failures;
        let (kind, severity) = match self.track {
            Track::Service => self.service()?,
            Track::Tls => repeated.then_some((Kind::TlsFailure, Severity::Warning))?,
            Track::Auth => repeated.then_some((Kind::AuthFailure, Severity::Warning))?,
            Track::Drift => (Kind::ClockDrift, Severity::Warning),
        };
        Some(Assessment { kind, scope: self.scope(kind), severity })
    }

    /// The most severe thing that holds names the incident.
    fn service(&self) -> Option<(Kind, Severity)> {
        let evidence = self.evidence;
        let outage = self.is_outage();
        let hurt = if outage { Severity::Critical } else { Severity::Warning };
        let repeated_tls = evidence.failures.count >= self.thresholds.repeated_failures;
        let stalled = self.longest_unanswered() >= self.thresholds.outage_after.0;
        let kind = match evidence {
            seen if seen.has(EvidenceKind::Corrupt) => return Some((Kind::Corruption, Severity::Critical)),
            seen if seen.has(EvidenceKind::Alarm) => return Some((Kind::NoSpace, Severity::Critical)),
            seen if outage && !seen.leaderless().is_zero() => Kind::QuorumLoss,
            seen if seen.has(EvidenceKind::DiskFull) => Kind::NoSpace,
            seen if seen.has(EvidenceKind::Exhausted) => Kind::ResourceExhaustion,
            seen if seen.has(EvidenceKind::Mismatch) => Kind::ClusterMismatch,
            _ if repeated_tls => Kind::TlsFailure,
            seen if seen.has(EvidenceKind::Crashed) || seen.has(EvidenceKind::Vanished) => Kind::Crash,
            _ if outage && self.majority_was_down() => Kind::QuorumLoss,
            _ if !self.away().is_empty() || !self.cut_off().is_empty() => Kind::PeerUnreachable,
            seen if seen.forced_elections > 0 || self.is_electing() => Kind::LeaderChange,
            _ if self.majority_was_down() => Kind::Planned,
            _ if self.is_lasting_slowness() => Kind::Latency,
            _ if stalled && self.is_planned() => Kind::Planned,
            _ if stalled => Kind::Latency,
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
            .any(|mark| self.evidence.has(mark))
    }

    /// An election that nothing planned explains has begun, and has no winner yet.
    fn is_electing(&self) -> bool {
        let seeks = |(conduct, member): (&MemberEvidence, &Member)| {
            member.leaderless_since.is_some()
                && (conduct.campaigns > 0 || conduct.has(EvidenceKind::SteppedDown))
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
            || seconds.densest >= LASTING_IN_TEN
            || seconds.count >= LASTING_IN_ALL
            || *worst_unexplained >= self.thresholds.very_slow.0
    }

    pub fn longest_unanswered(&self) -> Duration {
        self.evidence.by_member.iter().map(MemberEvidence::unanswered_for).max().unwrap_or_default()
    }

    fn lost_quorum(&self) -> bool {
        self.evidence.longest_gap() >= self.thresholds.outage_after.0
    }

    /// Every voter started again without a stop, and none had outlived another to complain of it.
    fn all_vanished(&self) -> bool {
        let vanished = |own: &MemberEvidence| own.has(EvidenceKind::Vanished) && !own.unreachable;
        !self.roster.voters.is_empty()
            && self.roster.voting().all(|(who, _)| self.evidence.by_member.get(who).is_some_and(vanished))
    }

    /// Requests went unanswered for long, and nothing shows that the rest of the cluster served on.
    pub fn is_outage(&self) -> bool {
        // Whoever stops a whole cluster knows of it, and is given the time that a restart takes.
        let downtime = self.downtime();
        let allowed =
            if downtime.after_crash { self.thresholds.outage_after } else { self.thresholds.planned_grace };
        if self.lost_quorum() || self.all_vanished() || downtime.length() >= allowed.0 {
            return true;
        }
        if self.longest_unanswered() < self.thresholds.outage_after.0 {
            return false;
        }
        let blocked = self.blocked();
        let others_serve = self
            .roster
            .voting()
            .any(|(who, member)| member.log.is_some() && member.is_up() && !blocked.contains(&who));
        !others_serve || blocked.len() >= self.roster.blocking_count()
    }

    /// The voters that were out of service during the widest stall.
    fn blocked(&self) -> Vec<MemberIndex> {
        let stalled = |who: MemberIndex| self.evidence.stalled_together.contains(&who);
        // One log cannot show that a peer was down, only that it could not be reached.
        let down = |who: MemberIndex| self.roster[who].log.is_some() && self.was_down(who);
        self.evidence.those(|who| (stalled(who) || down(who)) && self.roster.votes(who))
    }

    /// Whether its process ended, by its own log or by how its connections did.
    pub fn was_down(&self, who: MemberIndex) -> bool {
        let conduct = &self.evidence.by_member[who];
        let dropped = (conduct.first_loss == Some(Loss::Dropped) || conduct.refused)
            && conduct.unreachable
            && !conduct.outlived_loss;
        conduct.has(EvidenceKind::Crashed)
            || conduct.has(EvidenceKind::Vanished)
            || dropped
            || self.is_overdue(who)
    }

    /// Stopped on purpose, and not back in the time that a restart takes.
    pub fn is_overdue(&self, who: MemberIndex) -> bool {
        let since = || match self.roster[who].life {
            Life::Stopped(since) => Some(since),
            Life::Removed => None,
            _ => self.roster[who].inactive_since,
        };
        self.evidence.by_member.get(who).is_some_and(|conduct| conduct.has(EvidenceKind::Stopped))
            && since().is_some_and(|since| self.now.since(since) >= self.thresholds.planned_grace.0)
    }

    /// The members that their peers could not reach, for no planned reason.
    pub fn away(&self) -> Vec<MemberIndex> {
        self.evidence.those(|who| self.evidence.by_member[who].unreachable || self.is_overdue(who))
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
            .filter(|member| member.slow_requests > 0 || member.late_heartbeats > 0)
            .count();
        let reporters =
            evidence.by_member.iter().filter(|member| member.has(EvidenceKind::Tls) || member.blamed).count();
        let by_count = |affected: usize| match affected {
            _ if affected >= roster.blocking_count() => Scope::Cluster,
            _ if roster.logs() > affected => Scope::Member,
            _ => Scope::Unknown,
        };
        match kind {
            _ if roster.is_single() => Scope::Cluster,
            Kind::QuorumLoss | Kind::Crash | Kind::PeerUnreachable if self.is_outage() => {
                let is_shown = self.majority_was_down()
                    || self.all_vanished()
                    || self.blocked().len() >= roster.blocking_count().max(2);
                if is_shown { Scope::Cluster } else { Scope::Unknown }
            }
            Kind::NoSpace | Kind::Corruption
                if evidence.has(EvidenceKind::Alarm) || evidence.has(EvidenceKind::CorruptAlarm) =>
            {
                Scope::Cluster
            }
            Kind::LeaderChange | Kind::Planned => Scope::Cluster,
            Kind::Latency => by_count(slow),
            Kind::TlsFailure | Kind::AuthFailure if self.track != Track::Service => by_count(reporters),
            _ => Scope::Member,
        }
    }
}

impl<'a> Facts<'a> {
    /// As of when the incident was last judged.
    pub fn of(
        case: &'a super::open_incident::OpenIncident,
        roster: &'a Roster,
        thresholds: &'a Thresholds,
    ) -> Self {
        Self { track: case.track, evidence: &case.evidence, roster, thresholds, now: case.judged_at }
    }
}
