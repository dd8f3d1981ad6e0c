//! Counts what a buffer loses, and reports it in the log and in `gap` records.

use std::io;
use std::path::Path;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::SinkCounters;
use super::backlog::HeldBatch;
use super::disk::Damage;
use crate::record::{Batch, Loss, Origin, Timestamp};
use crate::warnings::WarningLimiter;
use crate::wording::{bytes, counted};

pub struct Losses {
    pub sink: String,
    counters: Arc<SinkCounters>,
    /// The origin of the sink's latest batch. A `gap` record goes into that stream.
    origin: Arc<Origin>,
    /// Dropped records that no `gap` record stands for yet.
    pub unreported_drops: u64,
    dropped: u64,
    drop_warning: WarningLimiter,
    disk_warning: WarningLimiter,
}

impl Losses {
    pub fn new(counters: Arc<SinkCounters>) -> Self {
        let own = || "etcdship".to_owned();
        Self {
            sink: String::new(),
            counters,
            origin: Arc::new(Origin { log_stream: own(), instance: own(), ..Origin::default() }),
            unreported_drops: 0,
            dropped: 0,
            drop_warning: WarningLimiter::default(),
            disk_warning: WarningLimiter::default(),
        }
    }

    pub fn note_origin(&mut self, batch: &Batch) {
        if let Some(origin) = batch.origins().last() {
            self.origin = Arc::clone(origin);
        }
    }

    pub fn count_dropped(&mut self, batch: &Batch) {
        let records = batch.len() as u64;
        self.counters.add_dropped(records);
        self.unreported_drops += records;
        self.dropped += records;
        if self.drop_warning.is_due() {
            let so_far = counted(self.dropped, "record");
            tracing::warn!("{}: the buffer is full, so new records are dropped: {so_far} so far", self.sink);
        }
    }

    /// Like [`Self::count_dropped`], but the batch may be a `gap` record from [`Self::report_drops`]. Its drops then
    /// count as unreported again.
    pub fn count_dropped_held(&mut self, held: &HeldBatch) {
        if held.reported_drops == 0 {
            return self.count_dropped(&held.batch);
        }
        self.counters.take_back_own();
        self.unreported_drops += held.reported_drops;
    }

    /// The `gap` record for the unreported drops, and their number.
    pub fn report_drops(&mut self) -> (Arc<Batch>, u64) {
        let records = std::mem::take(&mut self.unreported_drops);
        let message =
            format!("dropped {}, as the buffer of `{}` was full", counted(records, "record"), self.sink);
        let seed = Timestamp::now().micros() as u64;
        (self.gap(Loss { message, records: Some(records), seed, ..Loss::default() }), records)
    }

    /// The `gap` record for damage that ends before the record with the number `end`.
    pub fn report_damage(&mut self, dir: &Path, damage: &Damage, end: u64) -> Arc<Batch> {
        self.counters.add_damaged(damage.records.unwrap_or(0));
        let what =
            damage.records.map_or("an unknown number of records".to_owned(), |lost| counted(lost, "record"));
        let size =
            if damage.bytes > 0 { format!(" ({} unreadable)", bytes(damage.bytes)) } else { String::new() };
        let mut message = format!("lost {what}{size}, as the buffer {} is damaged or gone", dir.display());
        tracing::error!("{}: {message}", self.sink);
        if let Some(line) = &damage.raw_line {
            message = format!("{message}; its line was: {line}");
        }
        let seed = xxh3_64(self.origin.instance.as_bytes()) ^ end;
        self.gap(Loss {
            time: None,
            message,
            bytes: Some(damage.bytes).filter(|&bytes| bytes > 0),
            records: damage.records,
            seed,
        })
    }

    pub fn warn_of_disk(&mut self, dir: &Path, error: &io::Error) {
        if self.disk_warning.is_due() {
            tracing::warn!(
                "{}: cannot use the buffer {}, so it counts as full: {error}",
                self.sink,
                dir.display()
            );
        }
    }

    fn gap(&self, loss: Loss) -> Arc<Batch> {
        self.counters.add_own();
        Arc::new(loss.into_batch(&self.origin))
    }
}
