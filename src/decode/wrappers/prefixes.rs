//! The wrappers that put text before a line.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use super::{Channel, Part};
use crate::decode::envelope::Envelope;
use crate::etcd::Author;
use crate::etcd::catalogue::pattern::quoted_length;
use crate::etcd::formats::crash;
use crate::etcd::time::{Calendar, Written};
use crate::record::{Clock, Level};

/// Takes off one known prefix. Nothing in `envelope` changes if there is none.
#[inline]
pub fn strip<'a>(
    text: &'a str,
    calendar: &Calendar,
    envelope: &mut Envelope<'a>,
) -> Option<(&'a str, Option<Part>)> {
    if let Some((time, rest)) = Written::split(text) {
        let rest = rest.strip_prefix(' ').or(rest.is_empty().then_some(rest)).filter(|_| time.has_zone())?;
        if let Some(rest) = loki_labels(rest, envelope) {
            envelope.time = Some((calendar.resolve(time), Clock::Shipper));
            return Some((rest, None));
        }
        envelope.time = Some((calendar.resolve(time), Clock::Wrapper));
        return Some(cri(rest).unwrap_or_else(|| (syslog_sender(rest, envelope).unwrap_or(rest), None)));
    }
    let rest = kubectl(text, envelope)
        .or_else(|| syslog(text, calendar, envelope))
        .or_else(|| compose(text, envelope))
        .or_else(|| loki_labels(text, envelope))?;
    Some((rest, None))
}

/// Like [`strip`], for the prefix of a container runtime alone.
#[inline]
pub fn strip_cri<'a>(
    text: &'a str,
    calendar: &Calendar,
    envelope: &mut Envelope<'a>,
) -> Option<(&'a str, Option<Part>)> {
    let (time, rest) = Written::split(Some(text).filter(|text| text.as_bytes().get(10) == Some(&b'T'))?)?;
    let stripped = cri(rest.strip_prefix(' ')?).filter(|_| time.has_zone())?;
    envelope.time = Some((calendar.resolve(time), Clock::Wrapper));
    Some(stripped)
}

/// `stderr F ` after the time.
#[inline]
pub fn cri(text: &str) -> Option<(&str, Option<Part>)> {
    let (is_stderr, flag) = match text.as_bytes().first_chunk()? {
        [b's', b't', b'd', b'e', b'r', b'r', b' ', flag @ (b'F' | b'P')] => (true, *flag),
        [b's', b't', b'd', b'o', b'u', b't', b' ', flag @ (b'F' | b'P')] => (false, *flag),
        _ => return None,
    };
    let content = text[8..].strip_prefix(' ').or((text.len() == 8).then_some(""))?;
    Some((content, Some(Part { channel: Channel::Cri { is_stderr }, is_last: flag == b'F' })))
}

/// `[pod/etcd-0/etcd] `.
fn kubectl<'a>(text: &'a str, envelope: &mut Envelope<'a>) -> Option<&'a str> {
    let (names, rest) = text.strip_prefix("[pod/")?.split_once(']')?;
    (envelope.pod, envelope.container) = names.split_once('/')?;
    envelope.author = Author::named(envelope.container);
    Some(rest.strip_prefix(' ').unwrap_or(rest))
}

/// `{job="etcd", pod="etcd-0"} `, as logcli prints them, padded to one width.
pub fn loki_labels<'a>(text: &'a str, envelope: &mut Envelope<'a>) -> Option<&'a str> {
    let (mut rest, mut labels) = (text.strip_prefix('{')?, Vec::new());
    while !rest.starts_with('}') {
        let (name, after) = rest.split_at(name_length(rest));
        let quoted = after.strip_prefix('=').filter(|quoted| quoted.starts_with('"'))?;
        let (value, after) = quoted.split_at(quoted_length(quoted)?);
        labels.push((name, value));
        rest = after.trim_start_matches([',', ' ']);
    }
    let line = rest[1..].strip_prefix(' ').or((rest.len() == 1).then_some(""))?;
    envelope.add_labels(labels);
    Some(line.trim_start_matches(' '))
}

/// `etcd-1  | `.
fn compose<'a>(text: &'a str, envelope: &mut Envelope<'a>) -> Option<&'a str> {
    let (service, rest) = text.split_at(name_length(text));
    let rest = rest.strip_prefix(' ')?.trim_start_matches(' ').strip_prefix('|')?;
    let rest = rest.strip_prefix(' ').or(rest.is_empty().then_some(rest)).filter(|_| service.len() > 1)?;
    envelope.label = service;
    Some(rest)
}

