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
use crate::pipeline::{Reading, SourceEvent};
use crate::record::Loss;
use crate::state::formats::FILE_POSITION;
use crate::wording::bytes;

/// Scans that look for a missing generation, which may be in the middle of a rename, before it is given up.
const PATIENCE: u32 = 3;
/// How long a deleted file is kept open after its last line, for a writer that has not moved on.
const LAST_WRITES: Duration = Duration::from_secs(5);
/// The same while no later file has a line: etcd never reopens its file, so it may write there for long.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
/// Files of one stream, of which the newest are followed. As many deleted ones may be held open.
const MAX_GENERATIONS: usize = 256;

/// A stream's position in a checkpoint.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Position {
    /// The oldest first.
    files: Vec<Saved>,
}

pub struct RotatedFileSet {
    /// Any of its files, past or present.
    member: PathBuf,
    /// The oldest first.
    generations: Vec<Generation>,
    listing: Vec<Sibling>,
    /// At most `MAX_GENERATIONS`: while nothing is read, older losses are added up.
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

impl RotatedFileSet {
    pub fn new(
        member: PathBuf,
        position: Option<&serde_json::Value>,
        reading: Arc<Reading>,
        most_pinned: u64,
    ) -> Self {
        let mut generations: Vec<_> = saved_files(position).into_iter().map(Generation::new).collect();
        if let Some(newest) = generations.last_mut() {
            newest.was_live = true;
        }
        Self {
            member,
            generations,
            listing: Vec::new(),
            losses: VecDeque::new(),
            refused: HashSet::new(),
            reading,
            most_pinned,
        }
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
        // A file that has slipped away since it was listed would be read after its successor.
        (0..PATIENCE).any(|_| self.meet_all());
        self.sort();
        self.let_go();
        self.report_losses();
    }

    /// By name. One without a name stays behind the one that it followed, and of two with the same name,
    /// the one that was known first is the older.
    fn sort(&mut self) {
        let (mut ranked, mut rank) = (Vec::new(), None);
        for generation in self.generations.drain(..) {
            rank = generation.rank.clone().or(rank);
            ranked.push((rank.clone(), generation));
        }
        ranked.sort_by(|(a, _), (b, _)| a.cmp(b));
        self.generations.extend(ranked.into_iter().map(|(_, generation)| generation));
    }

    /// False if a rotation got in the way.
    fn meet_all(&mut self) -> bool {
        self.notice_truncations();
        let former: Vec<PathBuf> =
            self.generations.iter().filter_map(|generation| generation.saved.target.clone()).collect();
        let had_too_many = self.listing.len() > MAX_GENERATIONS;
        let all = siblings::list(&self.member, &former, std::mem::take(&mut self.listing));
        if let Some(first) = all.get(MAX_GENERATIONS).filter(|_| !had_too_many) {
            tracing::warn!("{} and older files are not followed, as {MAX_GENERATIONS} are newer", first.path);
        }
        let listing = &all[..all.len().min(MAX_GENERATIONS)];
        let is_listed = |inode| listing.iter().any(|sibling| sibling.inode == inode);
        self.refused.retain(|inode| is_listed(*inode));
        for generation in &mut self.generations {
            // A plain copy is judged anew each time: what it held while it was being made proves little.
            generation.copy.take_if(|(copy, _)| !copy.is_encoded || !is_listed(copy.inode));
            // One that is being looked for keeps its place in the order.
            if generation.log.is_some() {
                generation.rank = None;
            }
        }
        let missed = listing.iter().filter(|sibling| !self.meet(sibling)).count();
        self.listing = all;
        missed == 0
    }

    fn notice_truncations(&mut self) {
        for generation in &mut self.generations {
            if !generation.look() {
                generation.detach();
            }
        }
    }

    /// False if the name no longer leads to that file.
    fn meet(&mut self, sibling: &Sibling) -> bool {
        let is_it = |log: &Log| log.inode == sibling.inode;
        for generation in &mut self.generations {
            match (&generation.log, &mut generation.copy) {
                (Some(log), _) if is_it(log) => {
                    generation.saved.path.clone_from(&sibling.path);
                    generation.saved.target = sibling.target.clone().or(generation.saved.target.take());
                }
                (_, Some((copy, path))) if is_it(copy) => path.clone_from(&sibling.path),
                _ => continue,
            }
            // The file that is still written to goes by its own name, not by that of its copy.
            generation.rank = generation.rank.take().max(sibling.rank.clone());
            return true;
        }
        match Log::open(Path::new(&sibling.path)) {
            Ok(log) if is_it(&log) => self.adopt(log, sibling),
            Err(error) if error.kind() != ErrorKind::NotFound => {
                if self.refused.insert(sibling.inode) {
                    self.reading.fail(format_args!("cannot read {}: {error}", sibling.path));
                }
            }
            _ => return false,
        }
        true
    }

