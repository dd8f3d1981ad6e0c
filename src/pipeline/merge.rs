//! Merges finite streams by time. Each keeps its own order, and ties go to the stream listed first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tokio::sync::mpsc;

use super::streams::Streams;
use super::{Decoded, ResumePoint};
use crate::record::{Batch, Clock, Timestamp};

/// The size at which a batch of interleaved records is passed on.
const FULL_RECORDS: usize = 512;
const FULL_BYTES: usize = 256 << 10;

struct Head {
    stream: usize,
    receiver: mpsc::Receiver<(usize, Decoded)>,
    batch: Batch,
    next: usize,
    resume: Option<ResumePoint>,
}

impl Head {
    /// A line with no time of any kind, such as a title, must not hold its stream back until now.
    fn time(&self, index: usize) -> Timestamp {
        let fields = self.batch.record(index).fields;
        if fields.clock == Clock::Reading { Timestamp::default() } else { fields.timestamp }
    }
}

#[derive(Default)]
pub struct Merge {
    heads: Vec<Head>,
    /// Heads that have a record, by its time.
    ready: BinaryHeap<Reverse<(Timestamp, usize)>>,
    /// Heads whose next record must be seen before any can be passed on.
    empty: Vec<usize>,
}

impl Merge {
    pub fn add(&mut self, stream: usize, receiver: mpsc::Receiver<(usize, Decoded)>) {
        self.empty.push(self.heads.len());
        self.heads.push(Head { stream, receiver, batch: Batch::default(), next: 0, resume: None });
    }

    /// The next records, all of one decoder, which is returned with them. Cancelling loses nothing.
    pub async fn next(&mut self, streams: &mut Streams) -> Option<(usize, Batch)> {
        while let Some(&index) = self.empty.last() {
            let head = &mut self.heads[index];
            match head.receiver.recv().await {
                Some((_, Decoded::Records(batch, resume))) => {
                    let progress = &mut streams[head.stream].progress;
                    (head.next, head.batch, head.resume) = (progress.skip(&batch), batch, resume);
                    self.empty.pop();
                    self.requeue(index, streams);
                }
                Some((_, Decoded::Pushed(batch))) => {
                    (head.next, head.batch) = (0, batch);
                    self.empty.pop();
                    self.requeue(index, streams);
                }
                Some((_, Decoded::Gone)) => streams[head.stream].is_gone = true,
                Some(_) => {}
                None => drop(self.empty.pop()),
            }
        }
        let decoder = streams[self.heads[self.ready.peek()?.0.1].stream].decoder;
        let mut merged = Batch::default();
        while self.empty.is_empty() && merged.len() < FULL_RECORDS && merged.text_bytes() < FULL_BYTES {
            let Some(&Reverse((_, index))) = self.ready.peek() else { break };
            if streams[self.heads[index].stream].decoder != decoder {
                break;
            }
            self.ready.pop();
            self.take_run(index, &mut merged, streams);
            self.requeue(index, streams);
        }
        Some((decoder, merged))
    }

    /// Moves records from one head for as long as no other has an earlier one.
    fn take_run(&mut self, index: usize, merged: &mut Batch, streams: &mut Streams) {
        let head = &mut self.heads[index];
        let (start, length) = (head.next, head.batch.len());
        let end = match self.ready.peek() {
            Some(&Reverse(rival)) => {
                (start + 1..length).find(|&at| (head.time(at), index) > rival).unwrap_or(length)
            }
            None => length,
        };
        streams[head.stream].progress.pass(&head.batch, start, end);
        if merged.is_empty() && end - start == length {
            *merged = std::mem::take(&mut head.batch);
        } else {
            merged.copy_from(&head.batch, start..end);
        }
        head.next = end;
    }

    fn requeue(&mut self, index: usize, streams: &mut Streams) {
        let head = &mut self.heads[index];
        if head.next < head.batch.len() {
            return self.ready.push(Reverse((head.time(head.next), index)));
        }
        head.batch = Batch::default();
        if let Some(point) = head.resume.take() {
            streams[head.stream].progress.reach(point);
        }
        self.empty.push(index);
    }
}
