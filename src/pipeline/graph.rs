//! The graph of running components, and how batches flow through it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};

use super::sink_handle::SinkHandle;
use super::{Decoder, Flush, Keys, Source, Transform};
use crate::delivery::ConfiguredSink;
use crate::record::Batch;
use crate::state::Format;
use crate::telemetry::{MetricsSnapshot, metrics};

/// A sink is a [`ConfiguredSink`] until it is started, and then a [`SinkHandle`].
pub enum Component<S = ConfiguredSink> {
    Source(Box<dyn Source>),
    Decoder(Box<dyn Decoder>),
    Transform(Box<dyn Transform>),
    Sink(S),
}

pub struct Node<C = Component> {
    pub name: String,
    /// Indices of earlier nodes, so that there can be no cycle.
    pub inputs: Vec<usize>,
    /// Its type and options as they were written, which a reload compares to find changes.
    pub settings: Value,
    pub component: C,
}

impl<C> Node<C> {
    /// The same node with another component, and the one that it had.
    pub fn with<D>(self, component: D) -> (Node<D>, C) {
        (Node { name: self.name, inputs: self.inputs, settings: self.settings, component }, self.component)
    }

    pub fn is_same_as<D>(&self, other: &Node<D>) -> bool {
        self.name == other.name && self.settings == other.settings
    }
}

/// The decoder that reads the source at `index`.
pub fn decoder_of<C>(nodes: &[Node<C>], index: usize) -> Option<usize> {
    nodes.iter().position(|node| node.inputs.contains(&index))
}

/// Whether the source at `index` is in `others` too, with the same options and the same decoder.
pub fn is_source_kept<C, D>(nodes: &[Node<C>], index: usize, others: &[Node<D>]) -> bool {
    let other = others.iter().position(|other| other.is_same_as(&nodes[index]));
    let decoders = decoder_of(nodes, index).zip(other.and_then(|other| decoder_of(others, other)));
    decoders.is_some_and(|(own, other)| nodes[own].is_same_as(&others[other]))
}

/// What the driver is to run.
pub type Plan = Vec<Node<Component<PlannedSink>>>;

pub enum PlannedSink {
    Started(SinkHandle),
    /// One that the driver has already, under this name.
    Running(String),
}

pub enum Stage {
    Source,
    Decoder(Box<dyn Decoder>),
    Transform(Box<dyn Transform>),
    Sink(SinkHandle),
}

/// A batch for the sink at this node.
pub type Outgoing = (usize, Arc<Batch>);

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node<Stage>>,
    /// For each node, those that take its output.
    consumers: Vec<Vec<usize>>,
    /// For each node, the records that it has received and sent.
    counts: Vec<[u64; 2]>,
}

impl Graph {
    /// Ends the transforms that have no successor in `plan`, so that what they hold is not lost.
    pub fn finish_dropped(&mut self, plan: &Plan, outgoing: &mut Vec<Outgoing>) {
        for index in 0..self.nodes.len() {
            if !(0..plan.len()).any(|next| predecessor(plan, next, &self.nodes) == Some(index))
                && let Stage::Transform(transform) = &mut self.nodes[index].component
            {
                let batch = transform.flush(Flush::End);
                self.push(index, batch, outgoing);
            }
        }
    }

