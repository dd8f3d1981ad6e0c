//! Decides when batches are taken in and when each key makes an attempt.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use foldhash::HashMap;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Limits;
use super::attempt::{Attempt, Finished, Purpose};
use super::health::Health;
use super::key_queue::{KeyQueue, Load};
use super::latency::Latency;
use super::pending::PendingBatches;
use super::refusals::{Next, QueueState};
use super::rejections::Rejections;
use super::request::{RecordRef, Request};
use crate::delivery::encode::EncodedBatch;
use crate::delivery::{Ack, Destination, EncodedBatches, SinkContext, SinkCounters, SinkInput};
use crate::warnings::WarningLimiter;

/// Limit: Requests in flight for one network sink. Further requests wait.
const MAX_IN_FLIGHT: usize = 256;
/// Limit: Memory for the records that a network sink is sending, or four times `batch.max_bytes` if that is more.
/// Further records wait in its buffer.
const MAX_PENDING_BYTES: usize = 16 << 20;
/// The lower bound that replaces [`MAX_PENDING_BYTES`] while the destination responds promptly.
const PROMPT_PENDING_BYTES: usize = 2 << 20;
/// The longest that a record waits for a fuller request while a client is waiting for its acknowledgement.
const AWAITED_LINGER: Duration = Duration::from_millis(5);

pub struct Scheduler<D> {
    pub(super) destination: Arc<D>,
    pub(super) limits: Limits,
    /// The request size that the destination has shown that it takes.
    pub(super) request_bytes: usize,
    pub(super) pending: PendingBatches,
    /// Only keys with records that are not settled.
    pub(super) keys: HashMap<Arc<str>, KeyQueue>,
    /// When each key that can make an attempt will.
    due: BTreeSet<(Instant, Arc<str>)>,
    /// The keys whose records wait for others, and until when.
    gathering: Vec<Arc<str>>,
    gather_until: Option<Instant>,
    pub(super) load: Load,
    last_batch_bytes: usize,
    attempts: JoinSet<Finished>,
    pub(super) latency: Latency,
    pub(super) health: Health,
    pub(super) rejections: Rejections,
    pub(super) cut_warning: WarningLimiter,
    pub(super) counters: Arc<SinkCounters>,
    context: Arc<SinkContext>,
    retired: CancellationToken,
}

impl<D: Destination> Scheduler<D> {
    pub(super) fn new(
        input: &SinkInput,
        destination: Arc<D>,
        limits: Limits,
        retry_for: Option<Duration>,
    ) -> Self {
        let title = format!("{}: {}", input.name, destination.name());
        Self {
            destination,
            limits,
            request_bytes: limits.bytes,
            pending: PendingBatches::default(),
            keys: HashMap::default(),
            due: BTreeSet::new(),
            gathering: Vec::new(),
            gather_until: None,
            load: Load::default(),
            last_batch_bytes: 0,
            attempts: JoinSet::new(),
            latency: Latency::default(),
            rejections: Rejections::new(title.clone(), input),
            health: Health::new(title, retry_for),
            cut_warning: WarningLimiter::default(),
            counters: input.counters(),
            context: Arc::clone(&input.context),
            retired: input.retired.clone(),
        }
    }

