//! Where records go. A sink says how to encode and how to send; `delivery` does the rest.

mod delivery;
mod file;
mod http;
#[cfg(feature = "kafka")]
mod kafka;
mod lines;
mod loki;
mod stdout;
mod template;
mod web;

use crate::options::Kind;
use crate::pipeline::Sink;

pub const KINDS: &[Kind<Box<dyn Sink>>] = &[
    Kind::of::<stdout::StdoutOptions>("stdout"),
    Kind::of::<file::FileOptions>("file"),
    Kind::of::<loki::LokiOptions>("loki"),
    #[cfg(feature = "kafka")]
    Kind::of::<kafka::KafkaOptions>("kafka"),
    Kind::of::<http::HttpOptions>("http"),
];
