//! The wrappers that hold a line inside a string: Docker's, the journal's, k0s's, and exports.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::Author;
use super::prefixes::{Envelope, Part, priority_level};
use crate::etcd::catalogue::pattern::quoted_length;
use crate::etcd::formats;
use crate::etcd::time::{Calendar, Written};
use crate::record::{Clock, text};

/// A line taken out of its string, with the rest of the wrapper.
pub struct Unquoted {
    pub line: String,
    pub part: Option<Part>,
    /// Whether the wrapper ended inside the string.
    pub cut: bool,
    others: Map<String, Value>,
    time: Option<Written>,
}

impl Unquoted {
    fn bare(line: String) -> Self {
        Self { line, part: None, cut: false, others: Map::new(), time: None }
    }

    pub fn describe<'a>(&'a self, calendar: &Calendar, envelope: &mut Envelope<'a>) {
        let member = |name| self.others.get(name).and_then(Value::as_str);
        let time = ["time", "__REALTIME_TIMESTAMP", "timestamp", "@timestamp"].into_iter().find_map(member);
        let time = self.time.map(|time| calendar.resolve(time)).or_else(|| calendar.read_json(time?));
        envelope.time = time.map(|time| (time, Clock::Wrapper)).or(envelope.time);
        envelope.node = member("_HOSTNAME").unwrap_or(envelope.node);
        envelope.label = member("CONTAINER_NAME").unwrap_or(envelope.label);
        if let Some(program) = ["CONTAINER_NAME", "SYSLOG_IDENTIFIER", "_COMM"].into_iter().find_map(member) {
            envelope.author = Author::named(program);
        }
        // Only a program that writes to the journal itself chooses the priority.
        if member("_TRANSPORT") != Some("stdout") {
            envelope.level =
                member("PRIORITY").and_then(|priority| priority.parse().ok()).map(priority_level);
        }
    }
}

pub fn unquote(text: &str) -> Option<Unquoted> {
    match text.as_bytes().first()? {
        // Forums and word processors curl the quotes.
        b'{' if text.starts_with("{“level”") => Some(Unquoted::bare(text.replace(['“', '”'], "\""))),
        b'{' => docker(text).or_else(|| object(text)),
        b'"' => fragment(text),
        // Web pages turn spaces into no-break spaces.
        _ if text.contains('\u{a0}') => Some(Unquoted::bare(text.replace('\u{a0}', " "))),
        _ => logrus(text),
    }
}

/// Docker's json-file, in the layout that Docker writes. Others are left to [`object`].
fn docker(text: &str) -> Option<Unquoted> {
    let rest = text.strip_prefix("{\"log\":")?;
    let (string, rest) = rest.split_at(quoted_length(rest)?);
    let (stream, rest) = rest.strip_prefix(",\"stream\":\"")?.split_at_checked("stderr".len())?;
    let (time, "\"}") = Written::split(rest.strip_prefix("\",\"time\":\"")?)? else { return None };
    Some(Unquoted { time: Some(time), ..container_part(serde_json::from_str(string).ok()?, stream) })
}

fn container_part(mut line: String, stream: &str) -> Unquoted {
    let is_last = line.ends_with('\n');
    line.truncate(line.len() - usize::from(is_last));
    Unquoted { part: Some(Part { is_stderr: stream == "stderr", is_last }), ..Unquoted::bare(line) }
}

fn object(text: &str) -> Option<Unquoted> {
    if text.contains("\"msg\":") && text.contains("\"level\":") {
        return None;
    }
    let mut others: Map<String, Value> = serde_json::from_str(text).ok()?;
    let known =
        ["MESSAGE", "log"].into_iter().find(|name| others.contains_key(*name) && !others.contains_key("msg"));
    let name = known
        .or_else(|| {
            others.iter().find(|(_, value)| line_within(value).is_some()).map(|(name, _)| name.as_str())
        })?
        .to_owned();
    let line = match others.remove(&name)? {
        Value::String(line) => line,
        nested @ Value::Object(_) => line_within(&nested)?.to_owned(),
        // The journal writes a message that is not plain text as a list of bytes.
        bytes => String::from_utf8_lossy(&serde_json::from_value::<Vec<u8>>(bytes).ok()?).into_owned(),
    };
    // Shippers that reuse Docker's names strip the newline from whole lines too, and add fields.
    let from_docker = others.keys().all(|name| matches!(name.as_str(), "stream" | "time" | "attrs"));
    let unquoted = match others.get("stream").and_then(Value::as_str) {
        Some(stream) if name == "log" && from_docker => container_part(line, stream),
        _ => Unquoted::bare(line),
    };
    Some(Unquoted { others, ..unquoted })
}

/// Exports nest the line, as Elasticsearch does under `_source`.
fn line_within(value: &Value) -> Option<&str> {
    match value {
        Value::Object(members) => members.values().find_map(line_within),
        other => other.as_str().filter(|line| holds_etcd_line(line.trim_start())),
    }
}

fn holds_etcd_line(line: &str) -> bool {
    formats::is_native(line) || super::unknown::find_line(line).is_some()
}

/// `"MESSAGE" : "…"`, as grep leaves it of pretty-printed JSON, or a line that is one string.
fn fragment(text: &str) -> Option<Unquoted> {
    let text = text.strip_suffix(',').unwrap_or(text);
    let line = serde_json::from_str::<String>(text).ok().filter(|line| holds_etcd_line(line));
    line.map(Unquoted::bare).or_else(|| object(&format!("{{{text}}}")))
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
    (from_etcd || formats::is_native(&line)).then(|| Unquoted {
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
