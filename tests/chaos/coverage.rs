//! Which paths a trial has taken, by the binary's own messages.

use crate::binary::Outcome;

#[derive(Debug, Default)]
pub struct Coverage {
    pub rotations: u64,
    stops_that_drained: u64,
    stops_that_left_a_buffer: u64,
    reloads: u64,
    pub reloads_in_an_outage: u64,
    buffers_taken_over: u64,
    runs_with_a_full_buffer: u64,
    /// Only a run that is stopped tells this.
    records_recovered: u64,
    pub dead_letters: u64,
    pub repeated_requests: u64,
}

pub const BUFFER_IS_FULL: &str = "the buffer is full";

pub fn reloads(stderr: &str) -> u64 {
    stderr.matches("reloaded pipeline.yaml").count() as u64
}

pub fn has_drained(outcome: &Outcome) -> bool {
    outcome.status == Some(0) && !outcome.stderr.contains("left in the buffer")
}

impl Coverage {
    pub fn note(&mut self, outcome: &Outcome) {
        let stderr = &outcome.stderr;
        self.stops_that_drained += u64::from(has_drained(outcome));
        self.stops_that_left_a_buffer += u64::from(stderr.contains("left in the buffer"));
        self.reloads += reloads(stderr);
        self.buffers_taken_over += u64::from(stderr.contains("takes over the buffer"));
        self.runs_with_a_full_buffer += u64::from(stderr.contains(BUFFER_IS_FULL));
        if let Some((before, _)) = stderr.rsplit_once(" recovered from the buffer") {
            self.records_recovered += before.rsplit([' ', '(']).next().unwrap().parse::<u64>().unwrap();
        }
    }

    pub fn must_be_whole(&self) {
        let counts = [
            self.rotations,
            self.stops_that_drained,
            self.stops_that_left_a_buffer,
            self.reloads_in_an_outage,
            self.buffers_taken_over,
            self.runs_with_a_full_buffer,
            self.records_recovered,
        ];
        assert!(!counts.contains(&0), "a path was not taken, which needs 12 kills or more: {self:?}");
    }
}
