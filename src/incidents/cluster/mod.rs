//! One cluster's state, and how an observation is evaluated against it.

mod database;
mod faults;
mod late;
mod leadership;
mod lifecycle;
mod load;
mod members;
mod proofs;
mod resources;
mod risks;
mod samples;
mod settling;
mod slowness;
mod starts;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Thresholds;
use super::evidence::{Evidence, EvidenceKind, Latest};
use super::member::{Member, MemberIndex, MemberState, Roster};
use super::observe::{Line, Observation, Signal, Value};
use super::open_incident::{Cited, OpenIncident, Track};
use super::requests::{Proposals, RequestCounts};
use crate::record::{IncidentStamp, MemberId, Timestamp};
pub use late::Arrival;
use late::History;
pub use lifecycle::Event;
use load::Load;
pub use settling::Unread;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cluster {
    pub name: Option<String>,
    pub id: Option<MemberId>,
    pub roster: Roster,
    /// The time of the latest record or tick.
    pub clock: Timestamp,
    /// By the wall clock, in a live run.
    pub silent_for: Duration,
    /// The newest leader known, and its term.
    leader: Option<(MemberId, u64)>,
    elected_at: Latest,
    election_timeout: Option<Duration>,
    /// The last stop, transfer, member change or end of a defragmentation.
    last_planned: Option<Timestamp>,
    /// Of the steps that can bring an election.
    planned_at: Latest,
    space_alarm: bool,
    corruption_alarm: bool,
    proposals: Proposals,
    /// At most one of each track.
    incidents: Vec<OpenIncident>,
    /// For each track, when its last incident ended, and that incident's `quiet_factor`.
    last_closed: BTreeMap<Track, (Timestamp, u32)>,
    /// The end of the last outage in which no member was lost and no leader.
    last_stall: Option<Timestamp>,
    /// The start of the last incident in which a member was lost again, soon after it had come back.
    last_repeated_loss: Option<Timestamp>,
    history: History,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    load: Option<Box<Load>>,
}

/// What the tracker adds to a record.
#[derive(Clone, Copy, Default)]
pub struct Outcome {
    pub stamp: Option<IncidentStamp>,
    pub is_cited: bool,
    pub request: RequestCounts,
}

/// The context in which one line is evaluated.
struct Evaluation<'a> {
    cluster: &'a mut Cluster,
    thresholds: &'a Thresholds,
    line: Line<'a>,
    who: MemberIndex,
    time: Timestamp,
    events: &'a mut Vec<Event>,
    /// The track that the record is evidence in.
    track: Option<Track>,
    outcome: Outcome,
}

impl Cluster {
    pub fn new(name: Option<String>, id: Option<MemberId>) -> Self {
        Self { name, id, ..Self::default() }
    }

    pub fn rename(&mut self, name: Option<String>) {
        for incident in &mut self.incidents {
            std::sync::Arc::make_mut(&mut incident.origin).cluster_name.clone_from(&name);
        }
        self.name = name;
    }

    /// Evaluates a line of member `who`, and appends any resulting incident events to `events`.
    #[inline]
    pub fn read(
        &mut self,
        line: Line<'_>,
        who: MemberIndex,
        thresholds: &Thresholds,
        events: &mut Vec<Event>,
    ) -> Outcome {
        let (observation, member) = (line.observation, &mut self.roster[who]);
        let copy = observation.is_misdated().then(|| member.seen.find_anywhere(observation.id)).flatten();
        if let Some(id) = copy.or_else(|| member.seen.check(observation.id, observation.at)) {
            return Outcome {
                request: RequestCounts { id, ..RequestCounts::default() },
                ..Outcome::default()
            };
        }
        // A line with whole seconds was written after the one before it.
        let follows =
            observation.is_time_rough && member.last_line.since(observation.at) < Duration::from_secs(1);
        let time = if follows { observation.at.max(member.last_line) } else { observation.at };
        member.last_line = time;
        self.evaluate(
            line,
            (who, time),
            thresholds,
            events,
            #[inline(always)]
            |evaluation| evaluation.read(observation.signal),
        )
    }

