//! Starts a pipeline's tasks, and ends them in order.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use super::checkpoint::{self, Store};
use super::driver::{Driver, Feeds, Outlet};
use super::graph::Graph;
use super::{
    Checkpoint, Component, Node, Reading, Sink, SinkCounters, SinkInput, SinkSummary, SourceOutput, Summary,
};

/// Batches that wait for one sink.
const SINK_QUEUE: usize = 2;
/// Batches whose acknowledgement is awaited. A trickle of one-line batches must not fill it while a sink lingers.
const AWAITED_QUEUE: usize = 4096;
/// Barriers among them, each with a whole checkpoint.
const WAITING_BARRIERS: usize = 16;
/// How long a sink that is out of time has to return by itself.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// A validated graph of components, ready to run.
pub struct Pipeline {
    nodes: Vec<Node>,
}

/// How a run is steered and watched from outside.
pub struct Control {
    /// Cancel it to stop reading and drain.
    pub stop: CancellationToken,
    pub drain_for: Duration,
    pub reading: Arc<Reading>,
    pub restored: Checkpoint,
    pub store: Option<Store>,
    pub state_dir: Option<PathBuf>,
}

impl Default for Control {
    fn default() -> Self {
        // Inside the 30 s that Kubernetes waits before it kills.
        let drain_for = Duration::from_secs(25);
        Self {
            stop: CancellationToken::new(),
            drain_for,
            reading: Arc::default(),
            restored: Checkpoint::default(),
            store: None,
            state_dir: None,
        }
    }
}

struct RunningSink {
    node: usize,
    counters: Arc<SinkCounters>,
    task: JoinHandle<anyhow::Result<()>>,
}

impl Pipeline {
    /// Each source must feed exactly one decoder, and only sources may feed one.
    pub(crate) fn new(nodes: Vec<Node>) -> Self {
        Self { nodes }
    }

    /// Adds a sink that takes the output of the transforms named in `inputs`.
    pub fn add_sink(&mut self, name: &str, inputs: &[&str], sink: impl Sink) -> anyhow::Result<()> {
        let gives_records =
            |node: &Node| matches!(node.component, Component::Decoder(_) | Component::Transform(_));
        let find = |input: &&str| {
            let found = self.nodes.iter().position(|node| node.name == *input && gives_records(node));
            found.ok_or_else(|| anyhow!("the pipeline has no transform `{input}`"))
        };
        let inputs = inputs.iter().map(find).collect::<anyhow::Result<_>>()?;
        self.nodes.push(Node {
            name: name.to_owned(),
            inputs,
            settings: ().into(),
            component: Component::Sink(Box::new(sink)),
        });
        Ok(())
    }

    /// Puts these in place of the pipeline's first source and decoder.
    pub(crate) fn reading_from(mut self, source: impl super::Source, decoder: impl super::Decoder) -> Self {
        let mut components = self.nodes.iter_mut().map(|node| &mut node.component);
        if let Some(first) = components.find(|component| matches!(component, Component::Source(_))) {
            *first = Component::Source(Box::new(source));
        }
        if let Some(first) = components.find(|component| matches!(component, Component::Decoder(_))) {
            *first = Component::Decoder(Box::new(decoder));
        }
        self
    }

    /// Runs until the input ends or `stop` completes, then drains. Needs a tokio runtime.
    pub async fn run(self, stop: impl Future<Output = ()> + Send + 'static) -> Summary {
        let control = Control::default();
        let token = control.stop.clone();
        let mut stopper = JoinSet::new();
        stopper.spawn(async move {
            stop.await;
            token.cancel();
        });
        self.run_with(control).await
    }

