//! Reads options into their type, and finds all of their faults. serde stops at the first, so each
//! is taken out and the rest is read again.

use std::collections::HashMap;

use serde_json::{Value, json};
use serde_path_to_error::Segment;

use super::problem::MAX_PROBLEMS;
use super::{Problem, migration_hints};
use crate::options::Fault;
use crate::wording;

type Error = serde_path_to_error::Error<serde_json::Error>;

pub struct Reader<'a> {
    /// From the top of the pipeline to the options.
    path: Vec<String>,
    problems: &'a mut Vec<Problem>,
    /// Keys that may stand beside the options, and were taken out before.
    others: Vec<&'static str>,
    /// Options that were removed or given a placeholder, and whose fault has been reported.
    explained: Vec<Vec<String>>,
    /// The items that were taken out of lists: the list, and where the item was written in it.
    gaps: Vec<(Vec<String>, usize)>,
}

impl<'a> Reader<'a> {
    pub fn at(path: &[&str], problems: &'a mut Vec<Problem>) -> Self {
        let path = path.iter().map(|&key| key.to_owned()).collect();
        Self { path, problems, others: Vec::new(), explained: Vec::new(), gaps: Vec::new() }
    }

    pub fn beside(self, others: Vec<&'static str>) -> Self {
        Self { others, ..self }
    }

    /// Whether what was read is all that was written.
    pub fn is_whole(&self) -> bool {
        self.explained.is_empty()
    }

    /// The path from the top of the pipeline to what `keys` lead to in the options that were read.
    pub fn full_path(&self, keys: &[String]) -> Vec<String> {
        [self.path.clone(), self.as_written(keys)].concat()
    }

    /// Reports those faults of the options that do not follow from one that is reported already.
    pub fn report_faults(&mut self, faults: Vec<Fault>) {
        for fault in faults {
            let path = self.as_written(&fault.path);
            if !self.explained.iter().any(|other| path.starts_with(other) || other.starts_with(&path)) {
                self.report(&path, false, fault.message);
            }
        }
    }

    /// Reads a `T` from `value`, removing each faulty option. `None` if too little is left.
    pub fn read<T>(&mut self, mut value: Value, read: impl Fn(&Value) -> Result<T, Error>) -> Option<T> {
        let (mut retyped, mut stand_ins) = (HashMap::new(), Vec::new());
        loop {
            let error = match read(&value) {
                Ok(options) => return Some(options),
                Err(_) if self.explained.len() > MAX_PROBLEMS => return None,
                Err(error) => error,
            };
            let keys: Vec<String> = error.path().iter().filter_map(key_of).collect();
            let (written, mut message) = (self.as_written(&keys), error.inner().to_string());
            if let Some(key) = keys.first().filter(|key| stand_ins.contains(*key)) {
                // If the option is neither text, a list nor a mapping, the rest stays unchecked.
                let stand_in = value.get_mut(key).filter(|stand_in| !stand_in.is_object())?;
                *stand_in = if stand_in.is_string() { json!([]) } else { json!({}) };
                continue;
            }
            if message.starts_with("invalid type") {
                match retyped.get(&written) {
                    // The first message names the type that was written.
                    Some(first) => message.clone_from(first),
                    None if retype(&mut value, &keys).is_some() => {
                        retyped.insert(written, message);
                        continue;
                    }
                    None => {}
                }
            }
            if let Some(key) = message.strip_prefix("missing field `").and_then(|rest| rest.strip_suffix('`'))
            {
                let path = [&written[..], &[key.to_owned()]].concat();
                if !self.explained.contains(&path) {
                    self.report(&written, true, format!("`{key}` is missing"));
                }
                // With something in its place, the other options can still be checked.
                if keys.is_empty() {
                    self.explained.push(path);
                    value.as_object_mut()?.insert(key.to_owned(), json!(""));
                    stand_ins.push(key.to_owned());
                    continue;
                }
            } else {
                let beside = keys.split_last().and_then(|(_, parents)| find(&mut value, parents));
                self.explain(&written, &message, beside.map_or(&Value::Null, |beside| &*beside));
            }
            self.remove(&mut value, &keys, written)?;
        }
    }

