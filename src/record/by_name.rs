//! Fields by name: the one list of what a record has, in output order.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde_json::value::RawValue;

use super::{Record, Span};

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

const FIELDS: &[(&str, Getter)] = &[
    ("timestamp", |r| shown(Some(r.fields.timestamp))),
    ("level", |r| text(Some(r.fields.level.name()))),
    ("message", |r| span(r, Some(r.fields.message))),
    ("event_name", |r| text(Some(r.fields.event_name))),
    ("tags", |r| Some(Value::List(r.tags().map(Cow::Borrowed).collect()))),
    ("duration_ms", |r| millis(r.fields.duration)),
    ("started_at", |r| shown(r.fields.started_at)),
    ("request_id", |r| shown(r.fields.request.id)),
    ("request_primary", |r| r.fields.request.primary.then_some(Value::Bool(true))),
    ("request_op", |r| text(r.fields.request.op)),
    ("request_key", |r| span(r, r.fields.request.key)),
    ("request_range_end", |r| span(r, r.fields.request.range_end)),
    ("request_bytes", |r| r.fields.request.bytes.map(Value::Integer)),
    ("response_bytes", |r| r.fields.request.response_bytes.map(Value::Integer)),
    ("response_count", |r| r.fields.request.response_count.map(Value::Integer)),
    ("client_address", |r| span(r, r.fields.request.client_address)),
    ("client_user", |r| span(r, r.fields.request.client_user)),
    ("slowest_step", |r| span(r, r.fields.slowest_step.map(|step| step.name))),
    ("slowest_step_ms", |r| millis(r.fields.slowest_step.map(|step| step.duration))),
    ("k8s_verb", |r| text(r.fields.k8s_verb)),
    ("k8s_group", |r| span(r, r.fields.k8s_group)),
    ("k8s_resource", |r| span(r, r.fields.k8s_resource)),
    ("k8s_namespace", |r| span(r, r.fields.k8s_namespace)),
    ("k8s_name", |r| span(r, r.fields.k8s_name)),
    ("error_type", |r| text(r.fields.error_type)),
    ("error_message", |r| span(r, r.fields.error_message)),
    ("stacktrace", |r| span(r, r.fields.stacktrace)),
    ("incident_id", |r| shown(r.fields.incident_stamp.map(|stamp| stamp.id))),
    ("incident_kind", |r| text(r.fields.incident_stamp.map(|stamp| stamp.kind))),
    ("incident_severity", |r| text(r.fields.incident_stamp.map(|stamp| stamp.severity))),
    ("incident", |r| object(r, r.fields.incident)),
    ("leader_id", |r| shown(r.fields.leader_id)),
    ("raft_term", |r| r.fields.raft_term.map(Value::Integer)),
    ("peer_id", |r| shown(r.fields.peer_id)),
    ("peer_name", |r| text(r.peer()?.name.as_deref())),
    ("peer_address", |r| span(r, r.fields.peer_address).or_else(|| text(r.peer()?.address.as_deref()))),
    ("logger", |r| span(r, r.fields.logger)),
    ("caller", |r| span(r, r.fields.caller)),
    ("etcd", |r| object(r, r.fields.etcd)),
    ("parse_problem", |r| text(r.fields.parse_problem.map(|problem| problem.name()))),
    ("lost_bytes", |r| r.fields.lost_bytes.map(Value::Integer)),
    ("lost_records", |r| r.fields.lost_records.map(Value::Integer)),
    ("record_type", |r| text(Some(r.fields.record_type.name()))),
    ("record_id", |r| shown(Some(r.fields.record_id))),
    ("cluster_name", |r| text(r.origin.cluster_name.as_deref())),
    ("labels", labels),
    ("cluster_id", |r| shown(r.origin.cluster_id)),
    ("member_id", |r| shown(r.origin.member_id)),
    ("member_name", |r| text(r.origin.member_name.as_deref())),
    ("etcd_version", |r| text(r.origin.etcd_version.as_deref())),
    ("node_name", |r| text(r.origin.place.node_name.as_deref())),
    ("pod_namespace", |r| text(r.origin.place.pod_namespace.as_deref())),
    ("pod_name", |r| text(r.origin.place.pod_name.as_deref())),
    ("container_name", |r| text(r.origin.place.container_name.as_deref())),
    ("log_stream", |r| text(Some(&r.origin.log_stream))),
    ("log_file", |r| text(r.origin.log_file.as_deref())),
    ("log_line", |r| (r.fields.log_line > 0).then_some(Value::Integer(r.fields.log_line))),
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
        if let Some((_, get)) = FIELDS.iter().find(|(known, _)| *known == name) {
            return get(self);
        }
        let (object, member) = name.split_once('.')?;
        self.get(object)?.members().remove(member)
    }

    /// Every field that the record has, in output order.
    pub fn all(&self) -> impl Iterator<Item = (&'a str, Value<'a>)> + use<'a> {
        let (record, overlay) = (*self, self.fields.overlay.as_deref());
        let own = FIELDS
            .iter()
            .filter(move |(name, _)| overlay.is_none_or(|overlay| overlay.change(name).is_none()))
            .filter_map(move |(name, get)| Some((*name, get(&record)?)));
        let added = overlay.into_iter().flat_map(|overlay| overlay.values());
        own.chain(added.map(|(name, value)| (name, value.clone())))
    }

    /// Whether a transform has added, renamed or removed a field, so that the typed ones may be stale.
    pub(crate) fn is_edited(&self) -> bool {
        self.fields.overlay.is_some()
    }
}
