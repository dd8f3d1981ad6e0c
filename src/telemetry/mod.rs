//! What a running etcdship shows of itself and of its clusters. Knows no component.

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
    /// Where to serve `/metrics`, `/incidents`, `/healthz` and `/readyz`, like `127.0.0.1:9598`.
    pub address: SocketAddr,
    /// Whether `/incidents`, which names members, addresses and objects, answers clients that are not on
    /// loopback. Default: `false`.
    #[serde(default)]
    pub remote_incidents: bool,
}

/// How things stand.
#[derive(Clone, Default)]
pub struct MetricsSnapshot {
    pub samples: Vec<Sample>,
    /// Each as a JSON object.
    pub open_incidents: Vec<String>,
    pub is_stopping: bool,
}
