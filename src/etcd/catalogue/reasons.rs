//! The reasons that one line proves. `reasons.tsv` has the rows, and says what their columns mean.

use std::sync::{LazyLock, OnceLock};

use foldhash::HashMap;
use regex::{Captures, Regex};

use super::rows;

/// In what situation a row's line is written, and so what it takes for the row to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Start,
    Join,
    Alone,
    Exit,
    OtherExit,
    Wait,
    Tls,
    Peer,
    Fault,
    Repeat,
    RepeatForPeer,
    Error,
}

impl When {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "start" => Self::Start,
            "join" => Self::Join,
            "alone" => Self::Alone,
            "exit" => Self::Exit,
            "other" => Self::OtherExit,
            "wait" => Self::Wait,
            "tls" => Self::Tls,
            "peer" => Self::Peer,
            "fault" => Self::Fault,
            "repeat" => Self::Repeat,
            "repeat_for_peer" => Self::RepeatForPeer,
            "error" => Self::Error,
            _ => return None,
        })
    }

    pub fn is_exit(self) -> bool {
        matches!(self, Self::Exit | Self::OtherExit) || self.ends_start()
    }

    pub fn ends_start(self) -> bool {
        matches!(self, Self::Start | Self::Join | Self::Alone)
    }
}

#[derive(Debug)]
pub struct Row {
    /// Its position in the table. An earlier row is more specific.
    pub rank: usize,
    pub reason: &'static str,
    /// Its place among the rows of its reason. Saved state names a row by the two, so a new row goes last among those.
    pub variant: usize,
    pub cause: &'static str,
    pub confidence: &'static str,
    pub when: When,
    pub fault: &'static str,
    pub command: &'static str,
    pub fix: &'static str,
    lines: &'static str,
    pattern: &'static str,
    /// Compiled on first use, as most runs need none.
    regex: OnceLock<Regex>,
}

pub static ROWS: LazyLock<Vec<Row>> = LazyLock::new(|| {
    let mut table: Vec<Row> = Vec::new();
    for [reason, cause, confidence, when, lines, pattern, fault, command, fix] in
        rows(include_str!("reasons.tsv"))
    {
        table.push(Row {
            rank: table.len(),
            reason,
            variant: table.iter().filter(|row| row.reason == reason).count(),
            cause,
            confidence,
            when: When::named(when).unwrap_or_else(|| panic!("no such `when`: {when}")),
            fault,
            command,
            fix,
            lines,
            pattern,
            regex: OnceLock::new(),
        });
    }
    table
});

static BY_LINES: LazyLock<HashMap<&'static str, Vec<&'static Row>>> = LazyLock::new(|| {
    let mut index = HashMap::<_, Vec<_>>::default();
    for row in &*ROWS {
        row.lines.split(',').for_each(|kind| index.entry(kind).or_default().push(row));
    }
    index
});

/// The rows for a line that is of these kinds, in the order of the table.
pub fn candidates<'a>(kinds: impl IntoIterator<Item = &'a str>) -> Vec<&'static Row> {
    let mut found =
        Vec::from_iter(kinds.into_iter().filter_map(|kind| BY_LINES.get(kind)).flatten().copied());
    found.sort_by_key(|row| row.rank);
    found
}

pub fn row(reason: &str, variant: usize) -> Option<&'static Row> {
    ROWS.iter().find(|row| row.variant == variant && row.reason == reason)
}

impl Row {
    pub fn find_in<'a>(&self, words: &'a str) -> Option<Captures<'a>> {
        let compile = || Regex::new(self.pattern).expect("the tests compile every pattern");
        self.regex.get_or_init(compile).captures(words)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::catalogue::{EVENTS, error_types};

    #[test]
    fn every_row_is_for_lines_that_exist_and_has_a_valid_pattern() {
        let is_known = |kind: &str| {
            ["exit", "panic", "tls", "error"].contains(&kind)
                || error_types().contains(kind)
                || EVENTS.iter().any(|event| event.about.name == kind)
        };
        for row in &*ROWS {
            assert!(row.lines.split(',').all(is_known), "{row:?}");
            assert_eq!(row.find_in("").is_some(), row.pattern == "^", "{row:?}");
        }
    }
}
