//! The answers of log stores: JSON objects that hold a list of entries, and their labels on the way to it.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;
use std::sync::LazyLock;

use base64::Engine;
use bytes::Bytes;
use regex::bytes::Regex;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::split::Splitter;
use super::{Placed, is_envelope, placed};
use crate::decode::envelope::{Expected, is_telling_label};
use crate::decode::short_name;
use crate::etcd::time::Calendar;
use crate::record::{Entry, Labels};

/// The path to the entries in each kind of document. `[]` marks a list, in each element of which the path continues.
const SHAPES: [&str; 12] = [
    // Loki's `query_range`, and its push request.
    "data.result[].values[]",
    "streams[].values[]",
    // OTLP, under the names of its JSON and of its protobuf.
    "resourceLogs[].scopeLogs[].logRecords[]",
    "resource_logs[].scope_logs[].log_records[]",
    // CloudWatch: a subscription, and `filter-log-events`. Its Insights and Splunk both have `results`.
    "logEvents[]",
    "events[]",
    "results[]",
    // Elasticsearch: a search, several, and Kibana's view of one.
    "hits.hits[]",
    "responses[].hits.hits[]",
    "rawResponse.hits.hits[]",
    // Google Cloud's `entries.list`.
    "entries[]",
    // Datadog.
    "logs[]",
];
/// How far into a text its list must start.
const HEAD_BYTES: usize = 4096;
/// How gzip starts in Base64, which is how CloudWatch gives a subscription's document, bare or to a Lambda function.
const PACKED_START: &str = "H4sI";
const LAMBDA_START: &str = "\"awslogs\"";
/// Labels that are kept for an entry.
const MAX_LABELS: usize = 16;

/// Whether a text starts like a document.
pub fn starts(text: &[u8]) -> bool {
    static LIST: LazyLock<Regex> = LazyLock::new(|| {
        let first_list = |shape: &'static str| shape.split("[]").next()?.rsplit('.').next();
        let names: Vec<&str> = SHAPES.into_iter().filter_map(first_list).collect();
        Regex::new(&format!(r#"(?-u)"({})"\s*:\s*\[|{LAMBDA_START}"#, names.join("|")))
            .expect("a valid pattern")
    });
    let head = text[..text.len().min(HEAD_BYTES)].trim_ascii_start();
    if !head.starts_with(b"{") || head.starts_with(b"{\"level\":\"") || head.starts_with(b"{\"timestamp\":\"")
    {
        return head.starts_with(PACKED_START.as_bytes());
    }
    let list = LIST.find(&head[..super::split::value_length(head).unwrap_or(head.len())]);
    list.is_some_and(|list| memchr::memmem::find(&head[..list.start()], b"\"msg\"").is_none())
}

/// The entries of the documents at `values`. Any other value is an entry itself, as is a packed document once
/// `max_unpacked` bytes have been unpacked. None if they would take the memory of over `room` entries.
pub fn entries(
    text: &Bytes,
    values: impl Iterator<Item = Range<usize>>,
    calendar: &Calendar,
    kept_labels: &[String],
    room: usize,
    mut max_unpacked: usize,
) -> Option<Vec<Placed>> {
    let mut reader = Reader { calendar, kept_labels, found: Vec::new(), room };
    for range in values {
        let (first, value) = (reader.found.len(), text.slice(range.clone()));
        let unpacked = unpack(&value, &mut max_unpacked);
        reader.room += unpacked.as_ref().map_or(0, |unpacked| unpacked.len() / super::MIN_ENTRY_BYTES);
        if !reader.read(unpacked.as_ref().unwrap_or(&value)) {
            reader.found.push(placed(&value, 0..value.len()));
        }
        for (ordinal, found) in reader.found[first..].iter_mut().enumerate() {
            found.offset = range.start + if unpacked.is_some() { ordinal } else { found.offset };
        }
        if reader.found.len() > reader.room {
            return None;
        }
    }
    Some(reader.found)
}

fn unpack(value: &[u8], budget: &mut usize) -> Option<Bytes> {
    memchr::memmem::find(&value[..value.len().min(64)], PACKED_START.as_bytes())?;
    let event: Option<Value> = serde_json::from_slice(value).ok();
    let base64 =
        event.as_ref().and_then(|event| event["awslogs"]["data"].as_str()).map_or(value, str::as_bytes);
    let packed = base64::engine::general_purpose::STANDARD.decode(base64.trim_ascii()).ok()?;
    let mut unpacked = Vec::new();
    let read = flate2::read::GzDecoder::new(&packed[..]).take(*budget as u64).read_to_end(&mut unpacked);
    *budget -= unpacked.len();
    read.ok().map(|_| unpacked.into())
}

struct Reader<'c> {
    calendar: &'c Calendar,
    kept_labels: &'c [String],
    found: Vec<Placed>,
    room: usize,
}

impl Reader<'_> {
    /// False, with nothing added, if it has none of the shapes.
    fn read(&mut self, document: &Bytes) -> bool {
        let Some(members) = members_of(document).filter(|it| !it.contains_key("msg")) else { return false };
        let first = self.found.len();
        SHAPES.into_iter().any(|shape| {
            let has_shape = self.walk(document, &members, shape, &Labels::default()).is_some();
            // Other programs have `events` and `results` too.
            let is_entry = |found: &Placed| {
                found.entry.time.is_some()
                    || is_envelope(&found.entry.line, Expected::Envelope, self.calendar)
            };
            let is_only_list = shape.contains('.') || members.len() == 1;
            let is_read = has_shape && self.found.get(first).map_or(is_only_list, is_entry);
            if !is_read {
                self.found.truncate(first);
            }
            is_read
        })
    }

    fn walk(&mut self, document: &Bytes, members: &Members<'_>, path: &str, outer: &Labels) -> Option<()> {
        let (step, rest) = path.split_once('.').unwrap_or((path, ""));
        let name = step.trim_end_matches("[]");
        let value = members.get(name)?.get().as_bytes();
        let beside = members.iter().filter(|(other, _)| **other != name);
        let labels = self.with_labels(outer, beside.map(|(name, value)| (*name, value.get().as_bytes())));
        if name == step {
            return self.walk(document, &members_of(value)?, rest, &labels);
        }
        for element in Splitter::of_list().entries(value.starts_with(b"[").then_some(value)?) {
            let element = &value[element];
            if self.found.len() > self.room {
                break;
            } else if rest.is_empty() {
                self.add(document, element, &labels);
            } else {
                // OTLP leaves out a list that is empty.
                self.walk(document, &members_of(element)?, rest, &labels);
            }
        }
        Some(())
    }

    /// The members, nested or not, that identify an entry's source or that the user keeps, followed by `outer`.
    fn with_labels<'a>(
        &mut self,
        outer: &Labels,
        members: impl Iterator<Item = (&'a str, &'a [u8])>,
    ) -> Labels {
        let mut labels = Vec::new();
        for (name, json) in members.filter(|(_, json)| !json.starts_with(b"[")) {
            collect_labels(
                name,
                &serde_json::from_slice(json).map_or(Value::Null, plain),
                self.kept_labels,
                &mut labels,
            );
        }
        if labels.is_empty() {
            return Labels::clone(outer);
        }
        let labels: Labels = labels
            .into_iter()
            .chain(outer.iter().cloned())
            .take(MAX_LABELS + self.kept_labels.len())
            .collect();
        if let Some(last) = self.found.last().filter(|last| last.entry.labels == labels) {
            return Labels::clone(&last.entry.labels);
        }
        let bytes =
            labels.iter().map(|(name, value)| size_of::<(String, String)>() + name.len() + value.len());
        self.room = self.room.saturating_sub(bytes.sum::<usize>() / size_of::<Placed>());
        labels
    }

    fn add(&mut self, document: &Bytes, element: &[u8], labels: &Labels) {
        let offset = element.as_ptr().addr() - document.as_ptr().addr();
        let mut entry =
            Entry { labels: Labels::clone(labels), time: None, line: document.slice_ref(element) };
        match serde_json::from_slice::<Value>(element) {
            // Loki's time, line and metadata.
            Ok(Value::Array(mut cells)) if cells.len() >= 2 && cells[1].is_string() => {
                entry.time = self.calendar.read_exported(&cells[0].to_string());
                if let Some(metadata) = cells.get(2).map(Value::to_string) {
                    entry.labels = self.with_labels(labels, [("labels", metadata.as_bytes())].into_iter());
                }
                if let Value::String(line) = cells[1].take() {
                    entry.line = line.into();
                }
            }
            Ok(value) if value.is_array() || value["body"].is_object() => {
                entry.line = plain(value).to_string().into();
            }
            _ => {}
        }
        self.found.push(Placed { entry, offset, ..Placed::default() });
    }
}