    /// Advances the clock to a record, calls `read` to collect its evidence, and assesses the open incidents.
    #[inline(always)]
    fn evaluate(
        &mut self,
        line: Line<'_>,
        (who, time): (MemberIndex, Timestamp),
        thresholds: &Thresholds,
        events: &mut Vec<Event>,
        read: impl FnOnce(&mut Evaluation<'_>),
    ) -> Outcome {
        self.advance(time, thresholds, events);
        let mut evaluation = Evaluation {
            cluster: self,
            thresholds,
            line,
            who,
            time,
            events,
            track: None,
            outcome: Outcome::default(),
        };
        read(&mut evaluation);
        let Evaluation { track, mut outcome, .. } = evaluation;
        self.judge(time, thresholds, events);
        outcome.stamp = self
            .incidents
            .iter()
            .find(|incident| Some(incident.track) == track)
            .and_then(OpenIncident::stamp);
        outcome
    }

    /// A log that does not identify its member can be a copy of another log. Its first record shows whether it is.
    #[inline]
    pub fn original_of(&mut self, who: MemberIndex, observation: &Observation) -> Option<MemberIndex> {
        let member = &self.roster[who];
        if member.id.is_some() || !member.seen.is_empty() {
            return None;
        }
        let (id, time) = (observation.id, observation.at);
        let original = self.roster.members.iter().position(|other| other.seen.find(id, time).is_some())?;
        self.roster[who].life = MemberState::Removed;
        Some(original)
    }

    /// Merges the member of a log that began without start-up lines into the known member that it turns out to be.
    pub fn merge(&mut self, nameless: MemberIndex, known: MemberIndex) {
        let gone = Member { life: MemberState::Removed, ..Member::default() };
        let own_account = std::mem::replace(&mut self.roster[nameless], gone);
        self.roster[known].take_own_account(own_account);
        for incident in &mut self.incidents {
            incident.evidence.merge(nameless, known);
            let parties =
                incident.cited.iter_mut().flat_map(|cited| [Some(&mut cited.who), cited.other.as_mut()]);
            parties.flatten().filter(|who| **who == nameless).for_each(|who| *who = known);
        }
    }

    /// For a start that was logged before the member had said who it is.
    pub fn note_earlier_start(&mut self, who: MemberIndex, time: Timestamp) {
        let member = &mut self.roster[who];
        if matches!(member.life, MemberState::Stopped(_)) {
            member.back_at = Some(time);
        }
        (member.life, member.started_at, member.is_ready) = (MemberState::Starting, Some(time), false);
        self.election_timeout = member.settings.election_timeout.or(self.election_timeout);
    }

    fn leader(&self) -> Option<MemberIndex> {
        let leads = |member: &Member| member.is_up() && member.metrics().is_some_and(|it| it.is_leader);
        self.leader
            .and_then(|(leader, _)| self.roster.find(leader))
            .or_else(|| self.roster.members.iter().position(leads))
    }

    /// The time of the latest record, which ticks do not move.
    pub fn last_heard(&self) -> Timestamp {
        self.roster
            .members
            .iter()
            .map(|member| member.sampled.as_ref().map_or(member.last_line, |it| it.at.max(member.last_line)))
            .max()
            .unwrap_or(self.clock)
    }

    fn election_timeout(&self) -> Duration {
        self.election_timeout.unwrap_or(Duration::from_secs(1))
    }

    fn service_incident(&mut self) -> Option<&mut OpenIncident> {
        self.incidents.iter_mut().find(|incident| incident.track == Track::Service)
    }
}

impl Evaluation<'_> {
    #[inline(always)]
    fn read(&mut self, signal: Signal) {
        if signal == Signal::ClientError {
            return self.attach_to_open_incident();
        }
        if self.cluster.roster[self.who].unclaimed_start.is_some() {
            self.claim_start(signal);
        }
        if self.cluster.roster[self.who].life != MemberState::Running {
            self.notice_running(signal);
        }
        match signal {
            Signal::SlowRequest => self.unless_stray(Self::slow_request),
            Signal::FailedApply => self.failed_apply(),
            Signal::ReadRetry => self.read_retry(),
            Signal::SlowFsync => self.slow_fsync(),
            Signal::LateHeartbeat => {
                self.unless_stray(|evaluation| evaluation.fell_behind(EvidenceKind::LateHeartbeat))
            }
            Signal::MissedTick => self.fell_behind(EvidenceKind::MissedTick),
            // These come again each second, and at a wrong time would make a long gap of a short one.
            Signal::Leaderless | Signal::SteppedDown | Signal::Campaign
                if self.line.observation.is_misdated() => {}
            Signal::Leaderless | Signal::SteppedDown | Signal::Campaign => self.leaderless(signal, self.time),
            Signal::Elected => self.elected(),
            Signal::Transfer | Signal::TransferReceived => self.transfer(signal == Signal::TransferReceived),
            Signal::Healthy => self.served(self.time, true),
            Signal::Configuration => self.configuration(),
            Signal::PeerLost(complaint, loss) => self.peer_lost(complaint, loss),
            Signal::PeerActive => self.peer_active(),
            Signal::MemberAdded => self.membership(signal, "added"),
            Signal::MemberRemoved => self.membership(signal, "removed"),
            Signal::MemberPromoted => self.membership(signal, "promoted"),
            Signal::MemberUpdated => self.membership(signal, "updated"),
            Signal::SelfRemoved => self.self_removed(),
            Signal::Starting => self.starting(),
            Signal::StartupStep => self.startup_step(),
            Signal::StartWaits | Signal::StartWaitsForLock => self.start_waits(signal == Signal::StartWaits),
            Signal::Ready => self.ready(),
            Signal::Terminating | Signal::Closing => self.stopping(signal == Signal::Terminating),
            Signal::Crash | Signal::Killed => self.crash(),
            Signal::HostExit if self.cluster.roster[self.who].starts.is_closing => self.crash(),
            Signal::HostExit => return,
            Signal::DefragStarted | Signal::DefragFinished => {
                self.defragment(signal == Signal::DefragStarted)
            }
            Signal::SpaceAlarmDisarmed | Signal::CorruptionAlarmDisarmed => self.alarm_disarmed(signal),
            Signal::ClockDrift => self.clock_drift(),
            Signal::Compacted => {
                self.compacted();
                if let Some(Value::Database(size)) = self.line.observation.value {
                    self.database_measured(size);
                }
            }
            Signal::Symptom => self.attach_to_open_incident(),
            Signal::Raft if self.line.observation.has_tags => self.attach_to_open_incident(),
            Signal::Other => self.check_compactions(),
            Signal::Raft | Signal::Sample | Signal::ApiRequest | Signal::ClientError => {}
        }
        if let Some(fault) = self.line.observation.fault {
            self.named_fault(fault, signal);
        }
        if let Some(proof) = &self.line.observation.proof {
            self.note_proof(proof);
        }
        if signal.is_calm() {
            self.calm_line();
        }
    }

