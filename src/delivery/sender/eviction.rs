//! Evicts the records of held keys to the dead-letter file, so that they cannot fill the memory and block other keys.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::key_queue::KeyQueue;
use super::scheduler::Scheduler;
use crate::delivery::backlog::MIN_WEIGHT;
use crate::delivery::{Destination, ErrorKind, Reason};

/// How much of the held keys becomes dead letters at a time.
const EVICTED_BYTES: usize = 2 << 20;
/// Limit: Time after its last delivery for which an ordering key counts as active. A key that the destination refuses
/// has its oldest records evicted to dead letters only while another key is active.
const ACTIVE_FOR: Duration = Duration::from_secs(600);

/// The most memory that a key's records can take: each may be the last of its batch.
fn weight(queue: &KeyQueue) -> usize {
    queue.bytes() + queue.len() * MIN_WEIGHT
}

impl<D: Destination> Scheduler<D> {
    /// When the memory is full, makes dead letters of the oldest records of keys that the destination refuses as
    /// such. This helps only if the destination accepts some other key; otherwise everything waits.
    pub(super) async fn evict_held_records(&mut self) -> anyhow::Result<()> {
        let is_failing = |key| self.keys.get(key).is_some_and(|queue: &KeyQueue| queue.outage.is_some());
        let has_healthy_key = self
            .health
            .last_success
            .as_ref()
            .is_some_and(|(at, key)| at.elapsed() < ACTIVE_FOR && !is_failing(key));
        if !self.is_full() || self.load.down_keys == 0 || !has_healthy_key {
            return Ok(());
        }
        let mut held = Vec::new();
        for (key, queue) in self.keys.iter().filter(|(_, queue)| !queue.is_in_flight()) {
            let failure = queue.outage.as_ref().map(|outage| &outage.failure);
            if let Some(failure) = failure.filter(|it| it.kind == ErrorKind::Config && it.is_about_key) {
                held.push((
                    weight(queue),
                    Arc::clone(key),
                    Reason::new("held_too_long", failure.cause.as_str()),
                ));
            }
        }
        if held.iter().map(|(weight, ..)| weight).sum::<usize>() < EVICTED_BYTES {
            return Ok(());
        }
        held.sort_by_key(|(weight, ..)| std::cmp::Reverse(*weight));
        let (mut evicted, mut bytes) = (Vec::new(), 0);
        for (_, key, reason) in held {
            while let Some(queue) =
                self.keys.get_mut(&key).filter(|queue| bytes < EVICTED_BYTES && !queue.is_empty())
            {
                let request = queue.pop(EVICTED_BYTES - bytes, usize::MAX);
                queue.unproven_refusal = None;
                // Eviction counts as progress, so a finite run does not give up.
                if let Some(held) = &mut queue.outage {
                    held.outage.note_progress(Instant::now());
                }
                bytes += request.bytes();
                self.rejections.add_all(&self.pending, &request, &reason);
                evicted.extend(request.records);
            }
            self.reschedule(&key);
        }
        self.rejections.write().await?;
        self.pending.settle(&evicted);
        self.pending.narrow_batches_of(&evicted);
        Ok(())
    }
}
