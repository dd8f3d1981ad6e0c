//! A log pipeline that understands etcd.

mod codecs;
mod options;
pub mod pipeline;
mod record;
mod sinks;
mod wording;

pub use record::{Batch, Level, Record, Timestamp, Value};
