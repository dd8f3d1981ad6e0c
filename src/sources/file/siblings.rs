//! Lists the files that are generations of one stream.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use super::paths::{folder_of, or_current, to_text};
use super::storage::{FileId, Section};
use crate::record::naming::{self, Generation};

/// Two changes to a folder within this time may leave it with the same modification time.
const CLOCK_TICK: Duration = Duration::from_millis(20);
/// How often one scan lists a folder that keeps changing.
const MAX_LISTINGS: usize = 5;

#[derive(Clone)]
enum Location {
    Path(PathBuf),
    InArchive(Section),
}

#[derive(Clone)]
pub struct Sibling {
    pub path: String,
    location: Location,
    pub id: FileId,
    /// Absent for a file that is known only as the earlier target of a link.
    pub rank: Option<Generation>,
    pub target: Option<PathBuf>,
}

impl PartialEq for Sibling {
    fn eq(&self, other: &Self) -> bool {
        (&self.path, self.id, &self.target) == (&other.path, other.id, &other.target)
    }
}

impl Sibling {
    pub fn on_disk(path: &Path, metadata: &Metadata) -> Self {
        let (text, target) = (to_text(path), path.is_symlink().then(|| path.canonicalize().ok()).flatten());
        let (location, rank) = (Location::Path(path.to_owned()), Some(naming::name(&text).generation));
        Self { path: text, location, id: FileId::of(metadata), rank, target }
    }

    pub fn in_archive(path: String, section: Section) -> Self {
        let rank = Some(naming::name(&path).generation);
        Self { path, id: section.id, location: Location::InArchive(section), rank, target: None }
    }

    fn at(path: &Path) -> Option<Self> {
        Some(Self::on_disk(path, &path.metadata().ok().filter(Metadata::is_file)?))
    }

    pub fn open(&self) -> io::Result<Section> {
        match &self.location {
            Location::Path(path) => Section::open(path),
            Location::InArchive(section) => Ok(section.clone()),
        }
    }

    pub fn disk_path(&self) -> Option<&Path> {
        match &self.location {
            Location::Path(path) => Some(path),
            Location::InArchive(_) => None,
        }
    }

    pub fn is_rotated(&self) -> bool {
        self.rank.as_ref().is_none_or(Generation::is_rotated)
    }
}

/// The path under which a stream is read. A link to a kubelet log is resolved, as the target's path names the pod.
pub fn preferred_path(path: &Path) -> PathBuf {
    let target = path.is_symlink().then(|| path.canonicalize().ok()).flatten();
    target
        .filter(|target| naming::name(&to_text(target)).place.pod_name.is_some())
        .unwrap_or_else(|| path.to_owned())
}

/// Where the files of a stream are to be found.
pub enum Members {
    /// These and no others: the entries of an archive, or the files of a run that does not resume.
    Fixed(Vec<Sibling>),
    /// These paths, which need not exist, and whatever is named as a rotation of them.
    Around(BTreeSet<PathBuf>, Arc<Folders>),
}

impl Members {
    /// The newest first. Listed until two listings agree, as a rotation in between can hide a file.
    pub fn list(&self, former_targets: &[PathBuf], mut last: Vec<Sibling>) -> Vec<Sibling> {
        let (paths, folders) = match self {
            Self::Fixed(siblings) => return newest_first(siblings.clone()),
            Self::Around(paths, folders) => (paths, folders),
        };
        for _ in 0..MAX_LISTINGS {
            if std::mem::replace(&mut last, folders.list(paths, former_targets)) == last {
                break;
            }
        }
        last
    }
}

fn newest_first(mut siblings: Vec<Sibling>) -> Vec<Sibling> {
    siblings.sort_by(|a, b| (&b.rank, &a.path).cmp(&(&a.rank, &b.path)));
    let mut ids = HashSet::new();
    siblings.retain(|sibling| ids.insert(sibling.id));
    siblings
}

/// The names in each folder, so that a folder of many streams is not listed once for each.
#[derive(Default)]
pub struct Folders(Mutex<HashMap<PathBuf, FolderIndex>>);

struct FolderIndex {
    /// The folder's modification time, unless it was too recent for a further change to show.
    modified: Option<SystemTime>,
    by_key: HashMap<String, Vec<PathBuf>>,
}

impl Folders {
    /// Clears the cache. Called for each poll, as some file systems do not update a folder's modification time.
    pub fn forget(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    fn list(&self, paths: &BTreeSet<PathBuf>, former_targets: &[PathBuf]) -> Vec<Sibling> {
        let mut siblings = self.named_like(paths);
        let targets = siblings.iter().filter_map(|sibling| sibling.target.clone()).collect();
        siblings.extend(self.named_like(&targets).into_iter().filter(Sibling::is_rotated));
        let former = former_targets.iter().filter_map(|target| Sibling::at(target));
        siblings.extend(former.map(|sibling| Sibling { rank: None, ..sibling }));
        newest_first(siblings)
    }

    fn named_like(&self, paths: &BTreeSet<PathBuf>) -> Vec<Sibling> {
        let streams: BTreeSet<_> =
            paths.iter().map(|path| (folder_of(path), naming::name(&to_text(path)).key)).collect();
        // The paths themselves are added, as a folder may allow its files to be read but not to be listed.
        let mut all = paths.clone();
        all.extend(streams.iter().flat_map(|(folder, key)| self.in_folder(folder, key)));
        all.iter().filter_map(|path| Sibling::at(path)).collect()
    }

    fn in_folder(&self, folder: &Path, key: &str) -> Vec<PathBuf> {
        let modified = or_current(folder).metadata().and_then(|metadata| metadata.modified()).ok();
        let mut indexes = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if indexes.get(folder).is_none_or(|index| index.modified.is_none() || index.modified != modified) {
            let is_settled =
                |time: &SystemTime| time.elapsed().unwrap_or_else(|ahead| ahead.duration()) > CLOCK_TICK;
            let mut index = FolderIndex { modified: modified.filter(is_settled), by_key: HashMap::new() };
            for entry in or_current(folder).read_dir().into_iter().flatten().flatten() {
                let path = folder.join(entry.file_name());
                index.by_key.entry(naming::name(&to_text(&path)).key).or_default().push(path);
            }
            indexes.insert(folder.to_owned(), index);
        }
        indexes[folder].by_key.get(key).cloned().unwrap_or_default()
    }
}
