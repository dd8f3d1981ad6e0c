//! The generations of one stream: finds each again wherever rotation has put it, and reads them in order, once.

use std::collections::{HashSet, VecDeque};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::fingerprint::Log;
use super::generation::{Generation, Saved};
use super::siblings::{self, Sibling};
use crate::pipeline::{Input, Reading};
use crate::record::Loss;
use crate::wording::bytes;

/// Scans that look for a missing generation, which may be in the middle of a rename, before it is given up.
const PATIENCE: u32 = 3;
/// How long a deleted file is kept open after its last line, for a writer that has not moved on.
const LAST_WRITES: Duration = Duration::from_secs(5);
/// Generations of one stream. With more, the newest are followed.
const MOST_GENERATIONS: usize = 256;

/// A stream's position in a checkpoint.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Position {
    /// The oldest first.
    files: Vec<Saved>,
}

pub struct Trail {
    /// Any of its files, past or present.
    member: PathBuf,
    /// The oldest first.
    generations: Vec<Generation>,
    /// At most one for each generation that was given up since the last read.
    losses: VecDeque<Loss>,
    /// Files that cannot be opened, so that each is reported once.
    refused: HashSet<(u64, u64)>,
    reading: Arc<Reading>,
    /// The most unread bytes of deleted files to hold on to.
    most_pinned: u64,
}

/// For `etcdship state`.
pub struct FileProgress {
    pub path: String,
    pub offset: u64,
    pub lines: u64,
    pub unread: u64,
    pub is_missing: bool,
}

impl Trail {
    pub fn new(
        member: PathBuf,
        position: Option<&serde_json::Value>,
        reading: Arc<Reading>,
        most_pinned: u64,
    ) -> Self {
        let generations = saved_files(position).into_iter().map(Generation::new).collect();
        Self { member, generations, losses: VecDeque::new(), refused: HashSet::new(), reading, most_pinned }
    }

    pub fn is_empty(&self) -> bool {
        self.generations.is_empty() && self.losses.is_empty()
    }

    pub fn is_searching(&self) -> bool {
        self.generations.iter().any(|generation| generation.log.is_none())
    }

    /// Whether a read is worth waking a thread for.
    pub fn has_news(&self) -> bool {
        !self.losses.is_empty() || self.generations.iter().any(|generation| generation.has_more(true))
    }

    pub fn unread_bytes(&self) -> u64 {
        self.generations.iter().map(Generation::unread_bytes).sum()
    }

    /// Passes over all that is there now, but for learning whose log it is.
    pub fn start_at_end(&mut self) {
        self.generations
            .iter_mut()
            .for_each(|generation| generation.saved.preview_to = generation.saved.seen.length);
    }

    pub fn progress(&self) -> Vec<FileProgress> {
        let progress = |generation: &Generation| {
            let Saved { path, read, lines, .. } = generation.saved.clone();
            FileProgress {
                path,
                offset: read.length,
                lines,
                unread: generation.unread_bytes(),
                is_missing: generation.log.is_none(),
            }
        };
        self.generations.iter().map(progress).collect()
    }

    /// Brings the generations up to date with the folder.
    pub fn scan(&mut self) {
        self.notice_truncations();
        let former: Vec<PathBuf> =
            self.generations.iter().filter_map(|generation| generation.saved.target.clone()).collect();
        let mut listing = siblings::list(&self.member, &former);
        listing.truncate(MOST_GENERATIONS);
        self.refused.retain(|inode| listing.iter().any(|sibling| sibling.inode == *inode));
        let is_listed = |log: &Log| listing.iter().any(|sibling| sibling.inode == log.inode);
        for generation in &mut self.generations {
            generation.copy.take_if(|(copy, _)| !is_listed(copy));
            // One that is being looked for keeps its place in the order.
            if generation.log.is_some() {
                generation.rank = None;
            }
        }
        listing.iter().for_each(|sibling| self.meet(sibling));
        // Of two with the same name, the one that was known first is the older.
        self.generations.sort_by(|a, b| a.rank.cmp(&b.rank));
        self.let_go();
    }

    fn notice_truncations(&mut self) {
        for generation in &mut self.generations {
            if !generation.look() {
                generation.detach();
            }
        }
    }

    fn meet(&mut self, sibling: &Sibling) {
        let is_it = |log: &Log| log.inode == sibling.inode;
        for generation in &mut self.generations {
            let is_copy = generation
                .copy
                .as_mut()
                .filter(|(copy, _)| is_it(copy))
                .map(|(_, path)| path.clone_from(&sibling.path))
                .is_some();
            if generation.log.as_ref().is_some_and(is_it) {
                generation.saved.path.clone_from(&sibling.path);
                generation.saved.target = sibling.target.clone().or(generation.saved.target.take());
            } else if !is_copy {
                continue;
            }
            // The file that is still written to goes by its own name, not by that of its copy.
            generation.rank = generation.rank.take().max(sibling.rank.clone());
            return;
        }
        match Log::open(Path::new(&sibling.path)) {
            Ok(log) if is_it(&log) => self.adopt(log, sibling),
            Err(error) if error.kind() != ErrorKind::NotFound && self.refused.insert(sibling.inode) => {
                self.reading.fail(format_args!("cannot read {}: {error}", sibling.path));
            }
            // It is being rotated, and the next scan finds it.
            _ => {}
        }
    }

