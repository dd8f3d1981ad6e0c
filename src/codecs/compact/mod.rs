//! The `compact` encoding: one logfmt line that starts with a sentence, and has each fact of etcd's line once.
//!
//! `msg` says what was asked of which object, as in `get leases kube-system/lock failed`, or is etcd's message with
//! members' names in place of their ids. Each fact follows under the record's name for it, or else as `etcd.NAME`. What
//! a request's text holds beyond the record's fields keeps etcd's name, such as `limit` or `mod_revision`.
//!
//! | Left out | Where to find it |
//! |---|---|
//! | The [`CONTEXT`] fields that Loki holds | In its timestamp, labels and metadata. Elsewhere they end the line |
//! | Digits below a microsecond, in a duration of 1 ms or more | Nowhere |
//! | A start within 2 ms of the time minus the duration | Nowhere |
//! | `expected-duration` of 100 ms, `request count` of 0, sizes of -1 | Any other value is written |
//! | The stream's constants: ids, version, pod and file | In the lines that state them, and in every heartbeat |
//! | `record_id`, and fields derived from other lines, such as `request_id` and `raft_term` | Only in `json` |
//! | An incident's evidence and reasoning | Its lines have its `incident_id`; `report --from-loki` gives the rest |
//! | An incident's next steps, except the first of a critical one | `report --from-loki` |
//!
//! A line depends only on its record, so a retry sends the same line, and Loki drops the duplicate. So that Loki keeps
//! identical lines of the log apart, a line without an exact time or a line number also has a short `id`.
//!
//! [`expand()`] turns a line back into what etcd logged. Only `--from-loki` uses it; no other source reads `compact`.

mod expand;
mod forms;
mod pairs;
mod request;
#[cfg(test)]
mod tests;

pub use expand::{expand, is_compact};
use pairs::Pairs;

use crate::apiserver;
use crate::etcd::catalogue::{self, pattern::Captures};
use crate::etcd::json;
use crate::record::{Clock, Field, MemberId, Record, RecordType, text};

/// The fields that are written only if the destination does not store them separately, as Loki does.
pub const CONTEXT: [&str; 8] =
    ["timestamp", "level", "event_name", "tags", "incident_id", "record_type", "cluster_name", "instance"];
/// Fields that are derived from other lines.
const FROM_OTHER_LINES: [&str; 6] =
    ["request_id", "incident_kind", "incident_severity", "leader_id", "raft_term", "peer_name"];

/// Which of [`CONTEXT`] a destination holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Held([bool; CONTEXT.len()]);

impl Held {
    pub fn of(holds: impl Fn(&str) -> bool) -> Self {
        Self(CONTEXT.map(holds))
    }

    fn has_time(self) -> bool {
        self.0[0]
    }
}

#[inline]
pub fn write(record: Record<'_>, held: Held, out: &mut Vec<u8>) {
    let (fields, mut pairs) = (record.fields, Pairs(out));
    if !record.has_typed_fields_intact() {
        write_by_name(record, &mut pairs);
    } else if fields.record_type == RecordType::Incident {
        write_incident(record, &mut pairs);
    } else if is_etcd_line(fields.record_type, fields.event_name) {
        match request::line_of(fields.event_name) {
            Some(line) => request::write(record, line, &mut pairs),
            None => write_message(record, &mut pairs),
        }
        write_rest(record, &mut pairs);
    } else {
        write_by_name(record, &mut pairs);
    }
    if !record.origin.labels.is_empty() || record.is_edited() {
        record.get("labels").into_iter().for_each(|labels| pairs.field("labels", &labels));
    }
    if held.0 != [true; CONTEXT.len()] {
        write_context(record, held, &mut pairs);
    }
    // Loki tells equal lines apart by their line numbers, which is enough only if few can have the same time.
    let has_own_time = fields.caller.or(fields.logger).is_some() || fields.clock == Clock::Own;
    let has_exact_time = has_own_time && fields.timestamp.micros() % 1_000_000 != 0;
    if held.has_time() && fields.record_type == RecordType::Log && !(has_exact_time && fields.log_line > 0) {
        pairs.name("id");
        pairs.0.extend_from_slice(&fields.record_id.hex()[0][..10]);
    }
}

