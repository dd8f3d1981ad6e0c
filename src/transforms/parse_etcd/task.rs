//! One feed's task: takes its source's events, has their frames parsed on all cores, and passes on the records in order.
//!
//! Its functions return `None` once the run is over.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::{self, BoxFuture};
use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use crate::decode::{
    ExportBuffer, Given, Input, MAX_EXPORT_BYTES, Parsed, SavedStreams, StreamDecoder, parse,
};
use crate::etcd::Parser;
use crate::pipeline::{CommitToken, Decoded, Feed, KeyedState, Lane, ResumePoint, SourceEvent};
use crate::record::{Batch, Block, Loss, Timestamp};
use crate::state::formats::STREAMS;

/// The silence after which a panic or a pretty-printed record is taken to be complete.
const RECORD_SILENCE: Duration = Duration::from_millis(500);
/// The same for a line in parts, where the runtime has promised more and a rotation may come between, and for an
/// export, whose store may pause between pages.
const LONG_SILENCE: Duration = Duration::from_secs(10);
/// How often the idle streams of messages are forgotten, and the others are offered to the checkpoint.
const SWEEP_EVERY: Duration = Duration::from_secs(5);
/// Senders whose messages share a batch.
const MAX_COMMITS: usize = 256;
/// The state of more streams than this is too large to copy for every block, and is copied once a second.
const FEW_STREAMS: usize = 64;

/// Something to pass on, in line behind what is being parsed.
enum Step {
    Parsed(Parsed, Purpose),
    Gap(Loss, Option<Value>),
    Commits(Vec<CommitToken>),
    Assigned(KeyedState),
    Heartbeat,
    Idle,
}

enum Purpose {
    /// With the source's position after these records, if none is left open there.
    Read(Option<Value>),
    /// Parsed only to learn from.
    Preview(Option<Value>),
    Pushed,
}

pub struct FeedTask {
    parser: Arc<Parser>,
    decoder: StreamDecoder,
    export: ExportBuffer,
    lane: Lane,
    steps: FuturesOrdered<BoxFuture<'static, Step>>,
    parallelism: usize,
    /// Whether the state is saved by routing key. See [`Feed::shard`].
    is_shard: bool,
    /// Whether its source gives messages, which have no position.
    is_pushed: bool,
    is_previewing: bool,
    /// Of the end of the last block.
    position: Option<Value>,
    /// That of the last records, if no point to resume from has been passed on with them.
    unreported: Option<Value>,
    last_report: Instant,
    commits: Vec<CommitToken>,
    /// When to stop waiting for the end of what is open, and whether that goes for all kinds.
    deadline: Option<(Instant, bool)>,
    heartbeat: Option<Duration>,
    next_beat: Option<Instant>,
    started: Instant,
    next_sweep: Instant,
}

impl FeedTask {
    pub fn new(
        parser: Arc<Parser>,
        given: Given,
        heartbeat: Option<Duration>,
        feed: &Feed,
        mut lane: Lane,
    ) -> Self {
        let (mut decoder, now) = (StreamDecoder::new(given, &parser.calendar), Instant::now());
        match lane.restored.take() {
            Some(Value::Object(by_routing_key)) if feed.shard.is_some() => {
                by_routing_key
                    .iter()
                    .for_each(|(key, saved)| decoder.restore(load(saved).with_routing_key(key)));
            }
            Some(saved) => decoder.restore(load(&saved)),
            None => {}
        }
        Self {
            export: ExportBuffer::new(parser.calendar.clone(), lane.is_live),
            heartbeat: heartbeat.filter(|_| lane.is_live),
            parser,
            decoder,
            lane,
            steps: FuturesOrdered::new(),
            parallelism: feed.parallelism,
            is_shard: feed.shard.is_some(),
            is_pushed: false,
            is_previewing: false,
            position: None,
            unreported: None,
            last_report: now,
            commits: Vec::new(),
            deadline: None,
            next_beat: None,
            started: now,
            next_sweep: now,
        }
    }

    pub async fn run(mut self, feed: &mut Feed) -> Option<()> {
        loop {
            let has_gathered = self.decoder.has_frames() || !self.commits.is_empty();
            let deadline = self.deadline.filter(|_| !self.is_between_records());
            tokio::select! {
                biased;
                event = feed.inputs.next() => match event {
                    Some(SourceEvent::End) => return self.end_for_good().await,
                    Some(event) => self.take(event).await?,
                    None => return self.end().await,
                },
                // Whatever messages are there already share a batch, and nothing waits for more.
                () = future::ready(()), if has_gathered => self.dispatch_gathered().await?,
                Some(step) = self.steps.next() => self.pass_on(step).await?,
                () = sleep_until(deadline.map_or(self.started, |(at, _)| at)), if deadline.is_some() => {
                    self.end_after_silence(deadline.is_some_and(|(_, all)| all)).await?;
                }
                () = sleep_until(self.next_beat.unwrap_or(self.started)), if self.next_beat.is_some() => {
                    self.next_beat = self.heartbeat.and_then(|every| Instant::now().checked_add(every));
                    self.queue(Step::Heartbeat).await?;
                }
            }
        }
    }

