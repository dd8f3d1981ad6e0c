//! Expands paths, folders and globs to files. The `glob` crate is used only to match names: its own walk never ends
//! in a loop of links, and skips names that are not UTF-8.

use std::collections::{HashSet, VecDeque};
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use glob::Pattern;

use super::paths::{self, or_current, to_text};
use super::skip::{NotLog, is_named_as_log};
use super::storage::FileId;
use crate::record::naming;

/// Limit: Depth of folders below an input folder or a `**`. Deeper files are not read, and the exit status is 1.
const MAX_DEPTH: usize = 32;
/// Limit: Files and folders that one input folder or glob may list. The rest are not read, and the exit status is 1.
const MAX_NAMES: usize = 1_000_000;

pub struct Match {
    pub path: PathBuf,
    pub metadata: Metadata,
    /// Whether it was named or matched itself, rather than found in a folder.
    pub asked_for: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("cannot read {0}: {1}")]
    Unreadable(String, io::Error),
    #[error("cannot read {link}: it is a link to {target}, which does not exist")]
    DanglingLink { link: String, target: String },
    #[error("no file matches {0}")]
    NoMatch(String),
    #[error("there are no files in {0}")]
    EmptyFolder(String),
    #[error("cannot read {0}: it is over {MAX_DEPTH} folders deep")]
    TooDeep(String),
    #[error("cannot read all of {0}: it has over {MAX_NAMES} files; name fewer")]
    TooManyNames(String),
}

impl Problem {
    /// Whether there is nothing to read yet, rather than something that cannot be read.
    pub fn is_absence(&self) -> bool {
        match self {
            Self::Unreadable(_, error) => error.kind() == ErrorKind::NotFound,
            Self::NoMatch(_) | Self::EmptyFolder(_) => true,
            Self::DanglingLink { .. } | Self::TooDeep(_) | Self::TooManyNames(_) => false,
        }
    }
}

#[derive(Default)]
pub struct Found {
    /// In the order of their paths. A file with several names is listed once.
    pub files: Vec<Match>,
    pub skipped: Vec<(NotLog, String)>,
    pub problems: Vec<Problem>,
}

pub fn find(include: &[String], exclude: &[String]) -> Found {
    let exclude: Vec<Pattern> = exclude.iter().filter_map(|pattern| Pattern::new(pattern).ok()).collect();
    let mut found = Found::default();
    for input in include {
        Walk {
            found: &mut found,
            exclude: &exclude,
            visited: HashSet::new(),
            queue: VecDeque::new(),
            names: 0,
        }
        .run(input);
    }
    // A link goes after its target, whose path says more about the stream.
    found.files.sort_by_cached_key(|file| (file.path.is_symlink(), file.path.clone(), !file.asked_for));
    let named = found.files.iter().filter(|file| file.asked_for).map(|file| FileId::of(&file.metadata));
    let (named, mut seen): (HashSet<FileId>, _) = (named.collect(), HashSet::new());
    found.files.retain_mut(|file| {
        file.asked_for = named.contains(&FileId::of(&file.metadata));
        seen.insert(FileId::of(&file.metadata))
    });
    found
}

/// One component of a glob.
enum Step {
    Literal(PathBuf),
    Wildcard(Pattern),
    AnyFolders,
}

fn steps_of(glob: &str) -> Option<Vec<Step>> {
    let step = |component: std::path::Component<'_>| match component.as_os_str().to_str()? {
        "**" => Some(Step::AnyFolders),
        text if text.contains(['*', '?', '[']) => Pattern::new(text).ok().map(Step::Wildcard),
        text => Some(Step::Literal(paths::from_text(text))),
    };
    // Matches of `./*.log` are named without the `./`.
    let components = Path::new(glob).components().filter(|it| *it != std::path::Component::CurDir);
    components.map(step).collect::<Option<_>>().filter(|_| glob.contains(['*', '?', '[']))
}

struct Visit {
    path: PathBuf,
    /// How many steps of the glob it has matched.
    step: usize,
    /// How many folders below a match it is, or below the start of a `**`.
    depth: usize,
}

struct Walk<'a> {
    found: &'a mut Found,
    exclude: &'a [Pattern],
    /// Folders, each with the step at which it was listed, so that links cannot multiply the work.
    visited: HashSet<(FileId, usize)>,
    /// Links wait at its back, so that a folder is met under its own name first.
    queue: VecDeque<Visit>,
    names: usize,
}

