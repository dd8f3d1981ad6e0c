//! Grafana Loki's push API.

mod answer;
mod labels;
mod wire;

use schemars::JsonSchema;
use serde::Deserialize;

use super::delivery::{Answer, BatchOptions, Destination, Entry, Shipper, Trouble, default_retry_for};
use super::template::{Changes, Text, cap_fault};
use super::web::{self, AuthOptions, Client, Connection, ProxyOptions, RequestOptions, TlsOptions};
use crate::options::{Fault, Mention, Options, Period};
use crate::pipeline::Sink;
use labels::{LABELS, METADATA, Streams};
use wire::{Bodies, EntryEncoder};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LokiOptions {
    /// Loki's base URL, or a full URL that ends in `/push`.
    endpoint: String,
    /// Sent as `X-Scope-OrgID`.
    tenant_id: Option<Text>,
    /// Each entry's time: the record's (`event`), or when it is shipped (`now`). Default: `event`.
    #[serde(default)]
    timestamp: Stamp,
    /// Added to `job`, `instance`, `record_type` and `cluster_name`. A value may hold `{{ field }}`;
    /// `null` removes a default.
    #[serde(default)]
    labels: Changes,
    /// Added likewise to `level`, `event_name`, `record_id`, `incident_id` and `tags`.
    #[serde(default)]
    structured_metadata: Changes,
    /// `false` for a Loki that does not allow structured metadata. Default: `true`.
    send_structured_metadata: Option<bool>,
    /// The most label sets in an hour. Further records share one stream. Default: 1000.
    #[serde(default = "default_max_streams")]
    max_streams: usize,
    /// `snappy` sends protobuf; `gzip` and `none` send JSON. Default: `snappy`.
    #[serde(default)]
    compression: Compression,
    /// Basic or bearer credentials.
    auth: Option<AuthOptions>,
    #[serde(default)]
    tls: TlsOptions,
    #[serde(default)]
    proxy: ProxyOptions,
    #[serde(default)]
    request: RequestOptions,
    #[serde(default)]
    batch: BatchOptions,
    /// How long a run that ends by itself retries without any progress. Default: `30s`.
    #[serde(default = "default_retry_for")]
    retry_for: Period,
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

impl LokiOptions {
    fn connection(&self) -> Connection<'_> {
        Connection { auth: self.auth.as_ref(), tls: &self.tls, proxy: &self.proxy, request: &self.request }
    }
}

impl Options<Box<dyn Sink>> for LokiOptions {
    fn check(&self) -> Vec<Fault> {
        let mut faults = self.connection().check("endpoint", &[&self.endpoint]);
        faults.extend(self.batch.check());
        faults.extend(LABELS.with(&self.labels).1);
        faults.extend(METADATA.with(&self.structured_metadata).1);
        if self.tenant_id.as_ref().is_some_and(|tenant| !is_tenant(&tenant.0)) {
            faults.push(Fault::new(&["tenant_id"], "a tenant is 1 to 150 letters, digits and !-_.*'()"));
        }
        faults.extend(cap_fault("max_streams", self.max_streams));
        faults
    }

    fn mentions(&self) -> Vec<Mention> {
        [LABELS.mentions(&self.labels), METADATA.mentions(&self.structured_metadata)].concat()
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Sink>> {
        let url = web::api_url(&self.endpoint, "/loki/api/v1/push")?;
        let json = self.compression != Compression::Snappy;
        let content_type = if json { "application/json" } else { "application/x-protobuf" };
        let mut client = Client::new(url, content_type, &self.connection())?;
        if let Some(tenant) = &self.tenant_id {
            client.set_header("x-scope-orgid", &tenant.0)?;
        }
        let mut metadata = METADATA.with(&self.structured_metadata).0;
        metadata.retain(|_| self.send_structured_metadata != Some(false));
        let streams = Streams::new(LABELS.with(&self.labels).0, self.max_streams, json);
        let encoder = EntryEncoder { streams, metadata, stamp: self.timestamp, json };
        let name = format!("Loki at {}", client.shown_url());
        let loki = Loki { name, client, bodies: Bodies::new(self.compression) };
        Ok(Shipper::boxed(encoder, loki, &self.batch, self.retry_for))
    }
}

fn is_tenant(id: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"!-_.*'()".contains(&byte);
    (1..=150).contains(&id.len()) && id.bytes().all(allowed) && !matches!(id, "." | "..")
}

struct Loki {
    name: String,
    client: Client,
    bodies: Bodies,
}

impl Destination for Loki {
    fn name(&self) -> &str {
        &self.name
    }

    /// Of several streams in a push, Loki's ingester reports only on the last, so that refusals in
    /// the others would pass for deliveries.
    fn separates_groups(&self) -> bool {
        true
    }

    async fn send(&mut self, entries: &[Entry<'_>]) -> Answer {
        match self.client.post(self.bodies.push(entries)).await {
            Ok(reply) => answer::interpret(&reply, entries),
            Err(failure) => Answer::Failed(failure),
        }
    }

    async fn probe(&mut self) -> anyhow::Result<String> {
        let reply = self.client.probe(Some(self.bodies.empty())).await?;
        // Loki looks at the credentials and the tenant before it finds that there are no streams.
        let is_in = reply.status == 422 || reply.text.contains("at least one valid stream");
        match answer::interpret(&reply, &[]) {
            Answer::Failed(failure) if !is_in => Err(self.client.error(&failure)),
            Answer::Settled(_) if !is_in && !reply.status.is_success() => {
                Err(self.client.error(&reply.failure(Trouble::Setup, "")))
            }
            _ => Ok(format!("{} takes pushes", self.name)),
        }
    }
}
