//! The warnings that are in no incident, and that the catalogue does not know, or knows to be a sign of trouble.

use std::collections::BTreeMap;

use super::model::{Member, UnexplainedWarning};
use crate::etcd::catalogue;
use crate::record::{Level, Record};
use crate::wording::shortened;

/// Limit: Different unexplained warnings that a report counts. Further messages are ignored.
///
/// The verdict is no longer `ok` by then.
const MAX_MESSAGES: usize = 1000;
/// Limit: Unexplained warnings listed in a report. The most frequent are kept.
const MAX_LISTED: usize = 50;
const MAX_CHARACTERS: usize = 200;

/// By stream, and by message without its digits.
#[derive(Default)]
pub struct UnexplainedWarnings(BTreeMap<(String, String), UnexplainedWarning>);

impl UnexplainedWarnings {
    #[inline]
    pub fn read(&mut self, record: Record<'_>) {
        let (fields, name) = (record.fields, record.event_name());
        if matches!(fields.level, Level::Warn | Level::Error)
            && fields.incident_stamp.is_none()
            && (name == "unknown" || fields.tags.is_empty() && catalogue::is_harmful(name))
        {
            self.add(record);
        }
    }

    fn add(&mut self, record: Record<'_>) {
        let (origin, message) =
            (record.origin, shortened(record.message().trim(), MAX_CHARACTERS).into_owned());
        let key = (origin.log_stream.clone(), message.replace(|each: char| each.is_ascii_digit(), ""));
        if self.0.len() < MAX_MESSAGES || self.0.contains_key(&key) {
            let log_file = origin.log_file.as_ref().unwrap_or(&origin.log_stream).clone();
            let first = UnexplainedWarning { message, log_file, log_line: record.fields.log_line, count: 0 };
            self.0.entry(key).or_insert(first).count += 1;
        }
    }

    /// Returns the most frequent warnings, from members' own logs only.
    pub fn finish(self, members: &[Member]) -> Vec<UnexplainedWarning> {
        let mut by_message = BTreeMap::<String, UnexplainedWarning>::new();
        for ((stream, message), warning) in self.0 {
            if members.iter().any(|member| member.log_stream.as_ref() == Some(&stream)) {
                let count = warning.count;
                by_message.entry(message).and_modify(|known| known.count += count).or_insert(warning);
            }
        }
        let mut warnings = Vec::from_iter(by_message.into_values());
        warnings.sort_by_key(|warning| std::cmp::Reverse(warning.count));
        warnings.truncate(MAX_LISTED);
        warnings
    }
}
