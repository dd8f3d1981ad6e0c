//! Slow requests, stalled reads, and the lines that show where the time went.

use std::time::Duration;

use super::Evaluation;
use crate::incidents::Kind;
use crate::incidents::assess::LASTING_IN_TEN;
use crate::incidents::evidence::{EvidenceKind, Stretch};
use crate::incidents::load::Direction;
use crate::incidents::member::MemberState;
use crate::incidents::observe::{Line, SlowRequest, Spent};
use crate::incidents::open_incident::{OpenIncident, Track};
use crate::incidents::requests::Joined;
use crate::record::{RequestLine, Timestamp};
use crate::wording;

/// How often etcd retries a read that is stuck.
const RETRY_EVERY: Duration = Duration::from_millis(500);
/// Shorter stalls are not worth comparing between members.
const LEAST_STALL: Duration = Duration::from_secs(1);
/// How long after a planned step, or a start, slowness is put down to it.
const AFTERMATH: Duration = Duration::from_secs(2);
const CATCHING_UP: Duration = Duration::from_secs(5);

impl Evaluation<'_> {
    /// Has `judge` take a line of mild slowness. Any cluster has one now and then, which must not draw out an incident
    /// that has recovered, or join it to the next.
    #[inline]
    pub(super) fn unless_stray(&mut self, judge: impl FnOnce(&mut Self)) {
        let (time, took) = (self.time, self.line.observation.duration.unwrap_or_default());
        let has_ended = |incident: &&mut OpenIncident| {
            time.since(incident.last_evidence) > CATCHING_UP
                && incident.reported.is_some_and(|(reported, _)| {
                    incident.last_trouble.is_some() || reported.kind == Kind::Planned
                })
        };
        let end = self
            .cluster
            .service_incident()
            .filter(has_ended)
            .map(|incident| (incident.id, incident.last_evidence));
        judge(self);
        if let Some((id, end)) = end
            && took < self.thresholds.very_slow.0
            && !self.cluster.is_in_trouble()
            && let Some(incident) = self.cluster.service_incident().filter(|incident| incident.id == id)
            && incident.evidence.seconds.lately() < LASTING_IN_TEN
        {
            incident.last_evidence = end;
            incident.cited.retain(|cited| cited.time <= end || !cited.evidence_kind.is_mild_slowness());
            (self.track, self.outcome.is_cited) = (None, false);
        }
    }

    #[inline]
    pub(super) fn slow_request(&mut self) {
        let (Line { observation, excerpt, .. }, who, time) = (self.line, self.who, self.time);
        let Some(request) = observation.request() else { return };
        let (line, start) = (request.line, request.start.min(time));
        let member = &mut self.cluster.roster[who];
        let Joined { counts, sighting, is_first_here } =
            member.waiting.join((observation, request), member.id, &mut self.cluster.proposals, time);
        member.seen.note_request(sighting.request);
        self.outcome.request = counts;
        let (duration, excused) = (observation.duration.unwrap_or_default(), self.is_excused(start));
        if counts.is_failed || counts.is_abandoned {
            self.add_evidence(EvidenceKind::FailedRequest, who, |cited| {
                cited.detail = Some([&excerpt.request_name(), " (", &excerpt.error(), ")"].concat());
            });
        } else if counts.is_slow {
            self.add_evidence(EvidenceKind::SlowRequest, who, |cited| {
                cited.detail = Some(excerpt.request_name())
            });
        }
        let incident = self.incident(Track::Service);
        incident.started_at = incident.started_at.min(start);
        let evidence = &mut incident.evidence;
        evidence.slow_requests += u64::from(counts.is_slow);
        evidence.failed_requests += u64::from(counts.is_failed);
        evidence.abandoned_requests += u64::from(counts.is_abandoned);
        evidence.worst = evidence.worst.max(duration);
        if !excused {
            evidence.seconds.note(time);
            evidence.worst_unexplained = evidence.worst_unexplained.max(duration);
            evidence.of(who).slow_requests += u32::from(is_first_here);
            evidence.of(who).slow_logins += u32::from(is_first_here && request.is_login);
            self.locate_time(request, sighting.heavy);
        }

        // A write can be lost on its way while reads are served, but reads all wait in one queue.
        if line == RequestLine::Apply && !request.is_write && !sighting.heavy {
            self.unanswered_since(start);
        }
        if line != RequestLine::Stats && !sighting.failed {
            let through_raft = line == RequestLine::Trace
                && (request.is_write || request.has_response_count && request.spent == Some(Spent::Raft));
            self.served(start, through_raft);
        }
    }

    #[inline]
    fn locate_time(&mut self, request: &SlowRequest, is_heavy: bool) {
        let (excerpt, who) = (self.line.excerpt, self.who);
        let member_evidence = self.evidence().of(who);
        match request.line {
            RequestLine::Apply if is_heavy => {
                member_evidence.heavy_requests += 1;
                let bytes = request.heavy_bytes.unwrap_or(0);
                self.add_evidence(EvidenceKind::HeavyRequest, who, |cited| {
                    cited.detail = Some(format!("{} of {}", excerpt.request_name(), wording::bytes(bytes)))
                });
                let evidence = self.evidence();
                if evidence.heaviest.as_ref().is_none_or(|(_, most)| bytes > *most) {
                    evidence.heaviest = Some((excerpt.request_name(), bytes));
                    (evidence.is_heaviest_write, evidence.heaviest_keys) = (request.is_write, excerpt.keys());
                }
                self.heavy_request(
                    if request.is_write { Direction::Writes } else { Direction::Reads },
                    request.start,
                );
                if !request.is_write {
                    let time = self.time;
                    self.trends().note_list(time, bytes, || excerpt.request_name());
                }
            }
            RequestLine::Apply => {
                member_evidence.slow_applies += 1;
                if request.is_write {
                    member_evidence.slow_write_applies += 1;
                    self.add_evidence(EvidenceKind::SlowWrite, who, |cited| {
                        cited.detail = Some(excerpt.request_name())
                    });
                }
            }
            RequestLine::Trace => match (request.spent, is_heavy) {
                // It was a victim, however large.
                (Some(Spent::Raft), true) => {
                    member_evidence.heavy_requests = member_evidence.heavy_requests.saturating_sub(1)
                }
                (Some(Spent::Lock), false) => member_evidence.lock_waits += 1,
                (Some(Spent::Compute), false) => {
                    member_evidence.compute_waits += 1;
                    self.add_evidence(EvidenceKind::ComputeWait, who, |cited| {
                        cited.detail = excerpt.slowest_step()
                    });
                }
                _ => {}
            },
            RequestLine::Stats => {}
        }
    }

    pub(super) fn failed_apply(&mut self) {
        let proposal = self.line.observation.proposal;
        self.outcome.request.is_failed = self.cluster.proposals.note_failure(proposal, self.time);
    }

    /// Whether something planned explains slowness that began at `start`.
    #[inline]
    pub(super) fn is_excused(&self, start: Timestamp) -> bool {
        let (cluster, member) = (&*self.cluster, &self.cluster.roster[self.who]);
        !member.is_up()
            || member.started_within(CATCHING_UP, start)
            || cluster.last_planned.is_some_and(|planned| {
                start.since(planned) < AFTERMATH && planned.since(self.time) < AFTERMATH
            })
            || cluster.roster.members.iter().any(|member| member.is_defragmenting)
    }

    /// Notes that the member has answered nothing from `start`, or from its last answer, until now.
    #[inline]
    pub(super) fn unanswered_since(&mut self, start: Timestamp) {
        let member = &self.cluster.roster[self.who];
        let (stretch, who) = (Stretch { from: start.max(member.last_answer), to: self.time }, self.who);
        if stretch.length() >= LEAST_STALL && (member.is_up() || member.leaderless_since.is_some()) {
            let outage_after = self.thresholds.outage_after.0;
            let incident = self.incident(Track::Service);
            incident.is_due |= incident.evidence.note_unanswered(who, stretch, outage_after);
            if stretch.length() >= outage_after {
                incident.last_critical = incident.last_critical.max(Some(stretch.to));
            }
        }
    }

    pub(super) fn read_retry(&mut self) {
        let (time, member) = (self.time, &mut self.cluster.roster[self.who]);
        if member.life != MemberState::Running && member.leaderless_since.is_none() {
            return;
        }
        let run = member.retrying.filter(|(_, latest)| time.since(*latest) < 3 * RETRY_EVERY);
        let start = run.map_or(time.minus(RETRY_EVERY), |(start, _)| start);
        member.retrying = Some((start, time));
        self.add_evidence(EvidenceKind::ReadStall, self.who, |_| {});
        self.note_slow_second(start);
        self.unanswered_since(start);
    }

    pub(super) fn slow_fsync(&mut self) {
        let (who, took) = (self.who, self.line.observation.duration.unwrap_or_default());
        self.add_evidence(EvidenceKind::SlowFsync, who, |_| {});
        let own = self.evidence().of(who);
        (own.slow_fsyncs, own.longest_fsync) = (own.slow_fsyncs + 1, own.longest_fsync.max(took));
        self.note_slow_second(self.time.minus(took));
    }

    pub(super) fn fell_behind(&mut self, evidence_kind: EvidenceKind) {
        let (who, late) = (self.who, self.line.observation.duration.unwrap_or_default());
        if self.is_excused(self.time.minus(late)) {
            return self.attach_to_open_incident();
        }
        self.add_evidence(evidence_kind, who, |_| {});
        let member_evidence = self.evidence().of(who);
        member_evidence.late_heartbeats += u32::from(evidence_kind == EvidenceKind::LateHeartbeat);
        member_evidence.longest_lateness = member_evidence.longest_lateness.max(late);
        self.note_slow_second(self.time.minus(late));
        // A leader that sends no heartbeats answers nobody.
        self.unanswered_since(self.time.minus(late));
    }

    fn note_slow_second(&mut self, start: Timestamp) {
        let (time, excused) = (self.time, self.is_excused(start));
        let incident = self.incident(Track::Service);
        incident.started_at = incident.started_at.min(start);
        if !excused {
            incident.evidence.seconds.note(time);
        }
    }
}
