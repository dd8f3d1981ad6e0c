//! What the answer to a bulk request means for each entry.

use serde::Deserialize;

use crate::sinks::delivery::{Answer, Failure, Reason, Refusal, Trouble};
use crate::sinks::web::Reply;
use crate::wording::quoted;

/// The parts of an answer that are read. The rest would be ten times as long.
pub const WANTED: &str = "error,items.*.status,items.*.error.type,items.*.error.reason";

/// These come with status 400, but are about the index and not the document.
const SETUP_ERRORS: [&str; 3] =
    ["index_closed_exception", "invalid_index_name_exception", "validation_exception"];

#[derive(Deserialize)]
struct Bulk {
    items: Vec<Action>,
}

#[derive(Deserialize)]
struct Action {
    create: Outcome,
}

#[derive(Deserialize)]
struct Outcome {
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

impl Outcome {
    /// `None` if the document is stored, now or by an earlier attempt.
    fn trouble(&self) -> Option<Trouble> {
        Some(match self.status {
            200..300 | 409 => return None,
            429 => Trouble::Throttled,
            401 | 403 | 404 => Trouble::Setup,
            400..500 if SETUP_ERRORS.contains(&&*self.error.r#type) => Trouble::Setup,
            400..500 => Trouble::Refused,
            _ => Trouble::Passing,
        })
    }

    fn cause(&self) -> String {
        let reason = self.error.reason.as_deref().unwrap_or_default();
        quoted(&format!("{} {}: {reason}", self.status, self.error.r#type))
    }
}

pub fn not_bulk(reply: &Reply) -> Failure {
    reply.failure(Trouble::Setup, "this is not the answer of a bulk API; check the URL")
}

pub fn interpret(reply: Reply, sent: usize) -> Answer {
    if let Some(failure) = reply.api_failure() {
        return Answer::Failed(failure);
    }
    if !reply.whole {
        // The ids make it safe to ask again, and fewer documents have a shorter answer.
        let trouble = if sent > 1 { Trouble::TooLarge } else { Trouble::Passing };
        return Answer::Failed(Failure::new(trouble, "the answer is cut short"));
    }
    let items = match serde_json::from_str(&reply.text) {
        Ok(Bulk { items }) if items.len() == sent => items,
        _ => return Answer::Failed(not_bulk(&reply)),
    };
    let failed: Vec<_> = items
        .iter()
        .enumerate()
        .filter_map(|(entry, item)| Some((entry, item.create.trouble()?, &item.create)))
        .collect();
    match failed.iter().min_by_key(|(_, trouble, _)| *trouble) {
        // Documents that are refused go along once more, and are rejected when only they are left.
        Some(&(_, trouble, outcome)) if trouble != Trouble::Refused => Answer::Failed(Failure {
            only: Some(failed.iter().map(|&(entry, ..)| entry).collect()),
            possibly_stored: false,
            ..Failure::new(trouble, outcome.cause())
        }),
        _ => {
            let refusal = |(entry, _, outcome): (usize, Trouble, &Outcome)| {
                let reason = Reason { kind: "refused", text: outcome.cause().into(), warn_once: false };
                Refusal { entry, reason, possibly_delivered: false }
            };
            Answer::Settled(failed.into_iter().map(refusal).collect())
        }
    }
}
