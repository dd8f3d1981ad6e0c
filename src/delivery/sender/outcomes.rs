//! Acts on the outcome of an attempt: settles its records, or has them retried, split or rejected.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;

use super::attempt::{Attempt, Finished, Purpose, Sent};
use super::key_queue::KeyOutage;
use super::refusals::Doubt;
use super::request::{RecordRef, Request};
use super::scheduler::Scheduler;
use crate::delivery::{Destination, ErrorKind, Failure, Outage, Outcome, Reason, Refusal};
use crate::warnings::WarningLimiter;
use crate::wording;

/// Throttled attempts in a row after which a request is taken to be above the burst limit.
const THROTTLED_BEFORE_SPLIT: u32 = 3;
const MIN_REQUEST_BYTES: usize = 16 << 10;
/// When this many keys start to fail with no success in between, the destination as a whole is down.
const FAILING_KEYS_FOR_OUTAGE: usize = 8;
const WARNING_INTERVAL: Duration = Duration::from_secs(30);
/// How much of a held key becomes dead letters at a time, when it stands in the way of others.
const EVICTED_BYTES: usize = 2 << 20;

/// What the attempts of all keys have shown of the destination.
pub struct Health {
    /// The sink's name and the destination's, for warnings.
    title: String,
    retry_for: Option<Duration>,
    /// The start of the latest attempt that stored something.
    stored_at: Option<Instant>,
    /// These two count from that attempt.
    newly_failing_keys: usize,
    pub unproven_rejections: usize,
    /// While the destination as a whole is down, its backoff and when that ends.
    outage: Option<(Outage, Instant)>,
    evicted_at: Option<Instant>,
    warning: WarningLimiter,
    /// The start of the outage that was warned of, whose end is then news.
    warned_of: Option<Instant>,
    cut_warning: WarningLimiter,
}

impl Health {
    pub fn new(title: String, retry_for: Option<Duration>) -> Self {
        Self {
            title,
            retry_for,
            stored_at: None,
            newly_failing_keys: 0,
            unproven_rejections: 0,
            outage: None,
            evicted_at: None,
            warning: WarningLimiter::every(WARNING_INTERVAL),
            warned_of: None,
            cut_warning: WarningLimiter::default(),
        }
    }

    pub fn has_stored_since(&self, moment: Option<Instant>) -> bool {
        moment.is_some() && self.stored_at > moment
    }

    pub fn paused_until(&self) -> Option<Instant> {
        self.outage.as_ref().map(|(_, until)| *until)
    }

    fn warn(&mut self, failure: &Failure, began: Instant) {
        // A finite run is about to give the same words as its error.
        let is_soon_fatal = failure.kind == ErrorKind::Config && self.retry_for.is_some();
        if is_soon_fatal || !self.warning.is_due() {
            return;
        }
        let plan = match (failure.kind, self.retry_for) {
            (ErrorKind::Config, _) if failure.is_about_key => {
                "holding those records, and sending the others".to_owned()
            }
            (ErrorKind::Config, _) => "holding the records until this is put right".to_owned(),
            (ErrorKind::Throttled, _) => "slowing down".to_owned(),
            (_, Some(limit)) => format!("retrying for up to {}", wording::duration(limit)),
            (_, None) => "retrying".to_owned(),
        };
        tracing::warn!("{}: {}; {plan}", self.title, failure.cause);
        if failure.kind != ErrorKind::Throttled {
            self.warned_of.get_or_insert(began);
        }
    }
}