    async fn take(&mut self, event: SourceEvent) -> Option<()> {
        match event {
            SourceEvent::Lines(block, position) => self.read_block(block, position, false).await,
            SourceEvent::Preview(block, position) => self.read_block(block, Some(position), true).await,
            SourceEvent::Message(message) => {
                (self.is_pushed, self.deadline) = (true, None);
                self.lane.reading.bytes_read.fetch_add(message.body.bytes() as u64, Ordering::Relaxed);
                self.frame(Input::of_message(message, &self.parser.calendar)).await
            }
            SourceEvent::Gap(loss, position) => {
                // What is open can never be completed.
                self.end_all().await?;
                self.position.clone_from(&position);
                self.queue(Step::Gap(loss, position)).await
            }
            SourceEvent::Idle => {
                self.next_beat =
                    self.next_beat.or(self.heartbeat.filter(|_| !self.is_pushed).map(|_| Instant::now()));
                self.deadline = Some((Instant::now() + RECORD_SILENCE, false));
                self.dispatch_gathered().await?;
                // An export that is still held has not been read yet.
                if self.export.is_empty() { self.queue(Step::Idle).await } else { Some(()) }
            }
            SourceEvent::Commit(token) => {
                self.is_pushed = true;
                self.decoder.end_open_records(true);
                let is_urgent = token.wants_state || self.commits.len() >= MAX_COMMITS;
                self.commits.push(token);
                if is_urgent { self.dispatch_gathered().await } else { Some(()) }
            }
            SourceEvent::Assigned(state) => {
                self.is_pushed = true;
                self.dispatch_gathered().await?;
                self.queue(Step::Assigned(state)).await
            }
            SourceEvent::End => Some(()),
        }
    }

    async fn read_block(&mut self, block: Block, position: Option<Value>, is_preview: bool) -> Option<()> {
        if let Some(file) = self.export.overflowing() {
            self.lane.reading.fail(format_args!(
                "{file} is an export of over {} MiB, which is read in pieces that may be cut or out of order; \
                 export shorter spans of time",
                MAX_EXPORT_BYTES >> 20
            ));
        }
        if self.export.ends_before(&block) || self.export.overflowing().is_some() {
            self.read_export().await?;
        }
        (self.position, self.is_previewing, self.deadline) = (position, is_preview, None);
        match (!block.bytes.is_empty()).then(|| self.export.push(block)).flatten() {
            Some(input) => self.frame(input).await,
            None => Some(()),
        }
    }

    async fn read_export(&mut self) -> Option<()> {
        match self.export.take() {
            Some(input) => self.frame(input).await,
            None => Some(()),
        }
    }

    async fn frame(&mut self, mut input: Input) -> Option<()> {
        loop {
            let has_more = self.decoder.frame(&mut input);
            // The end of a message waits for the next that is there already.
            if has_more || !self.is_pushed || self.decoder.is_full() {
                self.dispatch(!has_more).await?;
            }
            if self.decoder.is_crowded() {
                self.sweep().await?;
            }
            if !has_more {
                return Some(());
            }
        }
    }

    fn is_between_records(&self) -> bool {
        self.decoder.is_between_records() && self.export.is_empty()
    }

    async fn end_after_silence(&mut self, all: bool) -> Option<()> {
        if all || self.export.ends_at_silence() {
            self.read_export().await?;
        }
        self.decoder.end_open_records(all);
        self.dispatch(true).await?;
        self.deadline = (!all).then(|| (Instant::now() + LONG_SILENCE, true));
        self.queue(Step::Idle).await
    }

    async fn end_all(&mut self) -> Option<()> {
        self.read_export().await?;
        if !self.decoder.is_between_records() {
            self.decoder.end_open_records(true);
            self.dispatch(true).await?;
        }
        self.dispatch_gathered().await
    }

    async fn end(mut self) -> Option<()> {
        if !(self.lane.leaves_unfinished() && self.position.is_some()) {
            self.end_all().await?;
        }
        if self.is_pushed {
            return self.sweep().await;
        }
        self.drain().await?;
        self.report_position().await
    }

    async fn end_for_good(mut self) -> Option<()> {
        self.end_all().await?;
        self.drain().await?;
        if self.is_pushed {
            self.sweep().await?;
            self.send(Decoded::Revoked(self.decoder.save().cluster_names())).await?;
        }
        self.send(Decoded::Gone).await
    }

    /// Has the frames parsed. `ends_block` says that the source's last position is just behind them.
    async fn dispatch(&mut self, ends_block: bool) -> Option<()> {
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

    /// Passes on the frames of messages so far, and behind them the commits that wait for those.
    async fn dispatch_gathered(&mut self) -> Option<()> {
        if self.decoder.has_frames() {
            self.dispatch(false).await?;
        }
        if !self.commits.is_empty() {
            let commits = std::mem::take(&mut self.commits);
            self.steps.push_back(future::ready(Step::Commits(commits)).boxed());
            // A sender that waits has ended every open record, so a sweep cuts none short.
            if Instant::now() >= self.next_sweep && self.decoder.is_between_records() {
                return self.sweep().await;
            }
            self.make_room().await?;
        }
        Some(())
    }

    async fn queue(&mut self, step: Step) -> Option<()> {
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

    async fn drain(&mut self) -> Option<()> {
        while let Some(step) = self.steps.next().await {
            self.pass_on(step).await?;
        }
        Some(())
    }

    /// Forgets idle streams, and offers those of messages to the checkpoint.
    async fn sweep(&mut self) -> Option<()> {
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

    async fn pass_on(&mut self, step: Step) -> Option<()> {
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

    async fn report_position(&mut self) -> Option<()> {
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

    fn send(&self, decoded: Decoded) -> impl Future<Output = Option<()>> + use<'_> {
        self.lane.send(decoded).map(|is_sent| is_sent.then_some(()))
    }
}

fn load(saved: &Value) -> SavedStreams {
    STREAMS.load_or_report(saved).unwrap_or_default()
}
