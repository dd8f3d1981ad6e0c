//! The `fields` transform: copies, renames, removes, adds and sets fields, and then keeps some, in that order.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::codecs::json::write_member;
use crate::conditions::Expression;
use crate::etcd::json;
use crate::options::{Fault, Mention, Name, Options};
use crate::pipeline::Transform;
use crate::record::{Batch, Field, FieldType, Level, Value, text};

/// Sinks time, deduplicate and replay records by these.
const FIXED: [&str; 3] = ["timestamp", "record_id", "record_type"];

/// Copies, renames, removes, adds and computes fields. `copy`, `rename` and `set` read the record as it arrived, so
/// two fields can swap names. Removals and constants follow, and `keep` comes last. Copying, renaming or removing a
/// field that a record lacks does nothing.
///
/// `labels.NAME` and `etcd.NAME` are members of those objects, and `copy` can also read `incident.NAME`. etcdship's
/// own fields keep their types, and labels are strings. `timestamp`, `record_id` and `record_type` can only be
/// copied, as sinks and `replay` need them.
///
/// Removing a field does not hide its value; use `redact` for that. The value may appear in other fields, and stays
/// in the original line, which the `raw` codec writes and a disk buffer keeps. The level's colour and Loki's
/// `instance` label stay too.
///
/// Put it last: `incidents`, `condense` and the `alertmanager` sink need the fields as they were.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FieldsOptions {
    /// Fields to give a second name, as `old: new`. Default: none.
    #[serde(default)]
    copy: BTreeMap<String, String>,
    /// Fields to give another name, as `old: new`. Default: none.
    #[serde(default)]
    rename: BTreeMap<String, String>,
    /// Fields to remove. `labels.NAME` and `etcd.NAME` are members of those objects. Default: none.
    #[serde(default)]
    remove: Vec<String>,
    /// Constants to put on every record, in place of any field with the same name. Default: none.
    #[serde(default)]
    add: BTreeMap<String, serde_json::Value>,
    /// Fields to compute, as `name: expression`, in the language of conditions. Nothing is set if the expression
    /// needs an absent field, or gives an invalid `level` or `tags`. Default: none.
    #[serde(default)]
    set: BTreeMap<String, Expression>,
    /// Fields to keep, beside `timestamp`, `record_id`, `record_type` and what the other options give. Default: all.
    #[serde(default)]
    keep: Vec<String>,
}

impl FieldsOptions {
    fn targets(&self) -> impl Iterator<Item = &String> {
        self.moves().map(|(.., to)| to).chain(self.add.keys()).chain(self.set.keys())
    }

    /// Empty if all are kept.
    fn kept(&self) -> Vec<String> {
        let all = self.keep.iter().chain(self.targets()).cloned().chain(FIXED.map(str::to_owned));
        all.filter(|_| !self.keep.is_empty()).collect()
    }

    /// Each copy and rename: its option, its source and its target.
    fn moves(&self) -> impl Iterator<Item = (&'static str, &String, &String)> {
        let options = [("copy", &self.copy), ("rename", &self.rename)].into_iter();
        options.flat_map(|(option, pairs)| pairs.iter().map(move |(from, to)| (option, from, to)))
    }
}

impl Options<Box<dyn Transform>> for FieldsOptions {
    fn check(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        let mut note = |path: &[&str], checked: Result<(), String>| {
            faults.extend(checked.err().map(|why| Fault::new(path, why)));
        };
        for (index, (option, from, to)) in self.moves().enumerate() {
            let holds = Field::named(from).map(|field| field.holds);
            note(&[option, from], if option == "rename" { check_editable(from) } else { Ok(()) });
            note(&[option, from], check_editable(to).and_then(|()| check_fits(to, holds)));
            if self.add.contains_key(to)
                || self.set.contains_key(to)
                || self.moves().take(index).any(|(.., other)| other == to)
            {
                note(&[option, from], Err(format!("`{to}` is given two values")));
            }
        }
        for (index, name) in self.remove.iter().enumerate() {
            note(&["remove", &index.to_string()], check_editable(name));
        }
        for (name, value) in &self.add {
            note(&["add", name], check_editable(name).and_then(|()| check_constant(name, value)));
        }
        for (name, expression) in &self.set {
            let once = if self.add.contains_key(name) {
                Err(format!("`{name}` is given two values"))
            } else {
                Ok(())
            };
            note(&["set", name], check_editable(name).and(check_fits(name, expression.gives())).and(once));
        }
        for (index, name) in self.keep.iter().enumerate().filter(|(_, name)| !FIXED.contains(&name.as_str()))
        {
            note(&["keep", &index.to_string()], check_editable(name));
        }
        if self.targets().next().is_none() && self.remove.is_empty() && self.keep.is_empty() {
            note(
                &[],
                Err("it changes nothing; give `add`, `set`, `copy`, `rename`, `remove` or `keep`".into()),
            );
        }
        faults
    }