    /// Changes the graph to `plan`, and returns the sources that are not running yet. An unchanged transform is kept.
    /// Any other starts from its predecessor's state, or else from `saved`.
    pub fn adopt(&mut self, plan: Plan, saved: &BTreeMap<String, Value>) -> Vec<(String, Box<dyn Source>)> {
        let saved = saved_for(&plan, saved);
        let counts_of =
            |name: &str| self.nodes.iter().position(|old| old.name == name).map(|at| self.counts[at]);
        self.counts = plan.iter().map(|node| counts_of(&node.name).unwrap_or_default()).collect();
        let pasts: Vec<_> = (0..plan.len())
            .map(|index| (is_source_kept(&plan, index, &self.nodes), predecessor(&plan, index, &self.nodes)))
            .collect();
        let (mut before, mut sources) = (Vec::from_iter(self.nodes.drain(..).map(Some)), Vec::new());
        for (node, (is_kept_source, predecessor)) in plan.into_iter().zip(pasts) {
            let (node, component) = node.with(());
            let old = match &component {
                Component::Sink(PlannedSink::Started(_)) => None,
                Component::Sink(PlannedSink::Running(name)) => {
                    before.iter().position(|old| old.as_ref().is_some_and(|old| old.name == *name))
                }
                _ => predecessor,
            };
            let old = old.and_then(|at| before[at].take());
            let is_same = old.as_ref().is_some_and(|old| old.settings == node.settings);
            let stage = match (component, old.map(|old| old.component)) {
                (Component::Source(source), _) => {
                    sources.extend((!is_kept_source).then(|| (node.name.clone(), source)));
                    Stage::Source
                }
                (Component::Decoder(decoder), _) => Stage::Decoder(decoder),
                (Component::Transform(_), Some(Stage::Transform(mut old))) if is_same => {
                    old.note_reload();
                    Stage::Transform(old)
                }
                (Component::Transform(transform), Some(Stage::Transform(mut old))) => {
                    restored(transform, &node.name, old.state().and_then(|old| old.save(Keys::All)).as_ref())
                }
                (Component::Transform(transform), _) => {
                    restored(transform, &node.name, saved.get(&node.name).copied())
                }
                (Component::Sink(PlannedSink::Started(sink_handle)), _)
                | (Component::Sink(_), Some(Stage::Sink(sink_handle))) => Stage::Sink(sink_handle),
                (Component::Sink(_), _) => unreachable!("only a running sink comes without an outlet"),
            };
            self.nodes.push(node.with(stage).0);
        }
        let all = 0..self.nodes.len();
        let consumers_of =
            |node| all.clone().filter(|&other| self.nodes[other].inputs.contains(&node)).collect();
        self.consumers = all.clone().map(consumers_of).collect();
        sources
    }

    /// The node that decodes the source with this name.
    pub fn decoder(&self, source: &str) -> Option<(usize, &dyn Decoder)> {
        let index = decoder_of(&self.nodes, self.nodes.iter().position(|node| node.name == source)?)?;
        match &self.nodes[index].component {
            Stage::Decoder(decoder) => Some((index, decoder.as_ref())),
            _ => None,
        }
    }

    pub fn sink_handle(&mut self, node: usize) -> Option<&mut SinkHandle> {
        match &mut self.nodes[node].component {
            Stage::Sink(sink_handle) => Some(sink_handle),
            _ => None,
        }
    }

    pub fn sink_handles(&self) -> impl Iterator<Item = &SinkHandle> {
        self.nodes.iter().filter_map(|node| match &node.component {
            Stage::Sink(sink_handle) => Some(sink_handle),
            _ => None,
        })
    }

    /// Takes the output of `node` through every transform after it.
    pub fn push(&mut self, node: usize, batch: Batch, outgoing: &mut Vec<Outgoing>) {
        if batch.is_empty() {
            return;
        }
        self.counts[node][1] += batch.len() as u64;
        // The last consumer gets the last reference, so a straight pipeline copies nothing.
        let shares = std::iter::repeat_n(Arc::new(batch), self.consumers[node].len());
        for (index, share) in shares.enumerate() {
            let consumer = self.consumers[node][index];
            self.counts[consumer][0] += share.len() as u64;
            match &mut self.nodes[consumer].component {
                Stage::Transform(transform) => {
                    let mut batch = Arc::unwrap_or_clone(share);
                    transform.apply(&mut batch);
                    self.push(consumer, batch, outgoing);
                }
                _ => outgoing.push((consumer, share)),
            }
        }
    }

