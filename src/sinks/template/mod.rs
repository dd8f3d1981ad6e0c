//! Text with `{{ field }}` in it, for labels, keys, names and bodies.

mod cap;
mod headers;
mod names;
mod pairs;

use std::io::Write;
use std::ops::Range;

use crate::options::{Mention, Name};
use crate::record::{Field, Record, Value};
pub use cap::{Cap, cap_fault};
pub use headers::Headers;
pub use names::{Names, Naming, Spelling};
pub use pairs::{Changes, Defaults, Pairs, Text};

/// Whether all unedited records with one origin and one `record_type` share this field.
fn is_per_origin(field: &str) -> bool {
    matches!(field, "instance" | "record_type") || Field::named(field).is_some_and(|field| field.is_of_origin)
}

/// Appends a field that is read without a search by name or an allocation, if the record has it.
type Shortcut = fn(Record<'_>, &mut Vec<u8>);

const SHORTCUTS: &[(&str, Shortcut)] = &[
    ("instance", |record, out| out.extend_from_slice(record.origin.instance.as_bytes())),
    ("level", |record, out| out.extend_from_slice(record.fields.level.name().as_bytes())),
    ("event_name", |record, out| out.extend_from_slice(record.fields.event_name.as_bytes())),
    ("record_id", |record, out| out.extend_from_slice(record.fields.record_id.hex().as_flattened())),
    ("incident_id", |record, out| {
        if let Some(stamp) = record.fields.incident_stamp {
            out.extend_from_slice(stamp.id.hex().as_flattened());
        }
    }),
    ("tags", |record, out| {
        for (index, tag) in record.tags().enumerate() {
            out.extend((index > 0).then_some(b','));
            out.extend_from_slice(tag.as_bytes());
        }
    }),
];

/// The `strftime` letters that are known, and where each one's text is in an RFC 3339 time.
const DATES: &[(&str, Range<usize>)] =
    &[("%F", 0..10), ("%Y", 0..4), ("%m", 5..7), ("%d", 8..10), ("%H", 11..13)];

enum Part {
    Text(String),
    Date(Range<usize>),
    Field { name: String, shortcut: Option<Shortcut> },
}

pub struct Template(Vec<Part>);

impl Template {
    pub fn parse(mut rest: &str) -> Result<Self, String> {
        let mut parts = Vec::new();
        while let Some((text, opened)) = rest.split_once("{{") {
            let (name, after) = opened.split_once("}}").ok_or("`{{` has no `}}` after it")?;
            // Vector's templates may start a field with a dot.
            let name = name.trim().trim_start_matches('.');
            if name.is_empty() || name.contains(|c: char| c.is_whitespace() || c == '{') {
                return Err("write one field's name between the braces, like {{ member_name }}".into());
            }
            parts.extend((!text.is_empty()).then(|| Part::Text(text.to_owned())));
            parts.extend(Self::field(name).0);
            rest = after;
        }
        parts.extend((!rest.is_empty()).then(|| Part::Text(rest.to_owned())));
        Ok(Self(parts))
    }

    pub fn field(name: &str) -> Self {
        let shortcut = SHORTCUTS.iter().find(|(known, _)| *known == name).map(|(_, shortcut)| *shortcut);
        Self(vec![Part::Field { name: name.to_owned(), shortcut }])
    }

    /// Makes `%Y`, `%m`, `%d`, `%H` and `%F` stand for the record's time in UTC.
    fn with_dates(self) -> Self {
        let mut parts = Vec::new();
        for part in self.0 {
            let Part::Text(text) = part else {
                parts.push(part);
                continue;
            };
            let mut from = 0;
            for (at, _) in text.match_indices('%') {
                if let Some((letter, range)) = DATES.iter().find(|(letter, _)| text[at..].starts_with(letter))
                {
                    parts.extend((at > from).then(|| Part::Text(text[from..at].to_owned())));
                    parts.push(Part::Date(range.clone()));
                    from = at + letter.len();
                }
            }
            parts.extend((from < text.len()).then(|| Part::Text(text[from..].to_owned())));
        }
        Self(parts)
    }

    /// The record's fields in the template that is the option at `path`. A faulty one has none.
    pub fn mentions(text: &str, path: &[&str]) -> Vec<Mention> {
        let parts = Self::parse(text).map(|template| template.0).unwrap_or_default();
        let mention = |part| match part {
            Part::Field { name, .. } if name != "instance" => Some(Name::Field(name).at(path)),
            _ => None,
        };
        parts.into_iter().filter_map(mention).collect()
    }

    /// Whether it is this field and nothing else.
    pub fn is_field(&self, field: &str) -> bool {
        matches!(&self.0[..], [Part::Field { name, .. }] if name == field)
    }

    pub fn is_constant(&self) -> bool {
        self.0.iter().all(|part| matches!(part, Part::Text(_)))
    }

    /// Whether the result is the same for all unedited records with one origin and `record_type`.
    pub fn is_per_origin(&self) -> bool {
        self.0.iter().all(|part| match part {
            Part::Text(_) => true,
            Part::Date(_) => false,
            Part::Field { name, .. } => is_per_origin(name.split('.').next().unwrap_or(name)),
        })
    }

    /// Appends at most `most_bytes` of UTF-8, or nothing if a field is absent or empty.
    /// Returns the length of what it appended.
    #[inline]
    pub fn write(&self, record: Record<'_>, most_bytes: usize, out: &mut Vec<u8>) -> usize {
        let start = out.len();
        for part in &self.0 {
            let before = out.len();
            part.write(record, out);
            if out.len() == before {
                out.truncate(start);
                return 0;
            }
        }
        let mut end = out.len().min(start + most_bytes);
        while out.get(end).is_some_and(|byte| byte & 0xc0 == 0x80) {
            end -= 1;
        }
        out.truncate(end);
        end - start
    }

    /// Appends the template's own text as it is, and has `place` append each field's, which is
    /// empty if the field is absent.
    pub fn write_with(&self, record: Record<'_>, out: &mut Vec<u8>, place: impl Fn(&str, &mut Vec<u8>)) {
        for part in &self.0 {
            let start = out.len();
            part.write(record, out);
            if matches!(part, Part::Field { .. }) {
                place(&String::from_utf8_lossy(&out.split_off(start)), out);
            }
        }
    }

    /// As [`Self::write_with`], but `place` is given the items of a field that is a list.
    pub fn write_items(
        &self,
        record: Record<'_>,
        out: &mut Vec<u8>,
        place: impl Fn(&[String], &mut Vec<u8>),
    ) {
        for part in &self.0 {
            let Part::Field { name, .. } = part else {
                part.write(record, out);
                continue;
            };
            let items = items(record, name).unwrap_or_else(|| {
                let mut text = Vec::new();
                part.write(record, &mut text);
                vec![String::from_utf8_lossy(&text).into_owned()]
            });
            place(&items, out);
        }
    }

    /// The template's text, with `word` in place of each field and date.
    pub fn filled_with(&self, word: &str) -> String {
        self.0.iter().map(|part| if let Part::Text(text) = part { text } else { word }).collect()
    }
}

impl Part {
    #[inline]
    fn write(&self, record: Record<'_>, out: &mut Vec<u8>) {
        match self {
            Self::Text(text) => out.extend_from_slice(text.as_bytes()),
            Self::Date(range) => out.extend_from_slice(&record.fields.timestamp.rfc3339()[range.clone()]),
            Self::Field { shortcut: Some(write), .. } if record.has_typed_fields_intact() => {
                write(record, out)
            }
            Self::Field { name, .. } => write_by_name(record, name, out),
        }
    }
}

fn items(record: Record<'_>, name: &str) -> Option<Vec<String>> {
    match record.get(name)? {
        // Tags are single words, which read best on one line.
        Value::List(items) if name != "tags" => Some(items.iter().map(|item| item.to_string()).collect()),
        Value::Json(json) => {
            let items: Vec<serde_json::Value> = serde_json::from_str(&json).ok()?;
            Some(
                items
                    .iter()
                    .map(|item| item.as_str().map_or_else(|| item.to_string(), str::to_owned))
                    .collect(),
            )
        }
        _ => None,
    }
}

fn write_by_name(record: Record<'_>, name: &str, out: &mut Vec<u8>) {
    match record.get(name) {
        Some(value) => write!(out, "{value}").expect("writing to memory cannot fail"),
        None if name == "instance" => out.extend_from_slice(record.origin.instance.as_bytes()),
        None => {}
    }
}
