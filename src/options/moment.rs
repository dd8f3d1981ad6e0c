use std::str::FromStr;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{Offset, TimeZone};
use serde::{Deserialize, Deserializer};

use super::Period;
use super::quantities::parsed;
use crate::record::Timestamp;

/// A time zone: `Europe/Berlin`, `+05:30`, `UTC` or `local`.
#[derive(Clone, Debug)]
pub struct Zone(pub TimeZone);

impl Zone {
    pub fn date_of(time: Timestamp, zone: Option<&Self>) -> Date {
        zone.map_or(&TimeZone::UTC, |Self(zone)| zone).to_datetime(exact(time)).date()
    }
}

fn exact(time: Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::from_microsecond(time.micros()).unwrap_or(jiff::Timestamp::MAX)
}

impl FromStr for Zone {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let offset = || {
            let time: jiff::Timestamp = format!("1970-01-02T00:00{text}").parse().ok()?;
            Offset::from_seconds(86_400 - time.as_second() as i32).ok().map(TimeZone::fixed)
        };
        let zone = if text == "local" {
            TimeZone::try_system().ok()
        } else {
            TimeZone::get(text).ok().or_else(offset)
        };
        zone.map(Self).ok_or_else(|| {
            format!("`{text}` is not a known time zone; write it like Europe/Berlin, +05:30 or local")
        })
    }
}

/// A time, a time of day, or a span back from now.
#[derive(Clone, Copy, Debug)]
pub enum Moment {
    Exact(jiff::Timestamp),
    WithoutZone(DateTime),
    TimeOfDay(Time),
    Ago(Period),
}

impl Moment {
    pub fn is_time_of_day(self) -> bool {
        matches!(self, Self::TimeOfDay(_))
    }

    /// Turns a span back from now into an absolute time.
    pub fn fixed(self) -> Self {
        if let Self::Ago(_) = self { Self::Exact(exact(self.resolve(None))) } else { self }
    }

    /// The absolute time, taking a time of day to be today's.
    pub fn resolve(self, zone: Option<&Zone>) -> Timestamp {
        self.resolve_on(Timestamp::now(), zone)
    }

    /// The absolute time, taking a time of day to be on the date of `day`.
    pub fn resolve_on(self, day: Timestamp, zone: Option<&Zone>) -> Timestamp {
        let exact = match self {
            Self::TimeOfDay(time) => {
                return Self::WithoutZone(Zone::date_of(day, zone).to_datetime(time)).resolve(zone);
            }
            Self::Exact(time) => time,
            Self::WithoutZone(time) => zone
                .map_or(&TimeZone::UTC, |Zone(zone)| zone)
                .to_timestamp(time)
                .unwrap_or(jiff::Timestamp::MAX),
            Self::Ago(Period(span)) => return Timestamp::now().minus(span),
        };
        Timestamp::from_micros(exact.as_microsecond())
    }
}

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let moment = text.parse().map(Self::Exact).or_else(|_| text.parse().map(Self::WithoutZone)).ok();
        let is_clock =
            text.contains(':') && text.bytes().all(|byte| byte.is_ascii_digit() || b":.".contains(&byte));
        let moment = moment.or_else(|| text.parse().ok().filter(|_| is_clock).map(Self::TimeOfDay));
        // A span may have a minus, as for journalctl.
        let span = text.strip_prefix('-').unwrap_or(text);
        moment.or_else(|| span.parse().ok().filter(|_| !text.contains(':')).map(Self::Ago)).ok_or_else(|| {
            format!("`{text}` is not a time; write it like 2026-03-30T20:45:10Z, 2026-03-30, 20:45:10, or 15m for a span back from now")
        })
    }
}

impl<'de> Deserialize<'de> for Zone {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parsed(deserializer)
    }
}

impl<'de> Deserialize<'de> for Moment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parsed(deserializer)
    }
}
