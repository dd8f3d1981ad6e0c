//! OTLP's `ExportLogsServiceRequest`.

use bytes::Bytes;
use prost::Message;

use super::entries::{EntryList, LabelList, shortened};
use super::values::{AnyValue, ITEMS, JsonWriter, Value, attributes};
use super::{MAX_DEPTH, MAX_LABELS, repeated};
use crate::otlp;
use crate::record::Timestamp;
use crate::sources::http::refusal::Refusal;

/// Bounds the dotted prefix of a nested attribute, which is repeated for each key of its map. Maps with a longer
/// prefix are left out.
const MAX_PREFIX_BYTES: usize = 256;

const REQUEST_RESOURCES: u32 = 1;
const RESOURCE_SCOPES: u32 = 2;
const RESOURCE_ATTRIBUTES: u32 = 1;
const SCOPE_RECORDS: u32 = 2;
const RECORD_ATTRIBUTES: u32 = 6;

#[derive(Message)]
struct ResourceLogs {
    #[prost(bytes = "bytes", tag = "1")]
    resource: Bytes,
}

#[derive(Message)]
struct ScopeLogs {
    #[prost(message, optional, tag = "1")]
    scope: Option<Scope>,
}

#[derive(Message)]
struct Scope {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
}

#[derive(Message)]
struct LogRecord {
    #[prost(fixed64, tag = "1")]
    time_unix_nano: u64,
    #[prost(fixed64, tag = "11")]
    observed_time_unix_nano: u64,
    #[prost(bytes = "bytes", tag = "3")]
    severity_text: Bytes,
    #[prost(message, optional, tag = "5")]
    body: Option<AnyValue>,
}

impl LogRecord {
    fn time(&self) -> Option<Timestamp> {
        let nanos =
            [self.time_unix_nano, self.observed_time_unix_nano].into_iter().find(|&nanos| nanos > 0)?;
        Some(Timestamp::from_micros((nanos / 1000) as i64))
    }

    fn body(&self) -> Option<&Value> {
        self.body.as_ref()?.value.as_ref()
    }
}

pub fn read(request: &Bytes, entries: &mut EntryList<'_>) -> Result<(), Refusal> {
    let mut buffer = Vec::new();
    for resource_logs in repeated(request, REQUEST_RESOURCES) {
        let resource_logs = resource_logs?;
        let resource = ResourceLogs::decode(resource_logs.clone())?.resource;
        entries.start_stream(labels(&resource, RESOURCE_ATTRIBUTES)?);
        let mut origin = None;
        for scope_logs in repeated(&resource_logs, RESOURCE_SCOPES) {
            let scope_logs = scope_logs?;
            let scope = ScopeLogs::decode(scope_logs.clone())?.scope;
            let is_ours = scope.is_some_and(|scope| scope.name == otlp::SCOPE);
            if is_ours && origin.is_none() {
                origin = Some(origin_members(&resource, writer(&mut buffer, entries, false))?);
            }
            for encoded in repeated(&scope_logs, SCOPE_RECORDS) {
                let (encoded, json) = (encoded?, writer(&mut buffer, entries, is_ours));
                let record = LogRecord::decode(encoded.clone())?;
                let (labels, line) = match origin.as_ref().filter(|_| is_ours) {
                    Some(origin) => (LabelList::default(), own_record(&record, &encoded, origin, json)?),
                    None => (labels(&encoded, RECORD_ATTRIBUTES)?, line(&record, &encoded, json)?),
                };
                entries.push(labels, record.time(), line)?;
            }
        }
    }
    Ok(())
}

fn writer<'a, 'claim>(
    buffer: &'a mut Vec<u8>,
    entries: &'a mut EntryList<'claim>,
    restores_integers: bool,
) -> JsonWriter<'a, 'claim> {
    JsonWriter { buffer, budget: &mut entries.budget, restores_integers }
}

fn labels(message: &Bytes, tag: u32) -> Result<LabelList, Refusal> {
    let mut labels = LabelList::default();
    add_labels(message, tag, &[], 0, &mut labels).map(|()| labels)
}

/// The members of a map get names with dots, such as `kubernetes.pod_name`. Only text can name a pod or a host.
fn add_labels(
    message: &Bytes,
    tag: u32,
    prefix: &[u8],
    depth: usize,
    labels: &mut LabelList,
) -> Result<(), Refusal> {
    if depth > MAX_DEPTH {
        return Err(Refusal::TooDeep);
    }
    for attribute in attributes(message, tag) {
        match attribute? {
            (key, Some(Value::Text(text))) => labels.push(&[prefix, shortened(&key)].concat(), &text)?,
            (key, Some(Value::Map(members))) if prefix.len() + key.len() <= MAX_PREFIX_BYTES => {
                let prefix = [prefix, &key, b"."].concat();
                add_labels(&members, ITEMS, &prefix, depth + 1, labels)?;
            }
            _ => {}
        }
    }
    Ok(())
}

fn line(record: &LogRecord, encoded: &Bytes, mut json: JsonWriter<'_, '_>) -> Result<Bytes, Refusal> {
    match record.body() {
        Some(Value::Text(line) | Value::Binary(line)) => return Ok(line.clone()),
        // An agent that has parsed the line into attributes may have dropped it.
        None => json.object(encoded, RECORD_ATTRIBUTES, 0)?,
        body => json.value(body, 0)?,
    }
    json.finish()
}

/// Turns a resource from the `otlp` sink back into record fields. The result is the end of a JSON object: each member
/// after a comma, and the closing brace.
fn origin_members(resource: &Bytes, mut json: JsonWriter<'_, '_>) -> Result<Bytes, Refusal> {
    let mut labels = Vec::new();
    for attribute in attributes(resource, RESOURCE_ATTRIBUTES) {
        let (key, Some(Value::Text(text))) = attribute? else { continue };
        if let Some(field) = otlp::resource_field(&key) {
            json.name(field.as_bytes())?;
            json.text(&text)?;
        } else if (key != otlp::SERVICE.0 || text != otlp::SERVICE.1) && labels.len() < MAX_LABELS {
            labels.push((key, text));
        }
    }
    if !labels.is_empty() {
        json.raw(",\"labels\":{")?;
        labels.iter().try_for_each(|(name, text)| json.name(name).and_then(|()| json.text(text)))?;
        json.raw("}")?;
    }
    json.raw("}")?;
    json.finish()
}

/// Turns a log record from the `otlp` sink back into etcdship's JSON record.
fn own_record(
    record: &LogRecord,
    encoded: &Bytes,
    origin: &[u8],
    mut json: JsonWriter<'_, '_>,
) -> Result<Bytes, Refusal> {
    json.raw("{\"timestamp\":")?;
    json.text(&record.time().unwrap_or_default().rfc3339())?;
    if !record.severity_text.is_empty() {
        json.name(b"level")?;
        json.text(&record.severity_text)?;
    }
    if let Some(message) = record.body() {
        json.name(b"message")?;
        json.value(Some(message), 0)?;
    }
    for attribute in attributes(encoded, RECORD_ATTRIBUTES) {
        let (key, value) = attribute?;
        json.name(otlp::attribute_field(&key))?;
        json.value(value.as_ref(), 0)?;
    }
    json.raw(&String::from_utf8_lossy(origin))?;
    json.finish()
}
