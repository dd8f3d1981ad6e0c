//! All records pass through this task in order, so a checkpoint that it takes is consistent.

mod barriers;
mod feeds;
mod plans;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use super::checkpoint::Awaited;
use super::graph::{Graph, Outgoing, Plan};
use super::merge::{Merge, Merged};
use super::sink_handle::PendingAck;
use super::streams::Streams;
use super::transform::DecoderMessage;
use super::{Checkpoint, CommitToken, Decoded, Feed, Flush, KeyedState, Keys, Reading, RunMetrics, logs_in};
use crate::record::{Batch, Timestamp};
use crate::record::{Reached, Watermark};
use barriers::WAITING_BARRIERS;
use feeds::LiveSource;

const BARRIER_EVERY: Duration = Duration::from_secs(1);
/// Messages of all streams that wait for the driver. Each stream has at most one.
const WAITING_MESSAGES: usize = 8;
/// While the sinks hold the driver up for this long, a file that was read to its end may grow unnoticed.
const LONG_SEND: Duration = Duration::from_secs(1);

/// A source's name, with a stream that it has found, or with none once it has ended.
pub type Announcement = (String, Option<Feed>);

type Channel<T> = (mpsc::Sender<T>, mpsc::Receiver<T>);

/// The settings and channels of the driver's run.
pub struct DriverConfig {
    pub is_live: bool,
    pub saves_checkpoints: bool,
    pub stop: CancellationToken,
    pub reading: Arc<Reading>,
    pub meters: Option<Arc<RunMetrics>>,
    pub awaited: mpsc::Sender<Awaited>,
    /// What the pipeline is to become, after each reload.
    pub plans: mpsc::Receiver<Plan>,
}

struct Driver {
    config: DriverConfig,
    graph: Graph,
    streams: Streams,
    live_sources: BTreeMap<String, LiveSource>,
    live_feeds: Channel<Announcement>,
    /// The sources of a live run that are to be merged, and have not announced a stream yet.
    unannounced: BTreeSet<String>,
    messages: Channel<DecoderMessage>,
    merge: Merge,
    /// A plan that waits for the sources which it replaces to end.
    next_plan: Option<Plan>,
    /// The sources and the decoders of their streams.
    tasks: JoinSet<()>,
    outgoing: Vec<Outgoing>,
    /// Each sink's latest pending acknowledgement, until a barrier or a commit takes them.
    pending_acks: Vec<PendingAck>,
    read: u64,
    /// Whether anything has happened since the last barrier.
    moved: bool,
    barrier_room: Arc<Semaphore>,
    last_barrier: Instant,
    barrier_took: Duration,
}

pub struct DriverOutcome {
    pub read: u64,
    pub superseded: u64,
    /// False if it ended because no sink took any more.
    pub read_all: bool,
}

/// Runs until the input ends, or no sink takes any more.
pub async fn drive(plan: Plan, restored: Checkpoint, config: DriverConfig) -> DriverOutcome {
    let mut driver = Driver {
        merge: Merge::new(config.is_live),
        config,
        graph: Graph::default(),
        streams: Streams::new(restored.streams, restored.was_damaged),
        live_sources: BTreeMap::new(),
        live_feeds: mpsc::channel(1),
        unannounced: BTreeSet::new(),
        messages: mpsc::channel(WAITING_MESSAGES),
        next_plan: None,
        tasks: JoinSet::new(),
        outgoing: Vec::new(),
        pending_acks: Vec::new(),
        read: 0,
        moved: false,
        last_barrier: Instant::now(),
        barrier_took: Duration::ZERO,
        barrier_room: Arc::new(Semaphore::new(WAITING_BARRIERS)),
    };
    let (finite_feeds, announcements) = mpsc::channel(1);
    driver.adopt(plan, &{ restored.transforms }, Some(&finite_feeds));
    drop(finite_feeds);
    let read_all = driver.run(announcements).await;
    if !read_all {
        driver.config.reading.want_no_more();
    }
    driver.config.stop.cancel();
    driver.tasks.shutdown().await;
    let superseded = driver.graph.transforms().map(|(_, transform)| transform.superseded()).sum();
    DriverOutcome { read: driver.read, superseded, read_all }
}

impl Driver {
    async fn run(&mut self, mut finite_feeds: mpsc::Receiver<Announcement>) -> bool {
        let (mut announced, mut is_merging) = (Some(Vec::new()), false);
        let mut timer = tokio::time::interval_at(Instant::now() + BARRIER_EVERY, BARRIER_EVERY);
        timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // A run that starts at the end and is killed must not leave the next to start at a later end.
        if self.config.is_live && self.config.saves_checkpoints {
            self.send_barrier(None).await;
        }
        while announced.is_some() || self.is_reading(|_| true) {
            let deadline = self.merge.deadline().filter(|_| !is_merging && self.messages.1.is_empty());
            tokio::select! {
                feed = finite_feeds.recv(), if announced.is_some() => match feed {
                    Some((source, feed)) => announced.get_or_insert_default().extend(feed.map(|feed| (source, feed))),
                    None => self.open_finite(announced.take().unwrap_or_default()),
                },
                Some(announcement) = self.live_feeds.1.recv() => self.on_announcement(announcement),
                Some(message) = self.messages.1.recv() => self.merge.receive(message),
                Some(plan) = self.config.plans.recv(), if self.next_plan.is_none() => self.prepare_for(plan),
                _ = timer.tick() => self.tick(announced.is_some() || is_merging).await,
                Some(()) = sleep_until(deadline) => {
                    self.merge.stop_waiting(self.config.reading.total(|it| &it.silent_pipes) > 0);
                }
                () = std::future::ready(()), if is_merging => {}
            }
            is_merging = self.take_merged().await;
            self.send().await;
            self.adopt_waiting_plans().await;
            let is_reloading = self.next_plan.is_some() || !self.config.plans.is_empty();
            if !is_reloading && self.graph.sink_handles().all(|sink_handle| sink_handle.is_closed()) {
                return false;
            }
        }
        // If a later run will continue this one, transforms must not treat the stop as the end of input.
        let DriverConfig { is_live, saves_checkpoints, stop, .. } = &self.config;
        let continues = (*is_live || *saves_checkpoints) && stop.is_cancelled();
        let why = if continues { Flush::Stop { is_saved: *saves_checkpoints } } else { Flush::End };
        self.graph.flush(why, &mut self.outgoing);
        self.send().await;
        self.send_barrier(None).await;
        true
    }

