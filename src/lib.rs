//! A log pipeline that understands etcd.
//!
//! | To | Use | Needs |
//! |---|---|---|
//! | Parse lines | [`LogReader`], which gives a [`Batch`] of [`Record`]s | Nothing |
//! | Track incidents | [`IncidentTracker`] | Nothing |
//! | Run a pipeline with sinks of your own | [`pipeline::Pipeline`], [`pipeline::Sink`] | A tokio runtime |
//! | Feed a pipeline file from your program | [`Embedded`] | A thread that may block |
//!
//! With `default-features = false` the crate builds without Kafka, and so without librdkafka. Its own messages go to
//! your `tracing` subscriber.
//!
//! # Parsing lines and tracking incidents
//!
//! A [`LogReader`] belongs to one member's log, as it learns from the lines which member that is. Give it whole
//! lines, many at a time if speed matters. [`Record::get`] reads any field by name.
//!
//! One [`IncidentTracker`] takes the batches of all members, in order of time. It stamps their records, and inserts
//! its events among them. Both types hold records back until `finish`. `examples/incidents.rs` prints the incident
//! events of a log:
//!
//! ```console
//! $ cargo run --example incidents < examples/outage/etcd-2.log
//! ```
//!
//! # Adding a sink
//!
//! A [`pipeline::Sink`] takes batches from its [`pipeline::SinkInput`], and confirms each [`pipeline::Ack`] once the
//! records are safe. An `Ack` that is dropped is a failure. While a sink takes no batches, the sources wait.
//! `examples/sink.rs` adds a sink that counts tags:
//!
//! ```console
//! $ cargo run --example sink -- examples/outage
//! ```

mod apiserver;
#[doc(hidden)]
pub mod cli;
mod codecs;
mod conditions;
mod config;
mod decode;
mod delivery;
mod embedded;
mod etcd;
mod incidents;
#[cfg(feature = "kafka")]
mod kafka;
mod loki;
mod net;
mod options;
mod otlp;
pub mod pipeline;
mod record;
mod report;
mod sinks;
mod sources;
mod state;
mod telemetry;
mod testing;
mod tls;
mod transforms;
mod warnings;
mod web;
mod wording;

pub use decode::LogReader;
pub use embedded::{Embedded, Sender};
pub use incidents::IncidentTracker;
pub use record::{Batch, Level, Record, Timestamp, Value};

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    /// Guards the hot path by a count, which unlike a time is the same on every machine.
    #[test]
    fn a_line_takes_few_allocations_from_text_to_json() {
        /// Less than one above what it takes, so that one more for each line fails.
        const MAX_FOR_EACH_LINE: f64 = 1.6;
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/lab/mild_disk/m3.log.gz");
        let (mut log, mut json) = (String::new(), Vec::new());
        flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap()).read_to_string(&mut log).unwrap();
        let mut ship = || {
            let (mut batch, mut tracker) =
                (LogReader::new("etcd.log").read(&log), IncidentTracker::default());
            tracker.read(&mut batch);
            json.clear();
            for batch in [batch, tracker.finish()] {
                codecs::Codec::default().write_lines(&batch, &mut json, |_| {});
            }
        };
        // The first run builds the catalogue, which happens once in a process.
        ship();
        let each = allocation_counter::measure(ship).count_total as f64 / log.lines().count() as f64;
        assert!(String::from_utf8(json).unwrap().contains("incident.opened"));
        assert!(each < MAX_FOR_EACH_LINE, "{each:.2} allocations for each line");
        assert!(each + 1.0 > MAX_FOR_EACH_LINE, "only {each:.2} for each line: lower the bound");
    }
}
