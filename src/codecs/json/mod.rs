//! A record as one JSON object. This is the hot path of every sink.

mod members;
mod staging;

use std::cell::RefCell;

use crate::record::table::{at, field_table};
use crate::record::{Batch, Fields, LastDate, Origin, Record, Value, text};
use members::{Members, OriginMembers};
use staging::{StagedWriter, StagingBuffer};

/// Writes the records of one batch.
pub struct JsonEncoder {
    /// The fields that come from each of the batch's origins, written once.
    origins: Vec<Vec<u8>>,
    scratch: RefCell<(StagingBuffer, LastDate)>,
}

/// The bytes that start a member, up to its value's first, as one constant so that they are copied in one move.
#[rustfmt::skip]
macro_rules! key {
    (timestamp $kind:ident) => { b"{\"timestamp\":\"" };
    ($name:ident integer) => { key!($name, "") };
    ($name:ident ordinal) => { key!($name, "") };
    ($name:ident millis) => { key!($name, "") };
    ($name:ident labels) => { key!($name, "") };
    ($name:ident flag) => { key!($name, "true") };
    ($name:ident object) => { key!($name, "{") };
    ($name:ident tags) => { [key!($name, "[]"), key!($name, "[\"")] };
    ($name:ident $quoted:ident) => { key!($name, "\"") };
    ($name:ident, $opening:literal) => { concat!(",\"", stringify!($name), "\":", $opening).as_bytes() };
}

macro_rules! encoder {
    (
        [$({ $name:ident $kind:ident $place:tt $($_a:tt)+ })+]
        [$({ $origin_name:ident $origin_kind:ident ($($origin_place:ident).+) $($_b:tt)+ })+]
        [$({ $last_name:ident $last_kind:ident $last_place:tt $($_c:tt)+ })+]
    ) => {
        #[inline(always)]
        fn write_fields(fields: &Fields, origin: &[u8], members: &mut Members<'_>) {
            $(members.$kind(key!($name $kind), at!(fields, $place));)+
            members.writer.bytes(origin);
            $(members.$last_kind(key!($last_name $last_kind), at!(fields, $last_place));)+
        }

        /// The members that come from an origin, each after a comma.
        pub(super) fn origin_members(origin: &Origin) -> Vec<u8> {
            let mut members = OriginMembers(Vec::with_capacity(256));
            $(members.$origin_kind(key!($origin_name $origin_kind), (&origin.$($origin_place).+).into());)+
            members.0
        }
    };
}

field_table!(encoder);

impl JsonEncoder {
    pub fn new(batch: &Batch) -> Self {
        let origins = batch.origins().iter().map(|origin| origin_members(origin)).collect();
        Self { origins, scratch: RefCell::default() }
    }

    /// Appends the object, without a line end. `record` must be from this encoder's batch.
    pub fn write(&self, record: Record<'_>, out: &mut Vec<u8>) {
        if !record.has_typed_fields_intact() {
            return write_by_name(record, out);
        }
        let (staging, date) = &mut *self.scratch.borrow_mut();
        let mut members = Members {
            peer: record.peer(),
            text: record.text_onwards(),
            writer: StagedWriter::new(staging, out),
            date,
        };
        write_fields(record.fields, &self.origins[record.origin_index()], &mut members);
        members.writer.flush();
        if record.is_edited() {
            write_added(record, out);
        }
        out.push(b'}');
    }
}

/// Appends plain text as a JSON string.
pub fn write_string(plain: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(text::escape(plain).as_bytes());
    out.push(b'"');
}

/// The general path, for records in which a transform has overridden a built-in field.
fn write_by_name(record: Record<'_>, out: &mut Vec<u8>) {
    write_object(record.all(), out);
}

pub fn write_object<'n, 'v>(fields: impl Iterator<Item = (&'n str, Value<'v>)>, out: &mut Vec<u8>) {
    out.push(b'{');
    for (index, (name, value)) in fields.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_member(name, &value, out);
    }
    out.push(b'}');
}

#[cold]
fn write_added(record: Record<'_>, out: &mut Vec<u8>) {
    for (name, value) in record.added() {
        out.push(b',');
        write_member(name, value, out);
    }
}

/// Appends `"name":value`.
pub fn write_member(name: &str, value: &Value<'_>, out: &mut Vec<u8>) {
    write_string(name, out);
    out.push(b':');
    write_value(value, out);
}

pub fn write_value(value: &Value<'_>, out: &mut Vec<u8>) {
    let written = match value {
        Value::Text(text) => return write_string(text, out),
        Value::Json(json) => return out.extend_from_slice(json.as_bytes()),
        Value::Integer(integer) => serde_json::to_writer(out, integer),
        Value::Number(number) => serde_json::to_writer(out, number),
        Value::Bool(flag) => serde_json::to_writer(out, flag),
        Value::List(items) => serde_json::to_writer(out, items),
    };
    written.expect("writing to memory cannot fail");
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::LogReader;

    const LOGS: [&str; 4] = [
        include_str!("../../../examples/outage/etcd-2.log"),
        include_str!("../../../tests/fixtures/versions/3.4-auth.log"),
        include_str!("../../../tests/fixtures/versions/3.4-panic.log"),
        include_str!("../../../tests/fixtures/versions/3.7-json.log"),
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(24) })]

        #[test]
        fn both_encoders_write_the_same_fields_in_the_same_order(
            log in prop::sample::select(&LOGS[..]),
            prefix in r#"(\[pod/[a"\\é]{1,3}/etcd\] )?"#,
            noise in r#"/|[/"\\\x00\x1fé]{0,3}"#,
        ) {
            let lines = log.replace("/k", &format!("{noise}k")).replace('\n', &format!("\n{prefix}"));
            let batch = LogReader::new(&noise).read(lines + "last\n");
            let encoder = JsonEncoder::new(&batch);
            for record in batch.iter() {
                let (mut fast, mut by_name) = (Vec::new(), Vec::new());
                encoder.write(record, &mut fast);
                write_by_name(record, &mut by_name);
                // Reading and writing again evens out the spelling of numbers and escapes, not the order.
                let [fast, by_name] =
                    [fast, by_name].map(|json| serde_json::from_slice::<serde_json::Value>(&json).unwrap().to_string());
                prop_assert_eq!(fast, by_name);
            }
        }
    }
}
