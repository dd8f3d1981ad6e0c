use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::record::Batch;

/// The end of a pipeline: something that takes batches and acknowledges them.
pub trait Sink: Send + 'static {
    /// Runs until `input` ends and everything from it is settled.
    ///
    /// Returning earlier with `Ok` means that the reader wants no more, as with a closed pipe.
    /// After an error the other sinks go on, and the run ends as failed.
    fn run(self: Box<Self>, input: SinkInput) -> BoxFuture<'static, anyhow::Result<()>>;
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
pub struct Ack(oneshot::Sender<()>);

impl Ack {
    pub(crate) fn new() -> (Self, oneshot::Receiver<()>) {
        let (sender, receiver) = oneshot::channel();
        (Self(sender), receiver)
    }

    /// Says that the batch need never be sent to this sink again.
    pub fn confirm(self) {
        // Nobody listens once the run is over.
        let _ = self.0.send(());
    }
}

/// What a sink has done with the records it was given.
#[derive(Debug, Default)]
pub struct SinkCounters {
    delivered: AtomicU64,
    rejected: AtomicU64,
}

impl SinkCounters {
    /// Counts records that the destination has stored.
    pub fn add_delivered(&self, records: u64) {
        self.delivered.fetch_add(records, Ordering::Relaxed);
    }

    /// Counts records that the destination has refused for good.
    pub fn add_rejected(&self, records: u64) {
        self.rejected.fetch_add(records, Ordering::Relaxed);
    }

    pub(crate) fn delivered(&self) -> u64 {
        self.delivered.load(Ordering::Relaxed)
    }

    pub(crate) fn rejected(&self) -> u64 {
        self.rejected.load(Ordering::Relaxed)
    }
}

/// What the engine gives a sink.
#[derive(Debug)]
pub struct SinkInput {
    pub(crate) name: String,
    pub(crate) deliveries: mpsc::Receiver<Delivery>,
    pub(crate) counters: Arc<SinkCounters>,
    /// Whether the run ends by itself. Only then may a sink give up on its destination.
    pub(crate) finite: bool,
    /// Where this run keeps what outlives it. Locked against other instances.
    pub(crate) state_dir: Option<std::path::PathBuf>,
    /// Cancelled when a stopping run's time to drain is up. The sink then has a moment to say why it is behind.
    pub(crate) out_of_time: CancellationToken,
}

impl SinkInput {
    /// The next batch, or `None` when the pipeline has ended. Cancelling the wait loses nothing.
    pub async fn next(&mut self) -> Option<Delivery> {
        self.deliveries.recv().await
    }

    /// Where to count this sink's outcomes.
    pub fn counters(&self) -> Arc<SinkCounters> {
        Arc::clone(&self.counters)
    }
}
