//! Options that give templates by name, such as labels.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::Template;
use crate::options::{Fault, Mention};

/// Limit: Bytes in the name of a sink's label, annotation or structured metadata. A longer one is a configuration
/// error.
const MAX_NAME_BYTES: usize = 128;

/// A string that YAML may have taken for a number or a flag.
#[derive(schemars::JsonSchema)]
#[schemars(inline)]
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => Ok(Self(text)),
            plain @ (serde_json::Value::Number(_) | serde_json::Value::Bool(_)) => {
                Ok(Self(plain.to_string()))
            }
            _ => Err(D::Error::custom("expected text; put \"{{ field }}\" in quotes")),
        }
    }
}

pub type Changes = BTreeMap<String, Option<Text>>;
pub type Pairs = Vec<(String, Template)>;

/// An option that holds pairs.
pub struct Defaults {
    pub key: &'static str,
    pub pairs: &'static [(&'static str, &'static str)],
    pub fewest: usize,
    pub most: usize,
}

impl Defaults {
    /// The valid pairs, in order of name, and the faults of the others.
    pub fn with(&self, changes: &Changes) -> (Pairs, Vec<Fault>) {
        let mut all: BTreeMap<_, _> = self.pairs.iter().map(|&(name, value)| (name, Some(value))).collect();
        all.extend(changes.iter().map(|(name, value)| (&**name, value.as_ref().map(|value| &*value.0))));
        let (mut pairs, mut faults) = (Vec::new(), Vec::new());
        for (name, value) in all {
            let Some(value) = value else { continue };
            match check_name(name).and_then(|()| Template::parse(value)) {
                Ok(template) => pairs.push((name.to_owned(), template)),
                Err(why) => faults.push(Fault::new(&[self.key, name], why)),
            }
        }
        let Self { key, fewest, most, .. } = *self;
        if !(fewest..=most).contains(&pairs.len()) {
            let why = format!(
                "with the defaults there are {} pairs, but there must be {fewest} to {most}",
                pairs.len()
            );
            faults.push(Fault::new(&[key], why));
        }
        (pairs, faults)
    }

    pub fn mentions(&self, changes: &Changes) -> Vec<Mention> {
        let given = changes.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        given.flat_map(|(name, value)| Template::mentions(&value.0, &[self.key, name])).collect()
    }
}

fn check_name(name: &str) -> Result<(), String> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let starts_well = name.starts_with(|c: char| !c.is_ascii_digit()) && !name.starts_with("__");
    if plain && starts_well && name.len() <= MAX_NAME_BYTES {
        return Ok(());
    }
    Err(format!(
        "a label's name is up to {MAX_NAME_BYTES} letters, digits and `_`, and starts with neither a digit nor `__`"
    ))
}
