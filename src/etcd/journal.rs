//! What journald says of the lines that its rate limit has dropped.

use super::Author;
use crate::record::{Fields, Level, RecordType};

/// The count and the unit of `Suppressed 4120 messages from etcd.service`.
pub fn read_suppression(message: &str) -> Option<(u64, &str)> {
    let (count, unit) = message.strip_prefix("Suppressed ")?.split_once(" messages from ")?;
    // Older versions give the whole cgroup.
    Some((count.parse().ok()?, unit.trim_end().rsplit('/').next()?))
}

/// The number of lines that such a message reports as dropped, if its unit may carry etcd's log.
pub fn suppressed_lines(message: &str) -> Option<u64> {
    let (count, unit) = read_suppression(message)?;
    // A name may have an instance or a role after it, as in `rke2-server`.
    let program = unit.split(['.', '@', '-']).next()?;
    let may_be_etcds = unit.contains("etcd") || Author::named(program) != Author::Other;
    may_be_etcds.then_some(count)
}

/// Makes the record of such a message a `gap`.
pub fn note_suppression(message: &str, fields: &mut Fields) {
    if let Some(count) = suppressed_lines(message) {
        (fields.record_type, fields.event_name, fields.level) = (RecordType::Gap, "gap", Level::Error);
        fields.lost_records = Some(count);
    }
}
