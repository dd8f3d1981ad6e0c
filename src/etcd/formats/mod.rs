//! The line formats that etcd writes, each read into the same [`Entry`].

mod bracketed;
mod console;
pub mod crash;
mod fields;
pub mod klog;
mod plain;
mod syslog;
mod zap;

use super::time::{Calendar, Written};
use super::{Author, json};
use crate::record::{Clock, Level, ParseProblem, Timestamp};
pub use console::can_have_stack as console_can_have_stack;
pub use fields::LineFields;
pub use plain::{is_etcd_package, past_etcd_package};

#[derive(Clone, Copy)]
pub enum Message<'a> {
    Escaped(&'a str),
    Plain(&'a str),
}

impl<'a> Message<'a> {
    #[inline]
    pub fn plain(&self) -> std::borrow::Cow<'a, str> {
        match *self {
            Self::Escaped(escaped) => crate::record::text::unescape(escaped),
            Self::Plain(plain) => plain.into(),
        }
    }
}

/// How much the format says about who wrote the line.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FormatOrigin {
    /// A format that etcd uses.
    Etcd,
    /// Text that is etcd's only if the catalogue or the wrapper says so.
    Bare,
    /// A format that etcd does not use.
    Foreign,
    /// A crash that the Go runtime printed.
    Crash,
}

/// One record, as its format gives it.
pub struct Entry<'a> {
    pub format_origin: FormatOrigin,
    pub time: Option<(Timestamp, Clock)>,
    /// The time as it stands in a line of text, where it may state no zone.
    pub written: Option<Written>,
    pub level: Option<Level>,
    pub message: Message<'a>,
    /// Plain text, as are the next two. A JSON line has them among its `fields`.
    pub logger: Option<&'a str>,
    pub caller: Option<&'a str>,
    pub stacktrace: Option<&'a str>,
    pub fields: Option<&'a LineFields<'a>>,
    pub problem: Option<ParseProblem>,
}

impl<'a> Entry<'a> {
    fn new(format_origin: FormatOrigin, message: &'a str) -> Self {
        let message = Message::Plain(message);
        Self {
            format_origin,
            time: None,
            written: None,
            level: None,
            message,
            logger: None,
            caller: None,
            stacktrace: None,
            fields: None,
            problem: None,
        }
    }

    /// Whether a line that the catalogue does not know is still etcd's.
    pub fn seems_etcds(&self, author: Author) -> bool {
        if self.fields.and_then(|fields| json::string(fields.logger)) == Some(super::CLIENT_LOGGER) {
            return false;
        }
        let by_format = match self.format_origin {
            FormatOrigin::Etcd | FormatOrigin::Crash => author != Author::Other,
            FormatOrigin::Bare => author == Author::Etcd,
            FormatOrigin::Foreign => false,
        };
        by_format || self.logger.is_some_and(plain::is_etcd_package)
    }
}

/// Reads the first record of `text`, and gives it to `take` with its length, which it also returns.
/// A callback, because an entry may borrow from a normalized copy that lives only during the call.
#[inline(always)]
pub fn read(
    text: &str,
    is_dump: bool,
    calendar: &Calendar,
    mut take: impl FnMut(&Entry<'_>, usize),
) -> usize {
    let mut fields = LineFields::default();
    if let Some(length) = fields.scan(text, true)
        && let Some(entry) = zap::entry(&fields, calendar)
    {
        take(&entry, length);
        return length;
    }
    read_other(text, is_dump, calendar, &mut take)
}

fn read_other(
    text: &str,
    is_dump: bool,
    calendar: &Calendar,
    take: &mut dyn FnMut(&Entry<'_>, usize),
) -> usize {
    if is_dump {
        take(&crash::entry(&syslog::unescape_dump(text)), text.len());
        return text.len();
    }
    let read = plain::read(text, calendar, take)
        .or_else(|| console::read(text, calendar, take))
        .or_else(|| bracketed::read(text, calendar, take))
        .or_else(|| klog::read(text, calendar, take))
        .or_else(|| zap::read_unusual(text, calendar, take));
    read.unwrap_or_else(|| {
        take(&plain::unformatted(text, calendar), text.len());
        text.len()
    })
}

/// Whether `text` starts in one of etcd's formats.
#[inline]
pub fn starts(text: &str) -> bool {
    text.starts_with("{\"level\":\"")
        || plain::starts(text)
        || console::starts(text)
        || bracketed::starts(text)
}

/// A level in any of the spellings of zap, raft and gRPC.
#[inline]
fn level_named(name: &str) -> Option<Level> {
    Some(match name {
        "info" | "INFO" | "notice" | "NOTICE" => Level::Info,
        "warn" | "WARN" | "warning" | "WARNING" => Level::Warn,
        "error" | "ERROR" => Level::Error,
        "debug" | "DEBUG" | "trace" | "TRACE" => Level::Debug,
        "panic" | "PANIC" | "dpanic" | "DPANIC" => Level::Panic,
        "fatal" | "FATAL" => Level::Fatal,
        _ => return None,
    })
}
