//! Faults that etcd names explicitly: space, corruption, resource limits, cluster ids, TLS, auth and clocks.

use super::Evaluation;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::member::MemberIndex;
use crate::incidents::observe::{Corruption, Fault, NoSpace, Signal, Value};
use crate::incidents::open_incident::Track;
use crate::incidents::requests::proposed;
use crate::record::Timestamp;

impl Evaluation<'_> {
    pub(super) fn named_fault(&mut self, fault: Fault, signal: Signal) {
        match fault {
            Fault::DiskFull => _ = self.fault(Track::Service, EvidenceKind::DiskFull),
            Fault::NoSpace(kind) => self.no_space(kind),
            Fault::Corruption(kind) => self.corruption(kind),
            Fault::Exhausted => _ = self.fault(Track::Service, EvidenceKind::Exhausted),
            Fault::Mismatch => self.mismatch(),
            Fault::Tls { is_on_peer_port, is_on_client_port, is_refused } => {
                let is_about_peer = is_on_peer_port || matches!(signal, Signal::PeerLost(..) | Signal::Crash);
                self.tls(is_about_peer, is_on_client_port, is_refused);
            }
            Fault::Auth => self.auth(),
        }
        // A write that is refused is not slow, so it is counted here.
        if let (Signal::FailedApply, true, Some(track)) = (signal, self.outcome.request.is_failed, self.track)
        {
            self.incident(track).evidence.failed_requests += 1;
        }
    }

    /// Adds the fault as evidence, and returns the peer that the line is about.
    fn fault(&mut self, track: Track, evidence_kind: EvidenceKind) -> Option<MemberIndex> {
        let (who, peer) = (self.who, self.peer().filter(|&peer| peer != self.who));
        if track == Track::Service {
            self.cluster.split_from_earlier_incident(
                evidence_kind,
                who,
                self.time,
                self.thresholds,
                self.events,
            );
        }
        let excerpt = self.line.excerpt;
        self.add_evidence_in(track, evidence_kind, who, |cited| {
            (cited.other, cited.detail) = (peer, Some(excerpt.gist()))
        });
        peer
    }

    pub(super) fn blame(&mut self, track: Track, who: MemberIndex) {
        self.incident(track).evidence.of(who).blamed = true;
    }

    fn dispute(&mut self, track: Track, peer: Option<MemberIndex>) {
        let (who, incident) = (self.who, self.incident(track));
        incident.is_due |= peer.is_some_and(|peer| incident.evidence.disputes.insert((who, peer)));
    }

    fn no_space(&mut self, kind: NoSpace) {
        let peer = self.fault(Track::Service, EvidenceKind::Alarm);
        match kind {
            NoSpace::QuotaExceeded => self.blame(Track::Service, self.who),
            NoSpace::AlarmRaised => self.blame(Track::Service, peer.unwrap_or(self.who)),
            NoSpace::AlarmStands => {}
        }
        // What was measured before the alarm says nothing of its end.
        if !std::mem::replace(&mut self.cluster.space_alarm, true) {
            self.cluster
                .roster
                .members
                .iter_mut()
                .filter(|it| !it.is_near_quota())
                .for_each(|it| it.database = None);
        }
        self.incident(Track::Service).last_critical = Some(self.time);
    }

    fn corruption(&mut self, kind: Corruption) {
        if kind == Corruption::Loss {
            self.fault(Track::Service, EvidenceKind::DataLost);
            return self.blame(Track::Service, self.who);
        }
        let is_alarm = matches!(kind, Corruption::AlarmRaised | Corruption::AlarmStands);
        if is_alarm {
            self.evidence().kinds.add(EvidenceKind::Corrupt);
        }
        let peer = self
            .fault(Track::Service, if is_alarm { EvidenceKind::CorruptAlarm } else { EvidenceKind::Corrupt });
        match peer {
            Some(peer) if kind == Corruption::AlarmRaised => self.blame(Track::Service, peer),
            Some(_) => self.dispute(Track::Service, peer),
            None if is_alarm || kind == Corruption::HashMismatch => {}
            None => self.blame(Track::Service, self.who),
        }
        // A leader that finds one follower differing has the others on its side.
        let leader = self.line.observation.leader;
        if let Some(peer) = peer.filter(|_| leader.is_some() && leader == self.line.origin.member_id) {
            let evidence = self.evidence();
            let only_one = evidence.disputes.len() == 1;
            evidence.by_member.iter_mut().for_each(|member| member.blamed &= only_one);
            evidence.of(peer).blamed = only_one;
        }
        self.evidence().has_hash_mismatch |= kind == Corruption::HashMismatch;
        self.cluster.corruption_alarm |= is_alarm;
        self.incident(Track::Service).last_critical = Some(self.time);
    }

    pub(super) fn alarm_disarmed(&mut self, signal: Signal) {
        let stands = if signal == Signal::CorruptionAlarmDisarmed {
            &mut self.cluster.corruption_alarm
        } else {
            &mut self.cluster.space_alarm
        };
        if std::mem::take(stands) {
            self.end_alarm(None);
        }
    }

    /// Something that an alarm forbids has succeeded, having begun at `start`.
    pub(super) fn alarm_outlived(&mut self, start: Timestamp) {
        if self.cluster.service_incident().is_none_or(|incident| incident.last_critical < Some(start)) {
            (self.cluster.space_alarm, self.cluster.corruption_alarm) = (false, false);
            self.end_alarm(None);
        }
    }

    pub(super) fn end_alarm(&mut self, note: Option<&str>) {
        self.add_evidence_in(Track::Service, EvidenceKind::Disarmed, self.who, |cited| {
            cited.detail = note.map(str::to_owned)
        });
        let (time, incident) = (self.time, self.incident(Track::Service));
        (incident.last_critical, incident.last_trouble) = (Some(time), Some(time));
    }

    fn mismatch(&mut self) {
        let peer = self.fault(Track::Service, EvidenceKind::Mismatch);
        self.dispute(Track::Service, peer);
        if self.line.origin.cluster_id.zip(self.cluster.id).is_some_and(|(own, cluster)| own != cluster) {
            self.blame(Track::Service, self.who);
        }
    }

    fn tls(&mut self, is_about_peer: bool, is_on_client_port: bool, is_refused: bool) {
        // Before 3.5.15 a rejection does not say which port it was on. While a member is missing, it is likely that one.
        let member_missing = self.cluster.roster.members.iter().any(|member| member.inactive_since.is_some());
        let between_peers = is_about_peer || !is_on_client_port && member_missing;
        let track = if between_peers { Track::Service } else { Track::Tls };
        let peer = self.fault(track, EvidenceKind::Tls);
        self.dispute(track, peer);
        if is_refused {
            self.blame(track, self.who);
        }
        self.note_failure(track);
    }

    fn auth(&mut self) {
        self.fault(Track::Auth, EvidenceKind::Auth);
        // Every member logs a refused write; its id tells which one the client had addressed.
        let addressed = match self.line.observation.proposal {
            Some(id) => self
                .cluster
                .roster
                .members
                .iter()
                .position(|member| member.id.is_some_and(|own| proposed(own, id))),
            None => Some(self.who),
        };
        addressed.into_iter().for_each(|who| self.blame(Track::Auth, who));
        self.note_failure(Track::Auth);
    }

    fn note_failure(&mut self, track: Track) {
        let (time, incident) = (self.time, self.incident(track));
        let before = incident.evidence.failures.count;
        incident.evidence.failures.note(time);
        incident.is_due |= incident.evidence.failures.count > before;
    }

    pub(super) fn clock_drift(&mut self) {
        let Some(Value::Drift(drift)) = self.line.observation.value else { return };
        let peer = self.peer();
        self.add_evidence_in(Track::Drift, EvidenceKind::Drift, self.who, |cited| {
            (cited.other, cited.duration) = (peer, drift)
        });
        self.dispute(Track::Drift, peer);
    }
}
