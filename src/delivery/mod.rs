//! Moves batches from the pipeline to each sink, and reports when they are safe, so that the checkpoint can advance.
//! Nothing here knows a particular destination: those are in `sinks`.
//!
//! ```text
//! pipeline ─▶ runner ─▶ sink
//!               │         └─ for a network sink: encode ─▶ retrying sender ─▶ destination
//!               └─ buffer: memory, then disk                    └─ dead letters
//! ```
//!
//! # The path of a batch
//!
//! Every sink has a [`Runner`], a task that lives for as long as the sink is in the pipeline. The runner takes a
//! batch when its buffer has room, adds it to the backlog, and hands it to the sink with an [`Ack`]. When the sink
//! confirms the `Ack`, the runner forgets the batch. If the sink falls behind, the backlog is written to the disk
//! buffer and read back later. If the buffer is full, the runner either takes no more batches, which stops the
//! reading, or drops them.
//!
//! A network sink implements only [`Encode`] and [`Destination`]. A [`RetryingSender`] makes a [`Sink`] of those two:
//! it gathers records into requests, retries and splits them, and writes dead letters.
//!
//! | File | Job |
//! |---|---|
//! | `sink.rs` | What every sink implements, and what it is given |
//! | `runner.rs` | Feeds one sink, swaps it in a reload, and saves what is undelivered at the end |
//! | `backlog.rs` | The one list of a sink's unacknowledged batches |
//! | `buffer.rs` | Decides when batches are taken in, written to disk or dropped |
//! | `disk/` | The queue on disk |
//! | `losses.rs` | Reports dropped and damaged records, in the log and as `gap` records |
//! | `destination.rs` | What a network sink implements, and the kinds of failure |
//! | `encode.rs` | Encodes batches in parallel, keeping their order |
//! | `sender/scheduler.rs`, `key_queue.rs` | A queue for each ordering key, and when each makes an attempt |
//! | `sender/outcomes.rs`, `health.rs` | What follows from a response, and how long a failing key waits |
//! | `sender/refusals.rs` | Whether a refusal is about the record or the sender |
//! | `sender/eviction.rs` | Makes dead letters of a *held* key's records, which are being refused as a wrong setup, when they fill the memory that other keys need |
//! | `retry.rs` | Exponential backoff, and when a finite run gives up |
//! | `dead_letters.rs` | The file of rejected records |
//! | `options.rs`, `counters.rs` | The options that all sinks have, and the counts for the summary and metrics |
//!
//! # Invariants
//!
//! - A record is *settled* once it is delivered, or rejected and in a synced dead-letter file.
//! - The runner acknowledges a batch to the pipeline when each of its records is settled, in a synced segment of the
//!   disk buffer, or given up under `drop_newest`. With `drop_newest` and no usable disk, that is at once.
//! - A sink may confirm batches in any order. The runner acknowledges them in order, as a count.
//! - A sink that has settled part of a batch reports which records are left (it *narrows* the batch). So a held
//!   stream does not pin the memory of other streams' records, and a sink's replacement does not resend them.
//! - Only a *finite* run, one that ends by itself, gives up on a destination. A live run retries until it stops, or a
//!   reload replaces the sink.
//! - For each sink, given + own `gap` records + recovered from disk = delivered + rejected + dropped + pending.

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
