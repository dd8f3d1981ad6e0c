//! Members joining, leaving, defragmenting, and losing sight of one another.

use std::time::Duration;

use super::Evaluation;
use super::leadership::SKEW;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::member::MemberState;
use crate::incidents::observe::{Complaint, Line, Loss, Signal, Value, Voter};
use crate::incidents::open_incident::{OpenIncident, Track};
use crate::record::MemberId;

/// A prober can report a peer as unhealthy for this long after it is back.
const STALE_PROBE: Duration = Duration::from_secs(35);
/// A member replays old changes of membership until it is ready, and just after.
const REPLAY: Duration = Duration::from_secs(3);

impl Evaluation<'_> {
    pub(super) fn defragment(&mut self, starts: bool) {
        self.add_evidence(EvidenceKind::Defrag, self.who, |_| {});
        self.cluster.roster[self.who].is_defragmenting = starts;
        self.cluster.last_planned = Some(self.time);
        if let Some(Value::Database(size)) = self.line.observation.value {
            self.database_measured(size);
        }
    }

    fn is_replaying(&self) -> bool {
        let member = &self.cluster.roster[self.who];
        member.started_at.is_some() && (!member.is_ready || member.started_within(REPLAY, self.time))
    }

    pub(super) fn configuration(&mut self) {
        let Some(Value::Voters(voters)) = &self.line.observation.value else { return };
        let id_of = |voter: &Voter| {
            voter.as_hex.filter(|&id| self.cluster.roster.find(id).is_some()).or(voter.otherwise)
        };
        let voters: Vec<MemberId> = voters.iter().filter_map(id_of).collect();
        // A replay passes through every earlier size of the cluster.
        if !self.is_replaying() || voters.len() >= self.cluster.roster.voters.len() {
            voters.iter().for_each(|&id| _ = self.cluster.roster.find_or_add(id));
            self.cluster.roster.voters = voters;
        }
    }

    pub(super) fn membership(&mut self, signal: Signal, change: &str) {
        let (Some(peer), time, is_replaying) = (self.peer(), self.time, self.is_replaying()) else { return };
        let roster = &mut self.cluster.roster;
        if signal == Signal::MemberRemoved {
            let id = roster[peer].id;
            roster.voters.retain(|&voter| Some(voter) != id);
            roster[peer].life = MemberState::Removed;
        }
        if is_replaying {
            return;
        }
        if signal == Signal::MemberAdded {
            roster[peer].added_at.get_or_insert(time);
        }
        self.cluster.split_from_earlier_incident(
            EvidenceKind::Membership,
            peer,
            time,
            self.thresholds,
            self.events,
        );
        let (line, incident) = (self.line, self.incident(Track::Service));
        let is_cited =
            incident.cited.iter().any(|cited| cited.who == peer && cited.detail.as_deref() == Some(change));
        incident.evidence.kinds.add(EvidenceKind::Membership);
        if signal == Signal::MemberRemoved {
            incident.evidence.of(peer).kinds.add(EvidenceKind::Removed);
        }
        incident.is_due = true;
        if let Some(cited) =
            (!is_cited).then(|| incident.cite(EvidenceKind::Membership, peer, line, time)).flatten()
        {
            cited.detail = Some(change.to_owned());
            self.outcome.is_cited = true;
        }
        self.planned_step(false);
    }

    pub(super) fn peer_lost(&mut self, complaint: Complaint, loss: Option<Loss>) {
        let (who, time) = (self.who, self.time);
        let Some(peer) = self.peer().filter(|&peer| peer != who) else { return };
        let (reporter, lost) = (&self.cluster.roster[who], &self.cluster.roster[peer]);
        let within = |at: Option<_>, span| at.is_some_and(|at| time.since(at) < span);
        // One that comes back from a kill finds gone a peer that has been silent since before: they died together.
        let has_vanished = |incident: &OpenIncident| {
            incident
                .evidence
                .by_member
                .get(who)
                .is_some_and(|own| own.has(EvidenceKind::Vanished) && !own.unreachable)
        };
        let died_together = reporter.started_within(self.thresholds.startup_grace.0, time)
            && lost.log.is_some()
            && Some(lost.last_line) < reporter.started_at
            && self.cluster.incidents.iter().any(has_vanished);
        let is_booting = died_together
            || !lost.was_ever_active
                && (reporter.started_within(self.thresholds.startup_grace.0, time)
                    || within(lost.added_at, self.thresholds.planned_grace.0));
        if !matches!(reporter.life, MemberState::Unknown | MemberState::Starting | MemberState::Running)
            || lost.life == MemberState::Removed
        {
            return;
        }
        if complaint == Complaint::Probe
            && lost.inactive_since.is_none()
            && within(lost.reached_at, if loss == Some(Loss::Silent) { 2 * SKEW } else { STALE_PROBE })
        {
            return;
        }
        if is_booting {
            // A probe repeats its last error for a while, also of a peer that has a leader by now.
            if complaint == Complaint::Probe && !lost.is_serving() {
                let excerpt = self.line.excerpt;
                self.add_evidence_in(Track::Service, EvidenceKind::Awaited, peer, |cited| {
                    (cited.other, cited.detail) = (Some(who), Some(excerpt.gist()))
                });
                self.cluster.roster[peer].starts.is_awaited = true;
            }
            return;
        }
        // When a cut heals, the member that was cut off finds its old connections dropped.
        let was_cut_off =
            within(reporter.last_leaderless, STALE_PROBE)
                && self.cluster.incidents.iter().any(|incident| {
                    incident.evidence.by_member.get(who).is_some_and(|own| own.campaigns >= 2)
                });
        let loss = loss.filter(|loss| *loss == Loss::Silent || !was_cut_off);
        if was_cut_off && loss.is_none() && complaint != Complaint::Probe {
            return self.attach_to_open_incident();
        }
        // A peer that has no log here shows a stop only by closing its connections in good order.
        if loss == Some(Loss::Closed) && lost.log.is_none() && lost.is_up() && lost.inactive_since.is_none() {
            self.stopped(peer);
        }
        let lost = &self.cluster.roster[peer];
        let is_excused = matches!(lost.life, MemberState::Stopped(_))
            || within(lost.back_at, if complaint == Complaint::Inactive { SKEW } else { STALE_PROBE })
            || lost.life == MemberState::Starting && within(lost.back_at, self.thresholds.planned_grace.0);
        let (is_first, Line { observation, excerpt, .. }) = (lost.inactive_since.is_none(), self.line);
        let refused = matches!(observation.value, Some(Value::PeerError { is_refusal: true }));
        if is_excused {
            self.attach_to_open_incident();
            // So that a stop which outlasts its incident is still found overdue.
            self.evidence().of(peer).kinds.add(EvidenceKind::Stopped);
        } else {
            if complaint != Complaint::Stream || is_first && loss.is_some() {
                self.add_evidence(EvidenceKind::PeerLost, peer, |cited| {
                    (cited.other, cited.detail) =
                        (Some(who), observation.value.is_some().then(|| excerpt.gist()))
                });
            } else if self.cluster.service_incident().is_none() {
                return;
            }
            let incident = self.incident(Track::Service);
            let member_evidence = incident.evidence.of(peer);
            member_evidence.lost_at.get_or_insert(time);
            member_evidence.first_loss = member_evidence.first_loss.or(loss);
            member_evidence.timed_out |= loss == Some(Loss::Silent);
            member_evidence.refused |= refused;
            // Applying a snapshot makes a member close its streams for a moment.
            member_evidence.unreachable |= complaint != Complaint::Stream && loss != Some(Loss::Closed);
            incident.is_due = true;
        }
        if complaint == Complaint::Inactive {
            self.cluster.roster[peer].inactive_since.get_or_insert(time);
        }
    }

    pub(super) fn peer_active(&mut self) {
        let (Some(peer), who, time) = (self.peer(), self.who, self.time) else { return };
        let member = &mut self.cluster.roster[peer];
        let was_away = member.inactive_since.take().is_some();
        if !std::mem::replace(&mut member.was_ever_active, true)
            || was_away
            || member.started_within(STALE_PROBE, time)
        {
            member.reached_at = Some(time);
        }
        // With a log of its own, that says when it runs again.
        if member.log.is_none() && matches!(member.life, MemberState::Stopped(_)) {
            (member.life, member.back_at) = (MemberState::Unknown, Some(time));
        }
        if was_away && self.cluster.service_incident().is_some() {
            self.add_evidence_in(Track::Service, EvidenceKind::PeerBack, peer, |cited| {
                cited.other = Some(who)
            });
            self.incident(Track::Service).is_due = true;
        }
        if peer != who {
            self.end_wait(peer);
        }
    }
}