    /// Asks each transform for new records, upstream ones first.
    pub fn flush(&mut self, why: Flush<'_>, outgoing: &mut Vec<Outgoing>) {
        for node in 0..self.nodes.len() {
            if let Stage::Transform(transform) = &mut self.nodes[node].component {
                let batch = transform.flush(why);
                self.push(node, batch, outgoing);
            }
        }
    }

    pub fn transforms(&mut self) -> impl Iterator<Item = (&String, &mut Box<dyn Transform>)> {
        self.nodes.iter_mut().filter_map(|node| match &mut node.component {
            Stage::Transform(transform) => Some((&node.name, transform)),
            _ => None,
        })
    }

    pub fn measure(&mut self) -> MetricsSnapshot {
        let mut readings = MetricsSnapshot::default();
        for (node, &[received, sent]) in self.nodes.iter_mut().zip(&self.counts) {
            let Stage::Transform(transform) = &mut node.component else { continue };
            transform.measure(&mut readings);
            let superseded =
                Some((metrics::SUPERSEDED, transform.superseded())).filter(|(_, count)| *count > 0);
            let counts = [(metrics::TRANSFORM_RECEIVED, received), (metrics::TRANSFORM_SENT, sent)];
            let sample =
                |(metric, count): (&'static metrics::Metric, u64)| metric.sample(&[&node.name], count as f64);
            readings.samples.extend(counts.into_iter().chain(superseded).map(sample));
        }
        readings
    }

    /// Each transform's state, by its name.
    pub fn save(&mut self, keys: Keys<'_>) -> BTreeMap<String, Value> {
        self.transforms()
            .filter_map(|(name, transform)| Some((name.clone(), transform.state()?.save(keys)?)))
            .collect()
    }
}

/// The node of `old` whose state the node at `index` inherits: the one with the same name and type. If exactly one
/// transform of a type is removed and one added, that counts as a rename.
fn predecessor<C, D>(next: &[Node<C>], index: usize, old: &[Node<D>]) -> Option<usize> {
    let Node { name, settings, .. } = &next[index];
    let kind = &settings["type"];
    let namesake = old.iter().position(|old| old.name == *name && old.settings["type"] == *kind);
    namesake.or_else(|| match (&unmatched(old, next, kind)[..], &unmatched(next, old, kind)[..]) {
        (&[gone], [_]) => Some(gone),
        _ => None,
    })
}

fn unmatched<C, D>(nodes: &[Node<C>], others: &[Node<D>], kind: &Value) -> Vec<usize> {
    let is_matched =
        |name: &str| others.iter().any(|other| other.name == name && other.settings["type"] == *kind);
    (0..nodes.len())
        .filter(|&at| nodes[at].settings["type"] == *kind && !is_matched(&nodes[at].name))
        .collect()
}

/// The saved state that each transform of `plan` goes on from, by the same rule as in a reload.
fn saved_for<'a>(plan: &Plan, saved: &'a BTreeMap<String, Value>) -> BTreeMap<String, &'a Value> {
    let as_node = |(name, state): (&String, &'a Value)| {
        let settings = json!({ "type": Format::name_of(state) });
        Node { name: name.clone(), inputs: Vec::new(), settings, component: state }
    };
    let (old, mut found): (Vec<_>, _) = (saved.iter().map(as_node).collect(), BTreeMap::new());
    let mut unused: BTreeSet<&String> = saved.keys().collect();
    for (index, node) in plan.iter().enumerate() {
        if let (Component::Transform(_), Some(at)) = (&node.component, predecessor(plan, index, &old)) {
            unused.remove(&old[at].name);
            found.insert(node.name.clone(), old[at].component);
        }
    }
    for name in unused {
        tracing::warn!("there is no transform `{name}` any more, so what it held or had open is forgotten");
    }
    found
}

fn restored(mut transform: Box<dyn Transform>, name: &str, state: Option<&Value>) -> Stage {
    if let Some(Err(error)) = transform.state().zip(state).map(|(state, saved)| state.load(saved)) {
        tracing::error!("`{name}` starts without its saved state, as {error:#}");
    }
    Stage::Transform(transform)
}
