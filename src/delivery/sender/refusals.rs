//! Tells a refused record from a refused sender.
//!
//! A plain 400 does not say whether the record is bad or the path is, and the two need opposite answers: a
//! dead letter, or holding everything. So a refusal is believed once the destination has refused the record
//! both before and after it stored another of the same key. To find such a record, the later ones are sent one by one.
//!
//! If it stores none of them, a request without records decides. Refused in the same words, it shows that the
//! sender is at fault. Otherwise a few records are rejected without proof, as the log may have no more to try.

use super::request::RecordRef;
use crate::delivery::{Failure, Outcome};

/// Limit: Later records that are tried in order after a destination refuses a record alone. Beyond them the distance
/// doubles, so one record may arrive out of order.
const SAMPLES_IN_ORDER: usize = 64;
/// Limit: Refused records that a sink rejects without proof that the destination stores any others. More are held, as
/// for a wrong setup, until the next delivery.
const MAX_UNPROVEN: usize = 64;

/// The state of a key whose first record has been refused alone, without proof.
///
/// A round sends that record again, then the samples, then the empty request, and ends in a wait.
pub struct UnprovenRefusal {
    record: RecordRef,
    pub failure: Failure,
    /// How far past the first record the samples have come, in all rounds.
    sampled: usize,
    step: Step,
    empty_request: EmptyRequest,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    ResendFirst,
    FirstSample,
    FurtherSamples,
}

/// What the empty request of this round has shown.
#[derive(Clone, Copy, PartialEq)]
enum EmptyRequest {
    NotSent,
    RefusedAlike,
    AnsweredOtherwise,
}

pub struct QueueState {
    /// The key's first record, and the number of all.
    pub first: Option<RecordRef>,
    pub queued: usize,
    pub unproven_rejections: usize,
    /// Whether the run will wait for someone to fix the setup.
    pub can_hold: bool,
}

pub enum Next {
    ResendFirst,
    /// The record at this position in the key's queue.
    Sample(usize),
    SendEmpty,
    RejectFirst,
    Hold,
}

impl UnprovenRefusal {
    pub fn new(record: RecordRef, failure: Failure) -> Self {
        Self { record, failure, sampled: 0, step: Step::FurtherSamples, empty_request: EmptyRequest::NotSent }
    }

    /// Notes that the first record is refused again, or that the one after a rejected record is.
    pub fn note_refusal(&mut self, record: RecordRef, failure: Failure) {
        self.step = if record == self.record { Step::FirstSample } else { Step::FurtherSamples };
        self.record = record;
        self.failure = failure;
    }

    /// The sample failed for an unrelated reason. It is tried again, so that no later record overtakes it.
    pub fn note_unanswered_sample(&mut self) {
        self.sampled = self.sampled.saturating_sub(1);
        self.step = Step::ResendFirst;
    }

    pub fn note_empty_request(&mut self, outcome: Option<&Outcome>) {
        self.empty_request = match outcome {
            Some(Outcome::Failed(failure)) if is_alike(&failure.cause, &self.failure.cause) => {
                EmptyRequest::RefusedAlike
            }
            _ => EmptyRequest::AnsweredOtherwise,
        };
    }

    pub fn next(&mut self, queue_state: &QueueState) -> Next {
        // An earlier request that was still in flight may have come back to the front.
        if self.step == Step::ResendFirst || queue_state.first != Some(self.record) {
            return Next::ResendFirst;
        }
        if let Some(position) = self.next_sample(queue_state.queued) {
            return Next::Sample(position);
        }
        let is_few = queue_state.unproven_rejections + queue_state.queued <= MAX_UNPROVEN;
        if is_few && queue_state.can_hold && self.empty_request == EmptyRequest::NotSent {
            return Next::SendEmpty;
        }
        self.step = Step::ResendFirst;
        if is_few && self.empty_request != EmptyRequest::RefusedAlike {
            self.sampled = self.sampled.saturating_sub(1);
            return Next::RejectFirst;
        }
        self.empty_request = EmptyRequest::NotSent;
        Next::Hold
    }

    fn next_sample(&mut self, queued: usize) -> Option<usize> {
        let is_first_of_round = std::mem::replace(&mut self.step, Step::FurtherSamples) == Step::FirstSample;
        if self.sampled + 1 < queued {
            let is_in_order = self.sampled < SAMPLES_IN_ORDER;
            self.sampled = if is_in_order { self.sampled + 1 } else { (self.sampled * 2).min(queued - 1) };
            return Some(self.sampled);
        }
        // The setup may have been fixed since they were all tried, while the first record is a bad one.
        (is_first_of_round && queued > 1).then(|| fastrand::usize(1..queued))
    }
}

/// Whether two answers differ at most in words with a digit, such as a request's id, other than the first: the status.
fn is_alike(one: &str, other: &str) -> bool {
    fn fixed_words(text: &str) -> (Option<&str>, Vec<&str>) {
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '-');
        let (varying, fixed): (Vec<_>, Vec<_>) =
            words.partition(|word| word.contains(|c: char| c.is_ascii_digit()));
        (varying.first().copied(), fixed)
    }
    fixed_words(one) == fixed_words(other)
}
