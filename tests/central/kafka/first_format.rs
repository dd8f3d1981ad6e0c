//! Every version must resume from the commit and the state in `tests/fixtures/state-v1`.

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::json;

use super::group::{Group, line, stop};
use crate::binary::{PATIENCE, repository, wait_until};

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(repository(&format!("tests/fixtures/state-v1/{name}"))).unwrap()
}

/// A group that has read one message, and left this state where the fixture's commit points.
fn group_with(state: &[u8]) -> (Group, MockCluster<'static, DefaultProducerContext>) {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("logs", 1, 1).unwrap();
    cluster.create_topic("logs-state", 3, 1).unwrap();
    let group = Group::new(cluster.bootstrap_servers(), "logs".into(), 1);
    group.send("eu", &[], &line("read before"));
    let producer: BaseProducer = group.config.create().unwrap();
    for payload in [b"an earlier state", state] {
        producer.send(BaseRecord::to("logs-state").partition(2).key("logs/logs/0").payload(payload)).unwrap();
        producer.flush(PATIENCE).unwrap();
    }
    let mut commit = TopicPartitionList::new();
    let mut entry = commit.add_partition("logs", 0);
    entry.set_offset(Offset::Offset(1)).unwrap();
    entry.set_metadata(String::from_utf8(fixture("kafka/commit-metadata.json")).unwrap());
    group.onlooker.commit(&commit, CommitMode::Sync).unwrap();
    (group, cluster)
}

#[test]
fn a_partition_goes_on_from_its_offset_with_its_members_and_its_incident() {
    let (group, _cluster) = group_with(&fixture("kafka/state"));
    let rest = String::from_utf8(fixture("checkpoint/unread.log")).unwrap();
    group.send("eu", &[("stream", "m2")], &rest);
    let instance = group.start("a", json!({}));
    wait_until(|| group.committed() == 2);
    stop(instance).exits(0).says("1 with saved state").hides("error");

    let (logs, records) = (group.logs(), group.records());
    assert_eq!(logs.len(), rest.lines().count());
    assert_eq!(logs[0]["member_name"], "cp-2");
    let event = records.iter().find(|record| record["record_type"] == "incident").unwrap();
    assert_eq!(event["incident_id"], "caefd926fdb5c3ca5d1bd54b00c75166");
    assert_eq!(event["event_name"], "incident.updated");
}

#[test]
fn a_newer_state_is_refused_and_left_alone() {
    let (group, _cluster) = group_with(&[&[200], &fixture("kafka/state")[1..]].concat());
    group.send("eu", &[], &line("unread"));
    group.start("a", json!({})).wait().exits(1).says("from a newer etcdship");
    assert_eq!((group.committed(), group.logs().len()), (1, 0));
}
