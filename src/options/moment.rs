use std::str::FromStr;

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use serde::{Deserialize, Deserializer};

use super::Period;
use super::quantities::parsed;
use crate::record::Timestamp;

/// A time zone: `Europe/Berlin`, `+05:30`, `UTC` or `local`.
#[derive(Clone, Debug)]
pub struct Zone(pub TimeZone);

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

/// A time, or a span back from now.
#[derive(Clone, Copy, Debug)]
pub enum Moment {
    Exact(jiff::Timestamp),
    WithoutZone(DateTime),
    Ago(Period),
}

impl Moment {
    pub fn resolve(self, zone: Option<&Zone>) -> Timestamp {
        let exact = match self {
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
        // `20:45:10` would be read as a span, but means a time of an unknown day.
        // A span may have a minus, as for journalctl.
        let span = text.strip_prefix('-').unwrap_or(text);
        moment.or_else(|| span.parse().ok().filter(|_| !text.contains(':')).map(Self::Ago)).ok_or_else(|| {
            format!("`{text}` is not a time; write it like 2026-03-30T20:45:10Z, 2026-03-30, or 15m for a span back from now")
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
