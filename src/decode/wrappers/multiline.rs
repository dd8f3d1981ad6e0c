//! Records that take more than one line.

use super::Channel;
use crate::decode::frames::{Frame, FrameKind, Output};
use crate::etcd::formats::{self, crash, klog};
use crate::etcd::scrape::{self, Part};
use crate::record::{MAX_RECORD_BYTES, ParseProblem};

/// Limit: Lines in a record. Its `parse_problem` is `too_many_lines`, and a stack dump continues in another record.
const MAX_RECORD_LINES: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The parts of a line that a container runtime has cut.
    Parts(Channel),
    /// A crash up to its first goroutine, where more headlines may come.
    CrashHead,
    Goroutines,
    /// An error in zap's console format, with its stack.
    ConsoleError,
    /// Pretty-printed JSON, with how many brackets are open.
    Json {
        depth: usize,
    },
    /// A klog trace.
    Trace {
        has_ended: bool,
    },
    /// Its lines are taken by [`Open::add_to_scrape`].
    Scrape,
}

impl Kind {
    /// The kind of record that `line` starts, if it may go on.
    #[inline]
    pub fn started_by(line: &str, is_native: bool) -> Option<Self> {
        if is_native {
            return (!line.starts_with('{') && formats::console_can_have_stack(line))
                .then_some(Self::ConsoleError);
        }
        match line {
            "{" | "[{" => Some(Self::Json { depth: 1 }),
            line if crash::starts_crash(line) => Some(Self::CrashHead),
            line if crash::starts_goroutine(line) => Some(Self::Goroutines),
            line if klog::starts_trace(line) => Some(Self::Trace { has_ended: false }),
            line if line.starts_with(scrape::START) => Some(Self::Scrape),
            _ => None,
        }
    }

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Json { depth: 0 } | Self::Trace { has_ended: true })
    }

    /// The state after `line`, or `None` if it is no part of the record.
    pub fn continued_by(self, line: &str) -> Option<Self> {
        match self {
            Self::CrashHead if crash::starts_goroutine(line) || line == "runtime stack:" => {
                Some(Self::Goroutines)
            }
            Self::CrashHead if crash::starts_crash(line) => Some(self),
            Self::ConsoleError if line.is_empty() || crash::starts_goroutine(line) => None,
            Self::CrashHead | Self::Goroutines | Self::ConsoleError => {
                crash::continues_dump(line).then_some(self)
            }
            Self::Json { depth: 1 } if line == "{" => None,
            Self::Json { depth } => {
                let is_value = line.starts_with(|c: char| "\"{}[]-".contains(c) || c.is_ascii_digit());
                let is_word = matches!(line.trim_end_matches(','), "" | "true" | "false" | "null");
                (is_value || is_word).then(|| Self::Json { depth: depth_after(depth, line) })
            }
            Self::Trace { .. } => {
                klog::continues_trace(line).then(|| Self::Trace { has_ended: klog::ends_trace(line) })
            }
            Self::Parts(_) | Self::Scrape => None,
        }
    }
}

fn depth_after(mut depth: usize, line: &str) -> usize {
    let (mut in_string, mut escaped) = (false, false);
    for byte in line.bytes() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = in_string,
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    depth
}

/// A record whose end has not been seen.
#[derive(Clone, Debug)]
pub struct Open {
    pub kind: Kind,
    /// As of its first line.
    pub frame: Frame,
    pub raw: String,
    pub content: String,
    lines: usize,
}

impl Open {
    pub fn new(kind: Kind, frame: Frame, raw: &str, content: &str) -> Self {
        Self { kind, frame, raw: raw.to_owned(), content: content.to_owned(), lines: 1 }
    }

    pub fn is_parts(&self) -> bool {
        matches!(self.kind, Kind::Parts(_))
    }

    /// The limit that one more line would pass.
    pub fn limit_passed_by(&self, raw: &str) -> Option<ParseProblem> {
        if self.lines >= MAX_RECORD_LINES {
            return Some(ParseProblem::TooManyLines);
        }
        (self.raw.len() + raw.len() >= MAX_RECORD_BYTES).then_some(ParseProblem::TooLong)
    }

    /// Appends a line. `raw` is `None` if an earlier line's raw text already includes it.
    pub fn add(&mut self, raw: Option<&str>, content: &str, problem: Option<ParseProblem>) {
        if let Some(raw) = raw {
            self.raw.extend(["\n", raw]);
        }
        self.content.extend([if self.is_parts() { "" } else { "\n" }, content]);
        self.frame.problem = self.frame.problem.or(problem);
        self.lines += 1;
    }

    /// Keeps only what a sample holds. `None` for the first line of something else.
    pub fn add_to_scrape(&mut self, line: &str) -> Option<Part> {
        let part = scrape::part_of(line);
        let is_log = || {
            line.starts_with('{') || line.split(' ').count() > 3 || super::unknown::find_line(line).is_some()
        };
        match part {
            _ if line.starts_with(scrape::START) => return None,
            Part::Unreadable if is_log() => return None,
            Part::Unreadable => self.frame.problem = Some(ParseProblem::Truncated),
            Part::Needed if self.content.len() + line.len() >= MAX_RECORD_BYTES => {
                self.frame.problem = Some(ParseProblem::TooLong)
            }
            Part::Needed => self.add(None, line, None),
            Part::Unneeded | Part::End => {}
        }
        Some(part)
    }

    pub fn emit(self, output: &mut Output<'_>) {
        let kind = match self.kind {
            Kind::CrashHead | Kind::Goroutines => FrameKind::Dump,
            Kind::Scrape => FrameKind::Scrape,
            _ => FrameKind::Line,
        };
        let raw = self.raw.trim_end();
        // A slice of `raw`, where it can be one, lets masking keep the lines as they were.
        let content = if raw == self.content.trim_end() { raw } else { self.content.trim_end() };
        output.push(Frame { kind, ..self.frame }, raw, content.trim_start());
    }
}
