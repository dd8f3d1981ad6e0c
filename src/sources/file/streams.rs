//! The streams of one source. It polls: change notifications get lost, and do not work on network file systems.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::find::Problem;
use super::reader::SharedSet;
use super::rotated::{self, FileProgress, RotatedFileSet};
use super::search::Searcher;
use super::siblings::{Folders, Members, Sibling};
use super::{FileOptions, Mode, ReadFrom, paths};
use crate::pipeline::{MAX_STREAMS, Reading};
use crate::record::naming;
use crate::wording::counted;

/// The globs are expanded again after this many polls.
const POLLS_PER_SEARCH: u32 = 2;
/// How long a stream may have no file before it is forgotten.
const FORGET_AFTER: Duration = Duration::from_secs(60);

struct Stream {
    set: Arc<SharedSet>,
    archive: Option<PathBuf>,
    last_had_file: Instant,
}

pub struct NewStream {
    /// What its position is saved under.
    pub key: String,
    /// The path of any one of its files.
    pub path: String,
    pub set: Arc<SharedSet>,
}

/// What one poll has found.
#[derive(Default)]
pub struct Discovered {
    pub streams: Vec<NewStream>,
    pub pipes: Vec<PathBuf>,
}

pub struct FileStreams {
    options: FileOptions,
    mode: Mode,
    reading: Arc<Reading>,
    /// The saved positions of streams that have not been found yet. `None` on the very first run.
    positions: Option<BTreeMap<String, serde_json::Value>>,
    streams: BTreeMap<String, Stream>,
    /// The pipes that the last search found. Each is read once.
    pipes: HashSet<PathBuf>,
    searcher: Searcher,
    folders: Arc<Folders>,
    /// The problems of the last search, each with whether it has been logged.
    problems: BTreeMap<String, bool>,
    was_full: bool,
    polls: u32,
}

/// The files that one search has found of a stream, and the archive that they are in.
type Group = (Vec<Sibling>, Option<PathBuf>);

