//! Hands a request's records to librdkafka and waits for its report on each.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

use super::ID_BYTES;
use crate::kafka;
use crate::sinks::delivery::{Answer, Destination, Entry, Failure, Trouble};
use crate::wording::counted;
use crate::wording::quoted;

/// How long one attempt waits for reports, with and without a known reason for their absence.
const TROUBLED_WAIT: Duration = Duration::from_secs(1);
const SILENT_WAIT: Duration = Duration::from_secs(10);
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(5);
const PROBE_WAIT: Duration = Duration::from_secs(5);
/// Each poll serves one event, such as the reports on one of librdkafka's batches.
const POLLS_AT_ONCE: usize = 16;

type Producer = BaseProducer<Listener>;

pub struct Topic {
    name: String,
    /// Absent if it depends on the record.
    topic: Option<String>,
    config: ClientConfig,
    renewals: kafka::Renewals,
    /// Made at the first record, because making one connects, and again after a fatal error.
    producer: Option<Arc<Producer>>,
    /// How many of the request's entries librdkafka has been given. It keeps them between attempts.
    offered: usize,
}

impl Topic {
    pub fn new(name: String, topic: Option<String>, config: ClientConfig) -> anyhow::Result<Self> {
        // Without brokers this only reads the certificates and checks that the settings agree.
        create(config.clone().remove("bootstrap.servers"))?;
        Ok(Self { name, topic, renewals: kafka::Renewals::of(&config), config, producer: None, offered: 0 })
    }

    fn producer(&mut self) -> anyhow::Result<Arc<Producer>> {
        if self.renewals.is_due() {
            (self.producer, self.offered) = (None, 0);
        }
        if let Some(producer) = &self.producer {
            return Ok(Arc::clone(producer));
        }
        let producer = Arc::new(create(&self.config)?);
        tokio::spawn(poll_while_idle(Arc::downgrade(&producer)));
        Ok(Arc::clone(self.producer.insert(producer)))
    }

    /// Stops early when librdkafka's queue is full.
    fn offer(&mut self, producer: &Producer, entries: &[Entry<'_>]) {
        while let Some(entry) = entries.get(self.offered) {
            let (id, key) =
                entry.bytes()[..entry.item.line.start - entry.item.bytes.start].split_at(ID_BYTES);
            let headers =
                OwnedHeaders::new_with_capacity(1).insert(Header { key: "record_id", value: Some(id) });
            let message =
                BaseRecord::with_opaque_to(entry.group(), self.offered).key(key).payload(entry.line());
            if let Err((error, _)) = producer.send(message.headers(headers)) {
                let mut reports = producer.context().reports();
                match error.rdkafka_error_code().unwrap_or(Code::Fail) {
                    // The queue has no room for this record even when it is empty.
                    Code::QueueFull if producer.in_flight_count() == 0 => {
                        reports.add(self.offered, Some(Code::MessageSizeTooLarge))
                    }
                    Code::QueueFull => return,
                    code => reports.add(self.offered, Some(code)),
                }
            }
            self.offered += 1;
        }
    }
}

impl Destination for Topic {
    fn name(&self) -> &str {
        &self.name
    }

