//! How figures and names are written for people.

use std::borrow::Cow;
use std::time::Duration;

use crate::record::{MemberId, Record};

/// About three digits: `850µs`, `494ms`, `5.87s`, `2m05s`.
pub fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let micros = duration.as_micros().min(u64::MAX as u128 / 2) as u64;
    let in_steps_of = |step: u64| (micros + step / 2) / step;
    match micros {
        ..1000 => figure(micros, 0, "µs"),
        1000..9950 => figure(in_steps_of(100), 1, "ms"),
        9950..999_500 => figure(in_steps_of(1000), 0, "ms"),
        999_500..9_995_000 => figure(in_steps_of(10_000), 2, "s"),
        9_995_000..59_950_000 => figure(in_steps_of(100_000), 1, "s"),
        _ if seconds < 3600 => format!("{}m{:02}s", seconds.max(60) / 60, seconds.max(60) % 60),
        _ if seconds < 172_800 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// For an estimate: `40 seconds`, `25 minutes`, `16 hours`, `3 days`.
pub fn rough_duration(duration: Duration) -> String {
    let (unit, name) = match duration.as_secs() {
        ..100 => (1, "second"),
        100..6000 => (60, "minute"),
        6000..172_800 => (3600, "hour"),
        _ => (86_400, "day"),
    };
    counted(duration.as_secs().saturating_add(unit / 2) / unit, name)
}

/// `digits`, of which there are more than `decimals`, with a point before the last `decimals` of them.
/// Incidents have many figures, and `format!` takes several times as long.
fn figure(digits: u64, decimals: usize, unit: &str) -> String {
    let mut text = String::with_capacity(16);
    text.push_str(itoa::Buffer::new().format(digits));
    if decimals > 0 {
        text.insert(text.len() - decimals, '.');
    }
    text + unit
}

/// In decimal units, as etcd writes sizes.
pub fn bytes(bytes: u64) -> String {
    match bytes {
        ..1000 => format!("{bytes} B"),
        1000..999_500 => format!("{:.0} kB", bytes as f64 / 1e3),
        999_500..999_950_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}

/// `1 record`, `2 records`.
pub fn counted(count: u64, noun: &str) -> String {
    [itoa::Buffer::new().format(count), " ", noun, if count == 1 { "" } else { "s" }].concat()
}

/// `2,942 lines`.
pub fn counted_in_thousands(count: u64, noun: &str) -> String {
    [in_thousands(count).as_str(), " ", noun, if count == 1 { "" } else { "s" }].concat()
}

/// `2,942`.
pub fn in_thousands(count: u64) -> String {
    let mut text = count.to_string();
    let digits = text.len();
    (1..digits).rev().filter(|at| (digits - at).is_multiple_of(3)).for_each(|at| text.insert(at, ','));
    text
}

/// `a`, `a and b`, `a, b and c`.
pub fn listed<T: AsRef<str>>(items: impl ExactSizeIterator<Item = T>) -> String {
    let (count, mut list) = (items.len(), String::with_capacity(64));
    for (index, item) in items.enumerate() {
        let separator = if index == 0 {
            ""
        } else if index + 1 == count {
            " and "
        } else {
            ", "
        };
        list.extend([separator, item.as_ref()]);
    }
    list
}

/// A path as one word that a shell takes literally, and a command does not take for a flag.
pub fn shell_word(path: &str) -> Cow<'_, str> {
    match path {
        _ if path.starts_with('-') => Cow::Owned(shell_word(&format!("./{path}")).into_owned()),
        _ if path
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'+'..=b':' | b'@'..=b'Z' | b'_' | b'=')) =>
        {
            Cow::Borrowed(path)
        }
        _ => Cow::Owned(format!("'{}'", path.replace('\'', r"'\''"))),
    }
}

pub fn shortened(text: &str, most_characters: usize) -> Cow<'_, str> {
    let may_be_longer = text.len() > most_characters;
    match may_be_longer.then(|| text.char_indices().nth(most_characters)).flatten() {
        Some((cut, _)) => Cow::Owned(format!("{}…", &text[..cut])),
        None => Cow::Borrowed(text),
    }
}

/// Cuts `text` to at most `width` characters, the last of which marks the cut.
pub fn fitted(text: &str, width: usize) -> Cow<'_, str> {
    if text.chars().nth(width).is_some() { shortened(text, width.saturating_sub(1)) } else { text.into() }
}

/// The record's message, with the member ids in Raft's messages replaced by the names that the stream has revealed.
pub fn message_with_names(record: Record<'_>) -> String {
    let name = |word: &str| {
        let id = MemberId::from_hex(word).filter(|_| word.len() >= MemberId::FEWEST_DIGITS_IN_TEXT)?;
        record.origin.peer(id)?.name.as_deref()
    };
    let is_gap = |c: char| !c.is_ascii_alphanumeric();
    let message = record.message();
    let parts = message.trim_end().split_inclusive(is_gap).flat_map(|part| {
        let (word, gap) = part.split_at(part.trim_end_matches(is_gap).len());
        [name(word).unwrap_or(word), gap]
    });
    parts.collect()
}

