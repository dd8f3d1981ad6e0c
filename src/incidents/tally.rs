//! Counts for metrics that the logs show and etcd's own metrics do not, with bounded label sets.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{Incident, Status};
use crate::record::{Record, RecordId};

/// Limit: Label sets in each metric of requests, leaderless time or incidents. Further sets are counted together, with
/// every label `overflow`.
const MAX_SERIES: usize = 4096;
const OVERFLOW: &str = "overflow";
const MAX_LABEL_BYTES: usize = 128;

/// Counts by their labels, which are kept joined by line ends so that finding one allocates nothing.
#[derive(Debug, Default)]
pub struct Counts {
    counts: HashMap<String, f64>,
    key: String,
}

impl Counts {
    pub fn add<const N: usize>(&mut self, labels: [&str; N], amount: f64) {
        self.key.clear();
        for label in labels {
            let label = &label[..label.floor_char_boundary(MAX_LABEL_BYTES)];
            self.key.extend([label.split('\n').next().unwrap_or_default(), "\n"]);
        }
        match (self.counts.len(), self.counts.get_mut(&self.key)) {
            (_, Some(count)) => *count += amount,
            (..MAX_SERIES, None) => _ = self.counts.insert(self.key.clone(), amount),
            _ => *self.counts.entry(format!("{OVERFLOW}\n").repeat(N)).or_default() += amount,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Vec<&str>, f64)> {
        self.counts.iter().map(|(key, count)| (key.split_terminator('\n').collect(), *count))
    }

    /// By cluster, kind, cause and severity.
    pub fn add_incident(&mut self, incident: &Incident) {
        let cluster = incident.cluster_name.as_deref().unwrap_or_default();
        self.add([cluster, incident.kind.name(), incident.cause.name(), incident.severity.name()], 1.0);
    }
}

#[derive(Debug, Default)]
pub struct Tally {
    /// These two by cluster, Kubernetes resource and operation.
    pub slow_requests: Counts,
    pub failed_requests: Counts,
    /// By cluster.
    pub leaderless_seconds: Counts,
    pub closed_incidents: Counts,
    /// How much of each open incident's time without a leader has been counted.
    counted_ms: BTreeMap<RecordId, u64>,
}

impl Tally {
    /// Starts with incidents that are already open. An earlier run has counted their time so far.
    pub fn starting_with(open: &[Incident]) -> Self {
        Self { counted_ms: open.iter().map(|it| (it.id, it.leaderless_ms)).collect(), ..Self::default() }
    }

    #[inline]
    pub fn count_request(&mut self, record: Record<'_>) {
        let (fields, request) = (record.fields, &record.fields.request);
        let counts =
            [(request.primary, &mut self.slow_requests), (request.counts_failed, &mut self.failed_requests)];
        for (_, counts) in counts.into_iter().filter(|(is_first, _)| *is_first) {
            let cluster = record.origin.cluster_name.as_deref().unwrap_or_default();
            let resource = fields.k8s_resource.map_or("", |resource| record.escaped(resource));
            counts.add([cluster, resource, request.op.unwrap_or_default()], 1.0);
        }
    }

    pub fn count_incident(&mut self, incident: &Incident) {
        let counted = self.counted_ms.remove(&incident.id).unwrap_or_default();
        let more = incident.leaderless_ms.saturating_sub(counted) as f64 / 1000.0;
        self.leaderless_seconds.add([incident.cluster_name.as_deref().unwrap_or_default()], more);
        match incident.status {
            Status::Closed => self.closed_incidents.add_incident(incident),
            _ => _ = self.counted_ms.insert(incident.id, counted.max(incident.leaderless_ms)),
        }
    }

    /// Takes all incidents that are open now.
    pub fn count_open(&mut self, open: &[Incident]) {
        open.iter().for_each(|incident| self.count_incident(incident));
        // Some may have gone to another instance without closing.
        self.counted_ms = open.iter().filter_map(|it| self.counted_ms.remove_entry(&it.id)).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn label_sets_past_the_bound_are_counted_together() {
        let mut counts = Counts::default();
        (0..MAX_SERIES + 10).chain([0]).for_each(|number| counts.add([&number.to_string(), "x\ny"], 1.0));
        let count =
            |labels: [&str; 2]| counts.iter().find(|(known, _)| *known == labels).map(|(_, count)| count);
        assert_eq!((count(["0", "x"]), count([OVERFLOW; 2])), (Some(2.0), Some(10.0)));
        assert_eq!(counts.iter().count(), MAX_SERIES + 1);
    }
}
