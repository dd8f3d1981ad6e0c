//! A record as one JSON object. This is the hot path of every sink.

mod members;
mod pad;

use std::cell::RefCell;

use crate::record::{Batch, LastDate, MemberId, Origin, Record, Value, text};
use members::Members;
use pad::{Pad, Pen};

/// Writes the records of one batch.
pub struct JsonEncoder {
    /// The fields that come from each of the batch's origins, written once.
    origins: Vec<Vec<u8>>,
    scratch: RefCell<(Pad, LastDate)>,
}

/// The bytes that start a member, as one constant so that they are copied in one move.
macro_rules! key {
    ($name:literal) => {
        concat!(",\"", $name, "\":").as_bytes()
    };
    ($name:literal, $opening:literal) => {
        concat!(",\"", $name, "\":", $opening).as_bytes()
    };
}

impl JsonEncoder {
    pub fn new(batch: &Batch) -> Self {
        let origins = batch.origins().iter().map(|origin| origin_members(origin)).collect();
        Self { origins, scratch: RefCell::default() }
    }

    /// Appends the object, without a line end. `record` must be from this encoder's batch.
    pub fn write(&self, record: Record<'_>, out: &mut Vec<u8>) {
        if !record.has_current_types() {
            return write_by_name(record, out);
        }
        let (fields, (pad, date)) = (record.fields, &mut *self.scratch.borrow_mut());
        let mut members = Members { record, text: record.text_onwards(), pen: Pen::new(pad, out), date };
        members.time(b"{\"timestamp\":\"", Some(fields.timestamp));
        members.word(key!("level", "\""), Some(fields.level.name()));
        members.span(key!("message", "\""), Some(fields.message));
        members.word(key!("event_name", "\""), Some(fields.event_name));
        members.tags();
        members.millis(key!("duration_ms"), fields.duration);
        members.time(key!("started_at", "\""), fields.started_at);
        members.request();
        members.trouble();
        members.raft();
        members.span(key!("logger", "\""), fields.logger);
        members.span(key!("caller", "\""), fields.caller);
        members.object(key!("etcd", "{"), fields.etcd);
        members.word(key!("parse_problem", "\""), fields.parse_problem.map(|problem| problem.name()));
        members.integer(key!("lost_bytes"), fields.lost_bytes);
        members.integer(key!("lost_records"), fields.lost_records);
        if let Some(condensed) = &fields.condensed {
            members.integer(key!("line_count"), Some(condensed.line_count));
            members.record_id(key!("repeat_of", "\""), condensed.repeat_of);
            members.time(key!("first_timestamp", "\""), condensed.first_timestamp);
        }
        members.word(key!("record_type", "\""), Some(fields.record_type.name()));
        members.record_id(key!("record_id", "\""), Some(fields.record_id));
        members.pen.bytes(&self.origins[record.origin_index()]);
        members.integer(key!("log_line"), Some(fields.log_line).filter(|&line| line > 0));
        members.pen.flush();
        if record.is_edited() {
            write_added(record, out);
        }
        out.push(b'}');
    }
}

