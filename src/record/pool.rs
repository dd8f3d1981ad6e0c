//! Reuses the large buffers that pass through the pipeline.
//!
//! They differ a little in size and are freed on other threads than made them, which leaves the allocator with about
//! twice the memory that is in use.

use std::ops::RangeInclusive;
use std::sync::{Mutex, MutexGuard, PoisonError};

const POOLED_BYTES: RangeInclusive<usize> = 32 << 10..=1 << 20;
const MAX_SPARES: usize = 6;

pub struct Pool<T>(Mutex<Vec<Vec<T>>>);

impl<T> Pool<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// An empty buffer with at least this capacity, and at most twice as much. A spare that does not fit is freed, so
    /// the pool empties when a backlog has been read.
    pub fn take(&self, capacity: usize) -> Vec<T> {
        let spare = self.spares().pop();
        let fitting = spare.filter(|spare| (capacity..=capacity * 2).contains(&spare.capacity()));
        let slack = if POOLED_BYTES.contains(&(capacity * size_of::<T>())) { capacity / 8 } else { 0 };
        fitting.unwrap_or_else(|| Vec::with_capacity(capacity + slack))
    }

    pub fn give(&self, mut buffer: Vec<T>) {
        if POOLED_BYTES.contains(&(buffer.capacity() * size_of::<T>())) {
            buffer.clear();
            let mut spares = self.spares();
            if spares.len() < MAX_SPARES {
                spares.push(buffer);
            }
        }
    }

    fn spares(&self) -> MutexGuard<'_, Vec<Vec<T>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Pool<u8> {
    /// Bytes whose buffer comes back when their last reader is done.
    pub fn share(&'static self, buffer: Vec<u8>) -> bytes::Bytes {
        bytes::Bytes::from_owner(Shared { buffer, pool: self })
    }
}

struct Shared {
    buffer: Vec<u8>,
    pool: &'static Pool<u8>,
}

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.pool.give(std::mem::take(&mut self.buffer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_is_reused_until_small_ones_are_asked_for() {
        let pool = Pool::<u8>::new();
        let mut buffer = pool.take(100_000);
        buffer.push(1);
        let address = buffer.as_ptr();
        pool.give(buffer);
        let again = pool.take(90_000);
        assert_eq!((again.as_ptr(), again.len()), (address, 0));
        pool.give(again);
        assert_eq!(pool.take(10).capacity(), 10);
        assert!(pool.spares().is_empty());
    }
}
