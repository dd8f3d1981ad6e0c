//! Records as etcdship wrote them in JSON, back into a batch that sinks treat like the original.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::record::{
    Batch, Draft, IncidentStamp, Origin, ParseProblem, Peer, RequestLine, Route, Span, Step, Tag, Value, text,
};

#[cfg(test)]
mod tests;

/// Words such as event names live as long as the process. Further ones take the slow path.
const MAX_WORDS: usize = 4096;
const LONGEST_WORD: usize = 64;
/// Origins that later records may share.
const RECENT_ORIGINS: usize = 16;
const PARSE_PROBLEMS: [ParseProblem; 7] = {
    use ParseProblem::*;
    [Truncated, TooLong, TooManyLines, TooDeep, InvalidUtf8, InvalidJson, InvalidTime]
};

/// What sinks use of a record, but its JSON does not hold.
#[derive(Default)]
pub struct Unwritten<'a> {
    /// Without it, the origin is put together from the record's fields.
    pub origin: Option<&'a Arc<Origin>>,
    /// Without it or an origin: the pod or node, else the stream's name.
    pub instance: Option<&'a str>,
    pub route: Option<&'a Route>,
    pub raw: &'a str,
    pub request_line: Option<RequestLine>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the record is not a JSON object")]
    NotAnObject,
    #[error("the record lacks a valid `timestamp` or `record_id`")]
    Unidentified,
}

/// Remembers origins, so that records share them.
#[derive(Default)]
pub struct RecordDecoder {
    origins: Vec<Arc<Origin>>,
}

impl RecordDecoder {
    /// Appends the record that starts `json`, and returns its length.
    pub fn read(
        &mut self,
        json: &str,
        unwritten: &Unwritten<'_>,
        batch: &mut Batch,
    ) -> Result<usize, DecodeError> {
        let mut values = serde_json::Deserializer::from_str(json).into_iter::<serde::de::IgnoredAny>();
        values.next().and_then(Result::ok).ok_or(DecodeError::NotAnObject)?;
        let length = values.byte_offset();
        // In valid JSON a line end is only white space.
        let json = json[..length].replace('\n', " ");
        let Members(members) = serde_json::from_str(&json).map_err(|_| DecodeError::NotAnObject)?;
        let mut told = Told { wants_origin: unwritten.origin.is_none(), ..Told::default() };
        let mut draft = batch.draft(unwritten.raw);
        draft.fields.request.line = unwritten.request_line;
        let mut essentials = [false; 2];
        for (Name(name), value) in &members {
            let is_typed = fill(&mut draft, &mut told, name, value.get()).is_some();
            essentials[0] |= is_typed && name == "timestamp";
            essentials[1] |= is_typed && name == "record_id";
        }
        let peer_id = draft.fields.peer_id;
        // A known origin vouches for a record from which a transform has removed them.
        if told.wants_origin && essentials != [true; 2] {
            batch.discard_last();
            return Err(DecodeError::Unidentified);
        }
        let origin = unwritten.origin.cloned().unwrap_or_else(|| {
            let Told { mut origin, peer_name, .. } = told;
            origin.peers.extend(peer_id.zip(peer_name).map(|(id, name)| Peer {
                id,
                name: Some(name),
                address: None,
            }));
            let place = origin.place.pod_name.as_ref().or(origin.place.node_name.as_ref());
            origin.instance = unwritten.instance.unwrap_or(place.unwrap_or(&origin.log_stream)).to_owned();
            origin.route = unwritten.route.cloned();
            self.shared(origin)
        });
        batch.set_origin(batch.len() - 1, &origin);
        keep_by_name(batch, batch.len() - 1, &json);
        Ok(length)
    }

    fn shared(&mut self, origin: Origin) -> Arc<Origin> {
        if let Some(known) = self.origins.iter().rev().find(|known| ***known == origin) {
            return Arc::clone(known);
        }
        if self.origins.len() == RECENT_ORIGINS {
            self.origins.remove(0);
        }
        Arc::clone(self.origins.push_mut(Arc::new(origin)))
    }
}

