//! Apache Kafka, through librdkafka.

mod producer;

use std::collections::BTreeMap;

use rdkafka::ClientConfig;
use schemars::JsonSchema;
use serde::Deserialize;

use super::template::{Names, Naming, Spelling, Template};
use crate::codecs::{Codec, Encoding};
use crate::delivery::{BatchOptions, Encoded, Item, RetryingSender, default_retry_for};
use crate::kafka::{Connection, SaslOptions, TOPIC_RULE, TlsOptions, is_topic};
use crate::options::{Fault, Mention, Name, Options, Period, Secret};
use crate::pipeline::Sink;
use crate::record::{Batch, Record};
use producer::Cluster;

/// Limit: Bytes in a Kafka key from `key` or `key_field`. The rest is cut.
const MAX_KEY_BYTES: usize = 1024;
/// A record's id, in hex.
const ID_BYTES: usize = 32;

const TOPICS: Naming = Naming {
    path: &["topic"],
    cap_key: "max_topics",
    has_dates: false,
    spelling: Spelling::Plain,
    is_valid: is_topic,
    rule: TOPIC_RULE,
};

/// Where etcdship differs from librdkafka. `librdkafka_options` can change each.
const SETTINGS: &[(&str, &str)] = &[
    ("enable.idempotence", "true"),
    ("acks", "all"),
    // Keys land where Java's clients put them.
    ("partitioner", "murmur2_random"),
    // Only librdkafka's own retries are free of duplicates, so a record stays with it.
    ("message.timeout.ms", "0"),
    // One request of a topic is queued at a time, whose records arrive together and are waited for.
    ("queue.buffering.max.kbytes", "131072"),
    ("linger.ms", "2"),
    // A missing topic is reported after this time.
    ("topic.metadata.propagation.max.ms", "3000"),
];

/// Produces one Kafka message for each record, with `record_id` as a header. Keys are partitioned as Java's client
/// does it. The timestamp is the time of sending, so that retention does not delete a backfill. The ordering key is
/// the topic.
///
/// The producer is idempotent with `acks=all`, and a record is delivered when the broker has acknowledged it. To
/// lower `acks`, also set `enable.idempotence: false` in `librdkafka_options`. Secret files are read only at the
/// start.
///
/// A missing topic is a wrong setup, so its records are held. With a template, create the topics for `none` and
/// `overflow` too. A hosted service that refuses the default compression or idempotence, as Event Hubs may, also
/// counts as a wrong setup, and the message names the options to change.
///
/// A record above librdkafka's `message.max.bytes`, 1 MB by default, is cut to fit. One above a lower
/// `max.message.bytes` of the topic is rejected. Records that shared its batch are sent again, and can then arrive
/// after later ones.
///
/// The probe reads the topic's metadata, or with a template the brokers'. It creates no topic, and cannot show the
/// right to write.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KafkaOptions {
    /// `HOST:PORT` of one or more brokers, separated by commas.
    #[schemars(with = "crate::options::Address")]
    bootstrap_servers: String,
    /// The topic to write to. It may hold `{{ field }}`.
    topic: String,
    /// The most topics in a day. Further records share one. Default: 100.
    #[serde(default = "default_max_topics")]
    max_topics: usize,
    /// The key, with `{{ field }}` in it, for records that have those fields. Default: see `key_field`.
    key: Option<String>,
    /// The field that is the key, if a record has it. Default: `cluster_name`, else `log_stream`.
    key_field: Option<String>,
    /// `none`, `gzip`, `snappy`, `lz4` or `zstd`. Default: `lz4`.
    #[serde(default)]
    compression: Compression,
    /// Turns SASL on.
    sasl: Option<SaslOptions>,
    /// Turns TLS on; `{}` trusts the system's authorities.
    tls: Option<TlsOptions>,
    /// Passed to librdkafka, overriding all other options. The values are treated as secrets. Transactions and
    /// plugins are not allowed.
    #[serde(default)]
    librdkafka_options: BTreeMap<String, Secret>,
    /// How records are written. Default: `json`.
    #[serde(default)]
    encoding: Encoding,
    #[serde(default)]
    batch: BatchOptions,
    /// How long a run that ends by itself retries without any progress. Default: `30s`.
    #[serde(default = "default_retry_for")]
    retry_for: Period,
}

