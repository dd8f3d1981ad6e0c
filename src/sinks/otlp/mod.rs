//! OpenTelemetry's protocol for logs, as protobuf over HTTP.

mod wire;

use std::sync::Once;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::protobuf;
use crate::delivery::{
    BatchOptions, Destination, Encode, Encoded, Entry, ErrorKind, Failure, Outcome, Reason, RetryingSender,
    default_retry_for,
};
use crate::loki;
use crate::options::{Fault, Options, Period};
use crate::pipeline::Sink;
use crate::record::Batch;
use crate::web::{self, Body, Client, Compression, Reply, WithConnection};

/// Sends OpenTelemetry logs, as protobuf over HTTP to `/v1/logs`. All records have one ordering key, and requests
/// overlap as for `loki`.
///
/// | In OTLP | From the record |
/// |---|---|
/// | Time, severity, body, event name | `timestamp`, `level`, `message`, `event_name` |
/// | Resource `service.name`, `service.namespace` | The constant `etcd`, `cluster_name` |
/// | Resource `service.instance.id`, `service.version` | `member_id`, `etcd_version` |
/// | Resource `k8s.node.name`, `k8s.namespace.name` | `node_name`, `pod_namespace` |
/// | Resource `k8s.pod.name`, `k8s.container.name` | `pod_name`, `container_name` |
/// | Resource, under their own names | `cluster_id`, `member_name`, `log_stream`, and each of `labels` |
/// | Attributes `log.record.uid`, `log.file.path` | `record_id`, `log_file` |
/// | Attributes `error.type`, `code.stacktrace` | `error_type`, `stacktrace` |
/// | Attributes, under their own names | All other fields |
///
/// A label can replace any resource attribute. `etcd` and `incident` are maps, and an integer too large for a signed
/// 64 bits is a string.
///
/// The protocol makes 500 a permanent error, so it is treated as a 400. The Collector's `request body too large` is
/// treated as a 413, and its `high memory usage` as a 429. A partial success does not say which records were refused,
/// so all records of that request become dead letters, marked `possibly_delivered`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OtlpOptions {
    /// The receiver's base URL, usually with port 4318, or a full URL that ends in `/logs`.
    #[schemars(with = "crate::options::Address")]
    endpoint: String,
    /// `none`, `gzip` or `zstd`. Default: `none`.
    #[serde(default)]
    compression: Compression,
    #[serde(default)]
    batch: BatchOptions,
    /// How long a run that ends by itself retries without any progress. Default: `30s`.
    #[serde(default = "default_retry_for")]
    retry_for: Period,
}

impl Options<Box<dyn Sink>> for WithConnection<OtlpOptions> {
    fn check(&self) -> Vec<Fault> {
        let Self { own: options, shared: connection } = self;
        connection.check("endpoint", &[&options.endpoint]).into_iter().chain(options.batch.check()).collect()
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Sink>> {
        let Self { own: options, shared: connection } = *self;
        let url = web::api_url(&options.endpoint, "/v1/logs")?;
        let client = Client::new(url, "application/x-protobuf", &connection)?;
        let name = format!("the OTLP receiver at {}", client.shown_url());
        let receiver = Receiver { name, client, compression: options.compression, warning: Once::new() };
        Ok(RetryingSender::boxed(receiver, &options.batch, options.retry_for))
    }
}

/// How the Collector says that a request is over its limit, and that it is short of memory.
const TOO_LARGE: &str = "request body too large";
const SHORT_OF_MEMORY: &str = "high memory usage";

struct Receiver {
    name: String,
    client: Client,
    compression: Compression,
    warning: Once,
}

impl Encode for Receiver {
    fn encode(&self, batch: &Batch, out: &mut Encoded) {
        wire::encode(batch, out);
    }
}

impl Destination for Receiver {
    fn name(&self) -> &str {
        &self.name
    }

    async fn send(&self, entries: &[Entry<'_>]) -> Outcome {
        let mut reply = match self.client.post(wire::request(entries).compressed(self.compression)).await {
            Ok(reply) => with_status_message(reply),
            Err(failure) => return Outcome::Failed(failure),
        };
        let Some(failure) = reply.api_failure() else {
            return self.partial_success(&mut reply, entries.len());
        };
        let says = |words| reply.text.contains(words);
        Outcome::Failed(match reply.status.as_u16() {
            _ if says(TOO_LARGE) || says(loki::OVER_GRPC_LIMIT) => reply.failure(ErrorKind::TooLarge, ""),
            _ if says(SHORT_OF_MEMORY) => reply.failure(ErrorKind::Throttled, ""),
            400 if says(loki::METADATA_DISALLOWED) => reply
                .failure(ErrorKind::Config, "Loki takes OTLP only with `allow_structured_metadata: true`"),
            // Loki has stored the other records.
            400 if loki::refuses_entries(&reply.text) => {
                return Outcome::all_possibly_refused(
                    entries.len(),
                    &Reason::new("partial_success", failure.cause),
                );
            }
            // By the protocol this is a permanent error, as a 400 is.
            500 => Failure { kind: ErrorKind::Refused, ..failure },
            _ => failure,
        })
    }

    async fn send_empty(&self, _: &str) -> Option<Outcome> {
        Some(self.send(&[]).await)
    }

    /// A request holds records of any number of resources.
    fn has_keys(&self) -> bool {
        false
    }

    /// The receiver may be Loki, or lead to it.
    fn may_overlap(&self, span: Duration) -> bool {
        span <= loki::MAX_OVERLAP_SPAN
    }

    async fn probe(&self) -> anyhow::Result<String> {
        match with_status_message(self.client.probe(Some(Body::default())).await?).api_failure() {
            Some(failure) => Err(self.client.error(&failure)),
            None => Ok(format!("{} takes logs", self.name)),
        }
    }
}

impl Receiver {
    /// `ExportLogsServiceResponse { 1 partial_success { 1 rejected_log_records, 2 error_message } }`
    fn partial_success(&self, reply: &mut Reply, sent: usize) -> Outcome {
        let Some((_, partial)) = protobuf::find(&reply.bytes, 1) else { return Outcome::STORED };
        let rejected = protobuf::find(partial, 1).map_or(0, |(count, _)| count);
        reply.text = text_of(partial, 2).unwrap_or_default();
        if rejected > 0 && rejected >= sent as u64 {
            return Outcome::Failed(reply.failure(ErrorKind::Refused, ""));
        }
        if rejected > 0 {
            let why = format!(
                "it rejected {rejected} of {sent} records, and does not say which: {}",
                reply.quote()
            );
            return Outcome::all_possibly_refused(sent, &Reason::new("partial_success", why));
        }
        if !reply.text.is_empty() {
            self.warning.call_once(|| {
                tracing::warn!("{} takes the records, but warns: {}", self.name, reply.quote())
            });
        }
        Outcome::STORED
    }
}

/// An error's body is `Status { 1 code, 2 message }`, unless a gateway wrote it.
fn with_status_message(mut reply: Reply) -> Reply {
    let is_status = !reply.status.is_success() && matches!(reply.bytes.first(), Some(0x08 | 0x12));
    if let Some(message) = text_of(&reply.bytes, 2).filter(|_| is_status) {
        reply.text = message;
    }
    reply
}

fn text_of(message: &[u8], number: u64) -> Option<String> {
    protobuf::find(message, number).map(|(_, text)| String::from_utf8_lossy(text).into_owned())
}
