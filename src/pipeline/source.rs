use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::driver::Announcement;
use crate::record::{Block, Loss, Place};

/// How many streams one source may have at once.
pub const MAX_STREAMS: usize = 4096;

/// The start of a pipeline: something that finds streams of lines.
pub trait Source: Send + 'static {
    /// Whether it waits for more input, rather than ending by itself.
    fn is_live(&self) -> bool;

    /// Whether a reload may stop it, and have another go on from its positions.
    fn is_replaceable(&self) -> bool {
        false
    }

    /// Announces streams. A finite source returns when it has announced all, as the merge waits for that.
    fn run(self: Box<Self>, output: SourceOutput) -> BoxFuture<'static, ()>;
}

/// One member's log. It is read only as fast as `inputs` is polled.
pub struct Feed {
    /// Unique within the source, and the same in every run.
    pub key: String,
    /// What records carry as `log_stream`.
    pub name: String,
    pub place: Place,
    /// How many blocks may be parsed at once. Fewer when there are many streams.
    pub parallelism: usize,
    pub inputs: BoxStream<'static, Input>,
}

pub enum Input {
    /// With the source's own note of the position after them, if it can resume from there.
    Lines(Block, Option<serde_json::Value>),
    /// Everything written so far has been read. Said once, until more lines come.
    CaughtUp,
    /// Lines to learn from, but not to pass on.
    Preview(Block, serde_json::Value),
    Lost(Loss, serde_json::Value),
    /// The stream is over for good, so its position need not be kept.
    Gone,
}

pub struct SourceOutput {
    pub(super) name: String,
    pub(super) feeds: mpsc::Sender<Announcement>,
    pub(super) positions: Option<BTreeMap<String, serde_json::Value>>,
    /// Whether positions are saved for a later run.
    pub resumes: bool,
    /// Cancelled when the source should end its streams.
    pub stop: CancellationToken,
    pub reading: Arc<Reading>,
}

impl SourceOutput {
    pub async fn announce(&self, feed: Feed) {
        // The driver stops listening only when the run is over.
        let _ = self.feeds.send((self.name.clone(), Some(feed))).await;
    }

    /// Where an earlier run stopped in each stream, by key. `None` if this source has never run.
    pub fn positions(&self) -> Option<BTreeMap<String, serde_json::Value>> {
        self.positions.clone()
    }
}

/// How reading is going, over all sources.
#[derive(Debug, Default)]
pub struct Reading {
    /// Of the inputs whose size is known, as stored.
    pub bytes_found: AtomicU64,
    pub bytes_read: AtomicU64,
    failures: AtomicU64,
    unwanted: AtomicBool,
}

impl Reading {
    /// Reports input that could not be read. The run goes on, and ends as failed.
    pub fn fail(&self, problem: impl fmt::Display) {
        self.failures.fetch_add(1, Ordering::Relaxed);
        tracing::error!("{problem:#}");
    }

    /// Reports input that a stop left unread. That is no failure once every sink has left, as under `head`.
    pub fn fail_unless_unwanted(&self, problem: impl fmt::Display) {
        if !self.unwanted.load(Ordering::SeqCst) {
            self.fail(problem);
        }
    }

    pub fn want_no_more(&self) {
        self.unwanted.store(true, Ordering::SeqCst);
    }

    pub fn failures(&self) -> u64 {
        self.failures.load(Ordering::Relaxed)
    }
}
