//! A log pipeline that understands etcd.
//!
//! [`LogReader`] turns lines into [`Record`]s. [`pipeline::Pipeline`] runs a pipeline file, with
//! sinks of your own if you like.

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
