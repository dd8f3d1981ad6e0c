//! Reads YAML into a tree, and remembers where each part of it stood.

use std::collections::HashMap;
use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::{Location, Spanned};

use super::Problem;
use crate::record::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    line: usize,
    column: usize,
}

impl Place {
    const START: Self = Self { line: 1, column: 1 };

    fn of(location: Location) -> Self {
        Self { line: (location.line() as usize).max(1), column: (location.column() as usize).max(1) }
    }

    /// The message under its position, then the line with a mark, unless the line may hold a secret.
    pub fn show(self, file: &str, text: &str, message: &str) -> String {
        const SECRET_WORDS: [&str; 7] =
            ["password", "token", "secret", "authorization", "key.pem", "-key", "@"];
        let Self { line, column } = self;
        let heading = format!("{file}:{line}:{column}: {}", printable(message));
        let is_harmless =
            |source: &&str| !SECRET_WORDS.iter().any(|word| source.to_lowercase().contains(word));
        match text.lines().nth(line - 1).filter(is_harmless) {
            Some(source) => format!("{heading}\n{line:>5} | {}\n      | {:>column$}", printable(source), "^"),
            None => heading,
        }
    }
}

/// The places of each path's last key and of its value.
#[derive(Default)]
pub struct Places(HashMap<Vec<String>, (Place, Place)>);

impl Places {
    /// Falls back on the nearest enclosing key, as for something that is missing.
    pub fn of(&self, problem: &Problem) -> Place {
        let found = (1..=problem.path.len())
            .rev()
            .find_map(|length| Some((length, *self.0.get(&problem.path[..length])?)));
        match found {
            Some((length, (_, value))) if length == problem.path.len() && !problem.in_key => value,
            Some((_, (key, _))) => key,
            None => Place::START,
        }
    }

    fn note(&mut self, path: &mut Vec<String>, node: Node) -> Value {
        let mut child = |key: String, key_place: Option<Location>, node: Spanned<Node>| {
            path.push(key);
            let value_place = Place::of(node.referenced);
            self.0.insert(path.clone(), (key_place.map_or(value_place, Place::of), value_place));
            let value = self.note(path, node.value);
            path.pop();
            value
        };
        match node {
            Node::Scalar(value) => value,
            Node::List(items) => items
                .into_iter()
                .enumerate()
                .map(|(index, item)| child(index.to_string(), None, item))
                .collect(),
            Node::Map(entries) => {
                let member = |(key, value): (Spanned<String>, _)| {
                    (key.value.clone(), child(key.value, Some(key.referenced), value))
                };
                Value::Object(entries.into_iter().map(member).collect())
            }
        }
    }
}

pub fn read(text: &str) -> Result<(Value, Places), (Place, String)> {
    // Without strict booleans, a member called `no` or a label `on` would stop being text.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let node: Node = serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let message = error.to_string();
        let message = message.split(" at line ").next().unwrap_or_default();
        (error.location().map_or(Place::START, Place::of), format!("not valid YAML: {message}"))
    })?;
    let mut places = Places::default();
    Ok((places.note(&mut Vec::new(), node), places))
}

enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Spanned<Node>)>),
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! scalars {
    ($($method:ident $type:ty),+) => {
        $(fn $method<E>(self, scalar: $type) -> Result<Node, E> {
            Ok(Node::Scalar(scalar.into()))
        })+
    };
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("YAML")
    }

    scalars!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64, visit_str &str);

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}
