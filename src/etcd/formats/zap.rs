//! zap's JSON lines: the default from etcd 3.5.

use super::{Entry, FormatOrigin, LineFields, Message, level_named};
use crate::etcd::json::{self, Normalized};
use crate::etcd::time::Calendar;
use crate::record::{Clock, ParseProblem, Timestamp};

const OPENING: &str = "{\"level\":\"";

/// The entry of a scanned object, if it is a zap line.
#[inline(always)]
pub fn entry<'a>(fields: &'a LineFields<'a>, calendar: &Calendar) -> Option<Entry<'a>> {
    let level = level_named(json::string(fields.level)?)?;
    let time = calendar.read_json(fields.ts).or_else(|| renamed_time(fields, calendar));
    let time = time.map(|time| (time, Clock::Own));
    Some(Entry {
        time,
        level: Some(level),
        message: Message::Escaped(json::string(fields.msg)?),
        fields: Some(fields),
        problem: (time.is_none() && !fields.ts.is_empty()).then_some(ParseProblem::InvalidTime),
        ..Entry::new(if fields.ts.is_empty() { FormatOrigin::Bare } else { FormatOrigin::Etcd }, "")
    })
}

/// Programs that embed etcd may give the time another name.
#[cold]
fn renamed_time(fields: &LineFields<'_>, calendar: &Calendar) -> Option<Timestamp> {
    let (first, more) = fields.leftovers();
    let time_in =
        |run| ["time", "timestamp", "@timestamp"].into_iter().find_map(|name| json::member(run, name));
    calendar.read_json([first].into_iter().chain(more).find_map(time_in).filter(|_| fields.ts.is_empty())?)
}

/// A zap line that is spelt otherwise, or damaged at either end.
pub fn read_unusual(
    text: &str,
    calendar: &Calendar,
    take: &mut dyn FnMut(&Entry<'_>, usize),
) -> Option<usize> {
    let Normalized { object, mut length, problem } = if text.starts_with('{') {
        normalize_first(text)
    } else {
        json::normalize_tail(Some(text).filter(|text| text.ends_with('}') && text.contains("\":"))?)?
    };
    let mut fields = LineFields::default();
    fields.scan(&object, true)?;
    let entry = match entry(&fields, calendar) {
        Some(whole) => Entry { problem: problem.or(whole.problem), ..whole },
        None if problem.is_some() && looks_like_zap(&fields) => Entry {
            time: calendar.read_json(fields.ts).map(|time| (time, Clock::Own)),
            level: json::string(fields.level).and_then(level_named),
            message: json::string(fields.msg).map_or(Message::Plain(&text[..length]), Message::Escaped),
            fields: Some(&fields),
            problem,
            ..Entry::new(FormatOrigin::Etcd, "")
        },
        None if problem.is_some() && text.starts_with(OPENING) => {
            Entry { problem, ..Entry::new(FormatOrigin::Etcd, &text[..length]) }
        }
        // Another program's line stays in one piece, however many objects it has.
        None if text.starts_with('{') => {
            length += text[length..].find(OPENING).unwrap_or(text.len() - length);
            Entry::new(FormatOrigin::Foreign, &text[..length])
        }
        None => return None,
    };
    take(&entry, length);
    Some(length)
}

/// Reads the first object. A writer that was killed in mid-line leaves the next line joined to the partial one.
fn normalize_first(text: &str) -> Normalized {
    let whole = json::normalize(text);
    let broken = matches!(whole.problem, Some(ParseProblem::Truncated | ParseProblem::InvalidJson));
    match broken.then(|| text[1..].find(OPENING)).flatten() {
        Some(next) => json::normalize(&text[..=next]),
        None => whole,
    }
}

fn looks_like_zap(fields: &LineFields<'_>) -> bool {
    let has_header = json::string(fields.level).and_then(level_named).is_some() || !fields.msg.is_empty();
    has_header
        || [fields.local_member, fields.peer, fields.request, fields.response, fields.steps]
            .iter()
            .any(|field| !field.is_empty())
}
