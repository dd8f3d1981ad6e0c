//! Where a sink's queue is in the state folder, and which sink a queue that was left there belongs to.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use serde::{Deserialize, Serialize};

use super::Contents;
use super::queue::open_cursor;
use crate::delivery::dead_letters::REPLAY_DESTINATION;
use crate::state::formats::BUFFER_MARKER;
use crate::state::write_atomically;
use crate::wording::{counted, shell_word};

/// The folder, inside the state folder, that has a subfolder for each sink.
const BUFFERS: &str = "buffer";

/// A file that exists while a queue holds records. It lies outside the queue's folder, so that the loss of
/// that folder is noticed.
#[derive(Default, Serialize, Deserialize)]
pub struct Marker {
    destination_id: Option<u64>,
    /// How many records the queue holds. Known only after a clean stop.
    pub records: Option<u64>,
}

#[derive(Clone, PartialEq)]
pub struct Folder {
    pub sink: String,
    pub dir: PathBuf,
    marker_path: PathBuf,
    destination_id: Option<u64>,
}

impl Folder {
    pub fn new(state_dir: &Path, sink: &str, destination_id: Option<u64>) -> Self {
        Self {
            sink: sink.to_owned(),
            dir: state_dir.join(BUFFERS).join(sink),
            marker_path: state_dir.join(format!("buffered-{sink}.json")),
            destination_id,
        }
    }

    /// Whether it holds records, should hold some, or cannot be read.
    pub fn has_records(&self) -> bool {
        let is_empty = |contents: Contents| contents.records() == 0 && contents.cursor.unreported_drops == 0;
        self.marker_path.exists() || self.dir.exists() && !Contents::of(&self.dir).is_ok_and(is_empty)
    }

    pub fn read_marker(&self) -> Option<Marker> {
        let saved = serde_json::from_slice(&fs::read(&self.marker_path).ok()?).unwrap_or_default();
        Some(BUFFER_MARKER.load(&saved).unwrap_or_default())
    }

    pub fn write_marker(&self, records: Option<u64>) -> io::Result<()> {
        let marker = Marker { destination_id: self.destination_id, records };
        write_atomically(&self.marker_path, |file| {
            Ok(serde_json::to_writer(file, &BUFFER_MARKER.save(&marker))?)
        })
    }

    pub fn remove_marker(&self) {
        // A leftover marker is harmless while the queue's folder exists.
        let _ = fs::remove_file(&self.marker_path);
    }

    /// Gives the queue to another sink, whose own must be empty.
    pub fn move_to(&self, other: &Self) -> io::Result<()> {
        if other.has_records() {
            return Err(io::Error::other(format!("{} holds records too", other.dir.display())));
        }
        if other.dir.exists() {
            let _not_in_use = open_cursor(&other.dir)?;
            fs::remove_dir_all(&other.dir)?;
        }
        fs::rename(&self.dir, &other.dir)?;
        if self.marker_path.exists() { fs::rename(&self.marker_path, &other.marker_path) } else { Ok(()) }
    }
}

/// The queues in a state folder, by the name of their sink.
pub fn list(state_dir: &Path) -> Vec<Folder> {
    let entries = fs::read_dir(state_dir.join(BUFFERS)).into_iter().flatten().flatten();
    let mut sinks: Vec<String> = entries
        .filter(|entry| entry.path().is_dir())
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect();
    sinks.sort();
    sinks.iter().map(|sink| Folder::new(state_dir, sink, None)).collect()
}

/// Gives each queue whose sink is gone to a sink with the same destination. Returns the queues that are left over,
/// each with its number of records or the error from reading it.
pub fn assign_to_sinks(
    state_dir: &Path,
    sinks: &[(&str, Option<u64>)],
) -> Vec<(Folder, anyhow::Result<u64>)> {
    let mut unassigned = Vec::new();
    for folder in
        list(state_dir).into_iter().filter(|folder| sinks.iter().all(|(name, _)| *name != folder.sink))
    {
        let records = Contents::of(&folder.dir).map(|contents| contents.records());
        if matches!(records, Ok(0)) {
            continue;
        }
        let destination_id = folder.read_marker().and_then(|marker| marker.destination_id);
        let mut alike = sinks.iter().filter(|(_, id)| id.is_some() && *id == destination_id);
        match alike.find(|(name, id)| folder.move_to(&Folder::new(state_dir, name, *id)).is_ok()) {
            Some((name, _)) => tracing::info!("{name}: takes over the buffer of `{}`", folder.sink),
            None => unassigned.push((folder, records)),
        }
    }
    unassigned
}

/// The error for a queue that no sink will send.
pub fn left_behind(dir: &Path, records: u64) -> anyhow::Error {
    let dir = dir.to_string_lossy();
    anyhow!(
        "the pipeline has no such sink any more, but {dir} holds {} for it. Bring the sink back, or send them with \
         `etcdship replay {}` and {REPLAY_DESTINATION}, and then delete that folder",
        counted(records, "record"),
        shell_word(&dir)
    )
}
