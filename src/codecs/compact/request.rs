//! The compact line of a slow request, whose etcd line states most things twice.

use std::time::Duration;

use super::forms::{FORMS, Found};
use super::pairs::Pairs;
use crate::etcd::enrich::{READ_LOOP, read_step};
use crate::etcd::json;
use crate::record::{Record, Tag};

/// A start is left out if the line's time and its duration give it this nearly. Some versions log only milliseconds.
const START_TOLERANCE_MICROS: u64 = 2000;
/// In `steps`, the place of the slowest step, which has fields of its own.
pub const SLOWEST: &str = "*";
pub const STEP_SEPARATOR: &str = "; ";

/// The event's kind of line in `forms.tsv`.
#[inline]
pub fn line_of(event_name: &str) -> Option<&'static str> {
    match event_name {
        "request.slow_apply" => Some("apply"),
        "request.trace" => Some("trace"),
        "request.stats" => Some("stats"),
        READ_LOOP => Some("loop"),
        _ => None,
    }
}

#[inline]
pub fn write(record: Record<'_>, line: &str, pairs: &mut Pairs<'_>) {
    let (fields, request) = (record.fields, &record.fields.request);
    let text = |span: Option<_>| span.map(|span| record.escaped(span));
    write_sentence(record, pairs);
    fields.duration.into_iter().for_each(|duration| pairs.duration("duration_ms", duration));
    text(fields.k8s_resource).into_iter().for_each(|resource| pairs.text("k8s_resource", resource));

    let mut buffers = [itoa::Buffer::new(); 3];
    let [first, second, third] = &mut buffers;
    let values = [
        request.op,
        text(request.key),
        text(request.range_end),
        request.bytes.map(|bytes| first.format(bytes)),
        request.response_count.map(|count| second.format(count)),
        request.response_bytes.map(|bytes| third.format(bytes)),
        text(request.client_address),
        text(request.client_user),
    ];
    let mut found = Found::default();
    for (index, value) in values.into_iter().enumerate() {
        value.into_iter().for_each(|value| found.set(index, value));
    }
    let (forms, message) = (FORMS.of_line(line), record.escaped(fields.message));
    // capnslog's sentence has nothing but the members.
    let is_known = fields.caller.is_none() && message.ends_with(") to execute")
        || forms.iter().any(|form| form.name == "msg" && found.take(form, message));
    let (mut others, mut steps, mut has_start) = (Vec::new(), None, false);
    json::scan_members(text(fields.etcd).unwrap_or_default(), 0, |member| {
        let is_taken = match member.name {
            "took" | "duration" | "time spent" => fields.duration.is_some(),
            "start" | "start time" | "end" => {
                has_start = fields.started_at.is_some() && fields.duration.is_some();
                has_start
            }
            "steps" => steps.replace(member.value).is_none(),
            "step_count" => steps.is_some(),
            name => forms.iter().any(|form| form.name == name && found.take(form, member.value)),
        };
        others.extend((!is_taken).then_some((member.name, member.value)));
    });
    found.write(pairs);
    if request.primary {
        pairs.put(" request_primary=true");
    }
    if let (true, Some(start), Some(duration)) = (has_start, fields.started_at, fields.duration)
        && start.plus(duration).micros().abs_diff(fields.timestamp.micros()) > START_TOLERANCE_MICROS
    {
        pairs.word("started_at", &start.to_string());
    }
    write_steps(record, steps, pairs);
    if !is_known {
        pairs.text("message", message);
    }
    others.into_iter().for_each(|(name, value)| pairs.member("etcd", name, value));
}

/// `slow get pods shop/cart-0`, or `update leases kube-system/lock failed`.
#[inline]
fn write_sentence(record: Record<'_>, pairs: &mut Pairs<'_>) {
    let (fields, has_failed) = (record.fields, record.fields.tags.has(Tag::RequestFailed));
    pairs.put(if has_failed { "msg=\"" } else { "msg=\"slow " });
    let otherwise = if fields.event_name == READ_LOOP { "linearizable read" } else { "request" };
    pairs.put(fields.k8s_verb.or(fields.request.op).unwrap_or(otherwise));
    let before_name = if fields.k8s_namespace.is_some() { "/" } else { " " };
    let object = fields.k8s_resource.or(fields.request.key);
    for (lead, part) in [(" ", object), (" ", fields.k8s_namespace), (before_name, fields.k8s_name)] {
        if let Some(part) = part {
            pairs.put(lead);
            pairs.put(record.escaped(part));
        }
    }
    pairs.put(if has_failed { " failed\"" } else { "\"" });
}

#[inline]
fn write_steps(record: Record<'_>, list: Option<&str>, pairs: &mut Pairs<'_>) {
    let slowest = record.fields.slowest_step.map(|step| (record.escaped(step.name), step.duration));
    if let Some((name, duration)) = slowest {
        pairs.text("slowest_step", name);
        pairs.duration("slowest_step_ms", duration);
    }
    let Some(list) = list else { return };
    // A step's own fields stand in braces, and a semicolon would be taken for a separator.
    let is_plain = memchr::memchr2(b'{', b';', list.as_bytes()).is_none() && slowest.is_some();
    if is_plain && json::strings(list).nth(1).is_none() {
        return;
    }
    let steps: Option<Vec<(&str, Duration)>> = json::strings(list).map(read_step).collect();
    let Some(steps) = steps.filter(|_| is_plain) else { return pairs.member("etcd", "steps", list) };
    pairs.put(" steps=\"");
    for (index, step) in steps.into_iter().enumerate() {
        pairs.put(if index == 0 { "" } else { STEP_SEPARATOR });
        if Some(step) == slowest {
            pairs.put(SLOWEST);
        } else {
            pairs.put(step.0);
            pairs.put(" ");
            pairs.millis(step.1);
        }
    }
    pairs.put("\"");
}
