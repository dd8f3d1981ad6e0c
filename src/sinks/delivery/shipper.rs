//! A network sink: gathers encoded batches, has them delivered, and acknowledges them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};

use super::courier::Courier;
use super::encode::Parcel;
use super::{Destination, Encode, Entry, Parcels};
use crate::options::{ByteSize, Fault, Period};
use crate::pipeline::{Sink, SinkInput};

/// Bounds the batches that wait together when each has a single short record.
const MOST_GATHERED: usize = 1024;
/// The most that a record waits for others while its sender waits too.
const AWAITED_LINGER: Duration = Duration::from_millis(5);
const LARGEST_REQUEST: u64 = 64 << 20;

pub fn default_retry_for() -> Period {
    Period(Duration::from_secs(30))
}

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
        let bytes = (!(1..=LARGEST_REQUEST).contains(&self.max_bytes.0))
            .then(|| Fault::new(&["batch", "max_bytes"], "this must be from 1 to 64MiB"));
        let records =
            (self.max_events == 0).then(|| Fault::new(&["batch", "max_events"], "this must be at least 1"));
        [bytes, records, seconds_fault(&["batch", "timeout_secs"], self.timeout_secs, 0.0)]
            .into_iter()
            .flatten()
    }
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub bytes: usize,
    pub records: usize,
    linger: Duration,
}

pub struct Shipper<E, D> {
    encoder: E,
    destination: D,
    limits: Limits,
    retry_for: Duration,
}

impl<E: Encode, D: Destination> Shipper<E, D> {
    pub fn boxed(encoder: E, destination: D, batch: &BatchOptions, retry_for: Period) -> Box<dyn Sink> {
        let linger = Duration::try_from_secs_f64(batch.timeout_secs).unwrap_or_default();
        let limits = Limits { bytes: batch.max_bytes.0 as usize, records: batch.max_events, linger };
        Box::new(Self { encoder, destination, limits, retry_for: retry_for.0 })
    }
}

impl<E: Encode, D: Destination> Sink for Shipper<E, D> {
    fn run(self: Box<Self>, input: SinkInput) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(async move {
            let (out_of_time, retry_for) =
                (input.out_of_time.clone(), input.finite.then_some(self.retry_for));
            let mut courier = Courier::new(&input, self.destination, self.limits, retry_for);
            let (mut gathered, is_awaited) = (Vec::new(), Arc::clone(&input.is_awaited));
            let shipped = ship(
                Parcels::new(input, self.encoder),
                &mut gathered,
                self.limits,
                &is_awaited,
                &mut courier,
            );
            let outcome = out_of_time.run_until_cancelled(shipped).await;
            for Parcel { items, ack, .. } in gathered {
                ack.confirm_part(items.iter().map(|item| item.is_settled.load(Ordering::Relaxed)));
            }
            outcome.unwrap_or_else(|| Err(courier.out_of_time()))
        })
    }

    fn probe(mut self: Box<Self>) -> BoxFuture<'static, anyhow::Result<String>> {
        Box::pin(async move { self.destination.probe().await })
    }
}

async fn ship(
    mut parcels: Parcels,
    gathered: &mut Vec<Parcel>,
    limits: Limits,
    is_awaited: &AtomicBool,
    courier: &mut Courier<impl Destination>,
) -> anyhow::Result<()> {
    while let Some(first) = parcels.next().await? {
        let most = if is_awaited.load(Ordering::Relaxed) { AWAITED_LINGER } else { Duration::MAX };
        *gathered = gather(first, &mut parcels, Limits { linger: limits.linger.min(most), ..limits }).await?;
        let mut entries = Vec::with_capacity(gathered.iter().map(|parcel| parcel.items.len()).sum());
        for parcel in &*gathered {
            entries.extend(parcel.items.iter().map(|item| Entry { parcel, item }));
        }
        courier.deliver(entries).await?;
        gathered.drain(..).for_each(|parcel| parcel.ack.confirm());
    }
    Ok(())
}

async fn gather(first: Parcel, parcels: &mut Parcels, limits: Limits) -> anyhow::Result<Vec<Parcel>> {
    let deadline = Instant::now() + limits.linger;
    let (mut gathered, mut next) = (Vec::new(), Some(first));
    let (mut bytes, mut records) = (0, 0);
    while let Some(parcel) = next {
        bytes += parcel.bytes.len();
        records += parcel.items.len();
        // The next batch is likely to be the size of this one, and would then not fit.
        let full = bytes + parcel.bytes.len() > limits.bytes || records >= limits.records;
        gathered.push(parcel);
        if full || records == 0 || gathered.len() == MOST_GATHERED {
            break;
        }
        next = timeout_at(deadline, parcels.next()).await.unwrap_or(Ok(None))?;
    }
    Ok(gathered)
}
