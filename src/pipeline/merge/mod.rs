//! Merges streams by time. Each keeps its own order, and ties go by name.
//!
//! A record passes when every other stream has a later one, has ended, or in a live run is idle. So followed files with
//! a backlog are merged as finite ones are, and once they have caught up nothing waits.

mod head;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::streams::Streams;
use super::transform::DecoderMessage;
use super::{Decoded, ResumePoint};
use crate::record::{Batch, MAX_LIVE_AGE, Timestamp};
use head::Head;
pub use head::{Rank, StreamKind};

/// The size at which a batch of interleaved records is passed on.
const FULL_RECORDS: usize = 512;
const FULL_BYTES: usize = 256 << 10;
/// Limit: Time that a follower waits for a stream that neither gives records nor reaches its end, as on a hung mount.
/// The other streams then go on without it.
const MAX_STALL: Duration = Duration::from_secs(10);
/// A finite run waits for as long as it takes.
const NO_LIMIT: Duration = Duration::from_secs(u32::MAX as u64);
/// Within this time the other streams of one search are announced, and those with new lines have been polled.
pub const GATHER: Duration = Duration::from_millis(300);
/// For this long after a sink has blocked the driver, an `Idle` may be stale.
const STALE_IDLE_FOR: Duration = Duration::from_secs(2);

pub enum Merged {
    /// Records of this decoder.
    Records(usize, Batch),
    /// A stream has its first position, and no record yet.
    Started,
    /// Any other message of this stream, once the records before it have passed.
    Control(usize, Decoded),
}

#[derive(Default)]
pub struct Merge {
    is_live: bool,
    /// By the stream's index.
    heads: BTreeMap<usize, Head>,
    /// Heads that have a record, by its time.
    ready: BinaryHeap<Reverse<(Timestamp, Rank, usize)>>,
    /// Heads whose next record must be seen before any can be passed on, by the deadline of that wait.
    awaited: BTreeSet<(Instant, usize)>,
    /// Heads whose inbox is to be looked at.
    unchecked: VecDeque<usize>,
    /// Followed streams with a backlog. While there is none, live records need no order.
    behind: BTreeSet<usize>,
    paused_until: Option<Instant>,
    /// While the first backlog waits for a silent pipe: when to check again, and when to give up.
    awaits_pipe: Option<(Instant, Instant)>,
    idle_is_stale_until: Option<Instant>,
    has_started: bool,
}

impl Merge {
    pub fn new(is_live: bool) -> Self {
        Self { is_live, ..Self::default() }
    }

    pub fn add(&mut self, stream: usize, rank: Rank, kind: StreamKind) {
        if matches!(kind, StreamKind::Followed(_)) && !self.has_started {
            self.behind.insert(stream);
        }
        let is_latecomer = self.has_started || matches!(kind, StreamKind::Finite);
        self.heads.insert(stream, Head::new(rank, kind, is_latecomer));
        self.await_next(stream);
    }

    /// Gives other streams time to be announced. Live records still pass.
    pub fn pause(&mut self, span: Duration) {
        self.paused_until = Some(Instant::now() + span);
    }

    pub fn note_back_pressure(&mut self) {
        self.idle_is_stale_until = Some(Instant::now() + STALE_IDLE_FOR);
    }

    pub fn has_backlog(&self) -> bool {
        !self.behind.is_empty()
    }

    pub fn receive(&mut self, message: DecoderMessage) {
        self.unchecked.push_back(message.stream);
        self.head(message.stream).inbox.push_back(message);
    }

    /// When [`Self::stop_waiting`] is due.
    pub fn deadline(&self) -> Option<Instant> {
        let until = self.paused_until.or(self.awaits_pipe.map(|(ask_at, _)| ask_at));
        until.or(self.awaited.first().map(|&(until, _)| until)).filter(|_| self.is_live)
    }

    pub fn stop_waiting(&mut self, has_silent_pipe: bool) {
        let now = Instant::now();
        let give_up_at = self.awaits_pipe.map_or(now + MAX_STALL, |(_, give_up_at)| give_up_at);
        self.awaits_pipe =
            (has_silent_pipe && !self.has_started && now < give_up_at).then_some((now + GATHER, give_up_at));
        self.paused_until.take_if(|until| *until <= now);
        while let Some(&(_, stream)) = self.awaited.first().filter(|(until, _)| *until <= now) {
            self.await_for(stream, None);
            self.behind.remove(&stream);
            if self.head(stream).has_records() {
                self.head(stream).date(false);
                self.make_ready(stream);
            }
        }
    }

