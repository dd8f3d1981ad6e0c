//! The zap encoder of programs that embed etcd, such as TiDB's PD:
//! `[2025/06/15 10:08:56.180 +05:30] [WARN] [stream.go:291] ["message"] [name=value]`.

use std::borrow::Cow;

use super::{Entry, FormatOrigin, LineFields, level_named};
use crate::etcd::catalogue::pattern::quoted_length;
use crate::etcd::time::{Calendar, Written};
use crate::record::{Clock, Level, ParseProblem, text};

fn header(text: &str) -> Option<(Written, Level, &str)> {
    let (time, rest) = Written::split(text.strip_prefix('[')?)?;
    let (zone, rest) = rest.split_once("] [")?;
    let (level, rest) = rest.split_once(']')?;
    Some((time.with_offset(zone.trim_start()), level_named(level)?, rest))
}

pub fn starts(text: &str) -> bool {
    header(text).is_some_and(|(_, _, rest)| rest.starts_with(" ["))
}

pub fn read(line: &str, calendar: &Calendar, take: &mut dyn FnMut(&Entry<'_>, usize)) -> Option<usize> {
    let (time, level, rest) = header(line)?;
    let (caller, rest) = word(rest.strip_prefix(" [")?, ']')?;
    let (message, mut rest) = word(rest.strip_prefix(" [")?, ']')?;
    let mut members = Vec::new();
    let mut add = |name: &str, value: &str| {
        members.push(format!("\"{}\":\"{}\"", text::escape(name), text::escape(value)))
    };
    while let Some((name, after)) = rest.strip_prefix(" [").and_then(|rest| word(rest, '='))
        && let Some((value, after)) = word(after, ']')
    {
        add(&name, &value);
        rest = after;
    }
    if !rest.is_empty() {
        add("unparsed", rest);
    }
    let (object, mut fields) = (format!("{{{}}}", members.join(",")), LineFields::default());
    fields.scan(&object, false)?;
    let entry = Entry {
        time: Some((calendar.resolve(time), Clock::Own)),
        level: Some(level),
        caller: Some(&caller),
        fields: Some(&fields),
        problem: (!rest.is_empty()).then_some(ParseProblem::Truncated),
        // The host program writes its own lines in the same format.
        ..Entry::new(FormatOrigin::Bare, &message)
    };
    take(&entry, line.len());
    Some(line.len())
}

/// A bare or quoted word, and what follows its `end`.
fn word(text: &str, end: char) -> Option<(Cow<'_, str>, &str)> {
    match quoted_length(text) {
        Some(length) => Some((text::unescape(&text[1..length - 1]), text[length..].strip_prefix(end)?)),
        None => text.split_once(end).map(|(word, rest)| (Cow::Borrowed(word), rest)),
    }
}
