//! The `loki` source: reads a range of time out of Loki, oldest first.
//!
//! `api` makes one query, `pager` divides the range into pages, and `order` restores the order of logging.

mod api;
mod order;
mod pager;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use crate::delivery::default_retry_for;
use crate::loki::{TENANT_RULE, is_tenant};
use crate::options::{Fault, Moment, Options, Period, Zone};
use crate::pipeline::{Feed, Reading, Source, SourceEvent, SourceOutput};
use crate::record::{Body, Message, MessageMetadata, Timestamp};
use crate::web::WithConnection;
use api::{Api, Row};
use pager::Pager;

const DEFAULT_SPAN: Duration = Duration::from_secs(24 * 3600);
/// Limit: Backfilled lines that the `loki` source holds to sort them by their own times. They are sorted in parts,
/// with a warning, and incidents can be wrong.
const MAX_BACKFILL_BYTES: usize = 256 << 20;
/// The position of every page. Entries with a position are known by their time in the store, which tells equal lines
/// of different pages apart. A position for each page would make ids depend on the range that was asked for.
const POSITION: u64 = 1;

/// Reads etcdship's records, or etcd's raw lines, from Loki between two times, oldest first. Then it ends. Incidents
/// need all of the members' lines, so select streams in `query`, not lines.
///
/// The range is in Loki's time, as in Grafana. A log that was shipped with `--loki-timestamp now` is found under the
/// time of shipping, and comes back with its own times. Records and JSON lines that are over 30 s older than their
/// entries are sorted by their own times. Among entries of one time, records keep their order, and raw lines come in
/// Loki's. Raw lines have no member until a line in the range identifies it.
///
/// Pages shrink by themselves to fit Loki's limits. Entries of one microsecond that fill a page are divided with line
/// filters. If no filter divides them, or a page still fails after `retry_for`, reading ends with an error and exit
/// status 1. An empty result is a warning.
///
/// Loki hides entries that were over about three hours old when they were pushed until it has flushed them, and
/// silently cuts a range at `max_query_lookback`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LokiOptions {
    /// Loki's base URL, or the full URL of its `/push` or `/query_range`.
    #[schemars(with = "crate::options::Address")]
    endpoint: String,
    /// Sent as `X-Scope-OrgID`. Several are joined by `|`.
    tenant_id: Option<String>,
    /// A LogQL log query. Default: `{job="etcd"}`.
    #[serde(default = "default_query")]
    query: String,
    /// From this time of Loki's on: a time, or a span back from the start of the run. Default: 24 hours before
    /// `until`.
    since: Option<Moment>,
    /// Up to and including this time. Default: the start of the run.
    until: Option<Moment>,
    /// The zone of `since` and `until` if they name none. Default: UTC.
    timezone: Option<Zone>,
    /// How long one page is asked for again before the source gives up. Default: `30s`.
    #[serde(default = "default_retry_for")]
    retry_for: Period,
}

fn default_query() -> String {
    r#"{job="etcd"}"#.into()
}

impl LokiOptions {
    fn window(&self) -> [Timestamp; 2] {
        let resolve = |moment: Moment| moment.resolve(self.timezone.as_ref());
        let until = self.until.map_or_else(Timestamp::now, resolve);
        [self.since.map_or(until.minus(DEFAULT_SPAN), resolve), until]
    }
}

