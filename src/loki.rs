//! What the `loki` sink and source share, also with the `otlp` sink, which may send to Loki.

use std::time::Duration;

use hyper::header::HeaderName;

pub const TENANT_HEADER: HeaderName = HeaderName::from_static("x-scope-orgid");
pub const TENANT_RULE: &str = "a tenant is 1 to 150 letters, digits and !-_.*'()";
/// Part of Loki's error when a push or a response exceeds its internal gRPC message size.
pub const OVER_GRPC_LIMIT: &str = "larger than max";

pub fn is_tenant(id: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"!-_.*'()".contains(&byte);
    (1..=150).contains(&id.len()) && id.bytes().all(allowed) && !matches!(id, "." | "..")
}

/// Limit: Span of the timestamps in concurrent requests for one Loki stream, or to an OTLP receiver. A request that
/// would exceed it waits for the earlier ones.
///
/// Loki refuses an entry that is an hour behind its stream's newest. Pushes that overtake each other, or of which the
/// first is retried, stay well within that.
pub const MAX_OVERLAP_SPAN: Duration = Duration::from_secs(20 * 60);

pub const METADATA_DISALLOWED: &str = "this feature is disallowed";
pub const TOO_OLD: &str = "timestamp too old: ";
pub const TOO_NEW: &str = "timestamp too new: ";
/// Its first letter differs between versions.
pub const TOO_LONG: &str = "ax entry size '";
pub const TOO_FAR_BEHIND: [&str; 2] = ["entry too far behind", "entry out of order"];

/// Whether an answer is about the time or the size of single entries.
pub fn refuses_entries(text: &str) -> bool {
    [TOO_OLD, TOO_NEW, TOO_LONG].into_iter().chain(TOO_FAR_BEHIND).any(|words| text.contains(words))
}
