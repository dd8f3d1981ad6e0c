//! Traces: which operation, on which key, and where its time went.

use std::time::Duration;

use super::{prototext, request};
use crate::etcd::formats::LineFields;
use crate::etcd::{Parser, duration, json};
use crate::record::{Draft, Request, RequestLine, Step, Tag, text};

pub const READ_LOOP: &str = "read.loop_trace";

pub fn fill(fields: &LineFields<'_>, message: &str, parser: &Parser, draft: &mut Draft<'_>) {
    fill_steps(fields.steps, draft);
    let Some(op) = operation(fields, message) else {
        (draft.fields.event_name, draft.fields.tags) = (READ_LOOP, Tag::ReadStall.into());
        draft.fields.request.shows_only_keys = true;
        return;
    };
    let request = &mut draft.fields.request;
    (request.line, request.op, request.is_write) = (Some(RequestLine::Trace), Some(op), op != "range");
    request.shows_only_keys = true;
    let (mut key, mut range_end) = (None, None);
    for (name, value) in details(json::string(fields.detail).unwrap_or_default()) {
        match name {
            "range_begin" | "key" => key = Some(value).filter(|key| !key.is_empty()),
            "range_end" => range_end = Some(value).filter(|end| !end.is_empty()),
            "response_count" => request.response_count = value.parse().ok(),
            "req_size" => request.bytes = value.parse().ok(),
            "read_only" => request.is_write = value != "true",
            _ => {}
        }
    }
    if let Some(key) = key {
        let verb = (op == "range").then(|| request::read_verb(range_end.is_some()));
        request::fill_key(
            &prototext::raw_key(key),
            range_end.map(prototext::raw_key).as_deref(),
            verb,
            parser,
            draft,
        );
    }
    request::note_size(draft);
}

pub fn restore(fields: &LineFields<'_>, message: &str, request: &mut Request) {
    let Some(op) = operation(fields, message) else { return };
    (request.line, request.is_write) = (Some(RequestLine::Trace), op != "range");
    let mut details = details(json::string(fields.detail).unwrap_or_default());
    if let Some((_, value)) = details.find(|(name, _)| *name == "read_only") {
        request.is_write = value != "true";
    }
    for (name, duration) in json::strings(fields.steps).filter_map(read_step) {
        note_raft_wait(name, duration, request);
    }
}

/// `None` for the loop that serves linearizable reads, which is no request.
#[inline]
pub fn operation(fields: &LineFields<'_>, message: &str) -> Option<&'static str> {
    // 3.7 moved the operation from the message to a field.
    let operation = json::string(fields.operation).or_else(|| last_word(message));
    Some(match operation.unwrap_or_default() {
        "linearizableReadLoop" => return None,
        "range" => "range",
        "transaction" => "txn",
        "put" => "put",
        "compact" => "compact",
        "delete_range" => "delete_range",
        _ => "other",
    })
}

#[inline]
fn note_raft_wait(step: &str, duration: Duration, request: &mut Request) {
    if step == "process raft request" {
        request.raft_wait_micros = u32::try_from(duration.as_micros()).unwrap_or(u32::MAX);
    }
}

/// The fields of `{range_begin:/a; range_end:; }`. Keys are raw, so only a known name ends one.
#[inline]
fn details(detail: &str) -> impl Iterator<Item = (&'static str, &str)> {
    let mut rest = detail.strip_prefix('{').unwrap_or_default();
    let mut next_name = detail_name(rest.as_bytes());
    std::iter::from_fn(move || {
        let name = next_name?;
        let value = &rest[name.len() + 1..];
        let semicolon = |from| text::find_byte(value.as_bytes(), from, b';');
        let end = std::iter::successors(semicolon(0), |&at| semicolon(at + 1)).find(|&at| {
            let after = value.as_bytes().get(at + 2..).unwrap_or_default();
            next_name = detail_name(after);
            next_name.is_some() || after == b"}"
        })?;
        rest = &value[end + 2..];
        Some((name, &value[..end]))
    })
}

#[inline(always)]
fn detail_name(text: &[u8]) -> Option<&'static str> {
    const NAMES: [&str; 9] = [
        "range_begin:",
        "range_end:",
        "response_count:",
        "response_revision:",
        "read_only:",
        "number_of_response:",
        "key:",
        "req_size:",
        "revision:",
    ];
    NAMES.into_iter().find(|name| text.starts_with(name.as_bytes())).map(|name| &name[..name.len() - 1])
}

#[inline]
fn fill_steps(steps: &str, draft: &mut Draft<'_>) {
    let mut slowest: Option<(&str, Duration)> = None;
    for (name, duration) in json::strings(steps).filter_map(read_step) {
        note_raft_wait(name, duration, &mut draft.fields.request);
        if slowest.is_none_or(|(_, longest)| duration > longest) {
            slowest = Some((name, duration));
        }
    }
    draft.fields.slowest_step = slowest.map(|(name, duration)| Step { name: draft.keep(name), duration });
}

/// `trace[1] 'name' {fields} (duration: 41.5ms)`. One name holds an apostrophe, but none before a space.
#[inline]
pub fn read_step(step: &str) -> Option<(&str, Duration)> {
    let bytes = step.as_bytes();
    let open = text::find_byte(bytes, 0, b'\'')?;
    let mut close = text::find_byte(bytes, open + 1, b'\'')?;
    while bytes.get(close + 1) != Some(&b' ') {
        close = text::find_byte(bytes, close + 1, b'\'')?;
    }
    Some((&step[open + 1..close], duration::parse(last_word(step)?.strip_suffix(')')?)?))
}

/// What follows the last space.
#[inline(always)]
fn last_word(text: &str) -> Option<&str> {
    text.get(text::rfind_byte(text.as_bytes(), b' ')? + 1..)
}