impl<D: Destination> Scheduler<D> {
    pub(super) async fn finish(&mut self, finished: Finished) -> anyhow::Result<()> {
        let Finished { attempt, outcome, sent } = finished;
        let (key, records) = (Arc::clone(&attempt.key), attempt.request.records.clone());
        self.pace.note_finished(attempt.started);
        let Some(queue) = self.keys.get_mut(&key) else { return Ok(()) };
        queue.note_finished(attempt.started);
        match (attempt.purpose, outcome) {
            (Purpose::Empty, outcome) | (_, outcome @ None) => {
                if let Some(doubt) = &mut queue.doubt {
                    doubt.note_empty_request(if let Some(Outcome::Failed(failure)) = &outcome {
                        Some(failure)
                    } else {
                        None
                    });
                }
            }
            (purpose, Some(Outcome::Settled(refusals))) => {
                if purpose == Purpose::Sample {
                    queue.remove(records[0]);
                }
                self.settle(attempt, refusals, sent).await?;
            }
            (Purpose::Sample, Some(Outcome::Failed(failure))) => {
                self.counters.add_error();
                if failure.kind < ErrorKind::TooLarge {
                    self.back_off(&key, &failure, attempt.started)?;
                }
            }
            (Purpose::Deliver { has_proof }, Some(Outcome::Failed(failure))) => {
                self.counters.add_error();
                self.retry(attempt, failure, has_proof).await?;
            }
        }
        self.reschedule(&key);
        if self.load.failing_keys > 0 {
            self.pending.narrow_batches_of(&records);
        } else if self.health.newly_failing_keys == 0
            && let Some(began) = self.health.warned_of.take()
        {
            tracing::info!(
                "{} takes records again, after {}",
                self.health.title,
                wording::duration(began.elapsed())
            );
        }
        Ok(())
    }

    async fn settle(&mut self, attempt: Attempt, refusals: Vec<Refusal>, sent: Sent) -> anyhow::Result<()> {
        let Attempt { key, mut request, started, .. } = attempt;
        self.counters.add_bytes(sent.bytes);
        // Growing back slowly costs one refused request in about twenty if the limit is still there.
        self.request_bytes = (self.request_bytes + self.request_bytes / 32).min(self.limits.bytes);
        let whole_bytes =
            |record: RecordRef| self.pending.batch_of(record).items[record.item as usize].record_bytes;
        let max_bytes = self.destination.max_record_bytes();
        if sent.has_cut_record && self.health.cut_warning.is_due() {
            let limit = wording::bytes(max_bytes as u64);
            tracing::warn!(
                "{} takes records of up to {limit}, so a longer one is cut to fit",
                self.health.title
            );
        }
        // An answer that has lowered the limit on size gets those records again, cut to fit.
        let has_new_limit = attempt.revision != self.destination.revision();
        let (mut to_cut, mut stored) = (Vec::new(), request.records.len());
        for Refusal { entry, reason, possibly_delivered } in refusals {
            let record = request.records[entry];
            stored -= 1;
            if has_new_limit && whole_bytes(record) > max_bytes {
                to_cut.push(entry);
            } else {
                self.rejections.add(
                    &self.pending,
                    record,
                    &reason,
                    possibly_delivered || request.possibly_stored,
                );
            }
        }
        self.rejections.write().await?;
        let settled = request.keep_only(&to_cut);
        self.note_stored(&key, &settled, stored, started);
        if let Some(queue) = self.keys.get_mut(&key) {
            queue.push_retry(request);
        }
        Ok(())
    }

    /// Settles records of an attempt that the destination has taken, of which it has stored some or none.
    fn note_stored(&mut self, key: &Arc<str>, settled: &[RecordRef], stored: usize, started: Instant) {
        self.counters.add_delivered(stored as u64);
        self.pending.settle(settled);
        self.health.stored_at = self.health.stored_at.max(Some(started));
        self.health.newly_failing_keys = 0;
        self.health.unproven_rejections = 0;
        if let Some(queue) = self.keys.get_mut(key) {
            // An attempt that began before the last failure says nothing of how things are now.
            queue.outage.take_if(|outage| outage.failed_at <= started);
            queue.doubt = None;
        }
        if self.health.outage.take().is_some() {
            self.retry_all_now();
        }
    }

    fn retry_all_now(&mut self) {
        let (now, keys) = (Instant::now(), Vec::from_iter(self.keys.keys().cloned()));
        for outage in self.keys.values_mut().filter_map(|queue| queue.outage.as_mut()) {
            if !outage.is_isolated {
                outage.retry_at = now;
            }
        }
        keys.iter().for_each(|key| self.reschedule(key));
    }

