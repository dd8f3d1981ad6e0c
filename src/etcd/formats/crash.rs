//! What the Go runtime prints when it ends a process, and the stack traces of zap's console format.

use std::sync::LazyLock;

use regex::Regex;

use super::{Entry, FormatOrigin};
use crate::record::{Level, ParseProblem};

/// The level and the message of a line that starts a crash.
fn headline(line: &str) -> Option<(Level, &str)> {
    const FATAL: [&str; 7] = [
        "unexpected fault address",
        "runtime: ",
        "SIGQUIT: ",
        "SIGABRT: ",
        "SIGILL: ",
        "SIGSEGV: ",
        "SIGBUS: ",
    ];
    if let Some(message) = line.strip_prefix("panic: ") {
        return Some((Level::Panic, message.strip_suffix(" [recovered]").unwrap_or(message)));
    }
    let message = line
        .strip_prefix("fatal error: ")
        .or(FATAL.iter().any(|start| line.starts_with(start)).then_some(line));
    message.map(|message| (Level::Fatal, message))
}

pub fn starts_crash(line: &str) -> bool {
    headline(line).is_some()
}

pub fn starts_goroutine(line: &str) -> bool {
    line.starts_with("goroutine ") && line.ends_with("]:")
}

/// Whether a line, less its indentation, can be part of a stack dump.
pub fn continues_dump(line: &str) -> bool {
    static FRAME: LazyLock<Regex> = LazyLock::new(|| {
        let kinds = [
            r"[!-~]*[./][!-~]*\(.*\)$",                // a call
            r"[\w.-]+[./][\w./()*@%\[\]{}·-]*[\w\]]$", // a function, as zap writes it
            r"(#011)?[!-~]+\.(go|s|c):[0-9]+( .*)?$",  // its place; syslog spells a tab #011
            r"(created by |panic\(|\[signal |\.\.\.|PC=0x|runtime stack:|exit status |-----$)",
            r"[a-z0-9]{2,7} +0x[0-9a-f]+$", // a register
        ];
        Regex::new(&format!("^(?:{})", kinds.join("|").replace(r"\w", "0-9A-Za-z_")))
            .expect("a valid pattern")
    });
    line.is_empty() || starts_goroutine(line) || FRAME.is_match(line)
}

/// A dump without its headline may be from a recovered panic, so it is no crash by itself.
pub fn entry(dump: &str) -> Entry<'_> {
    let (first, rest) = dump.split_once('\n').unwrap_or((dump, ""));
    match headline(first.trim()) {
        Some((level, message)) => {
            let stacktrace = Some(rest.trim_matches('\n')).filter(|stack| !stack.is_empty());
            Entry { level: Some(level), stacktrace, ..Entry::new(FormatOrigin::Crash, message) }
        }
        None => Entry {
            level: Some(Level::Error),
            stacktrace: Some(dump),
            problem: Some(ParseProblem::Truncated),
            ..Entry::new(FormatOrigin::Etcd, first.trim())
        },
    }
}
