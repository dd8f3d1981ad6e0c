//! The few words of a line that an incident may quote. Nothing is decided by them.

use serde::{Deserialize, Serialize};

use super::{Observation, Signal, Spent, Value};
use crate::incidents::Offender;
use crate::record::{Record, Sample};
use crate::wording;

/// Most lines are never quoted, so the words are copied only from those that are, or that must wait.
#[derive(Clone, Copy)]
pub enum Excerpt<'a> {
    Record(Record<'a>),
    Saved(&'a SavedExcerpt),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedExcerpt {
    #[serde(skip_serializing_if = "str::is_empty")]
    request: Box<str>,
    #[serde(skip_serializing_if = "str::is_empty")]
    gist: Box<str>,
    /// Absent from all but a few lines.
    #[serde(skip_serializing_if = "Option::is_none")]
    details: Option<Box<RequestDetails>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    client: Option<Box<Offender>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct RequestDetails {
    error: String,
    step: Option<String>,
    keys: Option<u64>,
}

impl SavedExcerpt {
    /// Keeps what an incident could quote, given what the line shows.
    pub fn of(record: Record<'_>, observation: &Observation) -> Self {
        let (excerpt, mut saved) = (Excerpt::Record(record), Self::default());
        let is_quoted = matches!(
            observation.signal,
            Signal::Crash | Signal::PeerLost(..) | Signal::StartWaits | Signal::StartWaitsForLock
        );
        if let Some(Value::Call(_)) = observation.value {
            saved.client = excerpt.client().map(Box::new);
        }
        if is_quoted
            || observation.sample().is_some_and(Sample::shows_trouble)
            || observation.fault.is_some()
            || observation.proof.is_some()
        {
            saved.gist = excerpt.gist().into();
        }
        if let Some(request) = observation.request() {
            saved.request = excerpt.request_name().into();
            if request.has_failed
                || request.is_unanswered
                || request.spent == Some(Spent::Compute)
                || request.heavy_bytes.is_some()
            {
                let (error, step, keys) = (excerpt.error(), excerpt.slowest_step(), excerpt.keys());
                saved.details = Some(Box::new(RequestDetails { error, step, keys }));
            }
        }
        saved
    }

    pub fn is_empty(&self) -> bool {
        self.request.is_empty() && self.gist.is_empty() && self.client.is_none()
    }
}

impl Excerpt<'_> {
    /// The line's error, or else its message, short enough for a note.
    pub fn gist(self) -> String {
        let record = match self {
            Self::Record(record) => record,
            Self::Saved(saved) => return saved.gist.to_string(),
        };
        let text = record.fields.error_message.map_or_else(|| record.message(), |error| record.plain(error));
        wording::shortened(text.trim(), 160).into_owned()
    }

    /// `get leases kube-system/kube-scheduler`.
    pub fn request_name(self) -> String {
        let record = match self {
            Self::Record(record) => record,
            Self::Saved(saved) => return saved.request.to_string(),
        };
        let verb = record.fields.k8s_verb.or(record.fields.request.op).unwrap_or("request");
        wording::object(record)
            .map_or_else(|| verb.to_owned(), |object| [verb, " ", &wording::shortened(&object, 120)].concat())
    }

    /// Why a request failed.
    pub fn error(self) -> String {
        let record = match self {
            Self::Record(record) => record,
            Self::Saved(saved) => {
                return saved.details.as_ref().map(|it| it.error.clone()).unwrap_or_default();
            }
        };
        let error = record.fields.error_message.map(|error| record.plain(error));
        wording::shortened(error.as_deref().unwrap_or("no response"), 80).into_owned()
    }

    /// How many keys a response had.
    pub fn keys(self) -> Option<u64> {
        match self {
            Self::Record(record) => record.fields.request.response_count,
            Self::Saved(saved) => saved.details.as_ref()?.keys,
        }
    }

    /// Who has asked the API server for what.
    pub fn client(self) -> Option<Offender> {
        let record = match self {
            Self::Record(record) => record,
            Self::Saved(saved) => return saved.client.as_deref().cloned(),
        };
        let (fields, text) =
            (record.fields, |span| wording::shortened(&record.plain(span), 256).into_owned());
        Some(Offender {
            user: fields.request.client_user.map(text),
            user_agent: fields.request.user_agent.map(text),
            resource: text(fields.k8s_resource?),
            verb: fields.k8s_verb?.to_owned(),
        })
    }

    pub fn slowest_step(self) -> Option<String> {
        match self {
            Self::Record(record) => {
                Some(wording::shortened(&record.plain(record.fields.slowest_step?.name), 80).into_owned())
            }
            Self::Saved(saved) => saved.details.as_ref()?.step.clone(),
        }
    }
}
