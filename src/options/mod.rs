//! What components use to declare their options. `config` fills them in from YAML or flags.
//!
//! A component's options are a struct that implements [`Options`], and a [`Kind`] registers it under its `type`. The
//! other files hold the value types that options share: durations, sizes, times and secrets. Only [`Options::build`]
//! may do I/O, so a pipeline can be validated anywhere.

mod moment;
mod names;
mod quantities;
mod schemas;
mod secret;
mod window;

pub use moment::{Moment, Zone};
pub use names::{Mention, Name};
pub use quantities::{ByteSize, Period};
pub use schemas::{Address, WebhookBody};
pub use secret::Secret;
pub use window::Window;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde_json::Value;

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

    /// The fields and tags that it removes from every record, and later components may not mention.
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

/// A block of options that several kinds of component have, at the same level as their own.
pub trait SharedOptions: DeserializeOwned + JsonSchema + 'static {
    const KEYS: &'static [&'static str];
}

/// A component's own options, and a shared block.
pub struct WithShared<O, S> {
    pub own: O,
    pub shared: S,
}

/// A value of a component's `type` key.
pub struct Kind<C> {
    pub name: &'static str,
    pub read: fn(&Value) -> Read<C>,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
    pub shared_keys: &'static [&'static str],
}

impl<C> Kind<C> {
    pub const fn of<O: Options<C> + DeserializeOwned + JsonSchema + 'static>(name: &'static str) -> Self {
        Self {
            name,
            read: |value| Ok(Box::new(serde_path_to_error::deserialize::<_, O>(value)?)),
            schema: O::json_schema,
            shared_keys: &[],
        }
    }

    /// Reads the two parts apart, as serde's `flatten` would hide which key is wrong.
    pub const fn with_shared<O: DeserializeOwned + JsonSchema + 'static, S: SharedOptions>(
        name: &'static str,
    ) -> Self
    where
        WithShared<O, S>: Options<C>,
    {
        let read = |value: &Value| -> Read<C> {
            let mut own = value.clone();
            let shared = take_keys(&mut own, S::KEYS);
            let own = serde_path_to_error::deserialize(own)?;
            Ok(Box::new(WithShared::<O, S> { own, shared: serde_path_to_error::deserialize(shared)? }))
        };
        let schema = |generator: &mut SchemaGenerator| {
            let (mut own, shared) = (O::json_schema(generator), S::json_schema(generator).to_value());
            for key in S::KEYS {
                own.ensure_object()["properties"][key] = shared["properties"][key].clone();
            }
            own
        };
        Self { name, read, schema, shared_keys: S::KEYS }
    }
}

/// Moves some members of a mapping to one of their own.
pub fn take_keys(mapping: &mut Value, keys: &[&str]) -> Value {
    let take = |key: &&str| Some(((*key).to_owned(), mapping.as_object_mut()?.shift_remove(*key)?));
    Value::Object(keys.iter().filter_map(take).collect())
}
