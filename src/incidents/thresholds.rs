use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::options::Period;

/// The options of the `incidents` transform.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Thresholds {
    /// How long requests must go unanswered, or a cluster be without a leader, to be critical.
    pub outage_after: Period,
    /// How long a sampled member may give no answer, while nothing is heard of its peers either, before that is critical.
    pub silent_after: Period,
    /// One request this slow makes slowness a warning.
    pub very_slow: Period,
    /// The silence that closes slowness and repeated failures.
    pub quiet_after: Period,
    /// How long a recovered outage stays open, for late lines and lagging streams.
    pub settle_after: Period,
    /// How long a member that has just started may be without a leader or its peers.
    pub startup_grace: Period,
    /// How long a member that was stopped on purpose, or just added, may stay away.
    pub planned_grace: Period,
    /// In how many different seconds TLS or auth must fail, or an error must come, to be an incident.
    pub repeated_failures: u32,
    /// The silence after which a live run forgets a cluster, and closes its incidents as `evicted`.
    pub evict_after: Period,
    /// How long the incidents of a pushed backlog wait for a known member that is behind and sends nothing.
    pub reorder_wait: Period,
}

impl Default for Thresholds {
    fn default() -> Self {
        let seconds = |seconds| Period(Duration::from_secs(seconds));
        Self {
            outage_after: seconds(3),
            silent_after: seconds(60),
            very_slow: seconds(1),
            quiet_after: seconds(300),
            settle_after: seconds(30),
            startup_grace: seconds(30),
            planned_grace: seconds(300),
            repeated_failures: 3,
            evict_after: seconds(24 * 3600),
            reorder_wait: seconds(180),
        }
    }
}