fn default_max_topics() -> usize {
    100
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Compression {
    None,
    Gzip,
    Snappy,
    #[default]
    Lz4,
    Zstd,
}

impl Options<Box<dyn Sink>> for KafkaOptions {
    fn check(&self) -> Vec<Fault> {
        let mut faults: Vec<Fault> = self.batch.check().chain(self.encoding.check()).collect();
        faults.extend(self.connection().check());
        faults.extend(TOPICS.check(&self.topic, self.max_topics));
        faults.extend(
            self.key
                .as_deref()
                .and_then(|key| Template::parse(key).err())
                .map(|why| Fault::new(&["key"], why)),
        );
        if self.key.is_some() && self.key_field.is_some() {
            faults.push(Fault::new(&["key"], "keep either this or `key_field`"));
        }
        faults
    }

    fn mentions(&self) -> Vec<Mention> {
        let mut mentions = Template::mentions(&self.topic, TOPICS.path);
        mentions.extend(self.key.iter().flat_map(|key| Template::mentions(key, &["key"])));
        let field = self.key_field.clone().filter(|field| field != "instance");
        mentions.extend(field.map(|field| Name::Field(field).at(&["key_field"])));
        mentions.extend(self.encoding.mentions());
        mentions
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Sink>> {
        let key = self.key.as_deref().map(Template::parse).transpose().map_err(anyhow::Error::msg)?;
        let key = key.or_else(|| self.key_field.as_deref().map(Template::field));
        let encoder = MessageEncoder {
            codec: self.encoding.codec(),
            key,
            topics: TOPICS.names(&self.topic, self.max_topics)?,
        };
        let name = format!("Kafka at {}/{}", self.bootstrap_servers, self.topic);
        Ok(RetryingSender::boxed(Cluster::new(name, encoder, self.config()?)?, &self.batch, self.retry_for))
    }
}

impl KafkaOptions {
    fn connection(&self) -> Connection<'_> {
        let Self { bootstrap_servers, sasl, tls, librdkafka_options, .. } = self;
        Connection { bootstrap_servers, sasl: sasl.as_ref(), tls: tls.as_ref(), librdkafka_options }
    }

    fn config(&self) -> anyhow::Result<ClientConfig> {
        let compression = ["none", "gzip", "snappy", "lz4", "zstd"][self.compression as usize];
        self.connection().config(&[SETTINGS, &[("compression.type", compression)]].concat())
    }
}

/// Writes each record as its id, its key and its value.
struct MessageEncoder {
    codec: Codec,
    key: Option<Template>,
    topics: Names,
}

impl MessageEncoder {
    fn encode(&self, batch: &Batch, out: &mut Encoded) {
        let (writer, mut topics) = (self.codec.writer(batch), self.topics.of_batch(&mut out.groups));
        for record in batch.iter() {
            let start = out.bytes.len();
            out.bytes.extend_from_slice(record.fields.record_id.hex().as_flattened());
            self.write_key(record, &mut out.bytes);
            let line_start = out.bytes.len();
            writer.write(record, &mut out.bytes);
            let (end, group) = (out.bytes.len(), topics.index(record));
            out.items.push(Item {
                bytes: start..end,
                record_bytes: end - line_start,
                group,
                ..Item::default()
            });
        }
    }

    fn write_key(&self, record: Record<'_>, out: &mut Vec<u8>) {
        if self.key.as_ref().is_some_and(|key| key.write(record, MAX_KEY_BYTES, out) > 0) {
            return;
        }
        if record.is_edited() {
            let key = record.get("cluster_name").or_else(|| record.get("log_stream"));
            out.extend(key.map(|key| key.to_string()).unwrap_or_default().bytes());
        } else {
            let origin = record.origin;
            out.extend_from_slice(origin.cluster_name.as_ref().unwrap_or(&origin.log_stream).as_bytes());
        }
    }
}
