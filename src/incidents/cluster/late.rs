//! Handles lines that arrive after later ones were evaluated. They must not report a closed incident again, or undo
//! what followed them.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{Cluster, Event, Outcome};
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::member::{MemberIndex, MemberState};
use crate::incidents::observe::{Line, Observation, Signal};
use crate::incidents::open_incident::{OpenIncident, Track};
use crate::incidents::requests::RequestCounts;
use crate::incidents::{Severity, Thresholds};
use crate::record::{MAX_ZONE_ERROR, Timestamp};

/// Limit: Closed incidents whose times are remembered in a cluster. A late pushed line from an earlier incident can
/// open it again.
const MAX_CLOSED: usize = 32;
/// In the order of [`Cluster::alarms`].
const DISARMS: [Signal; 2] = [Signal::SpaceAlarmDisarmed, Signal::CorruptionAlarmDisarmed];

/// How a pushed line has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    Live,
    Old,
    /// Old, and from before live lines that could not wait for it.
    Overtaken,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    /// The time around each of the latest incidents of the service track.
    closed: VecDeque<(Timestamp, Timestamp)>,
    alarms_ended_at: [Option<Timestamp>; 2],
}

impl History {
    pub fn note_end(&mut self, incident: &OpenIncident, time: Timestamp, thresholds: &Thresholds) {
        if incident.track != Track::Service {
            return;
        }
        if self.closed.len() >= MAX_CLOSED {
            self.closed.pop_front();
        }
        let margin = thresholds.settle_after.0;
        self.closed
            .push_back((incident.started_at.minus(margin), incident.last_evidence.plus(margin).min(time)));
    }
}

impl Cluster {
    fn alarms(&mut self) -> [&mut bool; 2] {
        [&mut self.space_alarm, &mut self.corruption_alarm]
    }

    /// Whether a line of this time would open a closed incident again, or confuse an outage that began well after it.
    #[inline]
    pub fn is_too_late(&self, time: Timestamp, arrival: Arrival, thresholds: &Thresholds) -> bool {
        let is_later_outage = |incident: &OpenIncident| {
            incident.severity() == Some(Severity::Critical)
                && incident.started_at.since(time) > thresholds.quiet_after.0
        };
        match arrival {
            Arrival::Live => false,
            Arrival::Old if time >= self.clock => false,
            Arrival::Old => {
                self.history.closed.iter().any(|&(from, to)| (from..to).contains(&time))
                    || self.incidents.iter().any(is_later_outage)
            }
            Arrival::Overtaken => true,
        }
    }

    /// Applies a line that is too late to be evidence. It only ends trouble that began before it, which would otherwise
    /// never end.
    #[cold]
    pub fn read_late(&mut self, observation: &Observation, who: MemberIndex) -> Outcome {
        let (time, signal, member) = (observation.at, observation.signal, &mut self.roster[who]);
        if let Some(id) = member.seen.check(observation.id, time) {
            return Outcome {
                request: RequestCounts { id, ..RequestCounts::default() },
                ..Outcome::default()
            };
        }
        if member.last_line <= time && member.life != MemberState::Removed {
            member.last_line = time;
            match signal {
                Signal::Starting => {
                    (member.life, member.started_at, member.is_ready) =
                        (MemberState::Starting, Some(time), false);
                    (member.leaderless_since, member.retrying, member.is_defragmenting) = (None, None, false);
                }
                // Its next start must not look like one after a crash that logged nothing.
                Signal::Terminating | Signal::Crash if member.is_up() => member.life = MemberState::Unknown,
                Signal::Elected if member.life == MemberState::Starting => member.life = MemberState::Running,
                Signal::Ready => (member.is_ready, member.starts.is_waiting) = (true, false),
                Signal::DefragFinished => member.is_defragmenting = false,
                _ => {}
            }
        }
        let is_earlier = |since: &mut Timestamp| *since <= time;
        if signal == Signal::Elected {
            member.leaderless_since.take_if(is_earlier);
            member.inactive_since.take_if(is_earlier);
        }
        let peer = observation.peer.filter(|_| signal == Signal::PeerActive);
        if let Some(peer) = peer.and_then(|id| self.roster.find(id)) {
            self.roster[peer].inactive_since.take_if(is_earlier);
            self.roster[peer].starts.is_awaited = false;
        }
        if let Some(alarm) = DISARMS.iter().position(|disarm| *disarm == signal) {
            self.history.alarms_ended_at[alarm] = self.history.alarms_ended_at[alarm].max(Some(time));
            if self.service_incident().is_none_or(|incident| incident.last_critical <= Some(time)) {
                *self.alarms()[alarm] = false;
            }
        }
        Outcome::default()
    }

    /// As [`Self::read`], but an old line does not raise an alarm that is known to have ended after it.
    #[inline]
    pub fn read_pushed(
        &mut self,
        line: Line<'_>,
        who: MemberIndex,
        arrival: Arrival,
        thresholds: &Thresholds,
        events: &mut Vec<Event>,
    ) -> Outcome {
        let (time, stood) = (line.observation.at, self.alarms().map(|stands| *stands));
        let last_critical = self.service_incident().and_then(|incident| incident.last_critical);
        let outcome = self.read(line, who, thresholds, events);
        for (alarm, stood) in stood.into_iter().enumerate() {
            let (stands, ended_at) = (*self.alarms()[alarm], self.history.alarms_ended_at[alarm]);
            if stood && !stands || line.observation.signal == DISARMS[alarm] {
                self.history.alarms_ended_at[alarm] = ended_at.max(Some(time));
            } else if stands && !stood && arrival != Arrival::Live && Some(time) < ended_at {
                *self.alarms()[alarm] = false;
                if let Some(incident) = self.service_incident() {
                    incident.evidence.kinds.add(EvidenceKind::Disarmed);
                    incident.last_critical = incident.last_critical.max(last_critical);
                    incident.last_trouble = incident.last_trouble.max(incident.last_critical);
                }
            }
        }
        outcome
    }

    /// Sets the clock back if it is far ahead of this machine's, and every member's latest line no longer is.
    pub fn undo_clock_change(&mut self, now: Timestamp) {
        let is_ahead = |time: Timestamp| time.since(now) > MAX_ZONE_ERROR;
        if !is_ahead(self.clock) || is_ahead(self.last_heard()) {
            return;
        }
        self.clock = self.last_heard();
        self.history.closed.retain(|&(_, to)| !is_ahead(to));
        self.history.alarms_ended_at.iter_mut().for_each(|ended| _ = ended.take_if(|at| is_ahead(*at)));
        for incident in &mut self.incidents {
            let gap = incident.evidence.gap.as_mut().map(|gap| &mut gap.stretch.to);
            let others = [
                incident.last_critical.as_mut(),
                incident.last_trouble.as_mut(),
                incident.last_fault.as_mut(),
                gap,
            ];
            let times = [&mut incident.started_at, &mut incident.last_evidence, &mut incident.judged_at];
            times
                .into_iter()
                .chain(others.into_iter().flatten())
                .for_each(|time| *time = self.clock.min(*time));
        }
    }
}
