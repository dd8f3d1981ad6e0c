//! The `http` source: receives logs from agents and other etcdships, and responds once they are delivered.
//!
//! `listener` accepts connections, and `request` handles each request: `credentials` authenticates it, `protocol`
//! detects its format, `body` reads and decompresses it, and `push` decodes Loki's and OTLP's protobuf. `refusal` has
//! every error response. Memory for a body is claimed from `limiter` before it is allocated, and stays claimed until
//! the request is delivered, even if its sender has gone.

mod body;
mod credentials;
mod limiter;
mod listener;
mod protocol;
mod push;
mod refusal;
mod request;
mod resumable;

use std::net::SocketAddr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::options::{ByteSize, Fault, Options, Period};
use crate::pipeline::Source;
use credentials::{AuthOptions, Credentials, ServerTlsOptions};

/// Receives logs by POST or PUT over HTTP/1.1. gRPC and HTTP/2 are not served. A body may be compressed with gzip,
/// deflate, zstd or snappy. Multi-line records are joined only within one request.
///
/// | Path | Body | Success |
/// |---|---|---|
/// | Ends in `/loki/api/v1/push` | Loki's protobuf or JSON. `X-Scope-OrgID` is ignored | 204 |
/// | Ends in `/v1/logs` | OTLP's protobuf or JSON | 200 |
/// | Any | Lines, NDJSON, a JSON array, an export, or etcdship's records | 200 |
///
/// Labels, structured metadata and attributes identify the member, as an envelope does. An OTLP body that is a map
/// is read as a JSON object, and so are the attributes of a record without a body. Fluent Bit's `opentelemetry`
/// output needs `logs_body_key_attributes: true`, or all of its files are one stream.
///
/// Records from etcdship's own `loki` and `otlp` sinks are restored. For OTLP that needs protobuf, and loses the
/// order of the keys in `etcd` and any label that is named like a resource attribute.
///
/// Each member needs a stream of its own. The first name that is present is used:
///
/// | `log_stream` | `cluster_name` |
/// |---|---|
/// | The query parameter `stream` | The query parameter `cluster_name` |
/// | The header `X-Log-Stream` | The header `X-Cluster-Name` |
/// | The host in the envelope or labels, with the pod or file | The envelope's or the record's |
/// | The sender's IP address, with any pod or file | The one in `parse_etcd` |
///
/// Give `cluster_name` in the query or the header: cloned clusters share a `cluster_id`, and the name divides memory
/// and decoding among senders. `X-Forwarded-For` is not read.
///
/// Success means that every sink, or its disk buffer, has the records. An error has its reason in the body, and is
/// logged. Agents retry after 408, 429 and 503, and drop their data after the others, including 401.
///
/// | Status | Reason |
/// |---|---|
/// | 400 | Broken compression or chunks, or an invalid push request. A line that cannot be parsed is no error |
/// | 401, 403 | No valid token; a cluster other than the token's |
/// | 405, 415 | Another method; MessagePack, protobuf at another path, or an unknown `Content-Encoding` |
/// | 408 | `read_timeout` has passed. A slow Loki or OTLP body gets 503, as those clients do not retry a 408 |
/// | 413 | The request is too large |
/// | 429 | Memory or connections are used up, or the sender's share is: it may hold no more than it leaves free |
/// | 503 | `delivery_timeout` has passed, or etcdship is stopping. The records may still be delivered |
///
/// A retry after 503 can create duplicates. Equal requests give equal `record_id`s, which differ from the ids of the
/// same lines in a file.
///
/// Token and certificate files are read again every 2 s; while one is missing or damaged, the earlier credentials
/// stay in force. To rotate a token, add the new one, move the senders, and then remove the old one. Without `tls`,
/// tokens cross the network unencrypted. If the port cannot be opened, the source fails; after a reload it retries
/// every 5 s.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct HttpOptions {
    /// The IP address and port to listen on. With port 0 a free one is chosen, and logged.
    address: SocketAddr,
    /// The tokens that senders must present. With `tls.ca_file` too, they need both a token and a certificate.
    /// Default: no token is needed.
    auth: Option<AuthOptions>,
    /// Serves HTTPS, and with `ca_file` asks senders for certificates. Default: plain HTTP.
    tls: Option<ServerTlsOptions>,
    /// Allows an address other than loopback with neither `auth` nor `tls.ca_file`.
    allow_unauthenticated: bool,
    /// The largest body, as it is sent. Past it the answer is 413.
    max_body_size: ByteSize,
    /// The largest compressed body, once it is unpacked. Past it the answer is 413.
    max_unpacked_size: ByteSize,
    /// The most that all undelivered requests may take, once unpacked and decoded. Past it, or past a sender's
    /// share of it, the answer is 429.
    max_memory: ByteSize,
    /// The most open connections, of which one IP address gets half at most. Past it the answer is 429.
    max_connections: usize,
    /// The most undelivered requests from one IP address with one `cluster_name`. Past it the answer is 429.
    max_requests_per_sender: usize,
    /// How long a request's head may take to arrive, and then its body. Past it the answer is 408. An idle
    /// connection is closed after the same time.
    read_timeout: Period,
    /// How long a sender waits for delivery. Past it the answer is 503.
    delivery_timeout: Period,
}

