//! Acts on the outcome of an attempt: settles its records, or has them retried, split or rejected.

use std::sync::Arc;
use std::time::Instant;

use super::attempt::{Attempt, Finished, Purpose, Sent};
use super::refusals::UnprovenRefusal;
use super::request::{RecordRef, Request};
use super::scheduler::Scheduler;
use crate::delivery::{Destination, ErrorKind, Failure, Outcome, Reason, Refusal};
use crate::wording;

/// Throttled attempts in a row after which a request is taken to be above the burst limit.
const THROTTLED_BEFORE_SPLIT: u32 = 3;
const MIN_REQUEST_BYTES: usize = 16 << 10;

impl<D: Destination> Scheduler<D> {
    pub(super) async fn finish(&mut self, finished: Finished) -> anyhow::Result<()> {
        let Finished { attempt, outcome, sent } = finished;
        let (key, records) = (Arc::clone(&attempt.key), attempt.request.records.clone());
        self.latency.note_finished(attempt.started);
        let Some(queue) = self.keys.get_mut(&key) else { return Ok(()) };
        queue.note_finished(attempt.started);
        match (attempt.purpose, outcome) {
            (Purpose::Empty, outcome) | (_, outcome @ None) => {
                if let Some(unproven_refusal) = &mut queue.unproven_refusal {
                    unproven_refusal.note_empty_request(outcome.as_ref());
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
                if !failure.kind.blames_records() {
                    if let Some(unproven_refusal) = &mut queue.unproven_refusal {
                        unproven_refusal.note_unanswered_sample();
                    }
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
        }
        self.announce_recovery();
        Ok(())
    }

    async fn settle(&mut self, attempt: Attempt, refusals: Vec<Refusal>, sent: Sent) -> anyhow::Result<()> {
        let Attempt { key, mut request, started, .. } = attempt;
        self.counters.add_bytes(sent.bytes);
        // Growing back slowly costs one refused request in about twenty if the limit is still there.
        self.request_bytes = (self.request_bytes + self.request_bytes / 32).min(self.limits.bytes);
        let whole_bytes = |record: RecordRef| self.pending.batch_of(record).item(record.item).record_bytes;
        let max_bytes = self.destination.max_record_bytes();
        if sent.has_cut_record && self.cut_warning.is_due() {
            let limit = wording::bytes(max_bytes as u64);
            tracing::warn!(
                "{} takes records of up to {limit}, so a longer one is cut to fit",
                self.health.title
            );
        }
        // If the response lowered the size limit, the records over it are cut and sent again.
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
        self.note_success(key, started);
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
        } else if failure.kind.blames_records() && is_alone {
            match &mut queue.unproven_refusal {
                Some(unproven_refusal) => unproven_refusal.note_refusal(request.records[0], failure),
                None => queue.unproven_refusal = Some(UnprovenRefusal::new(request.records[0], failure)),
            }
        }
        queue.push_retry(request);
        Ok(())
    }

    /// Makes dead letters of a request that is refused for good.
    async fn reject(&mut self, key: &Arc<str>, request: Request, failure: &Failure) -> anyhow::Result<()> {
        let kind = if failure.kind == ErrorKind::TooLarge { "too_large" } else { "refused" };
        self.rejections.add_all(&self.pending, &request, &Reason::new(kind, failure.cause.as_str()));
        self.rejections.write().await?;
        self.pending.settle(&request.records);
        if let Some(queue) = self.keys.get_mut(key) {
            queue.outage = None;
            if queue.has_proof_against(&request) {
                queue.unproven_refusal = None;
            }
        }
        Ok(())
    }

    pub(super) async fn reject_unproven(&mut self, key: &Arc<str>) -> anyhow::Result<()> {
        let Some(queue) = self.keys.get_mut(key) else { return Ok(()) };
        let Some(failure) =
            queue.unproven_refusal.as_ref().map(|unproven_refusal| unproven_refusal.failure.clone())
        else {
            return Ok(());
        };
        let request = queue.pop(0, 1);
        self.health.unproven_rejections += 1;
        self.reject(key, request, &failure).await
    }

    /// Treats the refusals of a key as a fault of the setup, until the next attempt.
    pub(super) fn hold_refused(&mut self, key: &Arc<str>) -> anyhow::Result<()> {
        let Some(queue) = self.keys.get(key) else { return Ok(()) };
        let Some(unproven_refusal) = &queue.unproven_refusal else { return Ok(()) };
        let failure = Failure {
            is_about_key: self
                .health
                .has_stored_since(queue.first_retry().and_then(|request| request.refused_at)),
            ..Failure::new(
                ErrorKind::Config,
                format!("it refuses every record: {}", unproven_refusal.failure.cause),
            )
        };
        self.back_off(key, &failure, Instant::now()).map(drop)
    }
}