#[derive(Default)]
struct Told {
    wants_origin: bool,
    origin: Origin,
    peer_name: Option<String>,
}

/// `None` if the member has no typed field, or does not fit it.
fn fill(draft: &mut Draft<'_>, told: &mut Told, name: &str, json: &str) -> Option<()> {
    match name {
        "timestamp" => draft.fields.timestamp = parsed(json)?,
        "level" => draft.fields.level = parsed(json)?,
        "message" => draft.fields.message = span(draft, json)?,
        "event_name" => draft.fields.event_name = word(json)?,
        "tags" => {
            let names: Vec<&str> = serde_json::from_str(json).ok()?;
            draft.fields.tags = names.into_iter().filter_map(Tag::named).collect();
        }
        "duration_ms" => draft.fields.duration = millis(json),
        "started_at" => draft.fields.started_at = parsed(json),
        "request_id" => draft.fields.request.id = parsed(json),
        "request_primary" => draft.fields.request.primary = parsed(json)?,
        "request_op" => draft.fields.request.op = word(json),
        "request_key" => draft.fields.request.key = span(draft, json),
        "request_range_end" => draft.fields.request.range_end = span(draft, json),
        "request_bytes" => draft.fields.request.bytes = parsed(json),
        "response_bytes" => draft.fields.request.response_bytes = parsed(json),
        "response_count" => draft.fields.request.response_count = parsed(json),
        "client_address" => draft.fields.request.client_address = span(draft, json),
        "client_user" => draft.fields.request.client_user = span(draft, json),
        "slowest_step" => {
            draft.fields.slowest_step = Some(Step { name: span(draft, json)?, duration: Duration::ZERO });
        }
        "slowest_step_ms" => draft.fields.slowest_step.as_mut()?.duration = millis(json)?,
        "k8s_verb" => draft.fields.k8s_verb = word(json),
        "k8s_group" => draft.fields.k8s_group = span(draft, json),
        "k8s_resource" => draft.fields.k8s_resource = span(draft, json),
        "k8s_namespace" => draft.fields.k8s_namespace = span(draft, json),
        "k8s_name" => draft.fields.k8s_name = span(draft, json),
        "error_type" => draft.fields.error_type = word(json),
        "error_message" => draft.fields.error_message = span(draft, json),
        "stacktrace" => draft.fields.stacktrace = span(draft, json),
        "incident_id" => {
            draft.fields.incident_stamp = Some(IncidentStamp { id: parsed(json)?, kind: "", severity: "" });
        }
        "incident_kind" => draft.fields.incident_stamp.as_mut()?.kind = word(json)?,
        "incident_severity" => draft.fields.incident_stamp.as_mut()?.severity = word(json)?,
        "incident" => draft.fields.incident = object(draft, json),
        "leader_id" => draft.fields.leader_id = parsed(json),
        "raft_term" => draft.fields.raft_term = parsed(json),
        "peer_id" => draft.fields.peer_id = parsed(json),
        "peer_address" => draft.fields.peer_address = span(draft, json),
        "logger" => draft.fields.logger = span(draft, json),
        "caller" => draft.fields.caller = span(draft, json),
        "etcd" => draft.fields.etcd = object(draft, json),
        "parse_problem" => {
            draft.fields.parse_problem =
                PARSE_PROBLEMS.into_iter().find(|problem| Some(problem.name()) == inside_quotes(json));
        }
        "lost_bytes" => draft.fields.lost_bytes = parsed(json),
        "lost_records" => draft.fields.lost_records = parsed(json),
        "line_count" => draft.fields.condensed.get_or_insert_default().line_count = parsed(json)?,
        "repeat_of" => draft.fields.condensed.as_mut()?.repeat_of = parsed(json),
        "first_timestamp" => draft.fields.condensed.as_mut()?.first_timestamp = parsed(json),
        "record_type" => draft.fields.record_type = parsed(json)?,
        "record_id" => draft.fields.record_id = parsed(json)?,
        "log_line" => draft.fields.log_line = parsed(json)?,
        _ if told.wants_origin => fill_origin(told, name, json)?,
        _ => return None,
    }
    Some(())
}

