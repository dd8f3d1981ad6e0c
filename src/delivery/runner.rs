//! Runs one sink of a pipeline: feeds it from its buffer, swaps it in a reload, and saves what it leaves undelivered.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::anyhow;
use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, Interval, MissedTickBehavior, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

use super::buffer::Buffer;
use super::dead_letters::{DeadLetters, REPLAY_DESTINATION};
use super::sink::{AckEvent, AckSender};
use super::{Ack, ConfiguredSink, Delivery, OptionalRecords, Reason, SinkContext, SinkCounters, SinkInput};
use crate::record::Batch;
use crate::warnings::WarningLimiter;
use crate::wording::{counted, shell_word};

/// How long a sink has to return after its `out_of_time` token is cancelled.
pub const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
/// Limit: Time that a sink being replaced by a reload may go without delivering anything. Its remaining records then
/// go to the new sink.
const REPLACEMENT_TIMEOUT: Duration = Duration::from_secs(5);
/// How often the buffer looks at the clock and at the sink's health, while it holds anything.
const POLL: Duration = Duration::from_millis(100);

/// The sink that a reload puts in place of the running one, with its name.
pub struct Replacement(pub String, pub ConfiguredSink);

/// The pipeline's end of a runner.
pub struct RunnerHandle {
    pub batches: mpsc::Sender<Arc<Batch>>,
    /// How many batches, counted from the first, are delivered, on disk, or dropped as configured. The channel closes
    /// once the count can no longer grow.
    pub acknowledged: watch::Receiver<u64>,
    pub replacements: mpsc::Sender<Replacement>,
    pub counters: Arc<SinkCounters>,
    /// The optional kinds of record that the current sink takes.
    pub extras: watch::Receiver<OptionalRecords>,
    /// These three are for the pipeline to cancel. See [`SinkInput`].
    pub removed: CancellationToken,
    pub stopping: CancellationToken,
    pub out_of_time: CancellationToken,
    /// Cancelled once the last sink has returned, and the runner has only to save its undelivered records.
    pub sink_ended: CancellationToken,
}

pub struct Runner {
    name: String,
    context: Arc<SinkContext>,
    counters: Arc<SinkCounters>,
    extras: watch::Sender<OptionalRecords>,
    batches: mpsc::Receiver<Arc<Batch>>,
    has_input_ended: bool,
    /// `None` once a sink has dropped an unconfirmed batch of which the runner has no copy.
    acknowledged: Option<watch::Sender<u64>>,
    buffer: Buffer,
    poll: Interval,
    blocked_warning: WarningLimiter,
    carried_state: Arc<Mutex<Option<serde_json::Value>>>,
    removed: CancellationToken,
    stopping: CancellationToken,
    out_of_time: CancellationToken,
    sink_ended: CancellationToken,
}

/// The runner's connection to the sink that it has started last.
struct SinkLink {
    /// Dropped to close the sink's input.
    senders: Option<Senders>,
    /// At most a few events for each unacknowledged batch.
    acks: mpsc::UnboundedReceiver<(u64, AckEvent)>,
    dead_letters: DeadLetters,
    retired: CancellationToken,
    out_of_time: CancellationToken,
}

struct Senders {
    deliveries: mpsc::Sender<Delivery>,
    acks: AckSender,
}

type Running = BoxFuture<'static, anyhow::Result<()>>;

