//! Hands a request's records to librdkafka and waits for its report on each.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

use super::{ID_BYTES, MAX_KEY_BYTES, MessageEncoder};
use crate::codecs::Format;
use crate::delivery::{Destination, Encode, Encoded, Entry, ErrorKind, Failure, Outcome};
use crate::kafka;
use crate::record::Batch;
use crate::wording::counted;
use crate::wording::quoted;

/// How long an attempt waits for delivery reports, with and without a known broker error.
const WAIT_AFTER_ERROR: Duration = Duration::from_secs(1);
const WAIT_WITHOUT_ERROR: Duration = Duration::from_secs(10);
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(5);
/// Limit: Time that `validate --connect` waits for Kafka's brokers. The probe then fails.
const PROBE_WAIT: Duration = Duration::from_secs(5);
/// Each poll serves one event, such as the reports on one of librdkafka's batches.
const POLLS_AT_ONCE: usize = 16;
/// What librdkafka counts towards `message.max.bytes` beside the record: the key, the header and the framing.
const MESSAGE_OVERHEAD: usize = MAX_KEY_BYTES + 256;

type Producer = BaseProducer<Listener>;

pub struct Cluster {
    name: String,
    encoder: MessageEncoder,
    config: ClientConfig,
    max_record_bytes: usize,
    renewals: Mutex<kafka::Renewals>,
    /// Made at the first record, because making one connects, and again after a fatal error.
    producer: Mutex<Option<Arc<Producer>>>,
    /// For each topic, the request whose attempt has timed out. librdkafka keeps its records and goes on trying.
    unfinished: Mutex<HashMap<String, Offer>>,
}

