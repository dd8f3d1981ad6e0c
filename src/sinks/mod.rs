//! Where records go. A sink says how to encode and how to send; `delivery` does the rest.

mod alertmanager;
pub mod buffer;
pub mod dead_letters;
mod delivery;
mod elasticsearch;
mod file;
mod http;
#[cfg(feature = "kafka")]
mod kafka;
mod lines;
mod loki;
mod otlp;
mod protobuf;
mod safekeeping;
mod stdout;
mod template;
mod web;

use crate::options::Kind;
use crate::pipeline::Sink;
pub use safekeeping::Safekeeping;

pub const KINDS: &[Kind<Box<dyn Sink>>] = &[
    Kind::of::<stdout::StdoutOptions>("stdout"),
    Kind::of::<file::FileOptions>("file"),
    Kind::of::<loki::LokiOptions>("loki"),
    #[cfg(feature = "kafka")]
    Kind::of::<kafka::KafkaOptions>("kafka"),
    Kind::of::<http::HttpOptions>("http"),
    Kind::of::<otlp::OtlpOptions>("otlp"),
    Kind::of::<elasticsearch::ElasticsearchOptions>("elasticsearch"),
    Kind::of::<alertmanager::AlertmanagerOptions>("alertmanager"),
];
