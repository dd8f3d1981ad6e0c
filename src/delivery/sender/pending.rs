//! The batches of which some records are still to be settled.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::request::RecordRef;
use crate::delivery::Ack;
use crate::delivery::backlog::MIN_WEIGHT;
use crate::delivery::encode::EncodedBatch;

struct PendingBatch {
    encoded: Arc<EncodedBatch>,
    is_settled: Vec<bool>,
    unsettled: usize,
    ack: Ack,
}

impl PendingBatch {
    fn weight(&self) -> usize {
        self.encoded.memory_bytes().max(MIN_WEIGHT)
    }

    /// Frees the settled records, here and in the runner.
    fn narrow(&mut self) {
        if self.unsettled < self.encoded.records.len() {
            self.encoded = Arc::new(self.encoded.without(&self.is_settled));
            self.ack.narrow(Arc::clone(&self.encoded.records));
        }
    }
}

#[derive(Default)]
pub struct PendingBatches {
    batches: BTreeMap<u64, PendingBatch>,
    next_id: u64,
    pub memory_bytes: usize,
    /// The part of `memory_bytes` that is encoded records.
    pub encoded_bytes: usize,
}

impl PendingBatches {
    /// Returns the batch's id. It must have records.
    pub fn add(&mut self, encoded: Arc<EncodedBatch>, ack: Ack) -> u64 {
        let unsettled = encoded.items.len();
        let batch = PendingBatch { encoded, is_settled: vec![false; unsettled], unsettled, ack };
        self.memory_bytes += batch.weight();
        self.encoded_bytes += batch.encoded.bytes.len();
        self.next_id += 1;
        self.batches.insert(self.next_id, batch);
        self.next_id
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    /// The batch of a record that is not settled.
    pub fn batch_of(&self, record: RecordRef) -> &Arc<EncodedBatch> {
        &self.batches[&record.batch].encoded
    }

    /// Acknowledges each batch whose last records these are.
    pub fn settle(&mut self, records: &[RecordRef]) {
        for run in records.chunk_by(|a, b| a.batch == b.batch) {
            let Some(batch) = self.batches.get_mut(&run[0].batch) else { continue };
            run.iter().for_each(|record| batch.is_settled[record.item as usize] = true);
            batch.unsettled -= run.len();
            if batch.unsettled == 0
                && let Some(batch) = self.batches.remove(&run[0].batch)
            {
                self.memory_bytes -= batch.weight();
                self.encoded_bytes -= batch.encoded.bytes.len();
                batch.ack.confirm();
            }
        }
    }

    /// Frees the batches of these records that are mostly settled, so that a failing key holds only its own.
    pub fn narrow_batches_of(&mut self, records: &[RecordRef]) {
        for run in records.chunk_by(|a, b| a.batch == b.batch) {
            if let Some(batch) = self.batches.get_mut(&run[0].batch)
                && batch.unsettled * 2 <= batch.encoded.records.len()
            {
                self.memory_bytes -= batch.weight();
                self.encoded_bytes -= batch.encoded.bytes.len();
                batch.narrow();
                self.encoded_bytes += batch.encoded.bytes.len();
                self.memory_bytes += batch.weight();
            }
        }
    }

    /// Abandons all batches, and reports their unsettled records to the runner.
    pub fn narrow_all(self) {
        self.batches.into_values().for_each(|mut batch| batch.narrow());
    }
}
