//! A member's slow requests, fsync times and database size over time. The buckets widen to keep their number bounded.

use crate::record::Timestamp;

#[derive(Clone, Default)]
pub struct History {
    /// A bucket is two to this power microseconds wide.
    pub width_bits: u32,
    /// In order of their starts, which are counted in widths.
    pub buckets: Vec<(i64, Bucket)>,
}

/// The times and the size are the largest in the bucket, and 0 if none was measured.
#[derive(Clone, Copy, Default)]
pub struct Bucket {
    pub requests: u32,
    pub failed: u32,
    pub worst_ms: f64,
    /// The mean between two samples.
    pub fsync_ms: f64,
    pub db_bytes: u64,
}

impl History {
    #[inline]
    pub fn add(&mut self, time: Timestamp, more: Bucket, most_buckets: usize) {
        let start = time.micros() >> self.width_bits;
        // Nearly every request belongs in the last bucket, or after it.
        let at = match self.buckets.last() {
            Some((last, _)) if *last == start => self.buckets.len() - 1,
            Some((last, _)) if *last > start => self.buckets.partition_point(|(known, _)| *known < start),
            _ => self.buckets.len(),
        };
        match self.buckets.get_mut(at) {
            Some((known, bucket)) if *known == start => bucket.add(more),
            _ => self.buckets.insert(at, (start, more)),
        }
        while self.buckets.len() > most_buckets {
            self.widen();
        }
    }

    fn widen(&mut self) {
        self.width_bits += 2;
        self.buckets.iter_mut().for_each(|(start, _)| *start >>= 2);
        self.buckets.dedup_by(|(start, bucket), (kept_start, kept)| {
            if start == kept_start {
                kept.add(*bucket);
            }
            start == kept_start
        });
    }
}

impl Bucket {
    pub fn add(&mut self, more: Self) {
        (self.requests, self.failed) =
            (self.requests.saturating_add(more.requests), self.failed.saturating_add(more.failed));
        (self.worst_ms, self.fsync_ms) = (self.worst_ms.max(more.worst_ms), self.fsync_ms.max(more.fsync_ms));
        self.db_bytes = self.db_bytes.max(more.db_bytes);
    }
}
