//! Where every record goes that a destination has refused for good.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::bail;
use serde::Deserialize;

use super::{Entry, Reason};
use crate::pipeline::{SinkCounters, SinkInput};
use crate::record::Timestamp;
use crate::sinks::dead_letters::{self, DeadLetterFile, Letter};
use crate::wording;
use crate::wording::quoted;

const WARNING_INTERVAL: Duration = Duration::from_secs(10);
const WRITE_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub struct Rejections {
    destination: String,
    sink: String,
    finite: bool,
    counters: Arc<SinkCounters>,
    file: DeadLetterFile,
    /// The lines that are still to be written, and their number: those of one request.
    unkept: (Vec<u8>, u64),
    /// Why they cannot be.
    pub trouble: Option<String>,
    /// One for each kind of reason, and those are constants.
    warnings: BTreeMap<&'static str, Warned>,
}

struct Warned {
    at: Instant,
    unmentioned_since: u64,
}

impl Rejections {
    pub fn new(destination: String, input: &SinkInput) -> Self {
        Self {
            destination,
            sink: input.name.clone(),
            finite: input.finite,
            counters: input.counters(),
            file: DeadLetterFile::of(input),
            unkept: Default::default(),
            trouble: None,
            warnings: BTreeMap::new(),
        }
    }

    /// Returns once the rejected records are on disk. Only a finite run gives up on that.
    pub async fn keep(&mut self) -> anyhow::Result<()> {
        let (lines, records) = std::mem::take(&mut self.unkept);
        if records == 0 {
            return Ok(());
        }
        let (lines, mut warned_at) = (Arc::new(lines), None::<Instant>);
        loop {
            let (file, lines) = (self.file.clone(), Arc::clone(&lines));
            let Err(error) = tokio::task::spawn_blocking(move || file.append(&lines)).await? else { break };
            let trouble = format!("cannot keep rejected records in {}: {error}", self.file.path.display());
            if self.finite {
                bail!(trouble);
            }
            if warned_at.is_none_or(|at| at.elapsed() >= WARNING_INTERVAL) {
                tracing::warn!("{}: {trouble}; holding the records until this is put right", self.sink);
                warned_at = Some(Instant::now());
            }
            self.trouble = Some(trouble);
            self.counters.set_down(true);
            tokio::time::sleep(WRITE_AGAIN_AFTER).await;
        }
        self.trouble = None;
        self.counters.set_down(false);
        self.counters.add_dead_letters(records, &self.file.path);
        Ok(())
    }

    /// The record is not safe until [`Self::keep`] has returned.
    pub fn reject(&mut self, entry: Entry<'_>, reason: &Reason, possibly_delivered: bool) {
        let letter = Letter {
            etcdship_dead_letter: dead_letters::VERSION,
            rejected_at: Timestamp::now(),
            sink: self.sink.as_str().into(),
            kind: reason.kind.into(),
            reason: (*reason.text).into(),
            possibly_delivered,
            instance: entry.instance().into(),
            record: serde_json::from_slice(entry.line()).expect("an entry's line is JSON"),
        };
        serde_json::to_writer(&mut self.unkept.0, &letter).expect("writing to memory cannot fail");
        self.unkept.0.push(b'\n');
        self.unkept.1 += 1;
        self.warn(entry.line(), reason, possibly_delivered);
    }

    fn warn(&mut self, json: &[u8], reason: &Reason, possibly_delivered: bool) {
        let unmentioned = match self.warnings.get_mut(reason.kind) {
            Some(warned) if reason.warn_once || warned.at.elapsed() < WARNING_INTERVAL => {
                warned.unmentioned_since += 1;
                return;
            }
            warned => warned.map_or(0, |warned| warned.unmentioned_since),
        };
        self.warnings.insert(reason.kind, Warned { at: Instant::now(), unmentioned_since: 0 });
        let refused = if possibly_delivered && !reason.warn_once { "may have refused" } else { "refused" };
        let what = match unmentioned {
            _ if reason.warn_once => "records".to_owned(),
            0 => identify(json),
            more => format!("{} and {more} more", identify(json)),
        };
        tracing::warn!(
            "{} {refused} {what}: {} (dead letters go to {})",
            self.destination,
            reason.text,
            self.file.path.display()
        );
    }
}

/// Enough to find the record again.
fn identify(json: &[u8]) -> String {
    #[derive(Default, Deserialize)]
    struct Whereabouts {
        log_file: Option<String>,
        log_stream: Option<String>,
        log_line: Option<u64>,
    }
    let record: Whereabouts = serde_json::from_slice(json).unwrap_or_default();
    let size = wording::bytes(json.len() as u64);
    match (record.log_file.or(record.log_stream), record.log_line) {
        (Some(log), Some(line)) => format!("the record from {}:{line} ({size})", quoted(&log)),
        _ => format!("a record of {size}"),
    }
}
