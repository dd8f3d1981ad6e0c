//! Conditions on records, in a subset of CEL. `docs/pipelines.md` describes the language.
//!
//! The `cel` crate parses a condition ([`syntax`]). [`compile`] checks its types, and turns it into a [`tree`] in
//! which fields, functions and patterns are already looked up. `expression` does the same for the values of
//! `fields.set`. The crate's interpreter is not used, as it checks no types ahead and is slow beside the rest of a
//! run; the tests compare the tree's answers with it.
//!
//! What could never work is refused at compile time, and evaluation cannot fail: an absent field or an operation
//! without a result makes a test false.

mod any_tag;
mod comparisons;
mod compile;
mod datum;
mod expression;
mod functions;
mod path;
mod syntax;
#[cfg(test)]
mod tests;
mod tree;
mod types;

pub use any_tag::AnyTag;
pub use compile::regex;
pub use expression::Expression;
pub use path::FieldPath;

use std::borrow::Cow;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::options::Mention;
use crate::record::Record;
use tree::{Node, Scope};

/// A test of a record, such as `k8s_resource == "leases" && duration_ms > 5000`.
#[derive(Clone, Debug)]
pub struct Condition {
    tree: Arc<Node>,
    names: compile::Names,
}

impl Condition {
    /// The error is one line, which starts with the place in `text`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (expression, source) = syntax::parse(text)?;
        let (tree, names) = compile::condition(&expression, &source)?;
        Ok(Self { tree: Arc::new(tree), names })
    }

    /// A test of a field that the record lacks is false, and its negation true.
    #[inline]
    pub fn matches(&self, record: Record<'_>) -> bool {
        self.tree.truth(&Scope::of(record))
    }

    /// The fields and tags that it reads, each once, for the option at `path`.
    pub fn mentions(&self, path: &[&str]) -> Vec<Mention> {
        self.names.mentions(path)
    }
}

impl<'de> Deserialize<'de> for Condition {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => Self::parse(&text),
            serde_json::Value::Bool(always) => Self::parse(&always.to_string()),
            serde_json::Value::Null => Self::parse(""),
            _ => Err(r#"a condition is one string of CEL, like 'level >= "warn"'"#.to_owned()),
        }
        .map_err(D::Error::custom)
    }
}

impl JsonSchema for Condition {
    fn schema_name() -> Cow<'static, str> {
        "Condition".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": ["string", "boolean"],
            "description": "A test of a record in CEL, like `k8s_resource == \"leases\" && duration_ms > 5000`."
        })
    }
}