    pub async fn run(&mut self, mut batches: EncodedBatches) -> anyhow::Result<()> {
        let mut has_input_ended = false;
        loop {
            self.evict_held_records().await?;
            if has_input_ended
                || !self.has_room().0
                || self.gather_until.is_some_and(|until| until <= Instant::now())
            {
                self.end_gathering();
            }
            // A sink that is being replaced or removed stops at its first failure.
            let is_retired = self.retired.is_cancelled();
            let gives_up = is_retired && self.load.failing_keys > 0;
            if !gives_up {
                self.start_due_attempts().await?;
            } else if self.attempts.is_empty() {
                return Err(self.out_of_time());
            }
            if has_input_ended && self.pending.is_empty() {
                return Ok(());
            }
            let (has_room, may_have_room_at) = self.has_room();
            let next_attempt_at = self.next_attempt_at().filter(|_| !gives_up);
            let wake_at = [next_attempt_at, self.gather_until, may_have_room_at].into_iter().flatten().min();
            tokio::select! {
                biased;
                Some(finished) = self.attempts.join_next() => {
                    self.finish(finished.context("a request failed because of a bug in etcdship")?).await?;
                }
                batch = batches.next(), if has_room && !has_input_ended => match batch? {
                    Some((batch, ack)) => self.admit(batch, ack),
                    None => has_input_ended = true,
                },
                Some(()) = async { tokio::time::sleep_until(wake_at?.into()).await; Some(()) } => {}
                () = self.retired.cancelled(), if !is_retired => {}
                else => {}
            }
        }
    }

    /// Why the sink is behind, for a run that will not wait any longer.
    pub fn out_of_time(&self) -> anyhow::Error {
        let outages = self.keys.values().filter_map(|queue| queue.outage.as_ref());
        let cause = outages.max_by_key(|outage| outage.failed_at).map(|outage| &outage.failure.cause);
        let cause =
            self.rejections.write_error.as_ref().or(cause).map_or("it is slow to answer", |cause| cause);
        anyhow!("cannot deliver to {} in the time left: {cause}", self.destination.name())
    }

    pub(super) fn is_full(&self) -> bool {
        self.pending.memory_bytes >= MAX_PENDING_BYTES.max(self.limits.bytes * 4)
    }

    /// Whether to take another batch; and if not, when that may change without any answer.
    fn has_room(&self) -> (bool, Option<Instant>) {
        let prompt_until = self.latency.prompt_until().filter(|_| self.load.failing_keys == 0);
        let bytes =
            if prompt_until.is_some() { self.pending.encoded_bytes } else { self.load.blocking_bytes };
        // The next batch is likely to be the size of the last.
        let next_bytes = self.last_batch_bytes.min(self.limits.bytes / 2);
        // Records take several times the memory of a short encoding. A prompt destination loses nothing by smaller
        // requests.
        let holds_enough = self.latency.answers_promptly()
            && self.load.failing_keys == 0
            && self.pending.memory_bytes >= PROMPT_PENDING_BYTES.max(self.limits.bytes * 2);
        let has_room = !self.is_full() && !holds_enough && bytes + next_bytes <= self.limits.bytes;
        (has_room, prompt_until.filter(|_| !has_room))
    }

    fn admit(&mut self, batch: EncodedBatch, ack: Ack) {
        if batch.items.is_empty() {
            return ack.confirm();
        }
        self.last_batch_bytes = batch.bytes.len();
        let batch = Arc::new(batch);
        let id = self.pending.add(Arc::clone(&batch), ack);
        let has_keys = self.destination.has_keys();
        let mut position = 0;
        for run in batch.items.chunk_by(|a, b| !has_keys || a.group == b.group) {
            let key = batch.groups.get(run[0].group).filter(|_| has_keys).cloned().unwrap_or_default();
            let queue = self.keys.entry(Arc::clone(&key)).or_default();
            if queue.fresh_records() == 0 {
                self.gathering.push(Arc::clone(&key));
            }
            for item in run {
                let bytes = item.bytes.len() as u32;
                queue.push(RecordRef { batch: id, item: position, bytes, time: item.time });
                position += 1;
            }
            queue.is_ready |= queue.fresh_records() >= self.limits.records;
            self.reschedule(&key);
        }
        let is_awaited = self.context.is_awaited.load(Ordering::Relaxed);
        let linger = if is_awaited { self.limits.linger.min(AWAITED_LINGER) } else { self.limits.linger };
        self.gather_until.get_or_insert_with(|| Instant::now() + linger);
    }

