//! What etcd's messages and errors mean. The knowledge is in the `.tsv` files beside this one.

mod errors;
pub mod pattern;
pub mod reasons;

use std::cmp::Reverse;
use std::sync::LazyLock;

use foldhash::{HashMap, HashSet};

use crate::record::{Tag, Tags};
pub use errors::classify_error;
use pattern::{Captures, Pattern, Shape};

/// What an event, a tag or a cause means to an operator.
#[derive(Clone, Copy, Debug)]
pub struct Explanation {
    pub name: &'static str,
    /// `yes`, `often` or `no`.
    pub harmless: &'static str,
    pub meaning: &'static str,
    pub action: &'static str,
}

#[derive(Debug)]
pub struct Event {
    pub tags: Tags,
    pub about: Explanation,
}

pub static EVENTS: LazyLock<Vec<Event>> = LazyLock::new(|| {
    let event = |[name, tags, harmless, meaning, action]: [&'static str; 5]| Event {
        tags: read_tags(tags),
        about: Explanation { name, harmless, meaning, action },
    };
    rows(include_str!("events.tsv")).map(event).collect()
});

/// Whether lines of this event are always a sign of trouble.
pub fn is_harmful(event_name: &str) -> bool {
    static HARMFUL: LazyLock<HashSet<&str>> = LazyLock::new(|| {
        EVENTS.iter().filter(|event| event.about.harmless == "no").map(|event| event.about.name).collect()
    });
    HARMFUL.contains(event_name)
}

pub fn tags() -> impl Iterator<Item = Explanation> {
    explanations(include_str!("tags.tsv"))
}

/// The rows of a table with the columns of an [`Explanation`].
pub fn explanations(table: &'static str) -> impl Iterator<Item = Explanation> {
    rows(table).map(|[name, harmless, meaning, action]| Explanation { name, harmless, meaning, action })
}

/// Each pattern with the name of its event.
pub fn messages() -> impl Iterator<Item = [&'static str; 2]> {
    rows(include_str!("messages.tsv"))
}

/// The rows of a table that is compiled in. The tests read every table, so a bad row cannot ship.
pub fn rows<const COLUMNS: usize>(table: &'static str) -> impl Iterator<Item = [&'static str; COLUMNS]> {
    table.lines().skip(1).filter(|row| !row.is_empty() && !row.starts_with('#')).map(|row| {
        let mut cells = row.splitn(COLUMNS, '\t');
        std::array::from_fn(|_| cells.next().unwrap_or_else(|| panic!("too few columns: {row}")))
    })
}

fn read_tags(cell: &str) -> Tags {
    let names = cell.split(',').filter(|name| *name != "-");
    names.map(|name| Tag::named(name).unwrap_or_else(|| panic!("no such tag: {name}"))).collect()
}

type Candidates = Vec<(Pattern, &'static Event)>;

/// Patterns are indexed by their first word, so that a message is tried against only a few.
#[derive(Default)]
struct Index {
    exact: HashMap<&'static str, &'static Event>,
    by_first_word: HashMap<&'static str, Candidates>,
    by_word_after_id: HashMap<&'static str, Candidates>,
    unfiled: Candidates,
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let events: HashMap<&str, &Event> = EVENTS.iter().map(|event| (event.about.name, event)).collect();
    let mut index = Index::default();
    for [name, text] in messages() {
        let event = *events.get(name).unwrap_or_else(|| panic!("no such event: {name}"));
        let pattern = Pattern::new(text.trim_end());
        // A word that runs into a capture may be longer in the message.
        let whole_word =
            |literal: &'static str| Some(first_word(literal)).filter(|word| word.len() < literal.len());
        let candidates = match (pattern.parts.first(), whole_word(pattern.start)) {
            (None, _) => {
                index.exact.insert(pattern.start, event);
                continue;
            }
            (_, Some(word)) => index.by_first_word.entry(word).or_default(),
            (Some((capture, literal)), _) if pattern.start.is_empty() && capture.shape == Shape::HexId => {
                match literal.get(1..).and_then(whole_word) {
                    Some(word) => index.by_word_after_id.entry(word).or_default(),
                    None if literal.ends_with(|c: char| c.is_ascii_alphabetic())
                        && pattern.parts.len() == 1 =>
                    {
                        index.by_word_after_id.entry(first_word(&literal[1..])).or_default()
                    }
                    None => &mut index.unfiled,
                }
            }
            _ => &mut index.unfiled,
        };
        candidates.push((pattern, event));
    }
    let filed = index.by_first_word.values_mut().chain(index.by_word_after_id.values_mut());
    for candidates in filed.chain([&mut index.unfiled]) {
        candidates.sort_by_key(|(pattern, _)| Reverse(pattern.literal_length()));
    }
    index
});