    /// `beside` is the mapping that the fault is in.
    fn explain(&mut self, path: &[String], message: &str, beside: &Value) {
        let is_key = message.starts_with("unknown field `");
        if let Some(answer) = migration_hints::key(&[&self.path, path].concat()).filter(|_| is_key) {
            return self.report(path, true, format!("unknown key; {answer}"));
        }
        let unknown = message.strip_prefix("unknown field `").or(message.strip_prefix("unknown variant `"));
        let Some((given, known)) = unknown.and_then(|rest| {
            rest.rsplit_once("`, expected ").or_else(|| rest.rsplit_once("`, there are no "))
        }) else {
            return self.report(path, false, in_yaml_words(message));
        };
        let mut known: Vec<&str> = known.split('`').skip(1).step_by(2).collect();
        known.extend(self.others.iter().filter(|_| is_key && path.len() == 1));
        let could_be_meant = |key: &&str| !is_key || beside.get(key).is_none() && is_near(given, key);
        let hint = match wording::closest(given, known.iter().copied().filter(could_be_meant)) {
            Some(meant) => {
                if let Some((_, parents)) = path.split_last().filter(|_| is_key) {
                    self.explained.push([parents, &[meant.to_owned()]].concat());
                }
                format!("did you mean `{meant}`?")
            }
            None if known.is_empty() => "there are no options here".to_owned(),
            None => format!("expected one of {}", known.join(", ")),
        };
        let what = if is_key { "unknown key".to_owned() } else { format!("unknown value `{given}`") };
        self.report(path, is_key, format!("{what}; {hint}"));
    }

    fn report(&mut self, keys: &[String], in_key: bool, message: String) {
        self.problems.push(Problem { path: [&self.path, keys].concat(), message, in_key });
    }

    fn remove(&mut self, value: &mut Value, keys: &[String], written: Vec<String>) -> Option<()> {
        let ((last, parents), (index, list)) = (keys.split_last()?, written.split_last()?);
        match find(value, parents)? {
            Value::Object(members) => drop(members.shift_remove(last)?),
            Value::Array(items) => {
                items.remove(last.parse().ok().filter(|&at| at < items.len())?);
                self.gaps.push((list.to_vec(), index.parse().ok()?));
                self.gaps.sort();
            }
            _ => return None,
        }
        self.explained.push(written);
        Some(())
    }

    /// Restores the list indices in `keys` to those in the file, from before faulty items were removed.
    fn as_written(&self, keys: &[String]) -> Vec<String> {
        let mut written: Vec<String> = Vec::new();
        for key in keys {
            let mut gaps = self.gaps.iter().filter(|(list, _)| *list == written).peekable();
            let index = key.parse::<usize>().ok().filter(|_| gaps.peek().is_some());
            let index = index.map(|index| gaps.fold(index, |at, (_, gap)| at + usize::from(*gap <= at)));
            written.push(index.map_or_else(|| key.clone(), |index| index.to_string()));
        }
        written
    }
}

/// Converts a number or a boolean to text, or text to either, as the value of a variable needs.
fn retype(value: &mut Value, keys: &[String]) -> Option<()> {
    let scalar = find(value, keys)?;
    *scalar = match &*scalar {
        Value::Number(_) | Value::Bool(_) => Value::String(scalar.to_string()),
        Value::String(text) => {
            serde_json::from_str(text).ok().filter(|value: &Value| value.is_number() || value.is_boolean())?
        }
        _ => return None,
    };
    Some(())
}

/// Whether `given` is a typo of `key`, or a longer or shorter form of it. The same first letters are not enough.
fn is_near(given: &str, key: &str) -> bool {
    given.contains(key) || key.contains(given) || strsim::normalized_damerau_levenshtein(given, key) > 0.5
}

fn key_of(segment: &Segment) -> Option<String> {
    match segment {
        Segment::Seq { index } => Some(index.to_string()),
        Segment::Map { key } | Segment::Enum { variant: key } => Some(key.clone()),
        Segment::Unknown => None,
    }
}

fn find<'a>(value: &'a mut Value, keys: &[String]) -> Option<&'a mut Value> {
    keys.iter().try_fold(value, |value, key| match value {
        Value::Array(items) => items.get_mut(key.parse::<usize>().ok()?),
        other => other.get_mut(key),
    })
}

/// Names the kind of value that was found, and never the value: it may be a secret in the wrong place.
fn in_yaml_words(message: &str) -> String {
    let (found, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
    let expected = match expected {
        _ if expected.is_empty() || !found.starts_with("invalid ") => return message.to_owned(),
        "a sequence" => "a list, like [a, b]",
        "a boolean" => "true or false",
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number",
        "f64" => "a number",
        "a map" => "a mapping",
        "a string" | "path string" => "text",
        other if other.starts_with("struct ") => "a mapping",
        other => other,
    };
    let found = match found.split(' ').nth(2) {
        Some("sequence") => "a list",
        Some("map") => "a mapping",
        Some("null" | "unit") => "nothing",
        Some("string") => "text",
        _ => return format!("expected {expected}"),
    };
    format!("expected {expected}, found {found}")
}
