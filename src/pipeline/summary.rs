use std::fmt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use super::SinkCounters;
use crate::record::{Batch, RecordType};
use crate::wording::counted;

/// What a run did. It displays as one line.
#[derive(Debug)]
#[non_exhaustive]
pub struct Summary {
    /// Records read from all sources.
    pub read: u64,
    /// Incident events of an earlier tier, which were dropped in favour of this run's own.
    pub(crate) superseded: u64,
    /// Inputs that could not be read, or not to their end.
    pub read_failures: u64,
    /// One for each sink.
    pub sinks: Vec<SinkSummary>,
    /// False if reading ended because no sink took any more.
    pub(crate) read_all: bool,
    /// For each stream, a file and line up to which every sink has everything.
    pub(crate) acknowledged: Vec<String>,
}

/// One sink's balance: `read + derived + recovered = delivered + filtered + rejected + dropped + pending`.
#[derive(Debug)]
#[non_exhaustive]
pub struct SinkSummary {
    /// The sink's name in the pipeline.
    pub name: String,
    /// Records that etcdship made for this sink, such as incident events and gaps.
    pub derived: u64,
    /// Left in its disk buffer by an earlier run.
    pub recovered: u64,
    /// Stored by the destination.
    pub delivered: u64,
    /// Read, but kept from this sink by the pipeline.
    pub filtered: u64,
    /// Refused by the destination for good.
    pub rejected: u64,
    /// The file that holds the rejected records.
    pub dead_letter_file: Option<PathBuf>,
    /// Turned away by a full buffer, or lost in a damaged one.
    pub dropped: u64,
    /// Whether its buffer was damaged, so that not all of `dropped` were dropped on purpose.
    pub(crate) is_damaged: bool,
    /// Given to the sink, and still unsettled when it ended.
    pub pending: u64,
    /// How many of the pending records are in its disk buffer, for the next run.
    pub buffered: u64,
    pub(super) forgot_acknowledged: bool,
    /// Why the sink ended early, if it failed.
    pub error: Option<anyhow::Error>,
}

impl SinkSummary {
    pub(super) fn succeeded(&self) -> bool {
        self.error.is_none() && self.rejected == 0 && !self.is_damaged
    }

    pub(super) fn new(name: &str, read: u64, counters: &SinkCounters, outcome: anyhow::Result<()>) -> Self {
        let SinkCounters { delivered, rejected, own, recovered, dropped, buffered, .. } = counters;
        let [delivered, rejected, own, recovered, dropped, buffered] =
            [delivered, rejected, own, recovered, dropped, buffered].map(|count| count.load(Relaxed));
        let [given, derived] = [&counters.given, &counters.derived].map(|count| count.load(Relaxed));
        let pending = counters.pending();
        Self {
            name: name.to_owned(),
            derived: derived + own,
            recovered,
            delivered,
            filtered: read.saturating_sub(given - derived + counters.read_before.get().unwrap_or(&0)),
            rejected,
            dead_letter_file: counters.dead_letter_file.get().cloned(),
            dropped,
            is_damaged: counters.is_damaged.load(Relaxed),
            pending,
            // A batch stays in the buffer until all of it is settled.
            buffered: buffered.min(pending),
            forgot_acknowledged: counters.forgot_acknowledged.load(Relaxed),
            error: outcome.err(),
        }
    }
}

/// How many of the records were read, rather than made by etcdship.
pub fn logs_in(batch: &Batch) -> u64 {
    batch.iter().filter(|record| record.fields.record_type == RecordType::Log).count() as u64
}

impl Summary {
    /// Whether all input was read, and nothing was refused or left behind. A closed pipe is no failure.
    pub fn succeeded(&self) -> bool {
        self.read_failures == 0 && self.sinks.iter().all(SinkSummary::succeeded)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "read {}", counted(self.read, "record"))?;
        if self.superseded > 0 {
            write!(f, ", and dropped {} of an earlier tier", counted(self.superseded, "incident event"))?;
        }
        if !self.read_all {
            f.write_str(" and stopped, as no sink took more")?;
        }
        if self.read_failures > 0 {
            write!(f, "; {} not read whole", counted(self.read_failures, "input"))?;
        }
        self.sinks.iter().try_for_each(|sink| write!(f, "; {sink}"))
    }
}

impl fmt::Display for SinkSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} delivered, {} rejected", self.name, self.delivered, self.rejected)?;
        if let Some(file) = &self.dead_letter_file {
            write!(f, " (kept in {})", file.display())?;
        }
        let rest = [
            (self.filtered, "filtered"),
            (self.dropped, "dropped"),
            (self.buffered, "left in the buffer"),
            (self.pending - self.buffered, "not delivered"),
        ];
        for (count, what) in rest {
            if count > 0 {
                write!(f, ", {count} {what}")?;
            }
        }
        let own = (self.derived > 0).then(|| format!("{} of etcdship's own", counted(self.derived, "event")));
        let recovered = (self.recovered > 0).then(|| format!("{} recovered from the buffer", self.recovered));
        let added: Vec<String> = own.into_iter().chain(recovered).collect();
        if !added.is_empty() {
            write!(f, " (with {})", added.join(" and "))?;
        }
        Ok(())
    }
}
