//! From YAML or flags to one checked description of a pipeline. Every fault is reported at once.

mod components;
mod problem;
mod topology;
mod variables;
mod yaml;

use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::Value;

use crate::options::Period;
use crate::pipeline::{Component, Node, Pipeline};
use crate::wording;
use components::{Declared, Role, Unbuilt};
pub use problem::Problem;
use variables::Substituted;

/// A pipeline whose options and topology have been checked, with inputs before their consumers.
pub struct Description {
    components: Vec<(String, Vec<usize>, Value, Unbuilt)>,
    /// Whether a sink writes to standard output, and whether one does not.
    pub prints: bool,
    pub ships: bool,
    pub run: RunOptions,
}

/// The options of a pipeline as a whole.
#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// Where checkpoints, buffers and dead letters are kept.
    pub state_dir: Option<PathBuf>,
    /// How long a stop may take before the rest is left for the next run.
    pub drain_for: Option<Period>,
    /// The sinks that have a buffer in the state folder.
    pub buffered_sinks: Vec<String>,
}

impl Description {
    /// Each error is a line that starts with `file:line:column`.
    pub fn from_file(path: &Path) -> Result<Self, Vec<String>> {
        let name = path.display().to_string();
        let text =
            std::fs::read_to_string(path).map_err(|error| vec![format!("cannot read {name}: {error}")])?;
        Self::from_yaml(&name, &text)
    }

    fn from_yaml(name: &str, text: &str) -> Result<Self, Vec<String>> {
        let (mut tree, places) =
            yaml::read(text).map_err(|(place, message)| vec![place.show(name, &message)])?;
        let mut problems = Vec::new();
        let substituted =
            variables::substitute(&mut tree, &|variable| std::env::var(variable).ok(), &mut problems);
        Self::check(tree, None, &substituted, problems).map_err(|problems| {
            let mut placed: Vec<_> = problems.iter().map(|problem| (places.of(problem), problem)).collect();
            placed.sort_by_key(|(place, _)| *place);
            placed.into_iter().map(|(place, problem)| place.show(name, &problem.to_string())).collect()
        })
    }

    /// From the tree that a YAML file would have given.
    /// `tapped` names a transform to which the caller will add a sink.
    pub fn from_tree(tree: Value, tapped: Option<&str>) -> Result<Self, Vec<Problem>> {
        Self::check(tree, tapped, &Substituted::default(), Vec::new())
    }

    fn check(
        tree: Value,
        tapped: Option<&str>,
        substituted: &Substituted,
        mut problems: Vec<Problem>,
    ) -> Result<Self, Vec<Problem>> {
        const KEYS: [&str; 5] = ["sources", "transforms", "sinks", "state_dir", "drain_for"];
        let mut run = RunOptions::default();
        let Value::Object(sections) = tree else {
            return Err(vec![Problem::at(
                &[],
                "a pipeline is a mapping with `sources`, `transforms` and `sinks`",
            )]);
        };
        let mut declared: Vec<Declared> = Vec::new();
        for (section, value) in sections {
            match (section.as_str(), value) {
                ("sources" | "transforms" | "sinks", Value::Object(components)) => {
                    let read = |(name, value)| components::read(&section, name, value, &mut problems);
                    declared.extend(components.into_iter().map(read));
                }
                ("sources" | "transforms" | "sinks", _) => {
                    problems.push(Problem::at(&[&section], "expected a mapping of names to components"))
                }
                ("state_dir" | "drain_for", Value::Null) => {}
                ("state_dir", Value::String(path)) => {
                    run.state_dir = Some(path.into()).filter(|path: &PathBuf| !path.as_os_str().is_empty())
                }
                ("state_dir", _) => problems.push(Problem::at(&[&section], "expected the path of a folder")),
                ("drain_for", value) => match serde_json::from_value(value) {
                    Ok(period) => run.drain_for = Some(period),
                    Err(error) => problems.push(Problem::at(&[&section], error.to_string())),
                },
                (key, _) => problems
                    .push(Problem::at_key(&[key], format!("unknown key{}", wording::suggestion(key, KEYS)))),
            }
        }
        run.buffered_sinks =
            declared.iter().filter(|it| it.buffers_on_disk()).map(|it| it.name.clone()).collect();
        for sink in run.buffered_sinks.iter().filter(|_| run.state_dir.is_none()) {
            let why = "a disk buffer needs a state folder: `state_dir`, or --state-dir";
            problems.push(Problem::at_key(&["sinks", sink, "buffer"], why));
        }
        declared.extend(tapped.map(Declared::tap));
        let order = topology::check(&declared, &mut problems);
        if !problems.is_empty() {
            return Err(substituted.without_follow_ups(problems));
        }
        let sinks = || declared.iter().filter(|component| component.role == Role::Sink);
        let (prints, ships) =
            (sinks().any(|sink| sink.kind == "stdout"), sinks().any(|sink| sink.kind != "stdout"));
        let names: Vec<String> = order.iter().map(|&index| declared[index].name.clone()).collect();
        let components = order.into_iter().filter_map(|index| {
            let component = &mut declared[index];
            let inputs = component
                .inputs
                .iter()
                .filter_map(|input| names.iter().position(|name| name == input))
                .collect();
            Some((component.name.clone(), inputs, component.settings.take(), component.options.take()?))
        });
        Ok(Self { components: components.collect(), prints, ships, run })
    }

    /// Reads what the options point to, such as certificates. Needs a tokio runtime.
    pub fn build(self) -> anyhow::Result<Pipeline> {
        let node = |(name, inputs, settings, options): (String, _, _, _)| {
            let component = match options {
                Unbuilt::Source(options) => options.build().map(Component::Source),
                Unbuilt::Decoder(options) => options.build().map(Component::Decoder),
                Unbuilt::Transform(options) => options.build().map(Component::Transform),
                Unbuilt::Sink(options, safekeeping) => {
                    options.build().map(|sink| Component::Sink(safekeeping.around(sink)))
                }
            };
            Ok(Node { component: component.with_context(|| name.clone())?, name, inputs, settings })
        };
        self.components.into_iter().map(node).collect::<anyhow::Result<_>>().map(Pipeline::new)
    }
}

impl Pipeline {
    /// Builds a pipeline from the text of a pipeline file. Needs a tokio runtime.
    pub fn from_yaml(text: &str) -> anyhow::Result<Self> {
        let description = Description::from_yaml("pipeline", text)
            .map_err(|problems| anyhow::anyhow!(problems.join("\n")))?;
        anyhow::ensure!(description.run.state_dir.is_none(), "`state_dir` works only with `etcdship run`");
        description.build()
    }
}
