//! Starts a run's sinks, and works out what a reload changes.
//!
//! Sinks are replaced and removed here, at once: the driver may be waiting for the very sink that the
//! reload mends. All else is the driver's to change, between two batches.

use std::sync::atomic::Ordering;

use anyhow::{anyhow, ensure};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::graph::{Plan, is_source_kept};
use super::outlet::{RunningSink, Terms};
use super::{Component, Node, Pipeline, Sink, SinkSummary};

const MOST_FAILED: usize = 16;

/// A pipeline to put in place of the running one, and where to say what has changed, or why nothing has.
pub struct Reload(pub Pipeline, pub oneshot::Sender<anyhow::Result<String>>);

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Source { is_replaceable: bool },
    Transform,
    Sink,
}

pub struct Supervisor {
    terms: Terms,
    /// As of the last reload, which the driver may not have caught up with.
    nodes: Vec<Node<Role>>,
    sinks: Vec<RunningSink>,
    /// The sinks that reloads have removed, until they have ended.
    leaving: Vec<(String, CancellationToken)>,
    farewells: JoinSet<SinkSummary>,
    /// The last of those that ended with records undelivered, for the run's summary.
    failed: Vec<SinkSummary>,
}

impl Supervisor {
    pub fn new(terms: Terms) -> Self {
        Self {
            terms,
            nodes: Vec::new(),
            sinks: Vec::new(),
            leaving: Vec::new(),
            farewells: JoinSet::new(),
            failed: Vec::new(),
        }
    }

    /// Changes nothing if it fails.
    pub async fn reload(&mut self, nodes: Vec<Node>, plans: &mpsc::Sender<Plan>) -> anyhow::Result<String> {
        let next = outline(&nodes);
        self.check(&next)?;
        let changes = changes(&self.nodes, &next);
        let is_alike = |(old, new): (&Node<Role>, &Node<Role>)| {
            (&old.name, &old.inputs, old.component) == (&new.name, &new.inputs, new.component)
                && (old.component == Role::Sink || old.settings == new.settings)
        };
        let keeps_graph = self.nodes.len() == next.len() && self.nodes.iter().zip(&next).all(is_alike);
        let room = (!keeps_graph).then(|| plans.try_reserve()).transpose();
        let room = room.map_err(|_| anyhow!("earlier reloads still wait for a sink that is down"))?;
        let (plan, successors) = self.start(nodes);
        room.into_iter().zip([plan]).for_each(|(room, plan)| room.send(plan));
        self.remove_dropped_sinks();
        self.post_sinks();
        for Successor(heirs, sink) in successors {
            // A sink that has failed in the meantime has said so.
            let _ = heirs.send(sink).await;
        }
        Ok(changes)
    }

    /// Starts the sinks that are not running. Returns the driver's part, and the sinks that have changed.
    pub fn start(&mut self, nodes: Vec<Node>) -> (Plan, Vec<Successor>) {
        let (before, mut successors) = (std::mem::replace(&mut self.nodes, outline(&nodes)), Vec::new());
        let waits =
            |node: &Node| matches!(&node.component, Component::Source(it) if it.has_waiting_senders());
        self.terms.is_awaited.store(nodes.iter().any(waits), Ordering::Relaxed);
        let plan = nodes.into_iter().map(|node| {
            let (node, component) = node.with(());
            let component = match component {
                Component::Source(source) => Component::Source(source),
                Component::Decoder(decoder) => Component::Decoder(decoder),
                Component::Transform(transform) => Component::Transform(transform),
                Component::Sink(sink) if let Some(running) = self.sink(&node.name) => {
                    let has_changed = !before.iter().any(|old| old.is_same_as(&node));
                    successors.extend(has_changed.then(|| Successor(running.successors.clone(), sink)));
                    Component::Sink(None)
                }
                Component::Sink(sink) => {
                    let namesake = self.leaving.iter().rfind(|(name, _)| *name == node.name);
                    let after = namesake.map(|(_, ended)| ended.clone());
                    let (running, outlet) = RunningSink::start(&node.name, sink, &self.terms, after);
                    self.sinks.push(running);
                    Component::Sink(Some(outlet))
                }
            };
            node.with(component).0
        });
        let plan = plan.collect();
        self.post_sinks();
        (plan, successors)
    }

    fn post_sinks(&self) {
        if let Some(meters) = &self.terms.meters {
            meters.posted().sinks =
                self.sinks.iter().map(|it| (it.name.clone(), it.counters.clone())).collect();
        }
    }

    /// Waits for all sinks to end.
    pub async fn summaries(mut self, read: u64) -> Vec<SinkSummary> {
        self.failed.extend(self.farewells.join_all().await.into_iter().filter(|sink| !sink.succeeded()));
        let running = futures_util::future::join_all(self.sinks.into_iter().map(|sink| sink.summary(read)));
        running.await.into_iter().chain(self.failed).collect()
    }

    fn sink(&self, name: &str) -> Option<&RunningSink> {
        self.sinks.iter().find(|sink| sink.name == name)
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
        for Node { name, settings, .. } in next.iter().filter(|node| node.component == Role::Sink) {
            let old = self.nodes.iter().find(|old| old.name == *name);
            let Some((old, running)) = old.zip(self.sink(name)) else { continue };
            ensure!(!running.ended.is_cancelled(), "`{name}` has failed, and only a restart brings it back");
            ensure!(
                old.settings["buffer"] == settings["buffer"],
                "to add, change or remove the `buffer` of `{name}` takes a restart"
            );
        }
        Ok(())
    }

    fn remove_dropped_sinks(&mut self) {
        let ended = std::iter::from_fn(|| self.farewells.try_join_next()).flatten();
        self.failed.extend(ended.filter(|sink| !sink.succeeded()));
        self.failed.drain(..self.failed.len().saturating_sub(MOST_FAILED));
        self.leaving.retain(|(_, ended)| !ended.is_cancelled());
        let is_kept = |name: &str| self.nodes.iter().any(|it| it.name == name && it.component == Role::Sink);
        for sink in self.sinks.extract_if(.., |sink| !is_kept(&sink.name)) {
            self.leaving.push((sink.name.clone(), sink.ended.clone()));
            let ending = sink.remove();
            self.farewells.spawn(async {
                let summary = ending.await;
                tracing::info!("removed {summary}");
                summary
            });
        }
    }
}

/// A changed sink, and the way to the one that it replaces.
pub struct Successor(mpsc::Sender<Box<dyn Sink>>, Box<dyn Sink>);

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
