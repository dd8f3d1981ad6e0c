//! When to try again, and when to give up.

use std::time::{Duration, Instant};

use super::{Failure, Trouble};

const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const LONGEST_SETUP_WAIT: Duration = Duration::from_secs(30);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(120);
/// Nobody mends a password while a command runs, but a gateway's 404 can pass in a moment.
const SETUP_PATIENCE: Duration = Duration::from_secs(2);

/// An unbroken run of failed attempts.
pub struct Outage {
    pub began: Instant,
    pub attempts: u32,
    /// Since when the failures have all been [`Trouble::Setup`].
    setup_began: Option<Instant>,
}

impl Outage {
    pub fn since(began: Instant) -> Self {
        Self { began, attempts: 0, setup_began: None }
    }

    /// The wait after one more failure, or `None` to give up. Without `retry_for` it never does.
    pub fn wait(&mut self, failure: &Failure, now: Instant, retry_for: Option<Duration>) -> Option<Duration> {
        let setup = failure.trouble == Trouble::Setup;
        self.setup_began = setup.then(|| self.setup_began.unwrap_or(now));
        let longest = if setup { LONGEST_SETUP_WAIT } else { LONGEST_WAIT };
        let mut wait = (FIRST_WAIT * (1 << self.attempts.min(10))).min(longest);
        self.attempts = self.attempts.saturating_add(1);
        // Jitter keeps the shippers of a fleet from coming back in step.
        wait = wait.mul_f64(0.5 + fastrand::f64() / 2.0);
        if let Some(retry_for) = retry_for {
            let deadline = self.began + retry_for;
            let deadline = self.setup_began.map_or(deadline, |began| deadline.min(began + SETUP_PATIENCE));
            wait = wait.min(deadline.checked_duration_since(now).filter(|left| !left.is_zero())?);
        }
        let asked = failure.retry_after.unwrap_or_default().min(LONGEST_RETRY_AFTER);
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
        let waits = waits(&Failure::new(Trouble::Passing, ""), None);
        assert_eq!(waits.len(), 1000);
        assert!(waits[0] <= FIRST_WAIT);
        assert!(waits[10..].iter().all(|wait| (LONGEST_WAIT / 2..=LONGEST_WAIT).contains(wait)));
        assert!(waits[10..].iter().any(|wait| *wait != waits[10]));
    }

    #[test]
    fn a_finite_run_makes_its_last_attempt_at_the_deadline() {
        let retry_for = Duration::from_secs(30);
        let total = |trouble| waits(&Failure::new(trouble, ""), Some(retry_for)).iter().sum::<Duration>();
        assert_eq!([Trouble::Passing, Trouble::Setup].map(total), [retry_for, SETUP_PATIENCE]);
    }

    #[test]
    fn retry_after_is_obeyed_up_to_a_cap() {
        let failure = Failure { retry_after: Some(Duration::MAX), ..Failure::new(Trouble::Throttled, "") };
        let waits = waits(&failure, Some(Duration::from_secs(1)));
        assert_eq!(waits.len(), 1);
        assert!((LONGEST_RETRY_AFTER..=LONGEST_RETRY_AFTER.mul_f64(1.1)).contains(&waits[0]));
    }
}
