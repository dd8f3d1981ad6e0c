use std::fmt;

use super::SinkCounters;
use crate::wording::counted;

/// What a run did. It displays as one line.
#[derive(Debug)]
#[non_exhaustive]
pub struct Summary {
    /// Records read from all sources.
    pub read: u64,
    /// Inputs that could not be read, or not to their end.
    pub read_failures: u64,
    /// One for each sink.
    pub sinks: Vec<SinkSummary>,
    /// False if reading ended because no sink took any more.
    pub(crate) read_all: bool,
    /// For each stream, a file and line up to which every sink has everything.
    pub(crate) acknowledged: Vec<String>,
}

/// One sink's balance: `read + derived = delivered + filtered + rejected + pending`.
#[derive(Debug)]
#[non_exhaustive]
pub struct SinkSummary {
    /// As in the pipeline.
    pub name: String,
    /// Records that transforms made for this sink, such as incident events.
    pub derived: u64,
    /// Stored by the destination.
    pub delivered: u64,
    /// Read, but kept from this sink by the pipeline.
    pub filtered: u64,
    /// Refused by the destination for good.
    pub rejected: u64,
    /// Given to the sink, and still unsettled when it ended.
    pub pending: u64,
    /// Why the sink ended early, if it failed.
    pub error: Option<anyhow::Error>,
}

impl SinkSummary {
    pub(super) fn new(
        name: &str,
        read: u64,
        (given, derived): (u64, u64),
        counters: &SinkCounters,
        outcome: anyhow::Result<()>,
    ) -> Self {
        let (delivered, rejected) = (counters.delivered(), counters.rejected());
        let (filtered, pending) =
            (read.saturating_sub(given - derived), given.saturating_sub(delivered + rejected));
        Self { name: name.to_owned(), derived, delivered, filtered, rejected, pending, error: outcome.err() }
    }
}

impl Summary {
    /// Whether all input was read, and nothing was refused or left behind. A closed pipe is no failure.
    pub fn succeeded(&self) -> bool {
        self.read_failures == 0 && self.sinks.iter().all(|sink| sink.error.is_none() && sink.rejected == 0)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "read {}", counted(self.read, "record"))?;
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
        for (count, what) in [(self.filtered, "filtered"), (self.pending, "not delivered")] {
            if count > 0 {
                write!(f, ", {count} {what}")?;
            }
        }
        if self.derived > 0 {
            write!(f, " (with {} of etcdship's own)", counted(self.derived, "event"))?;
        }
        Ok(())
    }
}
