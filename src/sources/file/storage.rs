//! Where a log's bytes are stored: in a file, or in a byte range of an archive or of a temporary file.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use rustix::process::{Resource, getrlimit};
use tokio::sync::{Semaphore, SemaphorePermit};

/// The descriptors that logs may keep: half of the process's, as sinks and buffers need some too.
static DESCRIPTORS: LazyLock<Semaphore> = LazyLock::new(|| {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Semaphore::new((limit / 2).min(1 << 20) as usize)
});
/// Files that have no descriptor of their own take turns, so that together they need just one.
static SPARE_DESCRIPTOR: Mutex<()> = Mutex::new(());

/// Identifies a file, or an entry of an archive, among those that exist at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    device: u64,
    inode: u64,
    offset: u64,
}

impl FileId {
    pub fn of(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino(), offset: 0 }
    }
}

enum Handle {
    /// Holding it keeps its data after a deletion, and its inode from being used again.
    Held { file: File, _permit: Option<SemaphorePermit<'static>> },
    /// Opened again for each read, which fails with `NotFound` once the path leads to another file.
    ByPath { path: PathBuf, id: FileId, created: Option<SystemTime> },
}

impl Handle {
    fn open(path: &Path) -> io::Result<Self> {
        if let Ok(permit) = DESCRIPTORS.try_acquire() {
            return Ok(Self::Held { file: File::open(path)?, _permit: Some(permit) });
        }
        let _turn = SPARE_DESCRIPTOR.lock().unwrap_or_else(PoisonError::into_inner);
        let metadata = File::open(path)?.metadata()?;
        Ok(Self::ByPath {
            path: path.to_owned(),
            id: FileId::of(&metadata),
            created: metadata.created().ok(),
        })
    }

    fn with_file<T>(&self, action: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        match self {
            Self::Held { file, .. } => action(file),
            Self::ByPath { path, id, created } => {
                let _turn = SPARE_DESCRIPTOR.lock().unwrap_or_else(PoisonError::into_inner);
                let file = File::open(path)?;
                let metadata = file.metadata()?;
                if (FileId::of(&metadata), metadata.created().ok()) != (*id, *created) {
                    return Err(io::Error::new(ErrorKind::NotFound, "another file has taken its name"));
                }
                action(&file)
            }
        }
    }
}

/// A file or a byte range of one. It uses positional reads, so that the merge by time can read several sections of
/// one file at once.
#[derive(Clone)]
pub struct Section {
    handle: Arc<Handle>,
    /// Its `offset` is where the section starts.
    pub id: FileId,
    /// Absent for a whole file, however it grows.
    length: Option<u64>,
    position: u64,
    /// Counts the reads of this section and of its clones.
    bytes_read: Arc<AtomicU64>,
}

impl Section {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::whole(Handle::open(path)?)
    }

    fn whole(handle: Handle) -> io::Result<Self> {
        let id = FileId::of(&handle.with_file(File::metadata)?);
        Ok(Self { handle: Arc::new(handle), id, length: None, position: 0, bytes_read: Arc::default() })
    }

    pub fn part(&self, offset: u64, length: u64) -> Self {
        let id = FileId { offset: self.id.offset + offset, ..self.id };
        Self {
            handle: Arc::clone(&self.handle),
            id,
            length: Some(length),
            position: 0,
            bytes_read: Arc::default(),
        }
    }

    /// A reader that starts at `position`.
    pub fn at(&self, position: u64) -> Self {
        Self { position, ..self.clone() }
    }

    pub fn size(&self) -> io::Result<u64> {
        self.length.map_or_else(|| Ok(self.handle.with_file(File::metadata)?.len()), Ok)
    }

    pub fn is_deleted(&self) -> bool {
        self.length.is_none() && self.handle.with_file(File::metadata).is_ok_and(|it| it.nlink() == 0)
    }

    /// Whether its file was last written to longer ago than this.
    pub fn is_older_than(&self, age: Duration) -> bool {
        let modified = self.handle.with_file(|file| file.metadata()?.modified());
        modified.is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed > age))
    }

    pub fn take_bytes_read(&self) -> u64 {
        self.bytes_read.swap(0, Ordering::Relaxed)
    }
}

impl Read for Section {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.length.unwrap_or(i64::MAX as u64).saturating_sub(self.position);
        let wanted = left.min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let offset = self.id.offset + self.position;
        let count = self.handle.with_file(|file| file.read_at(&mut buffer[..wanted], offset))?;
        self.position += count as u64;
        self.bytes_read.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

impl Seek for Section {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
            SeekFrom::End(step) => self.size()?.checked_add_signed(step),
        };
        self.position = position.ok_or(ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// A temporary file without a name, for what is unpacked. Its space is freed with the last of its sections.
pub struct TempStore {
    all: Section,
    pub length: u64,
}

impl TempStore {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            all: Section::whole(Handle::Held { file: tempfile::tempfile()?, _permit: None })?,
            length: 0,
        })
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.all.handle.with_file(|file| file.write_all_at(bytes, self.length))?;
        self.length += bytes.len() as u64;
        Ok(())
    }

    /// All that has been appended since its length was `start`.
    pub fn since(&self, start: u64) -> Section {
        self.all.part(start, self.length - start)
    }
}
