//! The `incidents` transform.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::incidents::{IncidentTracker, Thresholds};
use crate::options::{Fault, Options};
use crate::pipeline::{Transform, compact, expand};
use crate::record::{Batch, Timestamp};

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
        Some(compact(self.fleet()))
    }

    fn restore(&mut self, snapshot: &Value) -> anyhow::Result<()> {
        Ok(expand(snapshot).map(|fleet| Self::restore(self, fleet))?)
    }

    fn share(&self, cluster_names: &BTreeSet<String>) -> Option<Value> {
        Some(compact(&self.fleet().named(cluster_names, true)))
    }

    fn inherit(&mut self, share: &Value) -> anyhow::Result<()> {
        Ok(expand(share).map(|fleet| Self::inherit(self, fleet))?)
    }

    fn surrender(&mut self, cluster_names: &BTreeSet<String>) {
        Self::surrender(self, cluster_names);
    }

    fn superseded(&self) -> u64 {
        Self::superseded(self)
    }
}
