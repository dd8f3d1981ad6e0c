//! Where a value ends, in a line that may be JSON or plain text. No value runs past the end of a JSON string.

use std::ops::Range;

/// What follows a flag in a sentence or in a usage text, where it is not the flag's value.
const PROSE: [&str; 22] = [
    "and", "are", "argument", "can", "cannot", "flag", "flags", "for", "has", "if", "in", "instead", "is",
    "must", "option", "or", "requires", "should", "string", "to", "was", "with",
];

pub struct Values<'a> {
    text: &'a str,
    /// No string of JSON, or of a field in brackets, ends after this position.
    last_bracket: usize,
}

impl<'a> Values<'a> {
    pub fn of(text: &'a str) -> Self {
        Self { text, last_bracket: memchr::memrchr2(b'}', b']', text.as_bytes()).unwrap_or(0) }
    }

    /// `fills_string` says that the setting began with the string, so that any quote ends it.
    pub fn rest_of_line(&self, start: usize, fills_string: bool) -> Range<usize> {
        let signs = self.signs(start).take_while(|(_, sign)| !(fills_string && *sign == "\""));
        start..signs.last().map_or(start, |(end, _)| end)
    }

    /// Up to a space, or else the inside of the quotes that it starts with.
    pub fn word(&self, start: usize) -> Range<usize> {
        let mut signs = self.signs(start).peekable();
        let Some((start, quote)) = signs.next_if(|(_, sign)| matches!(*sign, "\"" | "'" | "\\\"")) else {
            let word = signs.take_while(|(_, sign)| !matches!(*sign, " " | "\t"));
            // These at its end close what the word is in.
            let last = word.filter(|(_, sign)| !matches!(*sign, "\"" | "]")).last();
            return start..last.map_or(start, |(end, _)| end);
        };
        // In a JSON string, a backslash that escapes the quote is itself escaped.
        let mut is_escaped = false;
        let inside = signs.take_while(|(_, sign)| {
            let closes = *sign == quote && !is_escaped;
            is_escaped = quote == "\\\"" && *sign == "\\\\" && !is_escaped;
            !closes
        });
        start..inside.last().map_or(start, |(end, _)| end)
    }

    /// The word after a flag and a space, unless it is the next flag or part of a sentence.
    pub fn argument(&self, start: usize) -> Option<Range<usize>> {
        let word = (!self.text[start..].starts_with('-')).then(|| self.word(start))?;
        (!PROSE.contains(&self.text[word.clone()].trim_end_matches([',', '.', ':']))).then_some(word)
    }

    /// Each character or escape with its end, up to the end of the line or of the JSON string.
    fn signs(&self, mut at: usize) -> impl Iterator<Item = (usize, &'a str)> {
        std::iter::from_fn(move || {
            let rest = &self.text[at..];
            let length = rest.chars().take(1 + usize::from(rest.starts_with('\\'))).map(char::len_utf8).sum();
            let (sign, after) = rest.split_at(length);
            let ends_string = sign == "\""
                && at < self.last_bracket
                && after.trim_ascii_start().starts_with([',', ':', '}', ']']);
            (!ends_string && !matches!(sign, "" | "\n")).then(|| {
                at += length;
                (at, sign)
            })
        })
    }
}
