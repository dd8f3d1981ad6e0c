//! zap's JSON lines: the default from etcd 3.5.

use super::{Entry, Likeness, LineFields, Message, level_named};
use crate::etcd::json::{self, Respelled};
use crate::etcd::time::Calendar;
use crate::record::{Clock, ParseProblem};

const OPENING: &str = "{\"level\":\"";

/// The entry of a scanned object, if it is a zap line.
#[inline(always)]
pub fn entry<'a>(fields: &'a LineFields<'a>, calendar: &Calendar) -> Option<Entry<'a>> {
    let level = level_named(json::string(fields.level)?)?;
    let time = calendar.read_json(fields.ts).map(|time| (time, Clock::Own));
    Some(Entry {
        time,
        level: Some(level),
        message: Message::Escaped(json::string(fields.msg)?),
        fields: Some(fields),
        problem: (time.is_none() && !fields.ts.is_empty()).then_some(ParseProblem::InvalidTime),
        ..Entry::new(if fields.ts.is_empty() { Likeness::Bare } else { Likeness::Etcd }, "")
    })
}

/// A zap line that is spelt otherwise, or damaged at either end.
pub fn read_unusual(
    text: &str,
    calendar: &Calendar,
    take: &mut dyn FnMut(&Entry<'_>, usize),
) -> Option<usize> {
    let Respelled { object, length, problem } = if text.starts_with('{') {
        respell_first(text)
    } else {
        json::respell_tail(Some(text).filter(|text| text.ends_with('}') && text.contains("\":"))?)?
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
            ..Entry::new(Likeness::Etcd, "")
        },
        None if problem.is_some() && text.starts_with(OPENING) => {
            Entry { problem, ..Entry::new(Likeness::Etcd, &text[..length]) }
        }
        None if text.starts_with('{') => Entry::new(Likeness::Foreign, &text[..length]),
        None => return None,
    };
    take(&entry, length);
    Some(length)
}

/// A writer that was killed in mid-line leaves the next line joined to the stump.
fn respell_first(text: &str) -> Respelled {
    let whole = json::respell(text);
    let broken = matches!(whole.problem, Some(ParseProblem::Truncated | ParseProblem::InvalidJson));
    match text[1..].find(OPENING) {
        Some(next) if broken => json::respell(&text[..=next]),
        _ => whole,
    }
}

fn looks_like_zap(fields: &LineFields<'_>) -> bool {
    let has_header = json::string(fields.level).and_then(level_named).is_some() || !fields.msg.is_empty();
    has_header
        || [fields.local_member, fields.peer, fields.request, fields.response, fields.steps]
            .iter()
            .any(|field| !field.is_empty())
}
