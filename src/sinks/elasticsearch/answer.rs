//! What the answer to a bulk request means for each entry.

use serde::Deserialize;

use crate::delivery::{ErrorKind, Failure, Outcome, Reason, Refusal};
use crate::web::Reply;
use crate::wording::quoted;

/// The parts of an answer that are read. The rest would be ten times as long.
pub const WANTED: &str = "error,items.*.status,items.*.error.type,items.*.error.reason";

/// These come with status 400, but are about the index and not the document.
const INDEX_ERRORS: [&str; 3] =
    ["index_closed_exception", "invalid_index_name_exception", "validation_exception"];
/// Identifies the limit on shards, which is also about the index and comes under several error types.
const SHARD_LIMIT: &str = "shards open";

#[derive(Deserialize)]
struct Bulk {
    items: Vec<Action>,
}

#[derive(Deserialize)]
struct Action {
    create: ItemResult,
}

#[derive(Deserialize)]
struct ItemResult {
    status: u16,
    #[serde(default)]
    error: Error,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Error {
    r#type: String,
    reason: Option<String>,
}

impl ItemResult {
    /// `None` if the document is stored, now or by an earlier attempt.
    fn kind(&self) -> Option<ErrorKind> {
        Some(match self.status {
            200..300 | 409 => return None,
            429 => ErrorKind::Throttled,
            401 | 403 | 404 => ErrorKind::Config,
            400..500 if INDEX_ERRORS.contains(&&*self.error.r#type) => ErrorKind::Config,
            400..500 if self.error.reason.as_ref().is_some_and(|reason| reason.contains(SHARD_LIMIT)) => {
                ErrorKind::Config
            }
            400..500 => ErrorKind::Refused,
            _ => ErrorKind::Transient,
        })
    }

    fn cause(&self) -> String {
        let reason = self.error.reason.as_deref().unwrap_or_default();
        quoted(&format!("{} {}: {reason}", self.status, self.error.r#type))
    }
}

pub fn not_bulk(reply: &Reply) -> Failure {
    reply.failure(ErrorKind::Config, "this is not the answer of a bulk API; check the URL")
}

pub fn interpret(reply: Reply, sent: usize, has_parallel_indices: bool) -> Outcome {
    if let Some(failure) = reply.api_failure() {
        return Outcome::Failed(failure);
    }
    if !reply.whole {
        // The ids make it safe to ask again, and fewer documents have a shorter answer.
        let kind = if sent > 1 { ErrorKind::TooLarge } else { ErrorKind::Transient };
        return Outcome::Failed(Failure::new(kind, "the answer is cut short"));
    }
    let items = match serde_json::from_str(&reply.text) {
        Ok(Bulk { items }) if items.len() == sent => items,
        _ => return Outcome::Failed(not_bulk(&reply)),
    };
    let failed: Vec<_> = items
        .iter()
        .enumerate()
        .filter_map(|(entry, item)| Some((entry, item.create.kind()?, &item.create)))
        .collect();
    match failed.iter().min_by_key(|(_, kind, _)| *kind) {
        // Refused documents are retried with the other failures, and rejected once only they fail. If no document of
        // the request was stored, the index may be at fault.
        Some(&(_, kind, result)) if kind != ErrorKind::Refused || failed.len() == sent => {
            Outcome::Failed(Failure {
                only: Some(failed.iter().map(|&(entry, ..)| entry).collect()),
                possibly_stored: false,
                is_about_key: has_parallel_indices && kind == ErrorKind::Config,
                ..Failure::new(kind, result.cause())
            })
        }
        _ => {
            let refusal = |(entry, _, result): (usize, ErrorKind, &ItemResult)| Refusal {
                entry,
                reason: Reason::new("refused", result.cause()),
                possibly_delivered: false,
            };
            Outcome::Settled(failed.into_iter().map(refusal).collect())
        }
    }
}