    /// `None` until a message comes or the deadline passes.
    pub fn next(&mut self, streams: &mut Streams) -> Option<Merged> {
        while let Some(stream) = self.unchecked.pop_front() {
            if let Some(merged) = self.check_inbox(stream, streams) {
                return Some(merged);
            }
        }
        if !self.awaited.is_empty() || self.paused_until.is_some() {
            return None;
        }
        let Reverse((earliest, _, first)) = self.ready.peek()?;
        if self.awaits_pipe.is_some() && Timestamp::now().since(*earliest) > MAX_LIVE_AGE {
            return None;
        }
        let (decoder, mut merged) = (streams[*first].decoder, Batch::default());
        while self.unchecked.is_empty() && merged.len() < FULL_RECORDS && merged.text_bytes() < FULL_BYTES {
            if self.ready.peek().is_none_or(|Reverse((.., stream))| streams[*stream].decoder != decoder) {
                break;
            }
            self.take_run(&mut merged, streams);
        }
        self.has_started = true;
        Some(Merged::Records(decoder, merged))
    }

    fn head(&mut self, stream: usize) -> &mut Head {
        self.heads.get_mut(&stream).expect("a stream says nothing after its end")
    }

    fn await_next(&mut self, stream: usize) {
        let limit = if self.is_live { MAX_STALL } else { NO_LIMIT };
        let is_pushed = matches!(self.head(stream).kind, StreamKind::Pushed);
        self.await_for(stream, (!is_pushed).then_some(limit));
    }

    fn await_for(&mut self, stream: usize, limit: Option<Duration>) {
        let until = limit.map(|limit| Instant::now() + limit);
        if let Some(earlier) = std::mem::replace(&mut self.head(stream).awaited_until, until) {
            self.awaited.remove(&(earlier, stream));
        }
        self.awaited.extend(until.map(|until| (until, stream)));
    }

    fn check_inbox(&mut self, stream: usize, streams: &mut Streams) -> Option<Merged> {
        let head = self.heads.get_mut(&stream)?;
        if head.has_records() {
            return if head.is_dated() { None } else { self.offer(stream, streams) };
        }
        let decoded = head.inbox.pop_front()?.decoded;
        self.unchecked.push_back(stream);
        match decoded {
            Decoded::Ended => self.end(stream),
            _ if head.is_cut_short => return None,
            Decoded::Records(batch, resume) => {
                let skipped = streams[stream].progress.skip(&batch);
                return self.load(stream, (batch, skipped, resume), streams);
            }
            Decoded::Pushed(batch) if matches!(head.kind, StreamKind::Finite) => {
                return self.load(stream, (batch, 0, None), streams);
            }
            Decoded::Idle | Decoded::Gone if self.is_live => self.note_idle(stream),
            _ => {}
        }
        Some(Merged::Control(stream, decoded))
    }

    fn note_idle(&mut self, stream: usize) {
        let now = Instant::now();
        let is_idle_stale = self.idle_is_stale_until.is_some_and(|until| now < until);
        let head = self.head(stream);
        (head.idle_since, head.is_latecomer) = (Some(now), false);
        if is_idle_stale && !matches!(head.kind, StreamKind::Pushed) {
            self.await_for(stream, Some(GATHER));
        } else {
            self.await_for(stream, None);
            self.behind.remove(&stream);
        }
    }

    fn end(&mut self, stream: usize) {
        self.await_for(stream, None);
        let is_stopped = self.heads.remove(&stream).is_some_and(|head| head.is_left_to_another_run());
        if !self.behind.remove(&stream) || !is_stopped {
            return;
        }
        // The others' records cannot be put in order without the rest of this one's. They wait for the next run too.
        let is_cut = |(stream, head): (&usize, &Head)| head.will_be_read_again().then_some(*stream);
        for stream in Vec::from_iter(self.heads.iter().filter_map(is_cut)) {
            let head = self.head(stream);
            head.load(Batch::default(), 0, None);
            head.is_cut_short = true;
            self.behind.remove(&stream);
            self.unchecked.push_back(stream);
        }
        self.ready.retain(|Reverse((.., stream))| !self.heads[stream].is_cut_short);
    }

