//! The one task through which all records pass, and therefore the one place where a moment exists.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use super::checkpoint::{Awaited, Barrier};
use super::graph::{Graph, Outgoing, Plan, Stage, is_source_kept};
use super::merge::Merge;
use super::streams::Streams;
use super::{
    Checkpoint, Component, Decoded, Feed, Lane, Meters, Reading, Share, Source, SourceOutput, logs_in,
};
use crate::record::{Batch, Timestamp};

const BARRIER_EVERY: Duration = Duration::from_secs(1);
/// Barriers that wait for a sink, each with a whole checkpoint.
const WAITING_BARRIERS: usize = 16;

/// A source's name, with a stream that it has found, or with none once it has ended.
pub type Announcement = (String, Option<Feed>);

type Channel<T> = (mpsc::Sender<T>, mpsc::Receiver<T>);

/// What the driver is told of its run.
pub struct Orders {
    pub is_live: bool,
    pub saves_checkpoints: bool,
    pub stop: CancellationToken,
    pub reading: Arc<Reading>,
    pub meters: Option<Arc<Meters>>,
    pub awaited: mpsc::Sender<Awaited>,
    /// What the pipeline is to become, after each reload.
    pub plans: mpsc::Receiver<Plan>,
}

struct LiveSource {
    stop: CancellationToken,
    /// Cancelled if another source will go on from where this one stops.
    replaced: CancellationToken,
    has_ended: bool,
}

