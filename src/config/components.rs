//! Checks one component on its own, and finds all of its faults.

use serde_json::{Value, json};
use serde_path_to_error::Segment;

use super::Problem;
use crate::options::{Kind, Options};
use crate::pipeline::{Decoder, Sink, Source, Transform};
use crate::sinks::Safekeeping;
use crate::{sinks, sources, transforms, wording};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Source,
    Decoder,
    Transform,
    /// A transform of an unknown type, of which nothing can be demanded.
    Unknown,
    Sink,
}

pub enum Unbuilt {
    Source(Box<dyn Options<Box<dyn Source>>>),
    Decoder(Box<dyn Options<Box<dyn Decoder>>>),
    Transform(Box<dyn Options<Box<dyn Transform>>>),
    Sink(Box<dyn Options<Box<dyn Sink>>>, Safekeeping),
}

pub struct Declared {
    pub section: String,
    pub name: String,
    pub kind: String,
    pub role: Role,
    pub inputs: Vec<String>,
    /// All that was written but `inputs`.
    pub settings: Value,
    /// Absent if they have a fault.
    pub options: Option<Unbuilt>,
}

impl Declared {
    pub fn buffers_on_disk(&self) -> bool {
        matches!(&self.options, Some(Unbuilt::Sink(_, safekeeping)) if safekeeping.buffers_on_disk())
    }

    /// Stands for a sink that is added to the built pipeline.
    pub fn tap(input: &str) -> Self {
        let (section, inputs) = ("sinks".to_owned(), vec![input.to_owned()]);
        Self {
            section,
            name: String::new(),
            kind: String::new(),
            role: Role::Sink,
            inputs,
            settings: Value::Null,
            options: None,
        }
    }
}

pub fn read(section: &str, name: String, mut value: Value, problems: &mut Vec<Problem>) -> Declared {
    let mut reader = Reader { path: [section, &name], problems };
    let mut settings = value.clone();
    settings.as_object_mut().and_then(|members| members.shift_remove("inputs"));
    let mut take = |key| value.as_object_mut().and_then(|members| members.shift_remove(key));
    let kind = take("type").and_then(|kind| kind.as_str().map(str::to_owned)).unwrap_or_default();
    let inputs = if section == "sources" { Vec::new() } else { reader.inputs(take("inputs")) };
    // They become the names of files, and of labels in metrics.
    if name.is_empty()
        || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
    {
        reader
            .problems
            .push(Problem::at_key(&reader.path, "a name may have only letters, digits, `_` and `-`"));
    }
    let (role, options) = match section {
        "sources" => (Role::Source, reader.options(sources::KINDS, &[], &kind, value).map(Unbuilt::Source)),
        "sinks" => {
            let safekeeping = reader.safekeeping(&mut value);
            let options = reader.options(sinks::KINDS, &[], &kind, value);
            (Role::Sink, options.map(|options| Unbuilt::Sink(options, safekeeping)))
        }
        _ if names(transforms::DECODERS).contains(&kind.as_str()) => {
            (Role::Decoder, reader.options(transforms::DECODERS, &[], &kind, value).map(Unbuilt::Decoder))
        }
        _ => {
            let role = if names(transforms::KINDS).contains(&kind.as_str()) {
                Role::Transform
            } else {
                Role::Unknown
            };
            (
                role,
                reader
                    .options(transforms::KINDS, &names(transforms::DECODERS), &kind, value)
                    .map(Unbuilt::Transform),
            )
        }
    };
    Declared { section: section.to_owned(), name, kind, role, inputs, settings, options }
}

fn names<C>(kinds: &[Kind<C>]) -> Vec<&'static str> {
    kinds.iter().map(|kind| kind.name).collect()
}

struct Reader<'a> {
    path: [&'a str; 2],
    problems: &'a mut Vec<Problem>,
}

