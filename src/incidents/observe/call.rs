//! A request to the API server that can load etcd.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::apiserver;
use crate::incidents::load::Direction;
use crate::record::Record;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ApiCall {
    /// A hash of its client, its verb, its resource and the kind of log that it is from.
    pub kind: u64,
    pub direction: Direction,
    /// Whether that log has only the requests that were slow.
    pub is_slow_only: bool,
}

impl ApiCall {
    /// `None` for a request that has not ended, was refused, or costs etcd little.
    #[inline]
    pub fn of(record: Record<'_>) -> Option<Self> {
        let (fields, status) = (record.fields, record.fields.request.status_code.unwrap_or(200));
        let (verb, resource) =
            fields.k8s_verb.zip(fields.k8s_resource).filter(|_| fields.duration.is_some())?;
        let direction = match verb {
            // A list that has timed out has done its work all the same.
            "list" if !(400..500).contains(&status) && !apiserver::is_served_from_cache(record) => {
                Direction::Reads
            }
            "create" | "update" | "patch" | "delete" | "deletecollection"
                if status < 400 && !apiserver::is_dry_run(record) =>
            {
                Direction::Writes
            }
            _ => return None,
        };
        // Reviews of tokens and of access are answered without storing anything.
        if record.escaped(resource).ends_with("reviews") {
            return None;
        }
        let is_slow_only = fields.event_name == apiserver::TRACE;
        let names =
            [fields.request.client_user, fields.request.user_agent, Some(resource)].into_iter().flatten();
        let kind = names.fold(xxh3_64_with_seed(verb.as_bytes(), is_slow_only.into()), |hash, name| {
            xxh3_64_with_seed(record.escaped_bytes(name), hash)
        });
        Some(Self { kind, direction, is_slow_only })
    }
}
