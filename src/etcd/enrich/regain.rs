//! Enrichment for a record that has been through JSON, which leaves out the fields that have no name.

use super::{request, trace, without_repeat_note};
use crate::etcd::catalogue::{self, pattern::Captures};
use crate::etcd::formats::{self, LineFields};
use crate::etcd::json;
use crate::record::{Fields, MemberId, text};

/// Sets those fields from the record's message and `etcd` object, and changes none that is written.
/// `text` is what the record's spans count in.
#[inline]
pub fn regain(fields: &mut Fields, text: &str) {
    if fields.event_name == "foreign" {
        return;
    }
    let (message, mut line) = (&text[fields.message.range()], LineFields::default());
    if let Some(members) = fields.etcd {
        line.scan_members(&text[members.range()]);
    }
    fields.tells_identity = line.tells_identity;
    let request = &mut fields.request;
    match fields.event_name {
        "request.slow_apply" => request::regain_slow_apply(&line, message, request),
        "request.apply_failed" => request::regain_apply(&line, false, request),
        "request.stats" => request::mark_stats(request),
        "request.trace" | "read.loop_trace" => trace::regain(&line, message, request),
        _ => {
            let in_field = || json::string(line.local_member).and_then(MemberId::from_hex);
            fields.writer_id = writer_in(&text::unescape(message)).or_else(in_field);
        }
    }
}

/// The member that a sentence names as its writer, as raft's do.
fn writer_in(message: &str) -> Option<MemberId> {
    let mut captures = Captures::default();
    catalogue::find(without_repeat_note(message), &mut captures)
        .or_else(|| catalogue::find(formats::past_etcd_package(message)?, &mut captures))?;
    let (_, id) = captures.iter().find(|(capture, _)| capture.name == "@self")?;
    MemberId::from_hex(id)
}
