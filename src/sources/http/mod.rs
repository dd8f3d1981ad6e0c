//! The `http` source: takes what agents and other etcdships post, and answers once it is delivered.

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

/// Takes lines, NDJSON and JSON arrays that are posted to any path, and the push requests of Loki and OTLP. It
/// answers once the sinks have them.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct HttpOptions {
    /// The IP address and port to listen on. With port 0 a free one is chosen, and logged.
    address: SocketAddr,
    /// The tokens that senders must show. Default: none is asked for.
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
            // Shorter than senders wait, so that they hear why.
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
