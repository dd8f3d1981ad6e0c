//! Follows files, or reads them from where the last run stopped. It polls: change notifications get lost, and
//! do not work on network file systems.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::trail::{self, FileProgress, RotatedFileSet};
use super::{FileOptions, ReadFrom, find, siblings};
use crate::pipeline::{Feed, MAX_STREAMS, Reading, SourceEvent, SourceOutput};
use crate::record::naming;
use crate::sources::inputs::{Listing, ReadBudget, Stored};

const POLL: Duration = Duration::from_millis(250);
/// The globs are expanded again after this many polls.
const POLLS_PER_SEARCH: u32 = 2;
/// How long a stream may have no file before it is forgotten.
const FORGET_AFTER: Duration = Duration::from_secs(60);

/// Shared by the poll, which goes on under back-pressure so that no rotation is missed, and the reader.
struct Followed {
    trail: Mutex<RotatedFileSet>,
    scanned: Notify,
    forgotten: CancellationToken,
}

impl Followed {
    fn trail(&self) -> MutexGuard<'_, RotatedFileSet> {
        self.trail.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Follower {
    options: FileOptions,
    reading: Arc<Reading>,
    /// Of the streams that have not been met yet. Absent on the very first run.
    positions: Option<BTreeMap<String, serde_json::Value>>,
    /// By key, each with the last time that it had a file.
    streams: BTreeMap<String, (Arc<Followed>, Instant)>,
    /// Each is said once for as long as it lasts.
    problems: HashSet<String>,
    polls: u32,
}

/// What one poll has found.
#[derive(Default)]
struct News {
    streams: Vec<(String, PathBuf, Arc<Followed>)>,
    pipes: Vec<PathBuf>,
}

pub async fn run(options: FileOptions, output: SourceOutput) {
    let (is_live, reading) = (options.follow, Arc::clone(&output.reading));
    let mut follower = Follower {
        options,
        reading,
        positions: output.positions(),
        streams: BTreeMap::new(),
        problems: HashSet::new(),
        polls: 0,
    };
    // One for each stream at most. They wait here, so that back-pressure does not stop the poll.
    let mut announcing = FuturesUnordered::new();
    loop {
        let polling = tokio::task::spawn_blocking(move || (follower.poll(), follower));
        // After a start, a poll may unpack every archive, which can take longer than there is to drain.
        let polled = tokio::select! {
            polled = polling => polled,
            () = output.stop.cancelled(), if is_live => return,
        };
        let news;
        (news, follower) = polled.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        let budget = ReadBudget::among(follower.streams.len());
        for (key, path, followed) in news.streams {
            let naming::Named { stream: name, place, .. } = naming::name(&path.to_string_lossy());
            let reader = Reader {
                followed,
                is_live,
                budget,
                caught_up: false,
                stop: output.stop.clone(),
                reading: Arc::clone(&output.reading),
            };
            let reads = stream::unfold(Some(reader), |reader| async { reader?.next_few().await });
            let inputs = reads.flat_map(stream::iter).boxed();
            let feed = Feed::of_lines(key, name, place, budget.parallelism, inputs);
            announcing.push(output.announce(feed).boxed());
        }
        announcing.extend(news.pipes.into_iter().map(|path| read_pipe(path, &output).boxed()));
        if !is_live {
            return announcing.collect().await;
        }
        let next_poll = tokio::time::Instant::now() + POLL;
        loop {
            tokio::select! {
                () = output.stop.cancelled() => return,
                Some(()) = announcing.next() => {}
                () = tokio::time::sleep_until(next_poll) => break,
            }
        }
    }
}

/// A pipe has no position and no generations.
async fn read_pipe(path: PathBuf, output: &SourceOutput) {
    let (stop, reading) = (output.stop.clone(), Arc::clone(&output.reading));
    let list = move |listing: &mut Listing| match std::fs::File::open(&path)
        .and_then(|file| Stored::of(file, None, &stop))
    {
        Ok(stored) => listing.add(Some(path.to_string_lossy().into_owned()), stored, true),
        Err(error) => reading.fail(format_args!("cannot read {}: {error}", path.display())),
    };
    Listing::announce_from(list, output).await;
}

impl Follower {
    fn poll(&mut self) -> News {
        let news = if self.polls.is_multiple_of(POLLS_PER_SEARCH) { self.search() } else { News::default() };
        let starts_at_end =
            self.polls == 0 && self.options.read_from == ReadFrom::End && self.positions.is_none();
        self.polls = self.polls.wrapping_add(1).max(1);
        let mut unread_bytes = 0;
        self.streams.retain(|_, (followed, last_had_file)| {
            let mut trail = followed.trail();
            let was_searching = trail.is_searching();
            trail.scan();
            if starts_at_end {
                trail.start_at_end();
            }
            unread_bytes += trail.unread_bytes();
            if !trail.is_empty() {
                *last_had_file = Instant::now();
            }
            if was_searching || trail.has_news() {
                followed.scanned.notify_one();
            }
            let is_kept = last_had_file.elapsed() < FORGET_AFTER;
            if !is_kept {
                followed.forgotten.cancel();
            }
            is_kept
        });
        let count = if self.options.follow { &self.reading.lag_bytes } else { &self.reading.bytes_found };
        count.store(unread_bytes, Ordering::Relaxed);
        news
    }

