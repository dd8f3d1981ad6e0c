//! Gathers a request's entries, and counts what they take against `max_memory`.

use std::sync::Arc;

use bytes::Bytes;

use super::MAX_LABELS;
use crate::record::{Entry, Labels, Timestamp};
use crate::sources::http::refusal::Refusal;
use crate::sources::http::request::MemoryClaim;

/// Limit: Length of a label's name or value in a protobuf request to the `http` source. A longer one is cut.
///
/// Loki would refuse it.
const MAX_LABEL_BYTES: usize = 2048;
/// What the allocator adds to each allocation, at most.
const ALLOCATION_OVERHEAD: usize = 32;
/// The claim grows by this much, so that the limiter's lock is not taken for each entry.
const CLAIM_STEP: u64 = 16 << 10;

pub struct Budget<'a> {
    claim: &'a mut MemoryClaim,
    used: u64,
    limit: u64,
}

impl<'a> Budget<'a> {
    pub fn new(claim: &'a mut MemoryClaim, limit: u64) -> Self {
        Self { used: claim.amount(), claim, limit }
    }

    /// To be called before an allocation of this size.
    pub fn charge(&mut self, bytes: usize) -> Result<(), Refusal> {
        self.used += (bytes + ALLOCATION_OVERHEAD) as u64;
        // A 429 would have the sender try for ever.
        if self.used > self.limit {
            return Err(Refusal::TooLarge("max_memory", self.limit));
        }
        if self.used > self.claim.amount() {
            self.claim.resize((self.used + CLAIM_STEP).min(self.limit))?;
        }
        Ok(())
    }

    /// Makes room for `more` items.
    pub fn reserve<T>(&mut self, list: &mut Vec<T>, more: usize) -> Result<(), Refusal> {
        let needed = list.len() + more;
        if needed > list.capacity() {
            let capacity = needed.max(list.capacity() * 2);
            self.charge((capacity - list.capacity()) * size_of::<T>())?;
            list.reserve_exact(capacity - list.len());
        }
        Ok(())
    }
}

/// Collects [`Labels`]. Their number and size are bounded, so they are not charged to the budget.
#[derive(Default)]
pub struct LabelList(Vec<(String, String)>);

impl LabelList {
    /// An empty value is no label, as in Loki.
    pub fn push(&mut self, name: &[u8], value: &[u8]) -> Result<(), Refusal> {
        if self.0.len() == MAX_LABELS {
            return Err(Refusal::TooManyLabels);
        }
        if !value.is_empty() {
            let text = |bytes| String::from_utf8_lossy(shortened(bytes)).into_owned();
            self.0.push((text(name), text(value)));
        }
        Ok(())
    }
}

pub fn shortened(label: &[u8]) -> &[u8] {
    &label[..label.len().min(MAX_LABEL_BYTES)]
}

pub struct EntryList<'a> {
    pub budget: Budget<'a>,
    entries: Vec<Entry>,
    stream_labels: LabelList,
    /// The stream's labels and then those of its last entry, once it has one.
    last_labels: Option<Labels>,
}

impl<'a> EntryList<'a> {
    pub fn new(budget: Budget<'a>) -> Self {
        Self { budget, entries: Vec::new(), stream_labels: LabelList::default(), last_labels: None }
    }

    pub fn start_stream(&mut self, labels: LabelList) {
        (self.stream_labels, self.last_labels) = (labels, None);
    }

    /// `line` must be a part of the body, or have been charged.
    pub fn push(&mut self, own: LabelList, time: Option<Timestamp>, line: Bytes) -> Result<(), Refusal> {
        let of_stream = &self.stream_labels.0;
        let labels =
            match self.last_labels.take().filter(|last| last[..last.len() - of_stream.len()] == own.0) {
                Some(last) => last,
                None => {
                    let size = |(name, value): &(String, String)| {
                        size_of::<(String, String)>() + name.len() + value.len() + 2 * ALLOCATION_OVERHEAD
                    };
                    self.budget.charge(of_stream.iter().chain(&own.0).map(size).sum())?;
                    // The first of a name wins, and an entry's own is the more specific.
                    own.0.into_iter().chain(of_stream.iter().cloned()).collect()
                }
            };
        self.last_labels = Some(Arc::clone(&labels));
        self.budget.reserve(&mut self.entries, 1)?;
        self.entries.push(Entry { labels, time, line });
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<Entry>, Refusal> {
        self.budget.claim.resize(self.budget.used)?;
        Ok(self.entries)
    }
}
