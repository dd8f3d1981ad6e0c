//! Prefixes that are not known: finds etcd's line behind them, and remembers their shape.

use std::sync::LazyLock;

use regex::Regex;

use super::prefixes::{cri, name_length};
use crate::decode::envelope::Envelope;
use crate::etcd::Author;
use crate::etcd::formats::crash;
use crate::etcd::time::{Calendar, Written};
use crate::record::Clock;

/// Limit: Unknown line prefixes remembered for one stream. The oldest is forgotten.
const MAX_SHAPES: usize = 64;
/// Limit: Bytes in an unknown line prefix that is remembered. etcd's lines are still found behind a longer one, but the
/// lines of a stack dump are not.
///
/// A DNS name can have this many bytes.
const MAX_SHAPE_BYTES: usize = 253;

/// The prefixes seen so far, so that they are also found before a line that has no format, as in a panic.
#[derive(Debug, Default)]
pub struct Shapes(Vec<String>);

impl Shapes {
    pub fn learn(&mut self, prefix: &str) {
        // A few bytes without a separator would match lines that have no prefix.
        let is_telling = prefix.len() >= 8 || prefix.ends_with([' ', '\t', ':']);
        if is_telling && prefix.len() <= MAX_SHAPE_BYTES {
            if self.0.len() == MAX_SHAPES {
                self.0.remove(0);
            }
            self.0.push(prefix.to_owned());
        }
    }

    /// The length of the prefix that starts `text`, if it is like one that was learned.
    pub fn find(&self, text: &str) -> Option<usize> {
        self.0.iter().filter_map(|shape| length_like(shape.as_bytes(), text.as_bytes())).max()
    }
}

/// Any number stands for any other, as a prefix often holds a time, a line number or a member's ordinal.
fn length_like(mut shape: &[u8], text: &[u8]) -> Option<usize> {
    let digits = |bytes: &[u8]| bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let mut rest = text;
    while let Some(first) = shape.first() {
        match (digits(shape), digits(rest)) {
            (wanted @ 1.., found @ 1..) => (shape, rest) = (&shape[wanted..], &rest[found..]),
            _ if rest.first() == Some(first) => (shape, rest) = (&shape[1..], &rest[1..]),
            // An empty line may have lost the space after its prefix.
            _ if rest.is_empty() && shape.trim_ascii().is_empty() => break,
            _ => return None,
        }
    }
    Some(text.len() - rest.len())
}

/// Where a crash starts behind a prefix. Programs also report panics in their sentences, so the
/// prefix must name a member or have no words.
pub fn find_crash(text: &str, calendar: &Calendar) -> Option<usize> {
    let start = text.find("panic: ").or_else(|| text.find("fatal error: ")).filter(|&start| start > 0)?;
    let (prefix, mut unused) = (&text[..start], Envelope::default());
    let is_prefix = !prefix.contains(char::is_lowercase) || read(prefix, calendar, &mut unused).is_some();
    (is_prefix && !crash::starts_crash(text)).then_some(start)
}

/// `rest` without the end of the table row or the code span that `prefix` starts.
pub fn without_closing<'a>(prefix: &str, rest: &'a str) -> &'a str {
    let opening = prefix.chars().next().filter(|mark| matches!(mark, '|' | '│' | '`' | '\''));
    // Fluent Bit's `key_value` lines have quotes around a value, and do not escape those in it.
    let opening = opening.or(prefix.ends_with("=\"").then_some('"'));
    opening.and_then(|mark| rest.trim_end().strip_suffix(mark)).unwrap_or(rest)
}

/// Where etcd's line starts behind a prefix that is not known.
pub fn find_line(text: &str) -> Option<usize> {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        let time = "[0-9]{2}:[0-9]{2}:[0-9]{2}";
        let formats = [
            r#"\{ ?"(level|ts|caller|msg|logger)" ?:"#.to_owned(),
            format!(r"[0-9]{{4}}-[0-9]{{2}}-[0-9]{{2}}[ T]{time}"),
            format!(r"(raft ?|[A-Z]{{4,7}}: |\[)?[0-9]{{4}}/[0-9]{{2}}/[0-9]{{2}} {time}"),
        ];
        Regex::new(&formats.join("|")).expect("a valid pattern")
    });
    let is_line = |rest: &str| match rest.starts_with('{') {
        true => rest.contains("\"msg\""),
        false => {
            super::is_native(rest)
                || Written::split(rest).is_some_and(|(_, after)| after.get(1..).and_then(cri).is_some())
        }
    };
    // A prefix has few times of its own. The limit keeps a line that is full of them cheap.
    START
        .find_iter(text)
        .take(8)
        .map(|found| found.start())
        .find(|&start| start > 0 && is_line(&text[start..]))
}

/// Reads an unknown prefix. If it has one of the shapes that name a member, returns that part.
pub fn read<'a>(prefix: &'a str, calendar: &Calendar, envelope: &mut Envelope<'a>) -> Option<&'a str> {
    let mut names = prefix;
    // `stern --timestamps` and its like put a time between the names and the line.
    let time_start = prefix.trim_end().rfind(' ').map_or(0, |space| space + 1);
    if let Some((time, _)) = Written::split(&prefix[time_start..]).filter(|(time, _)| time.has_zone()) {
        (envelope.time, names) = (Some((calendar.resolve(time), Clock::Wrapper)), &prefix[..time_start]);
    }
    let is_name = |word: &&str| {
        let starts_well = word.starts_with(|c: char| c.is_ascii_lowercase());
        starts_well && word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
    };
    let words: Vec<&str> = names.split_ascii_whitespace().take(4).collect();
    match words[..] {
        // stern
        [.., pod, container]
            if words.len() <= 3 && words.iter().all(is_name) && container.contains("etcd") =>
        {
            (envelope.pod, envelope.container, envelope.author) = (pod, container, Author::Etcd);
            envelope.namespace = if words.len() == 3 { words[0] } else { envelope.namespace };
        }
        // `node: ` from talosctl, `file:` or `file:12:` from grep, and `[name] ` from many.
        [word] => {
            let bracketed = word.strip_prefix('[').and_then(|word| word.strip_suffix(']'));
            let name = bracketed.or_else(|| Some(word.split_once(':').filter(|_| word.ends_with(':'))?.0))?;
            let is_address = name.parse::<std::net::Ipv4Addr>().is_ok();
            if name_length(name) < name.len()
                || !is_address && !name.contains(|c: char| c.is_ascii_alphabetic())
            {
                return None;
            }
            *if names.ends_with(": ") { &mut envelope.node } else { &mut envelope.label } = name;
        }
        _ => return None,
    }
    Some(names)
}
