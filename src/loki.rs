//! What Loki's sink and source share.

use hyper::header::HeaderName;

pub const TENANT_HEADER: HeaderName = HeaderName::from_static("x-scope-orgid");
pub const TENANT_RULE: &str = "a tenant is 1 to 150 letters, digits and !-_.*'()";
/// Part of Loki's error when a push or a response exceeds its internal gRPC message size.
pub const OVER_GRPC_LIMIT: &str = "larger than max";

pub fn is_tenant(id: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"!-_.*'()".contains(&byte);
    (1..=150).contains(&id.len()) && id.bytes().all(allowed) && !matches!(id, "." | "..")
}
