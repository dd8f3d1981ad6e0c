//! Writes and reads logfmt. Values are text that is escaped for JSON, whose escapes logfmt shares.

use std::time::Duration;

use wide::u8x16;

use crate::etcd::json;
use crate::record::{MemberId, Value, text};

/// Appends to a line that has its first pair already.
pub struct Pairs<'a>(pub &'a mut Vec<u8>);

impl Pairs<'_> {
    #[inline(always)]
    pub fn put(&mut self, text: &str) {
        self.0.extend_from_slice(text.as_bytes());
    }

    #[inline(always)]
    pub fn name(&mut self, name: &str) {
        self.0.push(b' ');
        self.put(name);
        self.0.push(b'=');
    }

    /// `start` is the space, the name and the equals sign.
    #[inline(always)]
    pub fn text_after(&mut self, start: &str, escaped: &str) {
        self.put(start);
        self.value(escaped, false);
    }

    /// For a value that needs no quotes.
    #[inline(always)]
    pub fn word(&mut self, name: &str, word: &str) {
        self.name(name);
        self.put(word);
    }

    #[inline(always)]
    pub fn text(&mut self, name: &str, escaped: &str) {
        self.name(name);
        self.value(escaped, false);
    }

    fn value(&mut self, escaped: &str, has_quotes: bool) {
        if !has_quotes && !needs_quotes(escaped) {
            return self.put(escaped);
        }
        self.0.push(b'"');
        self.put(escaped);
        self.0.push(b'"');
    }

    pub fn id(&mut self, name: &str, id: MemberId) {
        self.name(name);
        id.write_hex(self.0);
    }

    #[inline(always)]
    pub fn duration(&mut self, name: &str, duration: Duration) {
        self.name(name);
        self.millis(duration);
    }

    /// To the microsecond, and below a millisecond to the nanosecond.
    pub fn millis(&mut self, duration: Duration) {
        let (nanos, mut digits) = (duration.subsec_nanos(), itoa::Buffer::new());
        let whole = duration.as_secs().saturating_mul(1000) + u64::from(nanos / 1_000_000);
        self.put(digits.format(whole));
        let fraction = &digits.format(1_000_000 + nanos % 1_000_000)[1..if whole == 0 { 7 } else { 4 }];
        let length = fraction.bytes().rposition(|digit| digit != b'0').map_or(0, |last| last + 1);
        if length > 0 {
            self.0.push(b'.');
            self.put(&fraction[..length]);
        }
    }

    /// A member of an object, whose `value` is JSON. A string keeps its quotes if it could be taken for another type.
    pub fn member(&mut self, object: &str, name: &str, value: &str) {
        self.0.push(b' ');
        self.put(object);
        self.0.extend((!object.is_empty()).then_some(b'.'));
        // logfmt has no way to quote a name.
        let is_plain = |byte: u8| byte.is_ascii_graphic() && !matches!(byte, b'=' | b'"' | b'\\');
        if needs_quotes(name) {
            self.0.extend(name.bytes().map(|byte| if is_plain(byte) { byte } else { b'_' }));
        } else {
            self.put(name);
        }
        self.0.push(b'=');
        match json::string(value) {
            Some(string) => self.value(string, is_scalar(string)),
            None if value.starts_with(['[', '{']) => self.value(&text::escape(value), true),
            None => self.put(value),
        }
    }

    /// Any field. An object is flattened to `etcd.took=…`.
    pub fn field(&mut self, name: &str, value: &Value<'_>) {
        let json = match value {
            Value::Json(json) => json.to_string(),
            Value::Integer(_) | Value::Number(_) | Value::Bool(_) => value.to_string(),
            Value::Text(_) | Value::List(_) => ["\"", &text::escape(&value.to_string()), "\""].concat(),
        };
        if json.starts_with('{') {
            json::scan(&json, 0, |member| self.member(name, member.name, member.value));
        } else {
            self.member("", name, &json);
        }
    }
}

#[inline(always)]
fn needs_quotes(escaped: &str) -> bool {
    let is_special = |block: u8x16| {
        !text::is_between(block, b'#', b'~')
            | block.simd_eq(u8x16::splat(b'='))
            | block.simd_eq(u8x16::splat(b'\\'))
    };
    escaped.is_empty() || text::find_where(escaped.as_bytes(), 0, is_special).is_some()
}

/// Whether this text is a number, a flag or `null` in JSON.
fn is_scalar(text: &str) -> bool {
    matches!(text, "true" | "false" | "null")
        || text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e' | b'E'))
            && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
}

#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub name: &'a str,
    pub escaped: &'a str,
    pub has_quotes: bool,
}

impl Pair<'_> {
    /// The value that [`Pairs::member`] was given.
    pub fn json(&self) -> String {
        let plain = text::unescape(self.escaped);
        let is_nested = plain.starts_with(['[', '{'])
            && json::past_value(plain.as_bytes(), 0).is_some_and(<[u8]>::is_empty);
        if is_nested || !self.has_quotes && is_scalar(&plain) {
            plain.into()
        } else {
            ["\"", self.escaped, "\""].concat()
        }
    }
}

/// `None` if the line is not all pairs.
pub fn read(mut rest: &str) -> Option<Vec<Pair<'_>>> {
    let mut pairs = Vec::new();
    while !rest.is_empty() {
        let (name, value) = rest.split_once('=').filter(|(name, _)| !name.contains([' ', '"', '\\']))?;
        let length = match value.strip_prefix('"') {
            Some(inside) => value.len() - json::past_string(inside.as_bytes())?.len(),
            None => value.find([' ', '"', '\\']).unwrap_or(value.len()),
        };
        let (value, after) = value.split_at(length);
        let string = json::string(value);
        pairs.push(Pair { name, escaped: string.unwrap_or(value), has_quotes: string.is_some() });
        rest = after.trim_start_matches(' ');
    }
    Some(pairs)
}
