//! A double of each destination.

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;

use crate::binary::{Invocation, PATIENCE, logs};
use crate::loki_double::{Limits, Loki};
use crate::receiver::Receiver;

pub const TOPIC: &str = "etcd-logs";

pub struct Destinations {
    pub loki: Loki,
    pub kafka: MockCluster<'static, DefaultProducerContext>,
    pub http: Receiver,
}

impl Destinations {
    pub fn start() -> Self {
        let kafka = MockCluster::new(1).unwrap();
        for topic in [TOPIC, "etcd-incidents"] {
            kafka.create_topic(topic, 1, 1).unwrap();
        }
        Self { loki: Loki::start(Limits::default()), kafka, http: Receiver::accepting() }
    }

    /// Sets the variables that the example pipelines read.
    pub fn named_to(&self, run: Invocation) -> Invocation {
        run.env("LOKI_URL", &self.loki.receiver.url)
            .env("KAFKA_BOOTSTRAP", self.kafka.bootstrap_servers())
            .env("COLLECTOR_URL", &self.http.url)
            .env("FOLLOW", "false")
            .env("STATE_DIR", "state")
    }

    /// The log records in Loki, in Kafka and at the HTTP receiver.
    pub fn logs(&self) -> [Vec<Value>; 3] {
        [
            logs(self.loki.entries().into_iter().map(|entry| entry.line)),
            logs(self.messages()),
            logs(self.http.records().iter().map(Value::to_string)),
        ]
    }

    fn messages(&self) -> Vec<String> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.kafka.bootstrap_servers()).set("group.id", "test");
        config.set("enable.auto.commit", "false").set("enable.partition.eof", "true");
        let consumer: BaseConsumer = config.set("fetch.wait.max.ms", "10").create().unwrap();
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_offset(TOPIC, 0, Offset::Beginning).unwrap();
        consumer.assign(&partitions).unwrap();
        let next = || match consumer.poll(PATIENCE).expect("the broker is silent") {
            Err(KafkaError::PartitionEOF(_)) => None,
            message => Some(message.unwrap().payload_view::<str>().unwrap().unwrap().to_owned()),
        };
        std::iter::from_fn(next).collect()
    }
}
