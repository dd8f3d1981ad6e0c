//! The one task through which all records pass, and therefore the one place where a moment exists.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use super::checkpoint::{Awaited, Barrier, Progress, StreamCheckpoint};
use super::graph::{Graph, Outgoing};
use super::merge::{Merge, Stream};
use super::{Ack, Checkpoint, Decoded, Decoder, Delivery, Feed, Lane};
use crate::record::{Batch, RecordType, Timestamp};

const BARRIER_EVERY: Duration = Duration::from_secs(1);

/// The driver's end of a sink.
pub struct Outlet {
    pub sender: mpsc::Sender<Delivery>,
    pub given: u64,
    /// How many of those were made by transforms rather than read.
    pub derived: u64,
}

pub struct Driver {
    pub graph: Graph,
    pub names: Vec<String>,
    pub decoders: BTreeMap<usize, Box<dyn Decoder>>,
    pub outlets: BTreeMap<usize, Outlet>,
    pub awaited: mpsc::Sender<Awaited>,
    pub restored: Arc<Checkpoint>,
    /// Saved streams that this run has not met, which are kept for one that will.
    pub unopened: BTreeMap<String, BTreeMap<String, StreamCheckpoint>>,
    pub saves_checkpoints: bool,
    pub is_live: bool,
    pub stop: CancellationToken,
    pub streams: Vec<Stream>,
    pub lanes: JoinSet<()>,
    pub read: u64,
    /// Whether anything has happened since the last barrier.
    pub moved: bool,
    pub barrier_room: Arc<Semaphore>,
}

/// Where sources announce their streams.
pub struct Feeds {
    pub finite: mpsc::Receiver<(usize, Feed)>,
    pub live: mpsc::Receiver<(usize, Feed)>,
}

impl Driver {
    /// Runs until the input ends, or no sink takes any more. False in the latter case.
    pub async fn run(&mut self, mut feeds: Feeds) -> bool {
        let (live_sender, mut live) = mpsc::channel(1);
        let mut live_sender = Some(live_sender);
        let (mut announced, mut merge) = (Some(Vec::new()), Merge::default());
        let (mut merging, mut living, mut behind) = (true, true, Vec::new());
        let mut timer = tokio::time::interval_at(Instant::now() + BARRIER_EVERY, BARRIER_EVERY);
        timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // A run that starts at the end and is killed must not leave the next to start at a later end.
        if self.is_live && self.saves_checkpoints {
            self.send_barrier(None).await;
        }
        while merging || living {
            let mut outgoing = Vec::new();
            tokio::select! {
                feed = feeds.finite.recv(), if announced.is_some() => match feed {
                    Some(feed) => announced.get_or_insert_default().push(feed),
                    None => merge = self.open_merge(announced.take().unwrap_or_default()),
                },
                merged = merge.next(&mut self.streams), if merging && announced.is_none() => match merged {
                    Some((decoder, batch)) => self.take(decoder, batch, &mut outgoing),
                    None => merging = false,
                },
                feed = feeds.live.recv(), if live_sender.is_some() => match (feed, &live_sender) {
                    (Some((source, feed)), Some(sender)) => behind.push(self.open(source, feed, sender.clone())),
                    _ => live_sender = None,
                },
                decoded = live.recv(), if living => match decoded {
                    Some((stream, decoded)) => {
                        behind.retain(|&other| other != stream);
                        self.streams[stream].is_gone = matches!(decoded, Decoded::Gone);
                        if let Decoded::Records(batch, resume) = decoded {
                            behind.push(stream);
                            let is_start = batch.is_empty() && !self.streams[stream].progress.has_position();
                            self.take_live(stream, batch, &mut outgoing);
                            resume.into_iter().for_each(|point| self.streams[stream].progress.reach(point));
                            // Where such a run starts is saved before any record can hold it back.
                            if is_start && outgoing.is_empty() {
                                self.offer_barrier().await;
                            }
                        }
                    }
                    None => living = false,
                },
                _ = timer.tick() => {
                    // Time must not pass over lines that are still to come, as at the start or after a stall.
                    let is_all_read = behind.is_empty() && live.is_empty() && feeds.live.is_empty();
                    if self.is_live && !merging && !self.streams.is_empty() && is_all_read {
                        self.graph.collect(|transform| transform.tick(Timestamp::now()), &mut outgoing);
                    }
                    if self.is_live {
                        self.graph.collect(|transform| transform.release_old(), &mut outgoing);
                    }
                    self.send(std::mem::take(&mut outgoing)).await;
                    self.offer_barrier().await;
                }
            }
            self.send(outgoing).await;
            if self.outlets.values().all(|outlet| outlet.sender.is_closed()) {
                return false;
            }
        }
        // A run that a later one continues has not seen the end of anything.
        let continues = (self.is_live || self.saves_checkpoints) && self.stop.is_cancelled();
        let mut outgoing = Vec::new();
        self.graph.collect(|it| if continues { it.release_all() } else { it.finish() }, &mut outgoing);
        self.send(outgoing).await;
        self.send_barrier(None).await;
        true
    }