impl Runner {
    /// The replacements are for [`Self::run`].
    pub fn new(
        name: &str,
        extras: OptionalRecords,
        context: &Arc<SinkContext>,
    ) -> (Self, mpsc::Receiver<Replacement>, RunnerHandle) {
        let (batch_sender, batches) = mpsc::channel(1);
        let (replacement_sender, replacements) = mpsc::channel(1);
        let (acknowledged, acknowledged_receiver) = watch::channel(0);
        let extras = watch::Sender::new(extras);
        let handle = RunnerHandle {
            batches: batch_sender,
            acknowledged: acknowledged_receiver,
            replacements: replacement_sender,
            counters: Arc::default(),
            extras: extras.subscribe(),
            removed: CancellationToken::new(),
            stopping: context.draining.child_token(),
            out_of_time: CancellationToken::new(),
            sink_ended: CancellationToken::new(),
        };
        let mut poll = tokio::time::interval(POLL);
        poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let runner = Self {
            name: name.to_owned(),
            context: Arc::clone(context),
            counters: Arc::clone(&handle.counters),
            extras,
            batches,
            has_input_ended: false,
            acknowledged: Some(acknowledged),
            buffer: Buffer::new(Arc::clone(context), Arc::clone(&handle.counters)),
            poll,
            blocked_warning: WarningLimiter::default(),
            carried_state: Arc::default(),
            removed: handle.removed.clone(),
            stopping: handle.stopping.clone(),
            out_of_time: handle.out_of_time.clone(),
            sink_ended: handle.sink_ended.clone(),
        };
        (runner, replacements, handle)
    }

    /// Runs until the last sink has ended.
    pub async fn run(
        mut self,
        sink: ConfiguredSink,
        replacements: mpsc::Receiver<Replacement>,
    ) -> anyhow::Result<()> {
        let outcome = self.run_sinks(sink, replacements).await;
        self.set_blockage(None);
        // Logged at once, as the other sinks may go on for a long time.
        outcome.inspect_err(|error| tracing::error!("{}: {error:#}", self.name))
    }

    async fn run_sinks(
        &mut self,
        mut sink: ConfiguredSink,
        mut replacements: mpsc::Receiver<Replacement>,
    ) -> anyhow::Result<()> {
        loop {
            self.buffer.configure(&self.name, sink.buffer(&self.context), sink.destination_id).await?;
            let (mut running, mut link) = self.start(sink);
            let replacement = loop {
                if self.has_input_ended && self.buffer.is_drained() {
                    link.senders = None;
                }
                if self.is_ending_in_outage() && self.buffer.is_all_on_disk() {
                    link.out_of_time.cancel();
                }
                tokio::select! {
                    biased;
                    outcome = &mut running => return self.finish(outcome, link).await,
                    Some(replacement) = replacements.recv() => break replacement,
                    stepped = self.step(&mut link) => stepped?,
                }
            };
            self.retire(running, link).await?;
            self.set_blockage(None);
            if replacement.0 != self.name {
                tracing::info!("{}: takes over the undelivered records of `{}`", replacement.0, self.name);
            }
            Replacement(self.name, sink) = replacement;
        }
    }

    fn start(&self, sink: ConfiguredSink) -> (Running, SinkLink) {
        self.extras.send_replace(sink.extras());
        let (delivery_sender, deliveries) = mpsc::channel(1);
        let (ack_sender, acks) = mpsc::unbounded_channel();
        let link = SinkLink {
            senders: Some(Senders { deliveries: delivery_sender, acks: ack_sender }),
            acks,
            dead_letters: DeadLetters::new(&self.name, &sink, &self.context),
            retired: self.removed.child_token(),
            out_of_time: self.out_of_time.child_token(),
        };
        let input = SinkInput {
            name: self.name.clone(),
            deliveries,
            counters: Arc::clone(&self.counters),
            context: Arc::clone(&self.context),
            dead_letters: link.dead_letters.clone(),
            carried_state: Arc::clone(&self.carried_state),
            retired: link.retired.clone(),
            stopping: self.stopping.clone(),
            out_of_time: link.out_of_time.clone(),
        };
        (sink.sink.run(input), link)
    }

    /// Whether a stopping run is waiting only for a destination that is down.
    fn is_ending_in_outage(&self) -> bool {
        self.stopping.is_cancelled() && self.has_input_ended && self.counters.is_down()
    }

    /// Whether the last few batches of a pipe are still to come, which must be taken even if the buffer is full.
    fn is_pipe_stopping(&self) -> bool {
        self.context.reads_pipe && self.stopping.is_cancelled() && self.buffer.is_configured()
    }

    /// Whether a batch may be needed after the sink was given it. If not, its memory is freed as early as it can be.
    fn keeps_batches(&self) -> bool {
        self.context.reloads || self.buffer.is_configured() || self.buffer.has_disk()
    }

