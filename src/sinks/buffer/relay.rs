//! Moves batches from the pipeline, through memory and the disk, to the sink behind a buffer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::disk::{Disk, Done, Round};
use super::losses::Losses;
use super::queue::{Held, Queue, Receipt};
use super::spool::Taken;
use crate::pipeline::{Ack, Delivery, Sink, SinkInput};

/// Memory for batches on their way to the disk, and again for those on their way from it.
pub const STAGE_BYTES: usize = 4 << 20;
/// Batches that the sink has not acknowledged. More than it gathers for one request.
const MOST_IN_FLIGHT: usize = 2048;
/// How long a slow disk may hold up a pipeline that would rather drop.
const STALL: Duration = Duration::from_secs(1);
/// How often a relay that waits on the clock, or on the sink's health, looks again.
const POLL: Duration = Duration::from_millis(100);

pub struct Relay {
    input: SinkInput,
    is_reading: bool,
    drops: bool,
    disk: Option<Disk>,
    /// Not on disk: all of a buffer in memory. At most `most_waiting` bytes and a batch.
    waiting: Queue,
    most_waiting: usize,
    /// Since when `waiting` has had no room.
    jammed_since: Option<Instant>,
    /// Taken from the disk. At most [`STAGE_BYTES`] and a batch.
    ready: Queue,
    in_flight: VecDeque<(oneshot::Receiver<()>, Receipt)>,
    /// How many of those are not on disk.
    unsafe_in_flight: usize,
    /// Whether the sink has let a batch go, after which nothing may count as settled.
    is_abandoned: bool,
    settled: u64,
    losses: Losses,
}

impl Relay {
    pub fn new(input: SinkInput, disk: Option<Disk>, most_waiting: usize, drops: bool) -> Self {
        let cursor = disk.as_ref().map(|disk| disk.cursor).unwrap_or_default();
        input.counters.add_recovered(cursor.written - cursor.settled);
        Self {
            losses: Losses::new(&input.name, input.counters(), cursor.untold),
            input,
            is_reading: true,
            drops,
            disk,
            waiting: Queue::default(),
            most_waiting,
            jammed_since: None,
            ready: Queue::default(),
            in_flight: VecDeque::new(),
            unsafe_in_flight: 0,
            is_abandoned: false,
            settled: cursor.settled,
        }
    }

    pub async fn run(mut self, sink: Box<dyn Sink>) -> anyhow::Result<()> {
        let mut outcome = self.relay(sink).await;
        while let Some((mut acknowledged, receipt)) = self.in_flight.pop_front()
            && acknowledged.try_recv().is_ok()
        {
            self.settle(receipt);
        }
        // A finite run whose sink has given up still puts the rest where the next run finds it.
        let stores_rest = outcome.is_err() && self.input.finite;
        self.in_flight.clear();
        while let Some(disk) = &self.disk {
            let has_room = self.drops || !disk.is_full && disk.failing_until.is_none();
            let has_rest = self.is_reading || !self.waiting.is_empty() && disk.failing_until.is_none();
            let goes_on = stores_rest && has_room && has_rest && !self.input.out_of_time.is_cancelled();
            if !goes_on && !disk.is_busy() {
                break;
            }
            if goes_on {
                self.start_round(0);
            }
            self.step(None).await?;
        }
        let (is_safe, untold) = (self.is_all_on_disk(), self.untold());
        if let Some(disk) = &mut self.disk {
            self.input.counters.set_buffered(disk.cursor.written - self.settled);
            disk.close(self.settled, untold).await?;
        }
        if is_safe && !self.input.finite && self.input.stopping.is_cancelled() {
            if let Err(error) = std::mem::replace(&mut outcome, Ok(())) {
                tracing::warn!(
                    "{}: {error:#}; the rest stays in the buffer for the next run",
                    self.input.name
                );
            }
        } else if self.drops && !is_safe && outcome.is_err() {
            self.input.counters.forget_acknowledged();
        }
        outcome
    }

