//! Turns YAML or flags into one checked [`Description`] of a pipeline. Every fault is reported at once.
//!
//! 1. `yaml` reads a file into a JSON tree with the position of each value, and `variables` substitutes variables in
//!    it. The command line builds the same tree from its flags.
//! 2. `components` reads each component's options through `reader`, which carries on after a fault.
//! 3. `combinations`, `topology`, `names`, `reach`, `templates` and `tests_section` check the pipeline as a whole.
//! 4. `document` and `snippet` give each fault its position and line, with secrets hidden by `masking`.
//! 5. `build` turns a description into the engine's nodes.
//!
//! Checking opens no connection and no file but the pipeline's own; only building does. `schema`, `shape` and
//! `reference` derive the JSON Schema and the reference page from the option types. This module does not know how any
//! component works.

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

/// A pipeline is a graph of named components, without cycles. Each source feeds exactly one `parse_etcd`.
///
/// **Variables** are substituted after the YAML is parsed, in values only. Quote them inside `{ }` or `[ ]`.
///
/// | Written | Becomes |
/// |---|---|
/// | `${NAME}` | Its value; an error if unset |
/// | `${NAME:-default}` | The default if unset or empty |
/// | `$${NAME}`; `$$NAME` as a whole value | The text `${NAME}`; `$NAME` |
/// | `$NAME` as a whole value, unquoted `!text` | An error |
///
/// **Order.** Each stream keeps its own order. Streams are merged by time, with ties by name, so a silent pipe holds
/// back files. Followed streams are merged until they catch up; pushed records never wait. Rejoining branches are not
/// sorted again, and a record that passes both arrives twice. The slowest sink sets the speed. If one gives up, the
/// others finish and the status is 1.
///
/// **Reloads.** A follower reloads on SIGHUP or when its file changes. Variables keep their values. A faulty file
/// changes nothing. Components are matched by name, and unchanged ones keep running.
///
/// | Component | Changed | Removed |
/// |---|---|---|
/// | Source | Continues from the same line | Stops |
/// | Transform | Keeps its state if `type` is unchanged | Releases held records, and open incidents as `ongoing` |
/// | Sink | Inherits records and buffer | Delivers until a failure; the rest awaits `replay` (status 1) |
///
/// State also follows a renamed source, a renamed sink with the same type and address, and a transform that is the
/// only one of its type to be renamed. Only changes to a sink's options apply while a full buffer blocks reading.
/// Records that a sink, `condense` or `incidents` already holds do not pass through a newly added `redact`, so give
/// those components new names if you add one and point the sink elsewhere in one step. A sink that settles nothing for
/// 5 s while it is replaced is cut off. A changed `file` source reports a `gap` for deleted files that it had not finished.
///
/// A reload refuses to swap two sinks' names, or to change `state_dir`, `drain_for` or `telemetry`. It also refuses
/// to add, change or remove `stdin`, a source without `follow`, or their `parse_etcd`.
/// A sink that has failed for good also needs a restart.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Layout {
    /// Where lines come from, by name. Names have letters, digits, `_` and `-`, and are unique across the three
    /// sections. Something must read each source and transform.
    sources: Map<String, Value>,
    /// The steps that parse, select and edit records, by name.
    transforms: Map<String, Value>,
    /// Where records go, by name.
    sinks: Map<String, Value>,
    /// The folder for checkpoints, buffers and dead letters, so that a run resumes where the last one stopped. Like
    /// other relative paths, it starts from the working directory. Default: none.
    state_dir: Option<PathBuf>,
    /// How long a stop may take before the rest is left for the next run. Default: `25s`.
    drain_for: Option<Period>,
    /// Whether to reload within a second of a change to this file's content, which includes the kubelet's swap of a
    /// ConfigMap. SIGHUP reloads either way. Default: `true`.
    watch_config: Option<bool>,
    /// Serves metrics, open incidents and probes over HTTP, without authentication. Default: none, and no port is
    /// opened.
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
    ///
    /// The text must have at least one sink, and no `state_dir`. [`Pipeline::add_sink`] adds sinks of your own.
    pub fn from_yaml(text: &str) -> anyhow::Result<Self> {
        let description = Document::parse("pipeline".to_owned(), text)
            .and_then(|document| document.describe())
            .map_err(|problems| anyhow::anyhow!(problems.join("\n")))?;
        anyhow::ensure!(description.run.state_dir.is_none(), "`state_dir` works only with `etcdship run`");
        description.build()
    }
}
