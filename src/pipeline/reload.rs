//! Starts a run's sinks, and works out what a reload changes.
//!
//! Sinks are replaced and removed here, at once: the driver may be waiting for the very sink that the
//! reload fixes. All else is the driver's to change, between two batches.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{anyhow, ensure};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::graph::{Plan, PlannedSink, is_source_kept};
use super::sink_handle::RunningSink;
use super::{Component, Node, Pipeline, RunMetrics, SinkSummary};
use crate::delivery::{ConfiguredSink, Replacement, SinkContext, SinkCounters, disk};

const MAX_FAILED: usize = 16;

/// A pipeline to replace the running one, and a channel for the list of changes or the reason for refusing it.
pub struct Reload(pub Pipeline, pub oneshot::Sender<anyhow::Result<String>>);

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Source { is_replaceable: bool },
    Transform,
    Sink,
}

pub struct Supervisor {
    context: Arc<SinkContext>,
    meters: Option<Arc<RunMetrics>>,
    /// As of the last reload, which the driver may not have caught up with.
    nodes: Vec<Node<Role>>,
    sinks: Vec<RunningSink>,
    /// The sinks that reloads have removed, until they have ended.
    leaving: Vec<(String, CancellationToken)>,
    removals: JoinSet<SinkSummary>,
    /// The latest removed sinks that ended with records undelivered, for the run's summary.
    failed: Vec<SinkSummary>,
}

impl Supervisor {
    pub fn new(context: SinkContext, meters: Option<Arc<RunMetrics>>) -> Self {
        Self {
            context: Arc::new(context),
            meters,
            nodes: Vec::new(),
            sinks: Vec::new(),
            leaving: Vec::new(),
            removals: JoinSet::new(),
            failed: Vec::new(),
        }
    }

    /// Changes nothing if it fails.
    pub async fn reload(&mut self, nodes: Vec<Node>, plans: &mpsc::Sender<Plan>) -> anyhow::Result<String> {
        let next = outline(&nodes);
        self.check(&next)?;
        self.check_for_exchanged_names(&nodes)?;
        let changes = changes(&self.nodes, &next);
        let is_alike = |(old, new): (&Node<Role>, &Node<Role>)| {
            (&old.name, &old.inputs, old.component) == (&new.name, &new.inputs, new.component)
                && (old.component == Role::Sink || old.settings == new.settings)
        };
        let keeps_graph = self.nodes.len() == next.len() && self.nodes.iter().zip(&next).all(is_alike);
        let room = (!keeps_graph).then(|| plans.try_reserve()).transpose();
        let room = room.map_err(|_| anyhow!("earlier reloads still wait for a sink that is down"))?;
        let (plan, changed) = self.start(nodes);
        if let Some(room) = room {
            room.send(plan);
        }
        self.remove_dropped_sinks();
        self.post_sinks();
        for (running, replacement) in changed {
            // A sink that has failed in the meantime has said so.
            let _ = running.send(replacement).await;
        }
        Ok(changes)
    }

    /// Before the first start, finds a sink for each buffer that an earlier run has left. A buffer without one
    /// fails the run.
    pub fn assign_buffers(&mut self, nodes: &[Node]) {
        let Some(state_dir) = &self.context.state_dir else { return };
        let sinks: Vec<_> = sinks_in(nodes).map(|(name, sink)| (name, sink.destination_id)).collect();
        for (folder, records) in disk::assign_to_sinks(state_dir, &sinks) {
            let (records, error) = match records {
                Ok(records) => (records, disk::left_behind(&folder.dir, records)),
                Err(error) => (0, error.context(format!("cannot read the buffer {}", folder.dir.display()))),
            };
            tracing::error!("{}: {error:#}", folder.sink);
            let counters = SinkCounters::default();
            counters.add_recovered(records);
            counters.set_buffered(records);
            self.failed.push(SinkSummary::new(&folder.sink, 0, &counters, Err(error)));
        }
    }

    /// Starts the sinks that are not running. Returns the driver's part, and the sinks that have changed.
    pub fn start(&mut self, nodes: Vec<Node>) -> (Plan, Vec<ChangedSink>) {
        let (before, mut changed) = (std::mem::replace(&mut self.nodes, outline(&nodes)), Vec::new());
        let waits =
            |node: &Node| matches!(&node.component, Component::Source(it) if it.has_waiting_senders());
        self.context.is_awaited.store(nodes.iter().any(waits), Ordering::Relaxed);
        let plan = nodes.into_iter().map(|node| {
            let (node, component) = node.with(());
            let component = match component {
                Component::Source(source) => Component::Source(source),
                Component::Decoder(decoder) => Component::Decoder(decoder),
                Component::Transform(transform) => Component::Transform(transform),
                Component::Sink(sink) if let Some(running) = self.running_as(&node.name, &sink) => {
                    let former_name = std::mem::replace(&mut running.name, node.name.clone());
                    running.destination_id = sink.destination_id;
                    if !before.iter().any(|old| old.is_same_as(&node)) {
                        changed.push((running.replacements.clone(), Replacement(node.name.clone(), sink)));
                    }
                    Component::Sink(PlannedSink::Running(former_name))
                }
                Component::Sink(sink) => {
                    let namesake = self.leaving.iter().rfind(|(name, _)| *name == node.name);
                    let after = namesake.map(|(_, ended)| ended.clone());
                    let (running, sink_handle) = RunningSink::start(&node.name, sink, &self.context, after);
                    self.sinks.push(running);
                    Component::Sink(PlannedSink::Started(sink_handle))
                }
            };
            node.with(component).0
        });
        let plan = plan.collect();
        self.post_sinks();
        (plan, changed)
    }

