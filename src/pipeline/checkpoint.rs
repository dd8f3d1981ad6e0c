//! A checkpoint is a consistent snapshot of each stream's position and each transform's state. It is saved only once
//! all batches before it have been acknowledged.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::sink_handle::PendingAck;
use super::{CommitToken, KeyedState};
use crate::record::{Batch, Origin, RecordId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// By the source's name, then the stream's key.
    pub streams: BTreeMap<String, BTreeMap<String, StreamCheckpoint>>,
    /// By the transform's name.
    pub transforms: BTreeMap<String, Value>,
    /// Set if the saved checkpoint could not be read, so that nothing is skipped as it would be in a first run.
    #[serde(skip)]
    pub was_damaged: bool,
}

impl Checkpoint {
    pub fn nested_states(&self) -> impl Iterator<Item = &Value> {
        let streams = self.streams.values().flat_map(BTreeMap::values);
        streams
            .flat_map(|stream| [&stream.position, &stream.context])
            .flatten()
            .chain(self.transforms.values())
    }
}

/// A position is always between records and at the end of a block, while the merge can stop
/// anywhere. Decoding is deterministic, so a count of records makes up the difference.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StreamCheckpoint {
    /// The position, in the source's own format. `None` at the start of the stream.
    pub position: Option<Value>,
    /// The decoder's state at that position.
    pub context: Option<Value>,
    pub records_past_position: u64,
    /// The id of the first record past the position, to check that the same records are read again.
    pub first_past_position: Option<RecordId>,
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
    /// The line of the last record that was skipped.
    skipped_to: Option<u64>,
    /// The origin and line number of the last record.
    pub last: Option<(Arc<Origin>, u64)>,
}

impl Progress {
    pub fn resuming(saved: StreamCheckpoint) -> Self {
        Self { to_skip: saved.records_past_position, saved, ..Self::default() }
    }

    /// How many of the first records of `batch` an earlier run has passed on. If the file has changed
    /// since, or another follows, the rest is sent again rather than skipped on trust.
    pub fn skip(&mut self, batch: &Batch) -> usize {
        let mut skipped = 0;
        for fields in
            batch.iter().map(|record| record.fields).take(self.to_skip.min(batch.len() as u64) as usize)
        {
            let is_same = match self.skipped_to {
                None => self.saved.first_past_position == Some(fields.record_id),
                Some(line) => fields.log_line >= line,
            };
            if !is_same {
                self.saved.records_past_position -= std::mem::take(&mut self.to_skip);
                break;
            }
            (self.to_skip, self.skipped_to, skipped) = (self.to_skip - 1, Some(fields.log_line), skipped + 1);
        }
        skipped
    }

    /// Notes that the records of `batch` from `start` up to `end` are being passed on.
    pub fn pass(&mut self, batch: &Batch, start: usize, end: usize) {
        if start < end {
            if self.saved.records_past_position == 0 {
                self.saved.first_past_position = Some(batch.record(start).fields.record_id);
            }
            self.saved.records_past_position += (end - start) as u64;
            let last = batch.record(end - 1);
            self.last = Some((Arc::clone(last.origin), last.fields.log_line));
        }
    }

    pub fn reach(&mut self, point: ResumePoint) {
        // While records are still being skipped, the saved point stands for a later moment than this one.
        if self.to_skip == 0 {
            (self.newer, self.saved.records_past_position, self.saved.first_past_position) =
                (Some(point), 0, None);
        }
    }

    pub fn has_position(&self) -> bool {
        self.newer.is_some() || self.saved.position.is_some()
    }

    pub fn checkpoint(&mut self) -> StreamCheckpoint {
        if let Some(point) = self.newer.take() {
            (self.saved.position, self.saved.context) = (Some(point.position), Some((point.context)()));
        }
        self.saved.clone()
    }
}

/// A marker that takes effect once all batches before it are acknowledged.
pub struct Barrier {
    pub checkpoint: Checkpoint,
    /// Where the last record passed on from each stream was read.
    pub last_lines: Vec<String>,
    /// A permit that bounds how many barriers wait for a sink that is down. The last of a run needs none.
    pub _room: Option<OwnedSemaphorePermit>,
}

pub enum Awaited {
    /// One for each sink that has been given batches since the last barrier or commit.
    Acks(Vec<PendingAck>),
    Barrier(Barrier),
    /// Commits to answer, and the state for those that asked for it.
    Commits(Vec<CommitToken>, KeyedState),
}

/// Somewhere to keep checkpoints. It may block.
pub type Store = Box<dyn FnMut(&Checkpoint) + Send>;

/// Saves each barrier's checkpoint once everything before it is acknowledged, and none after a
/// failure. Returns the last lines of the last such barrier, and the store, which may hold a lock.
pub async fn save_in_order(
    mut queue: mpsc::Receiver<Awaited>,
    mut store: Option<Store>,
) -> (Vec<String>, Option<Store>) {
    let mut acknowledged = Vec::new();
    while let Some(awaited) = queue.recv().await {
        match awaited {
            Awaited::Acks(acks) => {
                if futures_util::future::try_join_all(acks.into_iter().map(PendingAck::wait)).await.is_err() {
                    break;
                }
            }
            Awaited::Commits(commits, share) => {
                for CommitToken { wants_state, answer } in commits {
                    // Its sender may have stopped waiting.
                    let _ = answer.send(if wants_state { share.clone() } else { KeyedState::default() });
                }
            }
            Awaited::Barrier(Barrier { checkpoint, last_lines, .. }) => {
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
    (acknowledged, store)
}
