//! Keeps every record that a destination has refused for good as a dead letter, and warns of it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::pending::PendingBatches;
use super::request::{RecordRef, Request};
use crate::delivery::dead_letters::DeadLetters;
use crate::delivery::{Reason, SinkCounters, SinkInput};
use crate::record::Record;
use crate::warnings::WarningLimiter;
use crate::wording::{self, quoted};

const WRITE_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub struct Rejections {
    /// The sink's name and the destination's.
    title: String,
    sink: String,
    finite: bool,
    counters: Arc<SinkCounters>,
    file: DeadLetters,
    /// The dead letters that are still to be written.
    unwritten_lines: Vec<u8>,
    unwritten_records: u64,
    /// The error that keeps them from being written.
    pub write_error: Option<String>,
    /// For each kind of reason, a fixed set: its rate limit, and the records rejected since its last warning.
    warnings: BTreeMap<&'static str, (WarningLimiter, u64)>,
}

impl Rejections {
    pub fn new(title: String, input: &SinkInput) -> Self {
        Self {
            title,
            sink: input.name.clone(),
            finite: input.context.finite,
            counters: input.counters(),
            file: input.dead_letters.clone(),
            unwritten_lines: Vec::new(),
            unwritten_records: 0,
            write_error: None,
            warnings: BTreeMap::new(),
        }
    }

    /// The record is not safe until [`Self::write`] has returned.
    pub fn add(
        &mut self,
        pending: &PendingBatches,
        record: RecordRef,
        reason: &Reason,
        possibly_delivered: bool,
    ) {
        let batch = pending.batch_of(record);
        let index = batch.index_of(record.item);
        self.file.encode(&batch.records, index, reason, possibly_delivered, &mut self.unwritten_lines);
        self.unwritten_records += 1;
        let bytes = batch.items[index].bytes.len();
        self.warn(batch.records.record(index), bytes, reason, possibly_delivered);
    }

    pub fn add_all(&mut self, pending: &PendingBatches, request: &Request, reason: &Reason) {
        request.records.iter().for_each(|&record| self.add(pending, record, reason, request.possibly_stored));
    }

    /// Returns once the rejected records are on disk. Only a finite run gives up on that.
    pub async fn write(&mut self) -> anyhow::Result<()> {
        let lines = std::mem::take(&mut self.unwritten_lines);
        let records = std::mem::take(&mut self.unwritten_records);
        if records == 0 {
            return Ok(());
        }
        let (lines, was_down, mut warning) =
            (Bytes::from(lines), self.counters.is_down(), WarningLimiter::default());
        while let Err(error) = self.file.append(lines.clone()).await {
            if self.finite {
                return Err(error);
            }
            if warning.is_due() {
                tracing::warn!("{}: {error}; holding the records until this is put right", self.sink);
            }
            self.write_error = Some(error.to_string());
            self.counters.set_down(true);
            tokio::time::sleep(WRITE_AGAIN_AFTER).await;
        }
        self.write_error = None;
        self.counters.set_down(was_down);
        self.counters.add_dead_letters(records, self.file.path());
        Ok(())
    }

    fn warn(&mut self, record: Record<'_>, bytes: usize, reason: &Reason, possibly_delivered: bool) {
        let limiter = if reason.warn_once { WarningLimiter::once } else { WarningLimiter::default };
        let (limiter, unmentioned) = self.warnings.entry(reason.kind).or_insert_with(|| (limiter(), 0));
        if !limiter.is_due() {
            *unmentioned += 1;
            return;
        }
        let refused = if possibly_delivered && !reason.warn_once { "may have refused" } else { "refused" };
        let what = match std::mem::take(unmentioned) {
            _ if reason.warn_once => "records".to_owned(),
            0 => identify(record, bytes),
            more => format!("{} and {more} more", identify(record, bytes)),
        };
        let path = self.file.path().display();
        tracing::warn!("{} {refused} {what}: {} (dead letters go to {path})", self.title, reason.text);
    }
}

/// Describes a record well enough for the user to find it.
fn identify(record: Record<'_>, bytes: usize) -> String {
    let size = wording::bytes(bytes as u64);
    match (record.get("log_file").or_else(|| record.get("log_stream")), record.get("log_line")) {
        (Some(log), Some(line)) => format!("the record from {}:{line} ({size})", quoted(&log.to_string())),
        _ => format!("a record of {size}"),
    }
}
