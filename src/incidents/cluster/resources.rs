//! What samples measure of a member's disk, CPU, memory and links.
//!
//! A value that is bad by etcd's or Kubernetes' guidance opens an incident. A lesser one only explains one.

use std::time::Duration;

use super::Evaluation;
use crate::incidents::evidence::{EvidenceKind, SlowLink, Stretch};
use crate::incidents::open_incident::Track;
use crate::incidents::sampled::{Link, Measured, PressureTotals};
use crate::incidents::series::Streak;
use crate::record::{Metrics, Pressure, Sample};

/// Means over an interval. A sound disk syncs within 10 ms, and etcd's alerts warn of commits from 250 ms.
const SLOW_FSYNC: Duration = Duration::from_millis(50);
const SLOW_COMMIT: Duration = Duration::from_millis(250);
/// A sync that takes this long, and `SLOWER_FACTOR` times the usual, explains slowness but opens no incident.
const SLOWER_FSYNC: Duration = Duration::from_millis(20);
const SLOWER_FACTOR: u64 = 3;
/// etcd's alerts warn from this round trip.
const SLOW_ROUND_TRIP: Duration = Duration::from_millis(150);
/// A round trip that takes this long, and so many times the one before, is an incident of severity `info`.
const SLOWER_ROUND_TRIP: Duration = Duration::from_millis(25);
const SLOWER_ROUND_TRIP_FACTOR: u32 = 4;
/// etcd measures a round trip every 30 s, so it can show this long after the trouble.
const ROUND_TRIP_LAG: Duration = Duration::from_secs(60);
/// Shares of the scheduler's periods that were throttled. Kubernetes' alerts fire at the first.
const THROTTLED_PERCENT: u8 = 25;
const STARVED_PERCENT: u8 = 50;
/// Shares of the time in which some task waits.
const CPU_WAIT_PERCENT: u8 = 50;
const MEMORY_WAIT_PERCENT: u8 = 25;
/// A bad value is a warning once it has lasted for so many intervals.
const LASTING: u32 = 2;

/// The mean of what has been added to a total of microseconds, and how many measurements that was.
fn mean_between(before: (u64, u64), now: (u64, u64)) -> Option<(Duration, u64)> {
    let (micros, count) = (now.0.checked_sub(before.0)?, now.1.checked_sub(before.1)?);
    Some((Duration::from_micros(micros.checked_div(count)?), count))
}

fn percent(part: u64, whole: u64) -> u8 {
    part.saturating_mul(100).checked_div(whole).unwrap_or(0).min(100) as u8
}

