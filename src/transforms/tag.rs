//! The `tag` transform: users' own tags, by condition.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::conditions::Condition;
use crate::options::{Fault, Mention, Name, Options};
use crate::pipeline::Transform;
use crate::record::{Batch, Record, Value};

/// Limit: Bytes in the name of a tag that a `tag` transform adds. A longer name is refused.
const MAX_NAME_BYTES: usize = 64;

/// Adds tags of your own, after etcdship's, to the records that meet their conditions. They appear in `tags` in JSON
/// and logfmt and in Loki's metadata. Later conditions, and the `tags` of a `filter`, can name them.
///
/// Each rule sees the record as it arrived, so a rule that builds on another belongs in a second `tag` transform. A
/// tag never opens an incident, even if it has the name of one of etcdship's.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TagOptions {
    /// The tags by name, each with the condition under which a record gets it. A name starts with a lower-case
    /// letter, and may also have digits, `_` and `-`. Required.
    rules: BTreeMap<String, Condition>,
}

impl Options<Box<dyn Transform>> for TagOptions {
    fn check(&self) -> Vec<Fault> {
        if self.rules.is_empty() {
            return vec![Fault::new(&["rules"], "name at least one tag, with its condition")];
        }
        // Tags are joined by commas and searched with patterns, so a name must be special in neither.
        let is_valid = |name: &str| {
            name.len() <= MAX_NAME_BYTES
                && name.starts_with(|c: char| c.is_ascii_lowercase())
                && name.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_' | '-'))
        };
        let rule = format!(
            "a tag has at most {MAX_NAME_BYTES} lower-case letters, digits, `_` and `-`, and starts with a letter"
        );
        self.rules
            .keys()
            .filter(|name| !is_valid(name))
            .map(|name| Fault::new(&["rules", name], &rule))
            .collect()
    }

    fn mentions(&self) -> Vec<Mention> {
        self.rules.iter().flat_map(|(name, condition)| condition.mentions(&["rules", name])).collect()
    }

    fn additions(&self) -> Vec<Name> {
        self.rules.keys().cloned().map(Name::Tag).collect()
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Transform>> {
        Ok(self)
    }
}

impl TagOptions {
    /// The record's full list of tags, or `None` if no rule adds a new one.
    fn tags_for(&self, record: Record<'_>) -> Option<Vec<Cow<'static, str>>> {
        let mut earned = self.rules.iter().filter(|(_, condition)| condition.matches(record)).peekable();
        earned.peek()?;
        let mut tags = match record.get("tags").map(Value::into_owned) {
            Some(Value::List(tags)) => tags,
            _ => Vec::new(),
        };
        let before = tags.len();
        for (name, _) in earned {
            if !tags.iter().any(|tag| tag == name) {
                tags.push(Cow::Owned(name.clone()));
            }
        }
        (tags.len() > before).then_some(tags)
    }
}

impl Transform for TagOptions {
    fn apply(&mut self, batch: &mut Batch) {
        for index in 0..batch.len() {
            if let Some(tags) = self.tags_for(batch.record(index)) {
                batch.set(index, "tags", Value::List(tags));
            }
        }
    }
}
