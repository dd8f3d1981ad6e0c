//! Gets batches from the pipeline to a sink, and says when they are safe. Knows no destination.
//!
//! ```text
//! pipeline ─▶ runner ─▶ sink
//!               │         └─ for a network sink: encode ─▶ retrying sender ─▶ destination
//!               └─ buffer: memory, then disk                    └─ dead letters
//! ```
//!
//! Every sink has a [`Runner`], which alone tracks the batches that are not acknowledged. A network sink
//! implements [`Destination`], and is run by a [`RetryingSender`].

mod backlog;
mod buffer;
mod counters;
pub mod dead_letters;
mod destination;
pub mod disk;
mod encode;
mod losses;
mod options;
mod retry;
mod runner;
mod sender;
mod sink;

pub use counters::SinkCounters;
pub use destination::{Destination, Entry, ErrorKind, Failure, Outcome, Reason, Refusal};
pub use encode::{Encode, Encoded, EncodedBatches, Item};
pub use options::{CommonSinkOptions, ConfiguredSink, OptionalRecords};
pub use retry::{Outage, default_retry_for};
pub use runner::{Replacement, Runner, RunnerHandle, SHUTDOWN_GRACE};
pub use sender::{BatchOptions, RetryingSender, seconds_fault};
pub use sink::{Ack, Delivery, Sink, SinkContext, SinkInput};
