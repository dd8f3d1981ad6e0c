//! Tells a refused record from a refused sender.
//!
//! A plain 400 does not say whether the record is bad or the path is, and the two need opposite answers: a
//! dead letter, or holding everything. So a refusal is believed once the destination has refused the record
//! both before and after it stored another. To find such a record, the later ones are sent one by one.
//!
//! If it stores none of them, a request without records decides. Refused in the same words, it shows that the
//! sender is at fault. Otherwise a few records are rejected without proof, as the log may have no more to try.

use crate::delivery::Failure;

/// How many later records are tried in order. Beyond those, the distance doubles.
const SAMPLES_IN_ORDER: usize = 64;
/// How many records may be rejected without proof, until the destination stores one again.
pub const MAX_UNPROVEN: usize = 64;

/// The state of a key whose first record has been refused alone, without proof.
pub struct Doubt {
    pub failure: Failure,
    /// How far past the first record the samples have come.
    sampled: usize,
    step: Step,
    /// What the empty request has shown since the last wait.
    is_sender_refused: Option<bool>,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    ResendFirst,
    FirstSample,
    FurtherSamples,
}

pub enum Next {
    ResendFirst,
    /// The record at this position in the key's queue.
    Sample(usize),
    SendEmpty,
    RejectFirst,
    Hold,
}

impl Doubt {
    /// With `can_hold` false, a few records are rejected without the empty request.
    pub fn new(failure: Failure, can_hold: bool) -> Self {
        Self {
            failure,
            sampled: 0,
            step: Step::FurtherSamples,
            is_sender_refused: (!can_hold).then_some(false),
        }
    }

    /// Notes that the first record is refused again, or that its successor is.
    pub fn refused_first(&mut self, failure: Failure) {
        self.failure = failure;
        self.step = if self.is_sender_refused.is_some() { Step::FurtherSamples } else { Step::FirstSample };
    }

    pub fn note_empty_request(&mut self, failure: Option<&Failure>) {
        self.is_sender_refused = Some(failure.is_some_and(|failure| failure.cause == self.failure.cause));
    }

    /// What to do now with a key that has `queued` records, when `unproven` have been rejected without proof.
    pub fn next(&mut self, queued: usize, unproven: usize) -> Next {
        if self.step == Step::ResendFirst {
            return Next::ResendFirst;
        }
        let is_first_sample = std::mem::replace(&mut self.step, Step::FurtherSamples) == Step::FirstSample;
        if self.sampled + 1 < queued {
            self.sampled = if self.sampled < SAMPLES_IN_ORDER {
                self.sampled + 1
            } else {
                (self.sampled * 2).min(queued - 1)
            };
            return Next::Sample(self.sampled);
        }
        // The setup may have been fixed since they were all tried, while the first record is a bad one.
        if is_first_sample && queued > 1 {
            return Next::Sample(fastrand::usize(1..queued));
        }
        let is_few = unproven + queued <= MAX_UNPROVEN;
        match self.is_sender_refused {
            None if is_few => Next::SendEmpty,
            Some(false) if is_few => {
                self.sampled = self.sampled.saturating_sub(1);
                self.step = Step::ResendFirst;
                Next::RejectFirst
            }
            _ => {
                self.is_sender_refused = None;
                self.step = Step::ResendFirst;
                Next::Hold
            }
        }
    }
}
