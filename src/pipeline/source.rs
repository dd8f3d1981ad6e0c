use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, Stream};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64;

use super::driver::Announcement;
use super::{CommitToken, KeyedState};
use crate::record::{Batch, Block, Loss, Message, Place, RecordType};

/// Limit: Logs or Kafka partitions that one source reads at once. Logs with `etcd` in their path go first, the rest are
/// not read, and the run ends with status 1; with more partitions, the `kafka` source fails.
pub const MAX_STREAMS: usize = 4096;

/// The start of a pipeline: something that finds streams of lines.
pub trait Source: Send + 'static {
    /// Whether it waits for more input, rather than ending by itself.
    fn is_live(&self) -> bool;

    /// Whether a reload may stop it, and have another go on from its positions.
    fn is_replaceable(&self) -> bool {
        false
    }

    /// Whether what it has read cannot be read again, nor will be sent again.
    fn is_pipe(&self) -> bool {
        false
    }

    /// Whether its senders wait for delivery, so that sinks should not wait for more records.
    fn has_waiting_senders(&self) -> bool {
        false
    }

    /// Whether others send it their logs, which then pass as they come and are not merged by time.
    fn is_pushed(&self) -> bool {
        self.has_waiting_senders()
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
    /// Set if the source spreads its messages over several feeds. The decoder's state is then an object by routing
    /// key, and each part is saved under its own key, not under the feed's.
    pub shard: Option<Shard>,
    /// False for a member's samples, which need no heartbeat.
    pub is_log: bool,
    pub inputs: BoxStream<'static, SourceEvent>,
}

/// One of `count` feeds, among which messages are spread by their routing key.
#[derive(Clone, Copy)]
pub struct Shard {
    pub index: usize,
    pub count: usize,
}

impl Shard {
    pub fn index_of(routing_key: &str, count: usize) -> usize {
        if routing_key.is_empty() { 0 } else { (xxh3_64(routing_key.as_bytes()) % count as u64) as usize }
    }

    pub fn holds(self, routing_key: &str) -> bool {
        Self::index_of(routing_key, self.count) == self.index
    }
}

impl Feed {
    pub fn of_lines(
        key: String,
        name: String,
        place: Place,
        parallelism: usize,
        inputs: BoxStream<'static, SourceEvent>,
    ) -> Self {
        Self { key, name, place, parallelism, shard: None, is_log: true, inputs }
    }

    /// It is dropped after all that came of it has been passed on.
    pub fn of_messages(key: String, inputs: impl Stream<Item = SourceEvent> + Send + 'static) -> Self {
        Self::of_lines(key.clone(), key, Place::default(), 1, Box::pin(inputs))
    }
}

/// An event from a source to its decoder.
pub enum SourceEvent {
    /// Lines of the feed's own stream, with the source's position after them if it can resume from there.
    Lines(Block, Option<serde_json::Value>),
    /// Lines of any number of streams. A record that they leave open waits for a commit.
    Message(Message),
    /// Lines to learn from, but not to pass on.
    Preview(Block, serde_json::Value),
    /// Lines are known to be lost here. With the position after them, as for lines.
    Gap(Loss, Option<serde_json::Value>),
    /// Everything written so far has been read. Sent once, until more lines come.
    Idle,
    /// Asks for an acknowledgement once every sink has everything before it.
    Commit(CommitToken),
    /// The answer to an earlier commit, perhaps of another instance. It replaces what is known of its clusters.
    #[cfg_attr(not(feature = "kafka"), expect(dead_code, reason = "only partitions move"))]
    Assigned(KeyedState),
    /// The feed is over for good, so its position need not be kept. The clusters of its messages are forgotten
    /// too, without any event: they are another instance's now.
    End,
}

pub struct SourceOutput {
    pub(super) name: String,
    pub(super) feeds: mpsc::Sender<Announcement>,
    pub(super) positions: Option<BTreeMap<String, serde_json::Value>>,
    /// Whether positions are saved for a later run.
    pub resumes: bool,
    /// Whether a reload has started it, so that its failure should not end the run.
    pub is_reloaded: bool,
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

/// How reading is going: for one source, or for a run and so for all of its sources.
#[derive(Debug, Default)]
pub struct Reading {
    /// Of the inputs whose size is known, as stored.
    pub bytes_found: AtomicU64,
    pub bytes_read: AtomicU64,
    pub(super) records: AtomicU64,
    pub(super) damaged: AtomicU64,
    pub(super) gaps: AtomicU64,
    /// Errors after which the sender still has its records, so that the run has not failed.
    pub refusals: AtomicU64,
    /// What is still to be read, in whichever of these the source knows.
    pub lag_bytes: AtomicU64,
    pub lag_messages: AtomicU64,
    /// Pipes that have produced no input yet, and so have not been announced.
    pub silent_pipes: AtomicU64,
    failures: AtomicU64,
    unwanted: Arc<AtomicBool>,
    /// One for each name that a source has had in this run.
    sources: Mutex<BTreeMap<String, Arc<Self>>>,
}

impl Reading {
    pub(super) fn of_source(&self, name: &str) -> Arc<Self> {
        let mut sources = self.sources.lock().unwrap_or_else(PoisonError::into_inner);
        let new = || Arc::new(Self { unwanted: Arc::clone(&self.unwanted), ..Self::default() });
        Arc::clone(sources.entry(name.to_owned()).or_insert_with(new))
    }

    pub(super) fn sources(&self) -> BTreeMap<String, Arc<Self>> {
        self.sources.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// One of the counts, with those of its sources.
    pub fn total(&self, count: impl Fn(&Self) -> &AtomicU64) -> u64 {
        let sources = self.sources();
        sources
            .values()
            .map(|source| &**source)
            .chain([self])
            .map(|it| count(it).load(Ordering::Relaxed))
            .sum()
    }

    pub(super) fn count(&self, batch: &Batch) {
        let (mut damaged, mut gaps) = (0, 0);
        for record in batch.iter() {
            damaged += u64::from(record.fields.parse_problem.is_some());
            gaps += u64::from(record.fields.record_type == RecordType::Gap);
        }
        for (count, more) in
            [(&self.records, batch.len() as u64), (&self.damaged, damaged), (&self.gaps, gaps)]
        {
            count.fetch_add(more, Ordering::Relaxed);
        }
    }

    /// Reports input that could not be read. The run goes on, and ends as failed.
    pub fn fail(&self, problem: impl fmt::Display) {
        self.failures.fetch_add(1, Ordering::Relaxed);
        tracing::error!("{problem:#}");
    }

    /// Reports input that a stop left unread. It is not a failure if every sink has closed, as when piped to `head`.
    pub fn fail_unless_unwanted(&self, problem: impl fmt::Display) {
        if !self.unwanted.load(Ordering::SeqCst) {
            self.fail(problem);
        }
    }

    pub fn want_no_more(&self) {
        self.unwanted.store(true, Ordering::SeqCst);
    }

    pub fn failures(&self) -> u64 {
        self.total(|reading| &reading.failures)
    }
}
