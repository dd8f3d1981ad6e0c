//! Topology, back-pressure, acknowledgements and shutdown. Knows nothing of etcd or any destination.
//!
//! Each stream is decoded by a task of its own. One driver merges the streams, runs the transforms,
//! which are plain functions, and hands each batch to the sinks' tasks. Every channel between them
//! holds at most a few batches, so a sink whose buffer is full slows the sources.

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
