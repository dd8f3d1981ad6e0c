//! One attempt at a request, on a task of its own.

use std::sync::Arc;
use std::time::Instant;

use super::pending::PendingBatches;
use super::request::{RecordRef, Request};
use crate::delivery::encode::EncodedBatch;
use crate::delivery::{Destination, Entry, Outcome};
use crate::record::{Batch, Timestamp};

/// A record whose texts would have to be shorter than this is sent as it is.
const MIN_CUT_TEXT_BYTES: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// `has_proof` is whether the destination has taken another request of the key since it first refused this one.
    Deliver { has_proof: bool },
    /// A copy of a later record. See [`super::refusals`].
    Sample,
    /// No record at all.
    Empty,
}

pub struct Attempt {
    pub key: Arc<str>,
    pub request: Request,
    pub purpose: Purpose,
    pub started: Instant,
    /// The destination's encoding revision when the attempt started.
    pub revision: u32,
}

pub struct Finished {
    pub attempt: Attempt,
    /// Absent if the destination cannot be sent an empty request.
    pub outcome: Option<Outcome>,
    pub sent: Sent,
}

/// What the request held.
#[derive(Clone, Copy, Default)]
pub struct Sent {
    pub bytes: usize,
    pub has_cut_record: bool,
}

impl Attempt {
    pub fn run<D: Destination>(
        self,
        destination: Arc<D>,
        pending: &PendingBatches,
    ) -> impl Future<Output = Finished> + use<D> {
        let batches: Vec<Arc<EncodedBatch>> =
            runs(&self.request).map(|run| Arc::clone(pending.batch_of(run[0]))).collect();
        async move {
            if self.purpose == Purpose::Empty {
                let outcome = destination.send_empty(&self.key).await;
                return Finished { attempt: self, outcome, sent: Sent::default() };
            }
            let (mut entries, mut refitted) = (Vec::with_capacity(self.request.records.len()), Vec::new());
            let max_bytes = destination.max_record_bytes();
            for (batch, run) in batches.iter().zip(runs(&self.request)) {
                for record in run {
                    let item = batch.item(record.item);
                    if batch.revision != self.revision || item.record_bytes > max_bytes {
                        let index = batch.index_of(record.item);
                        refitted
                            .push((entries.len(), refit(&batch.records, index, item.time, &*destination)));
                    }
                    entries.push(Entry { batch, item });
                }
            }
            let mut has_cut_record = false;
            for (position, batch) in &refitted {
                has_cut_record |= entries[*position].item.record_bytes > max_bytes;
                entries[*position] = Entry { batch, item: &batch.items[0] };
            }
            let sent =
                Sent { bytes: entries.iter().map(|entry| entry.item.bytes.len()).sum(), has_cut_record };
            let outcome = Some(destination.send(&entries).await);
            Finished { attempt: self, outcome, sent }
        }
    }
}

/// Splits a request into runs of records that come from one batch.
fn runs(request: &Request) -> impl Iterator<Item = &[RecordRef]> {
    request.records.chunk_by(|a, b| a.batch == b.batch)
}

/// Encodes one record as the destination wants it now, and cuts it until it fits.
fn refit(records: &Batch, index: usize, time: Timestamp, destination: &impl Destination) -> EncodedBatch {
    let max_bytes = destination.max_record_bytes();
    let encode = |batch: Batch| EncodedBatch::new(Arc::new(batch), time, destination);
    let fits = |encoded: &EncodedBatch| encoded.items[0].record_bytes <= max_bytes;
    let mut alone = Batch::default();
    alone.copy_from(records, index..index + 1);
    let whole = encode(alone);
    if fits(&whole) {
        return whole;
    }
    let text_limits = std::iter::successors(Some(max_bytes - max_bytes / 16), |limit| Some(limit / 4 * 3));
    let text_limits = text_limits.take_while(|limit| *limit >= MIN_CUT_TEXT_BYTES);
    text_limits.map(|limit| encode(records.record(index).cut(limit))).find(fits).unwrap_or(whole)
}