    /// The running sink of this name, or else one whose name is no longer in use and that has the same destination.
    fn running_as(&mut self, name: &str, sink: &ConfiguredSink) -> Option<&mut RunningSink> {
        let is_renamed = |running: &RunningSink| {
            sink.destination_id.is_some()
                && running.destination_id == sink.destination_id
                && !running.ended.is_cancelled()
                && !has_sink(&self.nodes, &running.name)
        };
        let namesake = self.sinks.iter().position(|running| running.name == name);
        let position = namesake.or_else(|| self.sinks.iter().position(is_renamed))?;
        self.sinks.get_mut(position)
    }

    fn post_sinks(&self) {
        if let Some(meters) = &self.meters {
            meters.published().sinks =
                self.sinks.iter().map(|it| (it.name.clone(), it.counters.clone())).collect();
        }
    }

    /// Waits for all sinks to end.
    pub async fn summaries(mut self, read: u64) -> Vec<SinkSummary> {
        self.failed.extend(self.removals.join_all().await.into_iter().filter(|sink| !sink.succeeded()));
        let running = futures_util::future::join_all(self.sinks.into_iter().map(|sink| sink.summary(read)));
        running.await.into_iter().chain(self.failed).collect()
    }

    fn check(&self, next: &[Node<Role>]) -> anyhow::Result<()> {
        for (nodes, others) in [(&self.nodes[..], next), (next, &self.nodes)] {
            for (index, Node { name, component, .. }) in nodes.iter().enumerate() {
                let is_fixed = *component == Role::Source { is_replaceable: false };
                ensure!(
                    !is_fixed || is_source_kept(nodes, index, others),
                    "`{name}` cannot be read again from where it is, so to add, change or remove it or its \
                     `parse_etcd` takes a restart"
                );
            }
        }
        for sink in self.sinks.iter().filter(|sink| has_sink(next, &sink.name)) {
            ensure!(
                !sink.ended.is_cancelled(),
                "`{}` has failed, and only a restart brings it back",
                sink.name
            );
        }
        Ok(())
    }

    /// Undelivered records stay with a sink's name, so they would each go to the other destination.
    fn check_for_exchanged_names(&self, next: &[Node]) -> anyhow::Result<()> {
        let next_id = |name: &str| {
            sinks_in(next).find(|(other, _)| *other == name).map(|(_, sink)| sink.destination_id)
        };
        for (one, other) in self.sinks.iter().flat_map(|one| self.sinks.iter().map(move |other| (one, other)))
        {
            let is_exchange = one.destination_id != other.destination_id
                && next_id(&one.name) == Some(other.destination_id)
                && next_id(&other.name) == Some(one.destination_id);
            ensure!(
                !is_exchange,
                "`{}` and `{}` would get each other's undelivered records; give one of them a new name first",
                one.name,
                other.name
            );
        }
        Ok(())
    }

    fn remove_dropped_sinks(&mut self) {
        let ended = std::iter::from_fn(|| self.removals.try_join_next()).flatten();
        self.failed.extend(ended.filter(|sink| !sink.succeeded()));
        self.failed.drain(..self.failed.len().saturating_sub(MAX_FAILED));
        self.leaving.retain(|(_, ended)| !ended.is_cancelled());
        for sink in self.sinks.extract_if(.., |sink| !has_sink(&self.nodes, &sink.name)) {
            self.leaving.push((sink.name.clone(), sink.ended.clone()));
            let ending = sink.remove();
            self.removals.spawn(async {
                let summary = ending.await;
                tracing::info!("removed {summary}");
                summary
            });
        }
    }
}

/// The channel to a running sink, and the sink that is to replace it.
pub type ChangedSink = (mpsc::Sender<Replacement>, Replacement);

fn has_sink(nodes: &[Node<Role>], name: &str) -> bool {
    nodes.iter().any(|node| node.name == name && node.component == Role::Sink)
}

fn sinks_in(nodes: &[Node]) -> impl Iterator<Item = (&str, &ConfiguredSink)> {
    nodes.iter().filter_map(|node| match &node.component {
        Component::Sink(sink) => Some((node.name.as_str(), sink)),
        _ => None,
    })
}

fn outline(nodes: &[Node]) -> Vec<Node<Role>> {
    let outline = |Node { name, inputs, settings, component }: &Node| Node {
        name: name.clone(),
        inputs: inputs.clone(),
        settings: settings.clone(),
        component: match component {
            Component::Source(source) => Role::Source { is_replaceable: source.is_replaceable() },
            Component::Decoder(_) | Component::Transform(_) => Role::Transform,
            Component::Sink(_) => Role::Sink,
        },
    };
    nodes.iter().map(outline).collect()
}

/// Such as "added `a`; changed `b`, `c`".
fn changes(before: &[Node<Role>], after: &[Node<Role>]) -> String {
    let written = |nodes: &[Node<Role>], name: &str| {
        let node = nodes.iter().find(|node| node.name == name)?;
        let inputs: Vec<String> = node.inputs.iter().map(|&input| nodes[input].name.clone()).collect();
        Some((inputs, node.settings.clone()))
    };
    let mut lists = [("added", Vec::new()), ("changed", Vec::new()), ("removed", Vec::new())];
    for Node { name, .. } in
        after.iter().chain(before.iter().filter(|old| written(after, &old.name).is_none()))
    {
        let list = match (written(before, name), written(after, name)) {
            (None, _) => 0,
            (_, None) => 2,
            (old, new) if old != new => 1,
            _ => continue,
        };
        lists[list].1.push(format!("`{name}`"));
    }
    let said = lists.iter().filter(|(_, names)| !names.is_empty());
    let said: Vec<String> = said.map(|(what, names)| format!("{what} {}", names.join(", "))).collect();
    if said.is_empty() { "nothing has changed".to_owned() } else { said.join("; ") }
}
