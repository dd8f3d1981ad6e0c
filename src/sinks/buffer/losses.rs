//! Counts what a buffer loses, and tells of it in the log and in `gap` records.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::xxh3_64;

use super::spool::Damage;
use crate::pipeline::SinkCounters;
use crate::record::{Batch, Loss, Origin, Timestamp};
use crate::wording::{bytes, counted};

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

pub struct Losses {
    sink: String,
    counters: Arc<SinkCounters>,
    /// Whose log the sink was last given. A gap goes in that stream.
    origin: Arc<Origin>,
    /// Dropped records that no `gap` record stands for yet.
    pub untold: u64,
    dropped: u64,
    warned_of_drops: Option<Instant>,
    warned_of_trouble: Option<Instant>,
}

impl Losses {
    pub fn new(sink: &str, counters: Arc<SinkCounters>, untold: u64) -> Self {
        let own = || "etcdship".to_owned();
        let origin = Arc::new(Origin { log_stream: own(), instance: own(), ..Origin::default() });
        let sink = sink.to_owned();
        Self { sink, counters, origin, untold, dropped: 0, warned_of_drops: None, warned_of_trouble: None }
    }

    pub fn saw(&mut self, batch: &Batch) {
        if let Some(origin) = batch.origins().last() {
            self.origin = Arc::clone(origin);
        }
    }

    pub fn drop_batch(&mut self, batch: &Batch) {
        let records = batch.len() as u64;
        self.counters.add_dropped(records);
        self.untold += records;
        self.dropped += records;
        if is_due(&mut self.warned_of_drops) {
            let so_far = counted(self.dropped, "record");
            tracing::warn!("{}: the buffer is full, so new records are dropped: {so_far} so far", self.sink);
        }
    }

    /// The `gap` record for the untold drops, and their number.
    pub fn tell(&mut self) -> (Arc<Batch>, u64) {
        let records = std::mem::take(&mut self.untold);
        let message =
            format!("dropped {}, as the buffer of `{}` was full", counted(records, "record"), self.sink);
        let seed = Timestamp::now().micros() as u64;
        (self.gap(Loss { message, bytes: None, records: Some(records), seed }), records)
    }

    /// For a `gap` record that found no room after all.
    pub fn take_back(&mut self, records: u64) {
        self.counters.take_back_own();
        self.untold += records;
    }

    /// The `gap` record for damage that ends before the record with the number `end`.
    pub fn damaged(&mut self, dir: &Path, damage: &Damage, end: u64) -> Arc<Batch> {
        self.counters.add_damaged(damage.records.unwrap_or(0));
        let what =
            damage.records.map_or("an unknown number of records".to_owned(), |lost| counted(lost, "record"));
        let size =
            if damage.bytes > 0 { format!(" ({} unreadable)", bytes(damage.bytes)) } else { String::new() };
        let message = format!("lost {what}{size}, as the buffer {} is damaged", dir.display());
        tracing::error!("{}: {message}", self.sink);
        let seed = xxh3_64(self.origin.instance.as_bytes()) ^ end;
        self.gap(Loss {
            message,
            bytes: Some(damage.bytes).filter(|&bytes| bytes > 0),
            records: damage.records,
            seed,
        })
    }

    pub fn disk_failed(&mut self, dir: &Path, error: &io::Error) {
        if is_due(&mut self.warned_of_trouble) {
            tracing::warn!(
                "{}: cannot use the buffer {}, so it counts as full: {error}",
                self.sink,
                dir.display()
            );
        }
    }

    pub fn holds_back(&mut self) {
        if is_due(&mut self.warned_of_trouble) {
            tracing::warn!("{}: the buffer is full, so reading waits for this sink", self.sink);
        }
    }

    fn gap(&self, loss: Loss) -> Arc<Batch> {
        self.counters.add_own();
        Arc::new(loss.into_batch(&self.origin))
    }
}

fn is_due(last: &mut Option<Instant>) -> bool {
    let is_due = last.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL);
    if is_due {
        *last = Some(Instant::now());
    }
    is_due
}
