//! The task of one feed: frames its source's events, has them parsed on all cores, and sends the records on in order.
//!
//! Its functions return `None` once the run is over.

mod steps;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{self, BoxFuture};
use futures_util::stream::FuturesOrdered;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use crate::decode::{ExportBuffer, Input, MAX_EXPORT_BYTES, SavedStreams, StreamDecoder, StreamDefaults};
use crate::etcd::Parser;
use crate::pipeline::{CommitToken, Decoded, DecoderOutput, Feed, SourceEvent};
use crate::record::Block;
use crate::state::formats::STREAMS;
use steps::Step;

/// Limit: Silence that ends a record of several lines, such as a panic. The record is passed on as it is.
const RECORD_SILENCE: Duration = Duration::from_millis(500);
/// Limit: Silence that ends a partial container line, or an export on a pipe. What has arrived is read.
///
/// It is long because a rotation may come between the parts of a line, and a store may pause between pages.
const LONG_SILENCE: Duration = Duration::from_secs(10);
/// Limit: Time for which the entries of a followed export are held for sorting. Later entries are sorted separately.
const MAX_EXPORT_DELAY: Duration = Duration::from_secs(2);
/// How many senders' commits may wait behind one batch.
const MAX_COMMITS: usize = 256;

pub struct FeedTask {
    parser: Arc<Parser>,
    decoder: StreamDecoder,
    export: ExportBuffer,
    /// When to check whether the export buffer can be flushed.
    export_due: Instant,
    /// Whether the source has ever been idle.
    has_run_dry: bool,
    output: DecoderOutput,
    steps: FuturesOrdered<BoxFuture<'static, Step>>,
    parallelism: usize,
    /// Whether the state is saved by routing key. See [`Feed::shard`].
    is_shard: bool,
    /// Whether its source gives messages, which have no position.
    is_pushed: bool,
    is_previewing: bool,
    /// The source's position at the end of the last block.
    position: Option<Value>,
    /// The position after the last records, if they were sent without a resume point.
    unreported: Option<Value>,
    last_report: Instant,
    commits: Vec<CommitToken>,
    /// When to stop waiting for the end of open records, and whether that also ends partial lines.
    deadline: Option<(Instant, bool)>,
    heartbeat: Option<Duration>,
    next_beat: Option<Instant>,
    started: Instant,
    next_sweep: Instant,
}

impl FeedTask {
    pub fn new(
        parser: Arc<Parser>,
        defaults: StreamDefaults,
        heartbeat: Option<Duration>,
        feed: &Feed,
        mut output: DecoderOutput,
    ) -> Self {
        let export =
            ExportBuffer::new(parser.calendar.clone(), defaults.envelope_labels.clone(), output.is_live);
        let (mut decoder, now) = (StreamDecoder::new(defaults, &parser.calendar), Instant::now());
        match output.restored.take() {
            Some(Value::Object(by_routing_key)) if feed.shard.is_some() => {
                by_routing_key
                    .iter()
                    .for_each(|(key, saved)| decoder.restore(load(saved).with_routing_key(key)));
            }
            Some(saved) => decoder.restore(load(&saved)),
            None => {}
        }
        Self {
            export,
            heartbeat: heartbeat.filter(|_| output.is_live && feed.is_log),
            parser,
            decoder,
            output,
            steps: FuturesOrdered::new(),
            parallelism: feed.parallelism,
            is_shard: feed.shard.is_some(),
            is_pushed: false,
            is_previewing: false,
            position: None,
            unreported: None,
            last_report: now,
            export_due: now,
            has_run_dry: false,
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
                // Messages that have already arrived share a batch. Nothing waits for more.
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
                self.output.reading.bytes_read.fetch_add(message.body.bytes() as u64, Ordering::Relaxed);
                self.frame(Input::of_message(message, &self.decoder)).await
            }
            SourceEvent::Gap(loss, position) => {
                // Open records can never be completed.
                self.end_all().await?;
                self.position.clone_from(&position);
                self.queue(Step::Gap(loss, position)).await
            }
            SourceEvent::Idle => {
                self.has_run_dry = true;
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
            self.output.reading.fail(format_args!(
                "{file} is an export of over {} MiB, which is read in pieces that may be cut or out of order; \
                 export shorter spans of time",
                MAX_EXPORT_BYTES >> 20
            ));
        }
        if self.export.ends_before(&block) || self.export.overflowing().is_some() {
            self.read_export().await?;
        }
        (self.position, self.is_previewing, self.deadline) = (position, is_preview, None);
        if self.export.is_empty() {
            self.export_due = Instant::now() + MAX_EXPORT_DELAY;
        }
        if let Some(input) = (!block.bytes.is_empty()).then(|| self.export.push(block)).flatten() {
            return self.frame(input).await;
        }
        if Instant::now() >= self.export_due {
            self.export_due = Instant::now() + MAX_EXPORT_DELAY;
            if self.export.may_pass_on(self.has_run_dry) {
                return self.read_export().await;
            }
        }
        Some(())
    }

    async fn read_export(&mut self) -> Option<()> {
        let reading = &self.output.reading;
        let cut_short =
            |file: &str| reading.fail(format_args!("cannot read {file} to its end: its JSON is cut short"));
        match self.export.take(cut_short) {
            Some(input) => self.frame(input).await,
            None => Some(()),
        }
    }

    async fn frame(&mut self, mut input: Input) -> Option<()> {
        loop {
            let has_more = self.decoder.frame(&mut input);
            // The last frames of a message are held, to share a batch with any message that has already arrived.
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
        if !(self.output.leaves_unfinished() && self.position.is_some()) {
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
}

fn load(saved: &Value) -> SavedStreams {
    STREAMS.load_or_report(saved).unwrap_or_default()
}