fn first_word(text: &str) -> &str {
    &text[..text.bytes().take_while(u8::is_ascii_alphabetic).count()]
}

/// The event of `message`. What its pattern captured is left in `captures`.
pub fn find<'a>(message: &'a str, captures: &mut Captures<'a>) -> Option<&'static Event> {
    let (index, message) = (&*INDEX, message.trim_ascii_end());
    if let Some(event) = index.exact.get(message) {
        return Some(event);
    }
    let mut first_match = |candidates: Option<&'static Candidates>| {
        candidates?.iter().find_map(|(pattern, event)| pattern.matches(message, captures).map(|()| *event))
    };
    let found = first_match(index.by_first_word.get(first_word(message)))
        .or_else(|| {
            let id_length = message.bytes().take_while(u8::is_ascii_hexdigit).count();
            first_match(index.by_word_after_id.get(first_word(message.get(id_length + 1..)?)))
        })
        .or_else(|| first_match(Some(&index.unfiled)));
    if found.is_none() {
        *captures = Captures::default();
    }
    found
}

/// The event of a message whose end is missing, if its start is long enough and fits one event best.
pub fn find_by_start(start: &str) -> Option<&'static Event> {
    const FEWEST_BYTES: usize = 16;
    let index = &*INDEX;
    let exact = index
        .exact
        .iter()
        .filter(|(text, _)| text.starts_with(start))
        .map(|(_, event)| (start.len(), *event));
    let patterns =
        index.by_first_word.values().chain(index.by_word_after_id.values()).chain([&index.unfiled]);
    let partial =
        patterns.flatten().filter_map(|(pattern, event)| Some((pattern.agreement_with(start)?, *event)));
    let fitting: Vec<_> = exact.chain(partial).filter(|(agreement, _)| *agreement >= FEWEST_BYTES).collect();
    let &(most, best) = fitting.iter().max_by_key(|(agreement, _)| *agreement)?;
    fitting
        .iter()
        .all(|(agreement, event)| *agreement < most || event.about.name == best.about.name)
        .then_some(best)
}

/// Every value of `error_type`.
pub fn error_types() -> std::collections::BTreeSet<&'static str> {
    rows(include_str!("errors.tsv")).map(|[kind, _, _]| kind).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pattern with a plausible value for each capture.
    fn example(pattern: &Pattern) -> String {
        let value = |shape| match shape {
            Shape::Any => "7x",
            Shape::HexId => "8e9e05c52164694d",
            Shape::Number => "12",
            Shape::Quoted => r#""a\"b""#,
        };
        pattern
            .parts
            .iter()
            .fold(pattern.start.to_owned(), |text, (capture, literal)| text + value(capture.shape) + literal)
    }

    #[test]
    fn every_pattern_is_reached_by_its_own_example() {
        let wrong: Vec<_> = messages()
            .map(|[name, text]| (name, example(&Pattern::new(text))))
            .filter(|(name, message)| {
                find(message, &mut Captures::default()).map(|event| event.about.name) != Some(name)
            })
            .collect();
        assert_eq!(wrong, []);
    }

    #[test]
    fn every_event_and_tag_is_explained() {
        assert_eq!(tags().map(|tag| Tag::named(tag.name)).filter(Option::is_some).count(), Tag::ALL.len());
        for about in EVENTS.iter().map(|event| event.about).chain(tags()) {
            assert!(["yes", "often", "no"].contains(&about.harmless), "{}", about.name);
            assert!(about.meaning.ends_with('.') && about.action.ends_with('.'), "{}", about.name);
        }
    }
}
