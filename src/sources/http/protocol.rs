//! Detects a request's protocol, and builds the responses that the protocol expects.

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Response, StatusCode};
use prost::Message;
use serde::Serialize;

use super::refusal::Refusal;

const PROTOBUF: &str = "application/x-protobuf";
const JSON: &str = "application/json";

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    /// Anything that a file could hold.
    Plain,
    Loki(Encoding),
    Otlp(Encoding),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Protobuf,
    Json,
}

/// `google.rpc.Status`, which is the body of every OTLP error.
#[derive(Message, Serialize)]
struct Status {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
}

impl Protocol {
    /// Only the path's end counts, since a gateway may put anything before it.
    pub fn of(head: &Parts) -> Result<Self, Refusal> {
        let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let media_type = content_type.and_then(|value| value.split(';').next()).unwrap_or_default();
        let encoding = match &*media_type.trim().to_ascii_lowercase() {
            PROTOBUF | "application/protobuf" => Encoding::Protobuf,
            JSON => Encoding::Json,
            other if other.ends_with("msgpack") => return Err(Refusal::MessagePack),
            _ => return Ok(Self::Plain),
        };
        match head.uri.path().trim_end_matches('/') {
            path if path.ends_with("/loki/api/v1/push") => Ok(Self::Loki(encoding)),
            path if path.ends_with("/v1/logs") => Ok(Self::Otlp(encoding)),
            _ if encoding == Encoding::Protobuf => Err(Refusal::UnknownProtobuf),
            _ => Ok(Self::Plain),
        }
    }

    pub fn success(self) -> Response<Full<Bytes>> {
        match self {
            Self::Plain => Response::default(),
            Self::Loki(_) => {
                let mut response = Response::default();
                *response.status_mut() = StatusCode::NO_CONTENT;
                response
            }
            // An `ExportLogsServiceResponse` without `partial_success` has no fields.
            Self::Otlp(Encoding::Protobuf) => response(PROTOBUF, Vec::new()),
            Self::Otlp(Encoding::Json) => response(JSON, "{}".into()),
        }
    }

    pub fn status(self, refusal: &Refusal) -> StatusCode {
        match refusal {
            // The clients of Loki and OTLP drop their data after a 408.
            Refusal::Slow if self != Self::Plain => StatusCode::SERVICE_UNAVAILABLE,
            _ => refusal.status(),
        }
    }

    pub fn failure(self, refusal: &Refusal) -> Response<Full<Bytes>> {
        let status = self.status(refusal);
        let error = Status { code: grpc_code(status), message: refusal.to_string() };
        let mut response = match self {
            Self::Plain | Self::Loki(_) => response("text/plain", format!("{refusal}\n").into()),
            Self::Otlp(Encoding::Protobuf) => response(PROTOBUF, error.encode_to_vec()),
            Self::Otlp(Encoding::Json) => response(JSON, serde_json::to_vec(&error).unwrap_or_default()),
        };
        *response.status_mut() = status;
        response.headers_mut().extend(refusal.headers(status));
        response
    }
}

fn response(content_type: &'static str, body: Vec<u8>) -> Response<Full<Bytes>> {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn grpc_code(status: StatusCode) -> i32 {
    const INVALID_ARGUMENT: i32 = 3;
    const RESOURCE_EXHAUSTED: i32 = 8;
    const UNAVAILABLE: i32 = 14;
    const UNAUTHENTICATED: i32 = 16;
    match status {
        StatusCode::UNAUTHORIZED => UNAUTHENTICATED,
        StatusCode::TOO_MANY_REQUESTS => RESOURCE_EXHAUSTED,
        StatusCode::SERVICE_UNAVAILABLE => UNAVAILABLE,
        _ => INVALID_ARGUMENT,
    }
}
