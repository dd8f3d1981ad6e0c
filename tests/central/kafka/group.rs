//! A topic, the instances that share it, and an outage to send through it.

use std::collections::BTreeSet;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, TopicPartitionList};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::binary::{Outcome, PATIENCE, Running, etcdship, repository};

/// The group has the topic's name.
pub struct Group {
    pub topic: String,
    pub config: ClientConfig,
    /// Has the group's id, without being a member.
    pub onlooker: BaseConsumer,
    partitions: i32,
    producer: BaseProducer,
    outputs: TempDir,
}

pub fn line(message: &str) -> String {
    json!({"level": "info", "ts": "2026-01-05T10:00:00.000Z", "msg": message}).to_string()
}

pub fn stop(instance: Running) -> Outcome {
    instance.signal(Signal::TERM);
    instance.finish()
}

impl Group {
    pub fn new(servers: String, topic: String, partitions: i32) -> Self {
        let config = ClientConfig::new().set("bootstrap.servers", servers).clone();
        let producer = config.clone().set("enable.idempotence", "true").create().unwrap();
        let onlooker = config.clone().set("group.id", &topic).create().unwrap();
        Self { topic, config, onlooker, partitions, producer, outputs: TempDir::new().unwrap() }
    }

    pub fn pipeline(&self, name: &str, mut source: Value) -> Value {
        let usual = json!({
            "type": "kafka",
            "bootstrap_servers": self.config.get("bootstrap.servers"),
            "topics": [self.topic],
            "group_id": self.topic,
            "state_topic": format!("{}-state", self.topic),
            "librdkafka_options": {"session.timeout.ms": "6000", "heartbeat.interval.ms": "500"},
        });
        for (key, value) in usual.as_object().unwrap() {
            source.as_object_mut().unwrap().entry(key).or_insert(value.clone());
        }
        json!({
            "sources": {"topic": source},
            "transforms": {
                "parsed": {"type": "parse_etcd", "inputs": ["topic"]},
                "tagged": {"type": "incidents", "inputs": ["parsed"]},
            },
            "sinks": {"out": {"type": "file", "inputs": ["tagged"], "path": self.outputs.path().join(name)}},
        })
    }

    pub fn start(&self, name: &str, source: Value) -> Running {
        etcdship(&["run", "p.yaml"]).file("p.yaml", self.pipeline(name, source).to_string()).start()
    }

    fn offer(&self, key: &str, headers: &[(&str, &str)], body: &str) {
        let add =
            |all: OwnedHeaders, &(key, value): &(&str, &str)| all.insert(Header { key, value: Some(value) });
        let headers = headers.iter().fold(OwnedHeaders::new(), add);
        self.producer.send(BaseRecord::to(&self.topic).key(key).payload(body).headers(headers)).unwrap();
    }

    pub fn send(&self, key: &str, headers: &[(&str, &str)], body: &str) {
        self.offer(key, headers, body);
        self.flush();
    }

    /// Returns how many there are.
    pub fn send_lines(&self, cluster: &str, lines: &[(&str, String)]) -> usize {
        lines.iter().for_each(|(member, line)| self.offer(cluster, &[("stream", member)], line));
        self.flush();
        lines.len()
    }

    fn flush(&self) {
        crate::binary::wait_until(|| {
            self.producer.poll(Duration::from_millis(1));
            self.producer.in_flight_count() == 0 || self.producer.flush(Duration::from_millis(1)).is_ok()
        });
    }

    pub fn all_partitions(&self) -> TopicPartitionList {
        let mut all = TopicPartitionList::new();
        all.add_partition_range(&self.topic, 0, self.partitions - 1);
        all
    }

    /// How many messages lie before the group's offsets.
    pub fn committed(&self) -> usize {
        let offsets = self.onlooker.committed_offsets(self.all_partitions(), PATIENCE).unwrap();
        offsets.elements().iter().map(|entry| entry.offset().to_raw().unwrap().max(0) as usize).sum()
    }

