//! Finds surges of load, has them attributed to a client, and passes them to the incidents that they may explain.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Cluster, Evaluation, Event};
use crate::incidents::Thresholds;
use crate::incidents::assess::LASTING_IN_TEN;
use crate::incidents::clients::{ATTRIBUTED_WITHIN, Clients};
use crate::incidents::evidence::{EvidenceKind, Stretch};
use crate::incidents::load::{Direction, Rates, Surge, Surges};
use crate::incidents::observe::{Line, Value};
use crate::incidents::open_incident::{OpenIncident, Track};
use crate::incidents::series::{Baseline, Rise, per_second};
use crate::record::{Metrics, Timestamp};
use crate::wording::{bytes, counted};

/// A rate per second is high if it is at least `floor`, and `factor` times the usual.
struct Threshold {
    floor: u64,
    factor: u64,
}

const RISEN_PUTS: Threshold = Threshold { floor: 20, factor: 3 };
const RISEN_PUT_BYTES: Threshold = Threshold { floor: 50_000, factor: 5 };
const RISEN_SENT_BYTES: Threshold = Threshold { floor: 2_000_000, factor: 5 };
/// From these rates, writes are an incident of their own.
const MAJOR_PUTS: Threshold = Threshold { floor: 50, factor: 5 };
const MAJOR_PUT_BYTES: u64 = 1_000_000;
/// How many intervals a surge must last. A backup, or the start of an API server, is one burst of reads.
const LASTING_WRITES: u32 = 2;
const LASTING_READS: u32 = 3;
/// Each watcher is sent every write, with the value before it.
const WATCH_FACTOR: u64 = 10;
/// A load that has hurt nobody for this long no longer keeps an incident open.
const MAX_REPORTED_SURGE_AGE: Duration = Duration::from_secs(900);
/// A surge can explain an incident that begins within this time of its end.
const AFTERMATH: Duration = Duration::from_secs(15);
/// A surge explains a full database if it has written this share of the quota.
const SHARE_OF_QUOTA_PERCENT: u64 = 5;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Load {
    /// The latest of each direction.
    surges: Surges,
    clients: Option<Clients>,
    /// Of the API server's writes by the second, for a cluster that is not sampled.
    audited_writes: Baseline,
    attributed_at: Timestamp,
}

fn is_flood(rise: Rise, puts: u64) -> bool {
    rise.streak.count >= LASTING_WRITES
        && puts >= MAJOR_PUTS.floor.max(rise.usual.saturating_mul(MAJOR_PUTS.factor))
}

impl Cluster {
    /// Takes a request to the API server. It does not move the clock, as klog's times may be in any zone or year.
    #[inline]
    pub fn read_api_request(&mut self, line: Line<'_>, thresholds: &Thresholds, events: &mut Vec<Event>) {
        let observation = line.observation;
        let (Some(Value::Call(call)), Some(took)) = (&observation.value, observation.duration) else {
            return;
        };
        let (time, load) = (observation.at, self.load.get_or_insert_default());
        let ended = load.clients.get_or_insert_default().note(*call, (time, took), || line.excerpt.client());
        if let Some((interval, writes)) =
            ended.filter(|_| self.roster.members.iter().all(|it| it.sampled.is_none()))
        {
            let puts = per_second(writes, interval.length());
            if let Some(rise) = load.audited_writes.note(puts, interval, RISEN_PUTS.floor, RISEN_PUTS.factor)
            {
                let (usual, rates) = (Rates { puts: rise.usual, bytes: 0 }, Rates { puts, bytes: 0 });
                load.surges.note(Direction::Writes, rise.streak.stretch, interval, usual, rates).is_major |=
                    is_flood(rise, puts);
            }
        }
        if time.since(load.attributed_at).max(load.attributed_at.since(time)) >= Duration::from_secs(1) {
            self.attribute(time);
            self.judge(self.clock, thresholds, events);
        }
    }