    fn end_gathering(&mut self) {
        self.gather_until = None;
        for key in std::mem::take(&mut self.gathering) {
            if let Some(queue) = self.keys.get_mut(&key) {
                queue.is_ready = queue.fresh_records() > 0;
                self.reschedule(&key);
            }
        }
    }

    /// Must follow every change to a key's queue.
    pub(super) fn reschedule(&mut self, key: &Arc<str>) {
        let Some(queue) = self.keys.get_mut(key) else { return };
        let is_done = queue.is_empty() && !queue.is_in_flight();
        let load = if is_done { Load::default() } else { queue.load() };
        let was_down = self.load.down_keys > 0;
        self.load.replace(std::mem::replace(&mut queue.counted, load), load);
        if was_down != (self.load.down_keys > 0) {
            self.counters.set_down(!was_down);
        }
        let now = Instant::now();
        let due = queue.next_attempt_at(now, self.latency.overlap_after());
        // A key that is due keeps its place in line.
        if due != queue.due && due.zip(queue.due).is_none_or(|(new, old)| new.max(old) > now) {
            if let Some(old) = std::mem::replace(&mut queue.due, due) {
                self.due.remove(&(old, Arc::clone(key)));
            }
            self.due.extend(due.map(|due| (due, Arc::clone(key))));
        }
        if is_done {
            self.keys.remove(key);
        }
    }

    fn next_attempt_at(&self) -> Option<Instant> {
        let (due, _) = self.due.first()?;
        match self.health.paused_until() {
            // While all keys fail, one attempt at a time is enough to notice the end of it.
            Some(until) => self.attempts.is_empty().then_some(until.max(*due)),
            None => (self.attempts.len() < MAX_IN_FLIGHT).then_some(*due),
        }
    }

    async fn start_due_attempts(&mut self) -> anyhow::Result<()> {
        while self.next_attempt_at().is_some_and(|at| at <= Instant::now())
            && let Some((_, key)) = self.due.pop_first()
            && let Some(queue) = self.keys.get_mut(&key)
        {
            queue.due = None;
            let (max_bytes, max_records) = (self.request_bytes, self.limits.records);
            // It is rescheduled when one of its attempts has finished.
            if queue.is_in_flight()
                && !self.destination.may_overlap(queue.span_with_next(max_bytes, max_records))
            {
                continue;
            }
            let has_proof = queue.first_retry().is_some_and(|request| queue.has_proof_against(request));
            let queue_state = QueueState {
                first: queue.records().next(),
                queued: queue.len(),
                unproven_rejections: self.health.unproven_rejections,
                can_hold: !self.context.finite,
            };
            let unproven_refusal = queue.unproven_refusal.as_mut().filter(|_| !has_proof);
            match unproven_refusal
                .map_or(Next::ResendFirst, |unproven_refusal| unproven_refusal.next(&queue_state))
            {
                Next::ResendFirst => {
                    let request = queue.pop(max_bytes, max_records);
                    self.start(&key, request, Purpose::Deliver { has_proof });
                }
                Next::Sample(position) => {
                    let sample = Request::of(queue.records().nth(position).into_iter().collect());
                    self.start(&key, sample, Purpose::Sample);
                }
                Next::SendEmpty => self.start(&key, Request::default(), Purpose::Empty),
                Next::RejectFirst => self.reject_unproven(&key).await?,
                Next::Hold => self.hold_refused(&key)?,
            }
            self.reschedule(&key);
        }
        Ok(())
    }

    fn start(&mut self, key: &Arc<str>, request: Request, purpose: Purpose) {
        let Some(queue) = self.keys.get_mut(key) else { return };
        if queue.outage.is_some() {
            self.counters.add_retry();
        }
        let (started, revision) = (Instant::now(), self.destination.revision());
        queue.note_started(started, &request);
        self.latency.note_started(started);
        let attempt = Attempt { key: Arc::clone(key), request, purpose, started, revision };
        self.attempts.spawn(attempt.run(Arc::clone(&self.destination), &self.pending));
    }
}
