//! A member's process: its starts, its stops and its exits.

use std::time::Duration;

use super::leadership::SKEW;
use super::{Cluster, Evaluation};
use crate::etcd::catalogue::reasons::When;
use crate::incidents::Thresholds;
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::member::{Member, MemberIndex, MemberState};
use crate::incidents::observe::{Signal, Value};
use crate::incidents::open_incident::Track;
use crate::record::Timestamp;

/// An exit this soon after a start is part of it, even if the member was ready for a moment.
const EARLY_EXIT: Duration = Duration::from_secs(5);
/// A start that waits for a leader or a name says so again within this time.
const WAIT_REPEATS: Duration = Duration::from_secs(20);
/// This many restarts within this time are a loop. The kubelet waits five minutes at most between two.
const LOOP_RESTARTS: usize = 4;
const LOOP_WITHIN: Duration = Duration::from_secs(1800);

impl Evaluation<'_> {
    pub(super) fn starting(&mut self) {
        let member = &mut self.cluster.roster[self.who];
        if member.id.is_some() && member.life != MemberState::Unknown {
            member.unclaimed_start = Some(self.time);
        } else {
            self.started(self.time);
        }
        self.startup_step();
    }

    /// The start is this member's once a line gives its id, or the start goes no further.
    pub(super) fn claim_start(&mut self, signal: Signal) {
        let is_anonymous = matches!(signal, Signal::StartupStep | Signal::Other | Signal::Compacted)
            && !self.line.observation.names_writer;
        if let Some(time) = self.cluster.roster[self.who].unclaimed_start.take_if(|_| !is_anonymous) {
            self.started(time);
        }
    }

    /// The election that ends a start may be missing, from a log that was cut or is kept at level warn.
    pub(super) fn notice_running(&mut self, signal: Signal) {
        let (grace, member) = (self.thresholds.startup_grace.0, &mut self.cluster.roster[self.who]);
        let runs = match (member.life, signal) {
            (
                MemberState::Unknown,
                Signal::Starting | Signal::StartupStep | Signal::Raft | Signal::Other | Signal::Compacted,
            ) => false,
            // These are as likely from a start whose first lines are missing.
            (
                MemberState::Unknown,
                Signal::StartWaits | Signal::StartWaitsForLock | Signal::Crash | Signal::HostExit,
            ) => false,
            (MemberState::Unknown, _) | (MemberState::Starting, Signal::LateHeartbeat) => true,
            // Clients are let in only once there is a leader, but writes are replayed before.
            (MemberState::Starting, Signal::SlowRequest) => {
                member.leaderless_since.is_none()
                    && self
                        .line
                        .observation
                        .request()
                        .is_some_and(|request| !request.is_write && !request.has_error)
            }
            (MemberState::Starting, Signal::Ready) => member.leaderless_since.is_none(),
            // One that still lacked a leader would have said so by now.
            (MemberState::Starting, Signal::ReadRetry | Signal::SlowFsync) => {
                member.leaderless_since.is_none() && !member.started_within(grace, self.time)
            }
            _ => false,
        };
        if runs {
            member.inactive_since.take_if(|_| member.life == MemberState::Starting);
            member.life = MemberState::Running;
            if std::mem::take(&mut member.starts.is_waiting) {
                self.cluster.roster.members.iter_mut().for_each(|peer| peer.starts.is_awaited = false);
            }
        }
    }

    fn started(&mut self, time: Timestamp) {
        let who = self.who;
        match self.cluster.roster[who].life {
            // With no leader and no error, the last start may have been this one's first lines.
            MemberState::Starting
                if self.cluster.roster[who].started_within(Duration::from_secs(1), time) => {}
            MemberState::Starting | MemberState::Running => {
                self.add_evidence(EvidenceKind::Vanished, who, |_| {});
                self.note_restart(time);
            }
            MemberState::Stopped(_) => {
                self.add_evidence(EvidenceKind::Restarted, who, |_| {});
                self.cluster.roster[who].back_at = Some(time);
                self.note_restart(time);
            }
            MemberState::Crashed(_) => self.add_evidence(EvidenceKind::Restarted, who, |_| {}),
            MemberState::Unknown | MemberState::Removed => {}
        }
        self.end_downtime(time);
        let member = &mut self.cluster.roster[who];
        if let Some(sampled) = &mut member.sampled {
            (sampled.silent_since, sampled.failing_since) = (None, None);
        }
        member.starts.follows_removal = member.life == MemberState::Removed && member.log.is_some();
        (member.starts.is_waiting, member.starts.is_closing) = (false, false);
        // It counts as away until it has a leader or a peer.
        let was_away =
            matches!(member.life, MemberState::Stopped(_) | MemberState::Crashed(_) | MemberState::Running);
        member.inactive_since = member.inactive_since.or(was_away.then_some(time));
        (member.life, member.started_at, member.is_ready, member.is_defragmenting) =
            (MemberState::Starting, Some(time), false, false);
        (member.leaderless_since, member.retrying, member.followed) = (None, None, None);
    }

    pub(super) fn end_downtime(&mut self, start: Timestamp) {
        let thresholds = self.thresholds;
        let Cluster { incidents, roster, .. } = &mut *self.cluster;
        let Some(incident) = incidents.iter_mut().find(|incident| incident.track == Track::Service) else {
            return;
        };
        let downtime = &mut incident.evidence.downtime;
        // A stream that is behind shows that this member was back sooner than it seemed.
        downtime.stretch.to = downtime.stretch.to.min(start);
        *downtime = downtime.or_current(start, roster);
        if roster.majority_down().is_some() || Facts::of(incident, roster, None, thresholds).all_vanished() {
            incident.last_critical = incident.last_critical.max(Some(start));
        }
        incident.is_due = true;
    }

    pub(super) fn startup_step(&mut self) {
        let member = &mut self.cluster.roster[self.who];
        if member.life == MemberState::Unknown {
            (member.life, member.started_at) = (MemberState::Starting, Some(self.time));
        }
        self.cluster.election_timeout = member.settings.election_timeout.or(self.cluster.election_timeout);
        let (has_run, who) = (member.was_ever_ready, self.who);
        let is_empty =
            self.line.observation.settings().is_some_and(|reported| reported.is_first_start == Some(true));
        if is_empty && has_run && self.cluster.roster.is_single() {
            self.add_evidence(EvidenceKind::StartedEmpty, who, |_| {});
        }
    }

    pub(super) fn stopping(&mut self, is_signal: bool) {
        let (who, life) = (self.who, self.cluster.roster[self.who].life);
        // A start that fails closes the server too, before it says why.
        if matches!(life, MemberState::Unknown | MemberState::Running)
            || life == MemberState::Starting && is_signal
        {
            self.stopped(who);
        } else {
            self.cluster.roster[who].starts.is_closing = life == MemberState::Starting;
        }
    }

    pub(super) fn stopped(&mut self, who: MemberIndex) {
        let time = self.time;
        self.add_evidence(EvidenceKind::Stopped, who, |_| {});
        self.planned_step(false);
        self.excuse_silence(who);
        let member = &mut self.cluster.roster[who];
        (member.life, member.leaderless_since, member.is_defragmenting) =
            (MemberState::Stopped(time), None, false);
        member.starts.is_waiting = false;
        self.end_gap_in_full_stop();
        // A peer whose clock is behind has complained already.
        let member_evidence = self.evidence().of(who);
        if member_evidence.lost_at.take_if(|lost| time.since(*lost) < SKEW).is_some() {
            (member_evidence.unreachable, member_evidence.refused, member_evidence.first_loss) =
                (false, false, None);
        }
    }

    pub(super) fn crash(&mut self) {
        let (who, excerpt) = (self.who, self.line.excerpt);
        let (member, observation) = (&self.cluster.roster[who], self.line.observation);
        let words = if let Some(Value::Exit(hash)) = observation.value { Some(hash) } else { None };
        // One exit can take several lines. An attempt that fails before any start-up line repeats the first of them.
        let (is_new, since) = match member.life {
            MemberState::Removed => return,
            MemberState::Crashed(since) => (words == member.starts.last_exit, since),
            _ => (true, self.time),
        };
        let when = observation.proof.as_ref().and_then(|proof| proof.row()).map(|row| row.when);
        let has_run_long = member.life == MemberState::Running
            && !member.started_within(self.thresholds.startup_grace.0, self.time);
        let ends_start = when.is_some_and(When::ends_start) && !has_run_long
            || member.life == MemberState::Starting
            || matches!(member.life, MemberState::Stopped(_)) && when != Some(When::OtherExit)
            || member.started_within(EARLY_EXIT, self.time);
        let has_exited_before = matches!(member.life, MemberState::Crashed(_));
        self.add_evidence(EvidenceKind::Crashed, who, |cited| cited.detail = Some(excerpt.gist()));
        let evidence = self.evidence();
        if is_new {
            evidence.forget_exits(who);
            let own = evidence.of(who);
            own.crashes += 1;
            own.failed_starts += u32::from(ends_start || has_exited_before);
        }
        let member = &mut self.cluster.roster[who];
        (member.life, member.leaderless_since, member.is_defragmenting) =
            (MemberState::Crashed(since), None, false);
        (member.starts.is_waiting, member.starts.is_closing) = (false, false);
        if is_new {
            member.starts.last_exit = words;
        }
    }

    /// It stops when it learns of its removal. Only a start after that is a fault by itself.
    pub(super) fn self_removed(&mut self) {
        let (who, member) = (self.who, &mut self.cluster.roster[self.who]);
        if std::mem::take(&mut member.starts.follows_removal) {
            member.life = MemberState::Starting;
            self.crash();
        } else if self.line.observation.proof.is_some() {
            self.cluster.split_from_earlier_incident(
                EvidenceKind::Membership,
                who,
                self.time,
                self.thresholds,
                self.events,
            );
            self.add_evidence_in(Track::Service, EvidenceKind::SelfRemoved, who, |_| {});
        }
        self.cluster.roster[who].life = MemberState::Removed;
    }

    pub(super) fn ready(&mut self) {
        let member = &mut self.cluster.roster[self.who];
        (member.is_ready, member.was_ever_ready) = (true, true);
        self.end_wait(self.who);
        self.check_version();
    }

    /// Opens an incident that is reported only if the start outlasts `startup_grace`.
    pub(super) fn start_waits(&mut self, repeats: bool) {
        let (who, time, excerpt) = (self.who, self.time, self.line.excerpt);
        let member = &mut self.cluster.roster[who];
        match member.life {
            MemberState::Unknown => (member.life, member.started_at) = (MemberState::Starting, Some(time)),
            MemberState::Starting => {}
            MemberState::Running if member.leaderless_since.is_some() => {}
            _ => return self.attach_to_open_incident(),
        }
        let started = member.started_at.filter(|_| member.life == MemberState::Starting);
        self.add_evidence(EvidenceKind::StartWaits, who, |cited| cited.detail = Some(excerpt.gist()));
        let member = &mut self.cluster.roster[who];
        let may_hide_end = repeats && member.settings.is_first_start.is_none();
        (member.starts.is_waiting, member.starts.repeats_by) =
            (true, may_hide_end.then(|| time.plus(WAIT_REPEATS)));
        let incident = self.incident(Track::Service);
        incident.started_at = incident.started_at.min(started.unwrap_or(time));
    }

    /// A member has arrived. If nothing else has happened, its wait leaves no trace in a later incident.
    pub(super) fn end_wait(&mut self, who: MemberIndex) {
        let starts = &mut self.cluster.roster[who].starts;
        let was_waiting = who == self.who && std::mem::take(&mut starts.is_waiting);
        if !(std::mem::take(&mut starts.is_awaited) || was_waiting) || self.cluster.is_in_trouble() {
            return;
        }
        let is_wait = |kind| {
            matches!(
                kind,
                EvidenceKind::StartWaits
                    | EvidenceKind::Awaited
                    | EvidenceKind::Elected
                    | EvidenceKind::PeerBack
            )
        };
        self.cluster.incidents.retain(|incident| {
            incident.track != Track::Service
                || incident.reported.is_some()
                || !incident.evidence.kinds.all(is_wait)
        });
    }

    /// In a rolling restart, the others restart as often.
    fn note_restart(&mut self, time: Timestamp) {
        let (who, from) = (self.who, time.minus(LOOP_WITHIN));
        let roster = &mut self.cluster.roster;
        roster[who].starts.restarts.note(time);
        let count = roster[who].starts.restarts.count_since(from);
        let keeps_pace =
            |other: MemberIndex| other != who && roster[other].starts.restarts.count_since(from) + 1 >= count;
        if count >= LOOP_RESTARTS
            && (roster[who].life == MemberState::Running || !(0..roster.members.len()).any(keeps_pace))
        {
            self.add_evidence_in(Track::Service, EvidenceKind::RestartLoop, who, |_| {});
        }
    }
}