impl FileStreams {
    pub fn new(
        options: FileOptions,
        mode: Mode,
        reading: Arc<Reading>,
        positions: Option<BTreeMap<String, serde_json::Value>>,
    ) -> Self {
        let (streams, pipes, searcher, folders, problems) = Default::default();
        Self {
            options,
            mode,
            reading,
            positions,
            streams,
            pipes,
            searcher,
            folders,
            problems,
            was_full: false,
            polls: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.streams.len()
    }

    /// The logged problems that still keep an existing input from being read.
    pub fn lasting_problems(&self) -> Vec<String> {
        self.problems
            .iter()
            .filter(|(_, is_logged)| **is_logged)
            .map(|(problem, _)| problem.clone())
            .collect()
    }

    pub fn poll(&mut self) -> Discovered {
        let discovered =
            if self.polls.is_multiple_of(POLLS_PER_SEARCH) { self.search() } else { Discovered::default() };
        let starts_at_end =
            self.polls == 0 && self.options.read_from == ReadFrom::End && self.positions.is_none();
        self.polls = self.polls.wrapping_add(1).max(1);
        self.folders.forget();
        let mut unread_bytes = 0;
        self.streams.retain(|_, stream| {
            let mut set = stream.set.lock();
            let was_searching = set.is_searching();
            set.scan();
            if starts_at_end {
                set.start_at_end();
            }
            unread_bytes += set.unread_bytes();
            let is_left = stream.archive.as_ref().is_some_and(|it| !self.searcher.has(it) && !set.has_news());
            if !set.is_empty() && !is_left {
                stream.last_had_file = Instant::now();
            }
            if was_searching || set.has_news() {
                stream.set.scanned.notify_one();
            }
            let is_kept = self.mode != Mode::Follow || stream.last_had_file.elapsed() < FORGET_AFTER;
            if !is_kept {
                stream.set.forgotten.cancel();
            }
            is_kept
        });
        let count = if self.options.follow { &self.reading.lag_bytes } else { &self.reading.bytes_found };
        count.store(unread_bytes, Ordering::Relaxed);
        discovered
    }

    fn search(&mut self) -> Discovered {
        let findings = self.searcher.search(&self.options.include, &self.options.exclude, &self.reading);
        self.report(findings.problems);
        let on_disk = findings.files.into_iter().map(|file| (file, None));
        let in_archives = findings
            .archives
            .into_iter()
            .flat_map(|(archive, logs)| logs.into_iter().map(move |log| (log, Some(archive.clone()))));
        let mut groups: BTreeMap<String, Group> = BTreeMap::new();
        for (file, archive) in on_disk.chain(in_archives) {
            groups.entry(key_of(&file.path)).or_insert_with(|| (Vec::new(), archive)).0.push(file);
        }
        let (known, new): (Vec<_>, Vec<_>) =
            groups.into_iter().partition(|(key, _)| self.streams.contains_key(key));
        for (key, (files, archive)) in known {
            self.streams[&key].set.lock().set_members(self.members(files, archive.is_some()));
        }
        let earlier_pipes = std::mem::replace(&mut self.pipes, findings.pipes.iter().cloned().collect());
        let mut discovered = Discovered { streams: Vec::new(), pipes: findings.pipes };
        discovered.pipes.retain(|path| !earlier_pipes.contains(path));
        for (key, (files, archive)) in self.within_limit(new) {
            let oldest = files.iter().min_by_key(|file| &file.rank).map(|file| file.path.clone());
            let members = self.members(files, archive.is_some());
            discovered.streams.push(self.add(key, oldest.unwrap_or_default(), members, archive));
        }
        if self.polls == 0 {
            for (key, path) in self.vanished() {
                let members = Members::Around([paths::from_text(&path)].into(), Arc::clone(&self.folders));
                discovered.streams.push(self.add(key, path, members, None));
            }
        }
        discovered
    }

    fn members(&self, files: Vec<Sibling>, is_archive: bool) -> Members {
        if is_archive || self.mode == Mode::Once {
            return Members::Fixed(files);
        }
        let paths: BTreeSet<PathBuf> =
            files.iter().filter_map(Sibling::disk_path).map(Path::to_owned).collect();
        Members::Around(paths, Arc::clone(&self.folders))
    }

    fn within_limit(&mut self, mut new: Vec<(String, Group)>) -> Vec<(String, Group)> {
        let left_out = leave_out(&mut new, self.streams.len());
        let was_full = std::mem::replace(&mut self.was_full, !left_out.is_empty());
        // Files on disk are found again by each search, while an archive is opened once.
        if let Some((_, (files, _))) =
            left_out.iter().find(|(_, (_, archive))| !was_full || archive.is_some())
        {
            report_too_many(left_out.len(), &files[0].path, &self.reading);
        }
        new
    }

    /// With `follow`, warns once of each problem for as long as it lasts. Without, each problem is a failure.
    fn report(&mut self, problems: Vec<Problem>) {
        let (earlier, mut met) = (std::mem::take(&mut self.problems), HashSet::new());
        for problem in problems {
            let text = problem.to_string();
            if !met.insert(text.clone()) {
                continue;
            }
            if self.mode != Mode::Follow {
                self.reading.fail(text);
                continue;
            }
            // A file that is being rotated is missing for a moment, and a link to it leads nowhere.
            let is_due = self.polls == 0 || earlier.contains_key(&text);
            if is_due && earlier.get(&text) != Some(&true) {
                self.reading.refusals.fetch_add(1, Ordering::Relaxed);
                tracing::warn!("{text}; waiting for that to change");
            }
            if !problem.is_absence() {
                self.problems.insert(text, is_due);
            }
        }
    }

    /// Saved streams whose file is not there. It may have been rotated away, or deleted with lines unread.
    fn vanished(&self) -> Vec<(String, String)> {
        let vanished = |(key, position): (&String, _)| {
            let path = rotated::saved_files(Some(position)).pop()?.path;
            let is_gone =
                paths::from_text(&path).metadata().is_err_and(|it| it.kind() == ErrorKind::NotFound);
            (is_gone && key_of(&path) == *key).then(|| (key.clone(), path))
        };
        self.positions.iter().flatten().filter_map(vanished).collect()
    }

    fn add(&mut self, key: String, path: String, members: Members, archive: Option<PathBuf>) -> NewStream {
        let saved_key = self.key_in_first_release(&path).unwrap_or_else(|| key.clone());
        let position = self.positions.as_mut().and_then(|positions| positions.remove(&saved_key));
        let max_pinned = if self.mode == Mode::Once { u64::MAX } else { self.options.max_pinned_size.0 };
        let set =
            RotatedFileSet::new(members, self.mode, position.as_ref(), Arc::clone(&self.reading), max_pinned);
        let set = SharedSet::new(set);
        self.streams.insert(key, Stream { set: Arc::clone(&set), archive, last_had_file: Instant::now() });
        NewStream { key: saved_key, path, set }
    }

    /// Release 0.1.0 took the key from the absolute path, which differs for a run inside a pod's folder.
    fn key_in_first_release(&self, path: &str) -> Option<String> {
        let key = naming::name(&paths::absolute(path)).key;
        let position = self.positions.as_ref()?.get(&key).filter(|_| key != key_of(path))?;
        (key_of(&rotated::saved_files(Some(position)).pop()?.path) == key_of(path)).then_some(key)
    }
}

/// Removes and returns the streams that do not fit beside `open` others. Streams with `etcd` nearest to the end of
/// their path are kept first.
pub fn leave_out<T>(by_key: &mut Vec<(String, T)>, open: usize) -> Vec<(String, T)> {
    let room = MAX_STREAMS.saturating_sub(open);
    if by_key.len() <= room {
        return Vec::new();
    }
    by_key.sort_by_key(|(key, _)| key.rfind("etcd").map_or(usize::MAX, |at| key[at..].matches('/').count()));
    by_key.split_off(room)
}

pub fn report_too_many(left_out: usize, first: &str, reading: &Reading) {
    let logs = counted(left_out as u64, "log");
    reading
        .fail(format_args!("cannot read {logs}, such as {first}: there are over {MAX_STREAMS}; name fewer"));
}

/// Absolute, so that a run from another folder resumes too.
fn key_of(path: &str) -> String {
    paths::absolute(&naming::name(path).key)
}

/// How far a saved position is behind the files as they are now.
pub fn progress(key: &str, position: &serde_json::Value) -> Vec<FileProgress> {
    let (key, saved) = (paths::from_text(key), rotated::saved_files(Some(position)));
    // A path that leads through a file is in an archive, which is not unpacked for this.
    if key.metadata().is_err_and(|error| error.kind() == ErrorKind::NotADirectory) {
        return saved.into_iter().map(|saved| FileProgress::of(saved, false)).collect();
    }
    // The key is absolute where the saved path may not be. A pod's key is its folder.
    let file = saved.last().and_then(|saved| Some(paths::from_text(&saved.path).file_name()?.to_owned()));
    let member = file.filter(|_| key.is_dir()).map_or_else(|| key.clone(), |file| key.join(file));
    let members = Members::Around([member].into(), Arc::default());
    let mut set = RotatedFileSet::new(members, Mode::Follow, Some(position), Arc::default(), u64::MAX);
    set.scan();
    set.progress()
}