    async fn retry(&mut self, attempt: Attempt, mut failure: Failure, has_proof: bool) -> anyhow::Result<()> {
        let Attempt { key, mut request, started, revision, .. } = attempt;
        if let Some(failed) = failure.only.take().filter(|failed| failed.len() < request.records.len()) {
            let stored = request.keep_only(&failed);
            self.note_stored(&key, &stored, stored.len(), started);
        }
        request.possibly_stored |= failure.possibly_stored;
        let is_alone = request.records.len() == 1;
        let is_split = match failure.kind {
            // The destination has learned from the answer, and the next attempt is encoded differently.
            _ if revision != self.destination.revision() => false,
            ErrorKind::Transient | ErrorKind::Config => {
                self.back_off(&key, &failure, started)?;
                false
            }
            ErrorKind::Throttled => {
                self.back_off(&key, &failure, started)? >= THROTTLED_BEFORE_SPLIT && !is_alone
            }
            ErrorKind::TooLarge | ErrorKind::Refused if is_alone && has_proof => {
                return self.reject(&key, request, &failure).await;
            }
            ErrorKind::TooLarge | ErrorKind::Refused => {
                request.refused_at.get_or_insert_with(Instant::now);
                !is_alone
            }
        };
        if is_split && failure.kind != ErrorKind::Refused {
            self.request_bytes = self.request_bytes.min((request.bytes() / 2).max(MIN_REQUEST_BYTES));
        }
        let Some(queue) = self.keys.get_mut(&key) else { return Ok(()) };
        if is_split {
            queue.push_retry(request.split());
        } else if failure.kind >= ErrorKind::TooLarge && is_alone {
            match &mut queue.doubt {
                Some(doubt) => doubt.refused_first(failure),
                // What a run without a state folder holds when it gives up is gone, while a dead letter stays.
                None => {
                    queue.doubt =
                        Some(Doubt::new(failure, !self.context.finite || self.context.state_dir.is_some()))
                }
            }
        }
        queue.push_retry(request);
        Ok(())
    }

    /// Makes dead letters of a request that is refused for good.
    async fn reject(&mut self, key: &Arc<str>, request: Request, failure: &Failure) -> anyhow::Result<()> {
        let kind = if failure.kind == ErrorKind::TooLarge { "too_large" } else { "refused" };
        self.write_dead_letters(&request, &Reason::new(kind, failure.cause.as_str())).await?;
        if let Some(queue) = self.keys.get_mut(key) {
            queue.outage = None;
            queue.doubt.take_if(|_| self.health.has_stored_since(request.refused_at));
        }
        Ok(())
    }

    async fn write_dead_letters(&mut self, request: &Request, reason: &Reason) -> anyhow::Result<()> {
        for &record in &request.records {
            self.rejections.add(&self.pending, record, reason, request.possibly_stored);
        }
        self.rejections.write().await?;
        self.pending.settle(&request.records);
        Ok(())
    }

    pub(super) async fn reject_unproven(&mut self, key: &Arc<str>) -> anyhow::Result<()> {
        let Some(queue) = self.keys.get_mut(key) else { return Ok(()) };
        let Some(failure) = queue.doubt.as_ref().map(|doubt| doubt.failure.clone()) else { return Ok(()) };
        let request = queue.pop(0, 1);
        self.health.unproven_rejections += 1;
        self.reject(key, request, &failure).await
    }

    /// Treats the refusals of a key as a fault of the setup, until the next attempt.
    pub(super) fn hold_refused(&mut self, key: &Arc<str>) -> anyhow::Result<()> {
        let Some(doubt) = self.keys.get(key).and_then(|queue| queue.doubt.as_ref()) else { return Ok(()) };
        let failure =
            Failure::new(ErrorKind::Config, format!("it refuses every record: {}", doubt.failure.cause));
        self.back_off(key, &failure, Instant::now()).map(drop)
    }

