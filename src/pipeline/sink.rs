use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::SinkCounters;
use crate::record::Batch;

/// The end of a pipeline: something that takes batches and acknowledges them.
pub trait Sink: Send + 'static {
    /// Runs until `input` ends and everything from it is settled.
    ///
    /// Returning earlier with `Ok` means that the reader wants no more, as with a closed pipe.
    /// After an error the other sinks go on, and the run ends as failed.
    fn run(self: Box<Self>, input: SinkInput) -> BoxFuture<'static, anyhow::Result<()>>;

    /// Finds out whether the destination can be reached and would take records, and stores none.
    /// Returns what it has learned, in a few words.
    #[doc(hidden)]
    fn probe(self: Box<Self>) -> BoxFuture<'static, anyhow::Result<String>> {
        Box::pin(async { Ok("nothing to probe".to_owned()) })
    }
}

/// A batch, and the way to say that this sink has it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Delivery {
    /// Shared with the other sinks.
    pub batch: Arc<Batch>,
    /// To be confirmed once every record of the batch is delivered or rejected for good.
    pub ack: Ack,
}

/// One sink's part in a batch's acknowledgement. Dropping it unconfirmed reports a failure.
#[derive(Debug)]
pub struct Ack {
    whole: oneshot::Sender<()>,
    /// Which records are settled, for whoever will give the others to another sink.
    part: Option<Arc<OnceLock<Vec<bool>>>>,
}

impl Ack {
    pub(crate) fn new() -> (Self, oneshot::Receiver<()>) {
        let (sender, receiver) = oneshot::channel();
        (Self { whole: sender, part: None }, receiver)
    }

    pub(super) fn telling_part(self, part: Arc<OnceLock<Vec<bool>>>) -> Self {
        Self { part: Some(part), ..self }
    }

    /// Gives the batch up, and says of each record whether it is settled.
    pub(crate) fn confirm_part(self, settled: impl Iterator<Item = bool>) {
        self.part.inspect(|part| _ = part.get_or_init(|| settled.collect()));
    }

    /// Says that the batch need never be sent to this sink again.
    pub fn confirm(self) {
        // Nobody listens once the run is over.
        let _ = self.whole.send(());
    }
}

/// What the engine gives a sink.
pub struct SinkInput {
    pub(crate) name: String,
    pub(crate) deliveries: mpsc::Receiver<Delivery>,
    pub(crate) counters: Arc<SinkCounters>,
    /// Whether the run ends by itself. Only then may a sink give up on its destination.
    pub(crate) finite: bool,
    /// Where this run keeps what outlives it. Locked against other instances.
    pub(crate) state_dir: Option<PathBuf>,
    /// As configured for this sink.
    pub(crate) dead_letter_path: Option<PathBuf>,
    pub(crate) dead_letter_max_bytes: Option<u64>,
    /// What a sink leaves to the one that replaces it in a reload.
    pub(crate) bequest: Arc<Mutex<Option<serde_json::Value>>>,
    /// Where the sinks arrive that reloads put in its place. See [`super::Replaceable`].
    pub(crate) successors: Option<mpsc::Receiver<Box<dyn Sink>>>,
    /// Whether senders wait for its acknowledgements.
    pub(crate) is_awaited: Arc<AtomicBool>,
    /// Whether a buffer stands before it already.
    pub(crate) is_buffered: bool,
    /// Cancelled when a reload has replaced or removed it, so that it should not retry.
    pub(crate) retired: CancellationToken,
    /// Cancelled when the time to drain starts.
    pub(crate) stopping: CancellationToken,
    /// Cancelled when a stopping run's time to drain is up. The sink then has a moment to say why it is behind.
    pub(crate) out_of_time: CancellationToken,
    /// The names of the sinks whose full buffer has stopped the reading.
    pub(crate) blocked_sinks: watch::Receiver<BTreeSet<String>>,
}

impl std::fmt::Debug for SinkInput {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SinkInput").field("name", &self.name).finish_non_exhaustive()
    }
}

impl SinkInput {
    pub(crate) fn new(name: &str, deliveries: mpsc::Receiver<Delivery>) -> Self {
        Self {
            name: name.to_owned(),
            deliveries,
            counters: Arc::default(),
            finite: false,
            state_dir: None,
            dead_letter_path: None,
            dead_letter_max_bytes: None,
            bequest: Arc::default(),
            successors: None,
            is_awaited: Arc::default(),
            is_buffered: false,
            retired: CancellationToken::new(),
            stopping: CancellationToken::new(),
            out_of_time: CancellationToken::new(),
            blocked_sinks: watch::channel(BTreeSet::new()).1,
        }
    }

    /// The next batch, or `None` when the pipeline has ended. Cancelling the wait loses nothing.
    pub async fn next(&mut self) -> Option<Delivery> {
        self.deliveries.recv().await
    }

    /// The same input, for a sink that this one feeds, and whose time it may cut short.
    pub(crate) fn for_inner_sink(&self, deliveries: mpsc::Receiver<Delivery>) -> Self {
        Self {
            name: self.name.clone(),
            deliveries,
            counters: self.counters(),
            finite: self.finite,
            state_dir: self.state_dir.clone(),
            dead_letter_path: self.dead_letter_path.clone(),
            dead_letter_max_bytes: self.dead_letter_max_bytes,
            bequest: Arc::clone(&self.bequest),
            successors: None,
            is_awaited: Arc::clone(&self.is_awaited),
            is_buffered: self.is_buffered,
            retired: self.retired.child_token(),
            stopping: self.stopping.clone(),
            out_of_time: self.out_of_time.child_token(),
            blocked_sinks: self.blocked_sinks.clone(),
        }
    }

    /// Where to count this sink's outcomes.
    pub fn counters(&self) -> Arc<SinkCounters> {
        Arc::clone(&self.counters)
    }
}
