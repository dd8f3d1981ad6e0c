//! Sources: the components that bring input into a pipeline.
//!
//! A source only reads; parsing happens in the decoder. It announces one `Feed` for each input that must stay in
//! order, and sends `SourceEvent`s through it. Feeds are of two kinds:
//!
//! - Feeds of lines (`file`, `stdin`, `journald`, `etcd_metrics`) carry blocks of whole lines. A source that can
//!   resume attaches its position, which the pipeline saves once the sinks have acknowledged everything before it.
//!   `lines` cuts bytes into such blocks.
//! - Feeds of messages (`http`, `host`, `kafka`, `loki`) carry self-contained messages, with metadata that names the
//!   stream and the cluster. `message_sender` serves the sources whose senders wait for delivery.
//!
//! A source never saves a position, commits an offset or answers a sender with success before delivery. It reports
//! input that it cannot read through `Reading::fail`, which makes the run end with status 1, and input that it knows
//! to be lost as a `SourceEvent::Gap`.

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
