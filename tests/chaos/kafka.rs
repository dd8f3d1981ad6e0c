//! The real broker of `tests/services/kafka.sh`, which is frozen, and killed and restarted.

use std::process::{Child, Command};
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::binary::repository;
use crate::ledger::Ledger;
use crate::trial::Destination;

/// A restart lasts for several runs, so most faults are freezes.
const FAULTS_PER_RESTART: u32 = 20;

pub struct Kafka {
    servers: String,
    folder: String,
    topic: String,
    faults: u32,
    frozen: Option<Pid>,
    restarting: Option<Child>,
    consumer: Option<BaseConsumer>,
}

impl Kafka {
    #[tokio::main(flavor = "current_thread")]
    pub async fn new() -> Self {
        let variable = |name| std::env::var(name).expect("see tests/services/kafka.sh");
        let (servers, folder, topic) =
            (variable("KAFKA_BOOTSTRAP"), variable("KAFKA_DIR"), format!("chaos-{}", fastrand::u64(..)));
        let admin: AdminClient<_> = ClientConfig::new().set("bootstrap.servers", &servers).create().unwrap();
        let new = NewTopic::new(&topic, 1, TopicReplication::Fixed(1));
        admin.create_topics([&new], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        Self { servers, folder, topic, faults: 0, frozen: None, restarting: None, consumer: None }
    }

    fn is_restarting(&mut self) -> bool {
        let ended = self.restarting.as_mut().map(|script| script.try_wait().unwrap());
        assert!(ended.flatten().is_none_or(|status| status.success()), "the broker did not come back");
        ended == Some(None)
    }
}

impl Destination for Kafka {
    fn sink(&self) -> Value {
        json!({"type": "kafka", "bootstrap_servers": self.servers, "topic": self.topic})
    }

    fn keeps_order(&self) -> bool {
        true
    }

    fn fail(&mut self) {
        if self.is_restarting() {
            return;
        }
        self.faults += 1;
        if self.faults % FAULTS_PER_RESTART == 3 {
            println!("restarting the broker");
            let script =
                Command::new(repository("tests/services/kafka.sh")).args(["restart", &self.folder]).spawn();
            self.restarting = Some(script.unwrap());
        } else {
            let pid = std::fs::read_to_string(format!("{}/pid", self.folder)).unwrap();
            self.frozen = Pid::from_raw(pid.trim().parse().unwrap());
            kill_process(self.frozen.unwrap(), Signal::STOP).unwrap();
        }
    }

    fn heal(&mut self) {
        if let Some(pid) = self.frozen.take() {
            kill_process(pid, Signal::CONT).unwrap();
        }
    }

    /// Only at the end, so that it tells what the broker has kept through its restarts.
    fn collect(&mut self, ledger: &mut Ledger, all: bool) -> bool {
        if !all || self.is_restarting() {
            return false;
        }
        let consumer = self.consumer.get_or_insert_with(|| {
            let mut config = ClientConfig::new();
            config
                .set("bootstrap.servers", &self.servers)
                .set("group.id", "chaos")
                .set("enable.auto.commit", "false");
            let (consumer, mut partitions) =
                (config.create::<BaseConsumer>().unwrap(), TopicPartitionList::new());
            partitions.add_partition_offset(&self.topic, 0, Offset::Beginning).unwrap();
            consumer.assign(&partitions).unwrap();
            consumer
        });
        while let Some(message) = consumer.poll(Duration::from_secs(3)) {
            ledger.add(message.unwrap().payload_view::<str>().unwrap().unwrap());
        }
        true
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        self.heal();
    }
}
