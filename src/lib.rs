//! A log pipeline that understands etcd.
//!
//! [`LogReader`] turns lines into [`Record`]s. [`pipeline::Pipeline`] runs a pipeline file, with
//! sinks of your own if you like.

#[doc(hidden)]
pub mod cli;
mod codecs;
mod conditions;
mod config;
mod embedded;
mod etcd;
mod incidents;
#[cfg(feature = "kafka")]
mod kafka;
mod options;
pub mod pipeline;
mod record;
mod report;
mod sinks;
mod sources;
mod state;
mod telemetry;
mod testing;
mod transforms;
mod wording;

pub use embedded::{Embedded, Sender};
pub use etcd::LogReader;
pub use incidents::IncidentTracker;
pub use record::{Batch, Level, Record, Timestamp, Value};
