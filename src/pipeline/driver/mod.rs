//! All records pass through this task in order, so a checkpoint that it takes is consistent.

mod barriers;
mod feeds;
mod plans;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use super::checkpoint::Awaited;
use super::graph::{Graph, Outgoing, Plan};
use super::merge::Merge;
use super::outlet::PendingAck;
use super::streams::Streams;
use super::{Checkpoint, Decoded, Feed, KeyedState, Meters, Reading, logs_in};
use crate::record::{Batch, Timestamp};
use barriers::WAITING_BARRIERS;
use feeds::LiveSource;

const BARRIER_EVERY: Duration = Duration::from_secs(1);

/// A source's name, with a stream that it has found, or with none once it has ended.
pub type Announcement = (String, Option<Feed>);

type Channel<T> = (mpsc::Sender<T>, mpsc::Receiver<T>);

/// What the driver is told of its run.
pub struct DriverConfig {
    pub is_live: bool,
    pub saves_checkpoints: bool,
    pub stop: CancellationToken,
    pub reading: Arc<Reading>,
    pub meters: Option<Arc<Meters>>,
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
    live: Channel<(usize, Decoded)>,
    /// A plan that waits for the sources which it replaces to end.
    next_plan: Option<Plan>,
    /// The sources and the decoders of their streams.
    tasks: JoinSet<()>,
    outgoing: Vec<Outgoing>,
    /// The latest of each sink, until a barrier or a commit takes them.
    pending_acks: Vec<PendingAck>,
    read: u64,
    /// Whether anything has happened since the last barrier.
    moved: bool,
    barrier_room: Arc<Semaphore>,
    last_barrier: Instant,
    barrier_took: Duration,
}

pub struct Driven {
    pub read: u64,
    pub superseded: u64,
    /// False if it ended because no sink took any more.
    pub read_all: bool,
}