    /// Looks for the client of each recent surge, and marks the incidents for reassessment if the result has changed.
    fn attribute(&mut self, now: Timestamp) {
        let heaviest = self
            .incidents
            .iter()
            .find(|incident| incident.track == Track::Service)
            .map(|incident| &incident.evidence);
        let Some(load) = &mut self.load else { return };
        load.attributed_at = now;
        for direction in [Direction::Reads, Direction::Writes] {
            if let Some((surge, clients)) = load.surges.slot(direction).as_mut().zip(load.clients.as_ref()) {
                let until = surge.stretch.to;
                surge.restart_if_client_is_idle(|client, from| {
                    clients.is_idle(client, Stretch { from, to: until })
                });
            }
            let is_recent = |surge: &&mut Surge| now.since(surge.stretch.from) <= ATTRIBUTED_WITHIN;
            let Some(surge) = load.surges.slot(direction).as_mut().filter(is_recent) else { continue };
            let logged = heaviest.and_then(|evidence| evidence.heaviest_object(direction));
            let resource = logged.as_ref().map(|offender| offender.resource.as_str());
            surge.client =
                load.clients.as_ref().and_then(|clients| clients.culprit(direction, surge, resource));
        }
        (0..self.incidents.len()).for_each(|index| self.share_surges(index));
    }

    /// Gives an incident the surges that may explain it.
    #[inline]
    pub(super) fn share_surges(&mut self, index: usize) {
        let (Some(load), incident) = (&self.load, &mut self.incidents[index]) else { return };
        let quota =
            self.roster.members.iter().filter(|it| it.database.is_some()).map(|it| it.quota_bytes()).min();
        let fills_database =
            |surge: &Surge| Some(surge.total_bytes) >= quota.map(|it| it / 100 * SHARE_OF_QUOTA_PERCENT);
        let is_about_space = incident.track == Track::Risk || incident.evidence.has(EvidenceKind::Alarm);
        for direction in [Direction::Reads, Direction::Writes] {
            let Some(surge) = load.surges.get(direction) else { continue };
            let fits = match is_about_space {
                true => direction == Direction::Writes && surge.total_bytes > 0 && fills_database(surge),
                false => incident.track == Track::Service && surge.stretch.from <= incident.last_evidence,
            };
            if fits && surge.stretch.to.plus(AFTERMATH) >= incident.started_at {
                incident.take_surge(direction, surge, is_about_space);
            }
        }
    }
}

impl OpenIncident {
    /// Keeps the largest surge of each direction that did not come of the incident's own trouble.
    fn take_surge(&mut self, direction: Direction, surge: &Surge, is_about_space: bool) {
        let known = self.evidence.surge(direction);
        let is_better = match known {
            Some(known) if known.stretch.from == surge.stretch.from => known != surge,
            _ if !is_about_space && self.began_before(surge) => false,
            known => known.is_none_or(|known| {
                (surge.is_major, surge.total_bytes) > (known.is_major, known.total_bytes)
            }),
        };
        if is_better {
            *self.evidence.surges.get_or_insert_default().slot(direction) = Some(surge.clone());
            self.is_due = true;
        }
    }

    /// Clients catch up after a stall, and retry during one.
    fn began_before(&self, surge: &Surge) -> bool {
        let earlier = surge.stretch.from.minus(Duration::from_secs(5));
        let is_trouble = |evidence_kind: EvidenceKind| {
            !evidence_kind.is_mild_slowness() && !evidence_kind.is_surge() && !evidence_kind.is_planned()
        };
        let seconds_since = self.last_evidence.since(surge.stretch.from).as_secs();
        self.cited.iter().any(|cited| cited.time < earlier && is_trouble(cited.evidence_kind))
            || self.started_at < earlier
                && u64::from(self.evidence.seconds.count) >= seconds_since / 2 + u64::from(LASTING_IN_TEN)
    }
}

