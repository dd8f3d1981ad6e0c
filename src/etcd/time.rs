//! The times that etcd and its wrappers write.

use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::record::digits::{Layout, digit_pairs, first_six};
use crate::record::{Clock, Timestamp};

/// Supplies what a written time may leave out: the zone and the year.
#[derive(Clone, Debug, Default)]
pub struct Calendar {
    /// The zone of times that name none. Absent for UTC.
    pub zone: Option<TimeZone>,
    /// Stands in for the clock in tests.
    pub now: Option<Timestamp>,
}

/// A date and time as written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Written {
    /// Since 1970, as if the zone were UTC.
    micros: i64,
    offset_seconds: Option<i32>,
    has_fraction: bool,
}

impl Written {
    /// Reads `2021-06-15T10:00:00.123+0800` and its relatives off the start of `text`: a space for
    /// the `T`, slashes in the date, any fraction after a dot or a comma, any or no zone.
    #[inline]
    pub fn split(text: &str) -> Option<(Self, &str)> {
        let (date, rest) = text.as_bytes().split_first_chunk::<11>()?;
        if !matches!((date[4], date[7], date[10]), (b'-', b'-', b'T' | b' ') | (b'/', b'/', b' ')) {
            return None;
        }
        let year = pair(date, 0)? * 100 + pair(date, 2)?;
        let days = days_since_1970(year, pair(date, 5)?, pair(date, 8)?)?;
        let (time, has_fraction, rest) = split_time_of_day(rest)?;
        let (offset_seconds, rest) = split_offset(rest);
        let written = Self { micros: days * 86_400_000_000 + time, offset_seconds, has_fraction };
        Some((written, &text[text.len() - rest.len()..]))
    }

    /// This time in the zone that starts `text`, as in `… +05:30`.
    pub fn with_offset(self, text: &str) -> Self {
        Self { offset_seconds: split_offset(text.as_bytes()).0.or(self.offset_seconds), ..self }
    }

    pub fn has_zone(self) -> bool {
        self.offset_seconds.is_some()
    }

    /// In seconds east of UTC.
    pub fn utc_offset(self) -> Option<i32> {
        self.offset_seconds
    }

    /// The moment, if it was written this many seconds east of UTC.
    pub fn in_zone(self, utc_offset: i32) -> Timestamp {
        Timestamp::from_micros(self.micros - i64::from(utc_offset) * 1_000_000)
    }
}

/// The zone in which a line was written, if a wrapper has stamped it soon after at an `exact` time.
pub fn offset_between(written: Written, exact: Timestamp) -> Option<i32> {
    /// Every zone is a multiple of this from UTC, and within these.
    const STEP_SECONDS: i64 = 15 * 60;
    const ZONES: std::ops::RangeInclusive<i64> = -12 * 3600..=14 * 3600;
    /// A stalled disk can hold up the runtime that stamps the line.
    const DELAY_SECONDS: std::ops::RangeInclusive<i64> = -2..=120;
    let ahead = (written.micros - exact.micros()) / 1_000_000;
    let offset = (ahead + STEP_SECONDS / 2).div_euclid(STEP_SECONDS) * STEP_SECONDS;
    (ZONES.contains(&offset) && DELAY_SECONDS.contains(&(offset - ahead))).then_some(offset as i32)
}

impl Calendar {
    pub fn now(&self) -> Timestamp {
        self.now.unwrap_or_else(Timestamp::now)
    }

    /// In the hour that daylight saving repeats, the earlier of the two moments.
    #[inline]
    pub fn resolve(&self, written: Written) -> Timestamp {
        let in_zone = |zone: &TimeZone| {
            let civil = TimeZone::UTC.to_datetime(jiff::Timestamp::from_microsecond(written.micros).ok()?);
            Some(zone.to_timestamp(civil).ok()?.as_microsecond())
        };
        Timestamp::from_micros(match written.offset_seconds {
            Some(offset) => written.micros - i64::from(offset) * 1_000_000,
            None => self.zone.as_ref().and_then(in_zone).unwrap_or(written.micros),
        })
    }

    /// A line's own time.
    pub fn own(&self, written: Written) -> (Timestamp, Clock) {
        (self.resolve(written), if written.has_fraction { Clock::Own } else { Clock::OwnCoarse })
    }