type Members<'a> = BTreeMap<&'a str, &'a RawValue>;

fn members_of(object: &[u8]) -> Option<Members<'_>> {
    serde_json::from_slice(object).ok()
}

fn collect_labels(name: &str, value: &Value, kept: &[String], labels: &mut Vec<(String, String)>) {
    match value {
        Value::String(text) if is_telling_label(name) || kept.iter().any(|kept| kept == name) => {
            labels.push((short_name(name).to_owned(), short_name(text).to_owned()));
        }
        Value::Object(members) => {
            members.iter().for_each(|(name, value)| collect_labels(name, value, kept, labels))
        }
        _ => {}
    }
}

/// Simplifies the JSON of OTLP and CloudWatch: a list of names and values becomes an object, and a typed value a plain
/// one.
fn plain(value: Value) -> Value {
    let pair = |item: &Value| Some(item.get("key").or(item.get("field"))?.as_str()?.to_owned());
    match value {
        Value::Array(items) if !items.is_empty() && items.iter().all(|item| pair(item).is_some()) => {
            let member = |mut item: Value| Some((pair(&item)?, plain(item["value"].take())));
            Value::Object(items.into_iter().filter_map(member).collect())
        }
        Value::Array(items) => items.into_iter().map(plain).collect(),
        Value::Object(members) => plain_object(members),
        other => other,
    }
}

fn plain_object(mut members: Map<String, Value>) -> Value {
    let is_typed = members.len() == 1;
    match members.iter_mut().next().filter(|_| is_typed).map(|(name, value)| (name.as_str(), value)) {
        Some(("stringValue" | "string_value" | "boolValue" | "doubleValue" | "bytesValue", value)) => {
            value.take()
        }
        // A 64-bit number is written as a string.
        Some(("intValue", value)) => value.as_str().and_then(|it| it.parse().ok()).unwrap_or(value.take()),
        Some(("kvlistValue" | "arrayValue", Value::Object(list))) => {
            list.remove("values").map_or(Value::Null, plain)
        }
        _ => Value::Object(members.into_iter().map(|(name, value)| (name, plain(value))).collect()),
    }
}