    fn open_merge(&mut self, mut feeds: Vec<(usize, Feed)>) -> Merge {
        feeds.sort_by(|(a, one), (b, other)| (&one.name, &one.key, a).cmp(&(&other.name, &other.key, b)));
        let mut merge = Merge::default();
        for (source, feed) in feeds {
            let (sender, receiver) = mpsc::channel(1);
            merge.add(self.open(source, feed, sender), receiver);
        }
        merge
    }

    fn open(&mut self, source: usize, feed: Feed, sender: mpsc::Sender<(usize, Decoded)>) -> usize {
        let (decoder, source) = (self.graph.consumers(source)[0], self.names[source].clone());
        // The place of a stream that is gone is used again, so that the list does not grow with each new pod.
        let index = self.streams.iter().position(|stream| stream.is_gone).unwrap_or(self.streams.len());
        let saved = self.unopened.entry(source.clone()).or_default().remove(&feed.key).unwrap_or_default();
        let leaves_unfinished = self.saves_checkpoints && self.is_live;
        let lane = Lane { index, sender, restored: saved.context.clone(), leaves_unfinished };
        let stream = Stream {
            source,
            key: feed.key.clone(),
            decoder,
            progress: Progress::resuming(saved),
            is_gone: false,
        };
        self.streams.splice(index..self.streams.len().min(index + 1), [stream]);
        self.moved = true;
        self.lanes.spawn(self.decoders[&decoder].decode(feed, lane));
        index
    }

    fn take_live(&mut self, stream: usize, mut batch: Batch, outgoing: &mut Vec<Outgoing>) {
        let stream = &mut self.streams[stream];
        batch.remove_first(stream.progress.skip(&batch));
        stream.progress.pass(&batch, 0, batch.len());
        let decoder = stream.decoder;
        self.take(decoder, batch, outgoing);
    }

    fn take(&mut self, decoder: usize, batch: Batch, outgoing: &mut Vec<Outgoing>) {
        self.read += logs_in(&batch);
        self.moved = true;
        self.graph.push(decoder, batch, outgoing);
    }

    async fn send(&mut self, outgoing: Vec<Outgoing>) {
        let mut acks = Vec::with_capacity(outgoing.len());
        for (sink, batch) in outgoing {
            let Some(outlet) = self.outlets.get_mut(&sink) else { continue };
            outlet.given += batch.len() as u64;
            outlet.derived += batch.len() as u64 - logs_in(&batch);
            let (ack, acknowledged) = Ack::new();
            acks.push(acknowledged);
            // A sink that has ended drops the acknowledgement, which holds back every later barrier.
            let _ = outlet.sender.send(Delivery { batch, ack }).await;
        }
        if !acks.is_empty() {
            self.moved = true;
            let _ = self.awaited.send(Awaited::Acks(acks)).await;
        }
    }

    async fn offer_barrier(&mut self) {
        if self.moved
            && let Ok(room) = Arc::clone(&self.barrier_room).try_acquire_owned()
        {
            self.send_barrier(Some(room)).await;
        }
    }

    async fn send_barrier(&mut self, room: Option<OwnedSemaphorePermit>) {
        self.moved = false;
        let mut checkpoint = Checkpoint::default();
        if self.saves_checkpoints {
            checkpoint.transforms = self.graph.snapshots();
            checkpoint.streams.clone_from(&self.unopened);
            for Stream { source, key, progress, .. } in
                self.streams.iter_mut().filter(|stream| !stream.is_gone)
            {
                checkpoint
                    .streams
                    .entry(source.clone())
                    .or_default()
                    .insert(key.clone(), progress.checkpoint());
            }
        }
        let last = self.streams.iter().filter_map(|stream| stream.progress.last.as_ref());
        let last_lines = last.map(|(origin, line)| {
            format!("{}:{line}", origin.log_file.as_ref().unwrap_or(&origin.log_stream))
        });
        let barrier = Barrier { checkpoint, last_lines: last_lines.collect(), _room: room };
        let _ = self.awaited.send(Awaited::Barrier(barrier)).await;
    }
}

fn logs_in(batch: &Batch) -> u64 {
    batch.iter().filter(|record| record.fields.record_type == RecordType::Log).count() as u64
}
