//! Turns a description into the engine's nodes.

use anyhow::Context;

use super::Description;
use super::components::{Declared, Role, Unbuilt};
use super::reach::is_pushed_to;
use crate::delivery::ConfiguredSink;
use crate::pipeline::{Component, Node, Pipeline, Sink, Source};

impl Description {
    /// Reads what the options point to, such as certificates. Needs a tokio runtime.
    pub fn build(self) -> anyhow::Result<Pipeline> {
        let read: Vec<String> = self.components.iter().flat_map(|it| it.inputs.clone()).collect();
        let mut nodes = Nodes::default();
        self.components.into_iter().try_for_each(|declared| nodes.add_built(declared, &read))?;
        Ok(Pipeline::new(nodes.0))
    }

    /// Builds only the transforms. Each of `sources` stands in for the source that it names, or else for
    /// the first. Each of `sinks` gets what reaches the sink, or leaves the transform, that it names.
    pub fn build_between(
        self,
        sources: Vec<(Option<&str>, Box<dyn Source>)>,
        sinks: Vec<(&str, Box<dyn Sink>)>,
    ) -> anyhow::Result<Pipeline> {
        let (ends, transforms): (Vec<_>, Vec<_>) =
            self.components.into_iter().partition(|it| matches!(it.role, Role::Source | Role::Sink));
        let first = ends.iter().find(|it| it.role == Role::Source).map_or("", |source| &source.name);
        let mut read: Vec<String> = ends.iter().chain(&transforms).flat_map(|it| it.inputs.clone()).collect();
        read.extend(sinks.iter().map(|(name, _)| (*name).to_owned()));
        let mut nodes = Nodes::default();
        for (index, (name, source)) in sources.into_iter().enumerate() {
            nodes.add_stand_in(name.unwrap_or(first), index, &[], Component::Source(source));
        }
        transforms.into_iter().try_for_each(|declared| nodes.add_built(declared, &read))?;
        for (name, sink) in sinks {
            let inputs = ends.iter().find(|it| it.name == name).map(|sink| sink.inputs.clone());
            nodes.add_stand_in(
                name,
                "tap",
                &inputs.unwrap_or(vec![name.to_owned()]),
                Component::Sink(sink.into()),
            );
        }
        Ok(Pipeline::new(nodes.0))
    }

    /// Whether senders push to the source of this name, or else to the first.
    pub fn is_pushed_to(&self, name: Option<&str>) -> bool {
        is_pushed_to(name, &self.components)
    }

    pub fn sink_names(&self) -> Vec<&str> {
        self.components.iter().filter(|it| it.role == Role::Sink).map(|it| it.name.as_str()).collect()
    }

    /// Builds each sink on its own, or only the one that is named. Needs a tokio runtime.
    pub fn build_sinks(self, only: Option<&str>) -> Vec<(String, anyhow::Result<Box<dyn Sink>>)> {
        let build = |declared: Declared| match declared.options {
            Some(Unbuilt::Sink(options, _)) => Some((declared.name, options.build())),
            _ => None,
        };
        self.components
            .into_iter()
            .filter(|it| only.is_none_or(|name| name == it.name))
            .filter_map(build)
            .collect()
    }
}

#[derive(Default)]
struct Nodes(Vec<Node>);

impl Nodes {
    /// `read` is every output that something reads.
    fn add_built(&mut self, mut declared: Declared, read: &[String]) -> anyhow::Result<()> {
        let inputs = self.positions(&declared.inputs);
        let components = declared.build().with_context(|| declared.name.clone())?;
        for (name, component) in declared.output_names().into_iter().zip(components) {
            // A router's output that nothing reads would only cost a copy of each batch.
            if name == declared.name || read.contains(&name) {
                let (inputs, settings) = (inputs.clone(), declared.settings.clone());
                self.0.push(Node { name, inputs, settings, component });
            }
        }
        Ok(())
    }

    /// Several can stand in for one component. No component's own name has a `#`.
    fn add_stand_in(&mut self, of: &str, suffix: impl ToString, inputs: &[String], component: Component) {
        let (name, inputs) = (format!("{of}#{}", suffix.to_string()), self.positions(inputs));
        self.0.push(Node { name, inputs, settings: ().into(), component });
    }

    fn positions(&self, inputs: &[String]) -> Vec<usize> {
        let gives = |node: &Node, input: &str| {
            !matches!(node.component, Component::Sink(_)) && node.name.split('#').next() == Some(input)
        };
        let of_input = |input| (0..self.0.len()).filter(move |&at| gives(&self.0[at], input));
        inputs.iter().map(String::as_str).flat_map(of_input).collect()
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
            Some(Unbuilt::Sink(own, options)) => {
                let destination_id = Some(crate::sinks::destination_id(&self.settings));
                vec![Component::Sink(ConfiguredSink { sink: own.build()?, options, destination_id })]
            }
            None => Vec::new(),
        })
    }
}
