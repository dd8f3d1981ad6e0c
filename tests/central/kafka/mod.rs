//! The Kafka source, against librdkafka's mock cluster and the broker of `tests/services/kafka.sh`.

mod first_format;
mod group;
mod real;

use std::collections::{BTreeMap, BTreeSet};

use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rustix::process::Signal;
use serde_json::json;

use crate::binary::{dead_address, etcdship, repository, wait_until};
use group::{Group, Outage, line, stop};

fn mock(topics: &[&str]) -> (Group, MockCluster<'static, DefaultProducerContext>) {
    let cluster = MockCluster::new(1).unwrap();
    topics.iter().for_each(|topic| cluster.create_topic(topic, 2, 1).unwrap());
    (Group::new(cluster.bootstrap_servers(), "logs".into(), 2), cluster)
}

#[test]
fn keys_and_headers_name_clusters_and_streams_and_a_stop_commits() {
    let (group, _cluster) = mock(&["logs", "logs-state"]);
    group.send("eu", &[], &line("keyed"));
    group.send("eu", &[("cluster_name", "us"), ("stream", "m1")], &line("headed"));
    group.send("", &[], &line("bare"));
    let instance = group.start("a", json!({}));
    wait_until(|| group.logs().len() == 3);
    stop(instance).exits(0);
    let logs = group.logs();
    let named = |message: &str| logs.iter().find(|record| record["message"] == message).unwrap();
    let names = |message| (named(message)["cluster_name"].as_str(), named(message)["log_stream"].as_str());
    assert_eq!(names("keyed"), (Some("eu"), Some("logs/eu")));
    assert_eq!(names("headed"), (Some("us"), Some("m1")));
    assert_eq!(names("bare").0, None);
    assert_eq!(group.committed(), 3);
}

#[test]
fn raw_lines_that_nothing_tells_apart_never_get_another_members_identity() {
    let ((group, _cluster), outage) = (mock(&["logs", "logs-state"]), Outage::recorded());
    group.send_lines("told", &outage.lines);
    let bare = Vec::from_iter(outage.lines.iter().map(|(_, line)| line.as_str()));
    group.send("untold", &[], &bare.join("\n"));
    // Beside a cluster's name in a header, the key is a member's.
    group.send("m1", &[("cluster_name", "keyed")], &line("a1 became follower at term 2"));
    group.send("m1", &[("cluster_name", "keyed")], &line("hello"));
    let instance = group.start("a", json!({}));
    wait_until(|| group.committed() == outage.lines.len() + 3);
    stop(instance).exits(0).says("nothing says which member the lines of logs/untold are from");
    let logs = group.logs();
    let [told, untold, keyed] = ["told", "untold", "keyed"]
        .map(|name| Vec::from_iter(logs.iter().filter(|log| log["cluster_name"] == name)));
    assert_eq!((untold.len(), &keyed[1]["member_id"]), (told.len(), &json!("a1")));
    let names = BTreeMap::from_iter(
        told.iter().map(|log| (log["log_stream"].as_str(), [&log["member_id"], &log["member_name"]])),
    );
    for (told, untold) in told.iter().zip(&untold) {
        for (claimed, truth) in [&untold["member_id"], &untold["member_name"]]
            .into_iter()
            .zip(names[&told["log_stream"].as_str()])
        {
            assert!(claimed.is_null() || claimed == truth, "{untold} is not of {truth}");
        }
    }
    let claimed = BTreeSet::from_iter(untold.iter().filter_map(|log| log["member_name"].as_str()));
    assert_eq!(claimed.len(), 3);
}

#[test]
fn raw_lines_that_nothing_tells_apart_still_show_trouble_and_invent_none() {
    let (group, _cluster) = mock(&["logs", "logs-state"]);
    let troubled = ["clock_ahead", "damaged_wal", "followers_killed", "quota"];
    let names = [&troubled[..], &["healthy", "member_replaced", "rolling_restart"]].concat();
    for name in &names {
        let folder = repository(&format!("tests/fixtures/lab/{name}/*.log.gz"));
        let merged = etcdship(&[&folder, "--format", "raw"]).run();
        group.send(name, &[], &merged.exits(0).stdout);
    }
    // Without a state to hand over, a stop judges all that waits for a member.
    let instance = group.start("a", json!({"state_topic": ""}));
    wait_until(|| group.committed() == names.len());
    stop(instance).exits(0);
    let records = group.records();
    let events = records.iter().filter(|record| record["record_type"] == "incident");
    let last = BTreeMap::from_iter(events.map(|event| (event["incident_id"].as_str(), event)));
    let serious = last.values().filter(|event| event["incident_severity"] != "info");
    assert_eq!(
        BTreeSet::from_iter(serious.filter_map(|event| event["cluster_name"].as_str())),
        troubled.into()
    );
}

