//! Reads what kube-apiserver logs about its clients' requests. etcd sees only the API server, so only these lines name
//! the real client.
//!
//! `audit` reads audit events, and `log` reads traces and `HTTP` lines. Both fill a record through `request`, so the
//! fields are the same for all three, and the `event_name` starts with [`EVENT_PREFIX`].
//!
//! An audit event's request and response bodies can hold Secrets. They are removed before a record is made, whatever
//! the options. There is no I/O here, and wrappers are already removed.

pub mod audit;
mod log;
mod request;

pub use log::interpret;

use crate::record::Record;

const EVENT_PREFIX: &str = "apiserver.";
pub const AUDIT: &str = "apiserver.audit";
pub const TRACE: &str = "apiserver.trace";
pub const HTTP: &str = "apiserver.http";

pub fn is_request(event_name: &str) -> bool {
    event_name.starts_with(EVENT_PREFIX)
}

/// Whether one of etcd's clients wrote this line, which then says nothing of any member's state.
pub fn is_etcd_client_line(record: Record<'_>) -> bool {
    record.event_name() == "client.retrying"
        && record.fields.logger.is_some_and(|logger| record.escaped(logger) == crate::etcd::CLIENT_LOGGER)
}

/// Whether the API server has answered a list from its cache, as far as the record shows.
pub fn is_served_from_cache(record: Record<'_>) -> bool {
    let message = record.escaped(record.fields.message);
    if record.event_name() == TRACE {
        return message.contains("cacher") && !message.contains("etcd3");
    }
    let (version, matching) =
        (parameter(record, "resourceVersion="), parameter(record, "resourceVersionMatch="));
    let is_exact =
        matching.map_or(version != Some("0") && parameter(record, "limit=").is_some(), |it| it == "Exact");
    // Events have no cache.
    record.fields.k8s_resource.is_some_and(|resource| record.escaped(resource) != "events")
        && version.is_some_and(|version| !version.is_empty())
        && !is_exact
        && parameter(record, "continue=").is_none()
}

pub fn is_dry_run(record: Record<'_>) -> bool {
    parameter(record, "dryRun=").is_some()
}

/// A value of the query, which is in the message. `name` ends with its `=`.
fn parameter<'a>(record: Record<'a>, name: &str) -> Option<&'a str> {
    let (_, query) = record.escaped(record.fields.message).split_once('?')?;
    query.split(['&', '\\']).find_map(|parameter| parameter.strip_prefix(name))
}
