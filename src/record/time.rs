use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::digits::{self, ZEROS};

const MICROS_PER_DAY: i64 = 86_400_000_000;
/// 9999-12-30, the last day that every RFC 3339 reader accepts in any zone.
const LATEST: i64 = 253_402_128_000_000_000;

/// A moment in UTC from 1970 to 9999, to the microsecond, which is the finest that etcd logs.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The moment this long after the Unix epoch, clamped to the supported years.
    pub fn from_micros(micros: i64) -> Self {
        Self(micros.clamp(0, LATEST))
    }

    /// Microseconds since the Unix epoch.
    pub fn micros(self) -> i64 {
        self.0
    }

    pub(crate) fn now() -> Self {
        Self(0).plus(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
    }

    pub(crate) fn plus(self, span: Duration) -> Self {
        Self::from_micros(self.0 + whole_micros(span))
    }

    pub(crate) fn minus(self, span: Duration) -> Self {
        Self::from_micros(self.0 - whole_micros(span))
    }

    /// Zero if `earlier` is in fact later.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_micros((self.0 - earlier.0).max(0) as u64)
    }

    /// Always six fraction digits, so that the text sorts as the times do.
    pub(crate) fn rfc3339(self) -> [u8; 27] {
        let mut text = [0; 27];
        LastDate::default().write_rfc3339(self, &mut text);
        text
    }
}

/// Writes times, and works out a date only when it differs from the one before.
pub struct LastDate {
    midnight: i64,
    text: [u8; 16],
}

impl Default for LastDate {
    fn default() -> Self {
        Self { midnight: 0, text: *b"1970-01-01T00:00" }
    }
}

impl LastDate {
    #[inline(always)]
    pub fn write_rfc3339(&mut self, time: Timestamp, text: &mut [u8; 27]) {
        if !(0..MICROS_PER_DAY).contains(&(time.0 - self.midnight)) {
            self.move_to(time);
        }
        let micros = (time.0 - self.midnight) as u64;
        let minutes = (micros / 60_000_000) as u32;
        let in_minute = (digits::eight((micros % 60_000_000) as u32) | ZEROS).to_le_bytes();
        text[..16].copy_from_slice(&self.text);
        text[11..13].copy_from_slice(&PAIRS[minutes as usize / 60]);
        text[14..16].copy_from_slice(&PAIRS[minutes as usize % 60]);
        // The fraction is put in place first, and the seconds then move left to make way for the dot.
        text[18..26].copy_from_slice(&in_minute);
        text[17..19].copy_from_slice(&in_minute[..2]);
        (text[16], text[19], text[26]) = (b':', b'.', b'Z');
    }

    fn move_to(&mut self, time: Timestamp) {
        let days = time.0 / MICROS_PER_DAY;
        let (year, month, day) = civil_date(days as u32);
        for (at, pair) in [(0, year / 100), (2, year % 100), (5, month), (8, day)] {
            self.text[at..at + 2].copy_from_slice(&PAIRS[pair as usize]);
        }
        self.midnight = days * MICROS_PER_DAY;
    }
}

const PAIRS: [[u8; 2]; 100] = {
    let mut pairs = [[0; 2]; 100];
    let mut n = 0;
    while n < 100 {
        pairs[n] = [b'0' + n as u8 / 10, b'0' + n as u8 % 10];
        n += 1;
    }
    pairs
};

fn whole_micros(span: Duration) -> i64 {
    span.as_secs().min(LATEST as u64 / 1_000_000) as i64 * 1_000_000 + i64::from(span.subsec_micros())
}

/// Counts in years that start in March, which puts the leap day last.
fn civil_date(days_since_epoch: u32) -> (u32, u32, u32) {
    let quarter_days = 4 * (days_since_epoch + 719_468) + 3;
    let (century, in_century) = (quarter_days / 146_097, (quarter_days % 146_097) | 3);
    let (year, day_of_year) = (100 * century + in_century / 1461, in_century % 1461 / 4);
    let month = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * month + 2) / 5 + 1;
    if month < 10 { (year, month + 3, day) } else { (year + 1, month - 9, day) }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(str::from_utf8(&self.rfc3339()).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        jiff::Timestamp::deserialize(deserializer).map(|time| Self::from_micros(time.as_microsecond()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prints_what_jiff_prints() {
        let mut random = fastrand::Rng::with_seed(1);
        let every_day = (0..60_000).map(|day| day * MICROS_PER_DAY);
        let (mut date, mut text) = (LastDate::default(), [0; 27]);
        for micros in every_day.chain((0..20_000).map(|_| random.i64(0..LATEST))).chain([LATEST]) {
            let wanted = format!("{:.6}", jiff::Timestamp::from_microsecond(micros).unwrap());
            assert_eq!(Timestamp::from_micros(micros).to_string(), wanted);
            date.write_rfc3339(Timestamp::from_micros(micros), &mut text);
            assert_eq!(text, wanted.as_bytes());
        }
    }

    #[test]
    fn arithmetic_stays_in_range() {
        assert_eq!(Timestamp::from_micros(5).minus(Duration::MAX).micros(), 0);
        assert_eq!(Timestamp::from_micros(5).plus(Duration::MAX).micros(), LATEST);
    }
}
