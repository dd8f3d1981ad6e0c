//! Where lines come from.

mod etcd_metrics;
mod file;
pub mod host;
mod http;
mod journald;
#[cfg(feature = "kafka")]
mod kafka;
mod lines;
mod loki;
mod message_sender;
mod stdin;

use crate::options::Kind;
use crate::pipeline::Source;
use crate::web::ConnectionOptions;
pub use file::{path_to_text, progress};

pub const KINDS: &[Kind<Box<dyn Source>>] = &[
    Kind::of::<file::FileOptions>("file"),
    Kind::of::<stdin::StdinOptions>("stdin"),
    Kind::of::<journald::JournaldOptions>("journald"),
    Kind::of::<http::HttpOptions>("http"),
    #[cfg(feature = "kafka")]
    Kind::of::<kafka::KafkaOptions>("kafka"),
    Kind::with_shared::<loki::LokiOptions, ConnectionOptions>("loki"),
    Kind::with_shared::<etcd_metrics::EtcdMetricsOptions, ConnectionOptions>("etcd_metrics"),
    Kind::of::<host::HostOptions>("host"),
];
