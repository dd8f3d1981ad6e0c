//! Derives again the internal fields that a record loses when it is written as JSON.

use super::{names_peer_port, request, trace, without_repeat_note};
use crate::etcd::catalogue::{self, Event, pattern::Captures};
use crate::etcd::formats::{self, LineFields};
use crate::etcd::json;
use crate::record::{Fields, MemberId, RequestLine, text};

/// Sets the internal fields from the record's message and `etcd` object, and changes no field that is output. `text` is
/// the text that the record's spans index.
#[inline]
pub fn restore(fields: &mut Fields, text: &str) {
    // Most lines of a busy member are these, whose named fields say all there is.
    match (fields.event_name, fields.request.op) {
        ("foreign" | trace::READ_LOOP, _) => return,
        ("request.stats", _) => return request::mark_stats(&mut fields.request),
        ("request.trace", Some("range")) => {
            fields.request.line = Some(RequestLine::Trace);
            return;
        }
        _ => {}
    }
    let (message, mut line) = (&text[fields.message.range()], LineFields::default());
    if let Some(members) = fields.etcd {
        line.scan_members(&text[members.range()]);
    }
    fields.tells_identity = line.tells_identity;
    let request = &mut fields.request;
    match fields.event_name {
        "request.slow_apply" => request::restore_slow_apply(&line, message, request),
        "request.apply_failed" => request::restore_apply(&line, false, request),
        "request.trace" => trace::restore(&line, message, request),
        _ => {
            let in_field = || json::string(line.local_member).and_then(MemberId::from_hex);
            fields.writer_id = writer_in(&text::unescape(message)).or_else(in_field);
            fields.is_on_peer_port = json::string(line.remote).is_some() && names_peer_port(message);
        }
    }
}

/// This version's name for the event of a record whose own was edited, or is from a newer version.
#[cold]
pub fn rename_event(fields: &mut Fields, text: &str) {
    let (message, mut line) = (text::unescape(&text[fields.message.range()]), LineFields::default());
    line.scan_members(fields.etcd.map_or("", |members| &text[members.range()]));
    fields.event_name = match find_event(&message, &mut Captures::default()).map(|event| event.about.name) {
        Some("request.trace") if trace::operation(&line, &message).is_none() => trace::READ_LOOP,
        name => name.unwrap_or("unknown"),
    };
}

/// The member that a sentence names as its writer, as raft's do.
fn writer_in(message: &str) -> Option<MemberId> {
    let mut captures = Captures::default();
    find_event(message, &mut captures)?;
    let (_, id) = captures.iter().find(|(capture, _)| capture.name == "@self")?;
    MemberId::from_hex(id)
}

fn find_event<'a>(message: &'a str, captures: &mut Captures<'a>) -> Option<&'static Event> {
    catalogue::find(without_repeat_note(message), captures)
        .or_else(|| catalogue::find(formats::past_etcd_package(message)?, captures))
}