/// Runs until the input ends, or no sink takes any more.
pub async fn drive(plan: Plan, restored: Checkpoint, config: DriverConfig) -> Driven {
    let mut driver = Driver {
        config,
        graph: Graph::default(),
        streams: Streams::new(restored.streams, restored.was_damaged),
        live_sources: BTreeMap::new(),
        live_feeds: mpsc::channel(1),
        live: mpsc::channel(1),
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
    Driven { read: driver.read, superseded, read_all }
}

impl Driver {
    async fn run(&mut self, mut finite_feeds: mpsc::Receiver<Announcement>) -> bool {
        let (mut announced, mut merge, mut merging) = (Some(Vec::new()), Merge::default(), true);
        let mut timer = tokio::time::interval_at(Instant::now() + BARRIER_EVERY, BARRIER_EVERY);
        timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // A run that starts at the end and is killed must not leave the next to start at a later end.
        if self.config.is_live && self.config.saves_checkpoints {
            self.send_barrier(None).await;
        }
        while merging || self.is_reading(|_| true) {
            tokio::select! {
                feed = finite_feeds.recv(), if announced.is_some() => match feed {
                    Some((source, feed)) => announced.get_or_insert_default().extend(feed.map(|feed| (source, feed))),
                    None => merge = self.open_merge(announced.take().unwrap_or_default()),
                },
                merged = merge.next(&mut self.streams), if merging && announced.is_none() => match merged {
                    Some((decoder, batch)) => self.take(decoder, batch),
                    None => merging = false,
                },
                Some(announcement) = self.live_feeds.1.recv() => self.hear(announcement),
                Some((stream, decoded)) = self.live.1.recv() => self.take_live(stream, decoded).await,
                Some(plan) = self.config.plans.recv(), if self.next_plan.is_none() => self.prepare_for(plan),
                _ = timer.tick() => self.tick(merging).await,
            }
            self.send().await;
            self.adopt_waiting_plans().await;
            let is_reloading = self.next_plan.is_some() || !self.config.plans.is_empty();
            if !is_reloading && self.graph.outlets().all(|outlet| outlet.is_closed()) {
                return false;
            }
        }
        // A run that a later one continues has not seen the end of anything.
        let DriverConfig { is_live, saves_checkpoints, stop, .. } = &self.config;
        let continues = (*is_live || *saves_checkpoints) && stop.is_cancelled();
        self.graph.collect(|it| if continues { it.release_all() } else { it.finish() }, &mut self.outgoing);
        self.send().await;
        self.send_barrier(None).await;
        true
    }

    async fn tick(&mut self, merging: bool) {
        while self.tasks.try_join_next().is_some() {}
        if self.config.is_live {
            // Time must not pass over lines that are still to come, as at the start or after a stall.
            let is_all_read =
                self.live.1.is_empty() && self.live_feeds.1.is_empty() && self.next_plan.is_none();
            if !merging && is_all_read && self.streams.have_caught_up() {
                self.graph.collect(|transform| transform.tick(Timestamp::now()), &mut self.outgoing);
            }
            self.graph.collect(|transform| transform.release_old(), &mut self.outgoing);
        }
        self.measure();
        self.send().await;
        self.offer_barrier().await;
    }

    fn measure(&mut self) {
        if let Some(meters) = &self.config.meters {
            let readings = self.graph.measure();
            meters.posted().transforms = readings;
        }
    }

    async fn take_live(&mut self, index: usize, decoded: Decoded) {
        match decoded {
            Decoded::Records(..) => self.streams.set_behind(index, true),
            Decoded::Idle | Decoded::Gone => self.streams.set_behind(index, false),
            _ => {}
        }
        let stream = &mut self.streams[index];
        match decoded {
            Decoded::Records(mut batch, resume) => {
                let is_start = batch.is_empty() && !stream.progress.has_position();
                batch.remove_first(stream.progress.skip(&batch));
                stream.progress.pass(&batch, 0, batch.len());
                resume.into_iter().for_each(|point| stream.progress.reach(point));
                let decoder = stream.decoder;
                self.take(decoder, batch);
                // Where such a run starts is saved before any record can hold it back.
                if is_start {
                    self.offer_barrier().await;
                }
            }
            Decoded::Pushed(batch) => self.take(self.streams[index].decoder, batch),
            Decoded::Commits(commits, state) => {
                self.graph.collect(|transform| transform.release_all(), &mut self.outgoing);
                self.send().await;
                let share = state.map(|(clusters, share)| KeyedState {
                    transforms: self.graph.states(|it| it.share(&clusters)),
                    ..share
                });
                let commits = Awaited::Commits(commits, share.unwrap_or_default());
                // After a sink's failure none will ever be answered, and senders would repeat themselves for ever.
                if !self.queue_behind_batches(commits).await {
                    self.config.stop.cancel();
                }
            }
            Decoded::Assigned(share) => {
                for (name, transform) in self.graph.transforms() {
                    if let Some(Err(error)) = share.transforms.get(name).map(|state| transform.inherit(state))
                    {
                        tracing::warn!("the state that `{name}` was to take over cannot be read: {error:#}");
                    }
                }
            }
            Decoded::Revoked(clusters) => self.graph.transforms().for_each(|(_, it)| it.surrender(&clusters)),
            Decoded::Idle => {}
            Decoded::Gone => stream.is_gone = true,
            Decoded::Ended => self.streams.end(index),
        }
    }

    fn take(&mut self, decoder: usize, batch: Batch) {
        self.read += logs_in(&batch);
        self.moved = true;
        self.graph.push(decoder, batch, &mut self.outgoing);
    }

    async fn send(&mut self) {
        for (sink, batch) in self.outgoing.drain(..) {
            if let Some(outlet) = self.graph.outlet(sink) {
                let pending = outlet.give(batch).await;
                self.pending_acks.retain(|earlier| !earlier.is_of_same_sink(&pending));
                self.pending_acks.push(pending);
                self.moved = true;
            }
        }
    }

    /// Queues something behind all batches so far. False if a sink's failure means that its turn never comes.
    async fn queue_behind_batches(&mut self, awaited: Awaited) -> bool {
        let acks = Awaited::Acks(std::mem::take(&mut self.pending_acks));
        self.config.awaited.send(acks).await.is_ok() && self.config.awaited.send(awaited).await.is_ok()
    }
}
