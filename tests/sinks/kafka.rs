//! The Kafka sink, against librdkafka's mock cluster and the broker of `tests/services/kafka.sh`.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{Headers, OwnedMessage};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::{Value, json};

use crate::harness::{
    Outcome, Pipeline, all_but, dead_address, log, log_of, log_with, numbers, ship, wait_until, with,
};

const PARTITIONS: i32 = 7;

struct Topic {
    servers: String,
    name: String,
}

impl Topic {
    fn mock() -> (Self, MockCluster<'static, DefaultProducerContext>) {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("logs", PARTITIONS, 1).unwrap();
        (Self { servers: cluster.bootstrap_servers(), name: "logs".into() }, cluster)
    }

    #[tokio::main(flavor = "current_thread")]
    async fn real(max_message_bytes: &str) -> Self {
        let topic =
            Self { servers: variable("KAFKA_BOOTSTRAP"), name: format!("test-{}", fastrand::u64(..)) };
        let admin: AdminClient<_> = topic.client().create().unwrap();
        let new = NewTopic::new(&topic.name, PARTITIONS, TopicReplication::Fixed(1));
        let new = new.set("max.message.bytes", max_message_bytes);
        admin.create_topics([&new], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        topic
    }

    fn client(&self) -> ClientConfig {
        ClientConfig::new().set("bootstrap.servers", &self.servers).clone()
    }

    fn sink(&self, more: Value) -> Value {
        with(json!({"type": "kafka", "bootstrap_servers": self.servers, "topic": self.name}), more)
    }

    fn ship(&self, log: &str, more: Value) -> Outcome {
        ship(log, self.sink(more))
    }

    fn messages(&self) -> Vec<OwnedMessage> {
        let mut config = self.client();
        config.set("group.id", "test").set("enable.auto.commit", "false").set("enable.partition.eof", "true");
        let consumer: BaseConsumer = config.set("fetch.wait.max.ms", "10").create().unwrap();
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_range(&self.name, 0, PARTITIONS - 1);
        partitions.set_all_offsets(Offset::Beginning).unwrap();
        consumer.assign(&partitions).unwrap();
        let (mut messages, mut unfinished) = (Vec::new(), PARTITIONS);
        while unfinished > 0 {
            match consumer.poll(Duration::from_secs(60)).expect("the broker is silent") {
                Err(KafkaError::PartitionEOF(_)) => unfinished -= 1,
                message => messages.push(message.unwrap().detach()),
            }
        }
        messages
    }

    fn numbers(&self) -> Vec<usize> {
        numbers(&self.messages().iter().map(record).collect::<Vec<_>>())
    }
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; see tests/services/kafka.sh"))
}

fn record(message: &OwnedMessage) -> Value {
    serde_json::from_slice(message.payload().unwrap()).unwrap()
}

fn has_the_documented_layout(topic: &Topic) {
    let (log, before) = (log(4000), jiff::Timestamp::now().as_millisecond());
    topic.ship(&log, json!({})).settles(4000, 0);
    assert_eq!(topic.numbers(), all_but(4000, &[]));
    for message in topic.messages() {
        let header = message.headers().unwrap().get_as::<str>(0).unwrap();
        assert_eq!((header.key, header.value), ("record_id", record(&message)["record_id"].as_str()));
        // Where Java's partitioner puts this key.
        assert_eq!((message.key(), message.partition()), (Some(&b"prod"[..]), 5));
        assert!(message.timestamp().to_millis().unwrap() >= before);
    }
}

#[test]
fn messages_have_the_documented_layout() {
    has_the_documented_layout(&Topic::mock().0);
}

#[test]
fn the_value_can_have_any_encoding() {
    for (codec, start) in [("compact", "msg=\""), ("logfmt", "timestamp="), ("raw", "{\"level\":")] {
        let (topic, _cluster) = Topic::mock();
        topic.ship(&log(1), json!({"encoding": {"codec": codec}})).settles(1, 0);
        assert!(topic.messages()[0].payload().unwrap().starts_with(start.as_bytes()), "{codec}");
    }
}

#[test]
fn the_key_can_be_any_field() {
    let (topic, _cluster) = Topic::mock();
    topic.ship(&log(1), json!({"key_field": "etcd.n"})).settles(1, 0);
    topic.ship(&log(1), json!({"key_field": "peer_id"})).settles(1, 0);
    let mut keys: Vec<_> = topic.messages().iter().map(|message| message.key().unwrap().to_vec()).collect();
    keys.sort();
    assert_eq!(keys, [&b"0"[..], b"prod"]);
}

#[test]
fn the_topic_and_the_key_can_be_templates() {
    let (topic, cluster) = Topic::mock();
    let names = ["logs-a_b", "logs-overflow"];
    names.iter().for_each(|name| cluster.create_topic(name, PARTITIONS, 1).unwrap());
    let options =
        json!({"topic": "logs-{{ message }}", "max_topics": 1, "key": "{{ cluster_name }}/{{ level }}"});
    topic.ship(&log_of(&["a/b", "c", "a/b", "d"]), options).settles(4, 0).says("max_topics");
    let topics = names.map(|name| Topic { servers: topic.servers.clone(), name: name.into() });
    assert_eq!(topics.each_ref().map(Topic::numbers), [[0, 2], [1, 3]]);
    assert_eq!(topics[0].messages()[0].key(), Some(&b"prod/info"[..]));
}

#[test]
fn a_probe_asks_about_the_topic_and_writes_nothing() {
    let (topic, cluster) = Topic::mock();
    Pipeline::probing(topic.sink(json!({}))).run().exits(0).prints("7 partitions");
    assert!(topic.messages().is_empty());
    cluster.topic_error("logs", RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED).unwrap();
    Pipeline::probing(topic.sink(json!({}))).run().exits(1).prints("authorization failed");
}

#[test]
fn a_record_above_the_clients_limit_is_cut_to_fit() {
    let (topic, _cluster) = Topic::mock();
    let log = log_with(100, |number| (number == 40).then(|| "x".repeat(30_000)));
    let options = json!({"librdkafka_options": {"message.max.bytes": 20_000}});
    topic.ship(&log, options).settles(100, 0).says("cut to fit");
    assert_eq!(topic.numbers(), all_but(100, &[]));
}

#[test]
fn a_hosted_services_refusal_of_the_settings_is_held_with_advice() {
    let cases = [
        (RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNSUPPORTED_FOR_MESSAGE_FORMAT, "`compression: none`"),
        (RDKafkaRespErr::RD_KAFKA_RESP_ERR_POLICY_VIOLATION, "policy or quota"),
    ];
    for (error, advice) in cases {
        let (topic, cluster) = Topic::mock();
        cluster.request_errors(RDKafkaApiKey::Produce, &[error; 100]);
        topic.ship(&log(3), json!({})).exits(1).says(advice).says("0 rejected, 3 not delivered");
    }
}

#[test]
fn a_batch_that_the_broker_finds_too_large_is_split() {
    let (topic, cluster) = Topic::mock();
    cluster.request_errors(RDKafkaApiKey::Produce, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE]);
    topic.ship(&log(50), json!({"librdkafka_options": {"linger.ms": 500}})).settles(50, 0);
    assert_eq!(topic.numbers(), all_but(50, &[]));
}

