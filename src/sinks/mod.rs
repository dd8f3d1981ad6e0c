//! Where records go. A sink says how to encode and how to send; `delivery` does the rest.

pub mod buffer;
pub mod dead_letters;
mod delivery;
mod file;
mod http;
#[cfg(feature = "kafka")]
mod kafka;
mod lines;
mod loki;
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
];
