//! From paths, folders and globs to files.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use glob::Pattern;

/// Folders inside folders.
const MAX_DEPTH: usize = 32;

pub struct Match {
    pub path: PathBuf,
    /// Whether it was named or matched itself, rather than found in a folder.
    pub asked_for: bool,
}

#[derive(Default)]
pub struct Found {
    /// In the order of their paths. A file with several names is listed once.
    pub files: Vec<Match>,
    pub problems: Vec<String>,
}

pub fn find(include: &[String], exclude: &[String]) -> Found {
    let mut found = Found::default();
    for pattern in include {
        // A name that exists is no glob, whatever characters it has.
        let missing = match Path::new(pattern).metadata() {
            Ok(_) => {
                found.add(pattern.into());
                continue;
            }
            Err(error) => error,
        };
        match glob::glob(pattern).map(Vec::from_iter).ok().filter(|_| pattern.contains(['*', '?', '['])) {
            None => found.problems.push(format!("cannot read {pattern}: {missing}")),
            Some(paths) if paths.is_empty() => found.problems.push(format!("no file matches {pattern}")),
            Some(paths) => {
                for path in paths {
                    match path {
                        Ok(path) => found.add(path),
                        Err(error) => found.problems.push(format!(
                            "cannot read {}: {}",
                            error.path().display(),
                            error.error()
                        )),
                    }
                }
            }
        }
    }
    let exclude: Vec<Pattern> = exclude.iter().filter_map(|pattern| Pattern::new(pattern).ok()).collect();
    found.files.retain(|file| !exclude.iter().any(|pattern| pattern.matches_path(&file.path)));
    // A link goes after its target, whose own path tells more.
    found.files.sort_by_cached_key(|file| (file.path.is_symlink(), file.path.clone(), !file.asked_for));
    let mut seen = HashSet::new();
    found.files.retain(|file| {
        file.path.metadata().map_or(true, |metadata| seen.insert((metadata.dev(), metadata.ino())))
    });
    found
}

impl Found {
    fn add(&mut self, path: PathBuf) {
        if !path.is_dir() {
            return self.files.push(Match { path, asked_for: true });
        }
        let before = (self.files.len(), self.problems.len());
        self.walk(&path, 0);
        if before == (self.files.len(), self.problems.len()) {
            self.problems.push(format!("there are no files in {}", path.display()));
        }
    }

    /// Follows links to files, but not to folders, where they could form a loop.
    fn walk(&mut self, folder: &Path, depth: usize) {
        let entries = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let paths: Vec<PathBuf> = match entries {
            Ok(_) if depth == MAX_DEPTH => {
                return self.problems.push(format!("{} is over {MAX_DEPTH} folders deep", folder.display()));
            }
            Ok(paths) => paths,
            Err(error) => return self.problems.push(format!("cannot read {}: {error}", folder.display())),
        };
        for path in paths {
            if path.is_dir() && !path.is_symlink() {
                self.walk(&path, depth + 1);
            // The kubelet compresses through a `.tmp` file.
            } else if path.is_file() && path.extension().is_none_or(|extension| extension != "tmp") {
                self.files.push(Match { path, asked_for: false });
            }
        }
    }
}
