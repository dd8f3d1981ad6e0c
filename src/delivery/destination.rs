//! What a network sink is asked to send, and what it can answer.

use std::sync::Arc;
use std::time::Duration;

use super::encode::{Encode, EncodedBatch, Item};
use crate::record::{Record, Route};

/// A network sink: how it encodes records, sends a request and interprets the response.
///
/// Records have an ordering key. Those of one key are sent in order, those of different keys at the same time,
/// and one key's failure holds only that key.
pub trait Destination: Encode {
    /// The destination's name in messages, such as `Loki at http://loki:3100/`. Holds no secret.
    fn name(&self) -> &str;

    /// Makes one attempt, of bounded length, at a request of one key and at least one entry.
    fn send(&self, entries: &[Entry<'_>]) -> impl Future<Output = Outcome> + Send;

    /// Sends a request without records. Returns `None` if there is no harmless way to do so.
    fn send_empty(&self, _key: &str) -> impl Future<Output = Option<Outcome>> + Send {
        async { None }
    }

    /// Whether each group of items is an ordering key. If not, all records have the same.
    fn has_keys(&self) -> bool {
        true
    }

    /// Whether requests of one key may be in flight together, when the times of their items span this much.
    fn may_overlap(&self, _span: Duration) -> bool {
        false
    }

    /// As [`super::Sink::takes_only_logs`].
    fn takes_only_logs(&self) -> bool {
        false
    }

    /// Records whose [`Item::record_bytes`] is more are cut to fit.
    fn max_record_bytes(&self) -> usize {
        usize::MAX
    }

    /// Where a record goes, if its dead letter must say so.
    fn route(&self, _record: Record<'_>) -> Option<Route> {
        None
    }

    /// As [`super::Sink::probe`].
    fn probe(&self) -> impl Future<Output = anyhow::Result<String>> + Send;
}

/// One encoded record.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub batch: &'a EncodedBatch,
    pub item: &'a Item,
}

impl<'a> Entry<'a> {
    pub fn bytes(&self) -> &'a [u8] {
        &self.batch.bytes[self.item.bytes.clone()]
    }

    pub fn group(&self) -> &'a str {
        self.batch.groups.get(self.item.group).map_or("", |group| group)
    }
}

/// What became of a request. Entries are named by their position in it, in ascending order.
pub enum Outcome {
    /// These entries are refused for good, each once, and all others are stored. The answer must show that the
    /// records are at fault. If the sender could be, that is [`ErrorKind::Refused`].
    Settled(Vec<Refusal>),
    Failed(Failure),
}

impl Outcome {
    pub const STORED: Self = Self::Settled(Vec::new());

    /// The outcome for a response that refuses some entries without saying which.
    pub fn all_possibly_refused(entries: usize, reason: &Reason) -> Self {
        let refusal = |entry| Refusal { entry, reason: reason.clone(), possibly_delivered: true };
        Self::Settled((0..entries).map(refusal).collect())
    }
}

pub struct Refusal {
    pub entry: usize,
    pub reason: Reason,
    /// Whether the response left it unclear that this entry was among the refused.
    pub possibly_delivered: bool,
}

#[derive(Clone)]
pub struct Reason {
    /// The dead letter's `kind`. Warnings are rate-limited for each kind, so that a flood of one hides no other.
    pub kind: &'static str,
    pub text: Arc<str>,
    /// Whether to warn only once in a run, because the reason applies to many records.
    pub warn_once: bool,
}

impl Reason {
    pub fn new(kind: &'static str, text: impl Into<Arc<str>>) -> Self {
        Self { kind, text: text.into(), warn_once: false }
    }
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: ErrorKind,
    pub cause: String,
    pub retry_after: Option<Duration>,
    /// The entries that failed, if the others are stored.
    pub only: Option<Vec<usize>>,
    /// Whether the destination may have stored some of what failed.
    pub possibly_stored: bool,
    /// Whether the failure concerns only this ordering key, so that others may still succeed.
    pub is_about_key: bool,
}

impl Failure {
    pub fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        let possibly_stored = kind == ErrorKind::Transient;
        Self {
            kind,
            cause: cause.into(),
            retry_after: None,
            only: None,
            possibly_stored,
            is_about_key: false,
        }
    }
}

/// The kinds of failure, ordered from the least to the most likely to end in a rejected record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ErrorKind {
    /// An outage. Retried.
    Transient,
    /// Credentials, a path or a setting are wrong. The records are held until someone fixes that.
    Config,
    /// A rate limit. Retried, and then split, as the request may be larger than any allowance.
    Throttled,
    /// Split, until a single record is too large.
    TooLarge,
    /// Some record is unacceptable, or else the sender is. Split, until a record is refused alone.
    Refused,
}

impl ErrorKind {
    /// Whether the failure may be due to the records in the request.
    pub fn blames_records(self) -> bool {
        matches!(self, Self::TooLarge | Self::Refused)
    }
}