/// A request, as far as librdkafka has been given it.
struct Offer {
    producer: Arc<Producer>,
    /// The id of its first record, and the number of its records.
    request: (Vec<u8>, usize),
    offered: usize,
    reports: Arc<Mutex<Reports>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Cluster {
    pub(super) fn new(name: String, encoder: MessageEncoder, config: ClientConfig) -> anyhow::Result<Self> {
        // Without brokers this only reads the certificates and checks that the settings agree.
        create(config.clone().remove("bootstrap.servers"))?;
        let max_message_bytes: usize = config.create_native_config()?.get("message.max.bytes")?.parse()?;
        Ok(Self {
            name,
            encoder,
            renewals: kafka::Renewals::of(&config).into(),
            config,
            max_record_bytes: max_message_bytes.saturating_sub(MESSAGE_OVERHEAD).max(max_message_bytes / 2),
            producer: Mutex::default(),
            unfinished: Mutex::default(),
        })
    }

    /// The offer that an earlier attempt at these entries has left, or else a new one.
    fn offer_for(&self, entries: &[Entry<'_>]) -> anyhow::Result<Offer> {
        if locked(&self.renewals).is_due() {
            *locked(&self.producer) = None;
            locked(&self.unfinished).clear();
        }
        let request = (entries[0].bytes()[..ID_BYTES].to_vec(), entries.len());
        if let Some(offer) =
            locked(&self.unfinished).remove(entries[0].group()).filter(|it| it.request == request)
        {
            return Ok(offer);
        }
        let producer = match &mut *locked(&self.producer) {
            Some(producer) if producer.client().fatal_error().is_none() => Arc::clone(producer),
            place => {
                let producer = Arc::new(create(&self.config)?);
                tokio::spawn(poll_while_idle(Arc::downgrade(&producer)));
                Arc::clone(place.insert(producer))
            }
        };
        Ok(Offer { producer, request, offered: 0, reports: Arc::default() })
    }
}

impl Offer {
    /// Stops early when librdkafka's queue is full.
    fn give(&mut self, entries: &[Entry<'_>]) {
        while let Some(entry) = entries.get(self.offered) {
            let (head, payload) = entry.bytes().split_at(entry.bytes().len() - entry.item.record_bytes);
            let (id, key) = head.split_at(ID_BYTES);
            let headers =
                OwnedHeaders::new_with_capacity(1).insert(Header { key: "record_id", value: Some(id) });
            let report_to = Box::new((Arc::clone(&self.reports), self.offered));
            let message = BaseRecord::with_opaque_to(entry.group(), report_to).key(key).payload(payload);
            if let Err((error, _)) = self.producer.send(message.headers(headers)) {
                let code = match error.rdkafka_error_code().unwrap_or(Code::Fail) {
                    // The queue has no room for this record even when it is empty.
                    Code::QueueFull if self.producer.in_flight_count() == 0 => Code::MessageSizeTooLarge,
                    Code::QueueFull => return,
                    code => code,
                };
                locked(&self.reports).add(self.offered, Some(code));
            }
            self.offered += 1;
        }
    }
}

impl Encode for Cluster {
    fn encode(&self, batch: &Batch, out: &mut Encoded) {
        self.encoder.encode(batch, out);
    }
}

impl Destination for Cluster {
    fn name(&self) -> &str {
        &self.name
    }

    async fn send(&self, entries: &[Entry<'_>]) -> Outcome {
        let mut offer = match self.offer_for(entries) {
            Ok(offer) => offer,
            Err(error) => return Outcome::Failed(Failure::new(ErrorKind::Config, error.to_string())),
        };
        let (mut progressed_at, mut reported) = (Instant::now(), 0);
        loop {
            offer.give(entries);
            let waited = progressed_at.elapsed();
            tokio::time::sleep((waited / 4).clamp(Duration::from_millis(1), Duration::from_millis(50))).await;
            poll(&offer.producer);
            if let Some((code, why)) = offer.producer.client().fatal_error() {
                let failure =
                    Failure::new(error_kind(code).min(ErrorKind::Config), quoted(&why) + advice(code));
                return Outcome::Failed(Failure { possibly_stored: true, ..failure });
            }
            let (count, broker_error) =
                (locked(&offer.reports).count, &offer.producer.context().broker_error);
            if count == entries.len() {
                *locked(broker_error) = None;
                return locked(&offer.reports).outcome();
            }
            let broker_error = locked(broker_error).clone();
            if count > reported {
                (progressed_at, reported) = (Instant::now(), count);
            } else if waited >= if broker_error.is_some() { WAIT_AFTER_ERROR } else { WAIT_WITHOUT_ERROR } {
                let silence = (ErrorKind::Transient, "the brokers have not acknowledged the records".into());
                let (kind, mut cause) = broker_error.unwrap_or(silence);
                if cause.contains("Disconnected") {
                    cause.push_str("; if this lasts, check whether the broker expects TLS or SASL");
                }
                locked(&self.unfinished).insert(entries[0].group().to_owned(), offer);
                // The outstanding delivery reports will show what was stored.
                return Outcome::Failed(Failure { possibly_stored: false, ..Failure::new(kind, cause) });
            }
        }
    }

    fn takes_only_logs(&self) -> bool {
        self.encoder.codec.format == Format::Raw
    }

    fn max_record_bytes(&self) -> usize {
        self.max_record_bytes
    }

    async fn probe(&self) -> anyhow::Result<String> {
        let (mut config, topic) = (self.config.clone(), self.encoder.topics.constant().map(str::to_owned));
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
        let broker_error = locked(&producer.context().broker_error).take();
        anyhow!(broker_error.map_or(error.to_string(), |(_, why)| why))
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

/// librdkafka's delivery reports for one request.
#[derive(Default)]
struct Reports {
    count: usize,
    /// At most one for each entry of the request.
    failed: Vec<(usize, Code)>,
}

impl Reports {
    fn add(&mut self, entry: usize, failure: Option<Code>) {
        self.count += 1;
        self.failed.extend(failure.map(|code| (entry, code)));
    }

    /// Where entries failed in different ways, the mildest decides; the others will fail again.
    fn outcome(&self) -> Outcome {
        let Some(code) = self.failed.iter().map(|&(_, code)| code).min_by_key(|&code| error_kind(code))
        else {
            return Outcome::STORED;
        };
        let mut failed: Vec<usize> = self.failed.iter().map(|&(entry, _)| entry).collect();
        failed.sort_unstable();
        let is_about_key = matches!(
            code,
            Code::UnknownTopic
                | Code::UnknownTopicOrPartition
                | Code::InvalidTopic
                | Code::TopicAuthorizationFailed
        );
        let failure = Failure::new(error_kind(code), format!("{code}{}", advice(code)));
        Outcome::Failed(Failure { only: Some(failed), is_about_key, ..failure })
    }
}

fn advice(code: Code) -> &'static str {
    match code {
        Code::MessageSizeTooLarge => {
            "; set `message.max.bytes` in `librdkafka_options` to the topic's `max.message.bytes`, and records are cut to fit"
        }
        Code::UnknownTopic | Code::UnknownTopicOrPartition => "; create the topic, or check its name",
        Code::UnsupportedForMessageFormat | Code::UnsupportedCompressionType => {
            "; a hosted service such as Event Hubs may need `compression: none`, and `enable.idempotence: false` in \
             `librdkafka_options`"
        }
        Code::PolicyViolation => {
            "; a policy or quota of the service forbids this, so check its limits on size and rate"
        }
        _ => "",
    }
}

fn error_kind(code: Code) -> ErrorKind {
    match code {
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge | Code::InvalidMessageSize => {
            ErrorKind::TooLarge
        }
        Code::InvalidRecord | Code::InvalidTimestamp => ErrorKind::Refused,
        Code::UnknownTopic
        | Code::UnknownTopicOrPartition
        | Code::InvalidTopic
        | Code::Authentication
        | Code::SaslAuthenticationFailed
        | Code::UnsupportedSASLMechanism
        | Code::TopicAuthorizationFailed
        | Code::ClusterAuthorizationFailed
        | Code::UnsupportedCompressionType
        | Code::UnsupportedForMessageFormat
        | Code::PolicyViolation
        | Code::InvalidRequiredAcks
        | Code::SSL => ErrorKind::Config,
        _ => ErrorKind::Transient,
    }
}

#[derive(Default)]
struct Listener {
    /// What has gone wrong with the brokers since a request was last settled.
    broker_error: Mutex<Option<(ErrorKind, String)>>,
}

impl ClientContext for Listener {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        kafka::log(level, facility, message);
        // A connection that the broker closes, as it does on the wrong protocol, is only logged.
        if facility == "FAIL" {
            let why = message.split_once("]: ").map_or(message, |(_thread, why)| why);
            locked(&self.broker_error).get_or_insert_with(|| (ErrorKind::Transient, quoted(why)));
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let code = error.rdkafka_error_code().unwrap_or(Code::Fail);
        let broker_error = &mut *locked(&self.broker_error);
        // That all brokers are down follows from an earlier error, which says why.
        if code != Code::AllBrokersDown || broker_error.is_none() {
            *broker_error = Some((error_kind(code).min(ErrorKind::Config), quoted(reason) + advice(code)));
        }
    }
}

impl ProducerContext for Listener {
    /// The reports on a record's request, and its position there.
    type DeliveryOpaque = Box<(Arc<Mutex<Reports>>, usize)>;

    fn delivery(&self, report: &DeliveryResult<'_>, report_to: Self::DeliveryOpaque) {
        let (reports, entry) = *report_to;
        let failure =
            report.as_ref().err().map(|(error, _)| error.rdkafka_error_code().unwrap_or(Code::Fail));
        locked(&reports).add(entry, failure);
    }
}
