//! The `incidents` transform.

use crate::incidents::{IncidentTracker, Thresholds};
use crate::options::{Fault, Options};
use crate::pipeline::Transform;
use crate::record::{Batch, Timestamp};

impl Options<Box<dyn Transform>> for Thresholds {
    fn check(&self) -> Vec<Fault> {
        let zero = [
            ("outage_after", self.outage_after.0.is_zero()),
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

    fn snapshot(&self) -> Option<serde_json::Value> {
        Some(Self::snapshot(self))
    }

    fn restore(&mut self, snapshot: &serde_json::Value) -> anyhow::Result<()> {
        Ok(Self::restore(self, snapshot)?)
    }
}
