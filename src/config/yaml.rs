//! Reads YAML into a tree, and remembers where each part of it stood.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::granit_parser::Parser;
use serde_saphyr::{Location, NonFiniteFloatPolicy, Spanned};

use super::Problem;
use crate::record::text::printable;

/// Limit: Bytes of a pipeline file's values with aliases expanded, and of the key paths to them, which allows some
/// 40,000 values. A larger file is refused.
///
/// Positions and faults are kept by path, so a short file with long keys over a long list would otherwise fill the
/// memory.
const MAX_BYTES: usize = 8 << 20;
/// Limit: Bytes in a key of a pipeline file. A longer key is refused.
///
/// This is YAML's own limit for a key without `?`.
const LONGEST_KEY: usize = 1024;
const QUOTING_HINT: &str = "a value with `!`, `*`, `{`, `\"` or `: ` in it needs single quotes";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub line: usize,
    pub column: usize,
}

impl Place {
    const START: Self = Self { line: 1, column: 1 };

    fn of(location: Location) -> Self {
        Self { line: (location.line() as usize).max(1), column: (location.column() as usize).max(1) }
    }

    fn at(text: &str, offset: usize) -> Self {
        let before = text.get(..offset).unwrap_or(text);
        let column = before.chars().rev().take_while(|&sign| sign != '\n').count() + 1;
        Self { line: before.split('\n').count(), column }
    }

    pub fn show(self, file: &str, message: &str) -> String {
        printable(&format!("{file}:{}:{}: {message}", self.line, self.column)).into_owned()
    }
}

#[derive(Default)]
pub struct Places {
    /// The places of each path's last key and of its value.
    by_path: HashMap<Arc<[String]>, (Place, Place)>,
    words: Vec<Word>,
    path_bytes: usize,
}

/// A key or a scalar, and the bytes where it is spelt out. For an alias, those are at its anchor.
pub struct Word {
    pub path: Arc<[String]>,
    pub span: Range<usize>,
    pub is_key: bool,
}

impl Places {
    pub fn words(&self) -> &[Word] {
        &self.words
    }

    /// Falls back on the nearest enclosing key, as for something that is missing.
    pub fn of(&self, problem: &Problem) -> Place {
        let found = (1..=problem.path.len())
            .rev()
            .find_map(|length| Some((length, *self.by_path.get(&problem.path[..length])?)));
        match found {
            Some((length, (_, value))) if length == problem.path.len() && !problem.in_key => value,
            Some((_, (key, _))) => key,
            None => Place::START,
        }
    }

    fn note(&mut self, text: &str, path: &mut Vec<String>, node: Node) -> Result<Value, (Place, String)> {
        let mut child = |key: String, key_at: Option<[Location; 2]>, node: Spanned<Node>| {
            let value_place = Place::of(node.referenced);
            let key_place = key_at.map_or(value_place, |[referenced, _]| Place::of(referenced));
            if key.len() > LONGEST_KEY {
                return Err((key_place, format!("a key has at most {LONGEST_KEY} bytes")));
            }
            path.push(key);
            self.path_bytes += path.iter().map(|key| size_of::<String>() + key.len()).sum::<usize>();
            if self.path_bytes > MAX_BYTES {
                let most = MAX_BYTES >> 20;
                let why = format!(
                    "too many values: with its keys before each, the file would take over {most} MiB"
                );
                return Err((value_place, why));
            }
            let whole: Arc<[String]> = path[..].into();
            self.by_path.insert(Arc::clone(&whole), (key_place, value_place));
            let is_scalar = matches!(node.value, Node::Scalar(_) | Node::Number(_));
            let words =
                [(key_at.map(|[_, defined]| defined), true), (is_scalar.then_some(node.defined), false)];
            let word = |(at, is_key): (Option<_>, _)| {
                Some(Word { path: Arc::clone(&whole), span: bytes(at?)?, is_key })
            };
            self.words.extend(words.into_iter().filter_map(word));
            let value = self.note(text, path, as_written(text, node));
            path.pop();
            value
        };
        match node {
            Node::Scalar(value) | Node::Number(value) => Ok(value),
            Node::List(items) => items
                .into_iter()
                .enumerate()
                .map(|(index, item)| child(index.to_string(), None, item))
                .collect(),
            Node::Map(entries) => {
                let member = |(key, value): (Spanned<String>, _)| {
                    Ok((key.value.clone(), child(key.value, Some([key.referenced, key.defined]), value)?))
                };
                entries.into_iter().map(member).collect::<Result<_, _>>().map(Value::Object)
            }
        }
    }
}

fn bytes(location: Location) -> Option<Range<usize>> {
    let (start, length) = (location.span().byte_offset()? as usize, location.span().byte_len()? as usize);
    Some(start..start + length)
}

/// `007`, `1.10` and `12e34` stay text, as they may be a password, a version or an id. An option that
/// wants a number reads them as one later.
fn as_written(text: &str, node: Spanned<Node>) -> Node {
    let written = bytes(node.defined).and_then(|span| text.get(span));
    match (node.value, written) {
        (Node::Number(Value::Number(number)), Some(written)) if number.to_string() != written => {
            Node::Scalar(written.into())
        }
        (Node::Number(Value::Null), Some(written)) => Node::Scalar(written.into()),
        (other, _) => other,
    }
}

pub fn read(text: &str) -> Result<(Value, Places), (Place, String)> {
    if let Some(place) = first_tag(text) {
        return Err((place, format!("YAML takes a leading `!` for a tag, and drops it; {QUOTING_HINT}")));
    }
    // Without strict booleans, a member called `no` or a label `on` would stop being text.
    let options = serde_saphyr::options! { budget: serde_saphyr::budget! { max_total_scalar_bytes: MAX_BYTES }, strict_booleans: true, with_snippet: false, non_finite_float_policy: NonFiniteFloatPolicy::PassThrough };
    let node: Node = serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let message = error.to_string();
        // The library's advice is for programmers.
        let ends = [" at line ", ", set DuplicateKeyPolicy"].map(|end| message.find(end));
        let message = &message[..ends.into_iter().flatten().min().unwrap_or(message.len())];
        let is_syntax = Parser::new_from_str(text).any(|event| event.is_err());
        let hint = if is_syntax { format!("; {QUOTING_HINT}") } else { String::new() };
        (error.location().map_or(Place::START, Place::of), format!("not valid YAML: {message}{hint}"))
    })?;
    let mut places = Places::default();
    Ok((places.note(text, &mut Vec::new(), node)?, places))
}

/// Only YAML's own tags, such as `!!str`, mean what they say. Any other is the start of a value.
fn first_tag(text: &str) -> Option<Place> {
    Parser::new_from_str(text).map_while(Result::ok).find_map(|(event, span)| {
        let tag = event.tag().filter(|tag| tag.core_suffix().is_none() && tag.original() != "!!merge")?;
        let node = span.start.byte_offset().unwrap_or_default();
        let start = text.get(..node).and_then(|before| before.rfind(&tag.original()));
        Some(Place::at(text, start.unwrap_or(node)))
    })
}

enum Node {
    Scalar(Value),
    /// Null if it is too large for a float.
    Number(Value),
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
    ($variant:ident: $($method:ident $type:ty),+) => {
        $(fn $method<E>(self, scalar: $type) -> Result<Node, E> {
            Ok(Node::$variant(scalar.into()))
        })+
    };
}

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("YAML")
    }

    scalars!(Scalar: visit_bool bool, visit_str &str);
    scalars!(Number: visit_i64 i64, visit_u64 u64, visit_f64 f64);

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
