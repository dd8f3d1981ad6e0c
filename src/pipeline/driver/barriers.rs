//! Collects a checkpoint, and queues it behind the batches that came before.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::Driver;
use crate::pipeline::checkpoint::{Awaited, Barrier};
use crate::pipeline::{Checkpoint, Keys};

/// Barriers that wait for a sink, each with a whole checkpoint.
pub const WAITING_BARRIERS: usize = 16;

impl Driver {
    pub(super) async fn offer_barrier(&mut self) {
        // The state of a large fleet takes long to write out, and much memory while it waits.
        let weight = (1 + self.barrier_took.as_millis() / 5).min(WAITING_BARRIERS as u128) as u32;
        let is_rested = weight == 1 || self.last_barrier.elapsed() >= self.barrier_took * 20;
        if self.moved
            && is_rested
            && let Ok(room) = Arc::clone(&self.barrier_room).try_acquire_many_owned(weight)
        {
            self.send_barrier(Some(room)).await;
        }
    }

    pub(super) async fn send_barrier(&mut self, room: Option<OwnedSemaphorePermit>) {
        (self.moved, self.last_barrier) = (false, Instant::now());
        let mut checkpoint = Checkpoint::default();
        if self.config.saves_checkpoints {
            (checkpoint.transforms, checkpoint.streams) =
                (self.graph.save(Keys::All), self.streams.checkpoint());
        }
        self.barrier_took = self.last_barrier.elapsed();
        let barrier = Barrier { checkpoint, last_lines: self.streams.last_lines(), _room: room };
        self.queue_behind_batches(Awaited::Barrier(barrier)).await;
    }
}
