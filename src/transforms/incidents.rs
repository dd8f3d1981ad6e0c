//! The `incidents` transform: connects [`IncidentTracker`] to the pipeline, its checkpoints and its metrics.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::incidents::{Counts, IncidentTracker, Thresholds};
use crate::options::{Fault, Options};
use crate::pipeline::{Flush, Keys, State, Transform};
use crate::record::{Batch, Timestamp};
use crate::state::formats::INCIDENTS;
use crate::telemetry::{MetricsSnapshot, metrics};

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
        self.read_at(batch, Timestamp::now());
    }

    fn flush(&mut self, why: Flush<'_>) -> Batch {
        match why {
            Flush::Tick(watermark) => self.pass_second(watermark),
            Flush::Commit(Some(cluster_names)) => self.shrink_backlogs(cluster_names),
            Flush::Commit(None) | Flush::Stop { is_saved: true } => Batch::default(),
            Flush::Stop { is_saved: false } => self.judge_backlogs(),
            Flush::End => self.finish(),
        }
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(self)
    }

    fn note_reload(&mut self) {
        self.remind_soon();
    }

    fn measure(&mut self, readings: &mut MetricsSnapshot) {
        let waiting = self.fleet().backlogs.waiting();
        readings
            .samples
            .extend(waiting.map(|(name, lines)| metrics::WAITING_LINES.sample(&[name], lines as f64)));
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

impl State for IncidentTracker {
    fn save(&self, keys: Keys<'_>) -> Option<Value> {
        Some(match keys {
            Keys::All => INCIDENTS.save_compact(self.fleet()),
            Keys::Clusters(names) => INCIDENTS.save_compact(&self.fleet().named(names)),
        })
    }

    fn load(&mut self, saved: &Value) -> anyhow::Result<()> {
        Ok(INCIDENTS.load(saved).map(|fleet| self.load_fleet(fleet))?)
    }

    fn remove(&mut self, cluster_names: &BTreeSet<String>) {
        self.remove_clusters(cluster_names);
    }
}
