//! etcdship's own records as input. Their fields do not change. What their JSON omits, but identity learning and the
//! incident tracker need, is derived again.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::apiserver;
use crate::codecs::{RecordContext, RecordDecoder};
use crate::etcd::enrich;
use crate::record::{Batch, Clock, Fields, Raw, RecordType};

/// Whether `text` starts like a record exactly as etcdship writes it. This is a quick test; [`read`] validates it.
#[inline]
pub fn is_record(text: &str) -> bool {
    const AFTER_TIME: usize = r#"{"timestamp":"2026-01-05T10:00:00.000000Z"#.len();
    static RECORD_ID: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("\"record_id\":"));
    let text = text.as_bytes();
    text.starts_with(b"{\"timestamp\":\"")
        && text.get(AFTER_TIME..).is_some_and(|rest| rest.starts_with(b"\",\"level\":\""))
        // An agent's envelope may start in the same way.
        && RECORD_ID.find(text).is_some()
}

/// Appends the record whose object starts `json` to `batch`, with the origin in its fields, and returns the object's
/// length. If it is not a valid record, the batch is unchanged.
///
/// `leader_id` and `raft_term` are what the earlier tier knew at this record, so they need no context again. The
/// origin's peers have the names that this and earlier records of the same origin and decoder gave them.
pub fn read(json: &str, decoder: &mut RecordDecoder, batch: &mut Batch) -> Option<usize> {
    let length = decoder.read(json, &RecordContext::default(), batch).ok()?;
    let index = batch.len() - 1;
    let has_other_name = batch.record(index).changes().any(|(name, _)| name == "event_name");
    let (fields, text) = batch.unplaced(index);
    if matches!(fields.record_type, RecordType::Log | RecordType::Summary) {
        if has_other_name {
            enrich::rename_event(fields, text);
        }
        if !matches!(fields.event_name, apiserver::AUDIT | apiserver::TRACE) {
            enrich::restore(fields, text);
        }
        fields.clock = likely_clock(fields);
    }
    match fields.record_type {
        RecordType::Log => fields.raw = Raw::rebuilt(),
        RecordType::Sample => fields.clock = Clock::Own,
        _ => {}
    }
    Some(length)
}

/// zap names a caller and capnslog a package, and both give fractions of a second. Go's logger gives none.
/// Any other line has its time from a wrapper, or from the line before it.
fn likely_clock(fields: &Fields) -> Clock {
    if fields.caller.is_some() || fields.event_name == apiserver::AUDIT {
        Clock::Own
    } else if fields.timestamp.micros() % 1_000_000 == 0 {
        Clock::OwnCoarse
    } else if fields.logger.is_some() {
        Clock::Own
    } else {
        Clock::Wrapper
    }
}