    fn load(
        &mut self,
        stream: usize,
        (batch, skipped, resume): (Batch, usize, Option<ResumePoint>),
        streams: &mut Streams,
    ) -> Option<Merged> {
        let is_start = self.is_live && batch.is_empty() && !streams[stream].progress.has_position();
        streams.set_behind(stream, true);
        if skipped < batch.len() && self.is_live {
            self.note_age(stream, batch.record(skipped).timestamp());
        }
        self.head(stream).load(batch, skipped, resume);
        if self.head(stream).has_records() {
            return self.offer(stream, streams);
        }
        self.finish_batch(stream, streams);
        Some(if is_start {
            Merged::Started
        } else {
            Merged::Records(streams[stream].decoder, Batch::default())
        })
    }

    fn note_age(&mut self, stream: usize, time: Timestamp) {
        let is_old = Timestamp::now().since(time) > MAX_LIVE_AGE;
        let head = self.head(stream);
        let was_resting = head.idle_since.take().is_some_and(|since| since.elapsed() >= GATHER);
        if head.is_latecomer || !matches!(head.kind, StreamKind::Followed(_)) {
            return;
        }
        if !is_old && self.has_started {
            self.behind.remove(&stream);
            return;
        }
        // Old lines have come into one file, so the others may have some too, which no poll has found yet.
        if was_resting && self.behind.is_empty() {
            let is_idle = |(stream, head): (&usize, &Head)| {
                (head.idle_since.is_some() && !matches!(head.kind, StreamKind::Pushed)).then_some(*stream)
            };
            for other in Vec::from_iter(self.heads.iter().filter_map(is_idle)) {
                self.await_for(other, Some(GATHER));
            }
        }
        self.behind.insert(stream);
    }

    /// Puts a new batch in line, or returns it whole if it need not wait.
    fn offer(&mut self, stream: usize, streams: &mut Streams) -> Option<Merged> {
        let is_all_live = self.is_live && self.has_started && self.behind.is_empty();
        let head = self.head(stream);
        let is_pushed = matches!(head.kind, StreamKind::Pushed);
        head.date(!is_pushed);
        if !head.is_dated() {
            self.await_next(stream);
            return None;
        }
        if !(is_pushed || is_all_live && Timestamp::now().since(head.time(head.next)) <= MAX_LIVE_AGE) {
            self.make_ready(stream);
            return None;
        }
        let mut batch = std::mem::take(&mut head.batch);
        streams[stream].progress.pass(&batch, head.next, batch.len());
        batch.remove_first(head.next);
        self.finish_batch(stream, streams);
        Some(Merged::Records(streams[stream].decoder, batch))
    }

    fn make_ready(&mut self, stream: usize) {
        self.await_for(stream, None);
        let head = &self.heads[&stream];
        self.ready.push(Reverse((head.time(head.next), Rank::clone(&head.rank), stream)));
    }

    /// Moves records from the earliest head for as long as no other has an earlier one.
    fn take_run(&mut self, merged: &mut Batch, streams: &mut Streams) {
        let Some(Reverse((_, rank, stream))) = self.ready.pop() else { return };
        let head = self.heads.get_mut(&stream).expect("a stream's records pass before its end");
        let (start, length) = (head.next, head.batch.len());
        let end = match self.ready.peek() {
            Some(Reverse((time, rival, other))) => {
                let is_later = |at: &usize| (head.time(*at), &rank, stream) > (*time, rival, *other);
                (start + 1..length).find(is_later).unwrap_or(length)
            }
            None => length,
        };
        streams[stream].progress.pass(&head.batch, start, end);
        if merged.is_empty() && end - start == length {
            *merged = std::mem::take(&mut head.batch);
        } else {
            merged.copy_from(&head.batch, start..end);
        }
        head.next = end;
        if end < length {
            self.ready.push(Reverse((head.time(end), rank, stream)));
        } else {
            self.finish_batch(stream, streams);
        }
    }

    fn finish_batch(&mut self, stream: usize, streams: &mut Streams) {
        let head = self.head(stream);
        if let Some(point) = head.resume.take() {
            streams[stream].progress.reach(point);
        }
        head.load(Batch::default(), 0, None);
        self.await_next(stream);
        self.unchecked.push_back(stream);
    }
}
