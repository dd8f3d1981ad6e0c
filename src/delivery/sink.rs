//! What a sink implements, and what it is given.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::SinkCounters;
use super::dead_letters::{DeadLetters, Router};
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

    /// Whether it waits out an outage of its destination, and so gets a buffer by default.
    #[doc(hidden)]
    fn waits_out_outages(&self) -> bool {
        false
    }

    /// Whether it is also given the records that only repeat that an incident is still open.
    #[doc(hidden)]
    fn takes_reminders(&self) -> bool {
        false
    }

    /// Whether it is given `sample` records, whatever its options say.
    #[doc(hidden)]
    fn takes_samples(&self) -> bool {
        false
    }

    /// Whether it takes only log records, because the records that etcdship makes have no raw form.
    #[doc(hidden)]
    fn takes_only_logs(&self) -> bool {
        false
    }

    /// A function that gives a record's route, for its dead letter.
    #[doc(hidden)]
    fn router(&self) -> Option<Router> {
        None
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
    batch_id: u64,
    /// Absent once the last event is sent.
    runner: Option<AckSender>,
}

/// Carries each event with the id of its batch.
pub type AckSender = mpsc::UnboundedSender<(u64, AckEvent)>;

#[derive(Debug)]
pub enum AckEvent {
    Confirmed,
    /// Only these records of the batch are still unsettled.
    Narrowed(Arc<Batch>),
    /// The sink wants the batch again.
    Returned,
    Dropped,
}

impl Ack {
    pub(crate) fn new(batch_id: u64, runner: AckSender) -> Self {
        Self { batch_id, runner: Some(runner) }
    }

    /// Says that the batch need never be sent to this sink again.
    pub fn confirm(mut self) {
        self.end_with(AckEvent::Confirmed);
    }

    /// Says that all records but these are settled.
    pub(crate) fn narrow(&self, unsettled: Arc<Batch>) {
        self.send_event(AckEvent::Narrowed(unsettled));
    }

    /// Asks for the batch again. Only the runner of a sink with a buffer still has it.
    pub(crate) fn send_again(mut self) {
        self.end_with(AckEvent::Returned);
    }

    fn end_with(&mut self, event: AckEvent) {
        self.send_event(event);
        self.runner = None;
    }

    fn send_event(&self, event: AckEvent) {
        if let Some(runner) = &self.runner {
            // Nobody listens once the run is over.
            let _ = runner.send((self.batch_id, event));
        }
    }
}

impl Drop for Ack {
    fn drop(&mut self) {
        self.end_with(AckEvent::Dropped);
    }
}

/// What all sinks of a run share.
#[derive(Default)]
pub struct SinkContext {
    /// Whether the run ends by itself. Only then may a sink give up on its destination.
    pub finite: bool,
    /// Whether a reload can replace a sink.
    pub reloads: bool,
    /// Whether some source cannot be read again, so that its records are lost unless a sink keeps them.
    pub reads_pipe: bool,
    /// Whether senders wait for acknowledgements.
    pub is_awaited: AtomicBool,
    /// Where this run keeps what outlives it. Locked against other instances.
    pub state_dir: Option<PathBuf>,
    /// Cancelled when the time to drain starts.
    pub draining: CancellationToken,
    pub drain_for: Duration,
    /// The names of the sinks whose full buffer has stopped the reading.
    pub blocked_sinks: watch::Sender<BTreeSet<String>>,
}

/// What the engine gives a sink.
pub struct SinkInput {
    pub(crate) name: String,
    pub(crate) deliveries: mpsc::Receiver<Delivery>,
    pub(crate) counters: Arc<SinkCounters>,
    pub(crate) context: Arc<SinkContext>,
    pub(crate) dead_letters: DeadLetters,
    /// What a sink leaves to the one that replaces it in a reload.
    pub(crate) carried_state: Arc<Mutex<Option<serde_json::Value>>>,
    /// Cancelled when a reload has replaced or removed it, so that it should not retry.
    pub(crate) retired: CancellationToken,
    /// Cancelled when the time to drain starts.
    pub(crate) stopping: CancellationToken,
    /// Cancelled when a stopping run's time to drain is up. The sink then has a moment to return an error that says
    /// why it is behind.
    pub(crate) out_of_time: CancellationToken,
}

impl std::fmt::Debug for SinkInput {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SinkInput").field("name", &self.name).finish_non_exhaustive()
    }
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
