//! The row of the catalogue of reasons that a line matches, with the values that the row's texts need.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Signal;
use crate::etcd::catalogue;
use crate::etcd::catalogue::reasons::{self, When};
use crate::etcd::json;
use crate::incidents::placeholders;
use crate::record::{Level, Record, Tag, text};
use crate::wording::shortened;

/// How much of a line is searched, and how much of a value is kept.
const MAX_SEARCHED_CHARACTERS: usize = 8192;
const MAX_VALUE_CHARACTERS: usize = 170;
/// etcd logs these before any error of a start, whatever has failed.
const PREAMBLES: [&str; 4] =
    ["discovery failed", "bootstrap failed", "failed to start etcd", "failed to start"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proof {
    reason: String,
    variant: usize,
    pub values: BTreeMap<String, String>,
}

impl Proof {
    #[inline]
    pub fn of(record: Record<'_>, signal: Signal) -> Option<Box<Self>> {
        let is_suspect = match signal {
            Signal::Crash
            | Signal::Killed
            | Signal::HostExit
            | Signal::SelfRemoved
            | Signal::StartWaits
            | Signal::StartWaitsForLock => true,
            Signal::Other if record.fields.level >= Level::Warn => true,
            Signal::ClientError => false,
            _ => record.fields.error_type.is_some(),
        };
        is_suspect.then(|| Self::find(record, signal)).flatten()
    }

    fn find(record: Record<'_>, signal: Signal) -> Option<Box<Self>> {
        let fields = record.fields;
        let is_exit =
            matches!(signal, Signal::Crash | Signal::Killed | Signal::HostExit | Signal::SelfRemoved);
        let kinds = [
            is_exit.then_some("exit"),
            (is_exit && (fields.level == Level::Panic || fields.event_name == "process.panic"))
                .then_some("panic"),
            (!is_exit && fields.tags.has(Tag::TlsFailure)).then_some("tls"),
            (signal == Signal::Other && is_unexplained_error(record)).then_some("error"),
            Some(fields.event_name),
            fields.error_type,
        ];
        let rows = reasons::candidates(kinds.into_iter().flatten());
        if rows.is_empty() {
            return None;
        }
        let (message, error) = (record.message(), fields.error_message.map(|error| record.plain(error)));
        let words = words(&message, error.as_deref());
        let words = shortened(&words, MAX_SEARCHED_CHARACTERS);
        let (row, captures) = rows.into_iter().find_map(|row| Some((row, row.find_in(&words)?)))?;
        let members = fields.etcd.map_or("", |etcd| record.escaped(etcd));
        let value = |name: &str| match name {
            "words" => Some(Cow::Borrowed(&*words)),
            "error" => Some(Cow::Borrowed(error.as_deref().unwrap_or(&words))),
            "client" => fields.request.client_address.map(|address| record.plain(address)),
            _ if placeholders::is_reserved(name) => None,
            _ => (captures.name(name).map(|found| found.as_str().into()))
                .or_else(|| json::member_text(members, name).map(text::unescape)),
        };
        let names = [row.fault, row.command, row.fix].into_iter().flat_map(placeholders::names_in);
        let values = names.chain(["client"]).filter_map(|name| {
            Some((name.to_owned(), shortened(&value(name)?, MAX_VALUE_CHARACTERS).into_owned()))
        });
        Some(Box::new(Self { reason: row.reason.to_owned(), variant: row.variant, values: values.collect() }))
    }

    /// `None` if it was saved by a version whose row is gone.
    pub fn row(&self) -> Option<&'static reasons::Row> {
        reasons::row(&self.reason, self.variant)
    }

    /// Whether both are the same error. Errors that no row knows are compared by their text, ignoring numbers.
    pub fn is_like(&self, other: &Self) -> bool {
        fn letters(proof: &Proof) -> impl Iterator<Item = char> {
            let words =
                proof.values.get("words").filter(|_| proof.row().is_some_and(|row| row.when == When::Error));
            words.into_iter().flat_map(|words| words.chars().filter(|each| !each.is_ascii_hexdigit()))
        }
        (self.variant, &self.reason) == (other.variant, &other.reason) && letters(self).eq(letters(other))
    }
}

fn words<'a>(message: &'a str, error: Option<&'a str>) -> Cow<'a, str> {
    match error {
        Some(error) if PREAMBLES.contains(&message) => error.trim().into(),
        Some(error) if !message.contains(error) => format!("{message}: {}", error.trim()).into(),
        _ => message.trim().into(),
    }
}

/// A line that the catalogue lacks counts only in a log that is known to be a server's: other programs write zap too.
fn is_unexplained_error(record: Record<'_>) -> bool {
    let (fields, origin) = (record.fields, record.origin);
    match fields.event_name {
        _ if !fields.tags.is_empty() => false,
        "unknown" => {
            fields.level >= Level::Error && (origin.member_id.is_some() || origin.etcd_version.is_some())
        }
        known => fields.level >= Level::Warn && catalogue::is_harmful(known),
    }
}
