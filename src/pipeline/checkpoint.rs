//! A checkpoint is one moment: how far each stream had come, and each transform's state just then.
//! It waits behind the acknowledgements of all batches before that moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::record::Origin;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Checkpoint {
    /// By the source's name, then the stream's key.
    pub streams: BTreeMap<String, BTreeMap<String, StreamCheckpoint>>,
    /// By the transform's name.
    pub transforms: BTreeMap<String, Value>,
}

impl Checkpoint {
    pub fn stream(&self, source: &str, key: &str) -> Option<&StreamCheckpoint> {
        self.streams.get(source)?.get(key)
    }
}

/// A position is always between records and at the end of a block, while the merge can stop
/// anywhere. Decoding is deterministic, so a count of records makes up the difference.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamCheckpoint {
    /// The source's own note; absent at the start of the stream.
    pub position: Option<Value>,
    /// The decoder's state at that position.
    pub context: Option<Value>,
    pub records_past_position: u64,
}

/// A place between two records from which a stream can be read again.
pub struct ResumePoint {
    pub position: Value,
    /// Most points are never saved, so the decoder's state is written out only on demand.
    pub context: Box<dyn FnOnce() -> Value + Send>,
}

/// How far the records of one stream have been passed on.
#[derive(Default)]
pub struct Progress {
    saved: StreamCheckpoint,
    newer: Option<ResumePoint>,
    /// Records still to come that an earlier run has passed on.
    to_skip: u64,
    /// The origin and line number of the last record.
    pub last: Option<(Arc<Origin>, u64)>,
}

impl Progress {
    pub fn resuming(saved: StreamCheckpoint) -> Self {
        Self { to_skip: saved.records_past_position, saved, ..Self::default() }
    }

    /// How many of the next `available` records an earlier run has passed on.
    pub fn skip(&mut self, available: usize) -> usize {
        let skipped = self.to_skip.min(available as u64);
        self.to_skip -= skipped;
        skipped as usize
    }

    pub fn pass(&mut self, records: usize) {
        self.saved.records_past_position += records as u64;
    }

    pub fn reach(&mut self, point: ResumePoint) {
        (self.newer, self.saved.records_past_position) = (Some(point), self.to_skip);
    }

    pub fn checkpoint(&mut self) -> StreamCheckpoint {
        if let Some(point) = self.newer.take() {
            (self.saved.position, self.saved.context) = (Some(point.position), Some((point.context)()));
        }
        self.saved.clone()
    }
}

/// Travels behind the batches that came before its moment.
pub struct Barrier {
    pub checkpoint: Checkpoint,
    /// Where the last record passed on from each stream was read.
    pub last_lines: Vec<String>,
}

pub enum Awaited {
    /// One for each sink that was given a batch.
    Acks(Vec<oneshot::Receiver<()>>),
    Barrier(Barrier),
}

/// Somewhere to keep checkpoints. It may block.
pub type Store = Box<dyn FnMut(&Checkpoint) + Send>;

/// Saves each barrier's checkpoint once everything before it is acknowledged, and none after a
/// failure. Returns the last lines of the last such barrier.
pub async fn save_in_order(mut queue: mpsc::Receiver<Awaited>, mut store: Option<Store>) -> Vec<String> {
    let mut acknowledged = Vec::new();
    while let Some(awaited) = queue.recv().await {
        match awaited {
            Awaited::Acks(acks) => {
                if futures_util::future::try_join_all(acks).await.is_err() {
                    break;
                }
            }
            Awaited::Barrier(Barrier { checkpoint, last_lines }) => {
                acknowledged = last_lines;
                if let Some(mut save) = store.take() {
                    let saving = tokio::task::spawn_blocking(move || {
                        save(&checkpoint);
                        save
                    });
                    store = saving.await.ok();
                }
            }
        }
    }
    acknowledged
}