impl Members<'_> {
    #[inline(always)]
    fn request(&mut self) {
        let (fields, request) = (self.record.fields, &self.record.fields.request);
        self.record_id(key!("request_id", "\""), request.id);
        if request.primary {
            self.pen.constant(key!("request_primary", "true"));
        }
        self.word(key!("request_op", "\""), request.op);
        self.span(key!("request_key", "\""), request.key);
        self.span(key!("request_range_end", "\""), request.range_end);
        self.integer(key!("request_bytes"), request.bytes);
        self.integer(key!("response_bytes"), request.response_bytes);
        self.integer(key!("response_count"), request.response_count);
        self.span(key!("client_address", "\""), request.client_address);
        self.span(key!("client_user", "\""), request.client_user);
        if let Some(step) = fields.slowest_step {
            self.span(key!("slowest_step", "\""), Some(step.name));
            self.millis(key!("slowest_step_ms"), Some(step.duration));
        }
        self.word(key!("k8s_verb", "\""), fields.k8s_verb);
        self.span(key!("k8s_group", "\""), fields.k8s_group);
        self.span(key!("k8s_resource", "\""), fields.k8s_resource);
        self.span(key!("k8s_namespace", "\""), fields.k8s_namespace);
        self.span(key!("k8s_name", "\""), fields.k8s_name);
    }

    #[inline(always)]
    fn trouble(&mut self) {
        let fields = self.record.fields;
        self.word(key!("error_type", "\""), fields.error_type);
        self.span(key!("error_message", "\""), fields.error_message);
        self.span(key!("stacktrace", "\""), fields.stacktrace);
        if let Some(stamp) = fields.incident_stamp {
            self.record_id(key!("incident_id", "\""), Some(stamp.id));
            self.word(key!("incident_kind", "\""), Some(stamp.kind));
            self.word(key!("incident_severity", "\""), Some(stamp.severity));
        }
        self.object(key!("incident", "{"), fields.incident);
    }

    #[inline(always)]
    fn raft(&mut self) {
        let (fields, peer) = (self.record.fields, self.record.peer());
        self.member_id(key!("leader_id", "\""), fields.leader_id);
        self.integer(key!("raft_term"), fields.raft_term);
        self.member_id(key!("peer_id", "\""), fields.peer_id);
        self.plain(key!("peer_name", "\""), peer.and_then(|peer| peer.name.as_deref()));
        self.span(key!("peer_address", "\""), fields.peer_address);
        if fields.peer_address.is_none() {
            self.plain(key!("peer_address", "\""), peer.and_then(|peer| peer.address.as_deref()));
        }
    }

    #[inline(always)]
    fn tags(&mut self) {
        let mut tags = self.record.fields.tags.iter();
        let Some(first) = tags.next() else { return self.pen.constant(key!("tags", "[]")) };
        self.pen.word(key!("tags", "[\""), first.name().as_bytes());
        for tag in tags {
            self.pen.word(b",\"", tag.name().as_bytes());
        }
        self.pen.constant(b"]");
    }
}

fn origin_members(origin: &Origin) -> Vec<u8> {
    let mut members = Vec::with_capacity(256);
    let out = &mut members;
    write_plain(key!("cluster_name"), origin.cluster_name.as_deref(), out);
    if !origin.labels.is_empty() {
        out.extend_from_slice(key!("labels"));
        out.extend(serde_json::to_vec(&origin.labels).expect("a map of strings is JSON"));
    }
    write_member_id(key!("cluster_id", "\""), origin.cluster_id, out);
    write_member_id(key!("member_id", "\""), origin.member_id, out);
    write_plain(key!("member_name"), origin.member_name.as_deref(), out);
    write_plain(key!("etcd_version"), origin.etcd_version.as_deref(), out);
    write_plain(key!("node_name"), origin.place.node_name.as_deref(), out);
    write_plain(key!("pod_namespace"), origin.place.pod_namespace.as_deref(), out);
    write_plain(key!("pod_name"), origin.place.pod_name.as_deref(), out);
    write_plain(key!("container_name"), origin.place.container_name.as_deref(), out);
    write_plain(key!("log_stream"), Some(&origin.log_stream), out);
    write_plain(key!("log_file"), origin.log_file.as_deref(), out);
    members
}

fn write_member_id(key: &[u8], id: Option<MemberId>, out: &mut Vec<u8>) {
    if let Some(id) = id {
        out.extend_from_slice(key);
        id.write_hex(out);
        out.push(b'"');
    }
}

fn write_plain(key: &[u8], plain: Option<&str>, out: &mut Vec<u8>) {
    if let Some(plain) = plain {
        out.extend_from_slice(key);
        write_string(plain, out);
    }
}

/// Appends plain text as a JSON string.
pub fn write_string(plain: &str, out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(text::escape(plain).as_bytes());
    out.push(b'"');
}

/// The general path, for records whose own fields a transform has covered.
fn write_by_name(record: Record<'_>, out: &mut Vec<u8>) {
    out.push(b'{');
    for (index, (name, value)) in record.all().enumerate() {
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
