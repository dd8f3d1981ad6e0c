//! How far to work ahead of a destination's answers.
//!
//! One that answers at once gains nothing from overlapping requests or from records that wait for their turn,
//! and both take memory.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// A destination is slow if all of its recent responses took at least this long.
const SLOW_ANSWER: Duration = Duration::from_millis(20);
const ANSWERS_REMEMBERED: usize = 8;
/// How long to wait for a fast destination's response before working ahead of it.
const OVERDUE_AFTER: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Latency {
    answer_times: VecDeque<Duration>,
    /// The start of each attempt in flight, oldest first.
    in_flight: Vec<Instant>,
}

impl Latency {
    pub fn note_started(&mut self, started: Instant) {
        self.in_flight.push(started);
    }

    pub fn note_finished(&mut self, started: Instant) {
        if let Some(position) = self.in_flight.iter().position(|other| *other == started) {
            self.in_flight.remove(position);
        }
        self.answer_times.truncate(ANSWERS_REMEMBERED - 1);
        self.answer_times.push_front(started.elapsed());
    }

    fn is_slow(&self) -> bool {
        self.answer_times.iter().min().is_some_and(|fastest| *fastest >= SLOW_ANSWER)
    }

    /// Whether the destination is not slow, and no answer is overdue.
    pub fn answers_promptly(&self) -> bool {
        !self.is_slow() && self.in_flight.first().is_none_or(|oldest| oldest.elapsed() < OVERDUE_AFTER)
    }

    /// The least time between the starts of one key's overlapping requests.
    pub fn overlap_after(&self) -> Duration {
        if self.is_slow() { SLOW_ANSWER } else { OVERDUE_AFTER }
    }

    /// When the oldest request in flight becomes overdue. `None` if there is none, or responses are not prompt.
    pub fn prompt_until(&self) -> Option<Instant> {
        self.in_flight.first().filter(|_| self.answers_promptly()).map(|oldest| *oldest + OVERDUE_AFTER)
    }
}
