//! A sink's task, and the two ends by which it is held: the driver's and the run's.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::anyhow;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Ack, Delivery, Meters, Sink, SinkCounters, SinkInput, SinkSummary};
use crate::record::Batch;

/// Batches that wait for one sink.
const SINK_QUEUE: usize = 2;
/// How long a sink that is out of time has to return by itself.
pub const LAST_WORDS: Duration = Duration::from_secs(2);

/// The driver's end of a sink.
pub struct Outlet {
    sender: mpsc::Sender<Delivery>,
    counters: Arc<SinkCounters>,
    removed: CancellationToken,
    _let_go: DropGuard,
}

/// A sink's acknowledgement of one batch, still to come.
pub struct Promise {
    acknowledged: oneshot::Receiver<()>,
    removed: CancellationToken,
}

impl Promise {
    /// What a sink had not delivered when a reload removed it is given up on the user's orders.
    pub async fn kept(self) -> Result<(), oneshot::error::RecvError> {
        self.acknowledged
            .await
            .or_else(|broken| if self.removed.is_cancelled() { Ok(()) } else { Err(broken) })
    }
}

impl Outlet {
    pub async fn give(&self, batch: Arc<Batch>) -> Promise {
        self.counters.add_given(batch.len() as u64, batch.len() as u64 - super::logs_in(&batch));
        let (ack, acknowledged) = Ack::new();
        // A sink that has ended drops the acknowledgement, which holds back every later barrier.
        let _ = self.sender.send(Delivery { batch, ack }).await;
        Promise { acknowledged, removed: self.removed.clone() }
    }

    /// Notes, the first time, how many records the run had read without this sink.
    pub fn join_after(&self, read: u64) {
        self.counters.read_before.get_or_init(|| read);
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }
}

/// What all sinks of a run are told.
pub struct Terms {
    pub finite: bool,
    pub reloads: bool,
    pub meters: Option<Arc<Meters>>,
    pub is_awaited: Arc<AtomicBool>,
    pub state_dir: Option<PathBuf>,
    /// Cancelled when the time to drain starts.
    pub draining: CancellationToken,
    pub drain_for: Duration,
}

/// The run's end of a sink.
pub struct RunningSink {
    pub name: String,
    pub successors: mpsc::Sender<Box<dyn Sink>>,
    pub ended: CancellationToken,
    pub counters: Arc<SinkCounters>,
    stopping: CancellationToken,
    /// Cancelled when the driver has nothing more for it.
    let_go: CancellationToken,
    removed: CancellationToken,
    task: JoinHandle<anyhow::Result<()>>,
}

impl RunningSink {
    /// It starts once `after` is cancelled, as an earlier sink of its name may still have its files open.
    pub fn start(
        name: &str,
        sink: Box<dyn Sink>,
        terms: &Terms,
        after: Option<CancellationToken>,
    ) -> (Self, Outlet) {
        let ((sender, deliveries), (successors, heirs)) = (mpsc::channel(SINK_QUEUE), mpsc::channel(1));
        let mut input = SinkInput::new(name, deliveries);
        input.is_awaited = Arc::clone(&terms.is_awaited);
        (input.finite, input.state_dir) = (terms.finite, terms.state_dir.clone());
        (input.stopping, input.successors) = (terms.draining.child_token(), terms.reloads.then_some(heirs));
        let (counters, stopping, removed) = (input.counters(), input.stopping.clone(), input.retired.clone());
        let (ended, drain_for) = (CancellationToken::new(), terms.drain_for);
        let guard = ended.clone().drop_guard();
        let task = tokio::spawn(async move {
            let (_guard, name) = (guard, input.name.clone());
            let overdue = overdue(input.stopping.clone(), drain_for, input.out_of_time.clone());
            let running = async {
                if let Some(after) = after {
                    after.cancelled().await;
                }
                // Said at once, as the other sinks may go on for a long time.
                sink.run(input).await.inspect_err(|error| tracing::error!("{name}: {error:#}"))
            };
            tokio::select! {
                outcome = running => outcome,
                () = overdue => Err(anyhow!("did not finish in the time to drain")),
            }
        });
        let let_go = CancellationToken::new();
        let outlet = Outlet {
            _let_go: let_go.clone().drop_guard(),
            sender,
            counters: Arc::clone(&counters),
            removed: removed.clone(),
        };
        (Self { name: name.to_owned(), successors, ended, counters, stopping, let_go, removed, task }, outlet)
    }

    /// Lets it deliver what it has, up to its first failure.
    pub fn remove(self) -> impl Future<Output = SinkSummary> {
        self.removed.cancel();
        async {
            // Another sink may hold up the driver for longer than there is to drain.
            self.let_go.cancelled().await;
            self.stopping.cancel();
            self.summary(0).await
        }
    }

    /// Waits for its end. `read` is how many records the run has read.
    pub async fn summary(self, read: u64) -> SinkSummary {
        let outcome = self.task.await.unwrap_or_else(|_| Err(anyhow!("failed because of a bug in etcdship")));
        SinkSummary::new(&self.name, read, &self.counters, outcome)
    }
}

async fn overdue(stopping: CancellationToken, drain_for: Duration, out_of_time: CancellationToken) {
    stopping.cancelled().await;
    tokio::time::sleep(drain_for).await;
    out_of_time.cancel();
    tokio::time::sleep(LAST_WORDS).await;
}
