//! Lets a reload put one sink in place of another, which inherits each record that the first has not settled.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::outlet::LAST_WORDS;
use super::{Ack, Delivery, Sink, SinkInput};

/// Memory for batches that the sink has been given and has not acknowledged.
const MOST_LENT_BYTES: usize = 64 << 20;
/// How long a sink that is being replaced may go without settling anything.
const PATIENCE: Duration = Duration::from_secs(5);

/// A sink, and where those arrive that are to follow it.
pub struct Replaceable(pub Box<dyn Sink>, pub mpsc::Receiver<Box<dyn Sink>>);

/// A batch that the current sink has.
struct Lent {
    delivery: Delivery,
    acknowledged: oneshot::Receiver<()>,
    settled: Arc<OnceLock<Vec<bool>>>,
}

struct Handover {
    input: SinkInput,
    is_reading: bool,
    /// Taken from the input or back from a sink, and not yet given to the current one.
    waiting: VecDeque<Delivery>,
    lent: VecDeque<Lent>,
    lent_bytes: usize,
}

impl Sink for Replaceable {
    fn run(self: Box<Self>, input: SinkInput) -> BoxFuture<'static, anyhow::Result<()>> {
        let Self(mut sink, mut successors) = *self;
        let mut handover = Handover {
            input,
            is_reading: true,
            waiting: VecDeque::new(),
            lent: VecDeque::new(),
            lent_bytes: 0,
        };
        Box::pin(async move {
            while let Some(successor) = handover.serve(sink, &mut successors).await? {
                sink = successor;
            }
            Ok(())
        })
    }
}

impl Handover {
    /// Runs one sink, and returns its successor if that is why it has ended.
    async fn serve(
        &mut self,
        sink: Box<dyn Sink>,
        successors: &mut mpsc::Receiver<Box<dyn Sink>>,
    ) -> anyhow::Result<Option<Box<dyn Sink>>> {
        let (sender, deliveries) = mpsc::channel(1);
        let inner = self.input.for_inner_sink(deliveries);
        let (retired, out_of_time) = (inner.retired.clone(), inner.out_of_time.clone());
        let (mut running, mut sender) = (sink.run(inner), Some(sender));
        let successor = loop {
            if !self.is_reading && self.waiting.is_empty() {
                sender = None;
            }
            tokio::select! {
                biased;
                outcome = &mut running => {
                    self.take_back(Instant::now()).await;
                    return outcome.map(|()| None);
                }
                Some(successor) = successors.recv() => break successor,
                () = self.step(sender.as_ref()) => {}
            }
        };
        drop(sender);
        retired.cancel();
        loop {
            let wait = if out_of_time.is_cancelled() { LAST_WORDS } else { PATIENCE };
            tokio::select! {
                // Its failure is what the reload is there to mend.
                _ = &mut running => break,
                () = self.step(None) => {}
                () = sleep_until(Instant::now() + wait) => match out_of_time.is_cancelled() {
                    true => break,
                    false => out_of_time.cancel(),
                }
            }
        }
        drop(running);
        self.take_back(Instant::now() + LAST_WORDS).await;
        self.input.counters.set_down(false);
        Ok(Some(successor))
    }

    /// Waits for one thing to happen, and acts on it. Cancelling the wait loses nothing.
    async fn step(&mut self, sink: Option<&mpsc::Sender<Delivery>>) {
        let sink = sink.filter(|sink| !sink.is_closed() && self.lent_bytes < MOST_LENT_BYTES);
        let wants_more = self.is_reading && sink.is_some() && self.waiting.is_empty();
        let sink = sink.filter(|_| !self.waiting.is_empty());
        // A receiver that has failed stays in line, until the sink's end decides what becomes of its batch.
        let oldest =
            self.lent.front_mut().map(|lent| &mut lent.acknowledged).filter(|it| !it.is_terminated());
        tokio::select! {
            biased;
            Some(Ok(())) = async { Some(oldest?.await) } => {
                if let Some(Lent { delivery, .. }) = self.lent.pop_front() {
                    self.lent_bytes -= delivery.batch.memory_bytes();
                    delivery.ack.confirm();
                }
            }
            Some(Ok(place)) = async { Some(sink?.reserve().await) } => {
                if let Some(delivery) = self.waiting.pop_front() {
                    let (ack, acknowledged) = Ack::new();
                    let (batch, settled) = (Arc::clone(&delivery.batch), Arc::default());
                    self.lent_bytes += batch.memory_bytes();
                    place.send(Delivery { batch, ack: ack.telling_part(Arc::clone(&settled)) });
                    self.lent.push_back(Lent { delivery, acknowledged, settled });
                }
            }
            delivery = self.input.next(), if wants_more => match delivery {
                Some(delivery) => self.waiting.push_back(delivery),
                None => self.is_reading = false,
            },
            else => std::future::pending().await,
        }
    }

    /// Puts the records that a sink has ended without settling first in line again.
    async fn take_back(&mut self, deadline: Instant) {
        let mut unsettled = VecDeque::new();
        self.lent_bytes = 0;
        for Lent { mut delivery, acknowledged, settled } in std::mem::take(&mut self.lent) {
            if !acknowledged.is_terminated() && matches!(timeout_at(deadline, acknowledged).await, Ok(Ok(())))
            {
                delivery.ack.confirm();
                continue;
            }
            if let Some(mut settled) = settled.get().map(|settled| settled.iter()) {
                Arc::make_mut(&mut delivery.batch).retain(|_| settled.next() != Some(&true));
            }
            unsettled.push_back(delivery);
        }
        unsettled.append(&mut self.waiting);
        self.waiting = unsettled;
    }
}
