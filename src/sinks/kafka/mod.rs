//! Apache Kafka, through librdkafka.

mod producer;

use std::collections::BTreeMap;
use std::path::PathBuf;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use schemars::JsonSchema;
use serde::Deserialize;

use super::delivery::{BatchOptions, Encode, Encoded, Item, Shipper, default_retry_for};
use super::template::{Names, Naming, Template};
use crate::codecs::json::JsonEncoder;
use crate::options::{Fault, Mention, Name, Options, Period, Secret};
use crate::pipeline::Sink;
use crate::record::{Batch, Record};
use producer::Topic;

const LONGEST_KEY: usize = 1024;
/// A record's id, in hex.
const ID_BYTES: usize = 32;

const TOPICS: Naming = Naming {
    path: &["topic"],
    cap_key: "max_topics",
    has_dates: false,
    is_lower_case: false,
    is_sound: |topic| {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        (1..250).contains(&topic.len()) && topic.bytes().all(allowed) && !matches!(topic, "." | "..")
    },
    rule: "a topic is 1 to 249 letters, digits, `.`, `_` and `-`",
};

/// Where etcdship differs from librdkafka. `librdkafka_options` can change each.
const SETTINGS: &[(&str, &str)] = &[
    ("client.id", "etcdship"),
    ("enable.idempotence", "true"),
    ("acks", "all"),
    // Keys land where Java's clients put them.
    ("partitioner", "murmur2_random"),
    // Only librdkafka's own retries are free of duplicates, so a record stays with it.
    ("message.timeout.ms", "0"),
    // One request is queued at a time, whose records arrive together and are waited for.
    ("queue.buffering.max.kbytes", "131072"),
    ("linger.ms", "2"),
    // A missing topic is reported after this time.
    ("topic.metadata.propagation.max.ms", "3000"),
];

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KafkaOptions {
    /// `HOST:PORT` of one or more brokers, separated by commas.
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
    /// Passed to librdkafka, over all other options. The values are treated as secrets.
    #[serde(default)]
    librdkafka_options: BTreeMap<String, Secret>,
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

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SaslOptions {
    /// Default: `true`.
    enabled: Option<bool>,
    /// `PLAIN`, `SCRAM-SHA-256` or `SCRAM-SHA-512`.
    mechanism: String,
    username: Secret,
    password: Secret,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TlsOptions {
    /// Default: `true`.
    enabled: Option<bool>,
    /// The authorities to trust instead of the system's, in PEM.
    ca_file: Option<PathBuf>,
    /// The client's certificate chain for mutual TLS, in PEM.
    crt_file: Option<PathBuf>,
    /// Its private key, in PEM.
    key_file: Option<PathBuf>,
    /// The key's passphrase.
    key_pass: Option<Secret>,
    /// `false` accepts any broker, and so any eavesdropper. Default: `true`.
    verify_certificate: Option<bool>,
}

impl Options<Box<dyn Sink>> for KafkaOptions {
    fn check(&self) -> Vec<Fault> {
        let mut faults: Vec<Fault> = self.batch.check().collect();
        let is_server = |server: &str| !server.trim().is_empty() && !server.contains(['@', '/', '\0']);
        if !self.bootstrap_servers.split(',').all(is_server) {
            faults
                .push(Fault::new(&["bootstrap_servers"], "write this as HOST:PORT, or several with commas"));
        }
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
        let mechanisms = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
        if self.sasl.as_ref().is_some_and(|sasl| !mechanisms.contains(&&*sasl.mechanism)) {
            faults.push(Fault::new(
                &["sasl", "mechanism"],
                format!("this is one of {}", mechanisms.join(", ")),
            ));
        }
        if self.tls.as_ref().is_some_and(|tls| tls.crt_file.is_some() != tls.key_file.is_some()) {
            faults.push(Fault::new(&["tls"], "`crt_file` and `key_file` go together"));
        }
        for (name, value) in &self.librdkafka_options {
            let Secret::Given(value) = value else { continue };
            faults
                .extend(check_setting(name, value).map(|why| Fault::new(&["librdkafka_options", name], why)));
        }
        faults
    }

    fn mentions(&self) -> Vec<Mention> {
        let mut mentions = Template::mentions(&self.topic, TOPICS.path);
        mentions.extend(self.key.iter().flat_map(|key| Template::mentions(key, &["key"])));
        let field = self.key_field.clone().filter(|field| field != "instance");
        mentions.extend(field.map(|field| Name::Field(field).at(&["key_field"])));
        mentions
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Sink>> {
        let key = self.key.as_deref().map(Template::parse).transpose().map_err(anyhow::Error::msg)?;
        let key = key.or_else(|| self.key_field.as_deref().map(Template::field));
        let encoder = MessageEncoder { key, topics: TOPICS.names(&self.topic, self.max_topics)? };
        let name = format!("Kafka at {}/{}", self.bootstrap_servers, self.topic);
        let topic = Topic::new(name, encoder.topics.constant().map(str::to_owned), self.config()?)?;
        Ok(Shipper::boxed(encoder, topic, &self.batch, self.retry_for))
    }
}

fn check_setting(name: &str, value: &str) -> Option<String> {
    // A check must not load code, and a delivery must be reported without a transaction.
    if ["plugin.library.paths", "transactional.id", "delivery.report.only.error"].contains(&name) {
        return Some("etcdship does not work with this setting".into());
    }
    match ClientConfig::new().set(name, value).create_native_config().err()? {
        KafkaError::ClientConfig(_, why, ..) if why.starts_with("No such") => {
            Some("librdkafka has no such setting".into())
        }
        // librdkafka's own words would repeat the value.
        _ => Some("librdkafka does not take this value".into()),
    }
}

impl KafkaOptions {
    fn config(&self) -> anyhow::Result<ClientConfig> {
        let mut settings: BTreeMap<&str, String> =
            SETTINGS.iter().map(|&(name, value)| (name, value.into())).collect();
        settings.insert("bootstrap.servers", self.bootstrap_servers.clone());
        settings.insert(
            "compression.type",
            ["none", "gzip", "snappy", "lz4", "zstd"][self.compression as usize].into(),
        );
        let sasl = self.sasl.as_ref().filter(|sasl| sasl.enabled != Some(false));
        let tls = self.tls.as_ref().filter(|tls| tls.enabled != Some(false));
        let protocol = if tls.is_some() { "ssl" } else { "plaintext" };
        settings
            .insert("security.protocol", format!("{}{protocol}", if sasl.is_some() { "sasl_" } else { "" }));
        if let Some(sasl) = sasl {
            settings.insert("sasl.mechanism", sasl.mechanism.clone());
            settings.insert("sasl.username", sasl.username.reveal()?);
            settings.insert("sasl.password", sasl.password.reveal()?);
        }
        if let Some(tls) = tls {
            let files = [
                ("ssl.ca.location", &tls.ca_file),
                ("ssl.certificate.location", &tls.crt_file),
                ("ssl.key.location", &tls.key_file),
            ];
            settings.extend(
                files
                    .into_iter()
                    .filter_map(|(name, path)| Some((name, path.as_ref()?.display().to_string()))),
            );
            settings.extend(
                tls.key_pass.as_ref().map(Secret::reveal).transpose()?.map(|pass| ("ssl.key.password", pass)),
            );
            settings.insert(
                "enable.ssl.certificate.verification",
                (tls.verify_certificate != Some(false)).to_string(),
            );
        }
        for (name, value) in &self.librdkafka_options {
            let value = value.reveal()?;
            if let Some(why) = check_setting(name, &value) {
                anyhow::bail!("librdkafka_options: {name}: {why}");
            }
            settings.insert(usual_name(name), value);
        }
        Ok(settings.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
    }
}

/// Settings reach librdkafka in no fixed order, so each must have one name for the user's to win.
fn usual_name(name: &str) -> &str {
    match name {
        "request.required.acks" => "acks",
        "delivery.timeout.ms" => "message.timeout.ms",
        "queue.buffering.max.ms" => "linger.ms",
        "compression.codec" => "compression.type",
        "metadata.broker.list" => "bootstrap.servers",
        "sasl.mechanisms" => "sasl.mechanism",
        name => name,
    }
}

/// Writes each record as its id, its key and its JSON.
struct MessageEncoder {
    key: Option<Template>,
    topics: Names,
}

impl Encode for MessageEncoder {
    fn encode(&self, batch: &Batch, out: &mut Encoded) {
        let (json, mut topics) = (JsonEncoder::new(batch), self.topics.of_batch(&mut out.groups));
        for record in batch.iter() {
            let start = out.bytes.len();
            out.bytes.extend_from_slice(record.fields.record_id.hex().as_flattened());
            self.write_key(record, &mut out.bytes);
            let line_start = out.bytes.len();
            json.write(record, &mut out.bytes);
            let (end, group) = (out.bytes.len(), topics.index(record));
            out.items.push(Item { bytes: start..end, line: line_start..end, group, ..Item::default() });
        }
    }
}

impl MessageEncoder {
    fn write_key(&self, record: Record<'_>, out: &mut Vec<u8>) {
        if self.key.as_ref().is_some_and(|key| key.write(record, LONGEST_KEY, out) > 0) {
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
