//! Whether a key or the whole destination is failing, and how long to wait for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::anyhow;

use super::key_queue::KeyOutage;
use super::scheduler::Scheduler;
use crate::delivery::{Destination, ErrorKind, Failure, Outage};
use crate::warnings::WarningLimiter;
use crate::wording;

/// Limit: Ordering keys that may fail in a row before the whole destination counts as down. Only one attempt is then
/// made at a time, until one succeeds.
const FAILING_KEYS_FOR_OUTAGE: usize = 8;
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

/// What the attempts of all keys have shown of the destination.
pub struct Health {
    /// The sink's name and the destination's, for warnings.
    pub title: String,
    retry_for: Option<Duration>,
    /// The start and the key of the latest attempt that the destination has taken.
    pub last_success: Option<(Instant, Arc<str>)>,
    /// This count and the next are reset by each success.
    newly_failing_keys: usize,
    pub unproven_rejections: usize,
    pause: Option<Pause>,
    warning: WarningLimiter,
    /// The start of the outage that was logged, so that its end is logged too.
    warned_of: Option<Instant>,
}

/// The backoff of all keys together, while the destination as a whole is down.
struct Pause {
    outage: Outage,
    until: Instant,
}

impl Health {
    pub fn new(title: String, retry_for: Option<Duration>) -> Self {
        Self {
            title,
            retry_for,
            last_success: None,
            newly_failing_keys: 0,
            unproven_rejections: 0,
            pause: None,
            warning: WarningLimiter::every(WARNING_INTERVAL),
            warned_of: None,
        }
    }

    fn stored_at(&self) -> Option<Instant> {
        self.last_success.as_ref().map(|(started, _)| *started)
    }

    pub fn has_stored_since(&self, moment: Option<Instant>) -> bool {
        moment.is_some() && self.stored_at() > moment
    }

    pub fn paused_until(&self) -> Option<Instant> {
        self.pause.as_ref().map(|pause| pause.until)
    }

    fn warn(&mut self, failure: &Failure, began: Instant) {
        // A finite run is about to fail with the same message.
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
    /// Notes that the destination has taken an attempt of this key.
    pub(super) fn note_success(&mut self, key: &Arc<str>, started: Instant) {
        if self.health.stored_at() < Some(started) {
            self.health.last_success = Some((started, Arc::clone(key)));
        }
        self.health.newly_failing_keys = 0;
        self.health.unproven_rejections = 0;
        if let Some(queue) = self.keys.get_mut(key) {
            queue.note_success(started);
        }
        if self.health.pause.take().is_some() {
            self.retry_all_now();
        }
    }

    pub(super) fn announce_recovery(&mut self) {
        let is_healthy = self.load.failing_keys == 0 && self.health.newly_failing_keys == 0;
        if let Some(began) = self.health.warned_of.take_if(|_| is_healthy) {
            tracing::info!(
                "{} takes records again, after {}",
                self.health.title,
                wording::duration(began.elapsed())
            );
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

    /// Schedules the key's next retry, and returns the number of its attempts that have failed in a row.
    pub(super) fn back_off(
        &mut self,
        key: &Arc<str>,
        failure: &Failure,
        started: Instant,
    ) -> anyhow::Result<u32> {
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
        if others_go_on {
            outage.note_progress(now);
        }
        let wait = outage.wait(failure, now, health.retry_for);
        let retry_at = now + wait.ok_or_else(|| give_up(&outage))?;
        if health.newly_failing_keys >= FAILING_KEYS_FOR_OUTAGE && !failure.is_about_key {
            let Pause { outage: whole, until } =
                health.pause.get_or_insert(Pause { outage: Outage::since(started), until: started });
            if *until <= started {
                *until = now + whole.wait(failure, now, health.retry_for).ok_or_else(|| give_up(whole))?;
            }
        }
        health.warn(failure, outage.began);
        let is_isolated = failure.is_about_key || health.has_stored_since(Some(outage.began));
        let attempts = outage.attempts;
        let failure = failure.clone();
        queue.outage = Some(KeyOutage { outage, failure, failed_at: now, retry_at, is_isolated });
        Ok(attempts)
    }
}
