//! The faults that name themselves: space, corruption, limits, cluster ids, TLS, auth and clocks.

use super::{Visit, gist};
use crate::etcd::{duration, json};
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::member::MemberIndex;
use crate::incidents::open_incident::Track;
use crate::incidents::requests::proposed;
use crate::incidents::signal::Signal;
use crate::record::{Tag, Tags, Timestamp};

impl Visit<'_> {
    /// These are read from the tags, as their errors turn up on lines of many kinds.
    #[inline]
    pub(super) fn named_faults(&mut self, signal: Signal) {
        use Tag::{AuthFailure, ClusterMismatch, Corruption, NoSpace, ResourceExhaustion, TlsFailure};
        let tags = self.record.fields.tags;
        if !tags.overlaps(
            Tags::from(NoSpace)
                | Corruption
                | ResourceExhaustion
                | ClusterMismatch
                | TlsFailure
                | AuthFailure,
        ) {
            return;
        }
        // Other programs log through etcd's client too, about a cluster that may not be this one.
        if self.record.event_name() == "client.retrying" {
            return;
        }
        match tags {
            _ if tags.has(NoSpace) => self.no_space(),
            _ if tags.has(Corruption) => self.corruption(signal),
            _ if tags.has(ResourceExhaustion) => _ = self.fault(Track::Service, EvidenceKind::Exhausted),
            _ if tags.has(ClusterMismatch) => self.mismatch(),
            _ if tags.has(TlsFailure) => self.tls(signal),
            _ => self.auth(),
        }
        // A write that is refused is not slow, so it is counted here.
        if let (Signal::FailedApply, true, Some(track)) = (signal, self.outcome.counts_failed, self.track) {
            self.case(track).evidence.failed_requests += 1;
        }
    }

    /// Marks the fault, and returns the peer that the line is about.
    fn fault(&mut self, track: Track, mark: EvidenceKind) -> Option<MemberIndex> {
        let (who, peer) = (self.who, self.peer().filter(|&peer| peer != self.who));
        if track == Track::Service {
            self.cluster.part_from_earlier_trouble(mark, self.time, self.thresholds, self.events);
        }
        let record = self.record;
        self.mark_in(track, mark, who, |cited| (cited.other, cited.detail) = (peer, Some(gist(record))));
        peer
    }

    fn blame(&mut self, track: Track, who: MemberIndex) {
        self.case(track).evidence.of(who).blamed = true;
    }

    fn dispute(&mut self, track: Track, peer: Option<MemberIndex>) {
        let (who, case) = (self.who, self.case(track));
        case.is_due |= peer.is_some_and(|peer| case.evidence.disputes.insert((who, peer)));
    }

    fn no_space(&mut self) {
        let error = self
            .record
            .fields
            .error_message
            .map_or_else(|| self.record.message(), |error| self.record.plain(error));
        if error.contains("on device") || error.contains("disk quota") || error.contains("on the disk") {
            self.fault(Track::Service, EvidenceKind::DiskFull);
            return;
        }
        let peer = self.fault(Track::Service, EvidenceKind::Alarm);
        match self.record.event_name() {
            "quota.exceeded" => self.blame(Track::Service, self.who),
            "alarm.raised" => self.blame(Track::Service, peer.unwrap_or(self.who)),
            _ => {}
        }
        self.cluster.space_alarm = true;
        self.case(Track::Service).last_critical = Some(self.time);
    }

    fn corruption(&mut self, signal: Signal) {
        let event = self.record.event_name();
        let is_alarm = matches!(event, "alarm.raised" | "health.failed")
            || matches!(signal, Signal::FailedApply | Signal::SlowRequest);
        if is_alarm {
            self.evidence().marks.add(EvidenceKind::Corrupt);
        }
        let peer = self
            .fault(Track::Service, if is_alarm { EvidenceKind::CorruptAlarm } else { EvidenceKind::Corrupt });
        match peer {
            Some(peer) if event == "alarm.raised" => self.blame(Track::Service, peer),
            Some(_) => self.dispute(Track::Service, peer),
            None if is_alarm || event == "corruption.hash_mismatch" => {}
            None => self.blame(Track::Service, self.who),
        }
        // A leader that finds one follower differing has the others on its side.
        if let (Some(peer), true) = (
            peer,
            self.record.fields.leader_id.is_some()
                && self.record.fields.leader_id == self.record.origin.member_id,
        ) {
            let evidence = self.evidence();
            let only_one = evidence.disputes.len() == 1;
            evidence.by_member.iter_mut().for_each(|member| member.blamed &= only_one);
            evidence.of(peer).blamed = only_one;
        }
        self.cluster.corruption_alarm |= is_alarm;
        self.case(Track::Service).last_critical = Some(self.time);
    }

    pub(super) fn alarm_disarmed(&mut self) {
        let alarm = self
            .record
            .fields
            .etcd
            .and_then(|etcd| json::member_text(self.record.escaped(etcd), "alarm"))
            .unwrap_or_default();
        let stands = if alarm.contains("CORRUPT") {
            &mut self.cluster.corruption_alarm
        } else {
            &mut self.cluster.space_alarm
        };
        if std::mem::take(stands) {
            self.end_alarm();
        }
    }

    /// Something that an alarm forbids has succeeded, having begun at `start`.
    pub(super) fn alarm_outlived(&mut self, start: Timestamp) {
        if self.cluster.service_incident().is_none_or(|case| case.last_critical < Some(start)) {
            (self.cluster.space_alarm, self.cluster.corruption_alarm) = (false, false);
            self.end_alarm();
        }
    }

    fn end_alarm(&mut self) {
        self.mark_in(Track::Service, EvidenceKind::Disarmed, self.who, |_| {});
        let (time, case) = (self.time, self.case(Track::Service));
        (case.last_critical, case.last_trouble) = (Some(time), Some(time));
    }

    fn mismatch(&mut self) {
        let peer = self.fault(Track::Service, EvidenceKind::Mismatch);
        self.dispute(Track::Service, peer);
        if self.record.origin.cluster_id.zip(self.cluster.id).is_some_and(|(own, cluster)| own != cluster) {
            self.blame(Track::Service, self.who);
        }
    }

    fn tls(&mut self, signal: Signal) {
        let fields = self.record.fields;
        // Before 3.5.15 a rejection does not say which port it was on. While a member is missing, it is likely that one.
        let member_missing = self.cluster.roster.members.iter().any(|member| member.inactive_since.is_some());
        let unknown_port = !self.record.message().ends_with("client endpoint");
        let between_peers = fields.is_on_peer_port
            || matches!(signal, Signal::PeerLost(..) | Signal::Crash)
            || unknown_port && member_missing;
        let track = if between_peers { Track::Service } else { Track::Tls };
        let peer = self.fault(track, EvidenceKind::Tls);
        self.dispute(track, peer);
        if fields.error_type == Some("tls_refused") {
            self.blame(track, self.who);
        }
        self.note_failure(track);
    }

    fn auth(&mut self) {
        self.fault(Track::Auth, EvidenceKind::Auth);
        // Every member logs a refused write; its id tells which one the client had addressed.
        let addressed = match self.record.fields.request.proposal {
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
        let (time, case) = (self.time, self.case(track));
        let before = case.evidence.failures.count;
        case.evidence.failures.note(time);
        case.is_due |= case.evidence.failures.count > before;
    }

    pub(super) fn clock_drift(&mut self) {
        let members = self.record.fields.etcd.map_or("", |etcd| self.record.escaped(etcd));
        let [drift, round_trip] =
            ["clock-drift", "rtt"].map(|name| json::member(members, name).and_then(duration::from_json));
        // A slow answer is measured as drift too.
        if round_trip.zip(drift).is_some_and(|(round_trip, drift)| round_trip * 2 > drift) {
            return;
        }
        let peer = self.peer();
        self.mark_in(Track::Drift, EvidenceKind::Drift, self.who, |cited| {
            (cited.other, cited.duration) = (peer, drift)
        });
        self.dispute(Track::Drift, peer);
    }
}
