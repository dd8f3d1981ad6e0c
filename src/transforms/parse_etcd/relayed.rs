//! Decodes a feed of messages, which holds many streams. Such feeds run side by side, each on one core.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use serde_json::Value;
use tokio::time::Instant;

use crate::etcd::relayed::{Entries, Known, Switchboard};
use crate::pipeline::{CommitToken, Decoded, Feed, KeyedState, Lane, ResumePoint, SourceEvent};
use crate::record::{Batch, Body, Message};
use crate::state::formats::PUSHED_STREAMS;

/// How often idle streams are forgotten, and what is known of the others is offered to the checkpoint.
const UPKEEP_EVERY: Duration = Duration::from_secs(5);
/// Senders whose messages share a batch.
const MAX_COMMITS: usize = 256;

pub struct Relayed {
    board: Switchboard,
    lane: Lane,
    /// Whether its state is saved by routing key. See [`Feed::shard`].
    is_shard: bool,
    commits: Vec<CommitToken>,
    started: Instant,
    next_upkeep: Instant,
}

impl Relayed {
    pub fn new(mut board: Switchboard, mut lane: Lane, is_shard: bool) -> Self {
        let load = |saved: &Value| PUSHED_STREAMS.load_or_report::<Known>(saved).unwrap_or_default();
        match lane.restored.take() {
            Some(Value::Object(by_routing_key)) if is_shard => {
                by_routing_key.iter().for_each(|(key, saved)| board.learn(load(saved).with_routing_key(key)));
            }
            Some(saved) => board.learn(load(&saved)),
            None => {}
        }
        Self {
            board,
            lane,
            is_shard,
            commits: Vec::new(),
            started: Instant::now(),
            next_upkeep: Instant::now(),
        }
    }

    /// `None` once the run is over.
    pub async fn run(mut self, feed: &mut Feed) -> Option<()> {
        loop {
            // Whatever is there already shares a batch, and nothing waits for more.
            let input = match feed.inputs.next().now_or_never() {
                Some(input) => input,
                None => {
                    self.pass_on().await?;
                    feed.inputs.next().await
                }
            };
            match input {
                Some(SourceEvent::Message(message)) => self.read(&message).await?,
                Some(SourceEvent::Commit(commit)) => {
                    self.board.end_open_records();
                    let is_urgent = commit.wants_state || self.commits.len() >= MAX_COMMITS;
                    self.commits.push(commit);
                    if is_urgent {
                        self.pass_on().await?;
                    }
                }
                Some(SourceEvent::Assigned(share)) => {
                    self.pass_on().await?;
                    self.board.learn(PUSHED_STREAMS.load_or_report(&share.decoder).unwrap_or_default());
                    self.send(Decoded::Assigned(share)).await?;
                }
                Some(SourceEvent::End) => {
                    self.upkeep().await?;
                    self.send(Decoded::Revoked(self.board.known().cluster_names())).await?;
                    return self.send(Decoded::Gone).await;
                }
                Some(_) => {}
                None => return self.upkeep().await,
            }
        }
    }

    async fn read(&mut self, message: &Message) -> Option<()> {
        self.lane.reading.bytes_read.fetch_add(message.body.bytes() as u64, Ordering::Relaxed);
        self.board.start_message(message);
        let entries: Box<dyn Iterator<Item = &[u8]> + Send> = match &message.body {
            Body::Text(text) => Box::new(Entries::of(text)),
            Body::Entries(entries) => Box::new(entries.iter().map(|entry| &entry.line[..])),
        };
        for entry in entries {
            self.board.push(message, entry);
            if self.board.is_crowded() {
                self.upkeep().await?;
            } else if self.board.is_full() {
                self.pass_on().await?;
            }
        }
        Some(())
    }

    async fn pass_on(&mut self) -> Option<()> {
        // A sender that waits has ended every open record, so upkeep cuts none short.
        let is_due =
            !self.commits.is_empty() && Instant::now() >= self.next_upkeep && self.board.is_between_records();
        if is_due { self.upkeep().await } else { self.send_gathered().await }
    }

    async fn send_gathered(&mut self) -> Option<()> {
        for batch in self.board.take().into_iter().filter(|batch| !batch.is_empty()) {
            self.send(Decoded::Pushed(batch)).await?;
        }
        if !self.commits.is_empty() {
            let known = self.commits.iter().any(|commit| commit.wants_state).then(|| self.board.known());
            let share = known.map(|known| {
                (known.cluster_names(), KeyedState::of_decoder(PUSHED_STREAMS.save_compact(&known)))
            });
            let commits = std::mem::take(&mut self.commits);
            self.send(Decoded::Commits(commits, share)).await?;
        }
        Some(())
    }

    async fn upkeep(&mut self) -> Option<()> {
        self.board.end_open_records();
        self.send_gathered().await?;
        self.board.forget_idle(self.started.elapsed().as_secs());
        self.next_upkeep = Instant::now() + UPKEEP_EVERY;
        let (known, is_shard) = (self.board.known(), self.is_shard);
        let save = move || match is_shard {
            true => (known.by_routing_key().iter())
                .map(|(key, streams)| (&**key, PUSHED_STREAMS.save_compact(streams)))
                .collect(),
            false => PUSHED_STREAMS.save_compact(&known),
        };
        let point = ResumePoint { position: Value::Null, context: Box::new(save) };
        self.send(Decoded::Records(Batch::default(), Some(point))).await
    }

    async fn send(&self, decoded: Decoded) -> Option<()> {
        self.lane.send(decoded).await.then_some(())
    }
}