#[test]
fn an_open_incident_survives_a_kill() {
    let ((group, _cluster), outage) = (mock(&["logs", "logs-state"]), Outage::recorded());
    let sent = group.send_lines("eu", outage.before());
    let first = group.start("a", json!({}));
    wait_until(|| group.committed() == sent);
    first.signal(Signal::KILL);
    let sent = sent + group.send_lines("eu", outage.after());
    let second = group.start("b", json!({}));
    wait_until(|| group.committed() == sent);
    stop(second).exits(0).says("1 with saved state");
    assert_eq!(group.logs().len(), sent);
    outage.assert_reported("eu", &group.records());
}

#[test]
fn nothing_is_committed_that_a_sink_has_not_taken() {
    let ((group, _cluster), (address, _held)) = (mock(&["logs", "logs-state"]), dead_address());
    group.send("eu", &[], &line("held"));
    let mut pipeline = group.pipeline("a", json!({}));
    pipeline["sinks"]["dead"] =
        json!({"type": "http", "inputs": ["tagged"], "uri": format!("http://{address}")});
    let instance = etcdship(&["run", "p.yaml"]).file("p.yaml", pipeline.to_string()).start();
    wait_until(|| group.logs().len() == 1);
    instance.signal(Signal::TERM);
    wait_until(|| instance.stderr().contains("what was not delivered will be read again"));
    assert_eq!(group.committed(), 0);
}

#[test]
fn records_flow_without_a_state_topic() {
    let (group, cluster) = mock(&["logs", "logs-state"]);
    let denied = rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
    cluster.topic_error("logs-state", denied).unwrap();
    group.send("eu", &[], &line("one"));
    let instance = group.start("a", json!({}));
    wait_until(|| group.committed() == 1);
    stop(instance).exits(0).says("logs-state cannot be created").says("cannot be saved");
    assert_eq!(group.logs().len(), 1);
}

#[test]
fn a_broker_that_is_down_is_named_and_waited_for() {
    let (group, cluster) = mock(&["logs", "logs-state"]);
    group.send("eu", &[], &line("one"));
    cluster.broker_down(1).unwrap();
    let instance = group.start("a", json!({}));
    wait_until(|| instance.stderr().contains("trying again"));
    cluster.broker_up(1).unwrap();
    wait_until(|| group.logs().len() == 1);
    stop(instance).exits(0).says(&cluster.bootstrap_servers());
}

#[test]
fn faulty_options_are_named() {
    let (group, _cluster) = mock(&[]);
    for (options, words) in [
        (json!({"topics": []}), "at least one topic"),
        (json!({"topics": ["a b"]}), "a topic is 1 to 249"),
        (json!({"state_topic": "logs"}), "must not be one of"),
        (json!({"librdkafka_options": {"enable.auto.commit": "true"}}), "sets this itself"),
    ] {
        let pipeline = group.pipeline("a", options).to_string();
        etcdship(&["validate", "p.yaml"]).file("p.yaml", pipeline).run().exits(2).says(words);
    }
}

#[test]
fn reading_goes_on_after_a_renewal_with_nothing_twice() {
    let ((group, _cluster), folder) = (mock(&["logs", "logs-state"]), tempfile::TempDir::new().unwrap());
    let renew = || crate::certificates::Certified::authority("ours").save(&folder, "ca.crt");
    // The mock speaks no TLS, but the file is watched all the same.
    let options =
        json!({"ssl.ca.location": renew(), "session.timeout.ms": "6000", "heartbeat.interval.ms": "500"});
    group.send("eu", &[], &line("before"));
    let instance = group.start("a", json!({"librdkafka_options": options}));
    wait_until(|| group.logs().len() == 1);
    renew();
    wait_until(|| instance.stderr().contains("gave up"));
    group.send("eu", &[], &line("after"));
    wait_until(|| group.committed() == 2);
    stop(instance).exits(0).says("1 with saved state");
    assert_eq!(group.logs().len(), 2);
}
