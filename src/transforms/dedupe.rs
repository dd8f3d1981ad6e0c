//! The `dedupe` transform: drops a record that is the same as a recent one.

use std::collections::VecDeque;
use std::fmt::Write;

use anyhow::Context;
use foldhash::HashSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::conditions::FieldPath;
use crate::options::{Fault, Mention, Options};
use crate::pipeline::{Keys, State, Transform};
use crate::record::{Batch, Record, RecordType};
use crate::state::formats::DEDUPE;

const DEFAULT_REMEMBERED: usize = 5000;
/// Limit: Records that a `dedupe` can remember. A larger `cache.num_events` is refused.
const MAX_REMEMBERED: usize = 10_000_000;
/// Limit: Records that a `dedupe` still remembers after a restart. The newest are saved, so repeats of older ones
/// pass.
///
/// A checkpoint is written every second, and this many take 128 KiB of it.
const MAX_SAVED: usize = 8192;
const HEX_DIGITS: usize = 16;

/// Drops a record whose `record_id` is among the last `cache.num_events` that passed, as when two sources read copies
/// of one file side by side. With `fields.match`, log lines are compared by those fields instead. Other records, such
/// as incident events, gaps and summaries, are always compared by `record_id`.
///
/// A repeat does not renew its entry, so a line that repeats for ever shows again now and then. To count repeats
/// rather than drop them, use `condense`.
///
/// Each entry is a 64-bit hash, and the newest are saved in the checkpoint. A new `fields.match` empties the cache.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DedupeOptions {
    /// What makes two records the same. Default: their `record_id`.
    #[serde(default)]
    fields: DedupeFields,
    /// How much is remembered. Default: 5000 records.
    #[serde(default)]
    cache: DedupeCache,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DedupeFields {
    /// Lines that agree in all of these are the same. A line with none of them passes.
    /// Default: `[record_id]`.
    #[serde(rename = "match")]
    matched: Option<Vec<FieldPath>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct DedupeCache {
    /// How many different records are remembered. Default: 5000.
    num_events: Option<usize>,
}

impl Options<Box<dyn Transform>> for DedupeOptions {
    fn check(&self) -> Vec<Fault> {
        let no_fields = self.fields.matched.as_ref().filter(|fields| fields.is_empty());
        let bad_size = self.cache.num_events.filter(|size| !(1..=MAX_REMEMBERED).contains(size));
        let faults = [
            no_fields.map(|_| Fault::new(&["fields", "match"], "name at least one field")),
            bad_size.map(|_| Fault::new(&["cache", "num_events"], format!("must be 1 to {MAX_REMEMBERED}"))),
        ];
        faults.into_iter().flatten().collect()
    }

    fn mentions(&self) -> Vec<Mention> {
        let fields = self.fields.matched.iter().flatten().enumerate();
        fields.map(|(index, field)| field.name().at(&["fields", "match", &index.to_string()])).collect()
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Transform>> {
        Ok(Box::new(Dedupe {
            fields: self.fields.matched.unwrap_or_default(),
            capacity: self.cache.num_events.unwrap_or(DEFAULT_REMEMBERED),
            known: HashSet::default(),
            oldest_first: VecDeque::new(),
        }))
    }
}

struct Dedupe {
    /// Empty if records are compared by `record_id`.
    fields: Vec<FieldPath>,
    capacity: usize,
    known: HashSet<u64>,
    oldest_first: VecDeque<u64>,
}

#[derive(Serialize, Deserialize)]
struct DedupeState {
    fields: Vec<String>,
    /// In hex, oldest first. As one string they cost a checkpoint one allocation.
    hashes: String,
}

impl Dedupe {
    fn hash(&self, record: Record<'_>) -> Option<u64> {
        // An incident's closing may read just like its last update, and must not be taken for it.
        if self.fields.is_empty() || record.fields.record_type != RecordType::Log {
            return Some(xxh3_64(record.fields.record_id.hex().as_flattened()));
        }
        // The position goes into the seed, so that it matters which field has a value.
        self.fields.iter().zip(0..).fold(None, |so_far: Option<u64>, (field, position)| {
            field.hash(record, so_far.unwrap_or_default() ^ position).or(so_far)
        })
    }

    /// False if it is known already.
    fn remember(&mut self, hash: u64) -> bool {
        if !self.known.insert(hash) {
            return false;
        }
        if self.oldest_first.len() == self.capacity
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.known.remove(&oldest);
        }
        self.oldest_first.push_back(hash);
        true
    }

    fn field_names(&self) -> Vec<String> {
        self.fields.iter().map(|field| field.as_str().to_owned()).collect()
    }
}

impl Transform for Dedupe {
    fn apply(&mut self, batch: &mut Batch) {
        batch.retain(|record| self.hash(record).is_none_or(|hash| self.remember(hash)));
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(self)
    }
}

impl State for Dedupe {
    fn save(&self, keys: Keys<'_>) -> Option<serde_json::Value> {
        let Keys::All = keys else { return None };
        let newest = self.oldest_first.range(self.oldest_first.len().saturating_sub(MAX_SAVED)..);
        let mut hashes = String::with_capacity(newest.len() * HEX_DIGITS);
        for hash in newest {
            write!(hashes, "{hash:0HEX_DIGITS$x}").ok()?;
        }
        Some(DEDUPE.save(&DedupeState { fields: self.field_names(), hashes }))
    }

    fn load(&mut self, snapshot: &serde_json::Value) -> anyhow::Result<()> {
        let DedupeState { fields, hashes } = DEDUPE.load(snapshot)?;
        if fields != self.field_names() {
            return Ok(());
        }
        for start in (0..hashes.len()).step_by(HEX_DIGITS) {
            let hash =
                hashes.get(start..start + HEX_DIGITS).and_then(|hex| u64::from_str_radix(hex, 16).ok());
            self.remember(hash.context("a hash is damaged")?);
        }
        Ok(())
    }
}
