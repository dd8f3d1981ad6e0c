//! A record as a document in the Elastic Common Schema.
//!
//! No name in a document comes from log text, so the mapping is bounded and each name has one type.

use crate::codecs::json::write_string;
use crate::delivery::{Encoded, Item};
use crate::record::{Batch, Record, Value};
use crate::sinks::template::Names;

/// Fields that the schema has no name for keep their own, under `etcd`.
fn ecs_name(field: &str) -> Option<&'static str> {
    Some(match field {
        "message" => "message",
        "tags" => "tags",
        "level" => "log.level",
        "logger" => "log.logger",
        "log_file" => "log.file.path",
        "event_name" => "event.action",
        "record_id" => "event.id",
        "started_at" => "event.start",
        "error_type" => "error.type",
        "error_message" => "error.message",
        "stacktrace" => "error.stack_trace",
        "client_address" => "client.address",
        "client_user" => "user.name",
        "member_name" => "service.node.name",
        "etcd_version" => "service.version",
        "node_name" => "host.name",
        "pod_namespace" => "orchestrator.namespace",
        "pod_name" => "orchestrator.resource.name",
        "container_name" => "container.name",
        "etcd" => "etcd.original_fields",
        _ => return None,
    })
}

/// Writes each record as a `create` action. Its group is its index.
pub fn encode(batch: &Batch, indices: &Names, Encoded { bytes: out, items, groups, .. }: &mut Encoded) {
    let mut indices = indices.of_batch(groups);
    for record in batch.iter() {
        let (start, group) = (out.len(), indices.index(record));
        out.extend_from_slice(b"{\"create\":{\"_index\":");
        write_string(indices.name(group), out);
        out.extend_from_slice(b",\"_id\":\"");
        out.extend_from_slice(record.fields.record_id.hex().as_flattened());
        out.extend_from_slice(b"\"}}\n");
        write_document(record, out);
        items.push(Item { bytes: start..out.len(), group, ..Item::default() });
    }
}

fn write_document(record: Record<'_>, out: &mut Vec<u8>) {
    out.extend_from_slice(b"{\"@timestamp\":\"");
    out.extend_from_slice(&record.timestamp().rfc3339());
    out.extend_from_slice(b"\",\"ecs.version\":\"8.11.0\",\"service.type\":\"etcd\"");
    for (field, value) in record.all() {
        match (field, &value) {
            ("timestamp", _) => continue,
            ("labels", Value::Json(_)) => {
                for (name, value) in value.members() {
                    write_key("labels.", &name, out);
                    write_string(&value.to_string(), out);
                }
                continue;
            }
            ("duration_ms", Value::Number(millis)) => {
                write_key("event.", "duration", out);
                out.extend_from_slice(itoa::Buffer::new().format((millis * 1e6).round() as i64).as_bytes());
            }
            _ => {}
        }
        match ecs_name(field) {
            Some(name) => write_key(name, "", out),
            None => write_key("etcd.", field, out),
        }
        match &value {
            Value::Json(json) if field == "incident" => out.extend_from_slice(json.as_bytes()),
            // The members of any other object are free in name and type, so it goes as text.
            Value::Text(text) | Value::Json(text) => write_string(text, out),
            Value::Integer(integer) => write_plain(&(*integer).min(i64::MAX as u64), out),
            Value::Number(number) => write_plain(number, out),
            Value::Bool(flag) => write_plain(flag, out),
            Value::List(items) => write_plain(items, out),
        }
    }
    out.extend_from_slice(b"}\n");
}

/// A dot in `name` would make an object of what comes before it.
fn write_key(prefix: &str, name: &str, out: &mut Vec<u8>) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(prefix.as_bytes());
    out.extend(crate::record::text::escape(name).bytes().map(|byte| if byte == b'.' { b'_' } else { byte }));
    out.extend_from_slice(b"\":");
}

fn write_plain(value: &impl serde::Serialize, out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("writing to memory cannot fail");
}
