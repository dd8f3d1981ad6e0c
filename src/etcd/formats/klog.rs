//! klog, in which Kubernetes' programs log: as text, and under `--logging-format=json`.

use super::{Entry, FormatOrigin, LineFields, Message};
use crate::etcd::json;
use crate::etcd::time::Calendar;
use crate::record::{Clock, Level};

const TRACE: &str = "Trace[";

pub fn read(text: &str, calendar: &Calendar, take: &mut dyn FnMut(&Entry<'_>, usize)) -> Option<usize> {
    let Some((level, caller, message)) = split(text) else { return read_json(text, calendar, take) };
    let time = calendar.read_month_and_day(&text[1..]).map(|time| (time, Clock::Yearless));
    take(
        &Entry { time, level: Some(level), caller, ..Entry::new(FormatOrigin::Foreign, message) },
        text.len(),
    );
    Some(text.len())
}

/// The level, the caller and the message of `I0312 09:07:06.412007       1 trace.go:236] text`.
pub fn split(text: &str) -> Option<(Level, Option<&str>, &str)> {
    let [letter, b'0' | b'1', _, _, _, b' ', _, _, b':', ..] = text.as_bytes() else { return None };
    let level = match letter {
        b'I' => Level::Info,
        b'W' => Level::Warn,
        b'E' => Level::Error,
        b'F' => Level::Fatal,
        _ => return None,
    };
    Some(match text.split_once("] ") {
        Some((header, message)) => (level, header.rsplit(' ').next(), message),
        None => (level, None, text),
    })
}

/// It has no level: only what is not an error has a verbosity.
fn read_json(text: &str, calendar: &Calendar, take: &mut dyn FnMut(&Entry<'_>, usize)) -> Option<usize> {
    text.strip_prefix("{\"ts\":").filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))?;
    let normalized = Some(json::normalize(text)).filter(|it| it.problem.is_none())?;
    let mut fields = LineFields::default();
    fields.scan(&normalized.object, true)?;
    let message =
        json::string(fields.msg).filter(|_| fields.level.is_empty() && !fields.caller.is_empty())?;
    let has_verbosity = json::member(&normalized.object[1..], "v").is_some();
    let entry = Entry {
        time: calendar.read_json(fields.ts).map(|time| (time, Clock::Own)),
        level: Some(if has_verbosity { Level::Info } else { Level::Error }),
        message: Message::Escaped(message),
        fields: Some(&fields),
        ..Entry::new(FormatOrigin::Foreign, "")
    };
    take(&entry, normalized.length);
    Some(normalized.length)
}

/// Whether this is the first line of a trace. Only that has klog's header.
pub fn starts_trace(line: &str) -> bool {
    line.ends_with("ms):") && split(line).is_some_and(|(.., message)| message.starts_with(TRACE))
}

pub fn continues_trace(line: &str) -> bool {
    line.starts_with(TRACE)
}

pub fn ends_trace(line: &str) -> bool {
    line.ends_with("] END")
}
