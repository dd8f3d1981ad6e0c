//! Fields by name: the one list of what a record has, in output order.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde_json::value::RawValue;

use super::{Record, Span};
use FieldType::{Bool, Integer, List, Number, Object, Text, Time};

/// The value of a field.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// A string. Times and ids are strings too.
    Text(Cow<'a, str>),
    /// A count or a size.
    Integer(u64),
    /// A duration in milliseconds, or any other number.
    Number(f64),
    /// A flag.
    Bool(bool),
    /// A list of strings.
    List(Vec<Cow<'a, str>>),
    /// Valid JSON on one line: an object, or a value from one that fits no other variant.
    Json(Cow<'a, str>),
}

impl Value<'_> {
    /// The same value, no longer borrowing from its record.
    pub fn into_owned(self) -> Value<'static> {
        let own = |text: Cow<'_, str>| Cow::Owned(text.into_owned());
        match self {
            Self::Text(text) => Value::Text(own(text)),
            Self::Integer(integer) => Value::Integer(integer),
            Self::Number(number) => Value::Number(number),
            Self::Bool(flag) => Value::Bool(flag),
            Self::List(items) => Value::List(items.into_iter().map(own).collect()),
            Self::Json(json) => Value::Json(own(json)),
        }
    }

    /// The members of an object, by name; nothing for any other value.
    pub(crate) fn members(&self) -> BTreeMap<String, Value<'static>> {
        let Self::Json(json) = self else { return BTreeMap::new() };
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(json).unwrap_or_default();
        members.into_iter().filter_map(|(name, json)| Some((name, Value::from_json(json.get())?))).collect()
    }

    /// Any JSON value, as the variant that fits it.
    pub(crate) fn parse(json: &str) -> Value<'static> {
        match json.starts_with('[').then(|| serde_json::from_str(json)) {
            Some(Ok(items)) => Value::List(items),
            _ => Self::from_json(json).unwrap_or_else(|| Value::Json(Cow::Owned(json.to_owned()))),
        }
    }

    fn from_json(json: &str) -> Option<Value<'static>> {
        Some(match json.as_bytes().first()? {
            b'n' => return None,
            b'"' => Value::Text(Cow::Owned(serde_json::from_str(json).ok()?)),
            b't' | b'f' => Value::Bool(json == "true"),
            b'[' | b'{' => Value::Json(Cow::Owned(json.to_owned())),
            _ => json.parse().map(Value::Integer).or_else(|_| json.parse().map(Value::Number)).ok()?,
        })
    }
}

/// Bare text, as in a label or a key. Lists are joined by commas.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) | Self::Json(text) => f.write_str(text),
            Self::Integer(integer) => integer.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Bool(flag) => flag.fmt(f),
            Self::List(items) => f.write_str(&items.join(",")),
        }
    }
}

type Getter = for<'a> fn(&Record<'a>) -> Option<Value<'a>>;

/// What a field's values are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldType {
    Text,
    /// Text in RFC 3339, which sorts as the times do.
    Time,
    Integer,
    Number,
    Bool,
    List,
    Object,
}

/// One of etcdship's own fields. Finding it once spares each record the search by name.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: &'static str,
    pub holds: FieldType,
    get: Getter,
}

impl Field {
    pub const ALL: &[Self] = FIELDS;

    pub fn named(name: &str) -> Option<Self> {
        FIELDS.iter().copied().find(|field| field.name == name)
    }

    /// The same as [`Record::get`] with this field's name.
    #[inline]
    pub fn of<'a>(&self, record: Record<'a>) -> Option<Value<'a>> {
        match record.fields.overlay.as_ref().and_then(|overlay| overlay.change(self.name)) {
            Some(changed) => changed.cloned(),
            None => (self.get)(&record),
        }
    }
}

const fn field(name: &'static str, holds: FieldType, get: Getter) -> Field {
    Field { name, holds, get }
}

