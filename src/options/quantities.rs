use std::str::FromStr;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A length of time: `500ms`, `30s`, `1h30m`, `7d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(pub Duration);

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Longer periods would overflow a deadline.
        const LONGEST: Duration = Duration::from_secs(100 * 366 * 86_400);
        let span = text.parse::<jiff::Span>().ok();
        let signed = span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
        let duration = signed.and_then(|signed| Duration::try_from(signed).ok());
        let period = duration.filter(|duration| *duration <= LONGEST).map(Self);
        period
            .ok_or_else(|| format!("`{text}` is not a length of time; write it like 500ms, 30s, 1h30m or 7d"))
    }
}

/// A number of bytes: `65536`, `512KiB`, `1MB`, `2GiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub u64);

impl FromStr for ByteSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let scale: Option<u64> = match unit.trim().to_ascii_lowercase().as_str() {
            "" | "b" => Some(1),
            "kb" => Some(1000),
            "mb" => Some(1_000_000),
            "gb" => Some(1_000_000_000),
            "kib" | "ki" => Some(1 << 10),
            "mib" | "mi" => Some(1 << 20),
            "gib" | "gi" => Some(1 << 30),
            _ => None,
        };
        let size = scale.and_then(|scale| number.parse::<u64>().ok()?.checked_mul(scale)).map(Self);
        size.ok_or_else(|| format!("`{text}` is not a size; write it like 65536, 512KiB, 1MB or 2GiB"))
    }
}

pub(super) fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(
    deserializer: D,
) -> Result<T, D::Error> {
    match serde_json::Value::deserialize(deserializer)? {
        serde_json::Value::String(text) => text.parse(),
        other => other.to_string().parse(),
    }
    .map_err(D::Error::custom)
}

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parsed(deserializer)
    }
}

impl<'de> Deserialize<'de> for ByteSize {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parsed(deserializer)
    }
}

/// As a user would write it, which puts defaults in the schema and the reference.
impl Serialize for Period {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let duration = jiff::SignedDuration::try_from(self.0).map_err(serde::ser::Error::custom)?;
        serializer.serialize_str(&format!("{duration:#}").replace(' ', ""))
    }
}

impl Serialize for ByteSize {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
        let (bits, unit) =
            units.into_iter().find(|(bits, _)| self.0.trailing_zeros() >= *bits).unwrap_or((0, ""));
        serializer.collect_str(&format_args!("{}{unit}", self.0 >> bits))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_need_a_unit() {
        assert_eq!("1h30m".parse(), Ok(Period(Duration::from_secs(5400))));
        assert_eq!("1.5s".parse(), Ok(Period(Duration::from_millis(1500))));
        assert_eq!("2d".parse(), Ok(Period(Duration::from_secs(172_800))));
        for bad in ["30", "-5s", "soon", "1month"] {
            assert!(bad.parse::<Period>().unwrap_err().contains("500ms"), "{bad}");
        }
    }

    #[test]
    fn quantities_are_written_as_they_are_read() {
        for text in ["500ms", "5m", "1h30m"] {
            assert_eq!(serde_json::json!(text.parse::<Period>().unwrap()), text);
        }
        for text in ["1000", "1536KiB", "1GiB"] {
            assert_eq!(serde_json::json!(text.parse::<ByteSize>().unwrap()), text);
        }
    }

    #[test]
    fn sizes_take_decimal_and_binary_units() {
        assert_eq!(
            ["10", "1MB", "1 MiB"].map(|text| text.parse().map(|ByteSize(n)| n)),
            [10, 1_000_000, 1 << 20].map(Ok)
        );
        assert!("99999999999GiB".parse::<ByteSize>().is_err());
    }
}
