//! Go's durations: `850ns`, `4.2µs`, `1m2.5s`.

use std::time::Duration;

use crate::record::digits::{Layout, digit_pairs, first_six};

/// A negative duration, which a stepped clock can give, is read as zero.
#[inline]
pub fn parse(text: &str) -> Option<Duration> {
    read_usual(text.as_bytes()).or_else(|| read_any(text))
}

/// The fast path for the usual form, `100.496869ms`.
#[inline]
fn read_usual(text: &[u8]) -> Option<Duration> {
    let ([whole @ .., b'.'], end) = text.split_last_chunk()? else { return None };
    let nanos = first_six(digit_pairs(u64::from_le_bytes(*end), const { Layout::of(b"000000ms") })?);
    let digit = |byte: u8| char::from(byte).to_digit(10);
    let millis = match *whole {
        [hundreds, tens, ones] => digit(hundreds)? * 100 + digit(tens)? * 10 + digit(ones)?,
        [tens, ones] => digit(tens)? * 10 + digit(ones)?,
        [ones] => digit(ones)?,
        _ => return None,
    };
    Some(Duration::new(0, millis * 1_000_000 + nanos))
}

#[inline(never)]
fn read_any(text: &str) -> Option<Duration> {
    let negative = text.starts_with('-');
    let mut rest = &text.as_bytes()[usize::from(negative)..];
    let mut nanos: u64 = 0;
    loop {
        let (whole, whole_digits) = leading_number(&mut rest);
        let (fraction, fraction_digits) = match rest.strip_prefix(b".") {
            Some(after) => {
                rest = after;
                leading_number(&mut rest)
            }
            None => (0, 0),
        };
        // The unit is `multiple` times ten to the power of `zeros`, in nanoseconds.
        let (multiple, zeros, after) = match rest {
            [b'm', b's', after @ ..] => (1, 6, after),
            [b's', after @ ..] => (1, 9, after),
            [0xc2, 0xb5, b's', after @ ..] | [0xce, 0xbc, b's', after @ ..] | [b'u', b's', after @ ..] => {
                (1, 3, after)
            }
            [b'n', b's', after @ ..] => (1, 0, after),
            [b'm', after @ ..] => (60, 9, after),
            [b'h', after @ ..] => (3600, 9, after),
            _ => return None,
        };
        if whole_digits + fraction_digits == 0 || whole_digits.max(fraction_digits) > MAX_DIGITS {
            return None;
        }
        let fraction = match usize::checked_sub(zeros, fraction_digits) {
            Some(missing) => fraction * POWERS_OF_TEN[missing],
            None => fraction / POWERS_OF_TEN[fraction_digits - zeros],
        };
        let part = whole.checked_mul(POWERS_OF_TEN[zeros])?.checked_add(fraction)?;
        nanos = nanos.checked_add(part.checked_mul(multiple)?)?;
        rest = after;
        if rest.is_empty() {
            return Some(Duration::from_nanos(if negative { 0 } else { nanos }));
        }
    }
}

/// A JSON value: a Go duration in a string, or a number of seconds, which is zap's default.
pub fn from_json(value: &str) -> Option<Duration> {
    match super::json::string(value) {
        Some(text) => parse(text),
        None => value.parse().ok().filter(|seconds| *seconds < 1e10).map(|seconds: f64| {
            // The cast turns a negative number into zero.
            Duration::from_nanos((seconds * 1e9).round() as u64)
        }),
    }
}

const MAX_DIGITS: usize = 18;
const POWERS_OF_TEN: [u64; MAX_DIGITS + 1] = {
    let mut powers = [1; MAX_DIGITS + 1];
    let mut exponent = 1;
    while exponent <= MAX_DIGITS {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

#[inline]
fn leading_number(rest: &mut &[u8]) -> (u64, usize) {
    let (mut number, mut digits) = (0u64, 0);
    while let [digit @ b'0'..=b'9', after @ ..] = *rest {
        number = number.wrapping_mul(10).wrapping_add(u64::from(digit - b'0'));
        digits += 1;
        *rest = after;
    }
    (number, digits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_spelling_exactly() {
        for (json, nanos) in [
            (r#""0s""#, 0),
            (r#""850ns""#, 850),
            (r#""4.2µs""#, 4200),
            (r#""4.2μs""#, 4200),
            (r#""4.2us""#, 4200),
            (r#""100.496869ms""#, 100_496_869),
            (r#""1m2.5s""#, 62_500_000_000),
            (r#""1h0m0s""#, 3_600_000_000_000),
            (r#""-3ms""#, 0),
            ("0.100496869", 100_496_869),
            ("2", 2_000_000_000),
        ] {
            assert_eq!(from_json(json), Some(Duration::from_nanos(nanos)), "{json}");
        }
    }

    #[test]
    fn the_quick_reader_agrees_with_the_general_one() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut text = format!("{}.{:06}ms", random.u32(..1000), random.u32(..1_000_000));
            assert_eq!(read_usual(text.as_bytes()), Some(read_any(&text).unwrap()), "{text}");
            let at = random.usize(..text.len());
            text.replace_range(at..=at, &random.char(' '..='z').to_string());
            assert_eq!(parse(&text), read_any(&text), "{text}");
        }
    }

    #[test]
    fn refuses_what_is_no_duration() {
        for text in ["", "now", "5", "s", ".s", "1.5", "1x", "1s2", "99999999999999999999h", "9999999999h"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