    /// Has the key wait, and returns the number of its attempts that have failed in a row.
    fn back_off(&mut self, key: &Arc<str>, failure: &Failure, started: Instant) -> anyhow::Result<u32> {
        let (now, health) = (Instant::now(), &mut self.health);
        let Some(queue) = self.keys.get_mut(key) else { return Ok(0) };
        // Requests that were in flight together fail together, which counts once.
        if queue.outage.as_ref().is_some_and(|outage| started < outage.failed_at) {
            return Ok(0);
        }
        let earlier = queue.outage.take();
        health.newly_failing_keys += usize::from(earlier.is_none() && !failure.is_about_key);
        let others_go_on = health.has_stored_since(earlier.as_ref().map(|outage| outage.failed_at));
        let mut outage = earlier.map_or(Outage::since(started), |earlier| earlier.outage);
        let give_up = |outage: &Outage| {
            let (name, tried) = (self.destination.name(), wording::duration(outage.began.elapsed()));
            anyhow!("cannot deliver to {name}: {} (gave up after {tried})", failure.cause)
        };
        // A finite run gives up only when nothing makes progress.
        let wait = outage.wait(failure, now, health.retry_for.filter(|_| !others_go_on));
        let retry_at = now + wait.ok_or_else(|| give_up(&outage))?;
        if health.newly_failing_keys >= FAILING_KEYS_FOR_OUTAGE && !failure.is_about_key {
            let (whole, until) = health.outage.get_or_insert((Outage::since(started), started));
            if *until <= started {
                *until = now + whole.wait(failure, now, health.retry_for).ok_or_else(|| give_up(whole))?;
            }
        }
        health.warn(failure, outage.began);
        let is_isolated = failure.is_about_key || health.has_stored_since(Some(outage.began));
        let (attempts, cause) = (outage.attempts, failure.cause.clone());
        queue.outage =
            Some(KeyOutage { outage, kind: failure.kind, cause, failed_at: now, retry_at, is_isolated });
        Ok(attempts)
    }

    /// When keys that are held have filled the memory while others are delivered, the oldest records of the
    /// largest become dead letters. Without such deliveries nobody is helped by that, and all are held.
    pub(super) async fn make_room_for_healthy_keys(&mut self) -> anyhow::Result<()> {
        if !self.is_full() || self.load.down_keys == 0 || self.health.stored_at <= self.health.evicted_at {
            return Ok(());
        }
        let is_in_the_way = |outage: &&KeyOutage| {
            outage.kind == ErrorKind::Config
                && outage.is_isolated
                && self.health.has_stored_since(Some(outage.outage.began))
        };
        let mut held: Vec<(usize, Arc<str>, Reason)> = Vec::new();
        for (key, queue) in self.keys.iter().filter(|(_, queue)| queue.doubt.is_none()) {
            if let Some(outage) = queue.outage.as_ref().filter(is_in_the_way) {
                held.push((
                    queue.bytes(),
                    Arc::clone(key),
                    Reason::new("held_too_long", outage.cause.as_str()),
                ));
            }
        }
        if held.iter().map(|(bytes, ..)| bytes).sum::<usize>() < EVICTED_BYTES {
            return Ok(());
        }
        held.sort_by_key(|(bytes, ..)| std::cmp::Reverse(*bytes));
        self.health.evicted_at = Some(Instant::now());
        let (mut evicted, mut bytes) = (Vec::new(), 0);
        for (_, key, reason) in held {
            while let Some(queue) =
                self.keys.get_mut(&key).filter(|queue| bytes < EVICTED_BYTES && !queue.is_empty())
            {
                let request = queue.pop(EVICTED_BYTES - bytes, usize::MAX);
                bytes += request.bytes();
                for &record in &request.records {
                    self.rejections.add(&self.pending, record, &reason, request.possibly_stored);
                }
                evicted.extend(request.records);
            }
            self.reschedule(&key);
        }
        self.rejections.write().await?;
        self.pending.settle(&evicted);
        self.pending.narrow_batches_of(&evicted);
        Ok(())
    }
}