fn fill_origin(Told { origin, peer_name, .. }: &mut Told, name: &str, json: &str) -> Option<()> {
    match name {
        "peer_name" => *peer_name = parsed(json),
        "cluster_name" => origin.cluster_name = parsed(json),
        "labels" => origin.labels = parsed(json)?,
        "cluster_id" => origin.cluster_id = parsed(json),
        "member_id" => origin.member_id = parsed(json),
        "member_name" => origin.member_name = parsed(json),
        "etcd_version" => origin.etcd_version = parsed(json),
        "node_name" => origin.place.node_name = parsed(json),
        "pod_namespace" => origin.place.pod_namespace = parsed(json),
        "pod_name" => origin.place.pod_name = parsed(json),
        "container_name" => origin.place.container_name = parsed(json),
        "log_stream" => origin.log_stream = parsed(json)?,
        "log_file" => origin.log_file = parsed(json),
        _ => return None,
    }
    Some(())
}

fn parsed<T: DeserializeOwned>(json: &str) -> Option<T> {
    serde_json::from_str(json).ok()
}

fn inside_quotes(json: &str) -> Option<&str> {
    json.strip_prefix('"')?.strip_suffix('"')
}

fn span(draft: &mut Draft<'_>, json: &str) -> Option<Span> {
    Some(match inside_quotes(json)? {
        escaped if text::is_escaped(escaped) => draft.keep(escaped),
        _ => draft.keep_plain(&parsed::<String>(json)?),
    })
}

fn object(draft: &mut Draft<'_>, json: &str) -> Option<Span> {
    Some(draft.keep(json.strip_prefix('{')?.strip_suffix('}')?))
}

/// Read as decimal digits, since a float would lose the nanoseconds of a long duration.
fn millis(json: &str) -> Option<Duration> {
    let (whole, fraction) = json.split_once('.').unwrap_or((json, "0"));
    let scale = 10u64.pow(6u32.checked_sub(fraction.len().try_into().ok()?)?);
    let nanos = fraction.parse::<u64>().ok()? * scale;
    Duration::from_millis(whole.parse().ok()?).checked_add(Duration::from_nanos(nanos))
}

fn word(json: &str) -> Option<&'static str> {
    static WORDS: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let word = inside_quotes(json).filter(|word| word.len() <= LONGEST_WORD && !word.contains('\\'))?;
    let mut words = WORDS.lock().unwrap_or_else(PoisonError::into_inner);
    if !words.contains(word) && words.len() < MAX_WORDS {
        words.insert(word.to_owned().leak());
    }
    words.get(word).copied()
}

/// Lays over the typed fields whatever they do not hold as `json` has it.
fn keep_by_name(batch: &mut Batch, index: usize, json: &str) {
    let members = serde_json::from_str(json).map_or(Vec::new(), |Members(members)| members);
    let mut typed: Vec<(String, Value<'static>)> =
        batch.record(index).all().map(|(name, value)| (name.to_owned(), value.into_owned())).collect();
    for (Name(name), json) in members {
        let value = match Value::parse(json.get()) {
            // A float would normalize a negative or a very large integer.
            Value::Number(_) if !json.get().contains('.') => Value::Json(json.get().to_owned().into()),
            value => value,
        };
        let held = typed.iter().position(|(known, _)| *known == name).map(|at| typed.swap_remove(at).1);
        if held.as_ref() != Some(&value) {
            batch.overlay(index, &name, Some(value));
        }
    }
    typed.iter().for_each(|(name, _)| batch.overlay(index, name, None));
}

#[derive(Deserialize)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's members in order, with their values unparsed.
struct Members<'a>(Vec<(Name<'a>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::with_capacity(32)))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
