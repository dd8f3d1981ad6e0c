//! Files that are appended to.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use foldhash::HashMap;
use futures_util::future::BoxFuture;
use rustix::fs::Access;
use schemars::JsonSchema;
use serde::Deserialize;

use super::delivery::{Encode, Encoded, Item, Parcels};
use super::lines::{self, Encoding};
use super::template::{Names, Naming, Template};
use crate::codecs::Codec;
use crate::options::{Fault, Mention, Options};
use crate::pipeline::{Ack, Sink, SinkCounters, SinkInput};
use crate::record::Batch;

/// Batches written within this time share one sync.
const SYNC_DELAY: Duration = Duration::from_millis(50);
/// Batches in one sync, and again those written while it runs.
const MOST_UNSYNCED: usize = 256;
/// Well below the usual limit of 1024 descriptors.
const MOST_OPEN: usize = 64;

const PATHS: Naming = Naming {
    path: &["path"],
    cap_key: "max_files",
    has_dates: true,
    is_lower_case: false,
    is_sound: |path| Path::new(path).file_name().is_some() && path.split('/').all(|name| name.len() <= 255),
    rule: "this must name a file, with at most 255 bytes between slashes",
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileOptions {
    /// The file to append to. It and its directories are created if they are missing. It may hold
    /// `{{ field }}`, and `%Y`, `%m`, `%d`, `%H` or `%F` for the record's time in UTC.
    path: String,
    /// The most files in a day. Further records share one. Default: 1000.
    #[serde(default = "default_max_files")]
    max_files: usize,
    /// How records are written. Default: `json`.
    #[serde(default)]
    encoding: Encoding,
}

fn default_max_files() -> usize {
    1000
}

impl Options<Box<dyn Sink>> for FileOptions {
    fn check(&self) -> Vec<Fault> {
        PATHS.check(&self.path, self.max_files)
    }

    fn mentions(&self) -> Vec<Mention> {
        Template::mentions(&self.path, PATHS.path)
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Sink>> {
        let codec = Codec { format: self.encoding.codec.unwrap_or_default(), ..Codec::default() };
        Ok(Box::new(Files { paths: PATHS.names(&self.path, self.max_files)?, name: self.path, codec }))
    }
}

struct Files {
    name: String,
    paths: Names,
    codec: Codec,
}

impl Encode for Files {
    fn encode(&self, batch: &Batch, out: &mut Encoded) {
        self.codec.encode(batch, out);
        let mut paths = self.paths.of_batch(&mut out.groups);
        out.items.iter_mut().zip(batch.iter()).for_each(|(item, record)| item.group = paths.index(record));
    }
}

impl Sink for Files {
    fn run(self: Box<Self>, input: SinkInput) -> BoxFuture<'static, anyhow::Result<()>> {
        let (name, counters) = (self.name.clone(), input.counters());
        let constant = self.paths.constant().map(Arc::from);
        let write = move |parcels| {
            let mut files = OpenFiles::default();
            // A path that is wrong is better found now than at the first record.
            constant.map(|path| files.get(&path)).transpose()?;
            append(&mut files, parcels, &counters)
        };
        Box::pin(async move { lines::write_on_thread(&name, input, *self, write).await })
    }

    fn probe(self: Box<Self>) -> BoxFuture<'static, anyhow::Result<String>> {
        Box::pin(async move {
            let path = std::path::absolute(self.paths.example())?;
            let nearest = path.ancestors().find(|path| path.exists()).unwrap_or(&path);
            let fault = || format!("cannot write to {}", nearest.display());
            ensure!(nearest != path || !nearest.is_dir(), "{}: it is a directory", fault());
            ensure!(nearest == path || nearest.is_dir(), "{}: it is not a directory", fault());
            rustix::fs::access(nearest, Access::WRITE_OK).with_context(fault)?;
            Ok(format!("{} is writable", nearest.display()))
        })
    }
}

#[derive(Default)]
struct OpenFiles(HashMap<Arc<str>, Arc<File>>);

impl OpenFiles {
    fn get(&mut self, path: &Arc<str>) -> io::Result<Arc<File>> {
        if let Some(file) = self.0.get(path) {
            return Ok(Arc::clone(file));
        }
        if self.0.len() == MOST_OPEN {
            self.0.values().try_for_each(|file| sync(file))?;
            self.0.clear();
        }
        let file = Arc::new(open(Path::new(&**path))?);
        self.0.insert(Arc::clone(path), Arc::clone(&file));
        Ok(file)
    }
}

/// Pipes and devices cannot be synced.
fn sync(file: &File) -> io::Result<()> {
    if file.metadata()?.is_file() { file.sync_data() } else { Ok(()) }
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
    /// One that is gone was synced as it was closed.
    files: Vec<Weak<File>>,
    records: u64,
    ack: Ack,
}

fn append(open: &mut OpenFiles, mut parcels: Parcels, counters: &SinkCounters) -> anyhow::Result<()> {
    std::thread::scope(|scope| {
        let (unsynced, written) = mpsc::sync_channel(MOST_UNSYNCED);
        let syncer = scope.spawn(move || sync_and_confirm(&written, counters));
        while let Some(parcel) = parcels.blocking_next()? {
            let mut runs: Vec<_> = parcel.items.chunk_by(|a, b| a.group == b.group).collect();
            runs.sort_by_key(|run| run[0].group);
            let mut files = Vec::new();
            for runs in runs.chunk_by(|a, b| a[0].group == b[0].group) {
                let file = open.get(&parcel.groups[runs[0][0].group])?;
                let bytes = |run: &&[Item]| &parcel.bytes[run[0].bytes.start..run[run.len() - 1].bytes.end];
                match runs {
                    [only] => lines::write_all(&file, bytes(only))?,
                    _ => lines::write_all(&file, &runs.iter().map(bytes).collect::<Vec<_>>().concat())?,
                }
                files.push(Arc::downgrade(&file));
            }
            counters.add_bytes(parcel.bytes.len());
            if unsynced.send(Written { files, records: parcel.items.len() as u64, ack: parcel.ack }).is_err()
            {
                break;
            }
        }
        drop(unsynced);
        Ok(syncer.join().map_err(|_| anyhow!("the thread that syncs it panicked"))??)
    })
}

fn sync_and_confirm(written: &Receiver<Written>, counters: &SinkCounters) -> io::Result<()> {
    while let Ok(first) = written.recv() {
        let due = Instant::now() + SYNC_DELAY;
        let more = || written.recv_timeout(due.saturating_duration_since(Instant::now())).ok();
        let group: Vec<_> = [first].into_iter().chain(std::iter::from_fn(more)).take(MOST_UNSYNCED).collect();
        let files: HashMap<_, _> =
            group.iter().flat_map(|batch| &batch.files).map(|file| (file.as_ptr(), file)).collect();
        files.into_values().filter_map(Weak::upgrade).try_for_each(|file| sync(&file))?;
        for batch in group {
            counters.add_delivered(batch.records);
            batch.ack.confirm();
        }
    }
    Ok(())
}
