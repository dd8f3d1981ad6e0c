//! What one of the up to three lines of a slow request says.

use serde::{Deserialize, Serialize};
use wide::u8x16;
use xxhash_rust::xxh3::xxh3_64;

use super::is_false;
use crate::record::{Record, RequestLine, Tag, Timestamp, text};

/// A response from this size, or with this many keys, takes a noticeable time by itself.
const HEAVY_BYTES: u64 = 2_000_000;
const HEAVY_KEYS: u64 = 10_000;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SlowRequest {
    pub line: RequestLine,
    /// Hashes of the operation, and of the key if the line has one.
    pub op: u64,
    pub key: Option<u64>,
    pub start: Timestamp,
    /// How long a trace waited for raft, before any local work.
    pub raft_wait_micros: u32,
    /// Only for a trace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spent: Option<Spent>,
    /// The larger of its response and its value, if that is enough to explain its time. Only for an apply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heavy_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_write: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_txn: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_login: bool,
    /// Whether it stores a value, which an alarm forbids.
    #[serde(default, skip_serializing_if = "is_false")]
    pub stores: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    pub has_error: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    pub has_failed: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_unanswered: bool,
    #[serde(default, skip_serializing_if = "is_false")]
    pub has_response_count: bool,
}

/// Where a trace spent its time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Spent {
    Raft,
    Lock,
    Compute,
    Data,
}

impl SlowRequest {
    #[inline]
    pub fn of(record: Record<'_>) -> Option<Self> {
        let (fields, request) = (record.fields, &record.fields.request);
        let line = request.line?;
        let is_heavy = line == RequestLine::Apply
            && (request.response_bytes >= Some(HEAVY_BYTES)
                || request.response_count >= Some(HEAVY_KEYS)
                || request.bytes >= Some(HEAVY_BYTES / 2));
        Some(Self {
            line,
            op: xxh3_64(request.op.unwrap_or_default().as_bytes()),
            key: request.key.map(|key| hash_of_key(record.escaped_bytes(key))),
            start: fields.started_at.unwrap_or(fields.timestamp),
            raft_wait_micros: request.raft_wait_micros,
            spent: (line == RequestLine::Trace).then(|| spent(record)),
            heavy_bytes: is_heavy.then(|| request.response_bytes.max(request.bytes).unwrap_or(0)),
            is_write: request.is_write,
            is_txn: request.op == Some("txn"),
            is_login: request.op == Some("authenticate"),
            stores: request.is_write
                && (request.op == Some("put") || matches!(fields.k8s_verb, Some("create" | "update"))),
            has_error: fields.error_type.is_some(),
            has_failed: fields.tags.has(Tag::RequestFailed) || request.unanswered && !request.is_write,
            is_unanswered: request.unanswered,
            has_response_count: request.response_count.is_some(),
        })
    }
}

/// A trace loses the bytes of a key that are not UTF-8, so only the plain start is compared.
#[inline]
fn hash_of_key(key: &[u8]) -> u64 {
    let is_odd = |block: u8x16| block.simd_eq(u8x16::splat(b'\\')) | text::is_between(block, 0x80, 0xff);
    if text::find_where(key, 0, is_odd).is_none() {
        return xxh3_64(key);
    }
    xxh3_64(&key[..key.iter().position(|&byte| byte == b'\\' || byte > 0x7e).unwrap_or(key.len())])
}

fn spent(record: Record<'_>) -> Spent {
    let fields = record.fields;
    // Time that no step accounts for passed between two steps, where nothing waits.
    let Some(step) = fields.slowest_step.filter(|step| Some(step.duration * 4) >= fields.duration) else {
        return Spent::Compute;
    };
    let few_keys = fields.request.response_count.is_some_and(|count| count <= 1);
    match record.escaped(step.name) {
        "process raft request" | "agreement among raft nodes before linearized reading" => Spent::Raft,
        "compare"
        | "get previous kv pair"
        | "get key's previous created_revision and leaseID"
        | "marshal mvccpb.KeyValue" => Spent::Lock,
        "range keys from in-memory index tree" if few_keys => Spent::Lock,
        "get authentication metadata" | "check requests" | "store kv pair into bolt db" => Spent::Compute,
        "range keys from bolt db" | "filter and sort the key-value pairs" | "assemble the response"
            if few_keys =>
        {
            Spent::Compute
        }
        _ => Spent::Data,
    }
}
