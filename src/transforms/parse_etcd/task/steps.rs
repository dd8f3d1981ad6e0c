//! The queue of batches that are being parsed, and of the events that must stay in order with them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, future};
use serde_json::Value;
use tokio::time::Instant;

use super::{FeedTask, load};
use crate::decode::{Parsed, parse};
use crate::pipeline::{CommitToken, Decoded, KeyedState, ResumePoint};
use crate::record::{Batch, Loss, Timestamp};
use crate::state::formats::STREAMS;

/// How often idle streams of messages are evicted, and the state of the rest is offered to the checkpoint.
const SWEEP_EVERY: Duration = Duration::from_secs(5);
/// The state of more streams than this is too large to copy for every block, and is copied once a second.
const FEW_STREAMS: usize = 64;

/// Something to send on, queued behind the batches that are being parsed.
pub enum Step {
    Parsed(Parsed, Purpose),
    Gap(Loss, Option<Value>),
    Commits(Vec<CommitToken>),
    Assigned(KeyedState),
    Heartbeat,
    Idle,
}

pub enum Purpose {
    /// With the source's position after these records, if none is left open there.
    Read(Option<Value>),
    /// Parsed only to learn the stream's context. The records are discarded.
    Preview(Option<Value>),
    Pushed,
}

impl FeedTask {
    /// Starts parsing the frames. `ends_block` is true if the source's last position is just after them.
    pub(super) async fn dispatch(&mut self, ends_block: bool) -> Option<()> {
        let position = self.position.clone().filter(|_| ends_block && self.is_between_records());
        let purpose = match (self.is_pushed, self.is_previewing) {
            (true, _) => Purpose::Pushed,
            (false, true) => Purpose::Preview(position),
            (false, false) => Purpose::Read(position),
        };
        let (parser, frames) = (Arc::clone(&self.parser), self.decoder.take_frames());
        self.make_room().await?;
        let parsing = tokio::spawn(async move { Step::Parsed(parse(&parser, frames), purpose) });
        let step =
            parsing.map(|step| step.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())));
        self.steps.push_back(step.boxed());
        Some(())
    }

    /// Dispatches the frames gathered from messages, and then the commits that wait for them.
    pub(super) async fn dispatch_gathered(&mut self) -> Option<()> {
        if self.decoder.has_frames() {
            self.dispatch(false).await?;
        }
        if !self.commits.is_empty() {
            let commits = std::mem::take(&mut self.commits);
            self.steps.push_back(future::ready(Step::Commits(commits)).boxed());
            // A commit has ended every open record, so a sweep here truncates none.
            if Instant::now() >= self.next_sweep && self.decoder.is_between_records() {
                return self.sweep().await;
            }
            self.make_room().await?;
        }
        Some(())
    }

    pub(super) async fn queue(&mut self, step: Step) -> Option<()> {
        self.make_room().await?;
        self.steps.push_back(future::ready(step).boxed());
        Some(())
    }

    async fn make_room(&mut self) -> Option<()> {
        while self.steps.len() >= self.parallelism {
            let step = self.steps.next().await?;
            self.pass_on(step).await?;
        }
        Some(())
    }

    pub(super) async fn drain(&mut self) -> Option<()> {
        while let Some(step) = self.steps.next().await {
            self.pass_on(step).await?;
        }
        Some(())
    }

    /// Evicts idle streams, and offers the state of pushed streams to the checkpoint.
    pub(super) async fn sweep(&mut self) -> Option<()> {
        self.decoder.end_open_records(true);
        if self.decoder.has_frames() {
            self.dispatch(false).await?;
        }
        self.drain().await?;
        self.decoder.forget_idle(self.started.elapsed().as_secs());
        self.next_sweep = Instant::now() + SWEEP_EVERY;
        if self.is_pushed {
            self.send(Decoded::Records(Batch::default(), Some(self.resume_point(Value::Null)))).await?;
        }
        Some(())
    }

    pub(super) async fn pass_on(&mut self, step: Step) -> Option<()> {
        let decoded = match step {
            Step::Parsed(parsed, purpose) => match (self.decoder.add_context(parsed), purpose) {
                (batch, Purpose::Read(position)) => self.records(batch, position),
                (_, Purpose::Preview(position)) => self.records(Batch::default(), position),
                (batch, Purpose::Pushed) => Decoded::Pushed(batch),
            },
            Step::Gap(loss, None) => Decoded::Pushed(self.decoder.gap(loss)),
            Step::Gap(loss, position) => self.records(self.decoder.gap(loss), position),
            Step::Commits(commits) => {
                let saved = commits.iter().any(|commit| commit.wants_state).then(|| self.decoder.save());
                let state =
                    saved.map(|it| (it.cluster_names(), KeyedState::of_decoder(STREAMS.save_compact(&it))));
                Decoded::Commits(commits, state)
            }
            Step::Assigned(state) => {
                self.decoder.restore(load(&state.decoder));
                Decoded::Assigned(state)
            }
            Step::Heartbeat => Decoded::Pushed(self.decoder.heartbeat(Timestamp::now())),
            Step::Idle => {
                self.report_position().await?;
                Decoded::Idle
            }
        };
        self.send(decoded).await
    }

    fn records(&mut self, batch: Batch, position: Option<Value>) -> Decoded {
        self.unreported = position;
        let is_due = self.decoder.stream_count() <= FEW_STREAMS || self.last_report.elapsed().as_secs() >= 1;
        let point = self.unreported.take_if(|_| is_due).map(|position| self.resume_point(position));
        if point.is_some() {
            self.last_report = Instant::now();
        }
        Decoded::Records(batch, point)
    }

    pub(super) async fn report_position(&mut self) -> Option<()> {
        match self.unreported.take() {
            Some(position) => {
                self.send(Decoded::Records(Batch::default(), Some(self.resume_point(position)))).await
            }
            None => Some(()),
        }
    }

    fn resume_point(&self, position: Value) -> ResumePoint {
        let (saved, is_shard) = (self.decoder.save(), self.is_shard);
        let save = move || match is_shard {
            true => {
                saved.by_routing_key().iter().map(|(key, it)| (&**key, STREAMS.save_compact(it))).collect()
            }
            false => STREAMS.save_compact(&saved),
        };
        ResumePoint { position, context: Box::new(save) }
    }

    pub(super) fn send(&self, decoded: Decoded) -> impl Future<Output = Option<()>> + use<'_> {
        self.output.send(decoded).map(|is_sent| is_sent.then_some(()))
    }
}
