//! The spool as the relay sees it: one round of blocking work at a time, on another thread.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::Instant;

use super::files::Cursor;
use super::spool::{Spool, Taken};
use crate::record::Batch;

/// How long a disk that has failed is left alone.
const REST: Duration = Duration::from_secs(1);

pub struct Round {
    pub settled: u64,
    pub untold: u64,
    /// They share a sync.
    pub store: Vec<Arc<Batch>>,
    /// How much to take for the sink, in bytes of memory.
    pub take_bytes: usize,
}

pub struct Done {
    /// How many of the first batches are on disk.
    pub stored: usize,
    pub taken: Vec<Taken>,
    pub error: Option<io::Error>,
}

pub struct Disk {
    pub dir: PathBuf,
    /// Away while a round runs.
    spool: Option<Spool>,
    round: Option<JoinHandle<(Spool, Done)>>,
    /// These four are as of the last round.
    pub cursor: Cursor,
    pub usage: (u64, u64),
    pub is_full: bool,
    pub has_more: bool,
    /// When to try again, if the last attempt to write or read has failed.
    pub failing_until: Option<Instant>,
}

impl Disk {
    pub async fn open(sink: &str, dir: &Path, max_bytes: u64) -> anyhow::Result<Self> {
        let (name, folder) = (sink.to_owned(), dir.to_owned());
        let spool = spawn_blocking(move || Spool::open(&name, &folder, max_bytes)).await?;
        let spool = spool.with_context(|| format!("cannot open the buffer {}", dir.display()))?;
        Ok(Self {
            dir: dir.to_owned(),
            cursor: spool.cursor(),
            usage: spool.usage(),
            is_full: false,
            has_more: spool.has_more(),
            spool: Some(spool),
            round: None,
            failing_until: None,
        })
    }

    pub fn is_busy(&self) -> bool {
        self.round.is_some()
    }

    pub fn is_resting(&self) -> bool {
        self.failing_until.is_some_and(|until| Instant::now() < until)
    }

    /// Does nothing if the round would change nothing.
    pub fn start(&mut self, round: Round) {
        let moves_cursor = (round.settled, round.untold) != (self.cursor.settled, self.cursor.untold);
        let takes = self.has_more && round.take_bytes > 0 && !self.is_resting();
        if let Some(mut spool) = self.spool.take_if(|_| moves_cursor || takes || !round.store.is_empty()) {
            if !round.store.is_empty() {
                self.failing_until = None;
            }
            self.round = Some(spawn_blocking(move || {
                let done = work(&mut spool, &round);
                (spool, done)
            }));
        }
    }

    /// Waits for ever if no round is running. Cancelling the wait loses nothing.
    pub async fn done(&mut self) -> anyhow::Result<Done> {
        let Some(round) = &mut self.round else { return std::future::pending().await };
        let outcome = round.await;
        self.round = None;
        let (spool, done) = outcome.context("the buffer failed because of a bug in etcdship")?;
        (self.cursor, self.is_full, self.has_more) = (spool.cursor(), spool.is_full(), spool.has_more());
        self.usage = spool.usage();
        self.spool = Some(spool);
        if done.error.is_some() {
            self.failing_until = Some(Instant::now() + REST);
        }
        Ok(done)
    }

    pub async fn close(&mut self, settled: u64, untold: u64) -> anyhow::Result<()> {
        let Some(spool) = self.spool.take() else { return Ok(()) };
        Ok(spawn_blocking(move || spool.close(settled, untold)).await?)
    }
}

fn work(spool: &mut Spool, round: &Round) -> Done {
    spool.settle(round.settled, round.untold);
    let keeps_up = !spool.has_more();
    let (stored, mut error) = spool.append(&round.store);
    spool.settle(round.settled, round.untold);
    // A sink that keeps up is given the batches themselves, and nothing is read back.
    let mut known = round.store[..if keeps_up { stored } else { 0 }].iter();
    let (mut taken, mut bytes) = (Vec::new(), 0);
    while bytes < round.take_bytes {
        let next = known.next().map(|batch| spool.take_known(batch));
        let next = match next.map_or_else(|| spool.take(), |known| Ok(Some(known))) {
            Ok(Some(next)) => next,
            Ok(None) => break,
            Err(failed) => {
                error = Some(failed);
                break;
            }
        };
        bytes += next.found.as_ref().map_or(super::queue::LEAST_WEIGHT, |batch| super::queue::weight(batch));
        taken.push(next);
    }
    Done { stored, taken, error }
}
