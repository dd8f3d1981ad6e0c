//! The apply and stats lines of a request.

use super::prototext::{self, Token};
use super::{kubernetes, note_error};
use crate::etcd::formats::LineFields;
use crate::etcd::{Parser, json};
use crate::record::{Draft, Request, RequestLine, Tag};

/// Two thirds of etcd's default limit on a request.
const LARGE_BYTES: u64 = 1_000_000;

/// What a request's text says.
#[derive(Default)]
struct RequestText<'a> {
    /// The first message after the header, which wraps a write.
    wrapper: Option<&'a str>,
    proposal: Option<u64>,
    user: Option<&'a str>,
    key: Option<&'a str>,
    range_end: Option<&'a str>,
    value_bytes: Option<u64>,
    count_only: bool,
    /// It compares a revision with 0, as Kubernetes does to create an object.
    expects_absence: bool,
    puts: bool,
    deletes: bool,
    shows_secrets: bool,
}

impl<'a> RequestText<'a> {
    #[inline]
    fn read(text: &'a str) -> Self {
        let (mut request, mut follows_key) = (Self::default(), false);
        for token in prototext::tokens(text) {
            let is_first_key = matches!(token, Token::Quoted("key", _)) && request.key.is_none();
            match token {
                Token::Quoted("key", key) if is_first_key => request.key = Some(key),
                Token::Quoted("range_end", end) if follows_key => request.range_end = Some(end),
                Token::Quoted("username", user) => request.user = Some(user),
                Token::Quoted("key" | "range_end", _) | Token::Open("header") => {}
                Token::Quoted(..) => request.shows_secrets = true,
                // The branch for a failed compare does not say what the request was for.
                Token::Open("failure") if request.key.is_some() && !request.shows_secrets => break,
                Token::Open(name) => {
                    request.wrapper.get_or_insert(name);
                    request.puts |= name == "request_put";
                    request.deletes |= name == "request_delete_range";
                }
                Token::Bare("ID", id) if request.wrapper.is_none() => request.proposal = id.parse().ok(),
                Token::Bare("value_size", size) => {
                    request.value_bytes =
                        Some(request.value_bytes.unwrap_or(0).saturating_add(size.parse().unwrap_or(0)));
                }
                Token::Bare("count_only", "true") => request.count_only = true,
                Token::Bare("mod_revision" | "create_revision", "0") => request.expects_absence = true,
                Token::Bare(..) => {}
            }
            follows_key = is_first_key;
        }
        request
    }

    #[inline]
    fn fill(&self, op: Option<&'static str>, parser: &Parser, draft: &mut Draft<'_>) {
        draft.fields.request.op = op;
        draft.fields.request.client_user = self.user.map(|user| draft.keep(&prototext::quoted_key(user)));
        draft.fields.request.shows_only_keys =
            !self.shows_secrets && matches!(op, Some("range" | "txn" | "put"));
        let Some(key) = self.key else { return };
        let range_end = self.range_end.map(prototext::quoted_key);
        let verb = match op {
            Some("range") if self.count_only => Some("count"),
            Some("range") => Some(read_verb(range_end.is_some())),
            Some("delete_range") => Some("delete"),
            Some("txn") if self.deletes => Some("delete"),
            Some("txn") if self.puts => Some(if self.expects_absence { "create" } else { "update" }),
            _ => None,
        };
        fill_key(&prototext::quoted_key(key), range_end.as_deref(), verb, parser, draft);
    }
}

pub fn read_verb(has_range_end: bool) -> &'static str {
    if has_range_end { "list" } else { "get" }
}

#[inline]
pub fn fill_key(
    key: &str,
    range_end: Option<&str>,
    verb: Option<&'static str>,
    parser: &Parser,
    draft: &mut Draft<'_>,
) {
    draft.fields.request.key = Some(draft.keep(key));
    draft.fields.request.range_end = range_end.map(|end| draft.keep(end));
    if let Some(object) = kubernetes::object(key, range_end, &parser.k8s_prefixes) {
        draft.fields.k8s_verb = verb;
        draft.fields.k8s_group = object.group.map(|group| draft.keep(group));
        draft.fields.k8s_resource = Some(draft.keep(object.resource));
        draft.fields.k8s_namespace = object.namespace.map(|namespace| draft.keep(namespace));
        draft.fields.k8s_name = object.name.map(|name| draft.keep(name));
        // OpenShift names a token's object after the token.
        draft.fields.request.shows_only_keys &= !object.resource.starts_with("oauth");
    }
}

pub fn slow_apply(fields: &LineFields<'_>, message: &str, parser: &Parser, draft: &mut Draft<'_>) {
    draft.fields.request.line = Some(RequestLine::Apply);
    apply(fields, only_reads(fields, message), parser, draft);
}

fn only_reads(fields: &LineFields<'_>, message: &str) -> bool {
    json::string(fields.prefix).unwrap_or(message).starts_with("read-only")
}

pub fn restore_slow_apply(fields: &LineFields<'_>, message: &str, request: &mut Request) {
    request.line = Some(RequestLine::Apply);
    restore_apply(fields, only_reads(fields, message), request);
}

pub fn restore_apply(fields: &LineFields<'_>, reads: bool, request: &mut Request) {
    request.is_write = !reads;
    // Only a write has a raft entry, whose id is in the header that starts it.
    if let Some(text) = json::string(fields.request).filter(|_| !reads) {
        let header = text.split_once('>').map_or(text, |(header, _)| header);
        request.proposal = RequestText::read(header).proposal.and_then(std::num::NonZeroU64::new);
    }
}

