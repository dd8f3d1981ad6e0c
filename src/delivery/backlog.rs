//! The batches in memory that a sink has not acknowledged.
//!
//! Records reach the sink in this order: the active batches, those on disk that are not read back yet, and the
//! waiting batches. Of the active batches, those that are also on disk come first.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use tokio::time::Instant;

use crate::record::Batch;

/// The least size that a batch is counted as, so that a bound in bytes also bounds the number of batches.
pub const MIN_WEIGHT: usize = 2048;

pub fn weight(batch: &Batch) -> usize {
    batch.memory_bytes().max(MIN_WEIGHT)
}

pub struct HeldBatch {
    pub batch: Arc<Batch>,
    pub since: Instant,
    /// For the buffer's own `gap` record, the dropped records that it stands for.
    pub reported_drops: u64,
    /// How many of the pipeline's batches came before it.
    position: u64,
}

#[derive(Default)]
pub struct Backlog {
    /// How many batches the pipeline has given.
    received: u64,
    /// New batches, which are neither on disk nor with the sink.
    waiting: VecDeque<HeldBatch>,
    waiting_bytes: usize,
    /// Batches that the sink has or gets next, by ascending id.
    active: BTreeMap<u64, HeldBatch>,
    active_bytes: usize,
    next_id: u64,
    /// The active batches that the sink does not have.
    unsent: BTreeSet<u64>,
    /// Active batches with a lower id are on disk.
    first_unstored: u64,
    /// The id of each active batch that is on disk, with the record number after its last record.
    disk_ends: VecDeque<(u64, u64)>,
}

impl Backlog {
    /// Counts a batch of the pipeline's that needs no delivery.
    pub fn skip(&mut self) {
        self.received += 1;
    }

    pub fn push(&mut self, batch: Arc<Batch>) {
        self.push_own(batch, 0);
        self.received += 1;
    }

    /// Adds a batch that did not come from the pipeline.
    pub fn push_own(&mut self, batch: Arc<Batch>, reported_drops: u64) {
        self.waiting_bytes += weight(&batch);
        self.waiting.push_back(HeldBatch {
            batch,
            since: Instant::now(),
            reported_drops,
            position: self.received,
        });
    }

    pub fn pop_waiting(&mut self) -> Option<HeldBatch> {
        self.waiting.pop_front().inspect(|held| self.waiting_bytes -= weight(&held.batch))
    }

    /// Makes the oldest waiting batch the next for the sink.
    pub fn activate_waiting(&mut self) {
        if let Some(held) = self.pop_waiting() {
            self.activate(held);
        }
    }

    /// Adds a batch from the disk, where it ends at `end`. All active batches must be on disk.
    pub fn activate_stored(&mut self, batch: Arc<Batch>, end: u64) {
        let id = self.activate(HeldBatch { batch, since: Instant::now(), reported_drops: 0, position: 0 });
        self.mark_stored(id, end);
    }

    fn activate(&mut self, held: HeldBatch) -> u64 {
        let id = self.next_id;
        self.next_id += 1;
        self.active_bytes += weight(&held.batch);
        self.active.insert(id, held);
        self.unsent.insert(id);
        id
    }

    /// Notes that the oldest active batch that was not on disk now is. It may have been acknowledged meanwhile.
    pub fn mark_stored(&mut self, id: u64, end: u64) {
        self.first_unstored = id + 1;
        self.disk_ends.push_back((id, end));
    }

    /// Takes the oldest active batch that the sink does not have, and marks it as sent.
    pub fn take_unsent(&mut self) -> Option<(u64, Arc<Batch>)> {
        let id = self.unsent.pop_first()?;
        Some((id, Arc::clone(&self.active.get(&id)?.batch)))
    }

    pub fn send_again(&mut self, id: u64) {
        self.unsent.extend(self.active.contains_key(&id).then_some(id));
    }

    pub fn send_all_again(&mut self) {
        self.unsent = self.active.keys().copied().collect();
    }

    /// Keeps only these records of an active batch.
    pub fn narrow(&mut self, id: u64, unsettled: Arc<Batch>) {
        if let Some(held) = self.active.get_mut(&id) {
            self.active_bytes = self.active_bytes + weight(&unsettled) - weight(&held.batch);
            held.batch = unsettled;
        }
    }

    pub fn remove(&mut self, id: u64) {
        self.unsent.remove(&id);
        if let Some(held) = self.active.remove(&id) {
            self.active_bytes -= weight(&held.batch);
        }
    }

    /// Forgets all that is not on disk, once it is kept or counted elsewhere.
    pub fn clear_unstored(&mut self) {
        let ids: Vec<u64> = self.unstored_active().map(|(id, _)| id).collect();
        ids.into_iter().for_each(|id| self.remove(id));
        while self.pop_waiting().is_some() {}
    }

    /// Returns the record number before which the sink has acknowledged everything on disk, if it has advanced.
    pub fn advance_disk_cursor(&mut self) -> Option<u64> {
        let is_acknowledged = |(id, _): &mut (u64, u64)| !self.active.contains_key(id);
        std::iter::from_fn(|| self.disk_ends.pop_front_if(is_acknowledged)).last().map(|(_, end)| end)
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    /// The length of the longest prefix of the pipeline's batches that are all acknowledged or on disk.
    pub fn safe_count(&self) -> u64 {
        self.unstored().next().map_or(self.received, |held| held.position)
    }

    /// What would be lost with the process, oldest first.
    pub fn unstored(&self) -> impl Iterator<Item = &HeldBatch> {
        self.unstored_active().map(|(_, held)| held).chain(&self.waiting)
    }

    pub fn unstored_active(&self) -> impl Iterator<Item = (u64, &HeldBatch)> {
        self.active.range(self.first_unstored..).map(|(id, held)| (*id, held))
    }

    pub fn waiting(&self) -> &VecDeque<HeldBatch> {
        &self.waiting
    }

    pub fn waiting_bytes(&self) -> usize {
        self.waiting_bytes
    }

    pub fn active_bytes(&self) -> usize {
        self.active_bytes
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.active.is_empty() && self.waiting.is_empty()
    }
}
