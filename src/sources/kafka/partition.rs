//! One assigned partition. An offset goes from read to delivered, to saved with its state, to committed.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use bytes::Bytes;
use futures_util::FutureExt;
use rdkafka::producer::DeliveryFuture;
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::oneshot::{self, error::TryRecvError};
use xxhash_rust::xxh3::xxh3_64;

use super::feed::Queue;
use super::listener::Listener;
use super::metadata::MetadataCache;
use super::states::{self, CommittedOffset, StateLocation, StateTopic};
use crate::pipeline::{CommitToken, KeyedState, SourceEvent};
use crate::record::{Body, Loss, Message};
use crate::wording::counted;

/// Counted from the first message that no commit covers, so that a burst after silence stays whole.
const COMMIT_AFTER: Duration = Duration::from_secs(1);
/// Incidents also close while no message comes.
const IDLE_COMMIT_AFTER: Duration = Duration::from_secs(30);
const MAX_COMMITS: usize = 3;
/// Limit: Time for which Kafka commits are held back while `state_topic` cannot be written. Offsets are then
/// committed without a state.
const STATE_RETRY_FOR: Duration = Duration::from_secs(60);

pub fn name_of(topic: &str, number: i32) -> String {
    format!("{topic}/{number}")
}

/// A state on its way to the state topic.
struct PendingWrite {
    offset: i64,
    hash: u64,
    report: DeliveryFuture,
}

pub struct Partition {
    pub topic: String,
    pub number: i32,
    name: String,
    /// Where its messages' positions start.
    first_position: u64,
    queue: Queue,
    metadata: MetadataCache,
    /// The offset of the next message. Unknown until the first message if the group had no offset.
    offset: Option<i64>,
    /// The first offset that the brokers had when they were last asked.
    pub log_start: i64,
    /// When a commit first became necessary.
    moved_at: Option<Instant>,
    asked_at: Instant,
    commits: VecDeque<(i64, oneshot::Receiver<KeyedState>)>,
    writing: Option<PendingWrite>,
    /// The hash of the last state that was written, so that an unchanged state is not written again.
    written_hash: Option<u64>,
    failing_since: Option<Instant>,
    /// The latest offset that is safe to commit.
    pub commit_point: Option<CommittedOffset>,
    pub is_committed: bool,
    /// Set once the pipeline has dropped the feed or a commit. No later offset is safe then.
    is_broken: bool,
}