#[test]
fn a_small_queue_slows_the_sink_and_loses_nothing() {
    let (topic, _cluster) = Topic::mock();
    topic
        .ship(&log(300), json!({"librdkafka_options": {"queue.buffering.max.messages": 20}}))
        .settles(300, 0);
    assert_eq!(topic.numbers(), all_but(300, &[]));
}

#[test]
fn an_outage_is_waited_out_without_duplicates() {
    let (topic, cluster) = Topic::mock();
    cluster.broker_down(1).unwrap();
    let mut running = Pipeline::piped(topic.sink(json!({}))).start();
    running.write(&log(20));
    wait_until(|| running.stderr().contains("retrying"));
    cluster.broker_up(1).unwrap();
    running.finish().settles(20, 0);
    assert_eq!(topic.numbers(), all_but(20, &[]));
}

#[test]
fn a_topic_that_is_forbidden_for_a_moment_loses_nothing() {
    let (topic, cluster) = Topic::mock();
    cluster.request_errors(
        RDKafkaApiKey::Produce,
        &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED],
    );
    let mut running = Pipeline::piped(topic.sink(json!({}))).start();
    running.write(&log(1));
    running.finish().settles(1, 0);
    assert_eq!(topic.numbers(), [0]);
}

#[test]
fn a_fatal_error_is_overcome_with_a_new_producer() {
    let (topic, cluster) = Topic::mock();
    cluster.request_errors(
        RDKafkaApiKey::Produce,
        &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED],
    );
    topic.ship(&log(1), json!({})).settles(1, 0);
    assert_eq!(topic.numbers(), [0]);
}

