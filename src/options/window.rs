//! A range of time that the user has given, and the span of the log that it is applied to.

use std::time::Duration;

use super::{Moment, Zone};
use crate::record::Timestamp;

const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug)]
pub struct Window {
    given: [Option<Moment>; 2],
    zone: Option<Zone>,
    /// Known from the log's first time on.
    limits: Option<[Timestamp; 2]>,
    covered: Option<[Timestamp; 2]>,
    has_any: bool,
}

impl Window {
    pub fn new(since: Option<Moment>, until: Option<Moment>, zone: Option<Zone>) -> Self {
        // A span counts back from the start of the run.
        let given = [since, until].map(|moment| moment.map(Moment::fixed));
        Self { given, zone, limits: None, covered: None, has_any: false }
    }

    /// Both ends are included. A time of day is on the date of `first`, or on the next if it is long past by then.
    fn limits(&mut self, first: Timestamp) -> [Timestamp; 2] {
        *self.limits.get_or_insert_with(|| {
            let resolve = |moment: Moment, earliest: Timestamp| {
                let time = moment.resolve_on(first, self.zone.as_ref());
                if moment.is_time_of_day() && time < earliest { time.plus(DAY) } else { time }
            };
            let since =
                self.given[0].map_or(Timestamp::default(), |since| resolve(since, first.minus(DAY / 2)));
            let until = self.given[1].map(|until| resolve(until, since.max(first).minus(DAY / 2)));
            [since, until.unwrap_or(Timestamp::from_micros(i64::MAX))]
        })
    }

    /// Whether `time` is in the range. `is_own` is false if the line had no timestamp, and `time` is when it was
    /// read.
    #[inline]
    pub fn admits(&mut self, time: Timestamp, is_own: bool) -> bool {
        if !is_own && self.limits.is_none() && self.given.iter().flatten().any(|it| it.is_time_of_day()) {
            return false;
        }
        let ([since, until], [first, last]) = (self.limits(time), self.covered.unwrap_or([time; 2]));
        if is_own {
            self.covered = Some([first.min(time), last.max(time)]);
        }
        let is_inside = (since..=until).contains(&time);
        self.has_any |= is_inside;
        is_inside
    }

    #[inline]
    pub fn known_limits(&self) -> [Timestamp; 2] {
        self.limits.unwrap_or([Timestamp::default(), Timestamp::from_micros(i64::MAX)])
    }

    pub fn span(&self) -> Option<String> {
        self.covered.map(|[first, last]| format!("the log covers {first} to {last}"))
    }

    /// What the user should know once the log has been read.
    pub fn note(&self) -> Option<String> {
        let ([first, last], limits) = self.covered.zip(self.limits)?;
        let covers = self.span()?;
        let of_day = (0..2).find(|&end| self.given[end].is_some_and(Moment::is_time_of_day));
        let date = |time| Zone::date_of(time, self.zone.as_ref());
        match of_day {
            _ if !self.has_any => Some(format!("nothing is in that range of time: {covers}")),
            Some(end) if date(first) != date(last) => Some(format!(
                "{covers}, and the time of day was taken to be on {}; give a date for another",
                date(limits[end])
            )),
            _ => None,
        }
    }
}
