//! The pipeline file, as it changes from run to run and in reloads.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::binary::Invocation;
use crate::plan::{Buffer, Change, End, Run};
use crate::rotation::Scheme;

pub struct Pipeline {
    folder: PathBuf,
    /// All but the sink.
    rest: Value,
    sink: Value,
    renames: u64,
    pub buffer: Buffer,
}

impl Pipeline {
    /// `folder` has the logs, and takes the file and the state.
    pub fn new(folder: &Path, mut sink: Value) -> Self {
        sink["inputs"] = json!(["incidents"]);
        Self { folder: folder.to_owned(), rest: Value::Null, sink, renames: 0, buffer: Buffer::Default }
    }

    pub fn for_run(&mut self, number: u64, run: &Run) -> Invocation {
        let mut sources = files(
            |index, scheme| json!({"type": "file", "include": [format!("{index}/{}", scheme.pattern())], "follow": true}),
        );
        if run.has_pipe {
            sources.push(("Pipe".into(), json!({"type": "stdin", "follow": true})));
        }
        if run.has_http_source {
            sources.push(("Posts".into(), json!({"type": "http", "address": "127.0.0.1:0"})));
        }
        self.rest = reading(sources, number);
        self.rest["drain_for"] = json!(if run.end == End::PatientStop { "50s" } else { "2s" });
        run.edits.iter().for_each(|&change| self.apply(change));
        self.invocation()
    }

    /// Reads the files once, to their end.
    pub fn for_unbroken_run(&mut self) -> Invocation {
        self.rest = reading(files(|index, _| json!({"type": "file", "include": [index.to_string()]})), 0);
        self.invocation()
    }

    pub fn change(&mut self, change: Change) {
        self.apply(change);
        self.save();
    }

    /// Takes the dead letters out of the state folder, and returns the records that `replay` makes of them.
    pub fn replay_dead_letters(&self) -> String {
        let files = std::fs::read_dir(self.folder.join("state/dead-letters")).into_iter().flatten();
        let replay = |file: PathBuf| {
            let outcome = etcdship(&["replay", file.to_str().unwrap()]).run();
            std::fs::remove_file(file).unwrap();
            outcome.exits(0).stdout.clone()
        };
        files.map(|file| replay(file.unwrap().path())).collect()
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::BatchSize => {
                let events = if self.sink["batch"]["max_events"] == 300 { 5000 } else { 300 };
                self.sink["batch"]["max_events"] = json!(events);
            }
            Change::Name => self.renames += 1,
            Change::Buffer(buffer) => self.buffer = buffer,
        }
    }

    fn save(&self) {
        let (mut pipeline, mut sink) = (self.rest.clone(), self.sink.clone());
        match self.buffer {
            Buffer::Default => {}
            Buffer::Small => sink["buffer"] = json!({"type": "disk", "max_size": "64KiB"}),
            Buffer::Large => sink["buffer"] = json!({"type": "disk", "max_size": "1GiB"}),
        }
        pipeline["state_dir"] = json!(self.folder.join("state"));
        pipeline["sinks"][format!("out{}", self.renames)] = sink;
        let draft = self.folder.join("draft.yaml");
        std::fs::write(&draft, format!("{pipeline:#}")).unwrap();
        std::fs::rename(draft, self.folder.join("pipeline.yaml")).unwrap();
    }

    fn invocation(&self) -> Invocation {
        self.save();
        let mut invocation = etcdship(&["run", "pipeline.yaml"]);
        invocation.command.current_dir(&self.folder);
        invocation
    }
}

fn etcdship(arguments: &[&str]) -> Invocation {
    let binary = std::env::var("ETCDSHIP_BIN").unwrap_or_else(|_| env!("CARGO_BIN_EXE_etcdship").to_owned());
    Invocation::of(&binary, arguments)
}

fn files(source: impl Fn(usize, Scheme) -> Value) -> Vec<(String, Value)> {
    let schemes = Scheme::ALL.into_iter().enumerate();
    schemes.map(|(index, scheme)| (format!("{scheme:?}"), source(index, scheme))).collect()
}

/// Each source is a cluster of its own, as live streams have no order among them. A label tells which run has
/// read a line.
fn reading(sources: Vec<(String, Value)>, run: u64) -> Value {
    let names: Vec<&String> = sources.iter().map(|(name, _)| name).collect();
    let mut pipeline = json!({"transforms": {"incidents": {"type": "incidents", "inputs": names}}});
    for (name, source) in sources {
        let input = name.to_lowercase();
        pipeline["transforms"][&name] = json!({
            "type": "parse_etcd", "inputs": [input], "cluster_name": name, "labels": {"run": run.to_string()},
        });
        pipeline["sources"][input] = source;
    }
    pipeline
}
