//! The transforms, and the ways from each node to the next.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Decoder, Sink, Source, Transform};
use crate::record::Batch;

pub enum Component {
    Source(Box<dyn Source>),
    Decoder(Box<dyn Decoder>),
    Transform(Box<dyn Transform>),
    Sink(Box<dyn Sink>),
}

pub struct Node {
    pub name: String,
    /// Indices of earlier nodes, so that there can be no cycle.
    pub inputs: Vec<usize>,
    /// Its type and options as they were written, by which a reload tells what has changed.
    pub settings: serde_json::Value,
    pub component: Component,
}

/// A batch for the sink at this node.
pub type Outgoing = (usize, Arc<Batch>);

pub struct Graph {
    /// For each node, those that take its output.
    consumers: Vec<Vec<usize>>,
    transforms: BTreeMap<usize, (String, Box<dyn Transform>)>,
}

impl Graph {
    pub fn new(nodes: &[Node]) -> Self {
        let consumers_of =
            |node| (0..nodes.len()).filter(|&other| nodes[other].inputs.contains(&node)).collect();
        Self { consumers: (0..nodes.len()).map(consumers_of).collect(), transforms: BTreeMap::new() }
    }

    pub fn add_transform(&mut self, node: usize, name: String, transform: Box<dyn Transform>) {
        self.transforms.insert(node, (name, transform));
    }

    pub fn consumers(&self, node: usize) -> &[usize] {
        &self.consumers[node]
    }

    /// Takes the output of `node` through every transform after it.
    pub fn push(&mut self, node: usize, batch: Batch, outgoing: &mut Vec<Outgoing>) {
        if batch.is_empty() {
            return;
        }
        // The last consumer gets the last reference, so a straight pipeline copies nothing.
        let shares = std::iter::repeat_n(Arc::new(batch), self.consumers[node].len());
        for (index, share) in shares.enumerate() {
            let consumer = self.consumers[node][index];
            match self.transforms.get_mut(&consumer) {
                Some((_, transform)) => {
                    let mut batch = Arc::unwrap_or_clone(share);
                    transform.apply(&mut batch);
                    self.push(consumer, batch, outgoing);
                }
                None => outgoing.push((consumer, share)),
            }
        }
    }

    /// Asks each transform for new records, upstream ones first.
    pub fn collect(
        &mut self,
        mut ask: impl FnMut(&mut dyn Transform) -> Batch,
        outgoing: &mut Vec<Outgoing>,
    ) {
        for node in 0..self.consumers.len() {
            if let Some(batch) = self.transforms.get_mut(&node).map(|(_, transform)| ask(transform.as_mut()))
            {
                self.push(node, batch, outgoing);
            }
        }
    }

    pub fn snapshots(&self) -> BTreeMap<String, serde_json::Value> {
        self.transforms
            .values()
            .filter_map(|(name, transform)| Some((name.clone(), transform.snapshot()?)))
            .collect()
    }
}
