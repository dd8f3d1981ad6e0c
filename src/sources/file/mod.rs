//! The `file` source.

mod find;
mod fingerprint;
mod follow;
mod generation;
mod siblings;
mod trail;

use std::fs::File;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use super::inputs::{Listing, Stored};
use crate::options::{ByteSize, Fault, Options};
use crate::pipeline::{Source, SourceOutput};
pub use follow::progress;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileOptions {
    /// Files, folders, archives and globs.
    include: Vec<String>,
    /// Globs for paths to leave out.
    #[serde(default)]
    exclude: Vec<String>,
    /// Whether to keep reading, across rotation, and to wait for files that appear later.
    #[serde(default)]
    follow: bool,
    /// Where a first run starts in the files that are there. Later files are read whole.
    #[serde(default)]
    read_from: ReadFrom,
    /// For each stream, the most unread bytes of deleted files to keep on disk by holding them open.
    #[serde(default = "default_pinned_size")]
    max_pinned_size: ByteSize,
}

#[derive(Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ReadFrom {
    #[default]
    Beginning,
    End,
}

fn default_pinned_size() -> ByteSize {
    ByteSize(1 << 30)
}

impl Options<Box<dyn Source>> for FileOptions {
    fn check(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        if self.include.is_empty() {
            faults.push(Fault::new(&["include"], "name at least one file"));
        }
        if self.read_from == ReadFrom::End && !self.follow {
            faults.push(Fault::new(&["read_from"], "starting at the end needs `follow: true`"));
        }
        for (index, pattern) in self.exclude.iter().enumerate() {
            if let Err(error) = glob::Pattern::new(pattern) {
                faults.push(Fault::new(
                    &["exclude", &index.to_string()],
                    format!("`{pattern}` is not a glob: {}", error.msg),
                ));
            }
        }
        faults
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Source>> {
        Ok(self)
    }
}

impl Source for FileOptions {
    fn is_live(&self) -> bool {
        self.follow
    }

    fn is_replaceable(&self) -> bool {
        self.follow
    }

    fn run(self: Box<Self>, output: SourceOutput) -> BoxFuture<'static, ()> {
        if self.follow || output.resumes {
            return Box::pin(follow::run(*self, output));
        }
        Box::pin(async move {
            let (reading, stop) = (Arc::clone(&output.reading), output.stop.clone());
            let list = move |listing: &mut Listing| {
                let found = find::find(&self.include, &self.exclude);
                found.problems.iter().for_each(|problem| reading.fail(problem));
                for find::Match { path, asked_for } in found.files {
                    let shown = path.to_string_lossy().into_owned();
                    match File::open(&path).and_then(|file| Stored::of(file, Some(path), &stop)) {
                        Ok(stored) => listing.add(Some(shown), stored, asked_for),
                        Err(error) => reading.fail(format_args!("cannot read {shown}: {error}")),
                    }
                }
            };
            Listing::announce_from(list, &output).await;
        })
    }
}