    /// A JSON value: a written time, or a number since 1970, whose size tells its unit.
    #[inline]
    pub fn read_json(&self, value: &str) -> Option<Timestamp> {
        if let Some(time) = value.as_bytes().try_into().ok().and_then(read_usual) {
            return Some(time);
        }
        let text = super::json::string(value).unwrap_or(value);
        match Written::split(text) {
            Some((written, "")) => Some(self.resolve(written)),
            Some(_) => None,
            None => from_epoch(text),
        }
    }

    /// Like [`Self::read_json`], with the spellings of Splunk and Kibana too.
    #[inline]
    pub fn read_exported(&self, value: &str) -> Option<Timestamp> {
        self.read_json(value).or_else(|| {
            let text = super::json::first_text(value)?;
            if let Some((written, " UTC" | " GMT")) = Written::split(text) {
                return Some(written.in_zone(0));
            }
            let civil = jiff::civil::DateTime::strptime("%b %d, %Y @ %H:%M:%S%.f", text);
            self.read_json(&civil.map_or_else(|_| text.to_owned(), |civil| civil.to_string()))
        })
    }

    /// Reads syslog's `Dec 14 10:42:33` off the start of `text`. The time is absent when the month
    /// is in a language that is not known. The year is the latest that is not in the future.
    pub fn split_yearless<'a>(&self, text: &'a str) -> Option<(Option<Timestamp>, &'a str)> {
        let is_word = |word: &str| !word.contains(|c: char| c.is_ascii_punctuation() && c != '.');
        let (month, rest) =
            text.split_once(' ').filter(|(month, _)| (3..=12).contains(&month.len()) && is_word(month))?;
        let (day, rest) = rest.trim_start_matches(' ').split_once(' ').filter(|(day, _)| day.len() <= 2)?;
        let day: u32 = day.parse().ok()?;
        let (time, _, after) = split_time_of_day(rest.as_bytes())?;
        let moment = month_number(month).and_then(|month| self.in_latest_year(month, day, time));
        Some((moment, &rest[rest.len() - after.len()..]))
    }

    /// Like [`Self::split_yearless`], for klog's `0312 09:07:06.412007`.
    pub fn read_month_and_day(&self, text: &str) -> Option<Timestamp> {
        let (date, rest) = text.as_bytes().split_first_chunk::<5>()?;
        self.in_latest_year(pair(date, 0)?, pair(date, 2)?, split_time_of_day(rest)?.0)
    }

    fn in_latest_year(&self, month: u32, day: u32, micros_of_day: i64) -> Option<Timestamp> {
        let now = self.now();
        let this_year = year_of(now) as u32;
        // Eight years back always reach a 29 February.
        let candidates = (0..=8).filter_map(|back| days_since_1970(this_year - back, month, day));
        let written = |days| Written {
            micros: days * 86_400_000_000 + micros_of_day,
            offset_seconds: None,
            has_fraction: true,
        };
        // A day's grace, for a writer whose zone is ahead of the one assumed.
        candidates.map(|days| self.resolve(written(days))).find(|time| time.since(now).as_secs() < 86_400)
    }
}

/// `time` in whichever year puts it nearest to `anchor`.
pub fn in_year_near(time: Timestamp, anchor: Timestamp) -> Timestamp {
    let Ok(civil) = jiff::Timestamp::from_microsecond(time.micros()).map(|t| TimeZone::UTC.to_datetime(t))
    else {
        return time;
    };
    let in_year = |year| TimeZone::UTC.to_timestamp(civil.with().year(year).build().ok()?).ok();
    let years = year_of(anchor) - 1..=(year_of(anchor) + 1).min(year_of(time));
    let candidates = years.filter_map(in_year).map(|time| time.as_microsecond());
    candidates.min_by_key(|micros| micros.abs_diff(anchor.micros())).map_or(time, Timestamp::from_micros)
}

fn year_of(time: Timestamp) -> i16 {
    jiff::Timestamp::from_microsecond(time.micros())
        .map_or(1970, |time| TimeZone::UTC.to_datetime(time).year())
}

/// The spelling of nearly every line, `"2026-03-30T20:45:17.768699Z"`, checked and read eight bytes at a time.
#[inline]
fn read_usual(json: &[u8; 29]) -> Option<Timestamp> {
    let word = |at: usize| u64::from_le_bytes(*json[at..].first_chunk().unwrap_or(&[0; 8]));
    let date = digit_pairs(word(1), const { Layout::of(b"0000-00-") })?;
    let time = digit_pairs(word(9), const { Layout::of(b"00T00:00") })?;
    let seconds = digit_pairs(word(15), const { Layout::of(b"00:00.00") })?;
    let fraction = digit_pairs(word(21), const { Layout::of(b"000000Z\"") })?;
    let at = |pairs: u64, byte: u32| (pairs >> (8 * byte)) as u32 & 0xff;
    let (hour, minute, second) = (at(time, 3), at(time, 6), at(seconds, 3));
    if json[0] != b'"' || hour > 23 || minute > 59 || second > 59 {
        return None;
    }
    let days = days_since_1970(at(date, 0) * 100 + at(date, 2), at(date, 5), at(time, 0))?;
    let micros = first_six(fraction);
    Some(Timestamp::from_micros(
        (days * 86_400 + i64::from(hour * 3600 + minute * 60 + second)) * 1_000_000 + i64::from(micros),
    ))
}

