//! Members starting, stopping, joining, leaving, and losing sight of one another.

use std::time::Duration;

use super::leadership::SKEW;
use super::{Cluster, Visit};
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::member::{Life, MemberIndex};
use crate::incidents::observe::{Complaint, Line, Loss, Signal, Value, Voter};
use crate::incidents::open_incident::Track;
use crate::record::{MemberId, Timestamp};

/// A prober can report a peer as unhealthy for this long after it is back.
const STALE_PROBE: Duration = Duration::from_secs(35);
/// A member replays old changes of membership until it is ready, and just after.
const REPLAY: Duration = Duration::from_secs(3);

impl Visit<'_> {
    pub(super) fn starting(&mut self) {
        let member = &mut self.cluster.roster[self.who];
        if member.id.is_some() && member.life != Life::Unknown {
            member.unclaimed_start = Some(self.time);
        } else {
            self.started(self.time);
        }
        self.startup_step();
    }

    /// The start is this member's once a line gives its id, or the start goes no further.
    pub(super) fn claim_start(&mut self, signal: Signal) {
        let is_anonymous =
            matches!(signal, Signal::StartupStep | Signal::Other) && !self.line.observation.names_writer;
        if let Some(time) = self.cluster.roster[self.who].unclaimed_start.take_if(|_| !is_anonymous) {
            self.started(time);
        }
    }

    /// The election that ends a start may be missing, from a log that was cut or is kept at level warn.
    pub(super) fn notice_running(&mut self, signal: Signal) {
        let (grace, member) = (self.thresholds.startup_grace.0, &mut self.cluster.roster[self.who]);
        let runs = match (member.life, signal) {
            (Life::Unknown, Signal::Starting | Signal::StartupStep | Signal::Raft | Signal::Other) => false,
            (Life::Unknown, _) | (Life::Starting, Signal::LateHeartbeat) => true,
            // Clients are let in only once there is a leader, but writes are replayed before.
            (Life::Starting, Signal::SlowRequest) => {
                member.leaderless_since.is_none()
                    && self
                        .line
                        .observation
                        .request()
                        .is_some_and(|request| !request.is_write && !request.has_error)
            }
            (Life::Starting, Signal::Ready) => member.leaderless_since.is_none(),
            // One that still lacked a leader would have said so by now.
            (Life::Starting, Signal::ReadRetry | Signal::SlowFsync) => {
                member.leaderless_since.is_none() && !member.started_within(grace, self.time)
            }
            _ => false,
        };
        if runs {
            member.inactive_since.take_if(|_| member.life == Life::Starting);
            member.life = Life::Running;
        }
    }

    fn started(&mut self, time: Timestamp) {
        let who = self.who;
        match self.cluster.roster[who].life {
            // With no leader and no error, the last start may have been this one's first lines.
            Life::Starting if self.cluster.roster[who].started_within(Duration::from_secs(1), time) => {}
            Life::Starting | Life::Running => self.mark(EvidenceKind::Vanished, who, |_| {}),
            Life::Stopped(_) => {
                self.mark(EvidenceKind::Restarted, who, |_| {});
                self.cluster.roster[who].back_at = Some(time);
            }
            Life::Crashed(_) => self.mark(EvidenceKind::Restarted, who, |_| {}),
            Life::Unknown | Life::Removed => {}
        }
        self.end_downtime(time);
        let member = &mut self.cluster.roster[who];
        // It counts as away until it has a leader or a peer.
        let was_away = matches!(member.life, Life::Stopped(_) | Life::Crashed(_) | Life::Running);
        member.inactive_since = member.inactive_since.or(was_away.then_some(time));
        (member.life, member.started_at, member.is_ready, member.is_defragmenting) =
            (Life::Starting, Some(time), false, false);
        (member.leaderless_since, member.retrying, member.followed) = (None, None, None);
    }

    fn end_downtime(&mut self, start: Timestamp) {
        let Cluster { incidents, roster, .. } = &mut *self.cluster;
        let Some(case) = incidents.iter_mut().find(|case| case.track == Track::Service) else { return };
        let downtime = &mut case.evidence.downtime;
        // A stream that is behind shows that this member was back sooner than it seemed.
        downtime.stretch.to = downtime.stretch.to.min(start);
        *downtime = downtime.or_current(start, roster);
        if roster.majority_down().is_some() {
            case.last_critical = case.last_critical.max(Some(start));
        }
        case.is_due = true;
    }

    pub(super) fn startup_step(&mut self) {
        let member = &mut self.cluster.roster[self.who];
        if member.life == Life::Unknown {
            (member.life, member.started_at) = (Life::Starting, Some(self.time));
        }
        self.cluster.election_timeout =
            self.line.observation.election_timeout().or(self.cluster.election_timeout);
    }

    pub(super) fn stopping(&mut self, is_signal: bool) {
        let (who, life) = (self.who, self.cluster.roster[self.who].life);
        // A start that fails closes the server too, before it says why.
        if matches!(life, Life::Unknown | Life::Running) || life == Life::Starting && is_signal {
            self.stopped(who);
        }
    }

    fn stopped(&mut self, who: MemberIndex) {
        let time = self.time;
        self.mark(EvidenceKind::Stopped, who, |_| {});
        self.planned_step(false);
        let member = &mut self.cluster.roster[who];
        (member.life, member.leaderless_since, member.is_defragmenting) = (Life::Stopped(time), None, false);
        // A peer whose clock is behind has complained already.
        let conduct = self.evidence().of(who);
        if conduct.lost_at.take_if(|lost| time.since(*lost) < SKEW).is_some() {
            (conduct.unreachable, conduct.refused, conduct.first_loss) = (false, false, None);
        }
    }

    pub(super) fn crash(&mut self) {
        let (who, excerpt) = (self.who, self.line.excerpt);
        // zap's last line and the Go runtime's dump are one crash.
        let (is_new, since) = match self.cluster.roster[who].life {
            Life::Removed => return,
            Life::Crashed(since) => (false, since),
            _ => (true, self.time),
        };
        self.mark(EvidenceKind::Crashed, who, |cited| cited.detail = Some(excerpt.gist()));
        self.evidence().of(who).crashes += u32::from(is_new);
        let member = &mut self.cluster.roster[who];
        (member.life, member.leaderless_since, member.is_defragmenting) = (Life::Crashed(since), None, false);
    }

    pub(super) fn defragment(&mut self, starts: bool) {
        self.mark(EvidenceKind::Defrag, self.who, |_| {});
        self.cluster.roster[self.who].is_defragmenting = starts;
        self.cluster.last_planned = Some(self.time);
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
            roster[peer].life = Life::Removed;
        }
        if is_replaying {
            return;
        }
        if signal == Signal::MemberAdded {
            roster[peer].added_at.get_or_insert(time);
        }
        self.cluster.part_from_earlier_trouble(EvidenceKind::Membership, time, self.thresholds, self.events);
        let (line, case) = (self.line, self.case(Track::Service));
        let is_told =
            case.cited.iter().any(|cited| cited.who == peer && cited.detail.as_deref() == Some(change));
        case.evidence.marks.add(EvidenceKind::Membership);
        case.is_due = true;
        if let Some(cited) =
            (!is_told).then(|| case.cite(EvidenceKind::Membership, peer, line, time)).flatten()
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
        let is_booting = !lost.was_ever_active
            && (reporter.started_within(self.thresholds.startup_grace.0, time)
                || within(lost.added_at, self.thresholds.planned_grace.0));
        if !matches!(reporter.life, Life::Unknown | Life::Starting | Life::Running)
            || lost.life == Life::Removed
            || is_booting
        {
            return;
        }
        // When a cut heals, the member that was cut off finds its old connections dropped.
        let was_cut_off = within(reporter.last_leaderless, STALE_PROBE)
            && self
                .cluster
                .incidents
                .iter()
                .any(|case| case.evidence.by_member.get(who).is_some_and(|own| own.campaigns >= 2));
        let loss = loss.filter(|loss| *loss == Loss::Silent || !was_cut_off);
        if was_cut_off && loss.is_none() && complaint != Complaint::Probe {
            return self.accompany();
        }
        // A peer that has no log here shows a stop only by closing its connections in good order.
        if loss == Some(Loss::Closed) && lost.log.is_none() && lost.is_up() && lost.inactive_since.is_none() {
            self.stopped(peer);
        }
        let lost = &self.cluster.roster[peer];
        let is_excused = matches!(lost.life, Life::Stopped(_))
            || within(lost.back_at, if complaint == Complaint::Inactive { SKEW } else { STALE_PROBE })
            || lost.life == Life::Starting && within(lost.back_at, self.thresholds.planned_grace.0);
        let (is_first, Line { observation, excerpt, .. }) = (lost.inactive_since.is_none(), self.line);
        let refused = matches!(observation.value, Some(Value::PeerError { is_refusal: true }));
        if is_excused {
            self.accompany();
            // So that a stop which outlasts its incident is still found overdue.
            self.evidence().of(peer).marks.add(EvidenceKind::Stopped);
        } else {
            if complaint != Complaint::Stream || is_first && loss.is_some() {
                self.mark(EvidenceKind::PeerLost, peer, |cited| {
                    (cited.other, cited.detail) =
                        (Some(who), observation.value.is_some().then(|| excerpt.gist()))
                });
            } else if self.cluster.service_incident().is_none() {
                return;
            }
            let case = self.case(Track::Service);
            let conduct = case.evidence.of(peer);
            conduct.lost_at.get_or_insert(time);
            conduct.first_loss = conduct.first_loss.or(loss);
            conduct.timed_out |= loss == Some(Loss::Silent);
            conduct.refused |= refused;
            // Applying a snapshot makes a member close its streams for a moment.
            conduct.unreachable |= complaint != Complaint::Stream && loss != Some(Loss::Closed);
            case.is_due = true;
        }
        if complaint == Complaint::Inactive {
            self.cluster.roster[peer].inactive_since.get_or_insert(time);
        }
    }

    pub(super) fn peer_active(&mut self) {
        let (Some(peer), who, time) = (self.peer(), self.who, self.time) else { return };
        let member = &mut self.cluster.roster[peer];
        member.was_ever_active = true;
        let was_away = member.inactive_since.take().is_some();
        // With a log of its own, that says when it runs again.
        if member.log.is_none() && matches!(member.life, Life::Stopped(_)) {
            (member.life, member.back_at) = (Life::Unknown, Some(time));
        }
        if was_away && self.cluster.service_incident().is_some() {
            self.mark_in(Track::Service, EvidenceKind::PeerBack, peer, |cited| cited.other = Some(who));
            self.case(Track::Service).is_due = true;
        }
    }
}
