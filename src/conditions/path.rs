//! A field, or a member of one, that is looked up once and read from many records.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::datum::Datum;
use super::functions;
use crate::etcd::json;
use crate::options::Name;
use crate::record::{Field, FieldType, Record, text};

/// A name as [`Record::get`] takes it: `k8s_resource`, or `etcd.took`.
#[derive(Clone, Debug)]
pub struct FieldPath {
    name: String,
    accessor: Accessor,
}

/// How to read it from a record whose own fields no transform has covered.
#[derive(Clone, Debug)]
enum Accessor {
    Own(Field),
    Timestamp,
    StartedAt,
    /// With the member's name escaped, as records keep it.
    Etcd(String),
    Label(String),
    ByName,
}

impl FieldPath {
    pub fn new(name: &str) -> Self {
        let accessor = match (name, name.split_once('.')) {
            ("timestamp", _) => Accessor::Timestamp,
            ("started_at", _) => Accessor::StartedAt,
            (_, Some(("etcd", member))) => Accessor::Etcd(text::escape(member).into_owned()),
            (_, Some(("labels", label))) => Accessor::Label(label.to_owned()),
            _ => Field::named(name).map_or(Accessor::ByName, Accessor::Own),
        };
        Self { name: name.to_owned(), accessor }
    }

    pub fn as_str(&self) -> &str {
        &self.name
    }

    pub fn name(&self) -> Name {
        Name::Field(self.name.clone())
    }

    /// A hash of its value that is the same in every run, if the record has it.
    pub fn hash(&self, record: Record<'_>, seed: u64) -> Option<u64> {
        self.read(record).map(|value| hash(&value, seed))
    }

    pub(super) fn is_flag(&self) -> bool {
        matches!(self.accessor, Accessor::Own(field) if field.holds == FieldType::Bool)
    }

    #[inline]
    pub(super) fn read<'a>(&self, record: Record<'a>) -> Option<Datum<'a>> {
        match &self.accessor {
            Accessor::Timestamp | Accessor::StartedAt if !record.has_typed_fields_intact() => {
                functions::to_time(Datum::from_value(record.get(&self.name)?)?)
            }
            Accessor::Timestamp => Some(Datum::time(record.fields.timestamp)),
            Accessor::StartedAt => record.fields.started_at.map(Datum::time),
            Accessor::Own(field) => Datum::from_value(field.of(record)?),
            Accessor::Etcd(member) if record.has_typed_fields_intact() => {
                Datum::from_json(json::member(record.escaped(record.fields.etcd?), member)?)
            }
            Accessor::Label(label) if record.has_typed_fields_intact() => {
                record.origin.labels.get(label).map(|value| Datum::Text(Cow::Borrowed(value)))
            }
            _ => Datum::from_value(record.get(&self.name)?),
        }
    }
}

fn hash(value: &Datum<'_>, seed: u64) -> u64 {
    match value {
        Datum::Text(text) | Datum::Object(text) => xxh3_64_with_seed(text.as_bytes(), seed),
        Datum::Null => seed,
        Datum::Bool(flag) => xxh3_64_with_seed(&[u8::from(*flag)], seed),
        Datum::Float(float) => xxh3_64_with_seed(&float.to_le_bytes(), seed),
        Datum::Integer(whole) | Datum::Time(whole) | Datum::Duration(whole) => {
            xxh3_64_with_seed(&whole.to_le_bytes(), seed)
        }
        Datum::List(items) => items.iter().fold(xxh3_64_with_seed(b"[", seed), |seed, item| hash(item, seed)),
    }
}

impl<'de> Deserialize<'de> for FieldPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let given = String::deserialize(deserializer)?;
        // Vector writes a field as `.name`, and a key as `{{ name }}`.
        let inside = given.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
        let name = inside.unwrap_or(&given).trim().trim_start_matches('.');
        if name.is_empty() || name.contains(['{', '}']) {
            return Err(D::Error::custom("write one field's name, like k8s_resource or etcd.took"));
        }
        Ok(Self::new(name))
    }
}

impl JsonSchema for FieldPath {
    fn schema_name() -> Cow<'static, str> {
        "FieldPath".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "description": "A field's name, like `k8s_resource` or `etcd.took`." })
    }
}