    /// Takes in a file that was not there before: a missing generation, a copy of one, or a new one.
    fn adopt(&mut self, log: Log, sibling: &Sibling) {
        let (path, may_be_copy) = (sibling.path.clone(), sibling.is_rotated());
        if may_be_copy {
            let whole = log.text_length().ok().and_then(|length| log.fingerprint(length));
            // An empty copy says nothing yet, and an archive that is being written cannot be read yet.
            let is_young = Path::new(&path)
                .metadata()
                .and_then(|metadata| metadata.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age < LAST_WRITES));
            if whole.is_some_and(|whole| whole.length == 0) || whole.is_none() && is_young {
                return;
            }
            let is_original = |generation: &&mut Generation| {
                generation.log.as_ref().zip(whole).is_some_and(|(original, whole)| original.continues(whole))
            };
            if let Some(generation) = self.generations.iter_mut().find(is_original) {
                generation.rank = generation.rank.take().max(sibling.rank.clone());
                generation.copy = Some((log, path));
                return;
            }
            // The original may have been truncated since this scan began.
            self.notice_truncations();
        }
        let missing = self
            .generations
            .iter()
            .rposition(|generation| generation.log.is_none() && generation.is_in(&log, may_be_copy));
        let generation = match missing {
            Some(index) => &mut self.generations[index],
            None if sibling.rank.is_none() => return,
            None => self.generations.push_mut(Generation::new(Saved::default())),
        };
        generation.attach(log, path);
        (generation.rank, generation.saved.target) =
            (sibling.rank.clone(), sibling.target.clone().or(generation.saved.target.take()));
    }

    /// Closes deleted files that have no more to give, and gives up on what cannot be had.
    fn let_go(&mut self) {
        let (mut later_has_lines, mut pinned) = (false, 0);
        for generation in self.generations.iter_mut().rev() {
            let is_deleted =
                generation.log.as_ref().is_some_and(|log| log.status().is_ok_and(|(_, has_name)| !has_name));
            let is_left = is_deleted || generation.log.is_some() && generation.rank.is_none();
            pinned += if is_deleted { generation.unread_bytes() } else { 0 };
            let quiet = generation.grew_at.elapsed();
            // etcd does not reopen its file, so without a successor in use it may write there for long.
            let is_over = generation.log.as_ref().is_some_and(|log| log.is_encoded)
                || later_has_lines && quiet > LAST_WRITES
                || quiet > 720 * LAST_WRITES;
            if is_deleted && pinned > self.most_pinned || is_left && is_over && !generation.has_more(true) {
                generation.detach();
                generation.misses = if generation.log.is_none() { PATIENCE } else { 0 };
            }
            generation.misses += u32::from(generation.log.is_none());
            later_has_lines |= generation.saved.seen.length > 0;
        }
        self.generations.retain_mut(|generation| {
            let is_given_up = generation.misses > PATIENCE;
            let previewed = generation.saved.preview_to.saturating_sub(generation.saved.read.length);
            let lost = std::mem::take(&mut generation.not_in_copy) + if is_given_up { generation.unread_bytes().saturating_sub(previewed) } else { 0 };
            if lost > 0 {
                let Saved { path, lines, first_line_hash, .. } = &generation.saved;
                let message = format!("at least {} of {path}, after line {lines}, were deleted or overwritten before they were read", bytes(lost));
                self.reading.fail(&message);
                // While nothing is read, older losses are added up rather than queued.
                let earlier = (self.losses.len() >= MOST_GENERATIONS).then(|| self.losses.pop_front()?.bytes).flatten();
                self.losses.push_back(Loss { message, bytes: Some(lost + earlier.unwrap_or(0)), records: None, seed: *first_line_hash });
            }
            !is_given_up
        });
    }

    /// The next lines of the oldest generation that has any. With `to_the_end`, no file will grow.
    pub fn read(&mut self, block_bytes: usize, to_the_end: bool) -> Option<Input> {
        if let Some(loss) = self.losses.pop_front() {
            return Some(Input::Lost(loss, self.position()));
        }
        loop {
            // From the newest back: once a file has lines, all before it are complete.
            let (mut oldest, mut later_has_lines) = (None, to_the_end);
            for (index, generation) in self.generations.iter().enumerate().rev() {
                let is_left = generation.rank.is_none() && generation.grew_at.elapsed() > LAST_WRITES;
                let is_over = later_has_lines || is_left;
                // It may have more than was seen, if it was the newest.
                if generation.has_more(is_over)
                    || generation.log.is_none()
                        && (generation.unread_bytes() > 0 || !later_has_lines || generation.misses < 2)
                {
                    oldest = Some((index, is_over));
                }
                later_has_lines |=
                    generation.log.as_ref().is_some_and(|log| log.status().is_ok_and(|(size, _)| size > 0));
            }
            let (index, is_over) = oldest?;
            let generation =
                Some(&mut self.generations[index]).filter(|generation| generation.log.is_some())?;
            match generation.read(block_bytes, is_over) {
                Ok(Some((block, false))) => return Some(Input::Lines(block, Some(self.position()))),
                Ok(Some((block, true))) => return Some(Input::Preview(block, self.position())),
                Ok(None) if generation.log.is_none() => self.scan(),
                Ok(None) => {}
                Err(error) => self
                    .reading
                    .fail(format_args!("cannot read {} to its end: {error}", generation.saved.path)),
            }
        }
    }

    fn position(&self) -> serde_json::Value {
        let files = self
            .generations
            .iter()
            .map(|generation| generation.saved.clone())
            .filter(|saved| saved.seen.length > 0);
        serde_json::to_value(Position { files: files.collect() }).expect("a position is plain data")
    }
}

pub fn saved_files(position: Option<&serde_json::Value>) -> Vec<Saved> {
    position.and_then(|position| Position::deserialize(position).ok()).unwrap_or_default().files
}