#[inline]
fn is_etcd_line(record_type: RecordType, event_name: &str) -> bool {
    matches!(record_type, RecordType::Log | RecordType::Summary)
        && event_name != "foreign"
        && !apiserver::is_request(event_name)
}

fn start(escaped: &str, pairs: &mut Pairs<'_>) {
    pairs.put("msg=\"");
    pairs.put(escaped);
    pairs.put("\"");
}

/// Writes any etcd line other than a request's.
fn write_message(record: Record<'_>, pairs: &mut Pairs<'_>) {
    let (fields, message) = (record.fields, record.escaped(record.fields.message));
    let (members, origin) = (fields.etcd.map_or("", |members| record.escaped(members)), record.origin);
    let name_of = |id: MemberId| {
        let own = origin.member_name.as_deref().filter(|_| origin.member_id == Some(id));
        let name = own.or_else(|| origin.peer(id)?.name.as_deref())?;
        // The name must be found again as a word, to put the id back.
        let is_word = !name.is_empty() && name.bytes().all(is_in_name);
        (is_word && !message.contains(name)).then_some(name)
    };
    let roles = [
        (origin.member_id, "member_id", "member_name"),
        (fields.peer_id, "peer_id", "peer_name"),
        (fields.leader_id, "leader_id", "leader_name"),
    ];
    let mut named: [Option<(MemberId, &str)>; 3] = [None; 3];
    pairs.put("msg=\"");
    let mut written = 0;
    for (at, word) in long_words(message) {
        let Some(id) = MemberId::from_hex(word) else { continue };
        let Some((role, name)) = roles.iter().position(|role| role.0 == Some(id)).zip(name_of(id)) else {
            continue;
        };
        if named.iter().flatten().all(|other| other.0 == id || other.1 != name) {
            named[role] = Some((id, name));
            pairs.put(&message[written..at]);
            pairs.put(name);
            written = at + word.len();
        }
    }
    pairs.put(&message[written..]);
    pairs.put("\"");
    for ((_, id_field, name_field), named) in roles.into_iter().zip(named) {
        if let Some((id, name)) = named {
            pairs.word(name_field, name);
            pairs.id(id_field, id);
        }
    }
    if let Some(name) = fields.peer_id.filter(|_| written == 0).and_then(name_of) {
        pairs.word("peer_name", name);
    }
    let mut duration = fields.duration;
    duration.into_iter().for_each(|duration| pairs.duration("duration_ms", duration));
    if members.is_empty() || are_captures(message, members) {
        return;
    }
    json::scan_members(members, 0, |member| {
        let id = || json::string(member.value).and_then(MemberId::from_hex).filter(|_| written == 0);
        match member.name {
            "took" | "duration" | "exceeded-duration" if duration.take().is_some() => {}
            "local-member-id" if let Some(id) = id() => pairs.id("member_id", id),
            "remote-peer-id" if let Some(id) = id() => pairs.id("peer_id", id),
            name => pairs.member("etcd", name, member.value),
        }
    });
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.')
}

/// The words that may be members' ids, each with its position.
fn long_words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let (bytes, mut from) = (text.as_bytes(), 0);
    std::iter::from_fn(move || {
        loop {
            // An id that starts anywhere from `from` to here has a hex digit here.
            let probe = from + MemberId::FEWEST_DIGITS_IN_TEXT - 1;
            from = probe + 1;
            if bytes.get(probe)?.is_ascii_hexdigit() {
                let start = probe - bytes[..probe].iter().rev().take_while(|&&byte| is_in_name(byte)).count();
                from = probe + bytes[probe..].iter().take_while(|&&byte| is_in_name(byte)).count();
                if (MemberId::FEWEST_DIGITS_IN_TEXT..=16).contains(&(from - start)) && bytes[start] != b'0' {
                    return Some((start, &text[start..from]));
                }
            }
        }
    })
}

/// Whether the members were captured from the message, and so add nothing to it.
fn are_captures(message: &str, members: &str) -> bool {
    let value = text::find_byte(members.as_bytes(), 0, b':').map_or("", |colon| &members[colon + 1..]);
    if !message.contains(value.trim_start_matches('"').split([',', '"', '\\']).next().unwrap_or_default()) {
        return false;
    }
    let (plain, mut are_all) = (text::unescape(message), true);
    let mut captures = Captures::default();
    catalogue::find(&plain, &mut captures);
    json::scan_members(members, 0, |member| {
        are_all &= captures.iter().any(|(capture, _)| capture.name == member.name)
            && message.contains(json::string(member.value).unwrap_or(member.value));
    });
    are_all
}

