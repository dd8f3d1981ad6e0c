//! Runs a network sink: gathers records into requests, and sends each until it is delivered or rejected.
//!
//! ```text
//! batches ─▶ encode ──────────▶ a queue for each key ─▶ attempts ───────────────────▶ acknowledge
//!            parallel, ordered   size, count, time      concurrent; retry, split, reject
//! ```

mod attempt;
mod eviction;
mod health;
mod key_queue;
mod latency;
mod outcomes;
mod pending;
mod refusals;
mod rejections;
mod request;
mod scheduler;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use super::dead_letters::Router;
use super::{Destination, EncodedBatches, Sink, SinkInput};
use crate::options::{ByteSize, Fault, Period};
use scheduler::Scheduler;

/// Limit: Largest `batch.max_bytes` of a sink. A larger one is a configuration error.
const MAX_REQUEST_BYTES: u64 = 64 << 20;

/// Checks one of the options that Vector gives in seconds.
pub fn seconds_fault(path: &[&str], seconds: f64, least: f64) -> Option<Fault> {
    (!(least..=3600.0).contains(&seconds))
        .then(|| Fault::new(path, format!("this must be from {least} to 3600")))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct BatchOptions {
    /// The largest request, before compression. A larger record is sent alone. Default: `1MiB`.
    max_bytes: ByteSize,
    /// The most records in a request. Default: 10000.
    max_events: usize,
    /// How long a record waits for others to share its request. Default: 0.2.
    timeout_secs: f64,
}

impl Default for BatchOptions {
    fn default() -> Self {
        Self { max_bytes: ByteSize(1 << 20), max_events: 10_000, timeout_secs: 0.2 }
    }
}

impl BatchOptions {
    /// A request for each record, sent at once.
    pub fn one_by_one() -> Self {
        Self { max_events: 1, timeout_secs: 0.0, ..Self::default() }
    }

    pub fn check(&self) -> impl Iterator<Item = Fault> {
        let bytes = (!(1..=MAX_REQUEST_BYTES).contains(&self.max_bytes.0))
            .then(|| Fault::new(&["batch", "max_bytes"], "this must be from 1 to 64MiB"));
        let records =
            (self.max_events == 0).then(|| Fault::new(&["batch", "max_events"], "this must be at least 1"));
        [bytes, records, seconds_fault(&["batch", "timeout_secs"], self.timeout_secs, 0.0)]
            .into_iter()
            .flatten()
    }
}

/// The bounds of one request.
#[derive(Clone, Copy)]
struct Limits {
    bytes: usize,
    records: usize,
    linger: Duration,
}

pub struct RetryingSender<D> {
    destination: Arc<D>,
    limits: Limits,
    retry_for: Duration,
}

impl<D: Destination> RetryingSender<D> {
    pub fn boxed(destination: D, batch: &BatchOptions, retry_for: Period) -> Box<dyn Sink> {
        let linger = Duration::try_from_secs_f64(batch.timeout_secs).unwrap_or_default();
        let limits = Limits { bytes: batch.max_bytes.0 as usize, records: batch.max_events, linger };
        Box::new(Self { destination: Arc::new(destination), limits, retry_for: retry_for.0 })
    }
}

impl<D: Destination> Sink for RetryingSender<D> {
    fn run(self: Box<Self>, input: SinkInput) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(async move {
            let Self { destination, limits, retry_for } = *self;
            let retry_for = input.context.finite.then_some(retry_for);
            let mut scheduler = Scheduler::new(&input, Arc::clone(&destination), limits, retry_for);
            let out_of_time = input.out_of_time.clone();
            let outcome = out_of_time
                .run_until_cancelled(scheduler.run(EncodedBatches::for_requests(input, destination)))
                .await;
            let outcome = outcome.unwrap_or_else(|| Err(scheduler.out_of_time()));
            scheduler.pending.narrow_all();
            outcome
        })
    }

    fn probe(self: Box<Self>) -> BoxFuture<'static, anyhow::Result<String>> {
        Box::pin(async move { self.destination.probe().await })
    }

    fn waits_out_outages(&self) -> bool {
        true
    }

    fn takes_only_logs(&self) -> bool {
        self.destination.takes_only_logs()
    }

    fn router(&self) -> Option<Router> {
        let destination = Arc::clone(&self.destination);
        Some(Arc::new(move |record| destination.route(record)))
    }
}
