//! A file that is appended to.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use super::delivery::Parcels;
use super::lines::{self, Encoding};
use crate::codecs::Codec;
use crate::options::{Fault, Options};
use crate::pipeline::{Ack, Sink, SinkCounters, SinkInput};

/// Batches written within this time share one sync.
const SYNC_DELAY: Duration = Duration::from_millis(50);
/// Batches in one sync, and again those written while it runs.
const MOST_UNSYNCED: usize = 256;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileOptions {
    /// The file to append to. It and its directories are created if they are missing.
    path: PathBuf,
    /// How records are written. Default: `json`.
    #[serde(default)]
    encoding: Encoding,
}

impl Options<Box<dyn Sink>> for FileOptions {
    fn check(&self) -> Vec<Fault> {
        let nameless = self.path.file_name().is_none();
        nameless.then(|| Fault::new(&["path"], "this must name a file")).into_iter().collect()
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Sink>> {
        Ok(self)
    }
}

impl Sink for FileOptions {
    fn run(self: Box<Self>, input: SinkInput) -> BoxFuture<'static, anyhow::Result<()>> {
        let codec = Codec { format: self.encoding.codec.unwrap_or_default(), ..Codec::default() };
        let (name, counters) = (self.path.display().to_string(), input.counters());
        let write = move |parcels| append(&open(&self.path)?, parcels, &counters);
        Box::pin(async move { lines::write_on_thread(&name, input, codec, write).await })
    }
}

fn open(path: &Path) -> io::Result<File> {
    let directory = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    fs::create_dir_all(directory)?;
    let file = File::options().create(true).append(true).open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() {
        // A new name survives a power cut only once its directory is synced, which not all allow.
        let _ = File::open(directory).and_then(|directory| directory.sync_all());
        // A killed run can leave half a line, which must not spoil the next one.
        if last_byte(path, metadata.len()).is_some_and(|last| last != b'\n') {
            lines::write_all(&file, b"\n")?;
        }
    }
    Ok(file)
}

fn last_byte(path: &Path, length: u64) -> Option<u8> {
    let mut last = [0];
    File::open(path).ok()?.read_exact_at(&mut last, length.checked_sub(1)?).ok()?;
    Some(last[0])
}

/// A batch that is written but not yet synced.
struct Written {
    records: u64,
    ack: Ack,
}

fn append(file: &File, mut parcels: Parcels, counters: &SinkCounters) -> anyhow::Result<()> {
    std::thread::scope(|scope| {
        let (unsynced, written) = mpsc::sync_channel(MOST_UNSYNCED);
        let syncer = scope.spawn(move || sync_and_confirm(file, &written, counters));
        while let Some(parcel) = parcels.blocking_next()? {
            lines::write_all(file, &parcel.bytes)?;
            if unsynced.send(Written { records: parcel.items.len() as u64, ack: parcel.ack }).is_err() {
                break;
            }
        }
        drop(unsynced);
        Ok(syncer.join().map_err(|_| anyhow!("the thread that syncs it panicked"))??)
    })
}

fn sync_and_confirm(file: &File, written: &Receiver<Written>, counters: &SinkCounters) -> io::Result<()> {
    // Pipes and devices cannot be synced.
    let syncs = file.metadata()?.is_file();
    while let Ok(first) = written.recv() {
        let due = Instant::now() + SYNC_DELAY;
        let more = || written.recv_timeout(due.saturating_duration_since(Instant::now())).ok();
        let group: Vec<_> = [first].into_iter().chain(std::iter::from_fn(more)).take(MOST_UNSYNCED).collect();
        if syncs && group.iter().any(|batch| batch.records > 0) {
            file.sync_data()?;
        }
        for batch in group {
            counters.add_delivered(batch.records);
            batch.ack.confirm();
        }
    }
    Ok(())
}
