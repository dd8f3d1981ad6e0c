//! The wrappers that hold a line inside a string, but are no envelope: Docker's, k0s's, and what a paste leaves.

use std::borrow::Cow;

use serde_json::Value;

use super::{Channel, Part, holds_etcd_line};
use crate::etcd::catalogue::pattern::quoted_length;
use crate::etcd::time::Written;
use crate::record::text;

/// A line taken out of its string.
pub struct Unquoted {
    pub line: String,
    pub part: Option<Part>,
    /// Whether the wrapper ended inside the string.
    pub cut: bool,
    pub time: Option<Written>,
}

impl Unquoted {
    pub fn bare(line: String) -> Self {
        Self { line, part: None, cut: false, time: None }
    }
}

pub fn unquote(text: &str) -> Option<Unquoted> {
    match text.as_bytes().first()? {
        // Forums and word processors curl the quotes.
        b'{' if text.starts_with("{“level”") => Some(Unquoted::bare(text.replace(['“', '”'], "\""))),
        b'{' => unknown_object(text),
        b'"' => fragment(text),
        // Web pages turn spaces into no-break spaces.
        _ if text.contains('\u{a0}') => Some(Unquoted::bare(text.replace('\u{a0}', " "))),
        _ => logrus(text).or_else(|| super::fluent_bit::printed_record(text)),
    }
}

/// Docker's json-file, in the layout that Docker writes. Any other is read as an envelope.
pub fn docker(text: &str) -> Option<Unquoted> {
    let rest = text.strip_prefix("{\"log\":")?;
    let (string, rest) = rest.split_at(quoted_length(rest)?);
    let (stream, rest) = rest.strip_prefix(",\"stream\":\"")?.split_at_checked("stderr".len())?;
    let (time, "\"}") = Written::split(rest.strip_prefix("\",\"time\":\"")?)? else { return None };
    let line: String = serde_json::from_str(string).ok()?;
    let part =
        Part { channel: Channel::Docker { is_stderr: stream == "stderr" }, is_last: line.ends_with('\n') };
    Some(Unquoted { line, part: Some(part), cut: false, time: Some(time) })
}

/// An envelope whose names are not known, in which the line is found by its format.
fn unknown_object(text: &str) -> Option<Unquoted> {
    if text.contains("\"msg\":") && text.contains("\"level\":") {
        return None;
    }
    line_within(&serde_json::from_str(text).ok()?).map(|line| Unquoted::bare(line.to_owned()))
}

fn line_within(value: &Value) -> Option<&str> {
    match value {
        Value::Object(members) => members.values().find_map(line_within),
        other => other.as_str().filter(|line| holds_etcd_line(line.trim_start())),
    }
}

/// `"MESSAGE" : "…"`, as grep leaves it of pretty-printed JSON, or a line that is one string.
fn fragment(text: &str) -> Option<Unquoted> {
    let text = text.strip_suffix(',').unwrap_or(text);
    let line = serde_json::from_str::<String>(text).ok().filter(|line| holds_etcd_line(line));
    let member = || {
        let object: Value = serde_json::from_str(&format!("{{{text}}}")).ok()?;
        let known = ["MESSAGE", "log"].into_iter().find_map(|name| object[name].as_str());
        known.or_else(|| line_within(&object)).map(str::to_owned)
    };
    line.or_else(member).map(Unquoted::bare)
}

/// `time="…" level=info msg="…" component=etcd`, which a pager may have cut short with a `>`.
fn logrus(text: &str) -> Option<Unquoted> {
    let (time, rest) = Written::split(text.strip_prefix("time=\"")?)?;
    let quoted = &rest[rest.find(" msg=\"")? + " msg=".len()..];
    let length = quoted_length(quoted);
    let line = text::unescape(
        length.map_or_else(|| quoted[1..].trim_end_matches('>'), |length| &quoted[1..length - 1]),
    );
    let from_etcd =
        length.is_some_and(|length| quoted[length..].split(' ').any(|pair| pair == "component=etcd"));
    (from_etcd || super::is_native(&line)).then(|| Unquoted {
        time: Some(time),
        cut: length.is_none(),
        ..Unquoted::bare(Cow::into_owned(line))
    })
}

/// A line that an export has quoted in the middle of a row, by backslashes or as CSV does.
/// `line_start` is where a line was found whose first words need no quoting.
pub fn find_quoted(text: &str, line_start: Option<usize>) -> Option<Unquoted> {
    let (before, rest) = text.split_at(line_start.unwrap_or(text.len()));
    let start = [r#"{\"level\":"#, r#"{""level"":"#].into_iter().find_map(|opening| before.find(opening));
    let cell = &text[start.or(line_start.filter(|_| before.ends_with('"') && !rest.starts_with('{')))?..];
    let quoted = format!("\"{cell}");
    let length = quoted_length(&quoted);
    if length.is_some_and(|length| quoted[length..].starts_with('"')) {
        return Some(Unquoted::bare(csv_cell(cell)));
    }
    let inside = length.map_or(cell, |length| &quoted[1..length - 1]);
    let line = serde_json::from_str(&format!("\"{inside}\""))
        .unwrap_or_else(|_| text::unescape(inside).into_owned());
    Some(Unquoted { cut: length.is_none() && !inside.ends_with('}'), ..Unquoted::bare(line) })
}

/// The text up to the first quote that is not doubled.
fn csv_cell(text: &str) -> String {
    let mut cell = String::new();
    for part in text.split("\"\"") {
        match part.split_once('"') {
            Some((last, _)) => return cell + last,
            None => cell.extend([part, "\""]),
        }
    }
    cell.pop();
    cell
}
