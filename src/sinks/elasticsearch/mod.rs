//! The `_bulk` API of Elasticsearch and OpenSearch.

mod answer;
mod document;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::template::{Names, Naming, Spelling, Template};
use crate::delivery::{
    BatchOptions, Destination, Encode, Encoded, Entry, ErrorKind, Outcome, RetryingSender, default_retry_for,
};
use crate::options::{Fault, Mention, Options, Period};
use crate::pipeline::Sink;
use crate::record::Batch;
use crate::web::{self, Body, Client, Compression, WithConnection};

const INDICES: Naming = Naming {
    path: &["bulk", "index"],
    cap_key: "max_indices",
    has_dates: true,
    spelling: Spelling::LowerCase,
    is_valid: |index| {
        let allowed =
            |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"._-+".contains(&byte);
        index.starts_with(|c: char| c.is_ascii_alphanumeric())
            && index.len() <= 255
            && index.bytes().all(allowed)
    },
    rule: "an index is 1 to 255 lower-case letters, digits, `.`, `_`, `-` and `+`, and starts with a letter or digit",
};

/// Creates documents with Elastic Common Schema names, through the `_bulk` API of Elasticsearch or OpenSearch. Each
/// record is a `create` with `record_id` as `_id`, so sending it again to the same index adds nothing. A data stream
/// knows an id only until it rolls over. The ordering key is the index, and its requests may overlap. A field in
/// `bulk.index` is put in lower case.
///
/// | In the document | From the record |
/// |---|---|
/// | `@timestamp`, `message`, `tags`, `labels.*` | The same; a dot in a label's name becomes `_` |
/// | `log.level`, `log.logger`, `log.file.path` | `level`, `logger`, `log_file` |
/// | `event.action`, `event.id`, `event.start` | `event_name`, `record_id`, `started_at` |
/// | `event.duration` | `duration_ms`, in nanoseconds |
/// | `error.type`, `error.message`, `error.stack_trace` | `error_type`, `error_message`, `stacktrace` |
/// | `client.address`, `user.name` | `client_address`, `client_user` |
/// | `service.type`, `service.node.name`, `service.version` | The constant `etcd`, `member_name`, `etcd_version` |
/// | `host.name`, `container.name` | `node_name`, `container_name` |
/// | `orchestrator.namespace`, `orchestrator.resource.name` | `pod_namespace`, `pod_name` |
/// | `etcd.original_fields` | The `etcd` object as one string, since its names and types come from the log |
/// | `etcd.NAME` | All other fields, and `duration_ms`. Only `etcd.incident` is an object |
///
/// etcdship installs no index template. Give the index `date_detection: false`, or a first object that is named like
/// a date makes `etcd.k8s_name` a date field.
///
/// | An item's status | What happens |
/// |---|---|
/// | 2xx, 409 | It is delivered |
/// | 429, 5xx | It is sent again, without the items that were stored |
/// | 401, 403, 404, a closed index, the limit on shards | It is held, as for a wrong setup |
/// | Another 4xx, such as a mapping error | It is rejected if other items are stored; else the request is refused |
///
/// The probe goes to each node, and cannot show the right to write to the index.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ElasticsearchOptions {
    /// The base URLs of one cluster's nodes. After a failure the next is tried.
    #[schemars(with = "Vec<crate::options::Address>")]
    endpoints: Vec<String>,
    /// Where documents go.
    #[serde(default)]
    bulk: BulkOptions,
    /// The most indices in a day. Further records share one. Default: 100.
    #[serde(default = "default_max_indices")]
    max_indices: usize,
    /// `none` or `gzip`. Default: `none`.
    #[serde(default)]
    compression: Compression,
    #[serde(default)]
    batch: BatchOptions,
    /// How long a run that ends by itself retries without any progress. Default: `30s`.
    #[serde(default = "default_retry_for")]
    retry_for: Period,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
struct BulkOptions {
    /// An index or data stream. It may hold `{{ field }}`, and `%Y`, `%m`, `%d`, `%H` or `%F` for the
    /// record's time in UTC. Default: `logs-etcd-default`.
    index: String,
}

