//! The records that are sent together.

use std::time::Instant;

use crate::record::Timestamp;

/// One record of a pending batch. Records sort in the order in which they came.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordRef {
    pub batch: u64,
    /// Its position in that batch as it came.
    pub item: u32,
    /// Its size as encoded, before any cut.
    pub bytes: u32,
    pub time: Timestamp,
}

#[derive(Default)]
pub struct Request {
    pub records: Vec<RecordRef>,
    /// Whether an earlier attempt may have stored some of them.
    pub possibly_stored: bool,
    /// When this request, or the one that it was split from, was first refused.
    pub refused_at: Option<Instant>,
}

impl Request {
    pub fn of(records: Vec<RecordRef>) -> Self {
        Self { records, ..Self::default() }
    }

    pub fn bytes(&self) -> usize {
        self.records.iter().map(|record| record.bytes as usize).sum()
    }

    /// Takes off the second half.
    pub fn split(&mut self) -> Self {
        Self { records: self.records.split_off(self.records.len() / 2), ..*self }
    }

    /// Keeps the records at these positions, which ascend, and returns the others.
    pub fn keep_only(&mut self, positions: &[usize]) -> Vec<RecordRef> {
        let mut positions = positions.iter().copied().peekable();
        let mut position = 0;
        let is_other = |_: &mut RecordRef| {
            position += 1;
            positions.next_if_eq(&(position - 1)).is_none()
        };
        self.records.extract_if(.., is_other).collect()
    }
}

/// The earliest and the latest of some times.
#[derive(Clone, Copy, PartialEq)]
pub struct TimeSpan(Timestamp, Timestamp);

impl TimeSpan {
    pub fn of<'a>(records: impl IntoIterator<Item = &'a RecordRef>) -> Option<Self> {
        records.into_iter().map(|record| Self(record.time, record.time)).reduce(Self::join)
    }

    pub fn join(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }

    pub fn length(self) -> std::time::Duration {
        self.1.since(self.0)
    }
}
