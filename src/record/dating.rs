//! Finds the one line whose date is far from those around it, such as 2099 or 1970.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Timestamp;

/// A line further than this from the one before it is compared with the one after it.
const MAX_STEP: Duration = Duration::from_secs(60);
/// The start of 2000. A clock that shows less has not been set.
const UNSET_BEFORE_MICROS: i64 = 946_684_800_000_000;
/// A log that is further ahead than this has nothing to do with this machine's clock.
pub const MAX_ZONE_ERROR: Duration = Duration::from_secs(24 * 3600);
/// A line that is older than this when it arrives is part of a backlog.
pub const MAX_LIVE_AGE: Duration = Duration::from_secs(30);

/// Tracks the times of one stream's latest lines, to correct a single wrong date.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Dating {
    /// The time of the last line, as it was logged.
    last: Option<Timestamp>,
    /// The corrected time of the last line, if it was corrected.
    correction: Option<Timestamp>,
    /// When that line came, by this machine's clock.
    arrived_at: Timestamp,
    /// Whether the correction rests on that clock alone, as the stream has had no other line.
    is_guess: bool,
}

fn is_far_after(later: Timestamp, earlier: Timestamp) -> bool {
    later.micros() - earlier.micros() > MAX_STEP.as_micros() as i64
}

impl Dating {
    /// The time of the last line, after any correction that is more than a guess.
    pub fn previous(&self) -> Option<Timestamp> {
        self.correction.or(self.last).filter(|_| !self.is_guess)
    }

    /// Whether [`Self::date`] should be given the next time. If two lines agree, the clock has really moved.
    #[inline]
    pub fn is_jump(&self, time: Timestamp) -> bool {
        let is_far = |known: Timestamp| is_far_after(time, known) || is_far_after(known, time);
        self.last.is_none_or(is_far) && self.correction.is_none_or(is_far)
    }

    /// Takes a line's time, and the next different time in the stream if that is known. Returns the time that stands in
    /// for a wrong one.
    #[inline]
    pub fn date(&mut self, time: Timestamp, next: Option<Timestamp>, now: Timestamp) -> Option<Timestamp> {
        // Lines without a time of their own repeat that of the line before.
        if self.last != Some(time) {
            let correction = self
                .present_instead_of(time, now)
                .or_else(|| self.is_jump(time).then(|| self.correction_of(time, next, now)).flatten());
            self.is_guess = correction.is_some() && next.is_none() && self.previous().is_none();
            self.correction = correction;
            (self.last, self.arrived_at) = (Some(time), now);
        }
        self.correction
    }

    /// The clock of a live stream does not leap more than a day into the future, however many lines agree.
    #[inline]
    fn present_instead_of(&self, time: Timestamp, now: Timestamp) -> Option<Timestamp> {
        if time.since(now) <= MAX_ZONE_ERROR {
            return None;
        }
        let previous = self.previous()?;
        let was_live =
            self.arrived_at.since(previous) <= MAX_LIVE_AGE && previous.since(now) <= MAX_ZONE_ERROR;
        (was_live && time.since(previous) > MAX_ZONE_ERROR).then(|| now.plus(previous.since(self.arrived_at)))
    }

    #[cold]
    fn correction_of(&self, time: Timestamp, next: Option<Timestamp>, now: Timestamp) -> Option<Timestamp> {
        let is_unset = |time: Timestamp| time.micros() < UNSET_BEFORE_MICROS;
        match (self.previous(), next) {
            // Time starts over, as when logs are joined end to end.
            (Some(previous), Some(next)) if is_far_after(previous, next) && !is_unset(next) => None,
            (Some(previous), Some(next)) if is_unset(next) => {
                (is_far_after(time, previous.max(now)) && !is_unset(time)).then_some(previous)
            }
            (Some(previous), Some(next)) => {
                (is_far_after(time, next) || is_far_after(previous, time)).then_some(previous)
            }
            (None, Some(next)) if is_unset(time) != is_unset(next) => is_unset(time).then_some(next),
            (None, Some(next)) => is_far_after(time, next).then_some(next),
            (Some(previous), None) => {
                // The stream's clock may be ahead of this machine's all along.
                let present = now.plus(previous.since(self.arrived_at));
                let is_live = self.arrived_at.since(previous) <= MAX_LIVE_AGE;
                let is_ahead = is_far_after(time, present) && previous.since(now) <= MAX_ZONE_ERROR;
                let is_wrong = is_ahead || is_far_after(previous, time);
                is_wrong.then_some(if is_live { present } else { previous })
            }
            (None, None) => {
                let lead = self.last.map_or(Duration::ZERO, |last| last.since(self.arrived_at));
                let is_as_before = time.since(now).abs_diff(lead) <= MAX_STEP;
                (is_far_after(time, now) && !is_as_before).then_some(now)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: i64 = 1_767_225_600;
    const HOUR: i64 = 3600;
    const YEAR_2099: i64 = 73 * 365 * 24 * HOUR;
    const YEAR_1970: i64 = -START;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_micros((START + second) * 1_000_000)
    }

    /// The times by which the lines of an old log are judged.
    fn dated<const N: usize>(seconds: [i64; N]) -> [i64; N] {
        let mut dating = Dating::default();
        std::array::from_fn(|index| {
            let next = seconds[index..].iter().find(|&&next| next != seconds[index]).map(|&next| at(next));
            let correction = dating.date(at(seconds[index]), next, at(100 * HOUR));
            correction.map_or(seconds[index], |time| time.micros() / 1_000_000 - START)
        })
    }

    #[test]
    fn one_wrong_date_gives_way_to_its_neighbours() {
        for wrong in [YEAR_2099, HOUR, YEAR_1970] {
            assert_eq!(dated([1, 2, wrong, wrong, 3]), [1, 2, 2, 2, 3]);
            assert_eq!(dated([wrong, 1, 2]), [1, 1, 2]);
            assert_eq!(dated([1, wrong, 2]), [1, 1, 2]);
        }
        assert_eq!([dated([1, YEAR_2099]), dated([1, YEAR_1970])], [[1, 1]; 2]);
        assert_eq!(dated([1, HOUR, YEAR_1970, HOUR + 1]), [1, HOUR, HOUR, HOUR + 1]);
    }

    #[test]
    fn silence_and_joined_logs_are_left_alone() {
        for seconds in [[1, HOUR, 2 * HOUR, 3 * HOUR], [HOUR, 2 * HOUR, 1, 2], [1, 2, HOUR, HOUR + 1]] {
            assert_eq!(dated(seconds), seconds);
        }
    }

    #[test]
    fn a_live_line_is_compared_with_the_clock_that_its_stream_has_had() {
        let mut dating = Dating::default();
        let lines = [
            (0, 0),
            (600 + HOUR, 600),
            (601, 601),
            (700 + HOUR, 700),
            (701 + HOUR, 701),
            (3 * HOUR, 2 * HOUR),
        ];
        let corrections = lines.map(|(time, now)| dating.date(at(time), None, at(now)));
        assert_eq!(corrections, [None, Some(at(600)), None, Some(at(700)), None, None]);
    }
}
