//! Writes batches to their files, and acknowledges them once they are synced.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use foldhash::HashMap;
use tokio_util::sync::CancellationToken;

use super::open_files::{OpenFiles, Syncs};
use crate::delivery::{Ack, EncodedBatches, Item, SinkCounters, SinkInput};
use crate::warnings::WarningLimiter;

/// Batches written within this time share one sync.
const SYNC_DELAY: Duration = Duration::from_millis(50);
/// The most batches in one sync, and also the most that can be written while a sync runs.
const MAX_UNSYNCED: usize = 256;
const RETRY_AFTER: Duration = Duration::from_millis(500);

/// A batch that is written but not yet synced.
struct Written {
    /// The files that it was written to. A file that has been closed since was synced then.
    files: Vec<Weak<File>>,
    /// The count of failed syncs before the batch was written.
    sync_failures: u64,
    records: u64,
    ack: Ack,
}

pub struct Writer {
    sink: String,
    counters: Arc<SinkCounters>,
    finite: bool,
    retired: CancellationToken,
    stopping: CancellationToken,
    out_of_time: CancellationToken,
}

impl Writer {
    pub fn new(input: &SinkInput) -> Self {
        Self {
            sink: input.name.clone(),
            counters: input.counters(),
            finite: input.context.finite,
            retired: input.retired.clone(),
            stopping: input.stopping.clone(),
            out_of_time: input.out_of_time.clone(),
        }
    }

    /// Writes batches until the input ends. Blocks the thread.
    pub fn run(&self, open: &mut OpenFiles, mut batches: EncodedBatches) -> anyhow::Result<()> {
        std::thread::scope(|scope| {
            let (unsynced, written) = mpsc::sync_channel(MAX_UNSYNCED);
            let syncs = open.syncs.clone();
            let syncer = scope.spawn(move || self.sync_and_confirm(&written, &syncs));
            let mut warning = WarningLimiter::default();
            while let Some((batch, ack)) = batches.blocking_next()? {
                let mut runs: Vec<_> = batch.items.chunk_by(|a, b| a.group == b.group).collect();
                runs.sort_by_key(|run| run[0].group);
                let (mut files, sync_failures) = (Vec::new(), open.syncs.failures());
                for runs in runs.chunk_by(|a, b| a[0].group == b[0].group) {
                    let bytes_of =
                        |run: &&[Item]| &batch.bytes[run[0].bytes.start..run[run.len() - 1].bytes.end];
                    let bytes = match runs {
                        [only] => Cow::Borrowed(bytes_of(only)),
                        _ => Cow::Owned(runs.iter().map(bytes_of).collect::<Vec<_>>().concat()),
                    };
                    let path = &batch.groups[runs[0][0].group];
                    let file = loop {
                        match open.append(path, &bytes) {
                            Ok(file) => break file,
                            Err(error) => self.wait_after(error, path, &mut warning)?,
                        }
                    };
                    files.push(Arc::downgrade(&file));
                }
                self.counters.add_bytes(batch.bytes.len());
                if unsynced
                    .send(Written { files, sync_failures, records: batch.items.len() as u64, ack })
                    .is_err()
                {
                    break;
                }
            }
            drop(unsynced);
            Ok(syncer.join().map_err(|_| anyhow!("the thread that syncs it panicked"))??)
        })
    }

    /// A live pipeline waits for a full or failing disk as for any destination. Otherwise this returns the error.
    fn wait_after(&self, error: io::Error, what: &str, warning: &mut WarningLimiter) -> io::Result<()> {
        self.counters.add_error();
        self.counters.set_down(true);
        if self.finite || self.retired.is_cancelled() || self.out_of_time.is_cancelled() {
            return Err(error);
        }
        if warning.is_due() {
            tracing::warn!("{}: cannot write to {what}: {error}; retrying", self.sink);
        }
        std::thread::sleep(RETRY_AFTER);
        self.counters.add_retry();
        Ok(())
    }

    fn sync_and_confirm(&self, written: &Receiver<Written>, syncs: &Syncs) -> io::Result<()> {
        let mut warning = WarningLimiter::default();
        while let Ok(first) = written.recv() {
            let due = Instant::now() + SYNC_DELAY;
            let more = || written.recv_timeout(due.saturating_duration_since(Instant::now())).ok();
            let group: Vec<_> =
                [first].into_iter().chain(std::iter::from_fn(more)).take(MAX_UNSYNCED).collect();
            let files: HashMap<_, _> =
                group.iter().flat_map(|batch| &batch.files).map(|file| (file.as_ptr(), file)).collect();
            let synced = files.into_values().filter_map(Weak::upgrade).try_for_each(|file| syncs.sync(&file));
            let failures = syncs.failures();
            let (safe, unsynced): (Vec<_>, Vec<_>) =
                group.into_iter().partition(|batch| synced.is_ok() && batch.sync_failures == failures);
            for batch in safe {
                self.counters.set_down(false);
                self.counters.add_delivered(batch.records);
                batch.ack.confirm();
            }
            if !unsynced.is_empty() {
                let error = synced.err().unwrap_or_else(|| io::Error::other("a sync has failed"));
                // The input may have been closed already.
                if self.stopping.is_cancelled() {
                    return Err(error);
                }
                self.wait_after(error, "the disk", &mut warning)?;
                unsynced.into_iter().for_each(|batch| batch.ack.send_again());
            }
        }
        Ok(())
    }
}
