//! [`super::Fields::sort_time`] for records that have been through JSON, which does not hold it.

use std::time::Duration;

use super::{Batch, Record, RecordType, Timestamp};

/// Only a log's first lines can lack both a time and a line before them.
const FIRST_LINES: u64 = 16;
/// How far to look for a record of the same stream, as those of others may stand between.
const MAX_DISTANCE: usize = 64;
/// A first line that is this much later than the next has the time at which it was read.
const MIN_STEP_BACK: Duration = Duration::from_secs(60);

impl Batch {
    pub(crate) fn restore_sort_times(&mut self) {
        for index in 0..self.len() {
            let fields = self.record(index).fields;
            if fields.record_type == RecordType::Log && fields.sort_time.is_none() {
                self.fields_mut(index).sort_time =
                    self.time_of_next(index).or_else(|| self.time_of_previous(index));
            }
        }
    }

    /// For a first line without a time.
    fn time_of_next(&self, index: usize) -> Option<Timestamp> {
        let has_header = |record: &Record<'_>| record.fields.caller.or(record.fields.logger).is_some();
        let own =
            Some(self.record(index)).filter(|it| it.fields.log_line <= FIRST_LINES && !has_header(it))?;
        let next = self.of_same_stream(own, index + 1..self.len()).find(has_header)?;
        (own.timestamp().since(next.timestamp()) > MIN_STEP_BACK).then(|| next.timestamp())
    }

    /// For a line that has only whole seconds.
    fn time_of_previous(&self, index: usize) -> Option<Timestamp> {
        let own = Some(self.record(index)).filter(|it| it.timestamp().micros() % 1_000_000 == 0)?;
        let previous = self.of_same_stream(own, (0..index).rev()).next()?.fields;
        let time = previous.sort_time.unwrap_or(previous.timestamp);
        (time.micros() / 1_000_000 * 1_000_000 == own.timestamp().micros()).then_some(time)
    }

    fn of_same_stream<'a>(
        &'a self,
        own: Record<'a>,
        indices: impl Iterator<Item = usize>,
    ) -> impl Iterator<Item = Record<'a>> {
        indices.take(MAX_DISTANCE).map(|index| self.record(index)).filter(move |other| {
            other.fields.record_type == RecordType::Log && other.origin.is_same_stream(own.origin)
        })
    }
}