/// As [`fitted`], but cuts the middle, since keys and paths often differ only at the end.
pub fn fitted_in_middle(text: &str, width: usize) -> Cow<'_, str> {
    let (length, start) = (text.chars().count(), width.saturating_sub(1) / 3);
    if length <= width {
        return text.into();
    }
    text.chars().take(start).chain(['…']).chain(text.chars().skip(length + start + 1 - width)).collect()
}

/// Breaks a shell command between its words, with backslashes, so that it can still be copied.
pub fn wrapped_command(command: &str, width: usize) -> Vec<String> {
    let (mut lines, mut is_quoted) = (Vec::<String>::new(), false);
    let is_gap = |each: char| {
        is_quoted ^= each == '\'';
        each == ' ' && !is_quoted
    };
    for word in command.split(is_gap).filter(|word| !word.is_empty()) {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() + 3 <= width => {
                line.extend([" ", word])
            }
            Some(line) => {
                line.push_str(" \\");
                lines.push(format!("  {word}"));
            }
            None => lines.push(word.to_owned()),
        }
    }
    lines
}

/// The width of standard output, if it is a terminal that reports one. No layout fits in under 40 columns.
pub fn terminal_width() -> Option<usize> {
    let columns = rustix::termios::tcgetwinsize(std::io::stdout()).ok()?.ws_col;
    (columns > 0).then(|| usize::from(columns).max(40))
}

/// Breaks `text` at spaces into lines of about `width` characters.
pub fn wrapped(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < width => line.extend([" ", word]),
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}

/// What a request was for: `leases kube-system/kube-scheduler`, or the key outside Kubernetes.
pub fn object(record: Record<'_>) -> Option<String> {
    let fields = record.fields;
    let Some(resource) = fields.k8s_resource else {
        return fields.request.key.map(|key| record.plain(key).into_owned());
    };
    let [namespace, name] =
        [fields.k8s_namespace, fields.k8s_name].map(|part| part.map(|part| record.plain(part)));
    let resource = record.plain(resource);
    Some(match (namespace, name) {
        (Some(namespace), Some(name)) => [&resource, " ", &namespace, "/", &name].concat(),
        (Some(namespace), None) => [&resource, " in ", &namespace].concat(),
        (None, Some(name)) => [&resource, " ", &name].concat(),
        (None, None) => resource.into_owned(),
    })
}

/// The known word that `given` most likely meant.
pub fn closest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = known.into_iter().map(|word| (strsim::jaro_winkler(given, word), word));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, word)| word)
}

/// `; did you mean …?`, or nothing.
pub fn suggestion<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    closest(given, known).map(|word| format!("; did you mean `{word}`?")).unwrap_or_default()
}

/// Whether to colour what goes to a place that is, or is not, a terminal. See no-color.org.
pub fn wants_colour(terminal: bool) -> bool {
    let set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    let forced = std::env::var_os("CLICOLOR_FORCE").is_some_and(|value| !value.is_empty() && value != "0");
    !set("NO_COLOR") && (forced || terminal && !dumb)
}

/// The terminal's own palette, so that light and dark themes both work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Plain,
    Bold,
    Dim,
    Red,
    BoldRed,
    Green,
    Yellow,
    Blue,
    Magenta,
    Cyan,
    OnRed,
    OnYellow,
    OnBlue,
}

impl Style {
    pub fn paint(self, text: &str, colour: bool) -> Cow<'_, str> {
        let codes =
            ["", "1", "2", "31", "1;31", "32", "33", "34", "35", "36", "1;97;41", "1;30;43", "1;97;44"];
        if !colour || self == Self::Plain || text.trim().is_empty() {
            return Cow::Borrowed(text);
        }
        Cow::Owned(format!("\x1b[{}m{text}\x1b[0m", codes[self as usize]))
    }
}

/// Text from a server, made fit for one line of the log.
pub fn quoted(said: &str) -> String {
    let said = shortened(said.trim(), 300);
    crate::record::text::printable(&said.split_whitespace().collect::<Vec<_>>().join(" ")).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_round_into_the_next_unit() {
        let micros =
            [850, 4200, 494_338, 999_700, 5_873_415, 9_999_000, 59_990_000, 125_000_000, 7_260_000_000];
        let shown = micros.map(|micros| duration(Duration::from_micros(micros)));
        assert_eq!(shown, ["850µs", "4.2ms", "494ms", "1.00s", "5.87s", "10.0s", "1m00s", "2m05s", "2h01m"]);
    }
}
