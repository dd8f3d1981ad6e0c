//! What changes in a member over hours and days, and may lead to trouble.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::series::{Compactions, DailyMeans, Forecast, SizeHistory, Slowing};
use crate::record::Timestamp;

/// etcd's guidance for a sync of the write-ahead log.
const SOUND_FSYNC: Duration = Duration::from_millis(10);
/// A compaction works in batches of about 10 ms, so one that is shorter than this holds up little.
const SHORT_COMPACTION: Duration = Duration::from_millis(250);
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trends {
    pub sizes: SizeHistory,
    pub forecast: Option<Forecast>,
    /// Since when half of its file has been unused, and whether no defragmentation is expected to fix that.
    pub fragmented_since: Option<Timestamp>,
    pub stays_fragmented: bool,
    pub compactions: Compactions,
    pub fsync_times: DailyMeans,
    pub compaction_times: DailyMeans,
    pub largest_list: Option<LargestList>,
}

/// The largest list in its log, and the first large one of the same objects.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LargestList {
    /// `list events in ci`.
    pub request: String,
    pub first: (Timestamp, u64),
    pub largest: (Timestamp, u64),
}

impl Trends {
    pub fn slowing_fsyncs(&self) -> Option<Slowing> {
        self.fsync_times.slowing(SOUND_FSYNC)
    }

    pub fn slowing_compactions(&self) -> Option<Slowing> {
        self.compaction_times.slowing(SHORT_COMPACTION)
    }

    pub fn is_slowing(&self) -> bool {
        self.slowing_fsyncs().or(self.slowing_compactions()).is_some()
    }

    #[inline]
    pub fn note_list(&mut self, time: Timestamp, bytes: u64, request: impl FnOnce() -> String) {
        let is_current = |known: &LargestList| time.since(known.largest.0) < 24 * HOUR;
        if self.largest_list.as_ref().is_some_and(|known| bytes <= known.largest.1 && is_current(known)) {
            return;
        }
        let (request, largest) = (request(), (time, bytes));
        let earlier = self.largest_list.take().filter(|known| known.request == request && is_current(known));
        self.largest_list =
            Some(LargestList { first: earlier.map_or(largest, |it| it.first), request, largest });
    }

    /// A list that has grown by half over an hour or more, and lately.
    pub fn growing_list(&self, now: Timestamp) -> Option<&LargestList> {
        self.largest_list.as_ref().filter(|LargestList { first, largest, .. }| {
            largest.1 / 3 * 2 >= first.1
                && largest.0.since(first.0) >= HOUR
                && now.since(largest.0) < 24 * HOUR
        })
    }
}
