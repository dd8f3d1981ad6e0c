//! A buffer in front of any sink, on disk or in memory.
//!
//! ```text
//! pipeline ─▶ waiting ─▶ segments on disk ─▶ ready ─▶ sink
//!                │       a sync acknowledges           ▲ its acknowledgement moves the cursor
//!                └──── no disk, or a failing one ──────┘
//! ```

mod disk;
mod files;
mod frame;
mod losses;
mod queue;
mod relay;
mod spool;

use std::path::{Path, PathBuf};

use anyhow::Context;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::options::{ByteSize, Fault};
use crate::pipeline::{Sink, SinkInput};
use disk::Disk;
pub use files::Contents;
use relay::{Relay, STAGE_BYTES};

/// In the state folder. It has a folder for each sink.
const FOLDER: &str = "buffer";
const SMALLEST: u64 = 64 << 10;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BufferOptions {
    /// `disk`, which needs `state_dir`; or `memory`.
    #[serde(rename = "type")]
    medium: Medium,
    /// Default: `256MiB` on disk, `16MiB` in memory.
    max_size: Option<ByteSize>,
    /// `block` or `drop_newest`. Default: `block`.
    #[serde(default)]
    when_full: WhenFull,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Medium {
    Disk,
    Memory,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum WhenFull {
    #[default]
    Block,
    #[serde(alias = "drop")]
    DropNewest,
}

impl BufferOptions {
    pub fn is_on_disk(&self) -> bool {
        self.medium == Medium::Disk
    }

    pub fn check(&self) -> Option<Fault> {
        let is_tiny = self.max_size.is_some_and(|size| size.0 < SMALLEST);
        is_tiny.then(|| Fault::new(&["buffer", "max_size"], "this must be at least 64KiB"))
    }

    pub async fn run(self, sink: Box<dyn Sink>, input: SinkInput) -> anyhow::Result<()> {
        let size = |default| self.max_size.map_or(default, |size| size.0);
        let (disk, most_waiting) = match self.medium {
            Medium::Memory => (None, size(16 << 20).try_into().unwrap_or(usize::MAX)),
            Medium::Disk => {
                let state_dir = input.state_dir.as_ref().context("a disk buffer needs `state_dir`")?;
                let dir = state_dir.join(FOLDER).join(&input.name);
                (Some(Disk::open(&input.name, &dir, size(256 << 20)).await?), STAGE_BYTES)
            }
        };
        Relay::new(input, disk, most_waiting, self.when_full == WhenFull::DropNewest).run(sink).await
    }
}

/// The buffers in a state folder: the name of each one's sink, and its folder.
pub fn list(state_dir: &Path) -> Vec<(String, PathBuf)> {
    let folders = std::fs::read_dir(state_dir.join(FOLDER)).into_iter().flatten().flatten();
    let mut buffers: Vec<_> =
        folders.map(|folder| (folder.file_name().to_string_lossy().into_owned(), folder.path())).collect();
    buffers.sort();
    buffers
}

/// Records that were left for a sink which has since been renamed, or has lost its buffer, are kept.
pub fn warn_of_unused(state_dir: &Path, buffered_sinks: &[String]) {
    for (sink, dir) in list(state_dir).into_iter().filter(|(sink, _)| !buffered_sinks.contains(sink)) {
        if let Ok(records @ 1..) = Contents::of(&dir).map(|contents| contents.records()) {
            let (records, dir) = (crate::wording::counted(records, "record"), dir.display());
            tracing::warn!("{dir} holds {records}, which only a sink `{sink}` with a disk buffer will send");
        }
    }
}
