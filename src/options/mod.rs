//! What components use to declare their options. `config` fills them in from YAML or flags.

mod moment;
mod names;
mod quantities;
mod schemas;
mod secret;

pub use moment::{Moment, Zone};
pub use names::{Mention, Name};
pub use quantities::{ByteSize, Period};
pub use secret::Secret;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;

/// The options of a component that becomes a `C`.
///
/// Implement it on a struct with `deny_unknown_fields`. Avoid `flatten` and tagged or untagged
/// enums with data: they hide from serde which key was wrong, and so cost the error its line.
pub trait Options<C>: Send {
    /// Faults that the types cannot express. Touches neither the network nor any file.
    fn check(&self) -> Vec<Fault> {
        Vec::new()
    }

    /// The fields and tags that it reads.
    fn mentions(&self) -> Vec<Mention> {
        Vec::new()
    }

    /// The fields and tags that it puts on records, and later components may mention.
    fn additions(&self) -> Vec<Name> {
        Vec::new()
    }

    /// What no record has once it has passed, and later components may not mention.
    fn removals(&self) -> Vec<Name> {
        Vec::new()
    }

    /// A router's outputs, which others read as `router.output`. In the order in which it builds them.
    fn outputs(&self) -> Vec<String> {
        Vec::new()
    }

    /// Reads what the options point to, such as certificates. Runs inside the tokio runtime.
    fn build(self: Box<Self>) -> anyhow::Result<C>;
}

/// Something wrong with one option.
#[derive(Debug, PartialEq, Eq)]
pub struct Fault {
    /// The keys that lead to it from the component, such as `["tls", "key_file"]`.
    pub path: Vec<String>,
    pub message: String,
}

impl Fault {
    pub fn new(path: &[&str], message: impl Into<String>) -> Self {
        Self { path: path.iter().map(|&key| key.to_owned()).collect(), message: message.into() }
    }
}

type Read<C> = Result<Box<dyn Options<C>>, serde_path_to_error::Error<serde_json::Error>>;

/// A value of a component's `type` key.
pub struct Kind<C> {
    pub name: &'static str,
    pub read: fn(&serde_json::Value) -> Read<C>,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
}

impl<C> Kind<C> {
    pub const fn of<O: Options<C> + DeserializeOwned + JsonSchema + 'static>(name: &'static str) -> Self {
        Self {
            name,
            read: |value| Ok(Box::new(serde_path_to_error::deserialize::<_, O>(value)?)),
            schema: O::json_schema,
        }
    }
}