const FIELDS: &[Field] = &[
    field("timestamp", Time, |r| shown(Some(r.fields.timestamp))),
    field("level", Text, |r| text(Some(r.fields.level.name()))),
    field("message", Text, |r| span(r, Some(r.fields.message))),
    field("event_name", Text, |r| text(Some(r.fields.event_name))),
    field("tags", List, |r| Some(Value::List(r.tags().map(Cow::Borrowed).collect()))),
    field("duration_ms", Number, |r| millis(r.fields.duration)),
    field("started_at", Time, |r| shown(r.fields.started_at)),
    field("request_id", Text, |r| shown(r.fields.request.id)),
    field("request_primary", Bool, |r| r.fields.request.primary.then_some(Value::Bool(true))),
    field("request_op", Text, |r| text(r.fields.request.op)),
    field("request_key", Text, |r| span(r, r.fields.request.key)),
    field("request_range_end", Text, |r| span(r, r.fields.request.range_end)),
    field("request_bytes", Integer, |r| r.fields.request.bytes.map(Value::Integer)),
    field("response_bytes", Integer, |r| r.fields.request.response_bytes.map(Value::Integer)),
    field("response_count", Integer, |r| r.fields.request.response_count.map(Value::Integer)),
    field("client_address", Text, |r| span(r, r.fields.request.client_address)),
    field("client_user", Text, |r| span(r, r.fields.request.client_user)),
    field("slowest_step", Text, |r| span(r, r.fields.slowest_step.map(|step| step.name))),
    field("slowest_step_ms", Number, |r| millis(r.fields.slowest_step.map(|step| step.duration))),
    field("k8s_verb", Text, |r| text(r.fields.k8s_verb)),
    field("k8s_group", Text, |r| span(r, r.fields.k8s_group)),
    field("k8s_resource", Text, |r| span(r, r.fields.k8s_resource)),
    field("k8s_namespace", Text, |r| span(r, r.fields.k8s_namespace)),
    field("k8s_name", Text, |r| span(r, r.fields.k8s_name)),
    field("error_type", Text, |r| text(r.fields.error_type)),
    field("error_message", Text, |r| span(r, r.fields.error_message)),
    field("stacktrace", Text, |r| span(r, r.fields.stacktrace)),
    field("incident_id", Text, |r| shown(r.fields.incident_stamp.map(|stamp| stamp.id))),
    field("incident_kind", Text, |r| text(r.fields.incident_stamp.map(|stamp| stamp.kind))),
    field("incident_severity", Text, |r| text(r.fields.incident_stamp.map(|stamp| stamp.severity))),
    field("incident", Object, |r| object(r, r.fields.incident)),
    field("leader_id", Text, |r| shown(r.fields.leader_id)),
    field("raft_term", Integer, |r| r.fields.raft_term.map(Value::Integer)),
    field("peer_id", Text, |r| shown(r.fields.peer_id)),
    field("peer_name", Text, |r| text(r.peer()?.name.as_deref())),
    field("peer_address", Text, |r| {
        span(r, r.fields.peer_address).or_else(|| text(r.peer()?.address.as_deref()))
    }),
    field("logger", Text, |r| span(r, r.fields.logger)),
    field("caller", Text, |r| span(r, r.fields.caller)),
    field("etcd", Object, |r| object(r, r.fields.etcd)),
    field("parse_problem", Text, |r| text(r.fields.parse_problem.map(|problem| problem.name()))),
    field("lost_bytes", Integer, |r| r.fields.lost_bytes.map(Value::Integer)),
    field("lost_records", Integer, |r| r.fields.lost_records.map(Value::Integer)),
    field("line_count", Integer, |r| Some(Value::Integer(r.fields.condensed.as_ref()?.line_count))),
    field("repeat_of", Text, |r| shown(r.fields.condensed.as_ref()?.repeat_of)),
    field("first_timestamp", Time, |r| shown(r.fields.condensed.as_ref()?.first_timestamp)),
    field("record_type", Text, |r| text(Some(r.fields.record_type.name()))),
    field("record_id", Text, |r| shown(Some(r.fields.record_id))),
    field("cluster_name", Text, |r| text(r.origin.cluster_name.as_deref())),
    field("labels", Object, labels),
    field("cluster_id", Text, |r| shown(r.origin.cluster_id)),
    field("member_id", Text, |r| shown(r.origin.member_id)),
    field("member_name", Text, |r| text(r.origin.member_name.as_deref())),
    field("etcd_version", Text, |r| text(r.origin.etcd_version.as_deref())),
    field("node_name", Text, |r| text(r.origin.place.node_name.as_deref())),
    field("pod_namespace", Text, |r| text(r.origin.place.pod_namespace.as_deref())),
    field("pod_name", Text, |r| text(r.origin.place.pod_name.as_deref())),
    field("container_name", Text, |r| text(r.origin.place.container_name.as_deref())),
    field("log_stream", Text, |r| text(Some(&r.origin.log_stream))),
    field("log_file", Text, |r| text(r.origin.log_file.as_deref())),
    field("log_line", Integer, |r| (r.fields.log_line > 0).then_some(Value::Integer(r.fields.log_line))),
];

fn text(text: Option<&str>) -> Option<Value<'_>> {
    text.map(|text| Value::Text(Cow::Borrowed(text)))
}

fn shown<'a>(value: Option<impl fmt::Display>) -> Option<Value<'a>> {
    value.map(|value| Value::Text(Cow::Owned(value.to_string())))
}

fn span<'a>(record: &Record<'a>, span: Option<Span>) -> Option<Value<'a>> {
    span.map(|span| Value::Text(record.plain(span)))
}

fn millis<'a>(duration: Option<Duration>) -> Option<Value<'a>> {
    duration.map(|duration| Value::Number(duration.as_nanos() as f64 / 1e6))
}

fn object<'a>(record: &Record<'a>, members: Option<Span>) -> Option<Value<'a>> {
    members.map(|members| Value::Json(Cow::Owned(format!("{{{}}}", record.escaped(members)))))
}

fn labels<'a>(record: &Record<'a>) -> Option<Value<'a>> {
    let labels = Some(&record.origin.labels).filter(|labels| !labels.is_empty())?;
    serde_json::to_string(labels).ok().map(|json| Value::Json(Cow::Owned(json)))
}

impl<'a> Record<'a> {
    /// A field by the name it has in JSON output. `etcd.took` reaches into an object.
    pub fn get(&self, name: &str) -> Option<Value<'a>> {
        if let Some(changed) = self.fields.overlay.as_ref().and_then(|overlay| overlay.change(name)) {
            return changed.cloned();
        }
        if let Some(field) = Field::named(name) {
            return (field.get)(self);
        }
        let (object, member) = name.split_once('.')?;
        self.get(object)?.members().remove(member)
    }

    /// Every field that the record has, in output order.
    pub fn all(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> + use<'a> {
        let record = *self;
        let own = FIELDS.iter().filter_map(move |field| Some((field.name, field.of(record)?)));
        own.chain(self.added().map(|(name, value)| (name, value.clone())))
    }

    /// Whether a transform has added, renamed or removed a field, so that the typed ones may be stale.
    pub(crate) fn is_edited(&self) -> bool {
        self.fields.overlay.is_some()
    }
}