    fn mentions(&self) -> Vec<Mention> {
        let moved = self.moves().map(|(option, from, _)| Name::Field(from.clone()).at(&[option, from]));
        let removed = self.remove.iter().enumerate();
        let removed =
            removed.map(|(index, name)| Name::Field(name.clone()).at(&["remove", &index.to_string()]));
        let kept =
            self.keep.iter().enumerate().filter(|(_, name)| self.targets().all(|target| target != *name));
        let kept = kept.map(|(index, name)| Name::Field(name.clone()).at(&["keep", &index.to_string()]));
        let read = self.set.iter().flat_map(|(name, expression)| expression.mentions(&["set", name]));
        moved.chain(removed).chain(kept).chain(read).collect()
    }

    fn additions(&self) -> Vec<Name> {
        let fields = self.targets().cloned().map(Name::Field);
        let tags = self.add.get("tags").and_then(|tags| tags.as_array()).into_iter().flatten();
        fields.chain(tags.filter_map(|tag| Some(Name::Tag(tag.as_str()?.to_owned())))).collect()
    }

    fn removals(&self) -> Vec<Name> {
        let kept = self.kept();
        let others = Field::ALL
            .iter()
            .map(|field| field.name)
            .filter(|name| !kept.is_empty() && !keeps_any_of(&kept, name));
        self.rename
            .keys()
            .chain(&self.remove)
            .cloned()
            .chain(others.map(str::to_owned))
            .map(Name::Field)
            .collect()
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Transform>> {
        let moves = self.moves().map(|(_, from, to)| (from.clone(), to.clone())).collect();
        let (mut removals, mut etcd_removals) = (Vec::new(), Vec::new());
        for name in self.rename.keys().chain(&self.remove) {
            match name.strip_prefix("etcd.") {
                Some(member) => etcd_removals.push(text::escape(member).into_owned()),
                None => removals.push(name.clone()),
            }
        }
        let constants = self.add.iter().map(|(name, value)| (name.clone(), constant(value))).collect();
        let (kept, computed) = (self.kept(), self.set.into_iter().collect());
        Ok(Box::new(Edits { moves, computed, removals, etcd_removals, constants, kept }))
    }
}

/// Whether `value` is valid for a field that allows less than its type does.
fn is_possible(field: &str, value: &Value<'_>) -> bool {
    match field {
        "level" => Level::named(&value.to_string()).is_some(),
        "tags" => matches!(value, Value::List(_)),
        _ => true,
    }
}

/// Whether the field, or a member of it, is kept.
fn keeps_any_of(kept: &[String], field: &str) -> bool {
    kept.iter().any(|name| name.split('.').next() == Some(field))
}

fn constant(value: &serde_json::Value) -> Value<'static> {
    match Value::parse(&value.to_string()) {
        Value::Number(_) if value.is_i64() => Value::Json(value.to_string().into()),
        parsed => parsed,
    }
}

fn check_editable(name: &str) -> Result<(), String> {
    match name.split_once('.') {
        _ if FIXED.contains(&name) => {
            Err(format!("sinks need `{name}` as it is; `copy` can give it a second name"))
        }
        _ if name.is_empty() || name.ends_with('.') => Err("a field needs a name".into()),
        None | Some(("labels" | "etcd", _)) => Ok(()),
        Some(_) => {
            Err(format!("`{name}` has a dot, but only the members of `labels` and `etcd` can be edited"))
        }
    }
}

/// Each of etcdship's own names keeps its type. A value of unknown type can always be made text.
fn check_fits(name: &str, given: Option<FieldType>) -> Result<(), String> {
    match Field::named(name).map(|field| field.holds) {
        Some(FieldType::Object | FieldType::Time) => Err(format!("`{name}` cannot be replaced as a whole")),
        Some(FieldType::Number) if given == Some(FieldType::Integer) => Ok(()),
        Some(holds) if holds != FieldType::Text && given != Some(holds) => {
            Err(format!("`{name}` is etcdship's own field, and must stay of type {}", holds.json_type()))
        }
        _ => Ok(()),
    }
}

fn check_constant(name: &str, value: &serde_json::Value) -> Result<(), String> {
    let given = match constant(value) {
        _ if value.is_null() => return Err("a field is absent rather than null; use `remove`".into()),
        _ if has_template(value) => {
            return Err("`add` takes constants, and would send the braces as they are; `copy: { FIELD: NAME }` gives a field a second name, and `set` computes one".into());
        }
        level if name == "level" && Level::named(&level.to_string()).is_none() => {
            return Err("a level is debug, info, warn, error, panic or fatal".into());
        }
        Value::Integer(_) => FieldType::Integer,
        Value::Number(_) => FieldType::Number,
        Value::Bool(_) => FieldType::Bool,
        Value::List(_) => FieldType::List,
        _ => FieldType::Text,
    };
    check_fits(name, Some(given))
}

fn has_template(value: &serde_json::Value) -> bool {
    match value {
        serde_json::Value::String(text) => text.split_once("{{").is_some_and(|(_, rest)| rest.contains("}}")),
        serde_json::Value::Array(items) => items.iter().any(has_template),
        serde_json::Value::Object(members) => members.values().any(has_template),
        _ => false,
    }
}

