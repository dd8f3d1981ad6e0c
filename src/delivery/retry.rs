//! When to try again, and when to give up.

use std::time::{Duration, Instant};

use super::{ErrorKind, Failure};
use crate::options::Period;

/// The first wait after a failure. It doubles with each further one.
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// Limit: Wait between retries after a transient failure or a rate limit. The wait doubles from 250 ms up to this,
/// with jitter.
const MAX_WAIT: Duration = Duration::from_secs(10);
/// Limit: Wait between retries while a destination's setup is wrong, as with bad credentials. The records are held
/// meanwhile.
const MAX_CONFIG_WAIT: Duration = Duration::from_secs(30);
/// Limit: Longest `Retry-After` that is obeyed, even past `retry_for`. A longer one is shortened to this.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(120);
/// Limit: Time for which a finite run retries a wrong setup without any delivery. The run then fails.
///
/// Nobody fixes a password while a command runs, but a gateway's 404 can pass in a moment.
const CONFIG_RETRY_FOR: Duration = Duration::from_secs(2);

pub fn default_retry_for() -> Period {
    Period(Duration::from_secs(30))
}

/// An unbroken run of failed attempts.
pub struct Outage {
    pub began: Instant,
    pub attempts: u32,
    /// The instant from which a finite run's `retry_for` is counted.
    progress_at: Instant,
    /// Since when the failures have all been [`ErrorKind::Config`].
    config_began: Option<Instant>,
}

impl Outage {
    pub fn since(began: Instant) -> Self {
        Self { began, attempts: 0, progress_at: began, config_began: None }
    }

    /// Restarts a finite run's `retry_for`.
    pub fn note_progress(&mut self, now: Instant) {
        self.progress_at = now;
        self.config_began = None;
    }

    /// The wait after one more failure, or `None` to give up. Without `retry_for` it never does.
    pub fn wait(&mut self, failure: &Failure, now: Instant, retry_for: Option<Duration>) -> Option<Duration> {
        let is_config = failure.kind == ErrorKind::Config;
        self.config_began = is_config.then(|| self.config_began.unwrap_or(now));
        let longest = if is_config { MAX_CONFIG_WAIT } else { MAX_WAIT };
        let mut wait = (FIRST_WAIT * (1 << self.attempts.min(10))).min(longest);
        self.attempts = self.attempts.saturating_add(1);
        // Jitter keeps the shippers of a fleet from coming back in step.
        wait = wait.mul_f64(0.5 + fastrand::f64() / 2.0);
        if let Some(retry_for) = retry_for {
            let deadline = self.progress_at + retry_for;
            let deadline = self.config_began.map_or(deadline, |began| deadline.min(began + CONFIG_RETRY_FOR));
            wait = wait.min(deadline.checked_duration_since(now).filter(|left| !left.is_zero())?);
        }
        let asked = failure.retry_after.unwrap_or_default().min(MAX_RETRY_AFTER);
        Some(wait.max(asked.mul_f64(1.0 + fastrand::f64() / 10.0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The waits of an outage in which attempts take no time, up to a thousand.
    fn waits(failure: &Failure, retry_for: Option<Duration>) -> Vec<Duration> {
        let mut now = Instant::now();
        let mut outage = Outage::since(now);
        let next = || outage.wait(failure, now, retry_for).inspect(|wait| now += *wait);
        std::iter::from_fn(next).take(1000).collect()
    }

    #[test]
    fn a_follower_backs_off_to_a_jittered_cap_and_never_gives_up() {
        let waits = waits(&Failure::new(ErrorKind::Transient, ""), None);
        assert_eq!(waits.len(), 1000);
        assert!(waits[0] <= FIRST_WAIT);
        assert!(waits[10..].iter().all(|wait| (MAX_WAIT / 2..=MAX_WAIT).contains(wait)));
        assert!(waits[10..].iter().any(|wait| *wait != waits[10]));
    }

    #[test]
    fn a_finite_run_makes_its_last_attempt_at_the_deadline() {
        let retry_for = Duration::from_secs(30);
        let total = |kind| waits(&Failure::new(kind, ""), Some(retry_for)).iter().sum::<Duration>();
        assert_eq!([ErrorKind::Transient, ErrorKind::Config].map(total), [retry_for, CONFIG_RETRY_FOR]);
    }

    #[test]
    fn retry_after_is_obeyed_up_to_a_cap() {
        let failure = Failure { retry_after: Some(Duration::MAX), ..Failure::new(ErrorKind::Throttled, "") };
        let waits = waits(&failure, Some(Duration::from_secs(1)));
        assert_eq!(waits.len(), 1);
        assert!((MAX_RETRY_AFTER..=MAX_RETRY_AFTER.mul_f64(1.1)).contains(&waits[0]));
    }
}