impl Options<Box<dyn Source>> for WithConnection<LokiOptions> {
    fn check(&self) -> Vec<Fault> {
        let Self { own: options, shared: connection } = self;
        let mut faults = connection.check("endpoint", &[&options.endpoint]);
        if options.tenant_id.as_ref().is_some_and(|tenants| !tenants.split('|').all(is_tenant)) {
            faults.push(Fault::new(&["tenant_id"], TENANT_RULE));
        }
        if !options.query.trim_start().starts_with('{') {
            let message = r#"expected a log query, which starts with a selector such as {job="etcd"}"#;
            faults.push(Fault::new(&["query"], message));
        }
        let [since, until] = options.window();
        if until < since {
            faults.push(Fault::new(&["since"], format!("{since} is after the end of the range, {until}")));
        }
        faults
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Source>> {
        let Self { own: options, shared: connection } = *self;
        let api =
            Api::new(&options.endpoint, options.tenant_id.as_deref(), options.retry_for.0, &connection)?;
        let (name, [since, until]) = (api.name(), options.window());
        if options.since.is_none() {
            tracing::info!("reading the 24 hours up to {until} from {name}, as no start was given");
        }
        Ok(Box::new(Query {
            subject: format!("{} between {since} and {until}", options.query.trim()),
            pager: Pager::new(api, options.query, since, until),
            metadata: Arc::new(MessageMetadata {
                default_stream: "loki".into(),
                ..MessageMetadata::default()
            }),
            has_entries: false,
            has_ended: false,
            name,
        }))
    }
}

struct Query {
    /// `name` and `subject` are used in log messages.
    name: String,
    subject: String,
    pager: Pager,
    metadata: Arc<MessageMetadata>,
    has_entries: bool,
    has_ended: bool,
}

impl Source for Query {
    fn is_live(&self) -> bool {
        false
    }

    fn run(self: Box<Self>, output: SourceOutput) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let start = (self, Arc::clone(&output.reading), output.stop.clone());
            let pages = stream::unfold(start, |(mut query, reading, stop)| async move {
                let message = query.next_message(&reading, &stop).await?;
                Some((SourceEvent::Message(message), (query, reading, stop)))
            });
            output.announce(Feed::of_messages("query".into(), pages)).await;
        })
    }
}

impl Query {
    async fn next_message(&mut self, reading: &Reading, stop: &CancellationToken) -> Option<Message> {
        let mut rows = self.next_page(reading, stop).await?;
        if order::is_backfill(&rows) {
            let mut bytes = rows.iter().map(Row::bytes).sum::<usize>();
            while bytes < MAX_BACKFILL_BYTES
                && let Some(page) = self.next_page(reading, stop).await
            {
                bytes += page.iter().map(Row::bytes).sum::<usize>();
                rows.extend(page);
            }
            if !self.has_ended {
                tracing::warn!(
                    "{} has over {} MiB of lines under the time of their shipping, so they are sorted in parts; \
                     incidents can be wrong if members were shipped one after another",
                    self.name,
                    MAX_BACKFILL_BYTES >> 20
                );
            }
            order::sort_by_own_time(&mut rows);
        }
        let body = Body::Entries(rows.into_iter().map(order::into_entry).collect());
        Some(Message { body, metadata: Arc::clone(&self.metadata), position: POSITION })
    }

    /// Returns `None` at the end, after an error or after a stop, and logs the last two.
    async fn next_page(&mut self, reading: &Reading, stop: &CancellationToken) -> Option<Vec<Row>> {
        if self.has_ended {
            return None;
        }
        let page = stop.run_until_cancelled(self.pager.next_page(reading)).await;
        let Self { name, subject, pager, .. } = self;
        match page {
            Some(Ok(Some(mut rows))) => {
                self.has_entries = true;
                order::sort_ties(&mut rows);
                return Some(rows.into_iter().flat_map(Row::expanded).collect());
            }
            Some(Ok(None)) if self.has_entries => {}
            Some(Ok(None)) => tracing::warn!(
                "{name} has no entries for {subject}. What was shipped with `--loki-timestamp now` is under the \
                 time of shipping, and old entries appear only once Loki has flushed them"
            ),
            Some(Err(error)) => {
                reading.fail(format_args!("cannot read {name} from {} on: {error}", pager.reached()))
            }
            None => {
                reading.fail_unless_unwanted(format_args!("stopped reading {name} at {}", pager.reached()))
            }
        }
        self.has_ended = true;
        None
    }
}