impl Default for HttpOptions {
    fn default() -> Self {
        Self {
            address: ([127, 0, 0, 1], 8686).into(),
            auth: None,
            tls: None,
            allow_unauthenticated: false,
            // Vector's batches reach 10 MB.
            max_body_size: ByteSize(16 << 20),
            max_unpacked_size: ByteSize(32 << 20),
            max_memory: ByteSize(64 << 20),
            max_connections: 8192,
            // Half of the queue that it shares with others.
            max_requests_per_sender: 32,
            // Longer than Fluent Bit keeps an idle connection, so that it is the one to close.
            read_timeout: Period(Duration::from_secs(60)),
            // Shorter than senders wait, so that they receive the reason.
            delivery_timeout: Period(Duration::from_secs(25)),
        }
    }
}

impl Options<Box<dyn Source>> for HttpOptions {
    fn check(&self) -> Vec<Fault> {
        let zero = [
            ("max_body_size", self.max_body_size.0 == 0),
            ("max_unpacked_size", self.max_unpacked_size.0 == 0),
            ("max_connections", self.max_connections == 0),
            ("max_requests_per_sender", self.max_requests_per_sender == 0),
            ("read_timeout", self.read_timeout.0.is_zero()),
            ("delivery_timeout", self.delivery_timeout.0.is_zero()),
        ];
        let zero = zero.into_iter().filter(|(_, is_zero)| *is_zero);
        let mut faults: Vec<_> = zero.map(|(key, _)| Fault::new(&[key], "must be more than zero")).collect();
        if self.max_memory.0 < self.max_body_size.0.saturating_add(self.max_unpacked_size.0) {
            let message = "`max_memory` must be at least `max_body_size` and `max_unpacked_size` together, \
                           or the largest request could never be taken";
            faults.push(Fault::new(&["max_memory"], message));
        }
        faults.extend(self.auth.iter().flat_map(AuthOptions::check));
        let authenticates = self.auth.is_some() || self.tls.as_ref().is_some_and(|tls| tls.ca_file.is_some());
        if !(self.address.ip().to_canonical().is_loopback() || authenticates || self.allow_unauthenticated) {
            let message = format!(
                "anyone who can reach {} could send logs; set `auth.tokens` or `tls.ca_file`, \
                 or else `allow_unauthenticated: true`",
                self.address
            );
            faults.push(Fault::new(&["address"], message));
        }
        faults
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Source>> {
        Ok(Box::new(listener::Listener { credentials: Credentials::read(&self)?, options: *self }))
    }
}
