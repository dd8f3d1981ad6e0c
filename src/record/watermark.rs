//! How far a live run has read.

use super::Timestamp;

/// The wall clock, and how near to it the input has been read.
#[derive(Clone, Copy)]
pub struct Watermark {
    pub now: Timestamp,
    pub reached: Reached,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reached {
    /// All that was written until now has been read.
    Present,
    /// Old lines are still to come.
    Backlog,
    /// Nothing is known to be missing, as when others send the logs.
    Unknown,
}
