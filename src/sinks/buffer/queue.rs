//! Batches that wait in memory, and what they weigh. Whoever adds to a queue keeps it to its bound.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::pipeline::Ack;
use crate::record::Batch;

/// What any batch counts for, so that a bound in bytes is one on their number too.
pub const LEAST_WEIGHT: usize = 2048;

pub fn weight(batch: &Batch) -> usize {
    batch.memory_bytes().max(LEAST_WEIGHT)
}

pub struct Held {
    pub batch: Arc<Batch>,
    pub receipt: Receipt,
}

/// What is due when a batch is safe.
#[derive(Default)]
pub struct Receipt {
    /// The pipeline's, unless it has been given.
    pub ack: Option<Ack>,
    /// Where the disk's cursor may go once the sink has the batch.
    pub end: Option<u64>,
    /// For the buffer's own `gap` record, the dropped records that it stands for.
    pub tells_of: u64,
}

impl Receipt {
    pub fn acknowledge(&mut self) {
        self.ack.take().into_iter().for_each(Ack::confirm);
    }
}

#[derive(Default)]
pub struct Queue {
    pub batches: VecDeque<Held>,
    pub bytes: usize,
}

impl Queue {
    pub fn push(&mut self, batch: Arc<Batch>, receipt: Receipt) {
        self.bytes += weight(&batch);
        self.batches.push_back(Held { batch, receipt });
    }

    pub fn pop(&mut self) -> Option<Held> {
        self.batches.pop_front().inspect(|held| self.bytes -= weight(&held.batch))
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }
}
