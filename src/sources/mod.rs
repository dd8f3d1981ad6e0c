//! Where lines come from.

mod archive;
mod content;
mod file;
pub mod host;
mod http;
mod inlet;
mod inputs;
mod journald;
#[cfg(feature = "kafka")]
mod kafka;
mod lines;
mod pipe;
mod stdin;

use crate::options::Kind;
use crate::pipeline::Source;
pub use file::progress;

pub const KINDS: &[Kind<Box<dyn Source>>] = &[
    Kind::of::<file::FileOptions>("file"),
    Kind::of::<stdin::StdinOptions>("stdin"),
    Kind::of::<journald::JournaldOptions>("journald"),
    Kind::of::<http::HttpOptions>("http"),
    #[cfg(feature = "kafka")]
    Kind::of::<kafka::KafkaOptions>("kafka"),
    Kind::of::<host::HostOptions>("host"),
];
