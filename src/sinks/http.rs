//! Any HTTP endpoint that takes JSON.

use schemars::JsonSchema;
use serde::Deserialize;

use super::delivery::{
    Answer, BatchOptions, Destination, Encode, Encoded, Entry, Item, Shipper, default_retry_for,
};
use super::web::{self, AuthOptions, Body, Client, Connection, ProxyOptions, RequestOptions, TlsOptions};
use crate::codecs::json::JsonEncoder;
use crate::options::{Fault, Options, Period};
use crate::pipeline::Sink;
use crate::record::Batch;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpOptions {
    /// Where to POST.
    uri: String,
    /// `ndjson`, one record a line; or `json_array`. Default: `ndjson`.
    #[serde(default)]
    format: Layout,
    /// `none` or `gzip`. Default: `none`.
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

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Layout {
    #[default]
    Ndjson,
    JsonArray,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Compression {
    #[default]
    None,
    Gzip,
}

impl HttpOptions {
    fn connection(&self) -> Connection<'_> {
        Connection { auth: self.auth.as_ref(), tls: &self.tls, proxy: &self.proxy, request: &self.request }
    }
}

impl Options<Box<dyn Sink>> for HttpOptions {
    fn check(&self) -> Vec<Fault> {
        self.connection().check("uri", &self.uri).into_iter().chain(self.batch.check()).collect()
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Sink>> {
        let content_type = match self.format {
            Layout::Ndjson => "application/x-ndjson",
            Layout::JsonArray => "application/json",
        };
        let client = Client::new(web::parse_url(&self.uri)?, content_type, &self.connection())?;
        let endpoint =
            Endpoint { name: client.shown_url(), client, layout: self.format, compression: self.compression };
        Ok(Shipper::boxed(self.format, endpoint, &self.batch, self.retry_for))
    }
}

impl Encode for Layout {
    fn encode(&self, batch: &Batch, out: &mut Encoded) {
        let json = JsonEncoder::new(batch);
        for record in batch.iter() {
            let start = out.bytes.len();
            json.write(record, &mut out.bytes);
            let end = out.bytes.len();
            out.bytes.push(if matches!(self, Self::Ndjson) { b'\n' } else { b',' });
            out.items.push(Item { bytes: start..end + 1, line: start..end, ..Item::default() });
        }
    }
}

struct Endpoint {
    name: String,
    client: Client,
    layout: Layout,
    compression: Compression,
}

impl Destination for Endpoint {
    fn name(&self) -> &str {
        &self.name
    }

    async fn send(&mut self, entries: &[Entry<'_>]) -> Answer {
        let body = match self.layout {
            Layout::Ndjson => Body::joined(entries),
            Layout::JsonArray => Body::list("[", entries, "]"),
        };
        let body = if self.compression == Compression::Gzip { body.gzip() } else { body };
        let failure = self.client.post(body).await.map_or_else(Some, |reply| reply.usual_failure());
        failure.map_or(Answer::STORED, Answer::Failed)
    }
}
