//! The error responses. Agents retry after 408, 429 and 5xx, and drop their data after the rest.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use hyper::StatusCode;
use hyper::header::{ALLOW, CONNECTION, HeaderName, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};

use super::body::MAX_LINES;
use super::limiter::Shortage;
use super::push::{MAX_DEPTH, MAX_LABELS};
use crate::pipeline::Reading;

const WARN_EVERY: Duration = Duration::from_secs(10);

/// No text here may hold anything that a sender wrote, as it is logged.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the body was cut short, or its chunks are malformed")]
    Broken,
    #[error("the body is not valid {0}")]
    Damaged(&'static str),
    #[error("the body is not valid JSON at line {line}, column {column}")]
    NotJson { line: usize, column: usize },
    #[error("the body is not valid protobuf, or is not the request that its path names")]
    NotProtobuf,
    #[error("the body has values nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("a stream's labels are not of the form {{name=\"value\", …}}")]
    Labels,
    #[error("a stream, a resource or an entry has more than {MAX_LABELS} labels or attributes")]
    TooManyLabels,
    #[error(
        "the request needs `Authorization: Bearer` with one of `auth.tokens`, or one as its basic password"
    )]
    Unauthenticated,
    #[error("the token is bound to another `cluster_name`")]
    OtherCluster,
    #[error("logs are taken by POST or PUT")]
    Method,
    #[error("the request did not arrive within `read_timeout`")]
    Slow,
    #[error("the body is over `{0}`, which is {1} bytes; send smaller batches")]
    TooLarge(&'static str, u64),
    #[error("the body has more than {MAX_LINES} lines; send smaller batches")]
    TooManyLines,
    #[error("`Content-Encoding` must be gzip, deflate, zstd or snappy")]
    Encoding,
    #[error("protobuf is taken only at /loki/api/v1/push and /v1/logs")]
    UnknownProtobuf,
    #[error("MessagePack is not understood; in Fluent Bit, set `format` to `json_lines`")]
    MessagePack,
    #[error("this sender has its share of `max_memory`, or `max_requests_per_sender`, waiting for delivery")]
    OverShare,
    #[error("requests that wait for delivery have filled `max_memory`")]
    Full,
    #[error("`max_connections` is reached, or this address's share of it")]
    Connections,
    #[error("the sinks did not take the records within `delivery_timeout`")]
    Late,
    #[error("etcdship is stopping or reloading, or a sink has failed")]
    Stopping,
}

impl From<Shortage> for Refusal {
    fn from(shortage: Shortage) -> Self {
        match shortage {
            Shortage::Own => Self::OverShare,
            Shortage::General => Self::Full,
        }
    }
}

impl From<prost::DecodeError> for Refusal {
    fn from(_: prost::DecodeError) -> Self {
        Self::NotProtobuf
    }
}

impl Refusal {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Broken
            | Self::Damaged(_)
            | Self::NotJson { .. }
            | Self::NotProtobuf
            | Self::TooDeep
            | Self::Labels
            | Self::TooManyLabels => StatusCode::BAD_REQUEST,
            Self::Unauthenticated => StatusCode::UNAUTHORIZED,
            Self::OtherCluster => StatusCode::FORBIDDEN,
            Self::Method => StatusCode::METHOD_NOT_ALLOWED,
            Self::Slow => StatusCode::REQUEST_TIMEOUT,
            Self::TooLarge(..) | Self::TooManyLines => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Encoding | Self::MessagePack | Self::UnknownProtobuf => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::OverShare | Self::Full | Self::Connections => StatusCode::TOO_MANY_REQUESTS,
            Self::Late | Self::Stopping => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    /// The response headers for `status`.
    pub fn headers(&self, status: StatusCode) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
        let advice = match status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, "1")),
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, "Bearer")),
            StatusCode::METHOD_NOT_ALLOWED => Some((ALLOW, "POST, PUT")),
            _ => None,
        };
        let close = matches!(self, Self::Unauthenticated | Self::Slow | Self::Connections | Self::Stopping);
        let headers = advice.into_iter().chain(close.then_some((CONNECTION, "close")));
        headers.map(|(name, value)| (name, HeaderValue::from_static(value)))
    }
}

/// Logs each kind of problem at once, and then at most once in `WARN_EVERY`.
pub struct Warnings {
    kinds: Mutex<BTreeMap<&'static str, (Instant, u64)>>,
    reading: Arc<Reading>,
}

impl Warnings {
    pub fn new(reading: Arc<Reading>) -> Self {
        Self { kinds: Mutex::default(), reading }
    }

    pub fn warn(&self, kind: &'static str, problem: impl Display) {
        self.reading.refusals.fetch_add(1, Ordering::Relaxed);
        let mut kinds = self.kinds.lock().unwrap_or_else(PoisonError::into_inner);
        let now = Instant::now();
        let (next, suppressed) = kinds.entry(kind).or_insert((now, 0));
        if now < *next {
            *suppressed += 1;
            return;
        }
        *next = now + WARN_EVERY;
        match std::mem::take(suppressed) {
            0 => tracing::warn!("{problem:#}"),
            more => tracing::warn!("{problem:#} (and {more} more like it)"),
        }
    }

    pub fn refused(&self, sender: IpAddr, status: StatusCode, refusal: &Refusal) {
        let kind = status.canonical_reason().unwrap_or_default();
        self.warn(kind, format_args!("answered {} to {sender}: {refusal}", status.as_u16()));
    }
}
