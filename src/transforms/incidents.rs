//! The `incidents` transform.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::incidents::{Counts, IncidentTracker, Thresholds};
use crate::options::{Fault, Options};
use crate::pipeline::Transform;
use crate::record::{Batch, Timestamp};
use crate::state::formats::INCIDENTS;
use crate::telemetry::{Readings, metrics};

impl Options<Box<dyn Transform>> for Thresholds {
    fn check(&self) -> Vec<Fault> {
        let zero = [
            ("outage_after", self.outage_after.0.is_zero()),
            ("evict_after", self.evict_after.0.is_zero()),
            ("repeated_failures", self.repeated_failures == 0),
        ];
        zero.into_iter()
            .filter(|(_, is_zero)| *is_zero)
            .map(|(key, _)| Fault::new(&[key], "must be more than zero"))
            .collect()
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Transform>> {
        Ok(Box::new(IncidentTracker::new(*self)))
    }
}

impl Transform for IncidentTracker {
    fn apply(&mut self, batch: &mut Batch) {
        self.read(batch);
    }

    fn tick(&mut self, now: Timestamp) -> Batch {
        Self::tick(self, now)
    }

    fn finish(&mut self) -> Batch {
        Self::finish(self)
    }

    fn release_old(&mut self) -> Batch {
        self.pass_second(Timestamp::now())
    }

    fn snapshot(&self) -> Option<Value> {
        Some(INCIDENTS.save_compact(self.fleet()))
    }

    fn restore(&mut self, snapshot: &Value) -> anyhow::Result<()> {
        Ok(INCIDENTS.load(snapshot).map(|fleet| Self::restore(self, fleet))?)
    }

    fn note_reload(&mut self) {
        self.remind_soon();
    }

    fn share(&self, cluster_names: &BTreeSet<String>) -> Option<Value> {
        Some(INCIDENTS.save_compact(&self.fleet().named(cluster_names)))
    }

    fn inherit(&mut self, share: &Value) -> anyhow::Result<()> {
        Ok(INCIDENTS.load(share).map(|fleet| Self::inherit(self, fleet))?)
    }

    fn surrender(&mut self, cluster_names: &BTreeSet<String>) {
        Self::surrender(self, cluster_names);
    }

    fn measure(&mut self, readings: &mut Readings) {
        let ((open, tally), mut open_counts) = (Self::measure(self), Counts::default());
        open.iter().for_each(|incident| open_counts.add_incident(incident));
        readings
            .open_incidents
            .extend(open.iter().filter_map(|incident| serde_json::to_string(incident).ok()));
        for (metric, counts) in [
            (metrics::SLOW_REQUESTS, &tally.slow_requests),
            (metrics::FAILED_REQUESTS, &tally.failed_requests),
            (metrics::LEADERLESS, &tally.leaderless_seconds),
            (metrics::INCIDENTS, &tally.closed_incidents),
            (metrics::OPEN_INCIDENTS, &open_counts),
        ] {
            readings.samples.extend(counts.iter().map(|(labels, count)| metric.sample(&labels, count)));
        }
    }

    fn superseded(&self) -> u64 {
        Self::superseded(self)
    }
}