    /// Waits for one thing to happen, and acts on it. Cancelling the wait loses nothing.
    async fn step(&mut self, link: &mut SinkLink) -> anyhow::Result<()> {
        self.buffer.update(self.is_ending_in_outage());
        self.publish_acknowledged();
        self.set_blockage(self.buffer.blockage().filter(|_| !self.has_input_ended));
        let takes_rest_of_pipe = self.is_pipe_stopping() && self.counters.is_down();
        let wants_input = !self.has_input_ended && (self.buffer.has_room() || takes_rest_of_pipe);
        let senders = link.senders.as_ref().filter(|_| self.buffer.has_next());
        let polls = self.buffer.needs_polling();
        tokio::select! {
            biased;
            done = self.buffer.disk_job_done() => done?,
            Some((id, event)) = link.acks.recv() => self.note(id, event),
            Some((place, acks)) = async { Some((senders?.deliveries.reserve().await.ok()?, &senders?.acks)) } => {
                if let Some((id, batch)) = self.buffer.next_for_sink() {
                    if !self.keeps_batches() {
                        self.buffer.backlog.narrow(id, Arc::default());
                    }
                    place.send(Delivery { batch, ack: Ack::new(id, acks.clone()) });
                }
            }
            batch = self.batches.recv(), if wants_input => self.receive(batch),
            _ = self.poll.tick(), if polls => {}
        }
        Ok(())
    }

    fn receive(&mut self, batch: Option<Arc<Batch>>) {
        match batch {
            Some(batch) => self.buffer.admit(batch),
            None => self.has_input_ended = true,
        }
    }

    fn note(&mut self, id: u64, event: AckEvent) {
        match event {
            AckEvent::Confirmed => self.buffer.backlog.remove(id),
            AckEvent::Narrowed(unsettled) => self.buffer.backlog.narrow(id, unsettled),
            AckEvent::Returned if self.keeps_batches() => self.buffer.backlog.send_again(id),
            // What becomes of the batch is decided when the sink ends.
            AckEvent::Dropped if self.keeps_batches() => {}
            AckEvent::Returned | AckEvent::Dropped => {
                self.publish_acknowledged();
                self.acknowledged = None;
                self.buffer.backlog.remove(id);
            }
        }
    }

    fn publish_acknowledged(&self) {
        let count = self.buffer.released_count();
        if let Some(acknowledged) = self.acknowledged.as_ref().filter(|it| *it.borrow() < count) {
            acknowledged.send_replace(count);
        }
    }

    fn set_blockage(&mut self, blockage: Option<&str>) {
        // Standard output into a pager such as `less` blocks all the time, which is not worth a warning.
        let matters = self.buffer.is_configured() || self.context.blocked_sinks.receiver_count() > 0;
        if let Some(why) = blockage.filter(|_| matters && self.blocked_warning.is_due()) {
            tracing::warn!("{}: {why}, so reading waits for this sink", self.name);
        }
        let is_blocking = blockage.is_some();
        if self.counters.set_blocking(is_blocking) != is_blocking {
            self.context.blocked_sinks.send_if_modified(|names| match is_blocking {
                true => names.insert(self.name.clone()),
                false => names.remove(&self.name),
            });
        }
    }

    /// Lets a replaced sink deliver what it has, up to its first failure. Its successor gets the rest first.
    async fn retire(&mut self, mut running: Running, mut link: SinkLink) -> anyhow::Result<()> {
        link.senders = None;
        link.retired.cancel();
        let (mut settled, mut deadline) = (self.counters.settled(), Instant::now() + REPLACEMENT_TIMEOUT);
        loop {
            tokio::select! {
                // Its failure is what the reload is there to fix.
                _ = &mut running => break,
                stepped = self.step(&mut link) => stepped?,
                () = sleep_until(deadline) => {
                    if link.out_of_time.is_cancelled() {
                        break;
                    }
                    if std::mem::replace(&mut settled, self.counters.settled()) == settled {
                        link.out_of_time.cancel();
                        deadline += SHUTDOWN_GRACE;
                    } else {
                        deadline += REPLACEMENT_TIMEOUT;
                    }
                }
            }
        }
        drop(running);
        // A thread of the sink's may outlast it for a moment.
        let deadline = Instant::now() + SHUTDOWN_GRACE;
        while let Ok(Some((id, event))) = timeout_at(deadline, link.acks.recv()).await {
            self.note(id, event);
        }
        self.buffer.backlog.send_all_again();
        self.counters.set_down(false);
        Ok(())
    }