impl Cluster {
    /// A member's log goes on under another id, as after a restore. It was down until that `start`.
    pub fn retire(&mut self, who: MemberIndex, start: Option<Timestamp>) {
        let incident = self.incidents.iter_mut().find(|incident| incident.track == Track::Service);
        if let Some((incident, start)) = incident.zip(start) {
            incident.evidence.downtime = incident.evidence.downtime.or_current(start, &self.roster);
            incident.is_due = true;
        }
        self.roster[who].life = MemberState::Removed;
    }

    /// Notes the starts that have waited for too long. At the end of an input, any wait is.
    pub(super) fn notice_stuck_starts(&mut self, now: Timestamp, is_end: bool, thresholds: &Thresholds) {
        let Some(incident) = self.incidents.iter_mut().find(|incident| incident.track == Track::Service)
        else {
            return;
        };
        let has_lapsed =
            |member: &Member| member.starts.is_waiting && member.starts.repeats_by.is_some_and(|by| now > by);
        // A log that is kept at level warn does not show a start's end, or a peer's arrival.
        if self.roster.members.iter().any(has_lapsed) {
            for (who, member) in self.roster.members.iter_mut().enumerate() {
                if has_lapsed(member)
                    && !incident.evidence.of(who).is_stuck
                    && member.leaderless_since.is_none()
                {
                    (member.life, member.starts.is_waiting) = (MemberState::Running, false);
                }
                member.starts.is_awaited = false;
            }
        }
        for (who, member) in self.roster.members.iter().enumerate() {
            if member.starts.is_waiting && (is_end || !member.started_within(thresholds.startup_grace.0, now))
            {
                incident.evidence.of(who).is_stuck = true;
            }
            if member.starts.is_awaited && is_end && self.roster.votes(who) {
                incident.evidence.of(who).unreachable = true;
            }
        }
    }
}