fn from_epoch(number: &str) -> Option<Timestamp> {
    let micros = match number.parse::<f64>().ok()? {
        seconds @ 0.0..1e11 => seconds * 1e6,
        millis @ 1e11..1e14 => millis * 1e3,
        micros @ 1e14..1e17 => micros,
        nanos @ 1e17..1e20 => nanos / 1e3,
        _ => return None,
    };
    Some(Timestamp::from_micros(micros.round() as i64))
}

#[inline]
fn pair(bytes: &[u8], at: usize) -> Option<u32> {
    let (tens, ones) = (bytes[at].wrapping_sub(b'0'), bytes[at + 1].wrapping_sub(b'0'));
    (tens < 10 && ones < 10).then(|| u32::from(tens) * 10 + u32::from(ones))
}

#[inline(always)]
fn days_since_1970(year: u32, month: u32, day: u32) -> Option<i64> {
    let always_valid = (1..=12).contains(&month) && (1..=28).contains(&day);
    if year < 1970 || !always_valid && !is_date(year, month, day) {
        return None;
    }
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    Some(i64::from(year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 + day) - 719_469)
}

#[inline(never)]
fn is_date(year: u32, month: u32, day: u32) -> bool {
    Date::new(year as i16, month as i8, day as i8).is_ok()
}

#[inline]
fn split_time_of_day(bytes: &[u8]) -> Option<(i64, bool, &[u8])> {
    let (time, rest) = bytes.split_first_chunk::<8>()?;
    let (hour, minute, second) = (pair(time, 0)?, pair(time, 3)?, pair(time, 6)?);
    if time[2] != b':' || time[5] != b':' || hour > 23 || minute > 59 || second > 60 {
        return None;
    }
    let whole = i64::from(hour * 3600 + minute * 60 + second) * 1_000_000;
    let [b'.' | b',', b'0'..=b'9', ..] = rest else { return Some((whole, false, rest)) };
    let (mut micros, mut rest) = (0, &rest[1..]);
    // The eight bytes up to the sixth digit start with the last of the seconds and the dot.
    let word = bytes.get(7..).and_then(<[u8]>::first_chunk).map(|word| u64::from_le_bytes(*word));
    if let Some(pairs) = word.and_then(|word| digit_pairs(word, const { Layout::of(b"0.000000") })) {
        (micros, rest) = (i64::from(first_six(pairs >> 16)), &rest[6..]);
    } else {
        for place in [100_000, 10_000, 1000, 100, 10, 1] {
            let [digit @ b'0'..=b'9', after @ ..] = rest else { break };
            (micros, rest) = (micros + place * i64::from(digit - b'0'), after);
        }
    }
    while let [b'0'..=b'9', after @ ..] = rest {
        rest = after;
    }
    Some((whole + micros, true, rest))
}

#[inline]
fn split_offset(bytes: &[u8]) -> (Option<i32>, &[u8]) {
    let (sign, digits, rest) = match bytes {
        [b'Z', rest @ ..] => return (Some(0), rest),
        [sign @ (b'+' | b'-'), a, b, b':', c, d, rest @ ..]
        | [sign @ (b'+' | b'-'), a, b, c, d, rest @ ..] => (*sign, [*a, *b, *c, *d], rest),
        _ => return (None, bytes),
    };
    match (pair(&digits, 0), pair(&digits, 2)) {
        (Some(hours @ ..24), Some(minutes @ ..60)) => {
            let seconds = (hours * 3600 + minutes * 60) as i32;
            (Some(if sign == b'-' { -seconds } else { seconds }), rest)
        }
        _ => (None, bytes),
    }
}