impl Evaluation<'_> {
    fn is_in_incident(&mut self, within: Duration) -> bool {
        let time = self.time;
        self.cluster.service_incident().is_some_and(|incident| time.since(incident.last_evidence) <= within)
    }

    /// Adds a measurement as evidence if its `streak` is long enough to be severe, or if an incident needs explaining.
    fn mark_measured(
        &mut self,
        evidence_kind: EvidenceKind,
        streak: Option<Streak>,
        interval: Stretch,
        detail: String,
    ) {
        let severe = streak.filter(|streak| streak.count >= LASTING);
        if let Some(streak) = severe {
            self.add_evidence(evidence_kind, self.who, |cited| cited.detail = Some(detail));
            let (who, incident) = (self.who, self.incident(Track::Service));
            incident.started_at = incident.started_at.min(streak.stretch.from);
            let measured = incident.evidence.of(who).measured.get_or_insert_default();
            incident.is_due |= !std::mem::replace(&mut measured.is_severe, true);
        } else if self.is_in_incident(interval.length()) {
            self.explain(evidence_kind, detail);
        }
    }

    /// Cites a measurement, which does not keep the incident open.
    fn explain(&mut self, evidence_kind: EvidenceKind, detail: String) {
        let (who, line, time) = (self.who, self.line, self.time);
        if let Some(cited) = self
            .cluster
            .service_incident()
            .and_then(|incident| incident.add_evidence(evidence_kind, who, line, time))
        {
            cited.detail = Some(detail);
            (self.track, self.outcome.is_cited) = (Some(Track::Service), true);
        }
    }

    /// What the incident has measured, unless this interval came after its trouble.
    fn measured_during(&mut self, interval: Stretch) -> Option<&mut Measured> {
        self.is_in_incident(interval.length()).then(|| self.measured(self.who)).flatten()
    }

    pub(super) fn disk(&mut self, earlier: &Metrics, now: &Metrics, interval: Stretch) {
        let Some((fsync, count)) =
            mean_between((earlier.fsync_micros, earlier.fsyncs), (now.fsync_micros, now.fsyncs))
        else {
            return;
        };
        let commit = mean_between((earlier.commit_micros, earlier.commits), (now.commit_micros, now.commits));
        let commit = commit.map(|(mean, _)| mean).filter(|&mean| mean >= SLOW_COMMIT && fsync < SLOWER_FSYNC);
        if self.trends().fsync_times.note(interval.to, fsync.saturating_mul(count as u32), count) {
            self.check_slowing();
        }
        let (sampled, floor) = (self.sampled(), SLOWER_FSYNC.as_micros() as u64);
        let has_risen =
            sampled.fsync_micros.note(fsync.as_micros() as u64, interval, floor, SLOWER_FACTOR).is_some();
        let is_slow = fsync >= SLOW_FSYNC || commit.is_some();
        sampled.slow_disk = is_slow.then(|| Streak::after(sampled.slow_disk, interval));
        let (streak, took) = (sampled.slow_disk, commit.unwrap_or(fsync));
        if is_slow || has_risen {
            self.mark_measured(EvidenceKind::SlowDisk, streak, interval, crate::wording::duration(took));
        }
        if let Some(measured) = self.measured_during(interval) {
            measured.sync_intervals += 1;
            measured.slow_disk_intervals += u32::from(is_slow || has_risen);
            measured.worst_sync = measured.worst_sync.max(took);
        }
    }

    pub(super) fn pressure(&mut self, sample: &Sample) {
        let (time, cgroup, host) = (self.time, sample.cgroup, sample.host);
        if cgroup.is_none() && host.is_none() {
            return;
        }
        let now = Box::new(PressureTotals { at: time, cgroup, host, throttled: None });
        let Some(earlier) = self.cluster.roster[self.who].pressure.replace(now) else { return };
        let interval = Stretch { from: earlier.at, to: time };
        let added = |before: Option<Pressure>, now: Option<Pressure>, total: fn(Pressure) -> u64| {
            total(now.filter(|&now| total(now) > 0)?).checked_sub(total(before?))
        };
        let of_cgroup = |total| added(earlier.cgroup, cgroup, total);
        let waited = |total: fn(Pressure) -> u64| {
            let micros = of_cgroup(total).or(added(earlier.host, host, total));
            percent(micros.unwrap_or(0), interval.length().as_micros() as u64)
        };
        let [cpu, io, memory] =
            [waited(|it| it.cpu_micros), waited(|it| it.io_micros), waited(|it| it.memory_micros)];
        let throttled = percent(
            of_cgroup(|it| it.throttled_periods).unwrap_or(0),
            of_cgroup(|it| it.periods).unwrap_or(0),
        );
        // A start takes all the CPU that it can get.
        if self.is_excused(interval.from) && self.cluster.roster[self.who].silent_since().is_none() {
            return;
        }
        let streak = (throttled >= STARVED_PERCENT).then(|| Streak::after(earlier.throttled, interval));
        self.cluster.roster[self.who].pressure.iter_mut().for_each(|totals| totals.throttled = streak);
        for (evidence_kind, share, least, streak) in [
            (EvidenceKind::Throttled, throttled, THROTTLED_PERCENT, streak),
            (EvidenceKind::CpuWait, cpu, CPU_WAIT_PERCENT, None),
            (EvidenceKind::MemoryWait, memory, MEMORY_WAIT_PERCENT, None),
        ] {
            if share >= least {
                self.mark_measured(evidence_kind, streak, interval, format!("{share}%"));
            }
        }
        if let Some(measured) = self.measured_during(interval) {
            measured.throttled_intervals += u32::from(throttled >= THROTTLED_PERCENT);
            measured.throttled_percent = measured.throttled_percent.max(throttled);
            measured.cpu_wait_percent = measured.cpu_wait_percent.max(cpu);
            measured.io_wait_percent = measured.io_wait_percent.max(io);
            measured.memory_wait_percent = measured.memory_wait_percent.max(memory);
        }
    }

    pub(super) fn round_trips(&mut self, earlier: &Metrics, now: &Metrics) {
        self.sampled().links.retain(|link| now.peers.iter().any(|peer| peer.id == link.peer));
        for peer in &now.peers {
            let Some(before) = earlier.peers.iter().find(|before| before.id == peer.id) else { continue };
            let totals = [before, peer].map(|it| (it.round_trip_micros, it.round_trips));
            let Some((took, _)) = mean_between(totals[0], totals[1]) else { continue };
            let links = &mut self.sampled().links;
            let index = links.iter().position(|link| link.peer == peer.id).unwrap_or_else(|| {
                let so_far = mean_between((0, 0), totals[0]).map_or(took, |(mean, _)| mean);
                links.push(Link { peer: peer.id, latest: so_far, slow_count: 0 });
                links.len() - 1
            });
            let link = &mut links[index];
            let previous = std::mem::replace(&mut link.latest, took);
            // The value is smoothed: after one slow probe it falls by an eighth with each fast one.
            let is_slow = took >= SLOW_ROUND_TRIP && took >= previous / 16 * 15;
            link.slow_count = if is_slow { link.slow_count + 1 } else { 0 };
            let has_jumped = took >= SLOWER_ROUND_TRIP.max(previous.saturating_mul(SLOWER_ROUND_TRIP_FACTOR));
            let is_severe = link.slow_count >= LASTING;
            if let Some(peer) = self.cluster.roster.find(peer.id).filter(|_| is_slow || has_jumped) {
                self.slow_link(SlowLink { from: self.who, to: peer, took }, is_severe);
            }
        }
    }

    fn slow_link(&mut self, link: SlowLink, is_severe: bool) {
        let fill = |cited: &mut crate::incidents::open_incident::Cited| {
            (cited.other, cited.duration) = (Some(link.to), Some(link.took))
        };
        if self.is_in_incident(ROUND_TRIP_LAG) {
            self.add_evidence_in(Track::Service, EvidenceKind::SlowLink, link.from, fill);
        } else {
            self.add_evidence(EvidenceKind::SlowLink, link.from, fill);
        }
        let incident = self.incident(Track::Service);
        incident.evidence.note_slow_link(link);
        incident.evidence.of(link.from).measured.get_or_insert_default().is_severe |= is_severe;
        incident.is_due = true;
    }
}
