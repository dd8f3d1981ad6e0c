//! What a sink has done, for the run's summary and its metrics.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::time::Duration;

use crate::record::Timestamp;

/// What a sink has done with the records it was given.
#[derive(Debug, Default)]
pub struct SinkCounters {
    pub(crate) given: AtomicU64,
    /// How many of the given records were made by transforms rather than read.
    pub(crate) derived: AtomicU64,
    pub(crate) delivered: AtomicU64,
    pub(crate) rejected: AtomicU64,
    pub(crate) bytes: AtomicU64,
    pub(crate) errors: AtomicU64,
    pub(crate) retries: AtomicU64,
    /// When it last settled a record, or was given one while it had none, in microseconds.
    waiting_since: AtomicI64,
    /// Records that were read before a reload added the sink.
    pub(crate) read_before: OnceLock<u64>,
    pub(crate) dead_letter_file: OnceLock<PathBuf>,
    /// The `gap` records that its buffer has made.
    pub(crate) own: AtomicU64,
    pub(crate) recovered: AtomicU64,
    pub(crate) dropped: AtomicU64,
    pub(crate) is_damaged: AtomicBool,
    pub(crate) buffered: AtomicU64,
    pub(crate) buffer_bytes: AtomicU64,
    pub(crate) buffer_max_bytes: AtomicU64,
    pub(crate) forgot_acknowledged: AtomicBool,
    is_down: AtomicBool,
    pub(crate) is_blocking: AtomicBool,
}

impl SinkCounters {
    /// Counts records that the destination has stored.
    pub fn add_delivered(&self, records: u64) {
        self.delivered.fetch_add(records, Ordering::Relaxed);
        self.start_waiting();
    }

    /// Counts records that the destination has refused for good.
    pub fn add_rejected(&self, records: u64) {
        self.rejected.fetch_add(records, Ordering::Relaxed);
        self.start_waiting();
    }

    pub(crate) fn add_given(&self, records: u64, derived: u64) {
        if self.pending() == 0 {
            self.start_waiting();
        }
        self.given.fetch_add(records, Ordering::Relaxed);
        self.derived.fetch_add(derived, Ordering::Relaxed);
    }

    pub(crate) fn add_bytes(&self, bytes: usize) {
        self.bytes.fetch_add(bytes as u64, Ordering::Relaxed);
    }

    pub(crate) fn add_error(&self) {
        self.errors.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn add_retry(&self) {
        self.retries.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn set_buffer_use(&self, bytes: u64, max_bytes: u64) {
        self.buffer_bytes.store(bytes, Ordering::Relaxed);
        self.buffer_max_bytes.store(max_bytes, Ordering::Relaxed);
    }

    /// Records that are delivered or rejected.
    pub(crate) fn settled(&self) -> u64 {
        self.delivered.load(Ordering::Relaxed) + self.rejected.load(Ordering::Relaxed)
    }

    /// Records that the sink has been given and has not settled.
    pub(crate) fn pending(&self) -> u64 {
        let sum =
            |counts: [&AtomicU64; 3]| counts.iter().map(|count| count.load(Ordering::Relaxed)).sum::<u64>();
        sum([&self.given, &self.own, &self.recovered]).saturating_sub(sum([
            &self.delivered,
            &self.rejected,
            &self.dropped,
        ]))
    }

    /// How long it has had pending records without settling any.
    pub(crate) fn lag(&self) -> Duration {
        let since = Timestamp::from_micros(self.waiting_since.load(Ordering::Relaxed));
        if self.pending() == 0 { Duration::ZERO } else { Timestamp::now().since(since) }
    }

    fn start_waiting(&self) {
        self.waiting_since.store(Timestamp::now().micros(), Ordering::Relaxed);
    }

    pub(crate) fn add_dead_letters(&self, records: u64, file: &std::path::Path) {
        self.add_rejected(records);
        self.dead_letter_file.get_or_init(|| file.to_owned());
    }

    pub(crate) fn add_own(&self) {
        self.own.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn take_back_own(&self) {
        self.own.fetch_sub(1, Ordering::Relaxed);
    }

    pub(crate) fn add_recovered(&self, records: u64) {
        self.start_waiting();
        self.recovered.fetch_add(records, Ordering::Relaxed);
    }

    pub(crate) fn add_dropped(&self, records: u64) {
        self.dropped.fetch_add(records, Ordering::Relaxed);
        self.forget_acknowledged();
    }

    pub(crate) fn add_damaged(&self, records: u64) {
        self.add_dropped(records);
        self.is_damaged.store(true, Ordering::Relaxed);
    }

    pub(crate) fn set_buffered(&self, records: u64) {
        self.buffered.store(records, Ordering::Relaxed);
    }

    /// Notes that some records were acknowledged, and yet are neither delivered nor kept.
    pub(crate) fn forget_acknowledged(&self) {
        self.forgot_acknowledged.store(true, Ordering::Relaxed);
    }

    /// Notes whether some records wait because their last attempt has failed.
    pub(crate) fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Ordering::Relaxed);
    }

    /// Sets whether the sink's full buffer has stopped the reading, and returns the previous value.
    pub(crate) fn set_blocking(&self, is_blocking: bool) -> bool {
        self.is_blocking.swap(is_blocking, Ordering::Relaxed)
    }

    pub(crate) fn is_down(&self) -> bool {
        self.is_down.load(Ordering::Relaxed)
    }
}