#[test]
fn a_missing_topic_is_named() {
    let (topic, cluster) = Topic::mock();
    cluster.topic_error("logs", RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART).unwrap();
    topic.ship(&log(3), json!({})).exits(1).says("/logs").says("create the topic");
}

#[test]
fn a_dead_broker_is_named_without_the_password() {
    let (servers, _held) = dead_address();
    let sasl = json!({"mechanism": "PLAIN", "username": "ann", "password": "hunter2"});
    let topic = Topic { servers, name: "logs".into() };
    let outcome = topic.ship(&log(3), json!({"sasl": sasl, "retry_for": "0s"}));
    outcome.exits(1).says(&format!("Kafka at {}", topic.servers)).says("refused").hides("hunter2");
}

mod real {
    use super::*;

    #[test]
    #[ignore = "needs KAFKA_BOOTSTRAP"]
    fn messages_have_the_documented_layout() {
        has_the_documented_layout(&Topic::real("1000000"));
    }

    #[test]
    #[ignore = "needs KAFKA_BOOTSTRAP"]
    fn every_compression_is_accepted() {
        let topic = Topic::real("1000000");
        for compression in ["none", "gzip", "snappy", "lz4", "zstd"] {
            topic.ship(&log(50), json!({"compression": compression})).settles(50, 0);
        }
        assert_eq!(topic.numbers(), all_but(50, &[]).repeat(5));
    }

    #[test]
    #[ignore = "needs KAFKA_BOOTSTRAP"]
    fn a_record_above_the_topics_limit_is_rejected_alone() {
        let topic = Topic::real("20000");
        let log = log_with(300, |number| (number == 140).then(|| "x".repeat(30_000)));
        topic.ship(&log, json!({"compression": "none"})).settles(299, 1).says("m1.log:141");
        let mut stored = topic.numbers();
        stored.sort_unstable();
        assert_eq!(stored, all_but(300, &[140]));
    }

    #[test]
    #[ignore = "needs the broker of tests/services/kafka.sh"]
    fn sasl_needs_the_right_password() {
        let topic = Topic::real("1000000");
        for mechanism in ["PLAIN", "SCRAM-SHA-512"] {
            let ship_with = |password: &str| {
                let sasl =
                    json!({"mechanism": mechanism, "username": variable("KAFKA_USER"), "password": password});
                topic.ship(
                    &log(1),
                    json!({"bootstrap_servers": variable("KAFKA_SASL_BOOTSTRAP"), "sasl": sasl}),
                )
            };
            ship_with("hunter2").exits(1).says("Authentication failed").hides("hunter2");
            ship_with(&variable("KAFKA_PASSWORD")).settles(1, 0);
        }
        assert_eq!(topic.numbers(), [0, 0]);
    }

    #[test]
    #[ignore = "needs the broker of tests/services/kafka.sh"]
    fn a_probe_checks_the_password_and_creates_no_topic() {
        let topic = Topic::real("1000000");
        let probe = |name: &str, password: &str| {
            let sasl =
                json!({"mechanism": "PLAIN", "username": variable("KAFKA_USER"), "password": password});
            let options =
                json!({"bootstrap_servers": variable("KAFKA_SASL_BOOTSTRAP"), "sasl": sasl, "topic": name});
            Pipeline::probing(topic.sink(options)).run()
        };
        let password = variable("KAFKA_PASSWORD");
        probe(&topic.name, "hunter2").exits(1).prints("Authentication failed").hides("hunter2");
        probe(&topic.name, &password).exits(0).prints("7 partitions");
        probe("{{ level }}", &password).exits(0).prints("1 broker");
        for _ in 0..2 {
            probe("never-made", &password).exits(1).prints("no such topic");
        }
    }

    #[test]
    #[ignore = "needs the broker of tests/services/kafka.sh"]
    fn mutual_tls_needs_the_brokers_authority() {
        let (topic, certificate) = (Topic::real("1000000"), variable("KAFKA_TLS_CRT"));
        let identity = json!({"crt_file": certificate, "key_file": variable("KAFKA_TLS_KEY")});
        let ship_with = |tls| {
            topic.ship(&log(1), json!({"bootstrap_servers": variable("KAFKA_TLS_BOOTSTRAP"), "tls": tls}))
        };
        ship_with(identity.clone()).exits(1).says("certificate verify failed");
        ship_with(with(identity, json!({"ca_file": certificate}))).settles(1, 0);
        assert_eq!(topic.numbers(), [0]);
    }
}
