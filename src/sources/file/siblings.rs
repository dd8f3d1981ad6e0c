//! Lists the files that are generations of one stream.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::record::naming::{self, Generation};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sibling {
    pub path: String,
    pub inode: (u64, u64),
    /// Absent for a file that is known only as the earlier target of a link.
    pub rank: Option<Generation>,
    pub target: Option<PathBuf>,
}

impl Sibling {
    pub fn is_rotated(&self) -> bool {
        self.rank.as_ref().is_none_or(Generation::is_rotated)
    }
}

/// The path under which a stream is followed. The kubelet's links lead to its own, better named, files.
pub fn followed_path(path: &Path) -> PathBuf {
    let target = path.is_symlink().then(|| path.canonicalize().ok()).flatten();
    target
        .filter(|target| naming::name(&target.to_string_lossy()).place.pod_name.is_some())
        .unwrap_or_else(|| path.to_owned())
}

/// The newest first. Listed until two listings agree, as a rotation in between can hide a file.
pub fn list(member: &Path, former_targets: &[PathBuf], mut last: Vec<Sibling>) -> Vec<Sibling> {
    for _ in 0..5 {
        if std::mem::replace(&mut last, list_once(member, former_targets)) == last {
            break;
        }
    }
    last
}

fn list_once(member: &Path, former_targets: &[PathBuf]) -> Vec<Sibling> {
    let mut siblings = named_like(member);
    let targets: Vec<PathBuf> = siblings.iter().filter_map(|sibling| sibling.target.clone()).collect();
    siblings.extend(targets.iter().flat_map(|target| named_like(target)).filter(Sibling::is_rotated));
    siblings.extend(former_targets.iter().filter_map(|target| describe(target, None)));
    siblings.sort_by(|a, b| (&b.rank, &a.path).cmp(&(&a.rank, &b.path)));
    // While a file is being compressed, the plain one is the whole one.
    siblings.dedup_by(|later, first| later.path.starts_with(&first.path) && later.rank == first.rank);
    let mut inodes = HashSet::new();
    siblings.retain(|sibling| inodes.insert(sibling.inode));
    siblings
}

fn named_like(member: &Path) -> Vec<Sibling> {
    let (key, folder) =
        (naming::name(&member.to_string_lossy()).key, member.parent().unwrap_or(Path::new("")));
    let entries = if folder.as_os_str().is_empty() { Path::new(".") } else { folder }.read_dir();
    let sibling = |name: std::ffi::OsString| {
        let path = folder.join(name);
        let named = naming::name(&path.to_string_lossy());
        describe(Some(&path).filter(|_| named.key == key)?, Some(named.generation))
    };
    entries.into_iter().flatten().filter_map(|entry| sibling(entry.ok()?.file_name())).collect()
}

fn describe(path: &Path, rank: Option<Generation>) -> Option<Sibling> {
    let metadata = path.metadata().ok().filter(std::fs::Metadata::is_file)?;
    let target = path.is_symlink().then(|| path.canonicalize().ok()).flatten();
    Some(Sibling { path: path.to_str()?.to_owned(), inode: (metadata.dev(), metadata.ino()), rank, target })
}