    /// The open incident of a track, opened if need be, with this record as its evidence.
    #[inline]
    fn incident(&mut self, track: Track) -> &mut OpenIncident {
        let index = self.cluster.incidents.iter().position(|incident| incident.track == track);
        let index = index.unwrap_or_else(|| self.cluster.open(track, self.line, self.time, self.thresholds));
        let incident = &mut self.cluster.incidents[index];
        (incident.started_at, incident.last_evidence) =
            (incident.started_at.min(self.time), incident.last_evidence.max(self.time));
        self.track = Some(track);
        incident
    }

    fn evidence(&mut self) -> &mut Evidence {
        &mut self.incident(Track::Service).evidence
    }

    /// Adds evidence about a member in the service track. `fill` completes its citation, if it gets one.
    #[inline]
    fn add_evidence(&mut self, evidence_kind: EvidenceKind, who: MemberIndex, fill: impl FnOnce(&mut Cited)) {
        self.cluster.split_from_earlier_incident(evidence_kind, who, self.time, self.thresholds, self.events);
        self.add_evidence_in(Track::Service, evidence_kind, who, fill);
    }

    #[inline]
    fn add_evidence_in(
        &mut self,
        track: Track,
        evidence_kind: EvidenceKind,
        who: MemberIndex,
        fill: impl FnOnce(&mut Cited),
    ) {
        let (line, time) = (self.line, self.time);
        if let Some(cited) = self.incident(track).add_evidence(evidence_kind, who, line, time) {
            fill(cited);
            self.outcome.is_cited = true;
        }
    }

    /// For a line that shows nothing new: it is evidence if an incident is open, but opens none.
    fn attach_to_open_incident(&mut self) {
        let time = self.time;
        if self
            .cluster
            .service_incident()
            .is_some_and(|incident| incident.reported.is_some() && time >= incident.started_at)
        {
            self.incident(Track::Service);
        }
    }

    fn peer(&mut self) -> Option<MemberIndex> {
        let id = self.line.observation.peer?;
        Some(self.cluster.roster.find_or_add(id))
    }
}
