//! Who has a leader, and whether the cluster as a whole had one.

use std::time::Duration;

use super::Evaluation;
use crate::incidents::evidence::{EvidenceKind, Gap, Stretch};
use crate::incidents::member::{MemberIndex, MemberState};
use crate::incidents::observe::Signal;
use crate::incidents::open_incident::Track;
use crate::record::Timestamp;

/// How far members' clocks may differ before cause and effect are taken to be unrelated.
pub const SKEW: Duration = Duration::from_secs(5);

/// A member that is without a leader for this long has more than an ordinary election behind it.
const LONG_WAIT: Duration = Duration::from_secs(3);

impl Evaluation<'_> {
    /// `from` is the first moment that shows it.
    pub(super) fn leaderless(&mut self, signal: Signal, from: Timestamp) {
        let (campaigns, stepped_down) = (signal == Signal::Campaign, signal == Signal::SteppedDown);
        let (who, time, grace) = (self.who, self.time, self.thresholds.startup_grace.0);
        let member = &self.cluster.roster[who];
        let since = match member.life {
            MemberState::Stopped(_) | MemberState::Crashed(_) | MemberState::Removed => return,
            MemberState::Starting if member.started_within(grace, time) => return,
            MemberState::Starting => member.started_at.unwrap_or(time),
            MemberState::Unknown | MemberState::Running => from,
        };
        let is_new = member.leaderless_since.is_none();
        if is_new {
            self.add_evidence(
                if stepped_down { EvidenceKind::SteppedDown } else { EvidenceKind::LostLeader },
                who,
                |_| {},
            );
            self.cluster.roster[who].leaderless_since = Some(since);
            self.begin_gap(since);
        }
        let member = &mut self.cluster.roster[who];
        member.last_leaderless = Some(time);
        let since = member.leaderless_since.unwrap_or(since);
        let incident = self.incident(Track::Service);
        incident.started_at = incident.started_at.min(since);
        let member_evidence = incident.evidence.of(who);
        member_evidence.campaigns += u32::from(campaigns);
        member_evidence.outlived_loss |= campaigns
            && member_evidence.lost_at.is_some_and(|lost| time.since(lost) > LONG_WAIT)
            && !member_evidence.has(EvidenceKind::Vanished);
        self.extend_gap();
        self.unanswered_since(since);
    }

    fn begin_gap(&mut self, since: Timestamp) {
        let (who, time, term) = (self.who, self.time, self.line.observation.term);
        let margin = self.witness_margin();
        // Members notice within two election timeouts, so a little more than that is a clock that differs.
        let had_leader_at = since.minus(2 * self.cluster.election_timeout());
        // A member that is behind in terms has only missed an election, unless that was yet to come.
        let elections = &self.cluster.elected_at;
        let is_behind = term.zip(self.cluster.leader).is_some_and(|(term, (_, newest))| term < newest)
            && (elections.last() < time || elections.any(|at| at > time.minus(SKEW) && at < time.plus(SKEW)));
        // A stream that is ahead may have shown its leader already.
        let witness = self.cluster.roster.voting().find_map(|(other, member)| {
            let shown = member
                .last_calm_line
                .filter(|&calm| calm.since(since) >= margin && calm.since(since) < 30 * margin)?;
            let all_along =
                member.last_leaderless < Some(since.minus(SKEW)) && member.started_at < Some(since);
            (other != who && all_along).then_some((other, shown))
        });
        let evidence = self.evidence();
        match &mut evidence.gap {
            // The member that seemed to have a leader was only just resuming, and had none either.
            Some(Gap { is_open: true, witness: witness @ Some(_), .. })
                if witness.is_some_and(|(named, at)| named == who && time.since(at) < margin) =>
            {
                *witness = None
            }
            Some(Gap { is_open: true, witness: None, stretch }) => {
                let is_skewed = since.since(stretch.from) < SKEW;
                stretch.from =
                    if is_skewed { stretch.from.clamp(had_leader_at, since) } else { stretch.from };
            }
            // A stream that is behind reports the same gap.
            Some(Gap { stretch, .. })
                if (stretch.from.minus(SKEW)..stretch.to.minus(LONG_WAIT)).contains(&time) => {}
            _ if is_behind => {}
            _ => {
                evidence.open_gap(Gap { stretch: Stretch { from: since, to: time }, is_open: true, witness })
            }
        }
    }

    /// Extends a gap only as far as a member has reported it, since silence may mean a dead member.
    fn extend_gap(&mut self) {
        let (time, outage_after) = (self.time, self.thresholds.outage_after.0);
        let Some(incident) = self.cluster.service_incident() else { return };
        if let Some(gap) = incident.evidence.gap.as_mut().filter(|gap| gap.is_open) {
            let was_short = gap.stretch.length() < outage_after;
            gap.stretch.to = gap.stretch.to.max(time);
            if gap.witness.is_none() && gap.stretch.length() >= outage_after {
                (incident.last_critical, incident.is_due) =
                    (incident.last_critical.max(Some(time)), incident.is_due || was_short);
            }
        }
    }

    /// The last member of a cluster that is being stopped loses its leader first. What follows is planned downtime.
    pub(super) fn end_gap_in_full_stop(&mut self) {
        let (roster, outage_after) = (&self.cluster.roster, self.thresholds.outage_after.0);
        if roster.voting().all(|(_, member)| matches!(member.life, MemberState::Stopped(_)))
            && roster.majority_down().is_some()
        {
            let gap = self.evidence().gap.as_mut();
            gap.filter(|gap| gap.stretch.length() < outage_after)
                .into_iter()
                .for_each(|gap| gap.is_open = false);
        }
    }

    /// By then a member that had lost the leader too would have said so.
    fn witness_margin(&self) -> Duration {
        self.cluster.election_timeout() * 5 / 2
    }

    pub(super) fn calm_line(&mut self) {
        let (who, time, margin) = (self.who, self.time, self.witness_margin());
        let member = &self.cluster.roster[who];
        if !member.is_up() || member.leaderless_since.is_some() || !self.cluster.roster.votes(who) {
            return;
        }
        let started = member.started_at;
        self.cluster.roster[who].last_calm_line = Some(time);
        let Some(incident) = self.cluster.service_incident() else { return };
        let stalled =
            incident.evidence.by_member.get(who).and_then(|member_evidence| member_evidence.unanswered);
        // A stream that is behind can still add evidence about a gap that has ended.
        let is_in_doubt = |gap: &&mut Gap| gap.witness.is_none() && (gap.is_open || time < gap.stretch.to);
        if let Some(gap) = incident.evidence.gap.as_mut().filter(is_in_doubt) {
            let from = gap.stretch.from;
            if time.since(from) >= margin
                && started < Some(from)
                && stalled.is_none_or(|stalled| stalled.to < from)
            {
                (gap.witness, incident.is_due) = (Some((who, time)), true);
            }
        }
    }

    pub(super) fn elected(&mut self) {
        let (who, observation) = (self.who, self.line.observation);
        let (Some(leader), Some(term)) = (observation.leader, observation.term) else { return };
        let leader_who = self.cluster.roster.find_or_add(leader);
        let member = &mut self.cluster.roster[who];
        let (was_starting, was_leaderless) =
            (member.life == MemberState::Starting, member.leaderless_since.is_some());
        let same_as_before = member.followed.replace((leader, term)) == Some((leader, term));
        let previous = self.cluster.leader;
        // Terms start over when a cluster is restored from a backup.
        let starts_over = was_starting && self.time > self.cluster.elected_at.last().plus(SKEW);
        let is_news = previous
            .is_none_or(|(known, newest)| term > newest || term < newest && starts_over && known != leader);
        if is_news {
            self.cluster.leader = Some((leader, term));
            self.cluster.elected_at.note(self.time);
        }
        if was_leaderless && !was_starting {
            self.shorten_gap();
        }
        let is_change = is_news && !was_starting && (was_leaderless || previous.is_some());
        let time = self.time;
        let is_return = was_starting
            && self
                .cluster
                .service_incident()
                .is_some_and(|incident| incident.last_trouble.is_some() && time > incident.started_at);
        if is_change || was_leaderless || is_return {
            self.note_election(leader_who, term, is_change);
        }
        if same_as_before && was_leaderless {
            self.leader_lasted(leader_who);
        }
        self.has_leader_again();
        // It takes a majority to elect another, so under a new id the whole cluster has been restored.
        if leader_who != who && was_starting {
            self.cluster.id = self.line.origin.cluster_id.or(self.cluster.id);
        }
        // A member that has elected itself in a cluster of its own is not back.
        if self.line.origin.cluster_id.zip(self.cluster.id).is_none_or(|(own, cluster)| own == cluster) {
            [who, leader_who]
                .into_iter()
                .for_each(|member| self.cluster.roster[member].inactive_since = None);
        }
        if was_starting {
            self.cluster.roster[who].life = MemberState::Running;
        }
        self.cluster.roster[who].retrying = None;
        self.end_wait(who);
    }

    /// Shortens the gap when a stream that is behind shows that it ended sooner for the majority than first reported.
    fn shorten_gap(&mut self) {
        let time = self.time;
        let gap = self.cluster.service_incident().and_then(|incident| incident.evidence.gap.as_mut());
        if let Some(gap) =
            gap.filter(|gap| time > gap.stretch.from.minus(SKEW) && time.plus(LONG_WAIT) < gap.stretch.to)
        {
            gap.stretch.to = time.max(gap.stretch.from);
        }
    }

    fn note_election(&mut self, leader: MemberIndex, term: u64, is_change: bool) {
        let (who, time, line) = (self.who, self.time, self.line);
        let timeout = self.cluster.election_timeout();
        let is_planned = self.cluster.planned_at.any(|step| explains(step, time, timeout));
        if is_change {
            self.cluster.split_from_earlier_incident(
                EvidenceKind::LostLeader,
                who,
                time,
                self.thresholds,
                self.events,
            );
        }
        let incident = self.incident(Track::Service);
        incident.is_due = true;
        if is_change {
            incident.evidence.new_leader = Some(leader);
            if !is_planned {
                incident.evidence.forced_elections += 1;
                incident.evidence.forced_at.note(time);
            }
        }
        // One line for each election, and one for a member that was without for long.
        let was_long = incident
            .evidence
            .of(who)
            .unanswered
            .is_some_and(|stretch| stretch.length() >= LONG_WAIT && time.since(stretch.to) < LONG_WAIT);
        if let Some(cited) =
            (is_change || was_long).then(|| incident.cite(EvidenceKind::Elected, who, line, time)).flatten()
        {
            (cited.other, cited.detail) = (Some(leader), Some(format!("term {term}")));
            self.outcome.is_cited = true;
        }
    }

    /// A leader without a majority steps down, so one that is still in its term had one all along.
    /// That is left unsaid from one log, where a leader that was frozen with the majority looks the same.
    fn leader_lasted(&mut self, leader: MemberIndex) {
        let (time, has_log) = (self.time, self.cluster.roster[leader].log.is_some());
        let evidence = self.evidence();
        let stalled = evidence.of(leader).unanswered.is_some();
        if let Some(gap) = evidence.gap.as_mut().filter(|gap| gap.is_open && has_log && !stalled) {
            gap.witness.get_or_insert((leader, time));
        }
    }

    pub(super) fn has_leader_again(&mut self) {
        if let Some(since) = self.cluster.roster[self.who].leaderless_since {
            self.unanswered_since(since);
            let member = &mut self.cluster.roster[self.who];
            (member.leaderless_since, member.last_leaderless) = (None, Some(self.time));
        }
        self.extend_gap();
        if let Some(incident) = self.cluster.service_incident() {
            incident.evidence.gap.iter_mut().for_each(|gap| gap.is_open = false);
            incident.is_due = true;
        }
    }

    /// A request that began at `start` has succeeded. If raft agreed to it, the member has a leader.
    #[inline]
    pub(super) fn served(&mut self, start: Timestamp, through_raft: bool) {
        let member = &self.cluster.roster[self.who];
        if through_raft && member.leaderless_since.is_some_and(|since| start > since) {
            self.has_leader_again();
        }
        // From 3.6 the end of an alarm is not logged, but no value is stored while one stands.
        if self.line.observation.request().is_none_or(|request| request.stores)
            && (self.cluster.space_alarm || self.cluster.corruption_alarm)
        {
            self.alarm_outlived(start);
        }
        self.cluster.roster[self.who].last_answer = self.time;
    }

    pub(super) fn transfer(&mut self, received: bool) {
        let peer = self.peer();
        let (from, to) = if received { (peer.unwrap_or(self.who), Some(self.who)) } else { (self.who, peer) };
        self.add_evidence(EvidenceKind::Transfer, from, |cited| cited.other = to);
        self.planned_step(true);
    }

    /// Notes a planned step. It explains what follows, and an election that was read first, as clocks differ and
    /// streams lag.
    pub(super) fn planned_step(&mut self, is_transfer: bool) {
        let (time, timeout) = (self.time, self.cluster.election_timeout());
        self.cluster.last_planned = Some(time);
        self.cluster.planned_at.note(time);
        let evidence = self.evidence();
        // A stop that follows slowness and an election is more likely their result than their reason.
        if is_transfer || evidence.slow_requests == 0 {
            evidence.forced_elections -=
                evidence.forced_at.remove(|election| explains(time, election, timeout));
        }
    }
}

fn explains(step: Timestamp, election: Timestamp, election_timeout: Duration) -> bool {
    step.since(election) < SKEW && election.since(step) < SKEW + election_timeout
}
