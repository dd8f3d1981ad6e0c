use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use super::{CommitToken, Feed, KeyedState, Reading, ResumePoint};
use crate::record::{Batch, Watermark};
use crate::telemetry::MetricsSnapshot;

/// A step between parsing and the sinks. It must not block: all transforms share one task.
pub trait Transform: Send + 'static {
    /// Changes, removes or adds records.
    fn apply(&mut self, batch: &mut Batch);

    /// Returns the records that it has held back, or that are due because time has passed.
    fn flush(&mut self, _why: Flush<'_>) -> Batch {
        Batch::default()
    }

    /// Absent if it has nothing to save.
    fn state(&mut self) -> Option<&mut dyn State> {
        None
    }

    /// Called when a reload keeps it as it is. What comes after it may have changed.
    fn note_reload(&mut self) {}

    /// Adds its own metrics. Called before the first batch and then once a second, if anyone can read them.
    fn measure(&mut self, _readings: &mut MetricsSnapshot) {}

    /// How many records it has dropped that were not read from a log, and so show in no other count.
    fn superseded(&self) -> u64 {
        0
    }
}

/// Why a transform is asked for records.
#[derive(Clone, Copy)]
pub enum Flush<'a> {
    /// About a second has passed in a live run.
    Tick(Watermark),
    /// A sender waits for delivery. With the names of the clusters whose state is saved next, if any is.
    Commit(Option<&'a BTreeSet<String>>),
    /// Reading stops before the input has ended. If the state is saved, another run goes on from it.
    Stop { is_saved: bool },
    /// The input has ended, or a reload removes the transform.
    End,
}

/// Which part of a state is meant.
#[derive(Clone, Copy)]
pub enum Keys<'a> {
    All,
    /// By their names.
    Clusters(&'a BTreeSet<String>),
}

/// What a transform keeps in a checkpoint, and hands to the next owner of a partition.
pub trait State {
    /// Returns `None` for [`Keys::Clusters`] if the state is not kept by cluster.
    fn save(&self, keys: Keys<'_>) -> Option<serde_json::Value>;

    /// Loads a saved state, replacing the current state under the same keys.
    fn load(&mut self, saved: &serde_json::Value) -> anyhow::Result<()>;

    /// Drops the state of clusters that another instance has taken over.
    fn remove(&mut self, _cluster_names: &BTreeSet<String>) {}
}

/// Turns a source's lines into records.
pub trait Decoder: Send + Sync + 'static {
    /// Decodes one stream, in order, until it ends or nobody listens.
    fn decode(&self, feed: Feed, output: DecoderOutput) -> BoxFuture<'static, ()>;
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
    /// The decoder has returned. Only the engine sends this.
    Ended,
}

/// A decoder's output, on its way to the merge.
pub struct DecoderMessage {
    pub stream: usize,
    pub decoded: Decoded,
    /// The stream can send no more until the merge takes this message.
    pub _permit: Option<OwnedSemaphorePermit>,
}

/// One stream's channel to the driver.
pub struct DecoderOutput {
    pub(super) index: usize,
    pub(super) sender: mpsc::Sender<DecoderMessage>,
    pub(super) room: Arc<Semaphore>,
    /// The decoder's part of the [`ResumePoint`] at which the feed starts.
    pub restored: Option<serde_json::Value>,
    /// Whether its source waits for more input.
    pub is_live: bool,
    pub reading: Arc<Reading>,
    pub(super) is_saved: bool,
    pub(super) replaced: CancellationToken,
}

impl DecoderOutput {
    /// Whether a later run or source will read an unfinished record again, so that it must not be cut short.
    pub fn leaves_unfinished(&self) -> bool {
        self.is_saved || self.replaced.is_cancelled()
    }

    /// False once the run is over.
    pub async fn send(&self, decoded: Decoded) -> bool {
        if let Decoded::Records(batch, _) | Decoded::Pushed(batch) = &decoded {
            self.reading.count(batch);
        }
        let permit = Arc::clone(&self.room).acquire_owned().await.ok();
        self.sender.send(DecoderMessage { stream: self.index, decoded, _permit: permit }).await.is_ok()
    }
}
