//! Decodes a feed of messages, which holds many streams. Such feeds run side by side, each on one core.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use serde_json::Value;
use tokio::time::Instant;

use crate::etcd::relayed::{Entries, Known, Switchboard};
use crate::pipeline::{Decoded, Feed, Input, Lane, Receipt, ResumePoint, Share};
use crate::record::{Batch, Message};
use crate::state::formats::PUSHED_STREAMS;

/// How often idle streams are forgotten, and what is known of the others is offered to the checkpoint.
const UPKEEP_EVERY: Duration = Duration::from_secs(5);
/// Senders whose messages share a batch.
const MAX_RECEIPTS: usize = 256;

pub struct Relayed {
    board: Switchboard,
    lane: Lane,
    /// Whether its state is saved by routing key. See [`Feed::shard`].
    is_shard: bool,
    receipts: Vec<Receipt>,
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
            receipts: Vec::new(),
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
                Some(Input::Message(message)) => self.read(&message).await?,
                Some(Input::Receipt(receipt)) => {
                    self.board.end_open_records();
                    let is_urgent = receipt.wants_state || self.receipts.len() >= MAX_RECEIPTS;
                    self.receipts.push(receipt);
                    if is_urgent {
                        self.pass_on().await?;
                    }
                }
                Some(Input::Inherited(share)) => {
                    self.pass_on().await?;
                    self.board.learn(PUSHED_STREAMS.load_or_report(&share.decoder).unwrap_or_default());
                    self.send(Decoded::Inherited(share)).await?;
                }
                Some(Input::Gone) => {
                    self.upkeep().await?;
                    self.send(Decoded::Surrendered(self.board.known().cluster_names())).await?;
                    return self.send(Decoded::Gone).await;
                }
                Some(_) => {}
                None => return self.upkeep().await,
            }
        }
    }

    async fn read(&mut self, message: &Message) -> Option<()> {
        self.lane.reading.bytes_read.fetch_add(message.body.len() as u64, Ordering::Relaxed);
        self.board.start_message(message);
        for entry in Entries::of(&message.body) {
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
        let is_due = !self.receipts.is_empty()
            && Instant::now() >= self.next_upkeep
            && self.board.is_between_records();
        if is_due { self.upkeep().await } else { self.send_gathered().await }
    }

    async fn send_gathered(&mut self) -> Option<()> {
        for batch in self.board.take().into_iter().filter(|batch| !batch.is_empty()) {
            self.send(Decoded::Relayed(batch)).await?;
        }
        if !self.receipts.is_empty() {
            let known = self.receipts.iter().any(|receipt| receipt.wants_state).then(|| self.board.known());
            let share = known
                .map(|known| (known.cluster_names(), Share::of_decoder(PUSHED_STREAMS.save_compact(&known))));
            let receipts = std::mem::take(&mut self.receipts);
            self.send(Decoded::Receipts(receipts, share)).await?;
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
