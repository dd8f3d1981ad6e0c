//! Grafana Loki's push API.

mod answer;
mod labels;
mod metadata;
mod wire;

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::template::{Changes, Headers, Naming, Pairs, Spelling, Template, Text, cap_fault};
use crate::codecs::compact::Held;
use crate::codecs::{Codec, Encoding, Format};
use crate::delivery::{
    BatchOptions, Destination, Encode, Encoded, Entry, ErrorKind, Failure, Outcome, RetryingSender,
    default_retry_for,
};
use crate::loki::{MAX_OVERLAP_SPAN, METADATA_DISALLOWED, TENANT_HEADER, TENANT_RULE, is_tenant};
use crate::options::{ByteSize, Fault, Mention, Options, Period};
use crate::pipeline::Sink;
use crate::record::{Batch, Record, Route};
use crate::web::{self, Body, Client, Reply, WithConnection};
use labels::{LABELS, METADATA, Streams};
use wire::EntryEncoder;

/// Limit: Smallest `max_line_size` of a `loki` sink. A smaller one is a configuration error.
///
/// A record's own fields take about half of this.
const MIN_LINE_BYTES: u64 = 1024;

const TENANTS: Naming = Naming {
    path: &["tenant_id"],
    cap_key: "max_tenants",
    has_dates: false,
    spelling: Spelling::Distinct,
    is_valid: is_tenant,
    rule: TENANT_RULE,
};

/// Pushes records to Grafana Loki, one line for each. The ordering key is the stream with its tenant. Each push
/// carries one stream, and pushes of a stream overlap if Loki is slow to answer.
///
/// A label or metadata pair whose field is missing is left out. Tags are joined by commas, so match one with
/// `tags=~"(.*,)?no_leader(,.*)?"`. Beyond `max_streams`, a record gets only the constant labels, `cluster_name` and
/// `overflow="true"`; beyond as many clusters again, it loses `cluster_name` too.
///
/// Loki's answers are handled as follows:
///
/// - **400, too old, too new or too far behind.** Loki has stored the rest, so nothing is sent again. The records
///   that the answer describes are rejected. If its counts show that it dropped more, the oldest, newest and longest
///   are rejected as possibly delivered.
/// - **400, line too long.** The sink learns Loki's limit, cuts the line and sends it again.
/// - **400, structured metadata disallowed**, as in Loki 2.9. The lines are sent without it. The dashboard's filters
///   on metadata need Loki 3.
/// - **400 about labels, or 260 (ingestion blocked).** Nothing was stored. The records are held, as for a wrong
///   setup.
/// - **Any other 400.** The push counts as refused, and is halved. Loki ignores an entry that it has already.
/// - **409 or 422.** The records are held, as for a wrong setup.
/// - **429 for the limit on active streams.** That stream is held, and the others go on. Raise
///   `max_global_streams_per_user`.
/// - **Any other 429, or a stream's rate limit behind a 400.** This is a rate limit. A single record above the burst
///   size is held, never rejected.
/// - **500 about the gRPC message size.** The push is halved, as too large.
///
/// By default Loki refuses entries older than seven days, and those over an hour behind their stream's newest. For
/// old logs use `timestamp: now`, or set `reject_old_samples: false` in Loki's `limits_config` and ship the oldest
/// first. Accepted entries older than about three hours may stay invisible to queries until Loki flushes their chunk,
/// which by default is after 30 idle minutes, or on `POST /flush`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LokiOptions {
    /// Loki's base URL, or a full URL that ends in `/push`.
    #[schemars(with = "crate::options::Address")]
    endpoint: String,
    /// Sent as `X-Scope-OrgID`. It may hold `{{ field }}`.
    tenant_id: Option<Text>,
    /// The most tenants in a day, and the most values of each header. Further records share one. Default: 1000.
    #[serde(default = "default_max_tenants")]
    max_tenants: usize,
    /// Each entry's time: the record's (`event`), or when it is shipped (`now`). Default: `event`.
    #[serde(default)]
    timestamp: Stamp,
    /// Added to `job`, `instance`, `record_type` and `cluster_name`. A value may hold `{{ field }}`;
    /// `null` removes a default.
    #[serde(default)]
    labels: Changes,
    /// Added likewise to `level`, `event_name`, `record_id`, `incident_id` and `tags`. `compact` has no `record_id`.
    #[serde(default)]
    structured_metadata: Changes,
    /// Default: yes, until Loki says that it does not allow any.
    send_structured_metadata: Option<bool>,
    /// The most label sets in an hour. Further records share a stream for each cluster. Default: 1000.
    #[serde(default = "default_max_streams")]
    max_streams: usize,
    /// Longer lines are cut to fit. A lower limit of Loki's is learned from its answer. Default: `256KiB`, as Loki's.
    #[serde(default = "default_max_line_size")]
    max_line_size: ByteSize,
    /// `snappy` sends protobuf; `gzip` and `none` send JSON. Default: `snappy`.
    #[serde(default)]
    compression: Compression,
    /// How records are written. Default: `json`.
    #[serde(default)]
    encoding: Encoding,
    #[serde(default)]
    batch: BatchOptions,
    /// How long a run that ends by itself retries without any progress. Default: `30s`.
    #[serde(default = "default_retry_for")]
    retry_for: Period,
}

