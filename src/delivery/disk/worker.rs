//! Runs a [`DiskQueue`]'s blocking work on another thread, one job at a time.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::Instant;

use super::files::Cursor;
use super::queue::DiskQueue;
use super::{Folder, Taken};
use crate::delivery::backlog::{MIN_WEIGHT, weight};
use crate::record::Batch;

/// The wait before a disk that has failed is tried again.
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub struct Job {
    pub settled: u64,
    pub unreported_drops: u64,
    /// The batches to append, with one sync for all.
    pub write: Vec<Arc<Batch>>,
    /// How many batches at the start of `write` the sink has already. These are not read back.
    pub already_taken: usize,
    /// How much to take for the sink, in bytes of memory.
    pub read_bytes: usize,
}

pub struct JobResult {
    /// How many batches at the start of the job's `write` are on disk.
    pub written: usize,
    /// For each written batch that the sink has already, the record number after its last record.
    pub ends: Vec<u64>,
    pub taken: Vec<Taken>,
    pub error: Option<io::Error>,
}

/// The queue as of the last job.
pub struct QueueStatus {
    pub dir: PathBuf,
    pub cursor: Cursor,
    pub bytes: u64,
    pub max_bytes: u64,
    /// Whether a batch was turned away, and no room has been made since.
    pub is_full: bool,
    pub has_unread: bool,
}

pub struct DiskWorker {
    /// `None` while a job owns the queue.
    queue: Option<DiskQueue>,
    job: Option<JoinHandle<(DiskQueue, JobResult)>>,
    pub status: QueueStatus,
    /// When to try again, if the last attempt to write or read has failed.
    retry_at: Option<Instant>,
}

impl DiskWorker {
    pub async fn open(folder: Folder, max_bytes: u64) -> anyhow::Result<Self> {
        let dir = folder.dir.clone();
        let queue = spawn_blocking(move || DiskQueue::open(folder, max_bytes)).await?;
        let queue = queue.with_context(|| format!("cannot open the buffer {}", dir.display()))?;
        Ok(Self { status: queue.status(), queue: Some(queue), job: None, retry_at: None })
    }

    /// No job may be running.
    pub async fn reconfigure(&mut self, folder: Folder, max_bytes: u64) -> anyhow::Result<()> {
        let mut queue = self.queue.take().context("the buffer is busy")?;
        let reconfigure = move || {
            queue.reconfigure(folder, max_bytes);
            queue
        };
        self.status = self.queue.insert(spawn_blocking(reconfigure).await?).status();
        Ok(())
    }

    pub fn is_busy(&self) -> bool {
        self.job.is_some()
    }

    pub fn is_failing(&self) -> bool {
        self.retry_at.is_some()
    }

    pub fn is_resting(&self) -> bool {
        self.retry_at.is_some_and(|at| Instant::now() < at)
    }

    /// Does nothing if the job would change nothing.
    pub fn start(&mut self, job: Job) {
        let Cursor { settled, unreported_drops, .. } = self.status.cursor;
        let moves_cursor = (job.settled, job.unreported_drops) != (settled, unreported_drops);
        let reads = self.status.has_unread && job.read_bytes > 0 && !self.is_resting();
        if let Some(mut queue) = self.queue.take_if(|_| moves_cursor || reads || !job.write.is_empty()) {
            self.job = Some(spawn_blocking(move || {
                let result = work(&mut queue, &job);
                (queue, result)
            }));
        }
    }

    /// Waits for ever if no job is running. Cancelling the wait loses nothing.
    pub async fn done(&mut self) -> anyhow::Result<JobResult> {
        let Some(job) = &mut self.job else { return std::future::pending().await };
        let outcome = job.await;
        self.job = None;
        let (queue, result) = outcome.context("the buffer failed because of a bug in etcdship")?;
        self.status = self.queue.insert(queue).status();
        if result.error.is_some() {
            self.retry_at = Some(Instant::now() + RETRY_AFTER);
        } else if result.written > 0 {
            self.retry_at = None;
        }
        Ok(result)
    }

    pub async fn close(mut self, settled: u64, unreported_drops: u64) -> anyhow::Result<()> {
        let Some(queue) = self.queue.take() else { return Ok(()) };
        spawn_blocking(move || queue.close(settled, unreported_drops)).await?
    }
}

fn work(queue: &mut DiskQueue, job: &Job) -> JobResult {
    queue.settle(job.settled, job.unreported_drops);
    let was_all_read = !queue.has_unread();
    let (written, mut error) = queue.append(&job.write);
    queue.settle(job.settled, job.unreported_drops);
    // A sink that keeps up is given the batches themselves, and nothing is read back.
    let mut known = job.write[..if was_all_read { written } else { 0 }].iter();
    let ends = known.by_ref().take(job.already_taken).map(|batch| queue.take_known(batch).end).collect();
    let (mut taken, mut bytes) = (Vec::new(), 0);
    while bytes < job.read_bytes {
        let next = match known.next() {
            Some(batch) => Ok(Some(queue.take_known(batch))),
            None => queue.take(),
        };
        match next {
            Ok(Some(next)) => {
                bytes += next.found.as_ref().map_or(MIN_WEIGHT, |batch| weight(batch));
                taken.push(next);
            }
            Ok(None) => break,
            Err(failed) => {
                error = Some(failed);
                break;
            }
        }
    }
    JobResult { written, ends, taken, error }
}