struct Driver {
    orders: Orders,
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
pub async fn drive(plan: Plan, restored: Checkpoint, orders: Orders) -> Driven {
    let mut driver = Driver {
        orders,
        graph: Graph::default(),
        streams: Streams::new(restored.streams, restored.was_damaged),
        live_sources: BTreeMap::new(),
        live_feeds: mpsc::channel(1),
        live: mpsc::channel(1),
        next_plan: None,
        tasks: JoinSet::new(),
        outgoing: Vec::new(),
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
        driver.orders.reading.want_no_more();
    }
    driver.orders.stop.cancel();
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
        if self.orders.is_live && self.orders.saves_checkpoints {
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
                Some(plan) = self.orders.plans.recv(), if self.next_plan.is_none() => self.prepare_for(plan),
                _ = timer.tick() => self.tick(merging).await,
            }
            self.send().await;
            self.adopt_waiting_plans().await;
            let is_reloading = self.next_plan.is_some() || !self.orders.plans.is_empty();
            if !is_reloading && self.graph.outlets().all(|outlet| outlet.is_closed()) {
                return false;
            }
        }
        // A run that a later one continues has not seen the end of anything.
        let Orders { is_live, saves_checkpoints, stop, .. } = &self.orders;
        let continues = (*is_live || *saves_checkpoints) && stop.is_cancelled();
        self.graph.collect(|it| if continues { it.release_all() } else { it.finish() }, &mut self.outgoing);
        self.send().await;
        self.send_barrier(None).await;
        true
    }

    async fn tick(&mut self, merging: bool) {
        while self.tasks.try_join_next().is_some() {}
        if self.orders.is_live {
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
        if let Some(meters) = &self.orders.meters {
            let readings = self.graph.measure();
            meters.posted().transforms = readings;
        }
    }

    /// Whether more can come from any of the live sources whose names pass the test.
    fn is_reading(&self, is_of: impl Fn(&str) -> bool) -> bool {
        self.live_sources.iter().any(|(name, source)| !source.has_ended && is_of(name))
            || self.streams.has_open(is_of)
    }

    fn start(&mut self, name: String, source: Box<dyn Source>, finite: Option<&mpsc::Sender<Announcement>>) {
        let stop = self.orders.stop.child_token();
        let feeds = finite.filter(|_| !source.is_live()).cloned().unwrap_or_else(|| {
            let live =
                LiveSource { stop: stop.clone(), replaced: CancellationToken::new(), has_ended: false };
            self.live_sources.insert(name.clone(), live);
            self.live_feeds.0.clone()
        });
        let running = source.run(SourceOutput {
            positions: self.streams.positions_for(&name),
            name: name.clone(),
            feeds: feeds.clone(),
            resumes: self.orders.saves_checkpoints,
            stop,
            reading: self.orders.reading.of_source(&name),
        });
        self.spawn(running, async move { drop(feeds.send((name, None)).await) });
    }

    /// Runs `work`, and then `farewell` even if that has panicked.
    fn spawn(
        &mut self,
        work: impl Future<Output = ()> + Send + 'static,
        farewell: impl Future<Output = ()> + Send + 'static,
    ) {
        let reading = Arc::clone(&self.orders.reading);
        self.tasks.spawn(async move {
            if AssertUnwindSafe(work).catch_unwind().await.is_err() {
                reading.fail("a stream was not read to its end, because of a bug in etcdship");
            }
            farewell.await;
        });
    }

    fn hear(&mut self, (source, feed): Announcement) {
        match feed {
            Some(feed) => {
                let stream = self.open(&source, feed, self.live.0.clone());
                self.streams.set_behind(stream, true);
            }
            None => self.live_sources.get_mut(&source).into_iter().for_each(|it| it.has_ended = true),
        }
    }

    fn open_merge(&mut self, mut feeds: Vec<(String, Feed)>) -> Merge {
        let place = |source: &str| self.graph.nodes.iter().position(|node| node.name == source);
        feeds.sort_by_cached_key(|(source, feed)| (feed.name.clone(), feed.key.clone(), place(source)));
        let mut merge = Merge::default();
        for (source, feed) in feeds {
            let (sender, receiver) = mpsc::channel(1);
            merge.add(self.open(&source, feed, sender), receiver);
        }
        merge
    }

    fn open(&mut self, source: &str, feed: Feed, sender: mpsc::Sender<(usize, Decoded)>) -> usize {
        let (node, decoder) = self.graph.decoder(source).expect("each source feeds a decoder");
        let (index, restored) = self.streams.add(source, &feed.key, node);
        let reading = self.orders.reading.of_source(source);
        let is_live = self.live_sources.contains_key(source);
        let is_saved = self.orders.saves_checkpoints && self.orders.is_live;
        let replaced =
            self.live_sources.get(source).map(|source| source.replaced.clone()).unwrap_or_default();
        let decoding = decoder.decode(
            feed,
            Lane { index, sender: sender.clone(), restored, is_live, reading, is_saved, replaced },
        );
        self.spawn(decoding, async move { drop(sender.send((index, Decoded::Ended)).await) });
        self.moved = true;
        index
    }

    async fn take_live(&mut self, index: usize, decoded: Decoded) {
        match decoded {
            Decoded::Records(..) => self.streams.set_behind(index, true),
            Decoded::CaughtUp | Decoded::Gone => self.streams.set_behind(index, false),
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
            Decoded::Relayed(batch) => self.take(self.streams[index].decoder, batch),
            Decoded::Receipts(receipts, state) => {
                self.graph.collect(|transform| transform.release_all(), &mut self.outgoing);
                self.send().await;
                let share = state.map(|(clusters, share)| Share {
                    transforms: self.graph.states(|it| it.share(&clusters)),
                    ..share
                });
                let _ =
                    self.orders.awaited.send(Awaited::Receipts(receipts, share.unwrap_or_default())).await;
            }
            Decoded::Inherited(share) => {
                for (name, transform) in self.graph.transforms() {
                    if let Some(Err(error)) = share.transforms.get(name).map(|state| transform.inherit(state))
                    {
                        tracing::warn!("the state that `{name}` was to take over cannot be read: {error:#}");
                    }
                }
            }
            Decoded::Surrendered(clusters) => {
                self.graph.transforms().for_each(|(_, it)| it.surrender(&clusters))
            }
            Decoded::CaughtUp => {}
            Decoded::Gone => stream.is_gone = true,
            Decoded::Ended => self.streams.end(index),
        }
    }

    fn take(&mut self, decoder: usize, batch: Batch) {
        self.read += logs_in(&batch);
        self.moved = true;
        self.graph.push(decoder, batch, &mut self.outgoing);
    }

    /// Stops the sources that `plan` changes or removes.
    fn prepare_for(&mut self, plan: Plan) {
        let is_started = |index: usize| {
            matches!(plan[index].component, Component::Source(_))
                && !is_source_kept(&plan, index, &self.graph.nodes)
        };
        for (index, node) in self.graph.nodes.iter().enumerate() {
            if let Some(source) = self.live_sources.get(&node.name)
                && !is_source_kept(&self.graph.nodes, index, &plan)
            {
                if (0..plan.len()).any(is_started) {
                    source.replaced.cancel();
                }
                source.stop.cancel();
            }
        }
        self.next_plan = Some(plan);
    }

    /// Before any more is read, as a sink that they remove may be gone already.
    async fn adopt_waiting_plans(&mut self) {
        while !self.orders.stop.is_cancelled() {
            if self.next_plan.is_none()
                && let Ok(plan) = self.orders.plans.try_recv()
            {
                self.prepare_for(plan);
            }
            let is_stopped =
                |name: &str| self.live_sources.get(name).is_some_and(|it| it.stop.is_cancelled());
            let is_ready = self.next_plan.is_some() && !self.is_reading(is_stopped);
            let Some(plan) = self.next_plan.take_if(|_| is_ready) else { return };
            self.switch_to(plan).await;
        }
    }

    async fn switch_to(&mut self, plan: Plan) {
        for (name, _) in self.live_sources.extract_if(.., |_, source| source.stop.is_cancelled()) {
            self.streams.put_away(&name);
        }
        self.graph.finish_dropped(&plan, &mut self.outgoing);
        self.send().await;
        self.adopt(plan, &BTreeMap::new(), None);
        self.moved = true;
    }

    fn adopt(
        &mut self,
        plan: Plan,
        saved: &BTreeMap<String, Value>,
        finite: Option<&mpsc::Sender<Announcement>>,
    ) {
        for name in saved.keys().filter(|name| plan.iter().all(|node| node.name != **name)) {
            tracing::warn!(
                "there is no transform `{name}` any more, so what it held or had open is forgotten"
            );
        }
        let started = self.graph.adopt(plan, saved);
        for stream in self.streams.iter_mut() {
            stream.decoder = self.graph.decoder(&stream.source).map_or(0, |(node, _)| node);
        }
        self.graph.outlets().for_each(|outlet| outlet.join_after(self.read));
        let sources = self.graph.nodes.iter().filter(|node| matches!(node.component, Stage::Source));
        self.streams.follow_renames(&Vec::from_iter(sources.map(|node| node.name.as_str())));
        started.into_iter().for_each(|(name, source)| self.start(name, source, finite));
        self.measure();
    }

    async fn send(&mut self) {
        let mut promises = Vec::with_capacity(self.outgoing.len());
        for (sink, batch) in self.outgoing.drain(..) {
            if let Some(outlet) = self.graph.outlet(sink) {
                promises.push(outlet.give(batch).await);
            }
        }
        if !promises.is_empty() {
            self.moved = true;
            let _ = self.orders.awaited.send(Awaited::Acks(promises)).await;
        }
    }

    async fn offer_barrier(&mut self) {
        // The state of a large fleet takes long to write out, and much memory while it waits.
        let weight = (1 + self.barrier_took.as_millis() / 5).min(WAITING_BARRIERS as u128) as u32;
        let is_rested = weight == 1 || self.last_barrier.elapsed() >= self.barrier_took * 20;
        if self.moved
            && is_rested
            && let Ok(room) = Arc::clone(&self.barrier_room).try_acquire_many_owned(weight)
        {
            self.send_barrier(Some(room)).await;
        }
    }

    async fn send_barrier(&mut self, room: Option<OwnedSemaphorePermit>) {
        (self.moved, self.last_barrier) = (false, Instant::now());
        let mut checkpoint = Checkpoint::default();
        if self.orders.saves_checkpoints {
            (checkpoint.transforms, checkpoint.streams) =
                (self.graph.states(|it| it.snapshot()), self.streams.checkpoint());
        }
        self.barrier_took = self.last_barrier.elapsed();
        let barrier = Barrier { checkpoint, last_lines: self.streams.last_lines(), _room: room };
        let _ = self.orders.awaited.send(Awaited::Barrier(barrier)).await;
    }
}
