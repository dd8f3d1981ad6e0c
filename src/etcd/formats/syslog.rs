//! rsyslog writes each control character as `#` and three octal digits. Tabs and line ends matter here.

use std::borrow::Cow;

pub const TAB: &str = "#011";
pub const NEWLINE: &str = "#012";

pub fn unescape(text: &str) -> String {
    text.replace(TAB, "\t").replace(NEWLINE, "\n")
}

/// A stack dump with its tabs and line ends, if rsyslog has escaped them.
pub fn unescape_dump(dump: &str) -> Cow<'_, str> {
    let is_escaped = dump.contains("\n#011") || dump.contains("#012goroutine ");
    if is_escaped { unescape(dump).into() } else { dump.into() }
}