    /// What all instances have written, but for a line that one is still writing or was killed in.
    pub fn records(&self) -> Vec<Value> {
        let mut records = Vec::new();
        for file in std::fs::read_dir(self.outputs.path()).unwrap() {
            let bytes = std::fs::read(file.unwrap().path()).unwrap();
            let lines = bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
            records.extend(lines.map(|line| serde_json::from_slice::<Value>(line).unwrap()));
        }
        records
    }

    pub fn logs(&self) -> Vec<Value> {
        self.records().into_iter().filter(|record| record["record_type"] == "log").collect()
    }
}

/// Three members' lines in the order of time, and what `report` finds in them.
pub struct Outage {
    pub lines: Vec<(&'static str, String)>,
    /// The first line of the outage's second half.
    middle: usize,
    incident: Value,
}

impl Outage {
    pub fn recorded() -> Self {
        let members = ["m1", "m2", "m3"];
        let paths =
            members.map(|member| repository(&format!("tests/fixtures/lab/followers_killed/{member}.log.gz")));
        let report = etcdship(&["report", "--format", "json", &paths[0], &paths[1], &paths[2]]).run();
        let incident = serde_json::from_str::<Value>(&report.exits(0).stdout).unwrap()["incidents"][0].take();
        let time = |value: &Value| value.as_str()?.parse::<jiff::Timestamp>().ok();
        let mut lines = Vec::new();
        for (member, path) in members.into_iter().zip(paths) {
            let text =
                std::io::read_to_string(flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap()));
            let mut last = jiff::Timestamp::MIN;
            for line in text.unwrap().lines() {
                let own = serde_json::from_str::<Value>(line).ok().and_then(|line| time(&line["ts"]));
                last = last.max(own.unwrap_or(last));
                lines.push((last, member, line.to_owned()));
            }
        }
        lines.sort_by_key(|(time, ..)| *time);
        // The recording ends at the recovery, and an incident closes only once that has lasted.
        for _ in 0..6 {
            let later = lines[lines.len() - 1].0 + Duration::from_secs(20);
            let calm = json!({"level": "info", "ts": later, "msg": "nothing to tell"});
            lines.extend(members.map(|member| (later, member, calm.to_string())));
        }
        let [start, end] = ["started_at", "ended_at"].map(|key| time(&incident[key]).unwrap());
        let middle = lines.partition_point(|(time, ..)| *time < start + end.duration_since(start) / 2);
        Self { lines: lines.into_iter().map(|(_, member, line)| (member, line)).collect(), middle, incident }
    }

    pub fn before(&self) -> &[(&str, String)] {
        &self.lines[..self.middle]
    }

    pub fn after(&self) -> &[(&str, String)] {
        &self.lines[self.middle..]
    }

    /// It has one id, and is closed with the account that `report` gives, which names the members.
    #[track_caller]
    pub fn assert_reported(&self, cluster: &str, records: &[Value]) {
        let events =
            records.iter().filter(|it| it["record_type"] == "incident" && it["cluster_name"] == cluster);
        let events: Vec<_> = events.map(|event| &event["incident"]).collect();
        let story: Vec<_> =
            events.iter().map(|it| format!("{} {} {}", it["id"], it["status"], it["summary"])).collect();
        let ids: BTreeSet<_> = events.iter().map(|event| event["id"].as_str()).collect();
        assert_eq!(ids.len(), 1, "{cluster}: {story:#?}");
        let summary = self.incident["summary"].as_str().unwrap().replace("The cluster", cluster);
        let is_whole = |event: &&Value| {
            ["status", "kind", "scope", "cause", "started_at"]
                .iter()
                .all(|&key| event[key] == self.incident[key])
                && event["summary"] == summary
        };
        assert!(events.iter().any(is_whole), "{cluster}: {story:#?}\nnot {summary}");
    }
}