    async fn send(&mut self, entries: &[Entry<'_>]) -> Answer {
        let producer = match self.producer() {
            Ok(producer) => producer,
            Err(error) => return Answer::Failed(Failure::new(Trouble::Setup, error.to_string())),
        };
        let (mut progressed_at, mut reported) = (Instant::now(), 0);
        loop {
            self.offer(&producer, entries);
            let waited = progressed_at.elapsed();
            tokio::time::sleep((waited / 4).clamp(Duration::from_millis(1), Duration::from_millis(50))).await;
            poll(&producer);
            let fatal = producer.client().fatal_error();
            let mut reports = producer.context().reports();
            if let Some((code, why)) = fatal {
                (self.producer, self.offered) = (None, 0);
                let trouble = trouble(code).min(Trouble::Setup);
                return Answer::Failed(Failure {
                    possibly_stored: true,
                    ..Failure::new(trouble, quoted(&why))
                });
            }
            if reports.count == entries.len() {
                self.offered = 0;
                return std::mem::take(&mut *reports).answer();
            }
            if reports.count > reported {
                (progressed_at, reported) = (Instant::now(), reports.count);
            } else if waited >= if reports.complaint.is_some() { TROUBLED_WAIT } else { SILENT_WAIT } {
                let silence = (Trouble::Passing, "the brokers have not acknowledged the records".into());
                let (trouble, mut cause) = reports.complaint.clone().unwrap_or(silence);
                if cause.contains("Disconnected") {
                    cause.push_str("; if this lasts, check whether the broker expects TLS or SASL");
                }
                // The reports that are still to come will tell what was stored.
                return Answer::Failed(Failure { possibly_stored: false, ..Failure::new(trouble, cause) });
            }
        }
    }

    async fn probe(&mut self) -> anyhow::Result<String> {
        let (mut config, topic) = (self.config.clone(), self.topic.clone());
        // Asking a broker about a topic can otherwise create it.
        config.set("allow.auto.create.topics", "false");
        let found =
            tokio::task::spawn_blocking(move || describe(&create(&config)?, topic.as_deref())).await?;
        Ok(format!("{} has {}", self.name, found.with_context(|| self.name.clone())?))
    }
}

/// What the brokers say of the topic, or else of themselves. It blocks.
fn describe(producer: &Producer, topic: Option<&str>) -> anyhow::Result<String> {
    let metadata = producer.client().fetch_metadata(topic, PROBE_WAIT).map_err(|error| {
        poll(producer);
        let complaint = producer.context().reports().complaint.take();
        anyhow!(complaint.map_or(error.to_string(), |(_, why)| why))
    })?;
    let Some(found) = topic.and(metadata.topics().first()) else {
        return Ok(counted(metadata.brokers().len() as u64, "broker"));
    };
    match found.error().map(Code::from) {
        Some(Code::UnknownTopicOrPartition) => {
            bail!("there is no such topic; create it, unless the brokers do so at the first record")
        }
        Some(code) => bail!("{code}"),
        None => Ok(counted(found.partitions().len() as u64, "partition")),
    }
}

fn create(config: &ClientConfig) -> anyhow::Result<Producer> {
    config.create_with_context(Listener::default()).map_err(kafka::cannot_start)
}

/// Polling from the sink's task, rather than from a thread, costs nothing while there is no traffic.
fn poll(producer: &Producer) {
    (0..POLLS_AT_ONCE).for_each(|_| producer.poll(Duration::ZERO));
}

/// Keeps librdkafka's queue of events from growing while nothing is sent.
async fn poll_while_idle(producer: Weak<Producer>) {
    while producer.upgrade().map(|producer| poll(&producer)).is_some() {
        tokio::time::sleep(IDLE_POLL_INTERVAL).await;
    }
}

/// What librdkafka has told since the last request was settled.
#[derive(Default)]
struct Reports {
    count: usize,
    /// At most one for each entry of the request.
    failed: Vec<(usize, Code)>,
    complaint: Option<(Trouble, String)>,
}

impl Reports {
    fn add(&mut self, entry: usize, failure: Option<Code>) {
        self.count += 1;
        self.failed.extend(failure.map(|code| (entry, code)));
    }

    /// Where entries failed in different ways, the mildest decides; the others will fail again.
    fn answer(self) -> Answer {
        let Some(code) = self.failed.iter().map(|&(_, code)| code).min_by_key(|&code| trouble(code)) else {
            return Answer::STORED;
        };
        let advice = match code {
            Code::MessageSizeTooLarge => {
                "; see `message.max.bytes` in librdkafka and `max.message.bytes` on the topic"
            }
            Code::UnknownTopic | Code::UnknownTopicOrPartition => "; create the topic, or check its name",
            _ => "",
        };
        let mut failed: Vec<usize> = self.failed.iter().map(|&(entry, _)| entry).collect();
        failed.sort_unstable();
        Answer::Failed(Failure {
            only: Some(failed),
            ..Failure::new(trouble(code), format!("{code}{advice}"))
        })
    }
}

fn trouble(code: Code) -> Trouble {
    match code {
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidMessageSize => {
            Trouble::TooLarge
        }
        Code::InvalidRecord | Code::InvalidTimestamp => Trouble::Refused,
        Code::UnknownTopic
        | Code::UnknownTopicOrPartition
        | Code::InvalidTopic
        | Code::Authentication
        | Code::SaslAuthenticationFailed
        | Code::UnsupportedSASLMechanism
        | Code::TopicAuthorizationFailed
        | Code::ClusterAuthorizationFailed
        | Code::UnsupportedCompressionType
        | Code::InvalidRequiredAcks
        | Code::SSL => Trouble::Setup,
        _ => Trouble::Passing,
    }
}

#[derive(Default)]
struct Listener(Mutex<Reports>);

impl Listener {
    fn reports(&self) -> MutexGuard<'_, Reports> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientContext for Listener {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        kafka::log(level, facility, message);
        // A connection that the broker closes, as it does on the wrong protocol, is only logged.
        if facility == "FAIL" {
            let why = message.split_once("]: ").map_or(message, |(_thread, why)| why);
            self.reports().complaint.get_or_insert_with(|| (Trouble::Passing, quoted(why)));
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code().unwrap_or(Code::Fail);
        let complaint = &mut self.reports().complaint;
        // That all brokers are down follows from an earlier error, which says why.
        if code != Code::AllBrokersDown || complaint.is_none() {
            *complaint = Some((trouble(code).min(Trouble::Setup), quoted(reason)));
        }
    }
}

impl ProducerContext for Listener {
    type DeliveryOpaque = usize;

    fn delivery(&self, report: &DeliveryResult<'_>, entry: usize) {
        let failure =
            report.as_ref().err().map(|(error, _)| error.rdkafka_error_code().unwrap_or(Code::Fail));
        self.reports().add(entry, failure);
    }
}
