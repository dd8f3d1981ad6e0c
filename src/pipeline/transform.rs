use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{CommitToken, Feed, KeyedState, Reading, ResumePoint};
use crate::record::{Batch, Timestamp};
use crate::telemetry::Readings;

/// A step between parsing and the sinks. It must not block: all transforms share one task.
pub trait Transform: Send + 'static {
    /// Changes, removes or adds records.
    fn apply(&mut self, batch: &mut Batch);

    /// Called about once a second while every live source has caught up. Returns any new records.
    fn tick(&mut self, _now: Timestamp) -> Batch {
        Batch::default()
    }

    /// Called about once a second in a live run, however far behind it is. Returns what it has held back
    /// for too long.
    fn release_old(&mut self) -> Batch {
        Batch::default()
    }

    /// Returns all that it holds back. Called when a run stops, and when a sender waits for delivery.
    fn release_all(&mut self) -> Batch {
        Batch::default()
    }

    /// Called when finite input has ended, but not when a follower is stopped. Returns any new records.
    fn finish(&mut self) -> Batch {
        self.release_all()
    }

    /// The state to put in a checkpoint, if there is any.
    fn snapshot(&self) -> Option<serde_json::Value> {
        None
    }

    /// Takes back a [`Self::snapshot`], before the first batch.
    fn restore(&mut self, _snapshot: &serde_json::Value) -> anyhow::Result<()> {
        Ok(())
    }

    /// Called when a reload keeps it as it is. What comes after it may have changed.
    fn note_reload(&mut self) {}

    /// The state of the clusters with these names, for another instance to go on from.
    fn share(&self, _cluster_names: &BTreeSet<String>) -> Option<serde_json::Value> {
        None
    }

    /// Takes a [`Self::share`], in place of what it knows of those clusters.
    fn inherit(&mut self, _share: &serde_json::Value) -> anyhow::Result<()> {
        Ok(())
    }

    /// Drops the state of clusters that another instance has taken over.
    fn surrender(&mut self, _cluster_names: &BTreeSet<String>) {}

    /// Adds its own metrics. Called before the first batch and then once a second, if anyone can read them.
    fn measure(&mut self, _readings: &mut Readings) {}

    /// How many records it has dropped that were not read from a log, and so show in no other count.
    fn superseded(&self) -> u64 {
        0
    }
}

/// Turns a source's lines into records.
pub trait Decoder: Send + Sync + 'static {
    /// Decodes one stream, in order, until it ends or nobody listens.
    fn decode(&self, feed: Feed, lane: Lane) -> BoxFuture<'static, ()>;
}

pub enum Decoded {
    /// With the point to resume from after these records, if there is one.
    Records(Batch, Option<ResumePoint>),
    /// Records that have no place in a file, and cannot be read again.
    Pushed(Batch),
    /// If any wants state: the names of the feed's clusters, and the decoder's part of it.
    Commits(Vec<CommitToken>, Option<(BTreeSet<String>, KeyedState)>),
    Assigned(KeyedState),
    /// The clusters with these names are another instance's now.
    Revoked(BTreeSet<String>),
    Idle,
    /// The stream is over for good.
    Gone,
    /// The decoder has returned. Only the engine says this.
    Ended,
}

/// One stream's way to the driver.
pub struct Lane {
    pub(super) index: usize,
    pub(super) sender: mpsc::Sender<(usize, Decoded)>,
    /// The decoder's part of the [`ResumePoint`] at which the feed starts.
    pub restored: Option<serde_json::Value>,
    /// Whether its source waits for more input.
    pub is_live: bool,
    pub reading: Arc<Reading>,
    pub(super) is_saved: bool,
    pub(super) replaced: CancellationToken,
}

impl Lane {
    /// Whether a later run or source will read an unfinished record again, so that it must not be cut short.
    pub fn leaves_unfinished(&self) -> bool {
        self.is_saved || self.replaced.is_cancelled()
    }

    /// False once the run is over.
    pub async fn send(&self, decoded: Decoded) -> bool {
        if let Decoded::Records(batch, _) | Decoded::Pushed(batch) = &decoded {
            self.reading.count(batch);
        }
        self.sender.send((self.index, decoded)).await.is_ok()
    }
}