    fn search(&mut self) -> News {
        let (found, mut news) = (find::find(&self.options.include, &self.options.exclude), News::default());
        let mut problems: HashSet<String> = found.problems.into_iter().collect();
        let (files, pipes): (Vec<PathBuf>, Vec<PathBuf>) =
            found.files.into_iter().map(|file| file.path).partition(|path| path.is_file());
        let files = files.iter().filter(|path| path.extension().is_none_or(|extension| extension != "tmp"));
        for path in files.map(|path| siblings::followed_path(path)) {
            match key_of(&path) {
                key if self.streams.contains_key(&key) => {}
                _ if self.streams.len() >= MAX_STREAMS => {
                    _ = problems
                        .insert(format!("there are over {MAX_STREAMS} logs, and the rest are not read"))
                }
                key => news.streams.push(self.add(key, path)),
            }
        }
        if self.polls == 0 {
            news.pipes = pipes.into_iter().filter(|path| path.exists()).collect();
            for (key, path) in self.vanished() {
                news.streams.push(self.add(key, path));
            }
        }
        for problem in problems.difference(&self.problems) {
            match (self.options.follow, self.polls) {
                (false, _) => self.reading.fail(problem),
                // A file that is being rotated is missing for a moment.
                (true, 1..) if !problem.contains("denied") && !problem.contains("over") => {}
                (true, _) => {
                    self.reading.refusals.fetch_add(1, Ordering::Relaxed);
                    tracing::warn!("{problem}; waiting for that to change");
                }
            }
        }
        self.problems = problems;
        news
    }

    /// Saved streams whose file is not there. It may have been rotated away, or deleted with lines unread.
    fn vanished(&self) -> Vec<(String, PathBuf)> {
        let vanished = |(key, position): (&String, _)| {
            let path = PathBuf::from(trail::saved_files(Some(position)).pop()?.path);
            (!path.exists() && key_of(&path) == *key).then(|| (key.clone(), path))
        };
        self.positions.iter().flatten().filter_map(vanished).collect()
    }

    fn add(&mut self, key: String, path: PathBuf) -> (String, PathBuf, Arc<Followed>) {
        let position = self.positions.as_mut().and_then(|positions| positions.remove(&key));
        let trail = RotatedFileSet::new(
            path.clone(),
            position.as_ref(),
            Arc::clone(&self.reading),
            self.options.max_pinned_size.0,
        );
        let followed = Arc::new(Followed {
            trail: Mutex::new(trail),
            scanned: Notify::new(),
            forgotten: CancellationToken::new(),
        });
        self.streams.insert(key.clone(), (Arc::clone(&followed), Instant::now()));
        (key, path, followed)
    }
}

/// Absolute, so that a run from another folder resumes too.
fn key_of(path: &Path) -> String {
    naming::name(&std::path::absolute(path).as_deref().unwrap_or(path).to_string_lossy()).key
}

struct Reader {
    followed: Arc<Followed>,
    is_live: bool,
    budget: ReadBudget,
    caught_up: bool,
    stop: CancellationToken,
    reading: Arc<Reading>,
}

impl Reader {
    async fn next_few(mut self) -> Option<(Vec<SourceEvent>, Option<Self>)> {
        loop {
            if self.stop.is_cancelled() {
                if !self.is_live && self.followed.trail().unread_bytes() > 0 {
                    self.reading.fail_unless_unwanted(
                        "stopped before the end of the input; the next run goes on from there",
                    );
                }
                return None;
            }
            let (followed, budget, is_live) = (Arc::clone(&self.followed), self.budget, self.is_live);
            let read = tokio::task::spawn_blocking(move || {
                let mut trail = followed.trail();
                let inputs = std::iter::from_fn(|| read(&mut trail, budget.block_bytes, is_live));
                (Vec::from_iter(inputs.take(budget.blocks_per_read)), trail.is_searching())
            });
            // A read waits for such a poll. The next run reads the same again.
            let read = tokio::select! {
                biased;
                read = read => read,
                () = self.stop.cancelled(), if is_live => return None,
            };
            let (inputs, is_searching) =
                read.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
            for input in &inputs {
                if let SourceEvent::Lines(block, _) = input {
                    self.reading.bytes_read.fetch_add(block.bytes.len() as u64, Ordering::Relaxed);
                }
            }
            if !inputs.is_empty() {
                self.caught_up = false;
                return Some((inputs, Some(self)));
            }
            if !is_live {
                return self.followed.trail().is_empty().then(|| (vec![SourceEvent::End], None));
            }
            if !is_searching && !std::mem::replace(&mut self.caught_up, true) {
                return Some((vec![SourceEvent::Idle], Some(self)));
            }
            tokio::select! {
                () = self.followed.scanned.notified() => {}
                () = self.stop.cancelled() => {}
                () = self.followed.forgotten.cancelled() => return Some((vec![SourceEvent::End], None)),
            }
        }
    }
}

/// A finite run has no poll, so it looks for what is missing by itself.
fn read(trail: &mut RotatedFileSet, block_bytes: usize, is_live: bool) -> Option<SourceEvent> {
    loop {
        match trail.read(block_bytes, !is_live) {
            None if !is_live && trail.is_searching() => trail.scan(),
            input => return input,
        }
    }
}

/// How far a saved position is behind the files as they are now.
pub fn progress(key: &str, position: &serde_json::Value) -> Vec<FileProgress> {
    // The key is absolute where the saved path may not be. A pod's key is its folder.
    let file = trail::saved_files(Some(position))
        .pop()
        .and_then(|saved| Some(Path::new(&saved.path).file_name()?.to_owned()));
    let member = file
        .filter(|_| Path::new(key).is_dir())
        .map_or_else(|| PathBuf::from(key), |file| Path::new(key).join(file));
    let mut trail = RotatedFileSet::new(member, Some(position), Arc::default(), u64::MAX);
    trail.scan();
    trail.progress()
}
