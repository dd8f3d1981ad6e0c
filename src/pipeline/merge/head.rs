//! One stream's place in the merge: the batch that is being passed on, and what waits behind it.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::pipeline::transform::DecoderMessage;
use crate::pipeline::{Decoded, ResumePoint};
use crate::record::{Batch, Clock, Dating, Origin, Record, Timestamp};

/// Decides ties: the stream's name, its key, and its source's place in the pipeline.
pub type Rank = Arc<(String, String, Option<usize>)>;

pub enum StreamKind {
    Finite,
    /// A live stream that is read only as fast as it is passed on. Once any of the tokens is cancelled, the records
    /// that have not been passed on will be read again.
    Followed(Vec<CancellationToken>),
    /// A live stream whose sender waits for delivery, so that it cannot be held back.
    Pushed,
}

pub struct Head {
    pub rank: Rank,
    pub kind: StreamKind,
    pub inbox: VecDeque<DecoderMessage>,
    pub batch: Batch,
    /// The first record of the batch that has not been passed on.
    pub next: usize,
    pub resume: Option<ResumePoint>,
    /// Set while the merge waits for it, to the time at which it stops waiting.
    pub awaited_until: Option<Instant>,
    pub idle_since: Option<Instant>,
    /// Whether it appeared while other streams were being followed, and has not caught up yet.
    pub is_latecomer: bool,
    /// Whether its records are dropped, as they will be read again.
    pub is_cut_short: bool,
    /// False for a pipe, which cannot be read again.
    has_positions: bool,
    dating: Dating,
    /// How many records of the batch have been checked for a wrong date, and the origin of the last.
    dated: usize,
    last_origin: Option<Arc<Origin>>,
}

fn has_time(record: &Record<'_>) -> bool {
    record.fields.clock != Clock::Reading
}

impl Head {
    pub fn new(rank: Rank, kind: StreamKind, is_latecomer: bool) -> Self {
        Self {
            rank,
            kind,
            inbox: VecDeque::new(),
            batch: Batch::default(),
            next: 0,
            resume: None,
            awaited_until: None,
            idle_since: None,
            is_latecomer,
            is_cut_short: false,
            has_positions: false,
            dating: Dating::default(),
            dated: 0,
            last_origin: None,
        }
    }

    pub fn load(&mut self, batch: Batch, skipped: usize, resume: Option<ResumePoint>) {
        self.has_positions |= resume.is_some();
        (self.batch, self.next, self.resume, self.dated) = (batch, skipped, resume, 0);
    }

    pub fn has_records(&self) -> bool {
        self.next < self.batch.len()
    }

    pub fn is_dated(&self) -> bool {
        self.dated >= self.batch.len()
    }

    pub fn will_be_read_again(&self) -> bool {
        self.has_positions && self.is_left_to_another_run()
    }

    pub fn is_left_to_another_run(&self) -> bool {
        matches!(&self.kind, StreamKind::Followed(tokens) if tokens.iter().any(CancellationToken::is_cancelled))
    }

    /// A line with no time of any kind, such as a title, must not hold its stream back until now.
    #[inline]
    pub fn time(&self, index: usize) -> Timestamp {
        let record = self.batch.record(index);
        match has_time(&record) {
            true => record.fields.corrected_time.unwrap_or(record.fields.timestamp),
            false => Timestamp::default(),
        }
    }

    /// Marks the records whose dates are wrong. With `may_wait`, it stops at a jump in time that only the next message
    /// can explain, so that the result does not depend on where batches end.
    pub fn date(&mut self, may_wait: bool) {
        let now = Timestamp::now();
        while self.dated < self.batch.len() {
            let record = self.batch.record(self.dated);
            if has_time(&record) {
                let (time, mut next) = (record.fields.timestamp, None);
                if self.dating.is_jump(time) {
                    let successor = self.successor(time);
                    if successor.is_none() && self.inbox.is_empty() && may_wait {
                        return;
                    }
                    // A feed may hold many streams, whose times say nothing of each other.
                    let before = self.dated.checked_sub(1).map(|index| self.batch.record(index).origin);
                    let follows_own = before
                        .or(self.last_origin.as_ref())
                        .is_some_and(|it| it.is_same_stream(record.origin));
                    let is_comparable =
                        |it: &Record<'_>| follows_own || it.origin.is_same_stream(record.origin);
                    next = successor.filter(is_comparable).map(|it| it.fields.timestamp);
                    if !follows_own {
                        self.dating = Dating::default();
                    }
                }
                if let correction @ Some(_) = self.dating.date(time, next, now) {
                    self.batch.fields_mut(self.dated).corrected_time = correction;
                }
            }
            self.dated += 1;
        }
        if let Some(last) = self.batch.len().checked_sub(1) {
            self.last_origin = Some(Arc::clone(self.batch.record(last).origin));
        }
    }

    /// The next record with another time, in this batch or the next.
    fn successor(&self, time: Timestamp) -> Option<Record<'_>> {
        let waiting = self.inbox.front().and_then(|message| match &message.decoded {
            Decoded::Records(batch, _) | Decoded::Pushed(batch) => Some(batch),
            _ => None,
        });
        let rest = (self.dated + 1..self.batch.len()).map(|index| self.batch.record(index));
        let mut later = rest.chain(waiting.into_iter().flat_map(Batch::iter));
        later.find(|record| has_time(record) && record.fields.timestamp != time)
    }
}
