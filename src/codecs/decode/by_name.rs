//! The general path: a record in any order and formatting. The typed fields take what they can. A value that they would
//! not reproduce exactly goes in the record's overlay.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::cursor::{Cursor, put};
use super::origins::{self, Origins};
use super::{DecodeError, MAX_FIELDS, RecordContext};
use crate::etcd::json;
use crate::record::table::field_table;
use crate::record::{
    Batch, Draft, Field, FieldType, Fields, MemberId, Origin, RecordType, Span, Value, text,
};

struct Member<'a> {
    name: String,
    /// The field's position in the table, if it is one of etcdship's own.
    own: Option<usize>,
    json: Cow<'a, str>,
}

#[cold]
pub fn read(
    json: &str,
    unwritten: &RecordContext<'_>,
    origins: &mut Origins,
    batch: &mut Batch,
) -> Result<usize, DecodeError> {
    let (members, length) = members_of(json)?;
    let mut draft = batch.draft(&json[..length]);
    draft.fields.event_name = "unknown";
    let mut essentials = 0;
    for member in &members {
        let is_typed = fill(member, &mut draft).is_some();
        essentials += usize::from(is_typed && matches!(&*member.name, "timestamp" | "record_id"));
        // A newer version's type of record is no line of etcd's. Like a heartbeat, it is only passed on.
        if !is_typed && member.name == "record_type" && unwritten.raw.is_empty() {
            draft.fields.record_type = RecordType::Heartbeat;
        }
    }
    unwritten.add_to(&mut draft);
    let origin = match unwritten.origin {
        // A known origin vouches for a record from which a transform has removed them.
        Some(origin) => Arc::clone(origin),
        None if essentials == 2 => origin_of(&members, draft.fields.peer_id, unwritten, origins),
        None => {
            batch.discard_last();
            return Err(DecodeError::Unidentified);
        }
    };
    batch.set_origin(batch.len() - 1, &origin);
    keep_differences(&members, batch);
    Ok(length)
}

/// The members of the object that starts `json`, of which the last counts if a name repeats, and its length.
fn members_of(json: &str) -> Result<(Vec<Member<'_>>, usize), DecodeError> {
    let mut objects = serde_json::Deserializer::from_str(json).into_iter();
    let RawMembers(given) = objects.next().and_then(Result::ok).ok_or(DecodeError::NotAnObject)?;
    if given.len() > MAX_FIELDS {
        return Err(DecodeError::TooManyFields);
    }
    let mut members: Vec<Member<'_>> = Vec::with_capacity(given.len());
    for (name, json) in given {
        members.retain(|earlier| earlier.name != name);
        let own = Field::ALL.iter().position(|field| field.name == name);
        members.push(Member { name, own, json: compact(json.get()) });
    }
    Ok((members, objects.byte_offset()))
}

/// A value without the white space and the needless escapes that another program may have put in it.
fn compact(value: &str) -> Cow<'_, str> {
    let is_compact = |value: &str| json::past_value(value.as_bytes(), 0).is_some_and(<[u8]>::is_empty);
    // etcdship writes some lists and objects with serde_json, which has two more escapes.
    let is_serdes =
        || !value.starts_with('"') && is_compact(&value.replace("\\b", "\\n").replace("\\f", "\\n"));
    if is_compact(value) || is_serdes() {
        return value.into();
    }
    if value.starts_with('{') {
        return json::normalize(value).object.into();
    }
    let object = json::normalize(&format!("{{\"\":{value} }}")).object;
    let inside = object.strip_prefix("{\"\":").and_then(|rest| rest.strip_suffix('}'));
    inside.unwrap_or("null").to_owned().into()
}

/// `None` if the member has no typed field, or does not fit it.
fn fill(member: &Member<'_>, draft: &mut Draft<'_>) -> Option<()> {
    let (field, json) = (Field::ALL[member.own?], &*member.json);
    let start = if field.span.is_some() { draft.keep(json).range().start } else { 0 };
    match field.holds {
        FieldType::Object if json.starts_with('{') => {
            (field.span?.set)(draft.fields, Span::new(start + 1, json.len() - 2))
        }
        // The readers of numbers stop at an exponent, and would take a wrong value.
        FieldType::Integer | FieldType::Number if json.contains(['e', 'E']) => None,
        _ => read_field(field.name, &mut Cursor::new(json, start), draft.fields),
    }
}

macro_rules! field_reader {
    ([$($first:tt)+] $origin:tt [$($last:tt)+]) => {
        field_reader!($($first)+ $($last)+);
    };
    ($({ $name:ident $kind:ident $place:tt $($_rest:tt)+ })+) => {
        fn read_field(name: &str, cursor: &mut Cursor<'_>, fields: &mut Fields) -> Option<()> {
            match name {
                $(stringify!($name) => put!(fields, $place, cursor.$kind()?),)+
                _ => return None,
            }
            Some(())
        }
    };
}

field_table!(field_reader);

fn origin_of(
    members: &[Member<'_>],
    peer: Option<MemberId>,
    unwritten: &RecordContext<'_>,
    origins: &mut Origins,
) -> Arc<Origin> {
    let value = |name: &str| members.iter().find(|member| member.name == name).map(|member| &*member.json);
    let mut origin_members = String::new();
    for name in origins::NAMES {
        if let Some(json) = value(name) {
            origin_members.extend([",\"", name, "\":", json]);
        }
    }
    let peer_name = value("peer_name").and_then(json::string).map(text::unescape);
    Arc::clone(origins.find(&origin_members).with(peer, peer_name.as_deref(), unwritten))
}

/// For the last record of `batch`.
fn keep_differences(members: &[Member<'_>], batch: &mut Batch) {
    let index = batch.len() - 1;
    for (position, field) in Field::ALL.iter().enumerate() {
        let given = members.iter().find(|member| member.own == Some(position));
        let given = given.map(|member| value_as_given(&member.json));
        if field.of(batch.record(index)) != given {
            batch.overlay(index, field.name, given);
        }
    }
    // Where a store has reordered the members, their places mean nothing.
    let has_order = members.iter().filter_map(|member| member.own).is_sorted();
    for (at, member) in members.iter().enumerate().filter(|(_, member)| member.own.is_none()) {
        batch.overlay(index, &member.name, Some(value_as_given(&member.json)));
        if let Some(next) = members[at..].iter().find_map(|member| member.own).filter(|_| has_order) {
            batch.place_before(index, &member.name, Field::ALL[next].name);
        }
    }
}

/// The value that is written as `json`, which is compact.
pub fn value_as_given(json: &str) -> Value<'static> {
    let value = Value::parse(json);
    let written = match &value {
        Value::Number(number) => serde_json::to_string(number),
        Value::List(items) => serde_json::to_string(items),
        _ => return value,
    };
    if written.is_ok_and(|written| written == json) { value } else { Value::Json(json.to_owned().into()) }
}

/// An object's members in order, with their values unparsed.
struct RawMembers<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for RawMembers<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(RawMembers(Vec::with_capacity(32)))
    }
}

impl<'de> Visitor<'de> for RawMembers<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            if self.0.len() <= MAX_FIELDS {
                self.0.push(member);
            }
        }
        Ok(self)
    }
}
