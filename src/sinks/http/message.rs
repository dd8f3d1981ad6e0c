//! The body of a chat webhook. It is read as JSON first, so a field can only stand inside a string.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::options::{Fault, Mention};
use crate::record::{Record, text};
use crate::sinks::template::Template;
use crate::wording;

/// Limit: Characters of one field in a webhook's `body`. The rest is cut.
///
/// Chat services refuse a message of more than two to four thousand.
const MAX_CHARACTERS: usize = 1500;
/// Invisible, and breaks up a mention or a link.
const ZERO_WIDTH_SPACE: char = '\u{200b}';

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Escape {
    #[default]
    Slack,
    Markdown,
    None,
}

pub struct Message {
    template: Template,
    escape: Escape,
}

impl Message {
    pub fn new(body: &Value, escape: Escape) -> Result<Self, Fault> {
        let fault = |why| Fault::new(&["body"], why);
        let body = structure(body).map_err(fault)?;
        check(&body).map_err(fault)?;
        Ok(Self { template: Template::parse(&body.to_string()).map_err(fault)?, escape })
    }

    pub fn mentions(body: &Value) -> Vec<Mention> {
        let sound = structure(body).ok().filter(|body| check(body).is_ok());
        sound.map(|body| Template::mentions(&body.to_string(), &["body"])).unwrap_or_default()
    }

    pub fn write(&self, record: Record<'_>, out: &mut Vec<u8>) {
        self.template.write_items(record, out, |items, out| {
            let (mut lines, mut room) = (Vec::new(), MAX_CHARACTERS);
            for item in items {
                if room == 0 {
                    lines.push("…".to_owned());
                    break;
                }
                lines.push(self.escape.apply(&wording::shortened(item, room)));
                room = room.saturating_sub(item.chars().count() + 1);
            }
            out.extend_from_slice(text::escape(&lines.join("\n")).as_bytes());
        });
    }
}

/// The body may be written as YAML, or as a string of JSON.
fn structure(body: &Value) -> Result<Value, String> {
    let Value::String(json) = body else { return Ok(body.clone()) };
    serde_json::from_str(json).map_err(|why| {
        format!(
            "this is not JSON ({why}); fields go inside its strings, like {{ text: \"{{{{ message }}}}\" }}"
        )
    })
}

/// Checks each string as a template of its own, so that no pair of braces spans JSON's punctuation.
fn check(value: &Value) -> Result<(), String> {
    match value {
        Value::String(text) => Template::parse(text).map(drop),
        Value::Array(items) => items.iter().try_for_each(check),
        Value::Object(members) if members.keys().any(|key| key.contains("{{")) => {
            Err("a field can stand in a value, but not in a key".into())
        }
        Value::Object(members) => members.values().try_for_each(check),
        _ => Ok(()),
    }
}

impl Escape {
    fn apply(self, field: &str) -> String {
        if self == Self::None {
            return field.to_owned();
        }
        let mut out = String::with_capacity(field.len());
        for character in text::printable(field).chars() {
            match (self, character) {
                (_, '@' | ']') => out.extend([character, ZERO_WIDTH_SPACE]),
                // Nothing can escape a backtick inside code, where templates like to put log text.
                (_, '`') => out.push('\''),
                (Self::Slack, '&') => out.push_str("&amp;"),
                (Self::Slack, '<') => out.push_str("&lt;"),
                (Self::Slack, '>') => out.push_str("&gt;"),
                (Self::Markdown, '<') => out.extend(['\\', '<', ZERO_WIDTH_SPACE]),
                (Self::Markdown, '\\' | '*' | '_' | '~' | '|' | '#' | '>' | '[') => {
                    out.extend(['\\', character])
                }
                _ => out.push(character),
            }
        }
        out
    }
}
