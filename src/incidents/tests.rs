//! Properties of the tracker, on recorded clusters.

use std::io::Read;
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

use super::IncidentTracker;
use crate::LogReader;
use crate::record::{Batch, Origin, Record, RecordType, Timestamp};
use crate::record::{Reached, Watermark};

/// The members' logs of each recording.
static RECORDINGS: LazyLock<Vec<Vec<String>>> = LazyLock::new(|| {
    let names = [
        "followers_killed",
        "follower_cut",
        "rolling_restart",
        "member_replaced",
        "quota",
        "denied_writes",
        "mild_disk",
    ];
    let log = |name: &str, member: u32| {
        let path = format!("{}/tests/fixtures/lab/{name}/m{member}.log.gz", env!("CARGO_MANIFEST_DIR"));
        let mut log = String::new();
        flate2::read::GzDecoder::new(std::fs::File::open(path).ok()?).read_to_string(&mut log).unwrap();
        Some(log)
    };
    names.iter().map(|name| (1..).map_while(|member| log(name, member)).collect()).collect()
});

fn parse(logs: &[String]) -> Vec<Batch> {
    logs.iter().enumerate().map(|(member, log)| LogReader::new(&format!("m{member}")).read(log)).collect()
}

/// Each record as its member and position, merged by time with each log in its own order.
fn merged(members: &[Batch]) -> Vec<(usize, usize)> {
    let mut next = vec![0; members.len()];
    let take = || {
        let unfinished = (0..members.len()).filter(|&member| next[member] < members[member].len());
        let member = unfinished.min_by_key(|&member| members[member].record(next[member]).timestamp())?;
        next[member] += 1;
        Some((member, next[member] - 1))
    };
    std::iter::from_fn(take).collect()
}

/// All that the tracker adds to the records. `between` is called after each batch.
fn track<'a>(
    members: &[Batch],
    batches: impl Iterator<Item = &'a [(usize, usize)]>,
    mut between: impl FnMut(&mut IncidentTracker),
) -> Vec<String> {
    let (mut tracker, mut added) = (IncidentTracker::default(), Vec::new());
    let mut note = |batch: &Batch| {
        let names =
            ["record_id", "timestamp", "request_id", "request_primary", "incident_id", "incident_severity"];
        added.extend(batch.iter().map(|record| {
            let incident = record.fields.incident.map(|object| record.escaped(object));
            assert_eq!(incident.is_some(), record.fields.record_type == RecordType::Incident);
            format!("{:?} {incident:?}", names.map(|name| record.get(name).map(|value| value.to_string())))
        }));
    };
    for records in batches {
        let mut batch = Batch::default();
        records.iter().for_each(|&(member, index)| batch.copy_from(&members[member], index..index + 1));
        tracker.read(&mut batch);
        note(&batch);
        between(&mut tracker);
    }
    note(&tracker.finish());
    added
}

/// A tick of a run that others send their logs to.
fn at(now: Timestamp) -> Watermark {
    Watermark { now, reached: Reached::Unknown }
}

fn save_and_restore(tracker: &mut IncidentTracker) {
    let text = serde_json::to_string(tracker.fleet()).unwrap();
    *tracker = IncidentTracker::default();
    tracker.load_fleet(serde_json::from_str(&text).unwrap());
}

#[test]
fn the_state_can_be_restored_after_every_line() {
    let members = parse(&RECORDINGS[1]);
    let order = merged(&members);
    let unbroken = track(&members, order.chunks(order.len()), |_| {});
    assert!(unbroken.len() > order.len());
    assert_eq!(track(&members, order.chunks(1), save_and_restore), unbroken);
}

/// A slow sync of the one member of a cluster.
fn slow_sync(cluster: &str, second: u32) -> Batch {
    let line =
        format!("2021-05-14 16:47:{second:02}.070062 W | wal: sync duration of 2s, expected less than 1s\n");
    let mut batch = LogReader::new("etcd.log").read(line);
    let origin = Origin { cluster_name: Some(cluster.to_owned()), ..Origin::clone(batch.record(0).origin) };
    batch.set_origin(0, &origin.into());
    batch
}

fn incident_of(tracker: &mut IncidentTracker, mut batch: Batch) -> (String, usize) {
    tracker.read(&mut batch);
    (batch.record(0).get("incident_id").unwrap().to_string(), batch.len() - 1)
}

#[test]
fn a_cluster_goes_on_in_another_tracker_and_is_forgotten_in_the_first() {
    let (mut first, mut second) = (IncidentTracker::default(), IncidentTracker::default());
    let [_, (id, _)] = ["stays", "moves"].map(|cluster| incident_of(&mut first, slow_sync(cluster, 1)));
    incident_of(&mut second, slow_sync("moves", 0));
    let names = ["moves".to_owned()].into();
    let share = serde_json::to_string(&first.fleet().named(&names)).unwrap();
    first.remove_clusters(&names);
    second.load_fleet(serde_json::from_str(&share).unwrap());

    assert_eq!(incident_of(&mut second, slow_sync("moves", 2)), (id, 0));
    let open = |tracker: &mut IncidentTracker| {
        Vec::from_iter(tracker.finish().iter().map(|event| event.get("cluster_name").unwrap().to_string()))
    };
    assert_eq!([open(&mut first), open(&mut second)], [["stays"], ["moves"]]);
}

