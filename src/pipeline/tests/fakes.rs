//! Components whose lines are only times. The record at time 7 of the stream `a` reads `a7`.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::pipeline::{
    Checkpoint, Component, Control, Decoded, Decoder, DecoderOutput, Feed, Flush, Keys, Node, Pipeline,
    ResumePoint, Sink, SinkInput, Source, SourceEvent, SourceOutput, State, Transform,
};
use crate::record::{Batch, Block, Clock, Origin, Place, RecordType, Timestamp};
use crate::record::{Reached, Watermark};

#[derive(Clone)]
pub struct Log {
    pub name: &'static str,
    pub times: Vec<i64>,
    pub block_lines: usize,
    /// Whether it stays open until the run is stopped.
    pub live: bool,
    /// How many blocks come before a pause, and its length.
    pub pause: Option<(usize, Duration)>,
    pub blocks_read: Arc<AtomicUsize>,
}

impl Log {
    pub fn new(name: &'static str, times: impl IntoIterator<Item = i64>) -> Self {
        let times = times.into_iter().collect();
        Self { name, times, block_lines: 2, live: false, pause: None, blocks_read: Arc::default() }
    }

    /// A position is a count of lines.
    fn feed(self, start: usize, stop: CancellationToken) -> Feed {
        let name = self.name.to_owned();
        let step = async |(log, at, caught_up, stop): (Self, usize, bool, CancellationToken)| {
            if stop.is_cancelled() {
                return None;
            }
            if at == log.times.len() {
                if log.live && caught_up {
                    stop.cancelled().await;
                }
                return (log.live && !caught_up).then_some((SourceEvent::Idle, (log, at, true, stop)));
            }
            let blocks = log.blocks_read.fetch_add(1, Ordering::Relaxed);
            if let Some((_, pause)) = log.pause.filter(|(after, _)| *after == blocks) {
                tokio::time::sleep(pause).await;
            }
            let end = log.times.len().min(at + log.block_lines);
            let text: String = log.times[at..end].iter().map(|time| format!("{time}\n")).collect();
            let block = Block { bytes: text.into(), lines_before: at as u64, ..Block::default() };
            Some((SourceEvent::Lines(block, Some(end.into())), (log, end, false, stop)))
        };
        let inputs = futures_util::stream::unfold((self, start, false, stop), step).boxed();
        Feed::of_lines(name.clone(), name, Place::default(), 1, inputs)
    }
}

struct Logs(Vec<Log>);

impl Source for Logs {
    fn is_live(&self) -> bool {
        self.0.iter().any(|log| log.live)
    }

    fn run(self: Box<Self>, output: SourceOutput) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            for log in self.0 {
                let start = output.positions().and_then(|saved| saved.get(log.name)?.as_u64()).unwrap_or(0);
                output.announce(log.feed(start as usize, output.stop.clone())).await;
            }
        })
    }
}

struct Times;

impl Decoder for Times {
    fn decode(&self, mut feed: Feed, output: DecoderOutput) -> BoxFuture<'static, ()> {
        let origin = Arc::new(Origin { log_stream: feed.name.clone(), ..Origin::default() });
        // Numbering the lines here makes the decoder's state matter to a resumed run.
        let mut line = output.restored.as_ref().and_then(Value::as_u64).unwrap_or(0);
        Box::pin(async move {
            while let Some(input) = feed.inputs.next().await {
                let SourceEvent::Lines(block, position) = input else {
                    output.send(Decoded::Idle).await;
                    continue;
                };
                assert_eq!(line, block.lines_before);
                let mut batch = Batch::default();
                for (index, time) in std::str::from_utf8(&block.bytes).unwrap().lines().enumerate() {
                    line += 1;
                    batch.draft(&format!("{}{time}", feed.name));
                    batch.set_origin(index, &origin);
                    let fields = batch.fields_mut(index);
                    fields.timestamp = Timestamp::from_micros(time.parse().unwrap());
                    (fields.clock, fields.log_line) = (Clock::Own, line);
                }
                let resume =
                    position.map(|position| ResumePoint { position, context: Box::new(move || line.into()) });
                if !output.send(Decoded::Records(batch, resume)).await {
                    return;
                }
            }
        })
    }
}

struct Keep(fn(i64) -> bool);

impl Transform for Keep {
    fn apply(&mut self, batch: &mut Batch) {
        batch.retain(|record| self.0(record.timestamp().micros()));
    }
}

/// Says `tick` at each tick, and how many records it has seen at the end.
struct Count(u64);

