//! Where records go. A sink says how to encode and how to send; [`crate::delivery`] does the rest.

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

/// The same for two sinks that send to the same place. It is stored, so it must not change between versions.
pub fn destination_id(options: &serde_json::Value) -> u64 {
    let address = ADDRESS_KEYS.iter().filter_map(|key| Some(format!("{key}={}\n", options.get(key)?)));
    xxhash_rust::xxh3::xxh3_64(address.collect::<String>().as_bytes())
}