    /// Takes in a file that was not there before: a missing generation, a copy of one, or a new one.
    fn adopt(&mut self, log: Log, sibling: &Sibling) {
        let (path, may_be_copy) = (sibling.path.clone(), sibling.is_rotated());
        if may_be_copy {
            match log.whole() {
                // An empty copy says nothing yet, and an archive that is being written cannot be read yet.
                Some(whole) if whole.length == 0 => return,
                None if is_young(Path::new(&path)) => return,
                None => {}
                Some(whole) => {
                    let is_original = |generation: &&mut Generation| {
                        generation.log.as_ref().is_some_and(|original| match original.is_encoded {
                            true => generation.saved.seen == whole,
                            false => original.continues(whole),
                        })
                    };
                    if let Some(generation) = self.generations.iter_mut().find(is_original) {
                        generation.rank = generation.rank.take().max(sibling.rank.clone());
                        return generation.keep_copy(log, path, whole);
                    }
                }
            }
            // The original may have been truncated since this scan began.
            self.notice_truncations();
        }
        let missing = |holds: fn(&Generation, &Log) -> bool| {
            self.generations
                .iter()
                .rposition(|generation| generation.log.is_none() && holds(generation, &log))
        };
        // The best match first, which also needs no unpacking.
        let found = missing(Generation::is_all_of)
            .or_else(|| missing(Generation::is_in))
            .or_else(|| may_be_copy.then(|| missing(Generation::starts_in)).flatten());
        let generation = match found {
            Some(index) => &mut self.generations[index],
            None if sibling.rank.is_none() => return,
            None => self.generations.push_mut(Generation::new(Saved::default())),
        };
        generation.attach(log, path);
        (generation.rank, generation.saved.target) =
            (sibling.rank.clone(), sibling.target.clone().or(generation.saved.target.take()));
    }

    /// Closes files that have left the stream and have no more to give, or that pin too much.
    fn let_go(&mut self) {
        let (mut later_has_lines, mut pinned_bytes, mut pinned_files) = (false, 0, 0);
        for generation in self.generations.iter_mut().rev() {
            if let Some(log) = &generation.log {
                let (is_deleted, quiet) = (generation.is_deleted(), generation.grew_at.elapsed());
                if is_deleted {
                    (pinned_bytes, pinned_files) =
                        (pinned_bytes + generation.unread_bytes(), pinned_files + 1);
                }
                let pins_too_much =
                    is_deleted && (pinned_bytes > self.most_pinned || pinned_files > MAX_GENERATIONS);
                let is_over =
                    log.is_encoded || quiet > if later_has_lines { LAST_WRITES } else { ABANDONED_AFTER };
                generation.unlisted = if generation.rank.is_none() { generation.unlisted + 1 } else { 0 };
                let has_left = is_deleted || generation.unlisted > PATIENCE;
                if pins_too_much || has_left && is_over && !generation.has_more(true) {
                    generation.detach();
                    generation.misses = if generation.log.is_none() { PATIENCE } else { 0 };
                }
            }
            generation.misses += u32::from(generation.log.is_none());
            later_has_lines |= generation.saved.seen.length > 0;
        }
    }

    /// Gives up on the generations that cannot be found.
    fn report_losses(&mut self) {
        for generation in &mut self.generations {
            let mut lost = std::mem::take(&mut generation.not_in_copy);
            let Saved { path, read, seen, lines, first_line_hash, preview_to, .. } = &generation.saved;
            if generation.misses > PATIENCE {
                lost += seen.length.saturating_sub(read.length.max(*preview_to));
            }
            if lost == 0 {
                continue;
            }
            let message = format!(
                "at least {} of {path}, after line {lines}, were deleted or overwritten before they were read",
                bytes(lost)
            );
            self.reading.fail(&message);
            if self.losses.len() == MAX_GENERATIONS {
                lost += self.losses.pop_front().and_then(|earlier| earlier.bytes).unwrap_or(0);
            }
            self.losses.push_back(Loss { message, bytes: Some(lost), records: None, seed: *first_line_hash });
        }
        if let Some(Generation { saved, .. }) = self.generations.iter().find(|generation| {
            generation.misses > PATIENCE && generation.was_live && generation.unread_bytes() == 0
        }) {
            tracing::warn!(
                "{} was deleted or overwritten since the last run; if it went on after line {}, that is lost",
                saved.path,
                saved.lines
            );
        }
        self.generations.retain(|generation| generation.misses <= PATIENCE);
    }

    /// The next lines of the oldest generation that has any. With `to_the_end`, no file will grow.
    pub fn read(&mut self, block_bytes: usize, to_the_end: bool) -> Option<SourceEvent> {
        if let Some(loss) = self.losses.pop_front() {
            return Some(SourceEvent::Gap(loss, Some(self.position())));
        }
        loop {
            // From the newest back: once a file has lines, all before it are complete.
            let (mut oldest, mut later_has_lines) = (None, to_the_end);
            for (index, generation) in self.generations.iter().enumerate().rev() {
                let is_left = generation.rank.is_none() && generation.grew_at.elapsed() > LAST_WRITES;
                let is_over = later_has_lines || is_left;
                // One that is being looked for may have more than was seen, so the later ones wait.
                if generation.has_more(is_over) || generation.log.is_none() {
                    oldest = Some((index, is_over));
                }
                later_has_lines |=
                    generation.log.as_ref().is_some_and(|log| log.status().is_ok_and(|(size, _)| size > 0));
            }
            let (index, is_over) = oldest?;
            let generation =
                Some(&mut self.generations[index]).filter(|generation| generation.log.is_some())?;
            match generation.read(block_bytes, is_over) {
                Ok(Some((block, false))) => return Some(SourceEvent::Lines(block, Some(self.position()))),
                Ok(Some((block, true))) => return Some(SourceEvent::Preview(block, self.position())),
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
        FILE_POSITION.save(&Position { files: files.collect() })
    }
}

fn is_young(path: &Path) -> bool {
    let modified = path.metadata().and_then(|metadata| metadata.modified());
    modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < LAST_WRITES))
}

pub fn saved_files(position: Option<&serde_json::Value>) -> Vec<Saved> {
    position.and_then(|position| FILE_POSITION.load_or_report::<Position>(position)).unwrap_or_default().files
}
