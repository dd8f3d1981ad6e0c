//! What only a real broker shows: rebalances, the making of topics, and logins.

use std::collections::BTreeSet;

use rdkafka::Offset;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rustix::process::Signal;
use serde_json::json;

use super::group::{Group, Outage, line, stop};
use crate::binary::{PATIENCE, Running, etcdship, wait_until};
use crate::order::{Recording, assert_same, final_incidents};

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; see tests/services/kafka.sh"))
}

fn without_topic(partitions: i32) -> Group {
    Group::new(variable("KAFKA_BOOTSTRAP"), format!("test-{}", fastrand::u64(..)), partitions)
}

#[tokio::main(flavor = "current_thread")]
async fn create_topic(group: &Group) {
    let admin: AdminClient<_> = group.config.create().unwrap();
    let new = NewTopic::new(&group.topic, group.all_partitions().count() as i32, TopicReplication::Fixed(1));
    admin.create_topics([&new], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
}

fn with_topic(partitions: i32) -> Group {
    let group = without_topic(partitions);
    create_topic(&group);
    group
}

fn wait_for(instance: &Running, words: &str) {
    wait_until(|| instance.stderr().contains(words));
}

#[test]
#[ignore = "needs KAFKA_BOOTSTRAP"]
fn a_hundred_outages_are_reported_while_one_instance_is_killed_and_another_joins() {
    let (group, outage) = (with_topic(12), Outage::recorded());
    let clusters: Vec<String> = (0..100).map(|number| format!("cluster-{number}")).collect();
    let [a, b, c] = ["a", "b", "c"].map(|name| group.start(name, json!({})));
    [&a, &b, &c].into_iter().for_each(|instance| wait_for(instance, "took over"));
    // The kill comes in the middle of every outage, with some of them committed and some not.
    let mut sent = 0;
    for (number, cluster) in clusters.iter().enumerate() {
        sent += group.send_lines(cluster, outage.before());
        if number == 60 {
            wait_until(|| group.committed() == sent);
        }
    }
    b.signal(Signal::KILL);
    clusters[..30].iter().for_each(|cluster| sent += group.send_lines(cluster, outage.after()));
    wait_until(|| group.committed() == sent);
    let d = group.start("d", json!({}));
    clusters[30..70].iter().for_each(|cluster| sent += group.send_lines(cluster, outage.after()));
    wait_for(&d, "took over");
    clusters[70..].iter().for_each(|cluster| sent += group.send_lines(cluster, outage.after()));
    wait_until(|| group.committed() == sent);
    for instance in [a, c, d] {
        eprintln!("{}", stop(instance).exits(0).hides("cannot be").stderr);
    }
    let records = group.records();
    let logs: Vec<_> = records.iter().filter(|record| record["record_type"] == "log").collect();
    let ids: BTreeSet<_> = logs.iter().map(|record| record["record_id"].as_str()).collect();
    eprintln!("{sent} lines, {} duplicates", logs.len() - ids.len());
    assert_eq!((ids.len(), sent), (sent, clusters.len() * outage.lines.len()));
    clusters.iter().for_each(|cluster| outage.assert_reported(cluster, &records));
}

#[test]
#[ignore = "needs KAFKA_BOOTSTRAP"]
fn a_backlog_in_any_interleaving_gives_the_incidents_of_the_report() {
    let (group, mut random) = (with_topic(2), fastrand::Rng::with_seed(1));
    let recordings = ["followers_killed", "leader_cut", "rolling_restart", "member_replaced", "mild_disk"]
        .map(|name| Recording::named(name).with_calm_end());
    let backlogs = recordings.each_ref().map(|recording| {
        let pieces = recording.interleaved(&mut random).into_iter();
        Vec::from_iter(
            pieces.flat_map(|(member, lines)| lines.iter().map(move |line| (member, line.clone()))),
        )
    });
    // Another instance reads the second half, and finds what waited in the state topic.
    let (mut sent, mut records) = (0, Vec::new());
    for (half, name) in ["a", "b"].into_iter().enumerate() {
        for (recording, lines) in recordings.iter().zip(&backlogs) {
            sent +=
                group.send_lines(&recording.name, lines.chunks(lines.len().div_ceil(2)).nth(half).unwrap());
        }
        let instance = group.start(name, json!({}));
        wait_until(|| group.committed() == sent);
        stop(instance).exits(0).hides("cannot be");
        let new = Vec::from_iter(
            group
                .records()
                .into_iter()
                .filter(|record| record["record_type"] == "incident" && !records.contains(record)),
        );
        records.extend(new);
    }
    for recording in &recordings {
        assert_same(&final_incidents(&records, &recording.name), &recording.incidents(), &recording.name);
    }
}

#[test]
#[ignore = "needs KAFKA_BOOTSTRAP"]
fn a_missing_topic_is_waited_for_and_moved_offsets_win() {
    let group = without_topic(1);
    let first = group.start("a", json!({}));
    wait_for(&first, "create the topic");
    create_topic(&group);
    ["one", "two"].iter().for_each(|message| group.send("eu", &[], &line(message)));
    wait_until(|| group.committed() == 2);
    stop(first).exits(0);
    let mut rewound = group.all_partitions();
    rewound.set_all_offsets(Offset::Offset(1)).unwrap();
    group.onlooker.commit(&rewound, CommitMode::Sync).unwrap();
    let second = group.start("b", json!({}));
    wait_until(|| group.committed() == 2);
    stop(second).exits(0).says("0 with saved state");
    let logs = group.logs();
    let twice: Vec<_> = logs.iter().filter(|record| record["message"] == "two").collect();
    assert_eq!((logs.len(), &twice[0]["record_id"]), (3, &twice[1]["record_id"]));
}

#[test]
#[ignore = "needs KAFKA_BOOTSTRAP"]
fn a_stalled_sink_costs_neither_records_nor_the_place_in_the_group() {
    let (group, padding) = (with_topic(2), "x".repeat(20_000));
    let lines: Vec<_> = (0..2000).map(|number| ("m1", line(&format!("{number} {padding}")))).collect();
    let sent = group.send_lines("eu", &lines);
    let limits = json!({"session.timeout.ms": "6000", "max.poll.interval.ms": "6000"});
    let mut pipeline = group.pipeline("a", json!({"librdkafka_options": limits}));
    pipeline["sinks"]["out"] = json!({"type": "stdout", "inputs": ["tagged"]});
    let mut instance = etcdship(&["run", "p.yaml"]).file("p.yaml", pipeline.to_string()).start();
    wait_for(&instance, "took over");
    // Nobody reads its output, for longer than the group allows between polls.
    std::thread::sleep(std::time::Duration::from_secs(9));
    assert_eq!(group.committed(), 0);
    let mut next = instance.lines();
    (0..sent).for_each(|number| assert!(next().unwrap().contains(&format!("\"{number} x"))));
    wait_until(|| group.committed() == sent);
    stop(instance).exits(0).hides("lost");
}

#[test]
#[ignore = "needs the broker of tests/services/kafka.sh"]
fn sasl_needs_the_right_password_and_latest_skips_the_backlog() {
    let group = with_topic(1);
    group.send("eu", &[], &line("old"));
    let start_with = |password: &str| {
        let sasl =
            json!({"mechanism": "SCRAM-SHA-512", "username": variable("KAFKA_USER"), "password": password});
        let servers = variable("KAFKA_SASL_BOOTSTRAP");
        group.start("a", json!({"bootstrap_servers": servers, "sasl": sasl, "auto_offset_reset": "latest"}))
    };
    let refused = start_with("hunter2");
    wait_for(&refused, "Authentication failed");
    stop(refused).hides("hunter2");
    let instance = start_with(&variable("KAFKA_PASSWORD"));
    wait_until(|| group.committed() == 1);
    group.send("eu", &[], &line("new"));
    wait_until(|| group.committed() == 2);
    stop(instance).exits(0).hides("cannot be");
    assert_eq!(group.logs().iter().map(|record| &record["message"]).collect::<Vec<_>>(), ["new"]);
}

/// Moves the start of the log, as retention does.
#[tokio::main(flavor = "current_thread")]
async fn delete_before(group: &Group, offset: i64) {
    let (admin, mut starts) = (group.config.create::<AdminClient<_>>().unwrap(), group.all_partitions());
    starts.set_all_offsets(Offset::Offset(offset)).unwrap();
    admin.delete_records(&starts, &AdminOptions::new()).await.unwrap();
}

fn lost(group: &Group) -> Vec<u64> {
    group.records().iter().filter_map(|record| record["lost_records"].as_u64()).collect()
}

#[test]
#[ignore = "needs KAFKA_BOOTSTRAP"]
fn what_retention_took_is_a_gap_and_the_rest_is_read_even_under_latest() {
    for (start, reset) in [(20, "latest"), (30, "earliest")] {
        let group = with_topic(1);
        group.send_lines("eu", &Vec::from_iter((0..30).map(|number| ("m1", line(&number.to_string())))));
        let mut committed = group.all_partitions();
        committed.set_all_offsets(Offset::Offset(10)).unwrap();
        group.onlooker.commit(&committed, CommitMode::Sync).unwrap();
        delete_before(&group, start);
        let instance = group.start("a", json!({"auto_offset_reset": reset}));
        wait_until(|| group.committed() == 30);
        stop(instance).exits(1).says(&format!("offsets 10 to {}", start - 1));
        assert_eq!((lost(&group), group.logs().len()), (vec![start as u64 - 10], 30 - start as usize));
    }
}

#[test]
#[ignore = "needs KAFKA_BOOTSTRAP"]
fn retention_that_overtakes_a_running_instance_is_a_gap() {
    let group = with_topic(1);
    group.send("eu", &[], &line("first"));
    let instance = group.start(
        "a",
        json!({"auto_offset_reset": "earliest", "librdkafka_options": {"fetch.wait.max.ms": "10"}}),
    );
    wait_until(|| group.committed() == 1);
    instance.signal(Signal::STOP);
    // The fetch that is under way must be answered first, or it brings the messages.
    std::thread::sleep(std::time::Duration::from_millis(500));
    ["a", "b", "last"].iter().for_each(|message| group.send("eu", &[], &line(message)));
    delete_before(&group, 3);
    instance.signal(Signal::CONT);
    wait_until(|| group.committed() == 4);
    stop(instance).exits(1);
    assert_eq!((lost(&group), group.logs().len()), (vec![2], 2));
}

#[test]
#[ignore = "needs KAFKA_BOOTSTRAP"]
fn transactions_leave_neither_a_gap_nor_lag() {
    let group = with_topic(1);
    let producer: BaseProducer = group.config.clone().set("transactional.id", &group.topic).create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    for _ in 0..2 {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::to(&group.topic).key("eu").payload(&line("hello"))).unwrap();
        producer.commit_transaction(PATIENCE).unwrap();
    }
    let instance = group.start("a", json!({}));
    // Each transaction's marker takes an offset.
    wait_until(|| group.committed() == 4);
    stop(instance).exits(0);
    assert_eq!((lost(&group), group.logs().len()), (vec![], 2));
}

#[test]
#[ignore = "needs KAFKA_BOOTSTRAP"]
fn a_pattern_that_matches_the_state_topic_does_not_subscribe_to_it() {
    let group = with_topic(1);
    let state = Group::new(variable("KAFKA_BOOTSTRAP"), format!("{}-state", group.topic), 1);
    create_topic(&state);
    group.send("eu", &[], &line("one"));
    let topics = json!([format!("^{}.*", group.topic)]);
    let instance = group.start("a", json!({"topics": topics, "librdkafka_options": {"debug": "consumer"}}));
    wait_until(|| group.committed() == 1);
    stop(instance).exits(0).says("assignment of 1 partition").hides("cannot be");
    let instance = group.start("b", json!({"topics": topics}));
    wait_for(&instance, "1 with saved state");
    let newer = json!({"topics": topics, "librdkafka_options": {"group.protocol": "consumer"}});
    group.start("c", newer).wait().exits(2).says("matches `state_topic`");
}