struct Edits {
    moves: Vec<(String, String)>,
    computed: Vec<(String, Expression)>,
    removals: Vec<String>,
    /// Escaped, and apart from the others so that the object is written only once.
    etcd_removals: Vec<String>,
    constants: Vec<(String, Value<'static>)>,
    kept: Vec<String>,
}

impl Transform for Edits {
    fn apply(&mut self, batch: &mut Batch) {
        // All are read before any is written, so that two fields can swap their names.
        let read = |from: &str| batch.iter().map(|record| record.get(from).map(Value::into_owned)).collect();
        let compute = |expression: &Expression| batch.iter().map(|record| expression.value(record)).collect();
        let mut values: Vec<(&String, Vec<_>)> =
            self.moves.iter().map(|(from, to)| (to, read(from))).collect();
        values.extend(self.computed.iter().map(|(name, expression)| (name, compute(expression))));
        self.removals.iter().for_each(|name| edit_all(batch, name, None));
        if !self.etcd_removals.is_empty() {
            let unwanted = |member: &str| self.etcd_removals.iter().any(|name| name == member);
            (0..batch.len()).for_each(|index| edit_members(batch, index, "etcd", unwanted, None));
        }
        for (to, values) in values {
            let (is_text, is_new) = (is_text(to), Field::named(to).is_none() && !to.contains('.'));
            for (index, value) in values.into_iter().enumerate() {
                match value {
                    Some(value) if is_new => batch.add(index, to, value),
                    Some(value) if !is_possible(to, &value) => {}
                    Some(value) => edit(batch, index, to, Some(if is_text { as_text(value) } else { value })),
                    None => {}
                }
            }
        }
        for (name, value) in &self.constants {
            edit_all(batch, name, Some(if is_text(name) { as_text(value.clone()) } else { value.clone() }));
        }
        if !self.kept.is_empty() {
            (0..batch.len()).for_each(|index| self.remove_others(batch, index));
        }
    }
}

impl Edits {
    fn remove_others(&self, batch: &mut Batch, index: usize) {
        let others = batch
            .record(index)
            .all()
            .map(|(name, _)| name)
            .filter(|name| self.kept.iter().all(|kept| kept != name));
        for name in Vec::from_iter(others.map(str::to_owned)) {
            if keeps_any_of(&self.kept, &name) {
                let is_unwanted =
                    |member: &str| !self.kept.contains(&format!("{name}.{}", text::unescape(member)));
                edit_members(batch, index, &name, is_unwanted, None);
            } else {
                batch.remove(index, &name);
            }
        }
    }
}

fn is_text(name: &str) -> bool {
    name.starts_with("labels.") || Field::named(name).is_some_and(|field| field.holds == FieldType::Text)
}

fn as_text(value: Value<'static>) -> Value<'static> {
    if matches!(value, Value::Text(_)) { value } else { Value::Text(value.to_string().into()) }
}

fn edit_all(batch: &mut Batch, name: &str, value: Option<Value<'static>>) {
    // Records share their labels, so those are edited once for them all.
    let label = name.strip_prefix("labels.");
    if let Some(label) = label {
        batch.edit_origins(|origin| match &value {
            Some(value) => _ = origin.labels.insert(label.to_owned(), value.to_string()),
            None => _ = origin.labels.remove(label),
        });
    }
    for index in 0..batch.len() {
        if label.is_none() || batch.record(index).changes().any(|(changed, _)| changed == "labels") {
            edit(batch, index, name, value.clone());
        }
    }
}

/// Sets a field or a member of one, or removes it if there is no value.
fn edit(batch: &mut Batch, index: usize, name: &str, value: Option<Value<'static>>) {
    match (name.split_once('.'), value) {
        (None, Some(value)) => batch.set(index, name, value),
        (None, None) => batch.remove(index, name),
        (Some((object, member)), value) => {
            let escaped = text::escape(member);
            edit_members(batch, index, object, |other| other == escaped, value.map(|value| (member, value)));
        }
    }
}

/// Takes from an object the members whose escaped names are `unwanted`, and then adds one.
fn edit_members(
    batch: &mut Batch,
    index: usize,
    object: &str,
    unwanted: impl Fn(&str) -> bool,
    added: Option<(&str, Value<'_>)>,
) {
    let (mut edited, mut has_lost) = (b"{".to_vec(), false);
    if let Some(Value::Json(old)) = batch.record(index).get(object) {
        edited.reserve(old.len());
        json::scan(&old, 0, |member| {
            if unwanted(member.name) {
                has_lost = true;
            } else {
                edited.extend_from_slice(old[member.range].as_bytes());
                edited.push(b',');
            }
        });
    }
    match added {
        Some((name, value)) => write_member(name, &value, &mut edited),
        None if has_lost => _ = edited.pop(),
        None => return,
    }
    if edited.is_empty() {
        return batch.remove(index, object);
    }
    edited.push(b'}');
    batch.set(index, object, Value::Json(String::from_utf8(edited).expect("JSON is text").into()));
}