impl Default for BulkOptions {
    fn default() -> Self {
        Self { index: "logs-etcd-default".into() }
    }
}

fn default_max_indices() -> usize {
    100
}

impl Options<Box<dyn Sink>> for WithConnection<ElasticsearchOptions> {
    fn check(&self) -> Vec<Fault> {
        let Self { own: options, shared: connection } = self;
        let mut faults = connection.check("endpoints", &options.endpoints);
        faults.extend(INDICES.check(&options.bulk.index, options.max_indices));
        faults.extend(options.batch.check());
        if matches!(options.compression, Compression::Zstd) {
            faults.push(Fault::new(&["compression"], "Elasticsearch takes only `gzip`"));
        }
        faults
    }

    fn mentions(&self) -> Vec<Mention> {
        let options = &self.own;
        Template::mentions(&options.bulk.index, INDICES.path)
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Sink>> {
        let Self { own: options, shared: connection } = *self;
        let node = |endpoint: &String| {
            let mut url = web::api_url(endpoint, "/_bulk")?;
            url.query_pairs_mut().append_pair("filter_path", answer::WANTED);
            Client::new(url, "application/x-ndjson", &connection)
        };
        let nodes = options.endpoints.iter().map(node).collect::<anyhow::Result<Vec<_>>>()?;
        let name = format!(
            "Elasticsearch at {}",
            nodes.iter().map(Client::shown_url).collect::<Vec<_>>().join(", ")
        );
        let indices = INDICES.names(&options.bulk.index, options.max_indices)?;
        let cluster = Cluster {
            name,
            nodes,
            failovers: AtomicUsize::new(0),
            indices,
            has_parallel_indices: options.bulk.index.contains("{{"),
            compression: options.compression,
        };
        Ok(RetryingSender::boxed(cluster, &options.batch, options.retry_for))
    }
}

struct Cluster {
    name: String,
    nodes: Vec<Client>,
    /// How often it has moved on to the next node.
    failovers: AtomicUsize,
    indices: Names,
    /// Whether records go to several indices at a time, rather than to one that follows another by date.
    has_parallel_indices: bool,
    compression: Compression,
}

impl Encode for Cluster {
    fn encode(&self, batch: &Batch, out: &mut Encoded) {
        document::encode(batch, &self.indices, out);
    }
}

impl Destination for Cluster {
    fn name(&self) -> &str {
        &self.name
    }

    async fn send(&self, entries: &[Entry<'_>]) -> Outcome {
        let failovers = self.failovers.load(Ordering::Relaxed);
        let node = &self.nodes[failovers % self.nodes.len()];
        let reply = node.post(Body::joined(entries).compressed(self.compression)).await;
        let outcome = reply.map_or_else(Outcome::Failed, |reply| {
            answer::interpret(reply, entries.len(), self.has_parallel_indices)
        });
        if matches!(&outcome, Outcome::Failed(failure) if failure.kind <= ErrorKind::Config && !failure.is_about_key)
        {
            // Requests that fail together move on by one node.
            self.failovers.fetch_max(failovers + 1, Ordering::Relaxed);
        }
        outcome
    }

    async fn send_empty(&self, _: &str) -> Option<Outcome> {
        Some(self.send(&[]).await)
    }

    /// Documents have no order.
    fn may_overlap(&self, _: Duration) -> bool {
        true
    }

    async fn probe(&self) -> anyhow::Result<String> {
        let probes = self.nodes.iter().map(|node| async move {
            // Unlike a look at the cluster, this needs no privilege that writing does not.
            let reply = node.probe(Some(Body::single("\n".into()))).await?;
            if reply.status == 400 && reply.text.contains("no requests added") {
                return Ok(());
            }
            Err(node.error(&reply.api_failure().unwrap_or_else(|| answer::not_bulk(&reply))))
        });
        futures_util::future::try_join_all(probes).await?;
        Ok(format!("{} takes bulk requests", self.name))
    }
}
