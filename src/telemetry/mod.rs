//! The metrics, open incidents and health probes of a running etcdship.
//!
//! `metrics` declares every metric and writes Prometheus's text format. `server` answers HTTP requests from a
//! [`MetricsSnapshot`], and never waits for the pipeline. This module knows no component.

pub mod metrics;
mod server;

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::Deserialize;

use metrics::Sample;
pub use server::listen;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TelemetryOptions {
    /// Where to listen, like `127.0.0.1:9598`. `/metrics` has Prometheus's text format. `/incidents` is a JSON list
    /// of the open incidents, each as in its events, with `status: ongoing`. `/healthz` answers 200 while the process
    /// runs, and `/readyz` 200 until it is stopping, then 503. Neither probe depends on a sink or on etcd.
    pub address: SocketAddr,
    /// Whether `/incidents`, which names members, addresses and Kubernetes objects, answers clients that are not on
    /// loopback. Otherwise they get 403; `kubectl port-forward` counts as loopback. Default: `false`.
    #[serde(default)]
    pub remote_incidents: bool,
}

/// What the server reports at one moment.
#[derive(Clone, Default)]
pub struct MetricsSnapshot {
    pub samples: Vec<Sample>,
    /// Each as a JSON object.
    pub open_incidents: Vec<String>,
    pub is_stopping: bool,
}
