//! Lines of plain text: capnslog, raft's and gRPC's own loggers, and Go's standard one.

use super::{Entry, FormatOrigin, level_named};
use crate::etcd::time::{Calendar, Written};
use crate::record::{Clock, Level, ParseProblem};

/// The length of `2020-12-17 21:15:14.065641 W `.
const CAPNSLOG_HEADER: usize = 29;

#[inline]
pub fn starts(text: &str) -> bool {
    capnslog(text).or_else(|| go_log(text)).is_some()
}

pub fn read(text: &str, calendar: &Calendar, take: &mut dyn FnMut(&Entry<'_>, usize)) -> Option<usize> {
    let line = &text[..joined_record(text).unwrap_or(text.len())];
    let (time, entry) = capnslog(line).or_else(|| go_log(line))?;
    take(&Entry { time: Some(calendar.own(time)), written: Some(time), ..entry }, line.len());
    Some(line.len())
}

/// Where a second record starts, as when `cat` joins a file that lacks its last newline.
fn joined_record(text: &str) -> Option<usize> {
    const SHORTEST_LINE: usize = 20;
    let rest = text.as_bytes().get(SHORTEST_LINE..)?;
    memchr::memchr2_iter(b'|', b'{', rest).map(|at| at + SHORTEST_LINE).find_map(|at| {
        match text.as_bytes()[at] {
            b'{' => text[at..].starts_with("{\"level\":\"").then_some(at),
            _ => at
                .checked_sub(CAPNSLOG_HEADER)
                .filter(|&start| start >= SHORTEST_LINE && text.get(start..).and_then(capnslog).is_some()),
        }
    })
}

/// `2020-12-17 21:15:14.065641 W | etcdserver: text`, with `[file.go:12]` after the time under `--debug`.
#[inline]
fn capnslog(text: &str) -> Option<(Written, Entry<'_>)> {
    let (time, rest) = Written::split(text)?;
    let (caller, rest) = match rest.strip_prefix(" [") {
        Some(rest) => rest.split_once(']').map(|(caller, rest)| (Some(caller), rest))?,
        None => (None, rest),
    };
    Some((time, Entry { caller, ..capnslog_after_time(rest.strip_prefix(' ')?)? }))
}

#[inline]
fn capnslog_after_time(text: &str) -> Option<Entry<'_>> {
    let level = match text.as_bytes().first()? {
        b'I' | b'N' => Level::Info,
        b'W' => Level::Warn,
        b'E' => Level::Error,
        b'C' => Level::Fatal,
        b'D' | b'T' => Level::Debug,
        _ => return None,
    };
    // A Markdown table escapes the bar.
    let rest = text[1..].strip_prefix(" |").or_else(|| text[1..].strip_prefix(r" \|"))?;
    let (logger, message) = split_package(rest.trim_ascii_start());
    Some(Entry { level: Some(level), logger, ..Entry::new(FormatOrigin::Etcd, message) })
}

/// A capnslog line that has lost some or all of its time.
fn capnslog_tail(text: &str) -> Option<Entry<'_>> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit() || "-:. ".contains(c));
    let entry = capnslog_after_time(rest).filter(|entry| entry.logger.is_some())?;
    Some(Entry { problem: Some(ParseProblem::Truncated), ..entry })
}

/// Whether a logger is named after a package that only etcd has.
pub fn is_etcd_package(logger: &str) -> bool {
    let root = logger.split('/').next().unwrap_or_default();
    root.starts_with("etcd") || matches!(root, "raft" | "rafthttp" | "mvcc" | "embed" | "wal")
}

/// The message that follows one of etcd's packages, where a paste has kept only those two.
pub fn past_etcd_package(text: &str) -> Option<&str> {
    let (package, message) = split_package(text);
    package.filter(|package| is_etcd_package(package)).map(|_| message)
}

fn split_package(text: &str) -> (Option<&str>, &str) {
    let length = text
        .bytes()
        .take_while(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'/' | b'_' | b'-'))
        .count();
    match text[length..].strip_prefix(": ") {
        Some(message) if length > 0 => (Some(&text[..length]), message),
        _ => (None, text),
    }
}

/// `2026/03/30 20:45:12 WARNING: text`, where the level may come first or be absent, and raft puts its name in front.
fn go_log(text: &str) -> Option<(Written, Entry<'_>)> {
    let (raft, rest) =
        text.strip_prefix("raft").map_or((None, text), |rest| (Some("raft"), rest.trim_ascii_start()));
    let (early_level, rest) = split_level(rest);
    let (time, rest) = Written::split(rest).filter(|_| rest.as_bytes()[4] == b'/')?;
    let (late_level, rest) = split_level(rest.strip_prefix(' ')?);
    let entry = match early_level.or(late_level) {
        Some(level) => Entry { level: Some(level), logger: raft, ..Entry::new(FormatOrigin::Etcd, rest) },
        // gRPC's messages are known with their first word, as they have it in the other formats.
        None if rest.starts_with("grpc: ") || rest.starts_with("transport: ") => {
            Entry::new(FormatOrigin::Bare, rest)
        }
        None => {
            let (logger, message) = split_package(rest);
            Entry { logger, ..Entry::new(FormatOrigin::Bare, message) }
        }
    };
    Some((time, entry))
}

fn split_level(text: &str) -> (Option<Level>, &str) {
    let length = text.bytes().take_while(u8::is_ascii_uppercase).count();
    match (level_named(&text[..length]), text[length..].strip_prefix(": ")) {
        (Some(level), Some(rest)) => (Some(level), rest),
        _ => (None, text),
    }
}

/// A message alone, or another program's line.
pub fn unformatted<'a>(text: &'a str, calendar: &Calendar) -> Entry<'a> {
    if let Some(entry) = logrus(text, calendar).or_else(|| capnslog_tail(text)) {
        return entry;
    }
    let level = text.starts_with("[WARNING] ").then_some(Level::Warn);
    Entry { level, ..Entry::new(FormatOrigin::Bare, text) }
}

/// `time="…" level=info msg="…"`, as k3s, RKE2 and k0s write their own lines.
fn logrus<'a>(text: &'a str, calendar: &Calendar) -> Option<Entry<'a>> {
    let (time, rest) = Written::split(text.strip_prefix("time=\"")?)?;
    let (level, message) = rest.strip_prefix("\" level=")?.split_once(' ')?;
    let time = Some((calendar.resolve(time), Clock::OwnCoarse));
    Some(Entry { time, level: level_named(level), ..Entry::new(FormatOrigin::Foreign, message) })
}
