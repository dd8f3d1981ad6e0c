//! Handles librdkafka's callbacks during a poll: rebalances, commit results, statistics and errors.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel as Level;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};

use crate::kafka;
use crate::pipeline::Reading;
use crate::wording::quoted;

const REPEAT_AFTER: Duration = Duration::from_secs(60);

pub type Client = BaseConsumer<Listener>;

/// The group waits until the member has answered with [`assign`] or [`unassign`].
pub enum Change {
    Assigned(TopicPartitionList),
    Revoked(TopicPartitionList),
}

pub struct Listener {
    name: String,
    changes: mpsc::Sender<Change>,
    /// When each kind of problem was last logged. Kinds are fixed strings of this program or librdkafka, so the map
    /// stays small.
    last_warned: Mutex<HashMap<String, Instant>>,
    commit_failed: AtomicBool,
    was_reset: AtomicBool,
    reading: Arc<Reading>,
}

impl Listener {
    pub fn new(name: String, changes: mpsc::Sender<Change>, reading: Arc<Reading>) -> Self {
        let (last_warned, commit_failed, was_reset) = Default::default();
        Self { name, changes, last_warned, commit_failed, was_reset, reading }
    }

    /// Logs each kind of problem at most once a minute.
    pub fn warn(&self, kind: &str, problem: impl Display) {
        self.reading.refusals.fetch_add(1, Ordering::Relaxed);
        let mut last_warned = self.last_warned.lock().unwrap_or_else(PoisonError::into_inner);
        if last_warned.get(kind).is_none_or(|at| at.elapsed() >= REPEAT_AFTER) {
            last_warned.insert(kind.to_owned(), Instant::now());
            tracing::warn!("{}: {problem}", self.name);
        }
    }

    /// Whether a commit has failed since the last call.
    pub fn has_commit_failed(&self) -> bool {
        self.commit_failed.swap(false, Ordering::Relaxed)
    }

    /// Whether librdkafka has moved an offset that was out of range since the last call.
    pub fn was_offset_reset(&self) -> bool {
        self.was_reset.load(Ordering::Relaxed) && self.was_reset.swap(false, Ordering::Relaxed)
    }

    pub fn report_loss(&self, message: &str) {
        self.reading.fail(format_args!("{}: {message}", self.name));
    }

    fn warn_of_connection(&self, why: &str) {
        let advice = "; if this lasts, check whether the broker expects TLS or SASL";
        let advice = if why.contains("Disconnected") { advice } else { "" };
        self.warn("connection", format_args!("{}; trying again{advice}", quoted(why)));
    }
}

impl ClientContext for Listener {
    fn log(&self, level: Level, facility: &str, message: &str) {
        kafka::log(level, facility, message);
        let why = message.split_once("]: ").map_or(message, |(_thread, why)| why);
        match facility {
            // A connection that the broker closes, as it does on the wrong protocol, is only logged.
            "FAIL" if why.contains("in state UP") => {}
            "FAIL" => self.warn_of_connection(why),
            "OFFSET" if matches!(level, Level::Warning) => {
                self.was_reset.store(true, Ordering::Relaxed);
                tracing::warn!("{}: {}", self.name, quoted(why));
            }
            "SESSTMOUT" | "MAXPOLL" => self.warn(facility, quoted(why)),
            _ => {}
        }
    }

    fn stats(&self, statistics: rdkafka::Statistics) {
        let partitions = statistics.topics.values().flat_map(|topic| topic.partitions.values());
        // The lag is -1 where it is not known, and stale for a partition that has gone to another member.
        let lags =
            partitions.filter(|partition| partition.desired).map(|partition| partition.consumer_lag.max(0));
        self.reading.lag_messages.store(lags.sum::<i64>() as u64, Ordering::Relaxed);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        match error.rdkafka_error_code().unwrap_or(Code::Fail) {
            // This follows from an earlier error, which says why.
            Code::AllBrokersDown => {}
            Code::BrokerTransportFailure | Code::Resolve | Code::SSL | Code::Authentication => {
                self.warn_of_connection(reason)
            }
            Code::UnknownTopicOrPartition | Code::UnknownTopic => self.warn(
                "topic",
                format_args!("{}; waiting for it: create the topic, or check its name", quoted(reason)),
            ),
            code => self.warn(&code.to_string(), quoted(reason)),
        }
    }
}

impl ConsumerContext for Listener {
    fn rebalance(&self, client: &Client, event: RDKafkaRespErr, partitions: &mut TopicPartitionList) {
        let change = match event {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => Change::Assigned(partitions.clone()),
            _ => Change::Revoked(partitions.clone()),
        };
        if let Err(mpsc::SendError(change)) = self.changes.send(change) {
            change.dismiss(client);
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, offsets: &TopicPartitionList) {
        let Err(error) = result.and_then(|()| offsets.elements().iter().try_for_each(|it| it.error())) else {
            return;
        };
        self.commit_failed.store(true, Ordering::Relaxed);
        if !is_of_rebalance(&error) {
            self.warn("commit", format_args!("offsets were not committed: {error}; trying again"));
        }
    }
}

impl Change {
    /// Acknowledges the change for a member that is leaving, and reads nothing more.
    fn dismiss(self, client: &Client) {
        let _ = match self {
            Self::Assigned(partitions) => assign(client, &partitions),
            Self::Revoked(partitions) => unassign(client, &partitions),
        };
    }
}

fn is_of_rebalance(error: &KafkaError) -> bool {
    matches!(error.rdkafka_error_code(), Some(Code::RebalanceInProgress | Code::IllegalGeneration))
}

pub fn assign(client: &Client, partitions: &TopicPartitionList) -> KafkaResult<()> {
    match client.rebalance_protocol() {
        RebalanceProtocol::Cooperative => client.incremental_assign(partitions),
        _ => client.assign(partitions),
    }
}

pub fn unassign(client: &Client, partitions: &TopicPartitionList) -> KafkaResult<()> {
    match client.rebalance_protocol() {
        RebalanceProtocol::Cooperative => client.incremental_unassign(partitions),
        _ => client.unassign(),
    }
}
