//! Finds out whether a text that is not YAML only lacks quotes round a value.

use std::ops::Range;

use super::secrets::is_plain;
use super::snippet::{self, Quoter};
use super::yaml::{self, Place};

/// Each one costs a reading of the whole text.
const MAX_REPAIRS: usize = 16;

/// The end of the message about the fault at `place`, with its line.
pub fn advice(text: &str, place: Place, message: &str) -> String {
    const ADVICE: &str = "; put the value in single quotes";
    let as_it_is = || Quoter::of_broken(text, place).quote(place);
    let Some((mut repaired, value)) = repair(text, place) else {
        return if message.contains("for a tag") { ADVICE } else { "" }.to_owned() + &as_it_is();
    };
    // Once the file can be read, it is known whether the value is a secret. But one with a colon in it
    // may be two options that have run together.
    for _ in (0..MAX_REPAIRS).filter(|_| !text[value.clone()].contains(": ")) {
        match yaml::read(&repaired) {
            Ok((tree, places)) => {
                let line = Quoter::new(&repaired, &tree, &places).quote(Place::at(text, value.start));
                return format!("{ADVICE}, like this:{line}");
            }
            Err((next, _)) => match repair(&repaired, next) {
                Some((further, _)) => repaired = further,
                None => break,
            },
        }
    }
    ADVICE.to_owned() + &as_it_is()
}

/// The text with quotes round a value on the fault's line, and where that stood, if this mends the fault.
fn repair(text: &str, fault: Place) -> Option<(String, Range<usize>)> {
    let line = snippet::line(text, fault)?;
    let value = unquoted(&text[line.clone()])?;
    let value = line.start + value.start..line.start + value.end;
    let quoted = format!("'{}'", text[value.clone()].replace('\'', "''"));
    let repaired = [&text[..value.start], &quoted, &text[value.end..]].concat();
    let end = Place::at(&repaired, value.start + quoted.len());
    yaml::read(&repaired).err().is_none_or(|(next, _)| next > end).then_some((repaired, value))
}

/// The first value on a line that YAML cannot take as it is.
fn unquoted(line: &str) -> Option<Range<usize>> {
    let (mut rest, mut depth) = (line, 0);
    loop {
        rest = rest.trim_start_matches([' ', ',', '-']);
        let key = rest.split_once(": ").map(|(key, _)| key).filter(|key| key.chars().all(is_plain));
        let length = match (rest.chars().next()?, key) {
            (_, Some(key)) => key.len() + 1,
            (sign @ ('{' | '[' | '}' | ']'), _) if !rest.starts_with("{{") => {
                depth += if matches!(sign, '{' | '[') { 1 } else { -1 };
                1
            }
            _ => {
                let (start, value) = (line.len() - rest.len(), value_at(rest, depth > 0));
                if needs_quotes(value, depth > 0) {
                    return Some(start..start + value.len());
                }
                value.len().max(1)
            }
        };
        rest = rest.get(length..)?;
    }
}

/// What its writer takes for one value: brackets and quotes inside it are its own.
fn value_at(rest: &str, is_in_brackets: bool) -> &str {
    let (mut depth, mut quote) = (0, None);
    for (at, sign) in rest.char_indices() {
        match sign {
            _ if quote.is_some() => quote = quote.filter(|&open| open != sign),
            '"' | '\'' => quote = Some(sign),
            '#' if rest[..at].ends_with(' ') => return rest[..at].trim_end(),
            ',' | '}' | ']' if is_in_brackets && depth == 0 => return rest[..at].trim_end(),
            '{' | '[' | '(' => depth += 1,
            '}' | ']' | ')' => depth -= 1,
            _ => {}
        }
    }
    rest.trim_end()
}

fn needs_quotes(value: &str, is_in_brackets: bool) -> bool {
    match value.chars().next() {
        Some(quote @ ('"' | '\'')) => {
            value[1..].split_once(quote).is_some_and(|(_, after)| !after.is_empty())
        }
        Some('!' | '{' | '@' | '%' | '`') => true,
        // An alias is one plain word, and a glob is not.
        Some('*') => !value[1..].chars().all(is_plain),
        _ => value.contains(": ") || is_in_brackets && value.contains(['{', '[', ',']),
    }
}
