//! Starts a pipeline's tasks, and ends them in order.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::checkpoint::{self, Store};
use super::driver::{self, DriverConfig, DriverOutcome};
use super::reload::Supervisor;
use super::{Checkpoint, Component, Node, Reading, Reload, RunMetrics, Sink, Summary};
use crate::delivery::{ConfiguredSink, SinkContext};
use crate::telemetry::{self, MetricsSnapshot, TelemetryOptions};

/// Barriers and commits that wait for the sinks, each with the acknowledgements before it.
const AWAITED_QUEUE: usize = 8192;
/// Limit: Reloads that wait while a sink that is down holds up the pipeline. Further ones are refused, unless they
/// change only the options of sinks.
const WAITING_PLANS: usize = 16;

/// A validated graph of components, ready to run.
pub struct Pipeline {
    nodes: Vec<Node>,
}

/// The handles and settings by which a caller stops, reloads and observes a run.
pub struct Control {
    /// Cancel it to stop reading and drain.
    pub stop: CancellationToken,
    pub drain_for: Duration,
    pub reading: Arc<Reading>,
    /// `None` if there is no telemetry server to read them.
    pub meters: Option<Arc<RunMetrics>>,
    pub restored: Checkpoint,
    pub store: Option<Store>,
    pub state_dir: Option<PathBuf>,
    /// Only for a live pipeline.
    pub reloads: Option<mpsc::Receiver<Reload>>,
}

impl Default for Control {
    fn default() -> Self {
        // Inside the 30 s that Kubernetes waits before it kills.
        let drain_for = Duration::from_secs(25);
        Self {
            stop: CancellationToken::new(),
            drain_for,
            reading: Arc::default(),
            meters: None,
            restored: Checkpoint::default(),
            store: None,
            state_dir: None,
            reloads: None,
        }
    }
}

impl Control {
    /// Listens, if there are options, and serves the run's meters for as long as the runtime lasts.
    pub async fn serve_telemetry(&mut self, options: Option<TelemetryOptions>) -> anyhow::Result<()> {
        let Some(options) = options else { return Ok(()) };
        let (meters, reading, stop) =
            (Arc::clone(self.meters.insert(Arc::default())), Arc::clone(&self.reading), self.stop.clone());
        let read = move || MetricsSnapshot { is_stopping: stop.is_cancelled(), ..meters.read(&reading) };
        tokio::spawn(telemetry::listen(options, read).await?);
        Ok(())
    }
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
            component: Component::Sink((Box::new(sink) as Box<dyn Sink>).into()),
        });
        Ok(())
    }

    /// For a straight pipeline without a sink.
    pub(crate) fn add_last_sink(&mut self, name: &str, sink: impl Sink) -> anyhow::Result<()> {
        let last = self.nodes.last().map(|node| node.name.clone()).unwrap_or_default();
        self.add_sink(name, &[&last], sink)
    }

    /// Puts a transform between a component and all that read it.
    pub(crate) fn insert_after(&mut self, input: &str, name: &str, transform: impl super::Transform) {
        let Some(at) = self.nodes.iter().position(|node| node.name == input) else { return };
        self.nodes
            .iter_mut()
            .flat_map(|node| &mut node.inputs)
            .filter(|input| **input >= at)
            .for_each(|input| *input += 1);
        let component = Component::Transform(Box::new(transform));
        self.nodes
            .insert(at + 1, Node { name: name.to_owned(), inputs: vec![at], settings: ().into(), component });
    }

    /// Gives all that one source has to each of the sinks.
    pub(crate) fn from_source_to_sinks(
        source: impl super::Source,
        decoder: impl super::Decoder,
        sinks: Vec<(String, ConfiguredSink)>,
    ) -> Self {
        let node = |name: &str, inputs: &[usize], component| Node {
            name: name.to_owned(),
            inputs: inputs.to_vec(),
            settings: ().into(),
            component,
        };
        let mut nodes = vec![
            node("#source", &[], Component::Source(Box::new(source))),
            node("#decoder", &[0], Component::Decoder(Box::new(decoder))),
        ];
        nodes.extend(sinks.into_iter().map(|(name, sink)| node(&name, &[1], Component::Sink(sink))));
        Self { nodes }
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

    /// Whether some source waits for more input, so that the run does not end by itself.
    pub(crate) fn is_live(&self) -> bool {
        self.nodes.iter().any(|node| matches!(&node.component, Component::Source(source) if source.is_live()))
    }

    pub(crate) async fn run_with(self, control: Control) -> Summary {
        let Control { stop, drain_for, reading, meters, restored, store, state_dir, mut reloads } = control;
        let (is_live, draining) = (self.is_live(), stop.child_token());
        let is_pipe = |node: &Node| matches!(&node.component, Component::Source(source) if source.is_pipe());
        let context = SinkContext {
            finite: !is_live,
            reloads: reloads.is_some(),
            // Without a state folder, a command that ends by itself is simply run again.
            reads_pipe: self.nodes.iter().any(is_pipe) && (is_live || state_dir.is_some()),
            state_dir,
            draining: draining.clone(),
            drain_for,
            ..SinkContext::default()
        };
        let mut supervisor = Supervisor::new(context, meters.clone());
        supervisor.assign_buffers(&self.nodes);
        let (plan, _) = supervisor.start(self.nodes);
        let ((awaited, queue), (next_plans, plans)) =
            (mpsc::channel(AWAITED_QUEUE), mpsc::channel(WAITING_PLANS));
        let (saves_checkpoints, reading_now) = (store.is_some(), Arc::clone(&reading));
        let config = DriverConfig {
            is_live,
            saves_checkpoints,
            stop: stop.child_token(),
            reading: reading_now,
            meters,
            awaited,
            plans,
        };
        let saver = tokio::spawn(checkpoint::save_in_order(queue, store));
        // On a task of its own, the driver shares the workers' caches and needs no thread woken for it.
        let mut driving = tokio::spawn(driver::drive(plan, restored, config));
        let DriverOutcome { read, superseded, read_all } = loop {
            tokio::select! {
                driven = &mut driving => {
                    break driven.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
                }
                Some(Reload(next, answer)) = async { reloads.as_mut()?.recv().await } => {
                    let outcome = match stop.is_cancelled() {
                        true => Err(anyhow!("etcdship is stopping")),
                        false => supervisor.reload(next.nodes, &next_plans).await,
                    };
                    let _ = answer.send(outcome);
                }
            }
        };
        // A plan that the driver never took holds the handles of its new sinks.
        drop((next_plans, reloads));
        // A follower's sinks never give up by themselves, not even when its pipe has ended.
        if is_live {
            draining.cancel();
        }
        let sinks = supervisor.summaries(read).await;
        let (mut acknowledged, _) = saver.await.unwrap_or_default();
        acknowledged.retain(|_| !sinks.iter().any(|sink| sink.forgot_acknowledged));
        Summary { read, superseded, read_failures: reading.failures(), read_all, sinks, acknowledged }
    }
}
