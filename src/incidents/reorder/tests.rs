//! When pushed records wait, in seconds of a made-up clock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{MAX_FOR_A_CLUSTER, MAX_HANDED_OVER, MAX_IN_ALL};
use crate::pipeline::{Flush, Keys, State, Transform};
use crate::record::{Batch, Origin, RecordId, RecordType, Timestamp};
use crate::record::{Reached, Watermark};
use crate::{IncidentTracker, LogReader};

const HOUR: i64 = 3600;
const WAIT: i64 = 180;
const CALM: &str = r#""msg":"nothing to tell""#;
const SLOW_SYNC: &str = r#""msg":"slow fdatasync","took":"2.5s""#;
const ALARM: &str = r#""msg":"alarm raised","alarm":"NOSPACE""#;
const DISARM: &str = r#""msg":"alarm disarmed","alarm":"NOSPACE""#;
const LEADER_LOST: &str = r#""logger":"raft","msg":"raft.node: a1 lost leader b2 at term 2""#;
const CAMPAIGN: &str = r#""logger":"raft","msg":"a1 is starting a new election at term 2""#;
const ELECTED: &str = r#""logger":"raft","msg":"raft.node: a1 elected leader b2 at term 3""#;
const YEAR_2099: i64 = 73 * 365 * 24 * HOUR;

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
    /// What each of those said.
    incidents: Vec<serde_json::Value>,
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
            let field = |name: &str| event.get(&format!("incident.{name}")).map(|value| value.to_string());
            let names = ["kind", "severity", "ended_at"];
            self.incidents.push(names.into_iter().map(|name| (name, field(name))).collect());
            let is_settling = event.get("incident.settling").is_some();
            self.events.push((if is_settling { "settling" } else { event.fields.event_name }, self.now));
        }
    }

    fn opened_at(&self) -> Option<i64> {
        self.events.iter().find(|(name, _)| *name == "incident.opened").map(|(_, second)| *second)
    }

    fn count(&self, name: &str) -> usize {
        self.events.iter().filter(|(event, _)| *event == name).count()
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
    for wrong in [YEAR_2099, 2 * HOUR, -1_767_225_599] {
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
fn a_live_outage_waits_seconds_for_members_that_keep_sending_their_backlogs() {
    let mut tier = Tier::with_members();
    tier.post("a", &[(600, CALM), (601, CALM), (HOUR - 1, CALM), (HOUR, LEADER_LOST)]);
    for second in 0..400 {
        let old = if second == 30 || second == 250 { ALARM } else { CALM };
        ["b", "c"].into_iter().for_each(|member| _ = tier.post(member, &[(600 + second, old)]));
        tier.pass(1);
        match second {
            ..100 => _ = tier.post("a", &[(tier.now, CAMPAIGN)]),
            100 => _ = tier.post("a", &[(tier.now, ELECTED)]),
            _ => {}
        }
        if second == 99 {
            assert_eq!(tier.count("settling"), 0);
        }
    }
    let critical = tier.incidents.iter().position(|it| it["severity"] == "critical").unwrap();
    assert_eq!(tier.events[critical].1, HOUR + 10);
    assert_eq!([tier.count("incident.opened"), tier.count("incident.closed")], [1, 1], "{:?}", tier.events);
    assert!(tier.incidents.iter().all(|it| it["kind"] != "no_space"));

    // Once they have caught up, a backlog waits again.
    tier.pass(HOUR);
    tier.post("a", &[(tier.now - 600, SLOW_SYNC), (tier.now - 599, CALM)]);
    assert_eq!(tier.count("incident.opened"), 1);
}

#[test]
fn requests_that_arrive_swapped_are_judged_in_order_while_they_wait() {
    let requests: [&[_]; 3] = [
        &[(590, CALM), (591, CALM)],
        &[(600, LEADER_LOST), (620, CAMPAIGN), (621, ALARM)],
        &[(640, ELECTED), (650, DISARM), (700, CALM), (701, CALM)],
    ];
    let reported = [[0, 1, 2], [0, 2, 1], [2, 1, 0]].map(|order| {
        let mut tier = Tier::with_members();
        order.into_iter().for_each(|request| _ = tier.post("a", requests[request]));
        assert!(tier.tracker.fleet().backlogs.waiting().all(|(_, lines)| lines >= 8));
        tier.pass(WAIT + 10);
        assert_eq!((tier.count("incident.closed"), tier.waiting()), (1, 0), "{order:?}");
        tier.incidents
    });
    assert_eq!([&reported[1], &reported[2]], [&reported[0]; 2]);
}

#[test]
fn an_older_line_does_not_undo_a_disarm() {
    let mut tier = Tier::with_members();
    ["b", "c"].into_iter().for_each(|member| _ = tier.post(member, &[(700, CALM), (701, CALM)]));
    tier.post("a", &[(620, DISARM), (621, CALM)]);
    tier.post("a", &[(600, ALARM), (601, CALM)]);
    tier.pass(WAIT + 10);
    assert_eq!([tier.count("incident.opened"), tier.count("incident.closed")], [1, 1], "{:?}", tier.events);
}

#[test]
fn lines_that_agree_on_a_date_in_the_far_future_do_not_keep_a_later_incident_open() {
    // In a stream that was not live they are taken for a change of the clock, until correct lines follow.
    for before in [HOUR, HOUR - 600] {
        let mut tier = Tier { now: HOUR, ..Tier::default() };
        tier.post("a", &[(before - 1, SLOW_SYNC), (before, CALM)]);
        tier.post("a", &[(YEAR_2099, CALM), (YEAR_2099 + 1, CALM), (YEAR_2099 + 2, CALM)]);
        tier.pass(1);
        assert_eq!(tier.count("incident.closed"), usize::from(before != HOUR));
        tier.pass(400);
        for line in [CALM, CALM, ALARM, DISARM] {
            tier.post("a", &[(tier.now, line)]);
            tier.pass(5);
        }
        tier.pass(100);
        assert_eq!(tier.count("incident.closed"), 2, "{before}: {:?}", tier.events);
        assert!(tier.incidents.last().unwrap()["ended_at"].as_str().unwrap().starts_with("2026"));
    }
}

#[test]
fn a_member_that_comes_after_the_wait_does_not_tell_a_closed_incident_again() {
    let (mut tier, lines) = (Tier::with_members(), [(600, ALARM), (620, DISARM), (621, CALM)]);
    ["a", "b"].into_iter().for_each(|member| _ = tier.post(member, &lines));
    tier.pass(WAIT + 20);
    let reported = tier.events.clone();
    assert_eq!(tier.count("incident.closed"), 1);
    tier.post("c", &lines);
    tier.pass(WAIT + 20);
    assert_eq!(tier.events, reported);

    // What only its own log shows is still told.
    tier.post("c", &[(2000, SLOW_SYNC), (2001, CALM)]);
    tier.pass(WAIT + 20);
    assert_eq!(tier.count("incident.opened"), 2);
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
