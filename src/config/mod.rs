//! From YAML or flags to one checked description of a pipeline. Every fault is reported at once.

mod build;
mod combinations;
mod components;
mod document;
mod masking;
mod migration_hints;
mod names;
mod problem;
mod reach;
mod reader;
mod reference;
mod schema;
mod shape;
mod snippet;
mod templates;
pub mod test_case;
mod tests_section;
mod topology;
mod variables;
mod yaml;

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::options::Period;
use crate::pipeline::{Control, Pipeline, state_folder};
use crate::telemetry::TelemetryOptions;
use components::{Declared, Role};
pub use document::Document;
pub use problem::Problem;
use reader::Reader;
pub use reference::reference;
pub use schema::schema;
use test_case::Case;

/// A pipeline whose options and topology have been checked, with inputs before their consumers.
pub struct Description {
    components: Vec<Declared>,
    /// The pipeline file that it was read from, if any.
    pub file: Option<PathBuf>,
    /// Whether a sink writes to standard output, and whether one does not.
    pub prints: bool,
    pub ships: bool,
    pub run: RunOptions,
    pub tests: Vec<Case>,
}

/// The options of a pipeline as a whole.
#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// Where checkpoints, buffers and dead letters are kept.
    pub state_dir: Option<PathBuf>,
    /// How long a stop may take before the rest is left for the next run.
    pub drain_for: Option<Period>,
    /// Whether to reload the pipeline's file when it changes.
    pub watch: bool,
    pub telemetry: Option<TelemetryOptions>,
}

impl RunOptions {
    /// Locks the state folder, if there is one, and resumes from it.
    pub fn control(&self) -> anyhow::Result<Control> {
        let mut control = Control::default();
        if let Some(period) = self.drain_for {
            control.drain_for = period.0;
        }
        if let Some(dir) = &self.state_dir {
            state_folder::attach(dir.clone(), &mut control)?;
        }
        Ok(control)
    }
}

/// A pipeline: a graph of named components.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Layout {
    /// Where lines come from, by name.
    sources: Map<String, Value>,
    /// What happens to them, by name.
    transforms: Map<String, Value>,
    /// Where records go, by name.
    sinks: Map<String, Value>,
    /// The folder for checkpoints, buffers and dead letters, so that a run resumes where the last one
    /// stopped. Default: none.
    state_dir: Option<PathBuf>,
    /// How long a stop may take before the rest is left for the next run. Default: `25s`.
    drain_for: Option<Period>,
    /// Whether to reload when this file changes. SIGHUP reloads either way. Default: `true`.
    watch_config: Option<bool>,
    /// Metrics and probes over HTTP. Default: none.
    telemetry: Option<TelemetryOptions>,
    /// What `etcdship test` runs.
    #[schemars(with = "Option<Vec<Case>>")]
    tests: Option<Vec<Value>>,
}

impl Description {
    /// Each error starts with `file:line:column`, has several lines, and is safe for a terminal.
    pub fn from_file(path: &Path) -> Result<Self, Vec<String>> {
        Document::open(path)?.describe()
    }

    /// From the tree that a YAML file would have given.
    /// `tapped` names a transform to which the caller will add a sink.
    pub fn from_tree(tree: Value, tapped: Option<&str>) -> Result<Self, Vec<Problem>> {
        Self::check(tree, tapped, Vec::new())
    }

    fn check(tree: Value, tapped: Option<&str>, mut problems: Vec<Problem>) -> Result<Self, Vec<Problem>> {
        if !tree.is_object() {
            let message = "a pipeline is a mapping with `sources`, `transforms` and `sinks`";
            return Err(vec![Problem::at(&[], message)]);
        }
        let mut reader = Reader::at(&[], &mut problems);
        let layout = reader.read(tree, |tree| serde_path_to_error::deserialize(tree));
        let is_whole = reader.is_whole();
        let Layout { sources, transforms, sinks, state_dir, drain_for, watch_config, telemetry, tests } =
            layout.unwrap_or_default();
        let mut declared: Vec<Declared> = Vec::new();
        for (section, components) in [("sources", sources), ("transforms", transforms), ("sinks", sinks)] {
            let read = |(name, value)| Declared::read(section, name, value, &mut problems);
            declared.extend(components.into_iter().map(read));
        }
        let run = RunOptions {
            state_dir: state_dir.filter(|path| !path.as_os_str().is_empty()),
            drain_for,
            watch: watch_config.unwrap_or(true),
            telemetry,
        };
        combinations::check(&declared, is_whole.then_some(run.state_dir.is_some()), &mut problems);
        declared.extend(tapped.map(Declared::tap));
        let order = topology::check(&declared, &mut problems);
        for (index, component) in declared.iter().enumerate() {
            names::check(&component.mentions, index, &declared, &mut problems);
            reach::check(component, &declared, &mut problems);
            templates::check(component, &mut problems);
        }
        let tests = tests_section::read(tests.unwrap_or_default(), &declared, &mut problems);
        if !problems.is_empty() {
            return Err(problems);
        }
        let sinks = || declared.iter().filter(|component| component.role == Role::Sink);
        let (prints, ships) =
            (sinks().any(|sink| sink.kind == "stdout"), sinks().any(|sink| sink.kind != "stdout"));
        let components = order.into_iter().map(|index| std::mem::take(&mut declared[index])).collect();
        Ok(Self { components, file: None, prints, ships, run, tests })
    }
}

impl Pipeline {
    /// Builds a pipeline from the text of a pipeline file. Needs a tokio runtime.
    pub fn from_yaml(text: &str) -> anyhow::Result<Self> {
        let description = Document::parse("pipeline".to_owned(), text)
            .and_then(|document| document.describe())
            .map_err(|problems| anyhow::anyhow!(problems.join("\n")))?;
        anyhow::ensure!(description.run.state_dir.is_none(), "`state_dir` works only with `etcdship run`");
        description.build()
    }
}
