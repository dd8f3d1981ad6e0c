//! zap's console format: time, level, logger, caller, message and fields, between tabs, which a
//! terminal or a paste may have turned into spaces.

use super::{Entry, Likeness, LineFields, level_named};
use crate::etcd::json;
use crate::etcd::time::{Calendar, Written};
use crate::record::{Clock, Level};

struct Header<'a> {
    time: Written,
    level: Level,
    logger: Option<&'a str>,
    caller: Option<&'a str>,
    rest: &'a str,
}

fn header(text: &str) -> Option<Header<'_>> {
    let (time, rest) = Written::split(text).filter(|(time, _)| time.has_zone())?;
    let (level, rest) = next_word(rest)?;
    let level = level_named(level)?;
    let is_caller =
        |word: &str| word.rsplit_once(".go:").is_some_and(|(_, line)| line.parse::<u32>().is_ok());
    let (word, after_word) = next_word(rest)?;
    let (logger, caller, rest) = match next_word(after_word) {
        _ if is_caller(word) => (None, Some(word), after_word),
        Some((caller, rest)) if is_caller(caller) => (Some(word), Some(caller), rest),
        // etcd's test servers log no caller, so only the tabs tell the format.
        _ if !rest.starts_with('\t') => return None,
        _ if after_word.starts_with('\t') && !after_word.starts_with("\t{") => (Some(word), None, after_word),
        _ => (None, None, rest),
    };
    Some(Header { time, level, logger, caller, rest })
}

fn next_word(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix([' ', '\t'])?.trim_ascii_start();
    Some(text.split_at(text.bytes().position(|byte| byte.is_ascii_whitespace()).unwrap_or(text.len())))
}

pub fn starts(text: &str) -> bool {
    header(text).is_some()
}

/// Whether zap writes a stack trace on the lines after this one.
pub fn can_have_stack(text: &str) -> bool {
    header(text).is_some_and(|header| header.level >= Level::Error)
}

pub fn read(text: &str, calendar: &Calendar, take: &mut dyn FnMut(&Entry<'_>, usize)) -> Option<usize> {
    let (line, stacktrace) = text.split_once('\n').map_or((text, None), |(line, stack)| (line, Some(stack)));
    let Header { time, level, logger, caller, rest } = header(line)?;
    let object_start =
        rest.match_indices("{\"").map(|(at, _)| at).find(|&at| rest[..at].ends_with([' ', '\t']));
    let (message, object) = rest.split_at(object_start.unwrap_or(rest.len()));
    let normalizeed = object_start
        .map(|_| json::normalize(object))
        .filter(|normalizeed| normalizeed.length == object.len());
    let mut fields = LineFields::default();
    let has_fields =
        normalizeed.as_ref().is_some_and(|normalizeed| fields.scan(&normalizeed.object, false).is_some());
    let message = if has_fields { message } else { rest }.trim_ascii_start();
    let likeness = if caller.is_some() { Likeness::Etcd } else { Likeness::Bare };
    let entry = Entry {
        time: Some((calendar.resolve(time), Clock::Own)),
        level: Some(level),
        logger,
        caller,
        stacktrace,
        fields: has_fields.then_some(&fields),
        problem: normalizeed.as_ref().and_then(|normalizeed| normalizeed.problem),
        ..Entry::new(likeness, message.strip_suffix('\t').unwrap_or(message.trim_ascii_end()))
    };
    take(&entry, text.len());
    Some(text.len())
}
