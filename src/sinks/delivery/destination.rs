//! What a network sink is asked to send, and what it can answer.

use std::sync::Arc;
use std::time::Duration;

use super::encode::{Item, Parcel};

/// How a sink sends.
pub trait Destination: Send + 'static {
    /// For messages, such as `Loki at http://loki:3100/`. Holds no secret.
    fn name(&self) -> &str;

    /// Whether each request must keep to one group of entries.
    fn separates_groups(&self) -> bool {
        false
    }

    /// Makes one attempt, of bounded length, at a request of at least one entry.
    ///
    /// After [`Trouble::Passing`] or [`Trouble::Setup`], the next call has the entries that failed.
    fn send(&mut self, entries: &[Entry<'_>]) -> impl Future<Output = Answer> + Send;

    /// As [`crate::pipeline::Sink::probe`].
    fn probe(&mut self) -> impl Future<Output = anyhow::Result<String>> + Send {
        async { Ok("nothing to probe".to_owned()) }
    }
}

/// One encoded record.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub parcel: &'a Parcel,
    pub item: &'a Item,
}

impl<'a> Entry<'a> {
    pub fn bytes(&self) -> &'a [u8] {
        &self.parcel.bytes[self.item.bytes.clone()]
    }

    /// The record's JSON.
    pub fn line(&self) -> &'a [u8] {
        &self.parcel.bytes[self.item.line.clone()]
    }

    pub fn instance(&self) -> &'a str {
        &self.parcel.origins[self.item.origin].instance
    }

    pub fn group(&self) -> &'a str {
        self.parcel.groups.get(self.item.group).map_or("", |group| group)
    }
}

/// What became of a request. Entries are named by their position in it, in ascending order.
pub enum Answer {
    /// These entries are refused for good, each once, and all others are stored.
    Settled(Vec<Refusal>),
    Failed(Failure),
}

impl Answer {
    pub const STORED: Self = Self::Settled(Vec::new());
}

pub struct Refusal {
    pub entry: usize,
    pub reason: Reason,
    /// The answer did not tell exactly which entries it meant.
    pub possibly_delivered: bool,
}

#[derive(Clone)]
pub struct Reason {
    /// Warnings are limited for each kind apart, so that a flood of one hides no other.
    pub kind: &'static str,
    pub text: Arc<str>,
    /// Whether it is about so many records that one warning in a run says all.
    pub warn_once: bool,
}

pub struct Failure {
    pub trouble: Trouble,
    pub cause: String,
    pub retry_after: Option<Duration>,
    /// The entries that failed, if the others are stored.
    pub only: Option<Vec<usize>>,
    /// Whether the destination may have stored some of what failed.
    pub possibly_stored: bool,
}

impl Failure {
    pub fn new(trouble: Trouble, cause: impl Into<String>) -> Self {
        let possibly_stored = trouble == Trouble::Passing;
        Self { trouble, cause: cause.into(), retry_after: None, only: None, possibly_stored }
    }
}

/// The kinds of failure, from the one that keeps a record most surely to the one that gives it up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    /// An outage. Retried.
    Passing,
    /// Credentials, a path or a setting are wrong. The data is held until someone mends it.
    Setup,
    /// A rate limit. Retried, and then split, as the request may be larger than any allowance.
    Throttled,
    /// Split, until a single record is too large.
    TooLarge,
    /// Some record is unacceptable and none was stored. Split, until that record is alone.
    Refused,
}