/// Writes the fields that any etcd line may have.
#[inline]
fn write_rest(record: Record<'_>, pairs: &mut Pairs<'_>) {
    let fields = record.fields;
    fields.error_type.into_iter().for_each(|kind| pairs.word("error_type", kind));
    let mut text =
        |name, span: Option<_>| span.into_iter().for_each(|span| pairs.text(name, record.escaped(span)));
    text("error_message", fields.error_message);
    text("logger", fields.logger);
    text("caller", fields.caller);
    text("stacktrace", fields.stacktrace);
    fields.parse_problem.into_iter().for_each(|problem| pairs.word("parse_problem", problem.name()));
    if let Some(condensed) = &fields.condensed {
        pairs.word("line_count", itoa::Buffer::new().format(condensed.line_count));
        condensed
            .first_timestamp
            .into_iter()
            .for_each(|time| pairs.word("first_timestamp", &time.to_string()));
    }
    record.added().for_each(|(name, value)| pairs.field(name, value));
}

/// Leaves out the evidence, whose lines have the incident's id, and all next steps but the first of a critical
/// incident.
fn write_incident(record: Record<'_>, pairs: &mut Pairs<'_>) {
    let (fields, mut is_critical) = (record.fields, false);
    start(record.escaped(fields.message), pairs);
    json::scan_members(fields.incident.map_or("", |it| record.escaped(it)), 0, |member| {
        is_critical |= (member.name, member.value) == ("severity", "\"critical\"");
        match member.name {
            "kind" | "severity" => pairs.member("", &["incident_", member.name].concat(), member.value),
            "id" | "cluster_name" | "ended_at" | "summary" | "reasoning" | "evidence" => {}
            _ if matches!(member.value, "0" | "[]") => {}
            "suspects" => {
                pairs.text("incident.suspects", &Vec::from_iter(json::strings(member.value)).join(","))
            }
            "offender" => {
                _ = json::scan(member.value, 0, |it| pairs.member("incident.offender", it.name, it.value))
            }
            "next_steps" => {
                let fix = json::strings(member.value)
                    .next()
                    .filter(|_| is_critical && fields.event_name != "incident.closed");
                fix.into_iter().for_each(|step| pairs.text("incident.next_step", step));
            }
            name => pairs.member("incident", name, member.value),
        }
    });
    record.added().for_each(|(name, value)| pairs.field(name, value));
}

/// Writes a record that is not an etcd line, or in which a transform has overridden a built-in field. A record that
/// etcdship made, such as a heartbeat, includes its stream's constants.
#[cold]
fn write_by_name(record: Record<'_>, pairs: &mut Pairs<'_>) {
    start(&text::escape(&record.get("message").map(|it| it.to_string()).unwrap_or_default()), pairs);
    let is_line = matches!(record.fields.record_type, RecordType::Log | RecordType::Summary);
    for (name, value) in record.all() {
        let is_left_out = CONTEXT.contains(&name)
            || matches!(name, "message" | "record_id" | "log_line" | "labels")
            || is_line && !is_of_the_line(name) && !record.is_changed(name);
        if !is_left_out {
            pairs.field(name, &value);
        }
    }
}

fn is_of_the_line(field: &str) -> bool {
    !FROM_OTHER_LINES.contains(&field) && Field::named(field).is_none_or(|field| !field.is_of_origin)
}

fn write_context(record: Record<'_>, held: Held, pairs: &mut Pairs<'_>) {
    for (name, _) in CONTEXT.into_iter().zip(held.0).filter(|(_, is_held)| !is_held) {
        let value = match name {
            "instance" => Some(record.origin.instance.as_str().into()),
            "record_type" if record.fields.record_type == RecordType::Log => None,
            name => record.get(name).map(|value| std::borrow::Cow::from(value.to_string())),
        };
        value
            .filter(|value| !value.is_empty())
            .into_iter()
            .for_each(|value| pairs.text(name, &text::escape(&value)));
    }
}
