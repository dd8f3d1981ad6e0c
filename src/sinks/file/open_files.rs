//! The files that the sink has open, each for as long as its path leads to it.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;

use crate::sinks::lines;

/// Limit: Files that a `file` sink keeps open. Beyond it, all are synced and closed, and opened again as needed.
///
/// This is well below the usual limit of 1024 descriptors.
const MAX_OPEN: usize = 64;

pub struct OpenFiles {
    files: HashMap<Arc<str>, Arc<File>>,
    /// The permissions of new files.
    mode: u32,
    pub syncs: Syncs,
}

impl OpenFiles {
    pub fn new(mode: u32) -> Self {
        Self { files: HashMap::default(), mode, syncs: Syncs::default() }
    }

    /// Appends all the bytes or none. A file that is closed later is synced first.
    pub fn append(&mut self, path: &Arc<str>, bytes: &[u8]) -> io::Result<Arc<File>> {
        let (file, length) = self.get(path)?;
        // Half a line would spoil the next one, and the lines before it are written again.
        lines::write_all(&file, bytes).inspect_err(|_| drop(file.set_len(length)))?;
        Ok(file)
    }

    /// The file at this path now, which after a rotation is a new one, and its length.
    pub fn get(&mut self, path: &Arc<str>) -> io::Result<(Arc<File>, u64)> {
        if let Some(file) = self.files.get(path) {
            let (open, identity) = (file.metadata()?, |metadata: &Metadata| (metadata.dev(), metadata.ino()));
            if fs::metadata(&**path).is_ok_and(|named| identity(&named) == identity(&open)) {
                return Ok((Arc::clone(file), open.len()));
            }
            self.syncs.sync(file)?;
        } else if self.files.len() == MAX_OPEN {
            self.files.values().try_for_each(|file| self.syncs.sync(file))?;
            self.files.clear();
        }
        let file = Arc::new(open(Path::new(&**path), self.mode)?);
        self.files.insert(Arc::clone(path), Arc::clone(&file));
        let length = file.metadata()?.len();
        Ok((file, length))
    }
}

/// Counts failed syncs. The kernel reports one only once and forgets the data, so a later success says nothing of
/// what was written before it.
#[derive(Clone, Default)]
pub struct Syncs(Arc<AtomicU64>);

impl Syncs {
    /// Pipes and devices cannot be synced.
    pub fn sync(&self, file: &File) -> io::Result<()> {
        let synced = if file.metadata()?.is_file() { file.sync_data() } else { Ok(()) };
        synced.inspect_err(|_| _ = self.0.fetch_add(1, Ordering::SeqCst))
    }

    pub fn failures(&self) -> u64 {
        self.0.load(Ordering::SeqCst)
    }
}

fn open(path: &Path, mode: u32) -> io::Result<File> {
    let directory = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    // Who may read the files may enter their directories.
    DirBuilder::new().recursive(true).mode(0o700 | mode | (mode & 0o044) >> 2).create(directory)?;
    let file = File::options().create(true).append(true).mode(mode).open(path)?;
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
