//! Searches a record's line as it was logged, and each of its fields.

use foldhash::HashMap;
use regex::Regex;

use crate::conditions;
use crate::record::{Batch, Field, Raw, Record, Value};
use crate::wording;

pub struct Grep {
    pattern: Regex,
    /// Whether every match must appear verbatim in the record's text buffer, its static strings or its origin.
    is_plain: bool,
    /// Cached results for static strings, such as tags, by address and length.
    words: HashMap<(usize, usize), bool>,
    /// The cached result for each origin of the current batch.
    origins: Vec<Option<bool>>,
    /// Whether the pattern may have been copied from a message as it is shown, with a name in place of an id.
    names_a_member: bool,
}

impl Grep {
    pub fn new(patterns: &[String]) -> Result<Self, String> {
        patterns.iter().try_for_each(|pattern| conditions::regex(pattern).map(drop))?;
        let any = Vec::from_iter(patterns.iter().map(|pattern| format!("(?:{pattern})"))).join("|");
        // Anchors and escapes need each field apart. Ids, times, numbers and `true` are not kept as text, so each
        // alternative must require a letter that none of them has.
        let is_plain = |pattern: &String| {
            let letters =
                pattern.trim_start_matches("(?i)").replace("\\.", "").replace(".*", "").to_lowercase();
            let is_telling = |each: char| each.is_alphabetic() && !"abcdeftzru".contains(each);
            !letters.contains(['^', '$', '"', '\\', '[', '(', '{', '*', '?', '\t', '\n'])
                && letters.split('|').all(|alternative| alternative.contains(is_telling))
        };
        let (pattern, is_plain) = (conditions::regex(&any)?, patterns.iter().all(is_plain));
        Ok(Self { pattern, is_plain, words: HashMap::default(), origins: Vec::new(), names_a_member: false })
    }

    pub fn start_batch(&mut self, batch: &Batch) {
        self.origins = vec![None; batch.origins().len()];
        let mut names = batch.origins().iter().flat_map(|origin| &origin.peers).flat_map(|peer| &peer.name);
        self.names_a_member = names.any(|name| self.pattern.as_str().contains(name.as_str()));
    }

    #[inline]
    pub fn finds(&mut self, record: Record<'_>) -> bool {
        // One search of the whole buffer rules out nearly every record.
        let may_match = !self.is_plain
            || record.is_edited()
            || self.pattern.is_match(record.text())
            || self.finds_word(record)
            || self.finds_in_origin(record)
            || matches!(record.fields.raw, Raw::Rebuilt(_)) && self.pattern.is_match(record.raw());
        may_match
            && (self.pattern.is_match(record.raw()) || record.all().any(|(_, value)| self.finds_in(&value)))
            || self.names_a_member && self.pattern.is_match(&wording::message_with_names(record))
    }

    fn finds_in(&self, value: &Value<'_>) -> bool {
        match value {
            Value::Text(text) => self.pattern.is_match(text),
            Value::List(items) => items.iter().any(|item| self.pattern.is_match(item)),
            Value::Json(json) if json.starts_with('{') => {
                value.members().values().any(|it| self.finds_in(it))
            }
            other => self.pattern.is_match(&other.to_string()),
        }
    }

    #[inline]
    fn finds_word(&mut self, record: Record<'_>) -> bool {
        let (fields, stamp) = (record.fields, record.fields.incident_stamp);
        let always = [fields.event_name, fields.level.name(), fields.record_type.name()];
        let problem = fields.parse_problem.map(|problem| problem.name());
        let some = [
            fields.request.op,
            fields.k8s_verb,
            fields.error_type,
            problem,
            stamp.map(|it| it.kind),
            stamp.map(|it| it.severity),
        ];
        let mut words = always
            .into_iter()
            .chain(some.into_iter().flatten())
            .chain(fields.tags.iter().map(|tag| tag.name()));
        words.any(|word| {
            *self
                .words
                .entry((word.as_ptr().addr(), word.len()))
                .or_insert_with(|| self.pattern.is_match(word))
        })
    }

    #[inline]
    fn finds_in_origin(&mut self, record: Record<'_>) -> bool {
        let index = record.origin_index();
        let known = self.origins[index].unwrap_or_else(|| {
            let mut own =
                Field::ALL.iter().filter(|field| field.is_of_origin).filter_map(|field| field.of(record));
            own.any(|value| self.finds_in(&value))
        });
        self.origins[index] = Some(known);
        known
            || record
                .peer()
                .is_some_and(|peer| peer.name.iter().chain(&peer.address).any(|it| self.pattern.is_match(it)))
    }
}