impl Reader<'_> {
    fn report(&mut self, keys: &[String], in_key: bool, message: String) {
        self.problems.push(Problem { in_key, ..Problem::at(&self.path, message) }.below(keys));
    }

    fn inputs(&mut self, inputs: Option<Value>) -> Vec<String> {
        let inputs: Vec<String> =
            inputs.and_then(|inputs| serde_json::from_value(inputs).ok()).unwrap_or_default();
        if inputs.is_empty() {
            self.report(
                &["inputs".to_owned()],
                false,
                "expected a list of the components to read from, like [parsed]".to_owned(),
            );
        }
        inputs
    }

    /// Takes out the options that every sink has.
    fn safekeeping(&mut self, sink: &mut Value) -> Safekeeping {
        let take = |key| Some((str::to_owned(key), sink.as_object_mut()?.shift_remove(key)?));
        let shared = Value::Object(Safekeeping::KEYS.into_iter().filter_map(take).collect());
        let options = self.options(&[Kind::of::<Safekeeping>("")], &[], "", shared);
        options.and_then(|options| options.build().ok()).unwrap_or_default()
    }

    fn options<C>(
        &mut self,
        kinds: &[Kind<C>],
        others: &[&str],
        kind: &str,
        mut value: Value,
    ) -> Option<Box<dyn Options<C>>> {
        let Some(kind) = kinds.iter().find(|known| known.name == kind) else {
            let known = [others, &names(kinds)].concat();
            let message = match wording::suggestion(kind, known.iter().copied()) {
                _ if kind.is_empty() => format!("expected one of {}", known.join(", ")),
                hint if hint.is_empty() => {
                    format!("unknown type `{kind}`; expected one of {}", known.join(", "))
                }
                hint => format!("unknown type `{kind}`{hint}"),
            };
            self.report(&["type".to_owned()], false, message);
            return None;
        };
        // serde stops at the first fault, so each is taken out and the rest is read again.
        let (mut retyped, mut stand_ins) = (Vec::new(), Vec::new());
        // Options of which enough has been said.
        let mut explained: Vec<Vec<String>> = Vec::new();
        loop {
            let error = match (kind.read)(&value) {
                Ok(options) => {
                    let faults = options
                        .check()
                        .into_iter()
                        .filter(|fault| !explained.iter().any(|path| fault.path.starts_with(path)));
                    faults
                        .collect::<Vec<_>>()
                        .into_iter()
                        .for_each(|fault| self.report(&fault.path, false, fault.message));
                    return Some(options);
                }
                Err(error) => error,
            };
            let keys: Vec<String> = error.path().iter().filter_map(key_of).collect();
            let message = error.inner().to_string();
            if let Some(key) = keys.first().filter(|key| stand_ins.contains(*key)) {
                // The option is not text. If it is no list either, the rest stays unchecked.
                *value.get_mut(key).filter(|stand_in| stand_in.is_string())? = json!([]);
                continue;
            }
            if message.starts_with("invalid type")
                && !retyped.contains(&keys)
                && retype(&mut value, &keys).is_some()
            {
                retyped.push(keys);
                continue;
            }
            let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
            match (message.split(" `").next(), quoted.split_first()) {
                (Some("missing field"), Some((&key, _))) => {
                    let path = [&keys[..], &[key.to_owned()]].concat();
                    if !explained.contains(&path) {
                        self.report(&keys, true, format!("`{key}` is missing"));
                    }
                    // With something in its place, the other options can still be checked.
                    if keys.is_empty() {
                        value.as_object_mut()?.insert(key.to_owned(), json!(""));
                        explained.push(path);
                        stand_ins.push(key.to_owned());
                        continue;
                    }
                }
                (Some(what @ ("unknown field" | "unknown variant")), Some((given, known))) => {
                    let is_key = what == "unknown field";
                    let meant = wording::closest(given, known.iter().copied());
                    let parents = &keys[..keys.len().saturating_sub(1)];
                    explained.extend(
                        meant.filter(|_| is_key).map(|meant| [parents, &[meant.to_owned()]].concat()),
                    );
                    let hint = match meant {
                        Some(meant) => format!("did you mean `{meant}`?"),
                        None if known.is_empty() => "there are no options here".to_owned(),
                        None => format!("expected one of {}", known.join(", ")),
                    };
                    let what =
                        if is_key { "unknown key".to_owned() } else { format!("unknown value `{given}`") };
                    self.report(&keys, is_key, format!("{what}; {hint}"));
                }
                _ => self.report(&keys, false, in_yaml_words(&message)),
            }
            explained.push(remove(&mut value, &keys)?.to_vec());
        }
    }
}

/// A number or a flag where text is wanted is that text, and the other way round, as for a variable.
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

/// Removes a faulty key and returns its path. For an item of a list it removes the list, as the others
/// would lose their places.
fn remove<'a>(value: &mut Value, keys: &'a [String]) -> Option<&'a [String]> {
    let (last, parents) = keys.split_last()?;
    match find(value, parents)? {
        Value::Object(members) => members.shift_remove(last).map(|_| keys),
        _ => remove(value, parents),
    }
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