    /// Runs until the sink ends.
    async fn relay(&mut self, sink: Box<dyn Sink>) -> anyhow::Result<()> {
        let (sender, deliveries) = mpsc::channel(1);
        let inner = SinkInput { is_buffered: true, ..self.input.for_inner_sink(deliveries) };
        let (out_of_time, mut sender) = (inner.out_of_time.clone(), Some(sender));
        let mut running = sink.run(inner);
        loop {
            self.tell_of_drops();
            let in_memory = (self.waiting.bytes as u64, self.most_waiting as u64);
            let (bytes, max_bytes) = self.disk.as_ref().map_or(in_memory, |disk| disk.usage);
            self.input.counters.set_buffer_use(bytes, max_bytes);
            self.start_round(STAGE_BYTES.saturating_sub(self.ready.bytes));
            let has_more = self.disk.as_ref().is_some_and(|disk| disk.has_more || disk.is_busy());
            let is_drained = !has_more && self.waiting.is_empty() && self.ready.is_empty();
            if !self.is_reading && is_drained && self.losses.untold == 0 {
                sender = None;
            }
            let is_blocking = !self.drops && self.is_reading && self.jammed_since.is_some();
            if is_blocking && self.is_full() && self.input.counters.is_down() {
                self.losses.holds_back();
            }
            if self.input.stopping.is_cancelled() && self.is_all_on_disk() && self.input.counters.is_down() {
                out_of_time.cancel();
            }
            tokio::select! {
                outcome = &mut running => return outcome,
                stepped = self.step(sender.as_ref()) => stepped?,
            }
        }
    }

    /// Waits for one thing to happen, and acts on it. Cancelling the wait loses nothing.
    async fn step(&mut self, sink: Option<&mpsc::Sender<Delivery>>) -> anyhow::Result<()> {
        let (must_drop, has_room) = (self.must_drop(), self.jammed_since.is_none());
        let sink =
            sink.filter(|sink| !sink.is_closed() && self.has_next() && self.in_flight.len() < MOST_IN_FLIGHT);
        let is_failing = self.disk.as_ref().is_some_and(|disk| disk.failing_until.is_some());
        let has_work = !self.waiting.is_empty() || self.disk.as_ref().is_some_and(|disk| disk.has_more);
        let polls = !self.is_reading || is_failing && has_work || !has_room && !must_drop;
        let oldest = self.in_flight.front_mut().map(|(acknowledged, _)| acknowledged);
        tokio::select! {
            biased;
            Some(done) = async { Some(self.disk.as_mut()?.done().await) } => self.finish_round(done?),
            Some(acknowledged) = async { Some(oldest?.await) } => match (acknowledged, self.in_flight.pop_front()) {
                (Ok(()), Some((_, receipt))) => self.settle(receipt),
                _ => self.abandon_flight(),
            },
            Some(Ok(place)) = async { Some(sink?.reserve().await) } => {
                let Some(Held { batch, receipt }) = self.ready.pop().or_else(|| self.waiting.pop()) else {
                    bail!("the buffer has lost track of a batch");
                };
                let (ack, acknowledged) = Ack::new();
                self.unsafe_in_flight += usize::from(receipt.end.is_none());
                self.in_flight.push_back((acknowledged, receipt));
                place.send(Delivery { batch, ack });
            }
            delivery = self.input.next(), if self.is_reading && (has_room || must_drop) => match delivery {
                Some(delivery) => self.admit(delivery, must_drop),
                None => self.is_reading = false,
            },
            () = tokio::time::sleep(POLL), if polls => {}
            else => std::future::pending().await,
        }
        // Room comes back in one piece, or a sink that is a little too slow would get a gap for each batch.
        if self.waiting.bytes >= self.most_waiting {
            self.jammed_since.get_or_insert_with(Instant::now);
        } else if self.waiting.bytes <= self.most_waiting / 4 * 3 {
            self.jammed_since = None;
        }
        Ok(())
    }

    fn abandon_flight(&mut self) {
        self.in_flight.clear();
        self.is_abandoned = true;
    }

