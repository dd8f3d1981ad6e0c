//! A sink's task, and its two handles: the driver's, which sends batches, and the run's, which replaces and stops it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::SinkSummary;
use crate::delivery::{
    ConfiguredSink, OptionalRecords, Replacement, Runner, RunnerHandle, SHUTDOWN_GRACE, SinkContext,
    SinkCounters,
};
use crate::record::Batch;

/// Extra time for a runner to save the records that its sink has not delivered. A pipe's lines cannot be read again.
const KEEPING_GRACE: Duration = Duration::from_secs(60);

/// The driver's end of a sink.
pub struct SinkHandle {
    batches: mpsc::Sender<Arc<Batch>>,
    /// The acknowledgement of every batch sent so far.
    pending: PendingAck,
    counters: Arc<SinkCounters>,
    extras: watch::Receiver<OptionalRecords>,
    _input_closed: DropGuard,
}

/// A sink's acknowledgement of its first batches, perhaps still to come.
#[derive(Clone)]
pub struct PendingAck {
    acknowledged: watch::Receiver<u64>,
    batches: u64,
}

impl PendingAck {
    /// Fails if it will never come.
    pub async fn wait(mut self) -> Result<(), watch::error::RecvError> {
        self.acknowledged.wait_for(|acknowledged| *acknowledged >= self.batches).await.map(drop)
    }

    pub fn is_of_same_sink(&self, other: &Self) -> bool {
        self.acknowledged.same_channel(&other.acknowledged)
    }
}

impl SinkHandle {
    pub async fn give(&mut self, mut batch: Arc<Batch>) -> PendingAck {
        let logs = super::logs_in(&batch);
        let extras = *self.extras.borrow();
        if logs < batch.len() as u64 && !batch.iter().all(|record| extras.admit(record)) {
            Arc::make_mut(&mut batch).retain(|record| extras.admit(record));
        }
        self.counters.add_given(batch.len() as u64, batch.len() as u64 - logs);
        // A sink that has ended never acknowledges it, which holds back every later barrier.
        let _ = self.batches.send(batch).await;
        self.pending.batches += 1;
        self.pending.clone()
    }

    /// Notes, the first time, how many records the run had read without this sink.
    pub fn join_after(&self, read: u64) {
        self.counters.read_before.get_or_init(|| read);
    }

    pub fn is_closed(&self) -> bool {
        self.batches.is_closed()
    }
}

/// The run's end of a sink.
pub struct RunningSink {
    pub name: String,
    pub destination_id: Option<u64>,
    pub replacements: mpsc::Sender<Replacement>,
    pub ended: CancellationToken,
    pub counters: Arc<SinkCounters>,
    stopping: CancellationToken,
    /// Cancelled when the driver has nothing more for it.
    input_closed: CancellationToken,
    removed: CancellationToken,
    task: JoinHandle<anyhow::Result<()>>,
}

impl RunningSink {
    /// It starts once `after` is cancelled, as an earlier sink of its name may still have its files open.
    pub fn start(
        name: &str,
        sink: ConfiguredSink,
        context: &Arc<SinkContext>,
        after: Option<CancellationToken>,
    ) -> (Self, SinkHandle) {
        let (runner, replacement_receiver, handle) = Runner::new(name, sink.extras(), context);
        let RunnerHandle {
            batches,
            acknowledged,
            replacements,
            counters,
            extras,
            removed,
            stopping,
            out_of_time,
            sink_ended,
        } = handle;
        let (ended, input_closed, destination_id) =
            (CancellationToken::new(), CancellationToken::new(), sink.destination_id);
        let guard = ended.clone().drop_guard();
        let overdue = overdue(stopping.clone(), context.drain_for, out_of_time, sink_ended);
        let first_name = name.to_owned();
        let task = tokio::spawn(async move {
            let _guard = guard;
            let running = async {
                if let Some(after) = after {
                    after.cancelled().await;
                }
                runner.run(sink, replacement_receiver).await
            };
            tokio::select! {
                outcome = running => outcome,
                () = overdue => Err(anyhow!("did not finish in the time to drain"))
                    .inspect_err(|error| tracing::error!("{first_name}: {error}")),
            }
        });
        let sink_handle = SinkHandle {
            batches,
            pending: PendingAck { acknowledged, batches: 0 },
            counters: Arc::clone(&counters),
            extras,
            _input_closed: input_closed.clone().drop_guard(),
        };
        let name = name.to_owned();
        (
            Self {
                name,
                destination_id,
                replacements,
                ended,
                counters,
                stopping,
                input_closed,
                removed,
                task,
            },
            sink_handle,
        )
    }

    /// Lets it deliver what it has, up to its first failure.
    pub fn remove(self) -> impl Future<Output = SinkSummary> {
        self.removed.cancel();
        async {
            // Another sink may hold up the driver for longer than there is to drain.
            self.input_closed.cancelled().await;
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

async fn overdue(
    stopping: CancellationToken,
    drain_for: Duration,
    out_of_time: CancellationToken,
    sink_ended: CancellationToken,
) {
    stopping.cancelled().await;
    tokio::time::sleep(drain_for).await;
    out_of_time.cancel();
    tokio::time::sleep(SHUTDOWN_GRACE).await;
    if sink_ended.is_cancelled() {
        tokio::time::sleep(KEEPING_GRACE).await;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::BoxFuture;

    use super::*;
    use crate::delivery::{Sink, SinkInput};

    /// Counts all that it is given as delivered.
    struct Counting {
        takes_reminders: bool,
    }

    impl Sink for Counting {
        fn run(self: Box<Self>, mut input: SinkInput) -> BoxFuture<'static, anyhow::Result<()>> {
            Box::pin(async move {
                while let Some(delivery) = input.next().await {
                    input.counters.add_delivered(delivery.batch.len() as u64);
                    delivery.ack.confirm();
                }
                Ok(())
            })
        }

        fn takes_reminders(&self) -> bool {
            self.takes_reminders
        }
    }

    #[tokio::test]
    async fn only_a_sink_that_asks_for_reminders_gets_them() {
        for takes_reminders in [false, true] {
            let sink: Box<dyn Sink> = Box::new(Counting { takes_reminders });
            let (running, mut sink_handle) = RunningSink::start("out", sink.into(), &Arc::default(), None);
            for is_reminder in [false, true] {
                let mut batch = Batch::heartbeat(&Arc::default(), Default::default());
                batch.fields_mut(0).is_reminder = is_reminder;
                sink_handle.give(Arc::new(batch)).await.wait().await.unwrap();
            }
            drop(sink_handle);
            let summary = running.summary(0).await;
            assert_eq!((summary.delivered, summary.pending), (1 + u64::from(takes_reminders), 0));
        }
    }
}
