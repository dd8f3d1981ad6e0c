//! Where lines come from.

mod file;
pub mod host;
mod http;
mod inlet;
mod journald;
#[cfg(feature = "kafka")]
mod kafka;
mod lines;
mod stdin;

use crate::options::Kind;
use crate::pipeline::Source;
pub use file::{path_to_text, progress};

pub const KINDS: &[Kind<Box<dyn Source>>] = &[
    Kind::of::<file::FileOptions>("file"),
    Kind::of::<stdin::StdinOptions>("stdin"),
    Kind::of::<journald::JournaldOptions>("journald"),
    Kind::of::<http::HttpOptions>("http"),
    #[cfg(feature = "kafka")]
    Kind::of::<kafka::KafkaOptions>("kafka"),
    Kind::of::<host::HostOptions>("host"),
];