pub fn failed_apply(fields: &LineFields<'_>, parser: &Parser, draft: &mut Draft<'_>) {
    apply(fields, false, parser, draft);
}

#[inline]
fn apply(fields: &LineFields<'_>, reads: bool, parser: &Parser, draft: &mut Draft<'_>) {
    let text = json::string(fields.request);
    let request = RequestText::read(text.unwrap_or_default());
    let op = match request.wrapper {
        Some("compare" | "success" | "failure") => Some("txn"),
        Some(wrapper) => Some(wrapped_op(wrapper)),
        None if reads => Some("range"),
        None => text.filter(|text| text.contains("Method:")).map(|_| "v2"),
    };
    request.fill(op, parser, draft);
    draft.fields.request.is_write = !reads;
    draft.fields.request.proposal = request.proposal.and_then(std::num::NonZeroU64::new);
    draft.fields.request.bytes = request.value_bytes;

    let response = json::string(fields.response).unwrap_or_default();
    if let Some(error) = response.strip_prefix("error:") {
        draft.fields.error_message = Some(draft.keep(error));
        note_error(error, draft);
    } else {
        let request = &mut draft.fields.request;
        for token in prototext::tokens(response) {
            match token {
                Token::Bare("size", size) => request.response_bytes = size.parse().ok(),
                Token::Bare("range_response_count", count) => {
                    request.response_count =
                        Some(request.response_count.unwrap_or(0).saturating_add(count.parse().unwrap_or(0)));
                }
                _ => {}
            }
        }
    }
    if draft.fields.error_message.is_some() {
        draft.fields.tags |= Tag::RequestFailed;
    }
    note_size(draft);
}

pub fn stats(fields: &LineFields<'_>, parser: &Parser, draft: &mut Draft<'_>) {
    let method = json::string(fields.method).unwrap_or_default();
    let op = method_op(method.strip_prefix("/etcdserverpb.").unwrap_or(method));
    let text = RequestText::read(json::string(fields.request).unwrap_or_default());
    text.fill(Some(op), parser, draft);
    let client_address = json::string(fields.remote).map(|address| draft.keep(address));
    // -1, for "not measured", does not parse. An encoder that embeds etcd may quote its numbers.
    let number = |value: &str| json::string(value).unwrap_or(value).parse().ok();
    let request = &mut draft.fields.request;
    request.client_address = client_address;
    (request.bytes, request.response_bytes) = (number(fields.request_size), number(fields.response_size));
    request.response_count = number(fields.response_count);
    mark_stats(request);
    note_size(draft);
}

/// What follows from the operation and the sizes of a stats line.
pub fn mark_stats(request: &mut Request) {
    request.line = Some(RequestLine::Stats);
    // Every real response has a header.
    request.unanswered = request.response_bytes == Some(0);
    request.is_write = request.op != Some("range");
}

pub fn note_size(draft: &mut Draft<'_>) {
    let request = &draft.fields.request;
    if request.bytes.max(request.response_bytes).is_some_and(|bytes| bytes >= LARGE_BYTES) {
        draft.fields.tags |= Tag::LargeRequest;
    }
}

/// Each operation with its gRPC method and its wrapper in a raft entry.
const OPS: &[(&str, &str, &str)] = &[
    ("range", "KV/Range", "range"),
    ("txn", "KV/Txn", "txn"),
    ("put", "KV/Put", "put"),
    ("delete_range", "KV/DeleteRange", "delete_range"),
    ("compact", "KV/Compact", "compaction"),
    ("lease_grant", "Lease/LeaseGrant", "lease_grant"),
    ("lease_revoke", "Lease/LeaseRevoke", "lease_revoke"),
    ("lease_checkpoint", "", "lease_checkpoint"),
    ("lease_time_to_live", "Lease/LeaseTimeToLive", ""),
    ("authenticate", "Auth/Authenticate", "authenticate"),
    ("alarm", "Maintenance/Alarm", "alarm"),
    ("status", "Maintenance/Status", ""),
    ("defragment", "Maintenance/Defragment", ""),
    ("hash", "Maintenance/HashKV", ""),
    ("move_leader", "Maintenance/MoveLeader", ""),
    ("member_list", "Cluster/MemberList", ""),
];

/// Every value of `k8s_verb`.
pub const K8S_VERBS: [&str; 9] =
    ["get", "list", "count", "create", "update", "delete", "patch", "watch", "deletecollection"];

/// Every value of `request_op`.
pub fn request_ops() -> impl Iterator<Item = &'static str> {
    OPS.iter().map(|(op, ..)| *op).chain(["auth", "member_change", "v2", "other"])
}

fn method_op(method: &str) -> &'static str {
    match OPS.iter().find(|(_, known, _)| *known == method && !known.is_empty()) {
        Some((op, ..)) => op,
        None if method.starts_with("Auth/") => "auth",
        None if method.starts_with("Cluster/") => "member_change",
        None => "other",
    }
}

fn wrapped_op(wrapper: &str) -> &'static str {
    match OPS.iter().find(|(.., known)| *known == wrapper && !known.is_empty()) {
        Some((op, ..)) => op,
        None if wrapper.starts_with("auth_") => "auth",
        None => "other",
    }
}