    /// Keeps what the last sink has left undelivered, where the source cannot give it again.
    async fn finish(&mut self, outcome: anyhow::Result<()>, mut link: SinkLink) -> anyhow::Result<()> {
        self.sink_ended.cancel();
        while let Ok((id, event)) = link.acks.try_recv() {
            self.note(id, event);
        }
        if let Err(error) = &outcome {
            self.keep_undelivered(error, &link.dead_letters).await?;
        }
        self.publish_acknowledged();
        let is_all_on_disk = self.has_input_ended && self.buffer.is_all_on_disk();
        let is_removed = self.removed.is_cancelled();
        match (outcome, self.buffer.close().await?) {
            (_, Some(dir)) if is_removed => Err(super::disk::left_behind(&dir, self.counters.pending())),
            (Err(error), Some(_))
                if is_all_on_disk && !self.context.finite && self.stopping.is_cancelled() =>
            {
                tracing::warn!("{}: {error:#}; the rest stays in the buffer for the next run", self.name);
                Ok(())
            }
            (outcome, _) => outcome,
        }
    }

    async fn keep_undelivered(
        &mut self,
        error: &anyhow::Error,
        dead_letters: &DeadLetters,
    ) -> anyhow::Result<()> {
        let is_removed = self.removed.is_cancelled();
        loop {
            self.buffer.write_all().await?;
            if self.buffer.drops() {
                self.buffer.drop_unstored();
            } else if is_removed || self.context.reads_pipe && self.buffer.is_configured() {
                self.move_to_dead_letters(error, dead_letters).await?;
            }
            self.publish_acknowledged();
            // A finite run, or a stop, still puts the rest of its input where the next run finds it.
            let stores_rest = (self.context.finite || self.stopping.is_cancelled())
                && (self.buffer.can_write() || self.buffer.drops() && self.buffer.is_all_on_disk());
            if self.has_input_ended || !(is_removed || stores_rest || self.is_pipe_stopping()) {
                return Ok(());
            }
            let batch = self.batches.recv().await;
            self.receive(batch);
        }
    }

    async fn move_to_dead_letters(
        &mut self,
        error: &anyhow::Error,
        dead_letters: &DeadLetters,
    ) -> anyhow::Result<()> {
        let (kind, why) = match self.removed.is_cancelled() {
            true => ("sink_removed", "a reload removed the sink"),
            false => ("stopped", "etcdship stopped"),
        };
        let reason = Reason::new(kind, format!("{why} before it was delivered: {error:#}"));
        let (mut lines, mut records) = (Vec::new(), 0);
        for held in self.buffer.backlog.unstored() {
            (0..held.batch.len())
                .for_each(|index| dead_letters.encode(&held.batch, index, &reason, true, &mut lines));
            records += held.batch.len() as u64;
        }
        if records > 0 {
            let kept = dead_letters.append(lines.into()).await;
            let fate = if self.context.reads_pipe {
                "are lost as far as they came from the pipe"
            } else {
                "are not kept"
            };
            kept.map_err(|cause| anyhow!("{error:#}; and {} {fate}: {cause}", counted(records, "record")))?;
            self.counters.add_dead_letters(records, dead_letters.path());
            self.buffer.backlog.clear_unstored();
            let path = dead_letters.path().to_string_lossy();
            tracing::warn!(
                "{}: {why} with {} undelivered; send them with `etcdship replay {}` and {REPLAY_DESTINATION}",
                self.name,
                counted(records, "record"),
                shell_word(&path)
            );
        }
        Ok(())
    }
}
