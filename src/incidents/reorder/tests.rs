//! When pushed records wait, in seconds of a made-up clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{MAX_FOR_A_CLUSTER, MAX_HANDED_OVER, MAX_IN_ALL};
use crate::pipeline::{Flush, Keys, Reached, State, Transform, Watermark};
use crate::record::{Batch, Origin, RecordId, RecordType, Timestamp};
use crate::{IncidentTracker, LogReader};

const HOUR: i64 = 3600;
const WAIT: i64 = 180;
const CALM: &str = r#""msg":"nothing to tell""#;
const SLOW_SYNC: &str = r#""msg":"slow fdatasync","took":"2.5s""#;
const ALARM: &str = r#""msg":"alarm raised","alarm":"NOSPACE""#;

fn at(second: i64) -> Timestamp {
    Timestamp::from_micros((1_767_225_600 + second) * 1_000_000)
}

#[derive(Default)]
struct Tier {
    tracker: IncidentTracker,
    readers: BTreeMap<&'static str, LogReader>,
    now: i64,
    /// The name of each event, and the second in which it came.
    events: Vec<(&'static str, i64)>,
}

impl Tier {
    /// Three members that were heard live an hour ago.
    fn with_members() -> Self {
        let mut tier = Self::default();
        ["a", "b", "c"].into_iter().for_each(|member| _ = tier.post(member, &[(0, CALM)]));
        tier.pass(HOUR);
        tier
    }

    fn batch(&mut self, member: &'static str, lines: &[(i64, &str)]) -> Batch {
        let line = |(second, rest): &(i64, &str)| {
            format!("{{\"level\":\"warn\",\"ts\":\"{}\",{rest}}}\n", at(*second))
        };
        let reader = self.readers.entry(member).or_insert_with(|| LogReader::new(member));
        reader.read(String::from_iter(lines.iter().map(line)))
    }

    fn post(&mut self, member: &'static str, lines: &[(i64, &str)]) -> Batch {
        let batch = self.batch(member, lines);
        self.push(batch)
    }

    fn push(&mut self, mut batch: Batch) -> Batch {
        (0..batch.len()).for_each(|index| batch.fields_mut(index).is_unordered = true);
        self.tracker.read_at(&mut batch, at(self.now));
        self.note(&batch);
        batch
    }

    fn pass(&mut self, seconds: i64) {
        for _ in 0..seconds {
            self.now += 1;
            self.flush(Flush::Tick(Watermark { now: at(self.now), reached: Reached::Unknown }));
        }
    }

    fn flush(&mut self, why: Flush<'_>) {
        let batch = self.tracker.flush(why);
        self.note(&batch);
    }

    fn note(&mut self, batch: &Batch) {
        let events =
            batch.iter().filter(|it| it.fields.record_type == RecordType::Incident && !it.fields.is_reminder);
        for event in events {
            let is_settling = event.get("incident.settling").is_some();
            self.events.push((if is_settling { "settling" } else { event.fields.event_name }, self.now));
        }
    }

    fn opened_at(&self) -> Option<i64> {
        self.events.iter().find(|(name, _)| *name == "incident.opened").map(|(_, second)| *second)
    }