fn derived(text: &str) -> Batch {
    let mut batch = Batch::default();
    batch.draft(text).fields.record_type = RecordType::Incident;
    batch.set_origin(0, &Arc::default());
    batch
}

impl Transform for Count {
    fn apply(&mut self, batch: &mut Batch) {
        self.0 += batch.len() as u64;
    }

    fn flush(&mut self, why: Flush<'_>) -> Batch {
        match why {
            Flush::Tick(Watermark { reached: Reached::Present, .. }) => derived("tick"),
            Flush::End => derived(&format!("total {}", self.0)),
            _ => Batch::default(),
        }
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(self)
    }
}

impl State for Count {
    fn save(&self, _: Keys<'_>) -> Option<Value> {
        Some(self.0.into())
    }

    fn load(&mut self, snapshot: &Value) -> anyhow::Result<()> {
        self.0 = serde_json::from_value(snapshot.clone())?;
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Behaviour {
    Confirms,
    /// Takes nothing until it is released.
    Stalls,
    /// Takes everything, and confirms nothing until it is released.
    HoldsAcks,
    /// After this many records.
    FailsAfter(usize),
    Panics,
}

/// A test's end of a sink.
#[derive(Clone, Default)]
pub struct Taken {
    lines: Arc<Mutex<Vec<String>>>,
    released: CancellationToken,
}

impl Taken {
    pub fn lines(&self) -> Vec<String> {
        self.lines.lock().unwrap().clone()
    }

    pub fn release(&self) {
        self.released.cancel();
    }
}

impl Sink for (Behaviour, Taken) {
    fn run(self: Box<Self>, mut input: SinkInput) -> BoxFuture<'static, anyhow::Result<()>> {
        let (behaviour, Taken { lines, released }) = *self;
        Box::pin(async move {
            if behaviour == Behaviour::Stalls {
                released.cancelled().await;
            }
            while let Some(delivery) = input.next().await {
                assert!(behaviour != Behaviour::Panics, "as the test asked");
                let mut lines = lines.lock().unwrap();
                anyhow::ensure!(behaviour != Behaviour::FailsAfter(lines.len()), "as the test asked");
                lines.extend(delivery.batch.iter().map(|record| record.raw().to_owned()));
                input.counters().add_delivered(delivery.batch.len() as u64);
                if behaviour == Behaviour::HoldsAcks {
                    let released = released.clone();
                    tokio::spawn(async move {
                        released.cancelled().await;
                        delivery.ack.confirm();
                    });
                } else {
                    delivery.ack.confirm();
                }
            }
            Ok(())
        })
    }
}

/// Every checkpoint that a run has saved.
#[derive(Default)]
pub struct Saved(Arc<Mutex<Vec<Checkpoint>>>);

impl Saved {
    pub fn control(&self) -> Control {
        let saved = Arc::clone(&self.0);
        let store = move |checkpoint: &Checkpoint| saved.lock().unwrap().push(checkpoint.clone());
        Control { store: Some(Box::new(store)), ..Control::default() }
    }

    pub fn all(&self) -> Vec<Checkpoint> {
        self.0.lock().unwrap().clone()
    }
}

/// Each method that adds a node with an output returns its index.
#[derive(Default)]
pub struct Builder(Vec<Node>);

impl Builder {
    fn add(&mut self, name: &str, inputs: &[usize], component: Component) -> usize {
        self.0.push(Node { name: name.to_owned(), inputs: inputs.to_vec(), settings: ().into(), component });
        self.0.len() - 1
    }

    pub fn source(&mut self, name: &str, logs: Vec<Log>) -> usize {
        self.add(name, &[], Component::Source(Box::new(Logs(logs))))
    }

    pub fn decoder(&mut self, name: &str, inputs: &[usize]) -> usize {
        self.add(name, inputs, Component::Decoder(Box::new(Times)))
    }

    pub fn keep(&mut self, name: &str, inputs: &[usize], keeps: fn(i64) -> bool) -> usize {
        self.add(name, inputs, Component::Transform(Box::new(Keep(keeps))))
    }

    pub fn count(&mut self, name: &str, inputs: &[usize]) -> usize {
        self.add(name, inputs, Component::Transform(Box::new(Count(0))))
    }

    pub fn sink(&mut self, inputs: &[usize], behaviour: Behaviour) -> Taken {
        let taken = Taken::default();
        self.add(
            &format!("sink{}", self.0.len()),
            inputs,
            Component::Sink((Box::new((behaviour, taken.clone())) as Box<dyn Sink>).into()),
        );
        taken
    }

    pub fn build(self) -> Pipeline {
        Pipeline::new(self.0)
    }
}
