//! The engine: topology, merging, back-pressure, checkpoints, reloads and shutdown. It knows nothing of etcd or of
//! any destination. [`Pipeline`] is the entry point, and [`Sink`] is the trait for a sink of your own.
//!
//! ```text
//! sources ─▶ decoders ─▶ merge ─▶ transforms ─▶ sinks
//!            a task for  └─── the driver ───┘   a task for
//!            each feed                          each sink
//! ```
//!
//! # The path of a record
//!
//! A source (`source.rs`) announces feeds of events: a file's stream is one feed, and so is a Kafka partition. Each
//! feed has a decoder task, which frames its blocks or messages, has them parsed in parallel, and adds context in
//! order.
//!
//! One task, the driver (`driver/`), merges the streams (`merge/`), calls the transforms (`graph.rs`), and shares
//! each batch among the sinks' tasks (`sink_handle.rs`). One batch waits for each stream and two for each sink, so a
//! sink that takes no more stops the reading. `run.rs` starts these tasks and ends them in order.
//!
//! Finite streams, and followed ones with a backlog, are merged by time. Pushed records cannot wait, and pass at
//! once. Each second of a live run, transforms get a tick with a watermark: the wall clock, and whether the input has
//! been read up to it.
//!
//! # Checkpoints and commits
//!
//! Each sink acknowledges its batches in order, by a count. Once a second the driver queues a barrier, which can
//! carry every stream's position and every transform's state (`checkpoint.rs`). A barrier takes effect when every
//! sink has acknowledged all batches before it, and none does after a failure. `state_folder.rs` saves it.
//!
//! The `http`, `kafka` and `host` sources give feeds of messages, each with many streams. A commit token
//! (`commit.rs`) travels behind the messages as a barrier does, and is answered when everything before it is
//! acknowledged. For Kafka it also collects the state of the feed's clusters, from which another instance can
//! continue.
//!
//! # Reloads
//!
//! A reload has two parts, as the driver may be waiting for the very sink that the reload fixes. `reload.rs` compares
//! the pipelines, and starts, replaces and removes sinks at once. The driver adopts the rest between two batches.

mod checkpoint;
mod commit;
mod driver;
mod graph;
mod merge;
mod reload;
mod run;
mod run_metrics;
mod sink_handle;
mod source;
pub(crate) mod state_folder;
mod streams;
mod summary;
#[cfg(test)]
mod tests;
mod transform;

pub use crate::delivery::{Ack, Delivery, Sink, SinkCounters, SinkInput};
pub(crate) use checkpoint::{Checkpoint, ResumePoint};
pub(crate) use commit::{CommitToken, KeyedState};
pub(crate) use graph::{Component, Node};
pub(crate) use reload::Reload;
pub(crate) use run::Control;
pub use run::Pipeline;
pub(crate) use run_metrics::RunMetrics;
pub(crate) use source::{Feed, MAX_STREAMS, Reading, Shard, Source, SourceEvent, SourceOutput};
use summary::logs_in;
pub use summary::{SinkSummary, Summary};
pub(crate) use transform::{Decoded, Decoder, DecoderOutput, Flush, Keys, State, Transform};