    fn waiting(&self) -> usize {
        self.tracker.fleet().backlogs.weight
    }
}

#[test]
fn a_live_record_waits_for_no_quiet_member() {
    let mut tier = Tier::with_members();
    let batch = tier.post("a", &[(HOUR - 5, SLOW_SYNC)]);
    assert!(batch.record(0).get("incident_id").is_some());
    assert_eq!(tier.opened_at(), Some(HOUR));
}

#[test]
fn a_backlog_waits_the_stated_time_for_a_member_and_then_no_longer() {
    let mut tier = Tier::with_members();
    tier.post("a", &[(600, SLOW_SYNC), (601, CALM)]);
    tier.post("b", &[(700, CALM), (701, CALM)]);
    tier.pass(WAIT + 10);
    assert_eq!(tier.events, [("incident.opened", HOUR + WAIT), ("incident.closed", HOUR + WAIT)]);
}

#[test]
fn a_backlog_is_judged_as_soon_as_every_member_has_passed_it() {
    let mut tier = Tier::with_members();
    tier.post("a", &[(600, SLOW_SYNC), (601, CALM)]);
    tier.post("b", &[(700, CALM), (701, CALM)]);
    tier.pass(60);
    let origin = Arc::clone(tier.batch("c", &[(0, CALM)]).record(0).origin);
    tier.push(Batch::heartbeat(&origin, at(tier.now)));
    tier.pass(5);
    assert_eq!(tier.opened_at(), Some(HOUR + 62));
}

#[test]
fn a_live_alarm_behind_a_backlog_waits_seconds() {
    let mut tier = Tier::with_members();
    tier.post("a", &[(600, CALM), (601, CALM), (HOUR - 1, CALM), (HOUR, ALARM)]);
    tier.pass(WAIT);
    assert_eq!(tier.opened_at(), Some(HOUR + 10));
}

#[test]
fn an_old_incident_is_settling_until_its_backlog_has_been_judged() {
    let mut tier = Tier::with_members();
    tier.post("a", &[(600, ALARM), (601, CALM), (800, CALM), (801, CALM)]);
    ["b", "c"].into_iter().for_each(|member| _ = tier.post(member, &[(700, CALM), (701, CALM)]));
    tier.pass(WAIT + 10);
    let names = [("incident.opened", HOUR), ("settling", HOUR + 1), ("incident.updated", HOUR + WAIT)];
    assert_eq!(tier.events, names);
}

#[test]
fn a_sender_whose_clock_is_minutes_off_is_live() {
    for offset in [-600, 600] {
        let mut tier = Tier::with_members();
        for _ in 0..3 {
            tier.post("a", &[(tier.now + offset, CALM)]);
            tier.pass(200);
        }
        tier.post("a", &[(tier.now + offset, SLOW_SYNC)]);
        assert_eq!(tier.opened_at(), Some(tier.now), "{offset}");
    }
}

#[test]
fn a_live_line_with_a_wrong_date_neither_closes_an_incident_nor_keeps_it_open() {
    for wrong in [73 * 365 * 24 * HOUR, 2 * HOUR, -1_767_225_599] {
        let mut tier = Tier::with_members();
        let first = tier.batch("a", &[(HOUR, SLOW_SYNC)]);
        tier.push(first.clone());
        tier.post("a", &[(wrong, CALM)]);
        assert!(tier.push(first).record(0).get("incident_id").is_none(), "a copy is no evidence");
        tier.pass(400);
        let [("incident.opened", HOUR), ("incident.closed", closed_at)] = tier.events[..] else {
            panic!("{wrong}: {:?}", tier.events)
        };
        assert!((300..315).contains(&(closed_at - HOUR)), "{wrong}: {closed_at}");
    }
}

#[test]
fn a_stop_keeps_what_waits_only_if_the_state_is_saved() {
    let mut tier = Tier::with_members();
    tier.post("a", &[(600, SLOW_SYNC), (601, CALM)]);
    tier.flush(Flush::Stop { is_saved: true });
    let saved = std::mem::take(&mut tier.tracker).save(Keys::All).unwrap();
    tier.tracker.load(&saved).unwrap();
    tier.pass(10);
    assert_eq!(tier.opened_at(), None);
    tier.flush(Flush::Stop { is_saved: false });
    assert_eq!(tier.opened_at(), Some(tier.now));
}

#[test]
fn past_a_bound_the_oldest_are_judged_and_a_partition_fits_its_message() {
    const SLOW: &str =
        r#""msg":"apply request took too long","took":"200ms","request":"key:\"/registry/pods/a/b\" ""#;
    let (mut tier, mut random) = (Tier { now: 100 * HOUR, ..Tier::default() }, fastrand::Rng::with_seed(1));
    let line = tier.batch("a", &[(0, SLOW)]);
    for (cluster, expected) in [("one", MAX_FOR_A_CLUSTER), ("two", MAX_IN_ALL), ("three", MAX_IN_ALL)] {
        let mut batch = Batch::default();
        let origin = |stream: &str| {
            let (log_stream, cluster_name) = (stream.to_owned(), Some(cluster.to_owned()));
            Arc::new(Origin { log_stream, cluster_name, ..Origin::default() })
        };
        let origins = [origin("behind"), origin("ahead")];
        for index in 0..MAX_FOR_A_CLUSTER + 100 {
            batch.copy_from(&line, 0..1);
            batch.set_origin(index, &origins[index.min(1)]);
            let fields = batch.fields_mut(index);
            fields.timestamp =
                at(0).plus(Duration::from_micros(index as u64 * 50_000 + random.u64(..50_000)));
            fields.started_at = Some(fields.timestamp.minus(Duration::from_micros(random.u64(..900_000))));
            fields.duration = Some(Duration::from_nanos(random.u64(..900_000_000)));
            (fields.record_id, fields.log_line) = (RecordId::new(0, index as u64, b""), index as u64);
        }
        assert!(
            tier.push(batch)
                .iter()
                .all(|it| it.fields.record_type != RecordType::Log || it.fields.request.primary)
        );
        assert!((expected / 8 * 7..=expected).contains(&tier.waiting()), "{cluster}: {}", tier.waiting());
    }
    let names = ["one".to_owned(), "two".to_owned()].into();
    tier.flush(Flush::Commit(Some(&names)));
    assert_eq!(
        tier.tracker.fleet().backlogs.named(&names).by_cluster.values().map(|it| it.weight()).sum::<usize>(),
        MAX_HANDED_OVER
    );
    let saved = tier.tracker.save(Keys::Clusters(&names)).unwrap().to_string();
    let packed = zstd::bulk::compress(saved.as_bytes(), 1).unwrap().len();
    assert!(packed < 700_000, "{packed} bytes leave too little of 990 kB for the rest");
}