/// The layouts of journalctl and syslog that do not start with an RFC 3339 time.
fn syslog<'a>(text: &'a str, calendar: &Calendar, envelope: &mut Envelope<'a>) -> Option<&'a str> {
    if let Some((priority, rest)) = text.strip_prefix('<').and_then(|rest| rest.split_once('>')) {
        let level = priority_level(priority.parse::<u8>().ok()? % 8);
        let rest = rest.strip_prefix("1 ").and_then(|rest| rfc5424(rest, calendar, envelope)).unwrap_or(rest);
        envelope.level = Some(level);
        return Some(rest);
    }
    let yearless =
        || calendar.split_yearless(text).map(|(time, rest)| (time.map(|time| (time, Clock::Yearless)), rest));
    // short-full: `Fri 2024-01-26 12:16:11 UTC`. Most abbreviations of zones are ambiguous.
    let full = || {
        let (time, rest) = Written::split(text.get(3..)?.strip_prefix(' ')?)?;
        let (zone, rest) = rest.strip_prefix(' ')?.split_at_checked(rest[1..].find(' ')?)?;
        let time = time.with_offset(if matches!(zone, "UTC" | "GMT") { "Z" } else { zone });
        Some((Some((calendar.resolve(time), Clock::Wrapper)), rest))
    };
    let (time, rest) = yearless().or_else(full)?;
    let rest = syslog_sender(rest.strip_prefix(' ')?, envelope)?;
    envelope.time = time.or(envelope.time);
    Some(rest)
}

/// `TIME HOST PROGRAM PID MSGID - text`.
fn rfc5424<'a>(text: &'a str, calendar: &Calendar, envelope: &mut Envelope<'a>) -> Option<&'a str> {
    let (time, rest) = Written::split(text)?;
    let mut words = rest.strip_prefix(' ')?.splitn(5, ' ');
    let (host, program, rest) = (words.next()?, words.next()?, words.nth(2)?);
    let rest = rest.strip_prefix("- ").or_else(|| Some(rest.split_once("] ")?.1))?;
    (envelope.node, envelope.author) = (host, Author::named(program));
    envelope.time = Some((calendar.resolve(time), Clock::Wrapper));
    Some(rest)
}

pub fn priority_level(priority: u8) -> Level {
    match priority {
        ..=2 => Level::Fatal,
        3 => Level::Error,
        4 => Level::Warn,
        5 | 6 => Level::Info,
        _ => Level::Debug,
    }
}

/// `host etcd[1817]: `, where journalctl can leave out the host and syslog the process.
fn syslog_sender<'a>(text: &'a str, envelope: &mut Envelope<'a>) -> Option<&'a str> {
    let (first, rest) = text.split_at(name_length(text));
    let (host, program, rest) = match rest.strip_prefix(' ') {
        Some(rest) => (first, &rest[..name_length(rest)], &rest[name_length(rest)..]),
        None => ("", first, rest),
    };
    let (has_process, rest) = match rest.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((process, rest)) => (process.parse::<u32>().is_ok(), rest),
        None => (false, rest),
    };
    let rest = rest.strip_prefix(": ").or((rest == ":").then_some(""))?;
    // Without a process, `fatal error: ` after a time has the same shape.
    if program.is_empty() || !has_process && (host.is_empty() || crash::starts_crash(text)) {
        return None;
    }
    if !host.is_empty() {
        envelope.node = host;
    }
    envelope.author = Author::named(program.strip_suffix(".service").unwrap_or(program));
    Some(rest)
}

/// What follows `etcd[1817]: ` in any other layout of syslog, unless etcd's line has a start before that.
pub fn past_etcd_process<'a>(
    text: &'a str,
    line_start: Option<usize>,
    calendar: &Calendar,
    envelope: &mut Envelope<'a>,
) -> Option<&'a str> {
    static PROCESS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"^[^"{]*?etcd[0-9a-z._-]*\[[0-9]+\]:( |$)"#).expect("a valid pattern"));
    let end = PROCESS.find(text)?.end();
    if line_start.is_some_and(|start| start < end) {
        return None;
    }
    let dated = Written::split(text).map(|(time, _)| (calendar.resolve(time), Clock::Wrapper));
    let time = dated.or_else(|| Some((calendar.split_yearless(text)?.0?, Clock::Yearless)));
    (envelope.time, envelope.author) = (time.or(envelope.time), Author::Etcd);
    Some(&text[end..])
}

pub fn name_length(text: &str) -> usize {
    text.bytes()
        .take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.' | b'/' | b'@'))
        .count()
}

/// `text` without the colour and cursor codes of a terminal.
pub fn without_colours(text: &str) -> Cow<'_, str> {
    static CODE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\x1b\[[0-9;?]*[A-Za-z]").expect("a valid pattern"));
    if memchr::memchr(0x1b, text.as_bytes()).is_some() {
        CODE.replace_all(text, "")
    } else {
        Cow::Borrowed(text)
    }
}