fn default_max_line_size() -> ByteSize {
    ByteSize(256 << 10)
}

fn default_max_tenants() -> usize {
    1000
}

fn default_max_streams() -> usize {
    1000
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Stamp {
    #[default]
    Event,
    Now,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Compression {
    #[default]
    Snappy,
    Gzip,
    None,
}

impl Options<Box<dyn Sink>> for WithConnection<LokiOptions> {
    fn check(&self) -> Vec<Fault> {
        let Self { own: options, shared: connection } = self;
        let mut faults = connection.check("endpoint", &[&options.endpoint]);
        faults.extend(options.batch.check());
        faults.extend(LABELS.with(&options.labels).1);
        faults.extend(METADATA.with(&options.structured_metadata).1);
        faults.extend(
            TENANTS.check(options.tenant_id.as_ref().map_or("any", |tenant| &tenant.0), options.max_tenants),
        );
        faults.extend(options.encoding.check().into_iter().chain(Headers::check(connection)));
        faults.extend(cap_fault("max_streams", options.max_streams));
        if options.max_line_size.0 < MIN_LINE_BYTES {
            faults.push(Fault::new(&["max_line_size"], "this must be at least 1KiB"));
        }
        faults
    }

    fn mentions(&self) -> Vec<Mention> {
        let options = &self.own;
        let of_tenant =
            Template::mentions(options.tenant_id.as_ref().map_or("", |tenant| &tenant.0), TENANTS.path);
        let of_pairs =
            [LABELS.mentions(&options.labels), METADATA.mentions(&options.structured_metadata)].concat();
        [of_pairs, of_tenant, Headers::mentions(&self.shared), options.encoding.mentions()].concat()
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Sink>> {
        let Self { own: options, shared: connection } = *self;
        let url = web::api_url(&options.endpoint, "/loki/api/v1/push")?;
        let json = options.compression != Compression::Snappy;
        let content_type = if json { "application/json" } else { "application/x-protobuf" };
        let client = Client::new(url, content_type, &connection)?;
        let tenant =
            options.tenant_id.map(|tenant| TENANTS.names(&tenant.0, options.max_tenants)).transpose()?;
        let headers = Headers::new(&connection, TENANTS.cap_key, options.max_tenants)?;
        let (codec, labels) = (options.encoding.codec(), LABELS.with(&options.labels).0);
        let mut metadata = METADATA.with(&options.structured_metadata).0;
        if codec.format == Format::Compact
            && codec.only_fields.is_empty()
            && !options.structured_metadata.contains_key("record_id")
        {
            metadata.retain(|(name, _)| name != "record_id");
        }
        let codec_beside = |metadata: &[_]| {
            let is_sent = |name: &str| {
                labels.iter().chain(metadata).any(|(own, value)| own == name && value.is_field(name))
            };
            let held = Held::of(|name| {
                is_sent(name) || name == "timestamp" && matches!(options.timestamp, Stamp::Event)
            });
            Codec { held, ..codec.clone() }
        };
        let loki = Loki {
            codec: codec_beside(&metadata),
            codec_without_metadata: codec_beside(&[]),
            name: format!("Loki at {}", client.shown_url()),
            client,
            compression: options.compression,
            streams: Streams::new(labels, tenant, headers, options.max_streams, json),
            stamp: options.timestamp,
            metadata,
            sends_metadata: AtomicBool::new(options.send_structured_metadata != Some(false)),
            insists_on_metadata: options.send_structured_metadata == Some(true),
            max_line_bytes: AtomicUsize::new(options.max_line_size.0 as usize),
            revision: AtomicU32::new(0),
        };
        Ok(RetryingSender::boxed(loki, &options.batch, options.retry_for))
    }
}

/// Each push has one stream. Given several, Loki's ingester reports only on the last, so refusals in the others would
/// look like deliveries.
struct Loki {
    name: String,
    client: Client,
    codec: Codec,
    codec_without_metadata: Codec,
    compression: Compression,
    streams: Streams,
    stamp: Stamp,
    metadata: Pairs,
    insists_on_metadata: bool,
    /// This flag and `max_line_bytes` are learned from Loki's responses, and `revision` counts their changes.
    sends_metadata: AtomicBool,
    max_line_bytes: AtomicUsize,
    revision: AtomicU32,
}

impl Encode for Loki {
    fn encode(&self, batch: &Batch, out: &mut Encoded) {
        let (metadata, codec) = match self.sends_metadata.load(Ordering::SeqCst) {
            true => (&self.metadata[..], &self.codec),
            false => (&[][..], &self.codec_without_metadata),
        };
        let json = self.compression != Compression::Snappy;
        EntryEncoder { streams: &self.streams, codec, metadata, stamp: self.stamp, json }.encode(batch, out);
    }

    fn revision(&self) -> u32 {
        self.revision.load(Ordering::SeqCst)
    }
}

impl Loki {
    async fn push(&self, key: &str, body: Body, entries: &[Entry<'_>]) -> Outcome {
        let (tenant, body) = (self.streams.split_key(key).0, self.streams.headers.add_to_body(key, body));
        let reply = match with_tenant(body, tenant) {
            Ok(body) => self.client.post(body).await,
            Err(failure) => Err(failure),
        };
        reply.map_or_else(Outcome::Failed, |reply| {
            self.learn_limits(&reply);
            answer::interpret(&reply, entries)
        })
    }

    fn learn_limits(&self, reply: &Reply) {
        let drops_metadata = reply.text.contains(METADATA_DISALLOWED)
            && !self.insists_on_metadata
            && self.sends_metadata.swap(false, Ordering::SeqCst);
        if drops_metadata {
            tracing::info!("{} does not allow structured metadata, so the lines go without it", self.name);
        }
        let line_limit =
            answer::stated_line_limit(&reply.text).filter(|limit| *limit as u64 >= MIN_LINE_BYTES);
        let cuts_more =
            line_limit.is_some_and(|limit| self.max_line_bytes.fetch_min(limit, Ordering::SeqCst) > limit);
        if drops_metadata || cuts_more {
            self.revision.fetch_add(1, Ordering::SeqCst);
        }
    }
}

fn with_tenant(body: Body, tenant: Option<&str>) -> Result<Body, Failure> {
    let Some(tenant) = tenant else { return Ok(body) };
    // A tenant from a dead letter has not been validated.
    let value = tenant.parse().ok().filter(|_| is_tenant(tenant));
    let value =
        value.ok_or_else(|| Failure::new(ErrorKind::Refused, "the name of its tenant is not valid"))?;
    Ok(body.with_header(TENANT_HEADER, value))
}

impl Destination for Loki {
    fn name(&self) -> &str {
        &self.name
    }

    async fn send(&self, entries: &[Entry<'_>]) -> Outcome {
        let key = entries[0].group();
        self.push(key, wire::push(self.streams.split_key(key).1, entries, self.compression), entries).await
    }

    async fn send_empty(&self, key: &str) -> Option<Outcome> {
        Some(self.push(key, wire::empty_push(self.compression), &[]).await)
    }

    fn may_overlap(&self, span: Duration) -> bool {
        span <= MAX_OVERLAP_SPAN
    }

    fn takes_only_logs(&self) -> bool {
        self.codec.format == Format::Raw
    }

    fn max_record_bytes(&self) -> usize {
        self.max_line_bytes.load(Ordering::SeqCst)
    }

    fn route(&self, record: Record<'_>) -> Option<Route> {
        Some(self.streams.route(record))
    }

    async fn probe(&self) -> anyhow::Result<String> {
        let body = with_tenant(
            wire::empty_push(self.compression),
            self.streams.tenant.as_ref().map(|it| it.example()),
        );
        let reply = self.client.probe(Some(body.map_err(|failure| self.client.error(&failure))?)).await?;
        match answer::interpret(&reply, &[]) {
            Outcome::Failed(failure) => Err(self.client.error(&failure)),
            Outcome::Settled(_) => Ok(format!("{} takes pushes", self.name)),
        }
    }
}