#[test]
fn a_senders_silence_closes_slowness_by_the_wall_clock_and_then_evicts() {
    let evict_after = crate::options::Period(std::time::Duration::from_secs(400));
    let mut tracker = IncidentTracker::new(super::Thresholds { evict_after, ..Default::default() });
    incident_of(&mut tracker, slow_sync("a", 1));
    let closed_at = (1..).find(|_| !tracker.pass_second(at(Timestamp::now())).is_empty());
    assert_eq!(closed_at, Some(306), "`quiet_after`, and the time that a sender may be late");
    assert_eq!(tracker.fleet().stream_count(), 1);
    (0..95).for_each(|_| drop(tracker.pass_second(at(Timestamp::now()))));
    assert_eq!((tracker.fleet().stream_count(), tracker.fleet().clusters.len()), (0, 0));
}

#[test]
fn a_current_outage_is_said_to_be_settling_once_it_has_a_leader_again() {
    let said = |second: u32, message: &str| {
        format!(
            "{{\"level\":\"info\",\"ts\":\"2026-01-01T00:00:{second:02}.5Z\",\"logger\":\"raft\",\"msg\":\"{message}\"}}\n"
        )
    };
    let (mut reader, mut tracker) = (LogReader::new("etcd.log"), IncidentTracker::default());
    let mut settling_after = |lines: String, seconds: u64| {
        let mut batch = reader.read(lines);
        tracker.read(&mut batch);
        let start = batch.record(0).timestamp();
        let events = (1..=seconds)
            .map(|second| tracker.pass_second(at(start.plus(std::time::Duration::from_secs(second)))));
        events.filter(|events| events.iter().any(|event| event.get("incident.settling").is_some())).count()
    };
    let lost = said(0, "raft.node: a1 lost leader b2 at term 2")
        + &said(4, "a1 is starting a new election at term 2");
    assert_eq!(settling_after(lost, 15), 0);
    assert_eq!(settling_after(said(16, "raft.node: a1 elected leader b2 at term 3"), 15), 1);
}

#[test]
fn one_cluster_too_many_evicts_those_that_were_silent_longest() {
    let (mut tracker, mut evicted) = (IncidentTracker::default(), Vec::new());
    for number in 0..=super::fleet::MAX_CLUSTERS + 1 {
        let mut batch = slow_sync(&number.to_string(), u32::from(number != 7));
        tracker.read(&mut batch);
        let is_evicted = |record: &Record<'_>| record.event_name() == "incident.closed";
        evicted.extend(
            batch.iter().filter(is_evicted).map(|event| event.get("cluster_name").unwrap().to_string()),
        );
    }
    assert!(evicted.contains(&"7".to_owned()));
    assert_eq!(evicted.len() + tracker.fleet().clusters.len(), super::fleet::MAX_CLUSTERS + 2);
}

proptest! {
    #![proptest_config(Config { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn batch_sizes_change_nothing(recording: Index, size in 1..100usize) {
        let members = parse(&RECORDINGS[recording.index(RECORDINGS.len())]);
        let order = merged(&members);
        prop_assert_eq!(track(&members, order.chunks(size), |_| {}), track(&members, order.chunks(order.len()), |_| {}));
    }

    #[test]
    fn saving_and_restoring_changes_nothing(recording: Index, size in 20..200usize) {
        let members = parse(&RECORDINGS[recording.index(RECORDINGS.len())]);
        let order = merged(&members);
        prop_assert_eq!(track(&members, order.chunks(size), save_and_restore), track(&members, order.chunks(size), |_| {}));
    }

    #[test]
    fn shuffled_and_mutated_records_all_pass(
        recordings: (Index, Index),
        digits in prop::collection::vec((any::<Index>(), b'0'..=b'9'), 0..400),
        swaps in prop::collection::vec(any::<(Index, Index)>(), 0..600),
    ) {
        // Other digits make other times, terms, durations and member ids.
        let mutated = |log: &String| {
            let mut log = log.clone().into_bytes();
            let places: Vec<usize> = (0..log.len()).filter(|&at| log[at].is_ascii_digit()).collect();
            digits.iter().for_each(|(place, digit)| log[*place.get(&places)] = *digit);
            String::from_utf8(log).unwrap()
        };
        let logs = [recordings.0, recordings.1].into_iter().flat_map(|pick| &RECORDINGS[pick.index(RECORDINGS.len())]);
        let members = parse(&logs.map(mutated).collect::<Vec<_>>());
        let mut order = merged(&members);
        let count = order.len();
        swaps.iter().for_each(|(first, second)| order.swap(first.index(count), second.index(count)));
        let added = track(&members, order.chunks(300), save_and_restore);
        prop_assert_eq!(added.iter().filter(|record| record.ends_with(" None")).count(), count);
    }
}

#[test]
fn a_live_run_repeats_an_open_incident_each_hour_and_a_minute_after_a_restart() {
    let line = r#"{"level":"warn","ts":"2026-01-05T10:00:05.000Z","msg":"alarm raised","alarm":"NOSPACE"}"#;
    let (mut tracker, mut batch) = (IncidentTracker::default(), LogReader::new("etcd.log").read(line));
    tracker.read(&mut batch);
    let (opened, mut ids) = (batch.record(1), std::collections::BTreeSet::new());
    let mut reminded_at = Vec::new();
    for second in 1..9000 {
        if second == 8001 {
            save_and_restore(&mut tracker);
        }
        for event in
            tracker.pass_second(at(opened.timestamp().plus(std::time::Duration::from_secs(second)))).iter()
        {
            assert_eq!(event.fields.event_name, "incident.ongoing");
            assert_eq!(event.fields.incident_stamp.unwrap().id, opened.fields.incident_stamp.unwrap().id);
            assert!(ids.insert(event.fields.record_id), "`dedupe` would drop it");
            reminded_at.push(second);
        }
    }
    assert_eq!(reminded_at, [3600, 7200, 8060]);
}
