//! OpenTelemetry's protocol for logs, as protobuf over HTTP.

mod wire;

use schemars::JsonSchema;
use serde::Deserialize;

use super::delivery::{
    Answer, BatchOptions, Destination, Entry, Reason, Refusal, Shipper, Trouble, default_retry_for,
};
use super::protobuf;
use super::web::{
    self, AuthOptions, Body, Client, Compression, Connection, ProxyOptions, Reply, RequestOptions, TlsOptions,
};
use crate::options::{Fault, Options, Period};
use crate::pipeline::Sink;

/// Sends OpenTelemetry logs, as protobuf over HTTP.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OtlpOptions {
    /// The receiver's base URL, usually with port 4318, or a full URL that ends in `/logs`.
    endpoint: String,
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

impl OtlpOptions {
    fn connection(&self) -> Connection<'_> {
        Connection { auth: self.auth.as_ref(), tls: &self.tls, proxy: &self.proxy, request: &self.request }
    }
}

impl Options<Box<dyn Sink>> for OtlpOptions {
    fn check(&self) -> Vec<Fault> {
        self.connection().check("endpoint", &[&self.endpoint]).into_iter().chain(self.batch.check()).collect()
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Sink>> {
        let url = web::api_url(&self.endpoint, "/v1/logs")?;
        let client = Client::new(url, "application/x-protobuf", &self.connection())?;
        let name = format!("the OTLP receiver at {}", client.shown_url());
        let receiver = Receiver { name, client, compression: self.compression, has_warned: false };
        Ok(Shipper::boxed(wire::LogEncoder, receiver, &self.batch, self.retry_for))
    }
}

struct Receiver {
    name: String,
    client: Client,
    compression: Compression,
    has_warned: bool,
}

impl Destination for Receiver {
    fn name(&self) -> &str {
        &self.name
    }

    async fn send(&mut self, entries: &[Entry<'_>]) -> Answer {
        let mut reply = match self.client.post(wire::request(entries).compressed(self.compression)).await {
            Ok(reply) => with_status_message(reply),
            Err(failure) => return Answer::Failed(failure),
        };
        let Some(failure) = reply.api_failure() else {
            return self.partial_success(&mut reply, entries.len());
        };
        match (reply.status.as_u16(), failure.trouble) {
            (429 | 502..=504, _) | (_, Trouble::Setup | Trouble::TooLarge) => Answer::Failed(failure),
            // The protocol forbids sending these again.
            _ => refuse_all(entries.len(), "refused", &failure.cause, failure.possibly_stored),
        }
    }

    async fn probe(&mut self) -> anyhow::Result<String> {
        match with_status_message(self.client.probe(Some(Body::default())).await?).api_failure() {
            Some(failure) => Err(self.client.error(&failure)),
            None => Ok(format!("{} takes logs", self.name)),
        }
    }
}

impl Receiver {
    /// `ExportLogsServiceResponse { 1 partial_success { 1 rejected_log_records, 2 error_message } }`
    fn partial_success(&mut self, reply: &mut Reply, sent: usize) -> Answer {
        let Some((_, partial)) = protobuf::find(&reply.bytes, 1) else { return Answer::STORED };
        let rejected = protobuf::find(partial, 1).map_or(0, |(count, _)| count);
        reply.text = text_of(partial, 2).unwrap_or_default();
        if rejected > 0 {
            let why = format!(
                "it rejected {rejected} of {sent} records, and does not say which: {}",
                reply.quote()
            );
            return refuse_all(sent, "partial_success", &why, rejected < sent as u64);
        }
        if !reply.text.is_empty() && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!("{} takes the records, but warns: {}", self.name, reply.quote());
        }
        Answer::STORED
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

fn refuse_all(entries: usize, kind: &'static str, why: &str, possibly_delivered: bool) -> Answer {
    let reason = Reason { kind, text: why.into(), warn_once: false };
    Answer::Settled(
        (0..entries).map(|entry| Refusal { entry, reason: reason.clone(), possibly_delivered }).collect(),
    )
}
