//! Turns a description into the engine's nodes.

use anyhow::Context;

use super::Description;
use super::components::{Declared, Unbuilt};
use crate::pipeline::{Component, Node, Pipeline};

impl Description {
    /// Reads what the options point to, such as certificates. Needs a tokio runtime.
    pub fn build(self) -> anyhow::Result<Pipeline> {
        let read: Vec<String> = self.components.iter().flat_map(|it| it.inputs.clone()).collect();
        let mut nodes: Vec<Node> = Vec::new();
        for mut declared in self.components {
            let position = |input: &String| nodes.iter().position(|node| node.name == *input);
            let inputs: Vec<usize> = declared.inputs.iter().filter_map(position).collect();
            let components = declared.build().with_context(|| declared.name.clone())?;
            for (name, component) in declared.output_names().into_iter().zip(components) {
                // An output that nothing reads would only cost a copy of each batch.
                if name == declared.name || read.contains(&name) {
                    let (inputs, settings) = (inputs.clone(), declared.settings.clone());
                    nodes.push(Node { name, inputs, settings, component });
                }
            }
        }
        Ok(Pipeline::new(nodes))
    }
}

impl Declared {
    /// One component for each output.
    fn build(&mut self) -> anyhow::Result<Vec<Component>> {
        Ok(match self.options.take() {
            Some(Unbuilt::Source(options)) => vec![Component::Source(options.build()?)],
            Some(Unbuilt::Decoder(options)) => vec![Component::Decoder(options.build()?)],
            Some(Unbuilt::Transform(options)) => vec![Component::Transform(options.build()?)],
            Some(Unbuilt::Router(options)) => {
                options.build()?.into_iter().map(Component::Transform).collect()
            }
            Some(Unbuilt::Sink(options, safekeeping)) => {
                vec![Component::Sink(safekeeping.around(options.build()?))]
            }
            None => Vec::new(),
        })
    }
}
