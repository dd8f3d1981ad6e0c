//! The `etcd_metrics` source: samples members' `/metrics` and `/health`, and the pressure files beside them.
//!
//! Each endpoint is a stream of [scrapes](crate::etcd::scrape), which the decoder reads as it would from a file.

mod endpoint;
mod pressure;

use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::{Interval, MissedTickBehavior};
use xxhash_rust::xxh3::xxh3_64;

use crate::etcd::scrape;
use crate::options::{Fault, Options};
use crate::pipeline::{Feed, Source, SourceEvent, SourceOutput};
use crate::record::{Block, Place, Timestamp};
use crate::state::formats::ENDPOINT_POSITION;
use crate::web::WithConnection;
use endpoint::Endpoint;

/// Samples members' `/metrics` and `/health`, which show what no log does: a dead or frozen member, a standing alarm,
/// sync times and the database's growth. Each member gives one record with `record_type: sample` in each interval,
/// also when it does not answer. Send them through `parse_etcd` to `incidents`, which matches a sample to its
/// member's log by the member's id. A sink sends samples only if it has `include_samples: true`.
///
/// Redirects are not followed. An address that has never answered, or whose reply is unusable, gets a warning every
/// ten minutes. With a `state_dir`, a later run knows which members have answered. The host's `/proc/pressure` files
/// are read too, for a member on loopback or if `cgroups` is set.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EtcdMetricsOptions {
    /// Each member's URL from `--listen-metrics-urls`, or its client URL. No other address is contacted.
    #[schemars(with = "Vec<crate::options::Address>")]
    endpoints: Vec<String>,
    /// The time between two samples, from 1 to 60. A member has four fifths of it to answer. Default: 5.
    scrape_interval_secs: Option<f64>,
    /// The folders of etcd's cgroup: one under v2, and that of the `cpu` controller under v1. One that is absent is
    /// skipped. Default: none.
    #[serde(default)]
    cgroups: Vec<PathBuf>,
}

impl EtcdMetricsOptions {
    fn interval_secs(&self) -> f64 {
        self.scrape_interval_secs.unwrap_or(5.0)
    }
}

impl Options<Box<dyn Source>> for WithConnection<EtcdMetricsOptions> {
    fn check(&self) -> Vec<Fault> {
        let Self { own: options, shared: connection } = self;
        let mut faults = connection.check("endpoints", &options.endpoints);
        if !(1.0..=60.0).contains(&options.interval_secs()) {
            faults.push(Fault::new(&["scrape_interval_secs"], "this must be from 1 to 60"));
        }
        if !options.cgroups.is_empty() && options.endpoints.len() > 1 {
            faults.push(Fault::new(
                &["cgroups"],
                "a cgroup is one member's; give each member a source of its own",
            ));
        }
        let names = Vec::from_iter(options.endpoints.iter().flat_map(|url| endpoint::name_of(url)));
        if let Some(name) = names.iter().find(|name| names.iter().filter(|other| other == name).count() > 1) {
            faults.push(Fault::new(&["endpoints"], format!("{name} is listed twice")));
        }
        faults
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Source>> {
        let Self { own: options, shared: connection } = *self;
        let interval = Duration::from_secs_f64(options.interval_secs());
        let sampler = |url: &String| {
            let endpoint = Endpoint::new(url, interval * 4 / 5, &connection)?;
            let files = pressure::files(&options.cgroups, scrape::is_loopback(&endpoint.name));
            Ok(Sampler { endpoint, files, ticks: ticks(interval) })
        };
        Ok(Box::new(EtcdMetrics(options.endpoints.iter().map(sampler).collect::<anyhow::Result<_>>()?)))
    }
}

fn ticks(interval: Duration) -> Interval {
    let mut ticks = tokio::time::interval(interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

struct EtcdMetrics(Vec<Sampler>);

impl Source for EtcdMetrics {
    fn is_live(&self) -> bool {
        true
    }

    fn is_replaceable(&self) -> bool {
        true
    }

    fn run(self: Box<Self>, output: SourceOutput) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            for sampler in self.0 {
                let name = sampler.endpoint.name.clone();
                let samples = stream::unfold(sampler, |mut sampler| async move {
                    Some((stream::iter([sampler.next().await, SourceEvent::Idle]), sampler))
                });
                // No log should wait for a member that is slow to answer.
                let events = stream::iter([SourceEvent::Idle]).chain(samples.flatten());
                let events = events.take_until(output.stop.clone().cancelled_owned()).boxed();
                let feed = Feed::of_lines(name.clone(), name, Place::default(), 1, events);
                output.announce(Feed { is_log: false, ..feed }).await;
            }
        })
    }
}

struct Sampler {
    endpoint: Endpoint,
    files: Vec<PathBuf>,
    ticks: Interval,
}

impl Sampler {
    async fn next(&mut self) -> SourceEvent {
        self.ticks.tick().await;
        let mut text = format!("{}{}\n", scrape::START, Timestamp::now());
        let pressure = pressure::read(&self.files);
        self.endpoint.scrape(&mut text).await;
        let _ = writeln!(text, "{pressure}{}", scrape::END);
        let first_line_hash = xxh3_64(self.endpoint.name.as_bytes());
        // With a position, the member's id is saved, and a later run knows that this address has answered.
        let position = ENDPOINT_POSITION.save(&());
        SourceEvent::Lines(Block { bytes: text.into(), first_line_hash, ..Block::default() }, Some(position))
    }
}