/// journalctl writes the month in the reader's language.
fn month_number(name: &str) -> Option<u32> {
    const MONTHS: [&[&str]; 12] = [
        &["jan", "ene", "gen", "янв"],
        &["feb", "fév", "fev", "фев"],
        &["mar", "mär", "mrz", "mrt", "мар"],
        &["apr", "avr", "abr", "апр"],
        &["may", "mai", "mag", "mei", "maj", "ма"],
        &["jun", "juin", "giu", "июн"],
        &["jul", "juil", "lug", "июл"],
        &["aug", "aoû", "ago", "авг"],
        &["sep", "set", "сен"],
        &["oct", "okt", "ott", "out", "окт"],
        &["nov", "ноя"],
        &["dec", "dez", "déc", "dic", "дек"],
    ];
    if let Some(number) = name.strip_suffix(['月', '월']) {
        return number.parse().ok().filter(|number| *number <= 12);
    }
    let name = name.to_lowercase();
    let index = MONTHS.iter().position(|spellings| spellings.iter().any(|start| name.starts_with(start)))?;
    Some(index as u32 + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Timestamp {
        Timestamp::from_micros(text.parse::<jiff::Timestamp>().unwrap().as_microsecond())
    }

    #[test]
    fn reads_every_spelling_of_ts() {
        for (json, wanted) in [
            (r#""2021-06-15T10:00:00.123Z""#, "2021-06-15T10:00:00.123Z"),
            (r#""2021-06-15T10:00:25Z""#, "2021-06-15T10:00:25Z"),
            (r#""2021-06-15T18:00:00.05795+0800""#, "2021-06-15T10:00:00.05795Z"),
            (r#""2024-02-29T06:30:00.123456789-03:30""#, "2024-02-29T10:00:00.123456Z"),
            ("1623751200.1234567", "2021-06-15T10:00:00.123457Z"),
            ("1623751200123", "2021-06-15T10:00:00.123Z"),
        ] {
            assert_eq!(Calendar::default().read_json(json), Some(at(wanted)), "{json}");
        }
        for json in [r#""2023-02-29T00:00:00Z""#, r#""2021-06-15T24:00:00Z""#, r#""yesterday""#, "-1", "null"]
        {
            assert_eq!(Calendar::default().read_json(json), None, "{json}");
        }
    }

    #[test]
    fn the_quick_reader_agrees_with_the_general_one() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..50_000 {
            let mut json = format!("\"{}\"", Timestamp::from_micros(random.i64(0..1 << 57))).into_bytes();
            let is_damaged = round % 2 == 0;
            if is_damaged {
                json[random.usize(..29)] = random.u8(..128);
            }
            let quick = read_usual(json.as_slice().try_into().unwrap());
            let text = crate::etcd::json::string(str::from_utf8(&json).unwrap());
            let general = text.and_then(Written::split).filter(|(_, rest)| rest.is_empty());
            let general = general.map(|(written, _)| Calendar::default().resolve(written));
            assert!(quick == general || quick.is_none() && is_damaged, "{text:?}");
        }
    }

    #[test]
    fn local_times_follow_daylight_saving() {
        let calendar =
            Calendar { zone: Some(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()), now: None };
        for (local, wanted) in [
            ("2024-01-10 12:00:00", "2024-01-10T11:00:00Z"),
            ("2024-07-10 12:00:00", "2024-07-10T10:00:00Z"),
            ("2024-03-31 02:30:00", "2024-03-31T01:30:00Z"),
            ("2024-10-27 02:30:00", "2024-10-27T00:30:00Z"),
            ("2024-07-10T12:00:00Z", "2024-07-10T12:00:00Z"),
        ] {
            assert_eq!(calendar.resolve(Written::split(local).unwrap().0), at(wanted), "{local}");
        }
    }

    #[test]
    fn a_missing_year_is_never_in_the_future() {
        for (now, line, wanted) in [
            ("2027-01-02T00:00:00Z", "Dec 14 10:42:33", "2026-12-14T10:42:33Z"),
            ("2027-03-05T00:00:00Z", "Dec 14 10:42:33", "2026-12-14T10:42:33Z"),
            ("2027-03-05T00:00:00Z", "Feb 29 10:42:33", "2024-02-29T10:42:33Z"),
            ("2027-03-05T00:00:00Z", "mär  4 10:42:33.5", "2027-03-04T10:42:33.5Z"),
            ("2026-12-31T23:00:00Z", "Jan  1 03:00:00", "2026-01-01T03:00:00Z"),
        ] {
            let calendar = Calendar { zone: None, now: Some(at(now)) };
            assert_eq!(calendar.split_yearless(line), Some((Some(at(wanted)), "")), "{line} in {now}");
        }
    }
}