    async fn tick(&mut self, has_more: bool) {
        while self.tasks.try_join_next().is_some() {}
        if self.config.is_live {
            // Time must not pass over lines that are still to come, as at the start or after a stall.
            let is_all_read = !has_more
                && self.messages.1.is_empty()
                && self.live_feeds.1.is_empty()
                && self.next_plan.is_none();
            let reached = match self.merge.has_backlog() {
                true => Reached::Backlog,
                false if is_all_read && self.streams.have_caught_up() => Reached::Present,
                false => Reached::Unknown,
            };
            self.graph.flush(Flush::Tick(Watermark { now: Timestamp::now(), reached }), &mut self.outgoing);
        }
        self.measure();
        self.send().await;
        self.offer_barrier().await;
    }

    fn measure(&mut self) {
        if let Some(meters) = &self.config.meters {
            let readings = self.graph.measure();
            meters.published().transforms = readings;
        }
    }

    /// False if the merge has nothing for now.
    async fn take_merged(&mut self) -> bool {
        match self.merge.next(&mut self.streams) {
            Some(Merged::Records(decoder, batch)) => self.take(decoder, batch),
            // Where such a run starts is saved before any record can hold it back.
            Some(Merged::Started) => {
                self.moved = true;
                self.offer_barrier().await;
            }
            Some(Merged::Control(stream, decoded)) => self.handle_control(stream, decoded).await,
            None => return false,
        }
        true
    }

    async fn handle_control(&mut self, stream: usize, decoded: Decoded) {
        match decoded {
            Decoded::Records(..) => unreachable!("the merge takes these"),
            Decoded::Pushed(mut batch) => {
                (0..batch.len()).for_each(|index| batch.fields_mut(index).is_unordered = true);
                self.take(self.streams[stream].decoder, batch);
            }
            Decoded::Commits(commits, state) => {
                self.streams[stream].commits_without_state = state.is_none();
                self.commit(commits, state).await;
            }
            Decoded::Assigned(assigned) => {
                for (name, transform) in self.graph.transforms() {
                    let saved = transform.state().zip(assigned.transforms.get(name));
                    if let Some(Err(error)) = saved.map(|(state, saved)| state.load(saved)) {
                        tracing::warn!("the state that `{name}` was to take over cannot be read: {error:#}");
                    }
                }
            }
            Decoded::Revoked(clusters) => {
                if self.streams[stream].commits_without_state {
                    self.graph.flush(Flush::Stop { is_saved: false }, &mut self.outgoing);
                }
                self.graph.transforms().filter_map(|(_, it)| it.state()).for_each(|it| it.remove(&clusters));
            }
            Decoded::Idle => self.streams.set_behind(stream, false),
            Decoded::Gone => {
                self.streams.set_behind(stream, false);
                self.streams[stream].is_gone = true;
            }
            Decoded::Ended => self.streams.end(stream),
        }
    }

    async fn commit(&mut self, commits: Vec<CommitToken>, state: Option<(BTreeSet<String>, KeyedState)>) {
        self.graph.flush(Flush::Commit(state.as_ref().map(|(clusters, _)| clusters)), &mut self.outgoing);
        self.send().await;
        let state = state.map(|(clusters, state)| KeyedState {
            transforms: self.graph.save(Keys::Clusters(&clusters)),
            ..state
        });
        // After a sink's failure none will ever be answered, and senders would repeat themselves for ever.
        if !self.queue_behind_batches(Awaited::Commits(commits, state.unwrap_or_default())).await {
            self.config.stop.cancel();
        }
    }

    fn take(&mut self, decoder: usize, batch: Batch) {
        self.read += logs_in(&batch);
        self.moved = true;
        self.graph.push(decoder, batch, &mut self.outgoing);
    }

    async fn send(&mut self) {
        let started = Instant::now();
        for (sink, batch) in self.outgoing.drain(..) {
            if let Some(sink_handle) = self.graph.sink_handle(sink) {
                let pending = sink_handle.give(batch).await;
                self.pending_acks.retain(|earlier| !earlier.is_of_same_sink(&pending));
                self.pending_acks.push(pending);
                self.moved = true;
            }
        }
        if started.elapsed() >= LONG_SEND {
            self.merge.note_back_pressure();
        }
    }

    /// Queues something behind all batches so far. False if a sink's failure means that its turn never comes.
    async fn queue_behind_batches(&mut self, awaited: Awaited) -> bool {
        let acks = Awaited::Acks(std::mem::take(&mut self.pending_acks));
        self.config.awaited.send(acks).await.is_ok() && self.config.awaited.send(awaited).await.is_ok()
    }
}

/// `None` at once if there is no deadline.
async fn sleep_until(deadline: Option<Instant>) -> Option<()> {
    tokio::time::sleep_until(deadline?).await;
    Some(())
}
