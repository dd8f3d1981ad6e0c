//! The sinks, each with its options, in a file or folder of its own. [`KINDS`] lists them for the configuration.
//!
//! A sink defines how records are encoded and sent, and [`crate::delivery`] does the rest. There are three shapes:
//!
//! - `loki`, `kafka`, `http`, `otlp` and `elasticsearch` implement `Encode` and `Destination`, and run inside a
//!   `RetryingSender`, which batches, retries and writes dead letters. `otlp` is the shortest example.
//! - `stdout` and `file` implement `Sink` themselves, and write lines on a thread of their own (`lines.rs`).
//! - `alertmanager` implements `Sink` too, but sends the current state of incidents rather than records.
//!
//! `template` fills `{{ field }}` into names, labels and bodies, and caps how many names log text can create.
//! `protobuf.rs` has the wire format for Loki and OTLP.
//!
//! A sink confirms a batch only when each of its records is delivered or rejected.

mod alertmanager;
mod elasticsearch;
mod file;
mod http;
#[cfg(feature = "kafka")]
mod kafka;
mod lines;
mod loki;
mod otlp;
mod protobuf;
mod stdout;
mod template;

use crate::options::Kind;
use crate::pipeline::Sink;
use crate::web::ConnectionOptions;

pub const KINDS: &[Kind<Box<dyn Sink>>] = &[
    Kind::of::<stdout::StdoutOptions>("stdout"),
    Kind::of::<file::FileOptions>("file"),
    Kind::with_shared::<loki::LokiOptions, ConnectionOptions>("loki"),
    #[cfg(feature = "kafka")]
    Kind::of::<kafka::KafkaOptions>("kafka"),
    Kind::with_shared::<http::HttpOptions, ConnectionOptions>("http"),
    Kind::with_shared::<otlp::OtlpOptions, ConnectionOptions>("otlp"),
    Kind::with_shared::<elasticsearch::ElasticsearchOptions, ConnectionOptions>("elasticsearch"),
    Kind::with_shared::<alertmanager::AlertmanagerOptions, ConnectionOptions>("alertmanager"),
];

/// The options of any sink that say where its records go.
const ADDRESS_KEYS: [&str; 9] =
    ["type", "endpoint", "endpoints", "tenant_id", "uri", "bootstrap_servers", "topic", "bulk", "path"];

/// A hash that is equal for two sinks with the same destination. It is stored, so it must not change between
/// versions.
pub fn destination_id(options: &serde_json::Value) -> u64 {
    let address = ADDRESS_KEYS.iter().filter_map(|key| Some(format!("{key}={}\n", options.get(key)?)));
    xxhash_rust::xxh3::xxh3_64(address.collect::<String>().as_bytes())
}