impl Evaluation<'_> {
    pub(super) fn load(&mut self, earlier: &Metrics, now: &Metrics, interval: Stretch) {
        let rate = |total: fn(&Metrics) -> u64| {
            Some(per_second(total(now).checked_sub(total(earlier))?, interval.length()))
        };
        let (Some(puts), Some(put_bytes), Some(sent_bytes)) =
            (rate(|it| it.puts), rate(|it| it.put_bytes), rate(|it| it.sent_bytes))
        else {
            return;
        };
        if now.backups > earlier.backups {
            self.sampled().backup_at = Some(interval.from);
        }
        self.writes(Rates { puts, bytes: put_bytes }, interval);
        self.reads(sent_bytes, put_bytes, interval);
    }

    fn writes(&mut self, rates: Rates, interval: Stretch) {
        let sampled = self.sampled();
        let usual = Rates { puts: sampled.puts.usual(), bytes: sampled.put_bytes.usual() };
        let of_puts = sampled.puts.note(rates.puts, interval, RISEN_PUTS.floor, RISEN_PUTS.factor);
        let of_bytes =
            sampled.put_bytes.note(rates.bytes, interval, RISEN_PUT_BYTES.floor, RISEN_PUT_BYTES.factor);
        let rises = [of_puts, of_bytes].into_iter().flatten();
        let Some(rise) = rises.map(|rise| rise.streak.stretch).min_by_key(|stretch| stretch.from) else {
            return;
        };
        let is_major = of_puts.is_some_and(|rise| is_flood(rise, rates.puts))
            || of_bytes
                .is_some_and(|rise| rise.streak.count >= LASTING_WRITES && rates.bytes >= MAJOR_PUT_BYTES);
        self.cluster.load.get_or_insert_default().surges.note(
            Direction::Writes,
            rise,
            interval,
            usual,
            rates,
        );
        let detail = format!("{} of {} in a second", counted(rates.puts, "write"), bytes(rates.bytes));
        self.surge(Direction::Writes, is_major.then_some(detail));
    }

    fn reads(&mut self, sent_bytes: u64, put_bytes: u64, interval: Stretch) {
        let sampled = self.sampled();
        let floor = RISEN_SENT_BYTES.floor.max(put_bytes.saturating_mul(WATCH_FACTOR));
        let rise = sampled.sent_bytes.note(sent_bytes, interval, floor, RISEN_SENT_BYTES.factor);
        let is_backup =
            |rise: &Rise| sampled.backup_at >= Some(rise.streak.stretch.from.minus(interval.length()));
        let Some(rise) = rise.filter(|rise| !is_backup(rise)) else { return };
        let (usual, rates) = (Rates { puts: 0, bytes: rise.usual }, Rates { puts: 0, bytes: sent_bytes });
        let surges = &mut self.cluster.load.get_or_insert_default().surges;
        surges.note(Direction::Reads, rise.streak.stretch, interval, usual, rates);
        self.surge(Direction::Reads, (rise.streak.count >= LASTING_READS).then(|| bytes(sent_bytes)));
    }

    /// `detail` is given if this sample shows a major one.
    fn surge(&mut self, direction: Direction, detail: Option<String>) {
        let time = self.time;
        let surge = self.cluster.load.as_mut().and_then(|load| load.surges.slot(direction).as_mut());
        if let Some((surge, detail)) = surge.zip(detail) {
            surge.is_major = true;
            let from = surge.stretch.from;
            if time.since(from) <= MAX_REPORTED_SURGE_AGE {
                let evidence_kind = if direction == Direction::Reads {
                    EvidenceKind::ReadSurge
                } else {
                    EvidenceKind::WriteSurge
                };
                // Every member applies the same writes.
                let is_reported = self
                    .cluster
                    .service_incident()
                    .is_some_and(|incident| incident.evidence.has(evidence_kind));
                if !is_reported {
                    self.add_evidence(evidence_kind, self.who, |cited| cited.detail = Some(detail));
                }
                let incident = self.incident(Track::Service);
                incident.started_at = incident.started_at.min(from);
            }
        }
        self.cluster.attribute(time);
    }

    /// A very large request in etcd's log, which began at `start`. Without samples, these alone show a surge.
    #[inline]
    pub(super) fn heavy_request(&mut self, direction: Direction, start: Timestamp) {
        let Some(load) = self.cluster.load.as_mut().filter(|load| load.clients.is_some()) else { return };
        let stretch = Stretch { from: start, to: self.time };
        load.surges.note(direction, stretch, stretch, Rates::default(), Rates::default());
    }
}
