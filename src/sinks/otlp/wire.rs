//! The bytes of an export request.
//!
//! ```text
//! Request { 1 { 1 resource { 1 attributes }, 2 { 1 scope { 1 name, 2 version }, 2 records } } }
//! Record { 1 time, 11 observed, 2 severity, 3 its text, 5 body, 6 attributes, 12 event name }
//! Attribute { 1 key, 2 value }    Value { 1 string, 2 bool, 3 int, 4 double, 5 { 1 values }, 6 { 1 attributes } }
//! ```

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde_json::value::RawValue;

use crate::delivery::{Encoded, Entry, Item};
use crate::otlp::{self, attribute_key, resource_key};
use crate::record::{Batch, Level, Record, Timestamp, Value};
use crate::sinks::protobuf::{Field, write_bytes, write_fixed, write_integer};
use crate::web::Body;

/// A record's group is its resource, as a JSON object.
pub fn encode(batch: &Batch, out: &mut Encoded) {
    let (mut by_origin, mut by_text) = (HashMap::default(), HashMap::<Arc<str>, usize>::default());
    for record in batch.iter() {
        let mut find = || {
            *by_text.entry(resource(record)).or_insert_with_key(|resource| {
                out.groups.push(Arc::clone(resource));
                out.groups.len() - 1
            })
        };
        let group = if record.is_edited() {
            find()
        } else {
            *by_origin.entry(record.origin_index()).or_insert_with(find)
        };
        let start = out.bytes.len();
        write_record(record, out.received, &mut out.bytes);
        out.items.push(Item {
            bytes: start..out.bytes.len(),
            group,
            time: record.timestamp(),
            ..Item::default()
        });
    }
}

fn resource(record: Record<'_>) -> Arc<str> {
    let mut attributes = BTreeMap::from([(otlp::SERVICE.0.to_owned(), otlp::SERVICE.1.to_owned())]);
    for (field, value) in record.all() {
        attributes.extend(resource_key(field).map(|key| (key.to_owned(), value.to_string())));
    }
    let labels = record.get("labels").map(|labels| labels.members()).unwrap_or_default();
    attributes.extend(labels.into_iter().map(|(name, value)| (name, value.to_string())));
    serde_json::to_string(&attributes).expect("a map of strings is JSON").into()
}

fn write_record(record: Record<'_>, observed: Timestamp, out: &mut Vec<u8>) {
    // The protocol's times end in 2554, and 0 stands for an unknown one.
    let nanos = |time: Timestamp| (time.micros() as u64).checked_mul(1000).unwrap_or(0);
    let whole = Field::<4>::open(2, out);
    write_fixed(1, nanos(record.timestamp()), out);
    write_fixed(11, nanos(observed), out);
    let severity = match record.level() {
        Level::Debug => 5,
        Level::Info => 9,
        Level::Warn => 13,
        Level::Error => 17,
        Level::Panic | Level::Fatal => 21,
    };
    write_integer(2, severity, out);
    for (field, value) in record.all() {
        match (field, &value) {
            ("timestamp" | "labels", _) => {}
            _ if resource_key(field).is_some() => {}
            ("level", Value::Text(level)) => write_bytes(3, level.as_bytes(), out),
            ("message", _) => nested(5, out, |out| write_value(&value, out)),
            _ => write_attribute(6, attribute_key(field), out, |out| write_value(&value, out)),
        }
        // It is an attribute as well, because many stores drop this newer field.
        if let ("event_name", Value::Text(name)) = (field, &value) {
            write_bytes(12, name.as_bytes(), out);
        }
    }
    whole.close(out);
}

fn nested(number: u8, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let field = Field::<4>::open(number, out);
    write(out);
    field.close(out);
}

fn write_attribute(number: u8, key: &str, out: &mut Vec<u8>, write_value: impl FnOnce(&mut Vec<u8>)) {
    nested(number, out, |out| {
        write_bytes(1, key.as_bytes(), out);
        nested(2, out, write_value);
    });
}

fn write_value(value: &Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Text(text) => write_bytes(1, text.as_bytes(), out),
        Value::Bool(flag) => write_integer(2, u64::from(*flag), out),
        Value::Integer(integer) => write_json(itoa::Buffer::new().format(*integer), out),
        Value::Number(number) => write_fixed(4, number.to_bits(), out),
        Value::List(items) => nested(5, out, |out| {
            items.iter().for_each(|item| nested(1, out, |out| write_bytes(1, item.as_bytes(), out)));
        }),
        Value::Json(json) => write_json(json, out),
    }
}

/// What has no form in the protocol, such as an id above the largest signed integer, stays text.
fn write_json(json: &str, out: &mut Vec<u8>) {
    match json.as_bytes().first() {
        Some(b'{') if let Ok(members) = serde_json::from_str(json) => {
            nested(6, out, |out| write_members(&members, out))
        }
        Some(b'[') if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) => nested(5, out, |out| {
            items.iter().for_each(|item| nested(1, out, |out| write_json(item.get(), out)));
        }),
        Some(b'"') if !json.contains('\\') => write_bytes(1, json.trim_matches('"').as_bytes(), out),
        Some(b'"') if let Ok(text) = serde_json::from_str::<String>(json) => {
            write_bytes(1, text.as_bytes(), out)
        }
        Some(b't' | b'f') => write_integer(2, u64::from(json == "true"), out),
        Some(b'n') => {}
        _ if let Ok(integer) = json.parse::<i64>() => write_integer(3, integer as u64, out),
        _ if let (true, Ok(number)) = (json.contains(['.', 'e', 'E']), json.parse::<f64>()) => {
            write_fixed(4, number.to_bits(), out)
        }
        _ => write_bytes(1, json.as_bytes(), out),
    }
}

fn write_members(members: &BTreeMap<String, &RawValue>, out: &mut Vec<u8>) {
    for (name, value) in members {
        write_attribute(1, name, out, |out| write_json(value.get(), out));
    }
}

/// One request, in which each resource stands once, with its records in order.
pub fn request(entries: &[Entry<'_>]) -> Body {
    let mut entries = entries.to_vec();
    entries.sort_by_key(Entry::group);
    let mut out = Vec::with_capacity(entries.iter().map(|entry| entry.bytes().len()).sum::<usize>() + 4096);
    for entries in entries.chunk_by(|a, b| a.group() == b.group()) {
        nested(1, &mut out, |out| {
            nested(1, out, |out| {
                write_members(&serde_json::from_str(entries[0].group()).unwrap_or_default(), out)
            });
            nested(2, out, |out| {
                nested(1, out, |out| {
                    write_bytes(1, otlp::SCOPE.as_bytes(), out);
                    write_bytes(2, env!("CARGO_PKG_VERSION").as_bytes(), out);
                });
                entries.iter().for_each(|entry| out.extend_from_slice(entry.bytes()));
            });
        });
    }
    Body::single(out.into())
}
