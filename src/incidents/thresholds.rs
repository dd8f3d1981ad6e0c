use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::options::Period;

/// Finds incidents, inserts their events, and adds the `incident_` fields to records that are evidence. It holds no
/// record back. Streams form clusters by `cluster_name`, or else by cluster id. Duplicate records count once.
///
/// **Closing.** A dead etcd is silent too, so silence never closes an outage.
///
/// | Trouble | Closes |
/// |---|---|
/// | An outage or alarm | `settle_after` after a leader is elected, a request is served or the alarm ends |
/// | A lost or crashed member | Once it is active or removed, and then quiet |
/// | A stall within four times `quiet_after` of the last | After that long without another |
/// | Slowness, repeated failures | After `quiet_after` without evidence |
/// | A blip, a planned step | After a minute |
/// | A repeated error | After four times `quiet_after` |
/// | Non-critical trouble that returns soon after closing | After 4, then 16 times as long |
///
/// When a finite input ends, what has not recovered is `ongoing`. With saved state, the next run continues it.
///
/// **Separating.** A new kind of trouble is a new incident after `settle_after` of calm, or once slowness has lasted
/// for `quiet_after`. So is the loss of another member, and a member's second death; later deaths join the second. A
/// member that is still away after an outage gets its own incident. A stop, loss or alarm does not join a blip that
/// ended two seconds earlier. A stray slow request does not prolong a recovered incident.
///
/// **Backlogs.** Lines that arrive over 30 s old are evaluated in order of time. Followed files, pipes and journals are
/// merged. Records from `http`, `kafka` and the Fluent Bit plugin pass at once, without `incident_` fields if their
/// evidence must wait. It waits for each member that is behind, until that sends a later line, a live line or a
/// heartbeat, or `reorder_wait` passes. Live lines wait only behind their own cluster's backlog, and only briefly if
/// they show no leader, a crash, an alarm or a failed request. A sender whose lines stay equally old for 30 s counts as
/// live.
///
/// **Late lines.** An old line never raises an alarm that is known to have ended. These old pushed lines are delivered,
/// and can end earlier trouble, but are not evidence:
///
/// - Lines within `settle_after` of a closed incident of the cluster's service, as opposed to TLS, auth or clocks.
/// - Lines from more than `quiet_after` before an open critical incident.
/// - Lines that urgent live ones have overtaken. Waiting resumes once none has come for `reorder_wait`.
///
/// **Wrong dates.** A line dated over a minute from both neighbours is evaluated at the previous line's time, but keeps
/// its `timestamp`. A stream's latest line is compared with the wall clock instead. Two in a row are a clock change,
/// unless a live stream leaps over a day ahead.
///
/// **Samples** are matched to logs by member id.
///
/// | Samples show | Result |
/// |---|---|
/// | A refused connection, or two missed samples | The member is down: a warning, or `quorum_loss` for a majority |
/// | No answer ever, or none from a member known to run | A `risk`, `metrics_unreachable`, after `startup_grace` |
/// | An alarm in `/health` | Critical until it is gone |
/// | Mean fsyncs of 50 ms or commits of 250 ms, twice in a row | A warning, `slow_disk` |
/// | Half of the CPU periods throttled, twice in a row | A warning, `cpu_throttled` |
/// | Round trips of 150 ms, twice in a row (measured every 30 s) | A warning, `network` |
/// | A round trip of 25 ms and four times the previous one | `info` |
/// | Fsyncs of 20 ms and three times the usual, or 25% throttling | Only explains slow requests |
///
/// **Offenders.** Only load that has risen, in samples or in etcd's very large requests, has an offender. The API
/// server's log or audit log must show a client whose requests:
///
/// - are at least three times as many as in the minute before;
/// - account for the rise, and match any resource that etcd's keys show;
/// - add three times the load of all other such clients together.
///
/// Otherwise `offender` has at most a resource and a verb. Naming needs a `scrape_interval_secs` of 30 or less, and
/// misses load that predates the input or grows over hours.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Thresholds {
    /// How long requests must go unanswered, or a cluster be without a leader, for the incident to be critical.
    pub outage_after: Period,
    /// How long a sampled member may give no answer, while nothing is heard of its peers either, before the incident is
    /// critical, with scope `unknown`. It does not apply after a clean stop in the member's log.
    pub silent_after: Period,
    /// One request that takes this long makes slowness a warning.
    pub very_slow: Period,
    /// How long slowness and repeated failures stay open without new evidence.
    pub quiet_after: Period,
    /// How long a recovered outage stays open, for late lines and lagging streams.
    pub settle_after: Period,
    /// How long a member that has just started may be without a leader or its peers. A start that logs that it is
    /// waiting becomes an incident after this time, or when a finite input ends.
    pub startup_grace: Period,
    /// How long a member that was stopped on purpose, or just added, may stay away.
    pub planned_grace: Period,
    /// In how many different seconds TLS or authentication must fail, or an error be logged, to open an incident.
    pub repeated_failures: u32,
    /// How long a cluster may send nothing before a live run forgets it, and closes its incidents as `evicted`.
    pub evict_after: Period,
    /// How long a pushed backlog waits for a known member that is behind and sends nothing. A member is known if the
    /// logs name it, or its stream was heard within `evict_after`. What it sends later revises the incidents that are
    /// still open. A stop ends the wait, unless the state is saved.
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