impl Partition {
    pub fn new(topic: String, number: i32, queue: Queue, commit_point: Option<CommittedOffset>) -> Self {
        let name = name_of(&topic, number);
        Self {
            first_position: xxh3_64(name.as_bytes()),
            topic,
            number,
            name,
            queue,
            metadata: MetadataCache::default(),
            offset: commit_point.map(|commit_point| commit_point.offset),
            log_start: 0,
            moved_at: None,
            asked_at: Instant::now(),
            commits: VecDeque::new(),
            writing: None,
            written_hash: None,
            failing_since: None,
            commit_point,
            is_committed: false,
            is_broken: false,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_broken(&self) -> bool {
        self.is_broken
    }

    /// Whether offsets lie between the last message and this one.
    pub fn would_skip_to(&self, offset: i64) -> bool {
        self.offset.is_some_and(|next| next < offset)
    }

    /// Passes offsets that bring no message. Those before the start of the log are a loss.
    pub fn skip_to(&mut self, offset: i64, listener: &Listener) {
        let Some(next) = self.offset.filter(|&next| next < offset) else { return };
        let kept = self.log_start.min(offset);
        if next < kept {
            let count = (kept - next) as u64;
            let message = format!(
                "Kafka removed {} of {} before they were read: offsets {next} to {}",
                counted(count, "message"),
                self.name,
                kept - 1
            );
            listener.report_loss(&message);
            let loss = Loss { message, records: Some(count), seed: self.first_position, ..Loss::default() };
            self.is_broken |= !self.queue.push(SourceEvent::Gap(loss, None));
        }
        self.offset = Some(offset);
        self.want_commit();
    }

    pub fn take(&mut self, message: &impl rdkafka::Message, listener: &Listener) {
        self.skip_to(message.offset(), listener);
        if let Some(body) = message.payload() {
            self.is_broken |= !self.queue.push(SourceEvent::Message(Message {
                body: Body::Text(Bytes::copy_from_slice(body)),
                metadata: self.metadata.of(message),
                position: self.first_position.wrapping_add_signed(message.offset()).max(1),
            }));
        }
        self.offset = Some(message.offset() + 1);
        self.want_commit();
    }

    pub fn want_commit(&mut self) {
        self.moved_at.get_or_insert_with(Instant::now);
    }

    pub fn is_commit_due(&self) -> bool {
        let is_time = self.moved_at.is_some_and(|moved_at| moved_at.elapsed() >= COMMIT_AFTER)
            || self.moved_at.is_none() && self.asked_at.elapsed() >= IDLE_COMMIT_AFTER;
        is_time && self.commits.len() < MAX_COMMITS
    }

    pub fn ask_for_commit(&mut self, wants_state: bool) {
        (self.moved_at, self.asked_at) = (None, Instant::now());
        if let Some(offset) = self.offset.filter(|_| !self.is_broken) {
            let (commit, answer) = CommitToken::new(wants_state);
            self.queue.push(SourceEvent::Commit(commit));
            self.commits.push_back((offset, answer));
        }
    }

    /// Whether no acknowledgement or state write is pending.
    pub fn is_settled(&self) -> bool {
        self.commits.is_empty() && self.writing.is_none()
    }

    /// Moves the commit point as far as the answers so far allow. It does not wait.
    pub fn advance(&mut self, states: Option<&StateTopic>, listener: &Listener) {
        if let Some(writing) = &mut self.writing {
            let Some(report) = (&mut writing.report).now_or_never() else { return };
            let (offset, hash) = (writing.offset, writing.hash);
            self.writing = None;
            match report {
                Ok(Ok(stored)) => {
                    (self.written_hash, self.failing_since) = (Some(hash), None);
                    self.set_commit_point(
                        offset,
                        Some(StateLocation { partition: stored.partition, offset: stored.offset }),
                    );
                }
                Ok(Err((error, _))) => self.do_without_state(offset, &error.into(), listener),
                Err(_) => self.do_without_state(offset, &anyhow!("the write was cancelled"), listener),
            }
        }
        let Some((offset, share)) = self.latest_answer() else { return };
        let Some(states) = states else { return self.set_commit_point(offset, None) };
        if let Err(error) = self.save(offset, &share, states) {
            self.do_without_state(offset, &error, listener);
        }
    }

    fn latest_answer(&mut self) -> Option<(i64, KeyedState)> {
        let mut latest = None;
        while let Some((offset, answer)) = self.commits.front_mut() {
            match answer.try_recv() {
                Ok(share) => latest = Some((*offset, share)),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Closed) => {
                    self.is_broken = true;
                    self.commits.clear();
                }
            }
            self.commits.pop_front();
        }
        latest
    }

    fn save(&mut self, offset: i64, share: &KeyedState, states: &StateTopic) -> anyhow::Result<()> {
        let packed = states::pack(offset, share)?;
        let hash = xxh3_64(&packed);
        if self.written_hash == Some(hash) {
            // The same commit point is committed again, as the last try may have failed.
            self.is_committed = false;
        } else {
            self.writing = Some(PendingWrite { offset, hash, report: states.write(&self.name, &packed)? });
        }
        Ok(())
    }

    /// Handles a state that could not be saved. The last commit point is kept for a while, as reading messages again
    /// is better than losing the state.
    fn do_without_state(&mut self, offset: i64, error: &anyhow::Error, listener: &Listener) {
        listener.warn(
            "state",
            format_args!(
                "the state of {} cannot be saved in `state_topic`: {error}; no record is lost, but while this \
                 lasts, identities and open incidents may not survive a rebalance or a restart",
                self.name
            ),
        );
        self.written_hash = None;
        let has_state = self.commit_point.is_some_and(|commit_point| commit_point.state.is_some());
        if has_state && self.failing_since.get_or_insert_with(Instant::now).elapsed() < STATE_RETRY_FOR {
            self.want_commit();
        } else {
            self.set_commit_point(offset, None);
        }
    }

    fn set_commit_point(&mut self, offset: i64, state: Option<StateLocation>) {
        (self.commit_point, self.is_committed) = (Some(CommittedOffset { offset, state }), false);
    }

    /// Adds its commit point, if it has one, to a commit.
    pub fn list_in(&self, commit: &mut TopicPartitionList) {
        if let Some(commit_point) = self.commit_point {
            let mut entry = commit.add_partition(&self.topic, self.number);
            // Only a negative offset is refused, and an entry without one is left out of the commit.
            let _ = entry.set_offset(Offset::Offset(commit_point.offset));
            entry.set_metadata(commit_point.metadata());
        }
    }
}
