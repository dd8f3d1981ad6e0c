//! zap's console format: time, level, logger, caller, message and fields, between tabs, which a
//! terminal or a paste may have turned into spaces, and rsyslog into `#011`.

use serde::de::IgnoredAny;

use super::{Entry, FormatOrigin, LineFields, level_named, syslog};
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

fn is_from_rsyslog(text: &str) -> bool {
    Written::split(text).is_some_and(|(_, rest)| rest.starts_with(syslog::TAB))
}

fn level_of(text: &str) -> Option<Level> {
    /// Enough for any header. The search for a line behind an unknown prefix asks at many places.
    const MAX_HEADER_BYTES: usize = 512;
    let level = |text: &str| header(text).map(|header| header.level);
    level(text).or_else(|| {
        let start = is_from_rsyslog(text).then(|| &text[..text.floor_char_boundary(MAX_HEADER_BYTES)])?;
        level(&syslog::unescape(start))
    })
}

pub fn starts(text: &str) -> bool {
    level_of(text).is_some()
}

/// Whether zap writes a stack trace on the lines after this one.
pub fn can_have_stack(text: &str) -> bool {
    level_of(text) >= Some(Level::Error)
}

pub fn read(text: &str, calendar: &Calendar, take: &mut dyn FnMut(&Entry<'_>, usize)) -> Option<usize> {
    let mut take = |entry: &Entry<'_>| take(entry, text.len());
    if is_from_rsyslog(text) {
        let (line, stacktrace) = without_rsyslog_escapes(text);
        read_line(&line, stacktrace.as_deref(), calendar, &mut take)?;
    } else {
        let (line, stacktrace) =
            text.split_once('\n').map_or((text, None), |(line, stack)| (line, Some(stack)));
        read_line(line, stacktrace, calendar, &mut take)?;
    }
    Some(text.len())
}

/// The line and its stack trace. JSON has escapes of its own, so a `#011` among the fields is just that.
fn without_rsyslog_escapes(text: &str) -> (String, Option<String>) {
    let first_line = text.split('\n').next().unwrap_or(text);
    let (start, end) = match first_line.find("#011{\"") {
        Some(tab) => {
            let start = tab + syslog::TAB.len();
            let mut values =
                serde_json::Deserializer::from_str(&first_line[start..]).into_iter::<IgnoredAny>();
            let is_whole = matches!(values.next(), Some(Ok(_)));
            (start, if is_whole { start + values.byte_offset() } else { first_line.len() })
        }
        None => {
            let end = first_line.find(syslog::NEWLINE).filter(|_| can_have_stack(text));
            let end = end.unwrap_or(first_line.trim_end_matches(syslog::NEWLINE).len());
            (end, end)
        }
    };
    let rest = syslog::unescape(&text[end..]);
    let (line_end, stack) = rest.split_once('\n').unwrap_or((&rest, ""));
    let line = syslog::unescape(&text[..start]) + &text[start..end] + line_end;
    (line, Some(stack.trim_end()).filter(|stack| !stack.is_empty()).map(str::to_owned))
}

fn read_line(
    line: &str,
    stacktrace: Option<&str>,
    calendar: &Calendar,
    take: &mut dyn FnMut(&Entry<'_>),
) -> Option<()> {
    let Header { time, level, logger, caller, rest } = header(line)?;
    let object_start =
        rest.match_indices("{\"").map(|(at, _)| at).find(|&at| rest[..at].ends_with([' ', '\t']));
    let (message, object) = rest.split_at(object_start.unwrap_or(rest.len()));
    let normalized =
        object_start.map(|_| json::normalize(object)).filter(|normalized| normalized.length == object.len());
    let mut fields = LineFields::default();
    let has_fields =
        normalized.as_ref().is_some_and(|normalized| fields.scan(&normalized.object, false).is_some());
    let message = if has_fields { message } else { rest }.trim_ascii_start();
    let format_origin = if caller.is_some() { FormatOrigin::Etcd } else { FormatOrigin::Bare };
    let entry = Entry {
        time: Some((calendar.resolve(time), Clock::Own)),
        written: Some(time),
        level: Some(level),
        logger,
        caller,
        stacktrace,
        fields: has_fields.then_some(&fields),
        problem: normalized.as_ref().and_then(|normalized| normalized.problem),
        ..Entry::new(format_origin, message.strip_suffix('\t').unwrap_or(message.trim_ascii_end()))
    };
    take(&entry);
    Some(())
}

#[cfg(test)]
mod tests {
    use crate::LogReader;

    const RECORDS: [&str; 6] = [
        "2026-02-03T04:05:06.100000Z\tinfo\traft\tv3@v3.6.0/raft.go:970\tc3 became leader at term 7",
        "2026-02-03T04:05:06.200000Z\twarn\twal/wal.go:845\tslow fdatasync\t{\"took\": \"3.5s\", \"note\": \"a#011b#012\"}",
        "2026-02-03T04:05:06.300000Z\tinfo\tauth/store.go:1\tdeleted a simple token\t{\"token\": \"aBcDeFgHiJkLmNoP.12\"}",
        "2026-02-03T04:05:06.400000Z\terror\tembed/etcd.go:9\tsetting up serving from embedded etcd failed.\t{\"error\": \"EOF\"}\nembed.serve\n\tembed/etcd.go:9",
        "2026-02-03T04:05:06.500000Z\terror\tembed/etcd.go:9\tno fields\nembed.serve\n\tembed/etcd.go:9",
        "panic: at the disco\n\ngoroutine 1 [running]:\nmain.main()\n\t/src/main.go:12 +0x1d",
    ];

    /// The records, without the fields that tell where in the file they were.
    fn read(log: impl Fn(&str) -> String) -> Vec<String> {
        let with_prefix = |line: &str| format!("Feb  3 04:05:06 cp-3 etcd[77]: {line}\n");
        let log: String =
            RECORDS.map(log).iter().flat_map(|record| record.lines()).map(with_prefix).collect();
        let batch = LogReader::new("syslog").read(log + &with_prefix(RECORDS[0]));
        let shown = batch.iter().map(|record| {
            assert!(!record.raw().contains("aBcDeF"), "{}", record.raw());
            let fields = record.all().filter(|(name, _)| !["record_id", "log_line"].contains(name));
            format!("{:?}", fields.collect::<Vec<_>>())
        });
        shown.collect()
    }

    #[test]
    fn rsyslogs_escapes_for_tabs_and_line_ends_change_no_field() {
        let wanted = read(str::to_owned);
        assert_eq!(wanted.len(), RECORDS.len() + 1);
        assert!(wanted[1].contains("disk.slow_fsync") && wanted[1].contains("a#011b#012"), "{}", wanted[1]);
        assert!(wanted[3..6].iter().all(|record| record.contains("stacktrace")));
        assert_eq!(read(|record| record.replace('\t', "#011")), wanted);
        assert_eq!(read(|record| record.replace('\t', "#011").replace('\n', "#012")), wanted);
        assert_eq!(read(|record| record.replace('\t', "#011").replace('\n', "#012") + "#012"), wanted);
    }
}