    pub(crate) async fn run_with(self, control: Control) -> Summary {
        let Control { stop, drain_for, reading, restored, store, state_dir } = control;
        let (awaited, queue) = mpsc::channel(AWAITED_QUEUE);
        let mut driver = Driver {
            graph: Graph::new(&self.nodes),
            names: self.nodes.iter().map(|node| node.name.clone()).collect(),
            is_live: self
                .nodes
                .iter()
                .any(|node| matches!(&node.component, Component::Source(source) if source.is_live())),
            decoders: BTreeMap::new(),
            outlets: BTreeMap::new(),
            awaited,
            unopened: restored.streams.clone(),
            restored: Arc::new(restored),
            saves_checkpoints: store.is_some(),
            stop: stop.child_token(),
            streams: Vec::new(),
            lanes: JoinSet::new(),
            read: 0,
            moved: false,
            barrier_room: Arc::new(Semaphore::new(WAITING_BARRIERS)),
        };
        let saver = tokio::spawn(checkpoint::save_in_order(queue, store));
        let (out_of_time, mut helpers) = (CancellationToken::new(), JoinSet::new());
        let draining = stop.child_token();
        let (feeds, sinks) =
            self.start(&mut driver, &reading, state_dir.as_deref(), [&draining, &out_of_time], &mut helpers);
        let tasks: Vec<_> = sinks.iter().map(|sink| sink.task.abort_handle()).collect();
        let deadline_starts = draining.clone();
        helpers.spawn(async move {
            deadline_starts.cancelled().await;
            tokio::time::sleep(drain_for).await;
            out_of_time.cancel();
            tokio::time::sleep(LAST_WORDS).await;
            tasks.iter().for_each(|task| task.abort());
        });

        // On a task of its own, the driver shares the workers' caches and needs no thread woken for it.
        let driving = tokio::spawn(async move { (driver.run(feeds).await, driver) });
        let (read_all, mut driver) =
            driving.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        if !read_all {
            reading.want_no_more();
        }
        driver.stop.cancel();
        // A follower's sinks never give up by themselves, not even when its pipe has ended.
        if driver.is_live {
            draining.cancel();
        }
        driver.lanes.abort_all();
        while let Some(lane) = driver.lanes.join_next().await {
            if lane.is_err_and(|error| error.is_panic()) {
                reading.fail("a stream was not read to its end, because of a bug in etcdship");
            }
        }
        let Driver { outlets, names, read, awaited, .. } = driver;
        let given: BTreeMap<_, _> =
            outlets.into_iter().map(|(node, outlet)| (node, (outlet.given, outlet.derived))).collect();
        drop(awaited);
        let mut summaries = Vec::new();
        for RunningSink { node, counters, task } in sinks {
            let outcome = task.await.unwrap_or_else(|error| match error.is_panic() {
                true => Err(anyhow!("failed because of a bug in etcdship")),
                false => Err(anyhow!("did not finish in the time to drain")),
            });
            summaries.push(SinkSummary::new(&names[node], read, given[&node], &counters, outcome));
        }
        let (mut acknowledged, _) = saver.await.unwrap_or_default();
        acknowledged.retain(|_| !summaries.iter().any(|sink| sink.forgot_acknowledged));
        Summary { read, read_failures: reading.failures(), read_all, sinks: summaries, acknowledged }
    }

    fn start(
        self,
        driver: &mut Driver,
        reading: &Arc<Reading>,
        state_dir: Option<&Path>,
        [stopping, out_of_time]: [&CancellationToken; 2],
        sources: &mut JoinSet<()>,
    ) -> (Feeds, Vec<RunningSink>) {
        let ((finite_sender, finite), (live_sender, live)) = (mpsc::channel(1), mpsc::channel(1));
        let mut sinks = Vec::new();
        for (node, Node { name, component, .. }) in self.nodes.into_iter().enumerate() {
            match component {
                Component::Source(source) => {
                    let feeds = if source.is_live() { &live_sender } else { &finite_sender }.clone();
                    let (restored, stop, reading) =
                        (Arc::clone(&driver.restored), driver.stop.clone(), Arc::clone(reading));
                    let kept = driver.unopened.entry(name.clone()).or_default();
                    while kept.len() > super::MAX_STREAMS && kept.pop_first().is_some() {}
                    sources.spawn(source.run(SourceOutput {
                        resumes: driver.saves_checkpoints,
                        node,
                        name,
                        feeds,
                        restored,
                        stop,
                        reading,
                    }));
                }
                Component::Decoder(decoder) => drop(driver.decoders.insert(node, decoder)),
                Component::Transform(mut transform) => {
                    if let Some(Err(error)) =
                        driver.restored.transforms.get(&name).map(|saved| transform.restore(saved))
                    {
                        tracing::warn!(
                            "the saved state of `{name}` cannot be read, so it starts afresh: {error:#}"
                        );
                    }
                    driver.graph.add_transform(node, name, transform);
                }
                Component::Sink(sink) => {
                    let ((sender, deliveries), counters) =
                        (mpsc::channel(SINK_QUEUE), Arc::<SinkCounters>::default());
                    let (finite, out_of_time) = (!driver.is_live, out_of_time.clone());
                    let input = SinkInput {
                        name: name.clone(),
                        deliveries,
                        counters: Arc::clone(&counters),
                        finite,
                        state_dir: state_dir.map(Path::to_owned),
                        dead_letter_path: None,
                        dead_letter_max_bytes: None,
                        bequest: Arc::default(),
                        stopping: stopping.clone(),
                        out_of_time,
                    };
                    let running = sink.run(input);
                    // Said at once, as the other sinks may go on for a long time.
                    let task = tokio::spawn(async move {
                        running.await.inspect_err(|error| tracing::error!("{name}: {error:#}"))
                    });
                    driver.outlets.insert(node, Outlet { sender, given: 0, derived: 0 });
                    sinks.push(RunningSink { node, counters, task });
                }
            }
        }
        (Feeds { finite, live }, sinks)
    }
}
