//! The repeats of a line, as one `summary` record.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{ENTRY_BYTES, Moment, Now, similarity, weight};
use crate::record::{Batch, Condensed, Level, RecordId, RecordType, Timestamp};

/// A line that has been sent on, and its repeats so far.
pub struct Run {
    pub similarity: u64,
    pub first_line: RecordId,
    pub since: Moment,
    /// With the repeat that the summary is made from: the one that took longest, else the first.
    pub repeats: Option<Box<(Tally, Batch)>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Tally {
    count: u64,
    first: Timestamp,
    last: Timestamp,
}

/// One stream's runs, oldest first.
#[derive(Default)]
pub struct Repeats {
    runs: VecDeque<Run>,
    /// For each similarity hash, the sequence number of its run. Its index in `runs` is that less `ended`.
    numbers: HashMap<u64, usize>,
    ended: usize,
    bytes: usize,
}

impl Run {
    fn bytes(&self) -> usize {
        ENTRY_BYTES + self.repeats.as_ref().map_or(0, |repeats| weight(repeats.1.record(0)))
    }

    /// A line that is still repeating is not sent again: it gets one summary for each window.
    fn next_window(&self, now: Now, window: Duration) -> Option<Moment> {
        let last = self.repeats.as_ref()?.0.last;
        match now {
            Now::Line(moment) => (now.since(Moment { logged: last, ..moment }) <= window).then_some(moment),
            Now::Timer(seen) => Some(Moment { logged: last.max(self.since.logged.plus(window)), seen }),
            Now::End => None,
        }
    }

    fn summarise(&self, out: &mut Batch) {
        let Some((tally, example)) = self.repeats.as_deref() else { return };
        out.push_rewritten(&[example.record(0)], |_, escaped, text| text.push_str(escaped));
        let fields = out.fields_mut(out.len() - 1);
        (fields.record_type, fields.timestamp, fields.log_line) = (RecordType::Summary, tally.last, 0);
        fields.record_id = fields.record_id.mixed_with(tally.count, tally.last.micros() as u64);
        fields.condensed = Some(Box::new(Condensed {
            line_count: tally.count,
            repeat_of: Some(self.first_line),
            first_timestamp: Some(tally.first),
        }));
    }
}

impl Repeats {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn iter(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter()
    }

    pub fn hold(&mut self, run: Run) {
        self.bytes += run.bytes();
        self.numbers.insert(run.similarity, self.ended + self.runs.len());
        self.runs.push_back(run);
    }

    /// Counts the line if it is a repeat. Returns false if the caller should pass it on unchanged.
    pub fn take(&mut self, input: &Batch, index: usize, now: Moment) -> bool {
        let line = input.record(index);
        if line.level() >= Level::Panic {
            return false;
        }
        let similarity = similarity::of(line);
        let Some(run) = self.numbers.get(&similarity).map(|number| &mut self.runs[number - self.ended])
        else {
            self.hold(Run { similarity, first_line: line.fields.record_id, since: now, repeats: None });
            return false;
        };
        // Whoever follows an incident's evidence must find the line.
        if line.fields.is_cited {
            return false;
        }
        let (before, time) = (run.bytes(), now.logged);
        let empty_tally = || Box::new((Tally { count: 0, first: time, last: time }, Batch::default()));
        let (tally, example) = &mut **run.repeats.get_or_insert_with(empty_tally);
        *tally = Tally { count: tally.count + 1, first: tally.first.min(time), last: tally.last.max(time) };
        if example.is_empty() || line.fields.duration > example.record(0).fields.duration {
            *example = Batch::with_capacity(1, 0);
            example.copy_from(input, index..index + 1);
        }
        self.bytes = self.bytes + run.bytes() - before;
        true
    }

    pub fn release(&mut self, now: Now, window: Duration, out: &mut Batch) {
        while let Some(run) = self.runs.pop_front_if(|run| now.since(run.since) > window) {
            self.numbers.remove(&run.similarity);
            (self.ended, self.bytes) = (self.ended + 1, self.bytes - run.bytes());
            run.summarise(out);
            if let Some(since) = run.next_window(now, window) {
                self.hold(Run { since, repeats: None, ..run });
            }
        }
    }
}