    /// Whether memory is all there is: there is no disk, or it is failing.
    fn is_diskless(&self) -> bool {
        self.disk.as_ref().is_none_or(|disk| disk.failing_until.is_some())
    }

    fn has_next(&self) -> bool {
        let is_disk_done = self.disk.as_ref().is_none_or(|disk| !disk.has_more && !disk.is_busy());
        !self.is_abandoned
            && (!self.ready.is_empty() || !self.waiting.is_empty() && self.is_diskless() && is_disk_done)
    }

    fn is_full(&self) -> bool {
        self.jammed_since.is_some() && self.is_diskless()
            || self.disk.as_ref().is_some_and(|disk| disk.is_full)
    }

    fn must_drop(&self) -> bool {
        self.drops && (self.is_full() || self.jammed_since.is_some_and(|since| since.elapsed() >= STALL))
    }

    fn is_all_on_disk(&self) -> bool {
        self.disk.is_some() && !self.is_reading && self.waiting.is_empty() && self.unsafe_in_flight == 0
    }

    fn untold(&self) -> u64 {
        self.losses.untold + self.waiting.batches.iter().map(|held| held.receipt.tells_of).sum::<u64>()
    }

    fn admit(&mut self, Delivery { batch, ack }: Delivery, must_drop: bool) {
        self.losses.saw(&batch);
        if batch.is_empty() {
            return ack.confirm();
        }
        if must_drop {
            self.losses.drop_batch(&batch);
            return ack.confirm();
        }
        let mut receipt = Receipt { ack: Some(ack), ..Receipt::default() };
        // The pipeline waits once too many batches are unacknowledged, and with `drop` it must not.
        if self.drops && self.is_diskless() {
            receipt.acknowledge();
        }
        self.waiting.push(batch, receipt);
    }

    fn tell_of_drops(&mut self) {
        let has_room = self.jammed_since.is_none() && !self.disk.as_ref().is_some_and(|disk| disk.is_full);
        if self.losses.untold > 0 && has_room {
            let (gap, tells_of) = self.losses.tell();
            self.waiting.push(gap, Receipt { tells_of, ..Receipt::default() });
        }
    }

    fn settle(&mut self, mut receipt: Receipt) {
        receipt.acknowledge();
        match receipt.end {
            Some(end) => self.settled = end,
            None => self.unsafe_in_flight -= 1,
        }
    }

    fn start_round(&mut self, take_bytes: usize) {
        if self.disk.as_ref().is_none_or(Disk::is_busy) {
            return;
        }
        let (settled, untold) = (self.settled, self.untold());
        if let Some(disk) = &mut self.disk {
            let stores = !disk.is_full && !disk.is_resting();
            let store = self.waiting.batches.iter().filter(|_| stores).map(|held| Arc::clone(&held.batch));
            disk.start(Round { settled, untold, store: store.collect(), take_bytes });
        }
    }

    fn finish_round(&mut self, Done { stored, taken, error }: Done) {
        let Some(disk) = &self.disk else { return };
        std::iter::from_fn(|| self.waiting.pop())
            .take(stored)
            .for_each(|mut held| held.receipt.acknowledge());
        taken.iter().flat_map(|taken| &taken.found).take(1).for_each(|batch| self.losses.saw(batch));
        for Taken { end, found } in taken {
            let batch = found.unwrap_or_else(|damage| self.losses.damaged(&disk.dir, &damage, end));
            self.ready.push(batch, Receipt { end: Some(end), ..Receipt::default() });
        }
        if let Some(error) = error {
            self.losses.disk_failed(&disk.dir, &error);
            if self.drops {
                self.waiting.batches.iter_mut().for_each(|held| held.receipt.acknowledge());
            }
        }
        while let Some(mut held) = (disk.is_full && self.drops).then(|| self.waiting.pop()).flatten() {
            match held.receipt.tells_of {
                0 => self.losses.drop_batch(&held.batch),
                records => self.losses.take_back(records),
            }
            held.receipt.acknowledge();
        }
    }
}