impl Walk<'_> {
    fn run(mut self, input: &str) {
        let count = |found: &Found| found.files.len() + found.skipped.len() + found.problems.len();
        let (path, before) = (paths::from_text(input), count(self.found));
        // A name that exists is no glob, whatever characters it has.
        let steps = steps_of(input).filter(|_| path.symlink_metadata().is_err()).unwrap_or_default();
        let start = if steps.is_empty() { path } else { PathBuf::new() };
        self.queue.push_back(Visit { path: start, step: 0, depth: 0 });
        let mut has_excluded = false;
        while let Some(visit) = self.queue.pop_front() {
            match steps.get(visit.step) {
                Some(step) => self.expand(visit, step),
                None => has_excluded |= !self.take(visit, steps.is_empty()),
            }
            if self.names > MAX_NAMES {
                return self.found.problems.push(Problem::TooManyNames(input.to_owned()));
            }
        }
        if count(self.found) == before && !has_excluded {
            let problem = if steps.is_empty() { Problem::EmptyFolder } else { Problem::NoMatch };
            self.found.problems.push(problem(input.to_owned()));
        }
    }

    fn expand(&mut self, visit: Visit, step: &Step) {
        let next = visit.step + 1;
        match step {
            Step::Literal(name) => {
                self.queue.push_front(Visit { path: visit.path.join(name), step: next, depth: 0 })
            }
            Step::Wildcard(pattern) => {
                let paths = self.list(&visit);
                let matches = |path: &PathBuf| {
                    path.file_name().is_some_and(|it| pattern.matches(&it.to_string_lossy()))
                };
                paths
                    .into_iter()
                    .filter(matches)
                    .for_each(|path| self.push(Visit { path, step: next, depth: 0 }));
            }
            Step::AnyFolders => {
                for path in self.list(&visit).into_iter().filter(|path| path.is_dir() && !leads_up(path)) {
                    self.push(Visit { path, step: visit.step, depth: visit.depth + 1 });
                }
                self.queue.push_front(Visit { path: visit.path, step: next, depth: 0 });
            }
        }
    }

    fn push(&mut self, visit: Visit) {
        if visit.path.is_symlink() { self.queue.push_back(visit) } else { self.queue.push_front(visit) }
    }

    /// Takes a path that has matched, or is in a folder that has. False if it is excluded.
    fn take(&mut self, visit: Visit, is_literal: bool) -> bool {
        let (shown, asked_for) = (to_text(&visit.path), visit.depth == 0);
        let metadata = or_current(&visit.path).metadata();
        if metadata.as_ref().is_ok_and(Metadata::is_dir) {
            self.descend(&visit, shown);
            return true;
        }
        if self.is_excluded(&shown) {
            return false;
        }
        match metadata {
            Ok(_) if is_being_compressed(&shown) => {}
            Ok(metadata) if !asked_for && !metadata.is_file() => {
                self.found.skipped.push((NotLog::Special, shown))
            }
            Ok(_) if !asked_for && shown.ends_with(".tmp") => {
                self.found.skipped.push((NotLog::Temporary, shown))
            }
            Ok(metadata) => self.found.files.push(Match { path: visit.path, metadata, asked_for }),
            Err(error) => match visit.path.read_link().map(to_text) {
                Ok(target) if !asked_for && !is_named_as_log(&shown) && !is_named_as_log(&target) => {
                    self.found.skipped.push((NotLog::Link, format!("{shown} to {target}")));
                }
                Ok(target) if is_absent(&error) => {
                    self.found.problems.push(Problem::DanglingLink { link: shown, target });
                }
                _ if is_absent(&error) && !(asked_for && is_literal) => {}
                _ => self.found.problems.push(Problem::Unreadable(shown, error)),
            },
        }
        true
    }

    fn is_excluded(&self, path: &str) -> bool {
        self.exclude.iter().any(|pattern| pattern.matches(path))
    }

    fn descend(&mut self, folder: &Visit, shown: String) {
        if folder.depth > 0 && leads_up(&folder.path) {
            return self.found.skipped.push((NotLog::Link, shown));
        }
        // A run must not read its own buffers and dead letters.
        if folder.depth > 0 && is_state_folder(&folder.path) {
            return self.found.skipped.push((NotLog::StateFolder, shown));
        }
        for path in self.list(folder) {
            self.push(Visit { path, step: folder.step, depth: folder.depth + 1 });
        }
    }

    /// The entries of a folder. Empty if the path is no folder, or has already been listed at this step.
    fn list(&mut self, Visit { path, step, depth }: &Visit) -> Vec<PathBuf> {
        let folder = or_current(path);
        let listed = folder.metadata().and_then(|metadata| {
            if !metadata.is_dir() || !self.visited.insert((FileId::of(&metadata), *step)) {
                return Ok(Vec::new());
            }
            folder.read_dir()?.take(MAX_NAMES + 1).map(|entry| Ok(path.join(entry?.file_name()))).collect()
        });
        let problem = match listed {
            Ok(paths) if *depth >= MAX_DEPTH && !paths.is_empty() => Problem::TooDeep(to_text(folder)),
            Ok(mut paths) => {
                self.names += paths.len();
                paths.sort();
                return paths;
            }
            Err(error) if is_absent(&error) => return Vec::new(),
            Err(error) => Problem::Unreadable(to_text(folder), error),
        };
        if !self.is_excluded(&to_text(folder.join("*"))) {
            self.found.problems.push(problem);
        }
        Vec::new()
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// Whether `path` is a link to one of its own ancestors. Following it would read everything beside the input.
fn leads_up(path: &Path) -> bool {
    let resolved =
        || Some((path.canonicalize().ok()?, or_current(paths::folder_of(path)).canonicalize().ok()?));
    path.is_symlink() && resolved().is_some_and(|(target, folder)| folder.starts_with(target))
}

/// The kubelet compresses a rotated file through a `.tmp` file, and removes the original afterwards.
fn is_being_compressed(path: &str) -> bool {
    path.strip_suffix(".tmp").is_some_and(|original| {
        naming::name(original).generation.is_rotated() && paths::from_text(original).exists()
    })
}

fn is_state_folder(folder: &Path) -> bool {
    const START: &[u8] = b"etcdship-checkpoint ";
    let (checkpoint, mut start) = (folder.join("checkpoint"), [0; START.len()]);
    checkpoint.is_file()
        && File::open(checkpoint).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == START
}
