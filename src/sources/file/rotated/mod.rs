//! The files (generations) of one stream: tracks each through rotation, and reads them in order, each once.

mod identify;
mod read;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Mode;
use super::generation::{Generation, SavedFile};
use super::siblings::{Members, Sibling};
use super::storage::FileId;
use crate::pipeline::Reading;
use crate::record::Loss;
use crate::state::formats::FILE_POSITION;
use crate::wording::bytes;

/// Scans that look for a missing generation, which may be in the middle of a rename, before it is given up.
const MAX_MISSES: u32 = 3;
/// Limit: Silence after which a deleted log file is closed, once a newer file has lines. Lines that are written to it
/// later are lost without notice.
///
/// This is also how long a complete JSON object at the end of a file waits for its newline.
const LAST_WRITES: Duration = Duration::from_secs(5);
/// Limit: Silence after which a deleted log file is closed while no newer file has lines. Lines that are written to
/// it later are lost without notice.
///
/// etcd never reopens its file, so it may write to a deleted one for a long time.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
/// Limit: Files of one stream, including rotated ones. The oldest are not read, and the exit status is 1.
const MAX_GENERATIONS: usize = 2048;
/// With more files than this, a stream avoids work that is quadratic in their number.
const FEW_GENERATIONS: usize = 64;
/// Limit: Deleted files that are held open for one stream. The oldest are closed, and a `gap` record reports their
/// unread bytes.
///
/// It also bounds the losses that wait to be reported.
const MAX_DELETED_FILES: usize = 256;

/// A stream's position in a checkpoint.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Position {
    /// The oldest first.
    files: Vec<SavedFile>,
}

pub struct RotatedFileSet {
    members: Members,
    mode: Mode,
    /// The oldest first.
    generations: Vec<Generation>,
    listing: Vec<Sibling>,
    /// At most `MAX_DELETED_FILES`: while nothing is read, older losses are added up.
    losses: VecDeque<Loss>,
    /// Files that are listed but not read, so that each is reported once. If a size is stored, the file is not
    /// inspected again until its size changes.
    skipped: HashMap<FileId, Option<u64>>,
    /// Since the last call of `take_bytes_read`.
    bytes_read: u64,
    reading: Arc<Reading>,
    /// The most unread bytes of deleted files to hold on to.
    max_pinned: u64,
}

/// For `etcdship state`.
pub struct FileProgress {
    pub path: String,
    pub offset: u64,
    pub lines: u64,
    pub unread: u64,
    pub is_missing: bool,
}

impl FileProgress {
    pub fn of(saved: SavedFile, is_missing: bool) -> Self {
        let SavedFile { path, read, seen, lines, .. } = saved;
        Self { path, offset: read.length, lines, unread: seen.length.saturating_sub(read.length), is_missing }
    }
}

impl RotatedFileSet {
    pub fn new(
        members: Members,
        mode: Mode,
        position: Option<&serde_json::Value>,
        reading: Arc<Reading>,
        max_pinned: u64,
    ) -> Self {
        let mut generations: Vec<_> = saved_files(position).into_iter().map(Generation::new).collect();
        if let Some(newest) = generations.last_mut() {
            newest.was_live = true;
        }
        Self {
            members,
            mode,
            generations,
            listing: Vec::new(),
            losses: VecDeque::new(),
            skipped: HashMap::new(),
            bytes_read: 0,
            reading,
            max_pinned,
        }
    }

    /// Updates the stream's files from a later search.
    pub fn set_members(&mut self, members: Members) {
        if matches!(members, Members::Fixed(_)) {
            // The archive has been replaced. What has been read of the old one is found again by its content.
            self.generations.iter_mut().filter(|it| !it.has_more(true)).for_each(|it| {
                it.copy = None;
                it.detach();
            });
        }
        self.members = members;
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

    /// A run that keeps no position counts stored bytes, as it does not unpack a file in advance.
    pub fn unread_bytes(&self) -> u64 {
        let unread = |generation: &Generation| match (&generation.log, self.mode) {
            (Some(log), Mode::Once) => log.opened_size,
            _ => generation.unread_bytes(),
        };
        self.generations.iter().map(unread).sum()
    }

    pub fn take_bytes_read(&mut self) -> u64 {
        std::mem::take(&mut self.bytes_read)
    }

    pub fn unfinished_file(&self) -> Option<&str> {
        let is_unfinished =
            |generation: &&Generation| self.mode == Mode::Once || generation.unread_bytes() > 0;
        self.generations.iter().find(is_unfinished).map(|generation| generation.saved.path.as_str())
    }

    /// Marks all current content as a preview: it is parsed for the member's identity, but not delivered.
    pub fn start_at_end(&mut self) {
        self.generations
            .iter_mut()
            .for_each(|generation| generation.saved.preview_to = generation.saved.seen.length);
    }

    pub fn progress(&self) -> Vec<FileProgress> {
        self.generations.iter().map(|it| FileProgress::of(it.saved.clone(), it.log.is_none())).collect()
    }

    /// Brings the generations up to date with the folder.
    pub fn scan(&mut self) {
        // A file that has slipped away since it was listed would be read after its successor.
        (0..MAX_MISSES).any(|_| self.identify_all());
        self.sort();
        self.close_finished();
        self.report_losses();
    }

    /// Sorts the generations by name. One without a name stays behind its predecessor. Of two with the same name, the
    /// one that was known first is the older.
    fn sort(&mut self) {
        let (mut ranked, mut rank) = (Vec::new(), None);
        for generation in self.generations.drain(..) {
            rank = generation.rank.clone().or(rank);
            ranked.push((rank.clone(), generation));
        }
        ranked.sort_by(|(a, _), (b, _)| a.cmp(b));
        self.generations.extend(ranked.into_iter().map(|(_, generation)| generation));
    }

    /// Closes files that have left the stream and are fully read, and deleted files that hold too much disk space.
    fn close_finished(&mut self) {
        let (mut later_has_lines, mut pinned_bytes, mut pinned_files) = (false, 0, 0);
        for generation in self.generations.iter_mut().rev() {
            if let Some(log) = &generation.log {
                let (is_deleted, quiet) = (generation.is_deleted(), generation.grew_at.elapsed());
                if is_deleted {
                    (pinned_bytes, pinned_files) =
                        (pinned_bytes + generation.unread_bytes(), pinned_files + 1);
                }
                let pins_too_much =
                    is_deleted && (pinned_bytes > self.max_pinned || pinned_files > MAX_DELETED_FILES);
                let is_over =
                    log.is_encoded() || quiet > if later_has_lines { LAST_WRITES } else { ABANDONED_AFTER };
                generation.unlisted = if generation.rank.is_none() { generation.unlisted + 1 } else { 0 };
                let has_left = is_deleted || generation.unlisted > MAX_MISSES;
                if pins_too_much || has_left && is_over && !generation.has_more(true) {
                    generation.detach();
                    generation.misses = if generation.log.is_none() { MAX_MISSES } else { 0 };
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
            let SavedFile { path, read, seen, lines, first_line_hash, preview_to, .. } = &generation.saved;
            if generation.misses > MAX_MISSES {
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
            if self.losses.len() == MAX_DELETED_FILES {
                lost += self.losses.pop_front().and_then(|earlier| earlier.bytes).unwrap_or(0);
            }
            self.losses.push_back(Loss {
                message,
                bytes: Some(lost),
                seed: *first_line_hash,
                ..Loss::default()
            });
        }
        if let Some(Generation { saved, .. }) = self.generations.iter().find(|generation| {
            generation.misses > MAX_MISSES && generation.was_live && generation.unread_bytes() == 0
        }) {
            tracing::warn!(
                "{} was deleted or overwritten since the last run; if it went on after line {}, that is lost",
                saved.path,
                saved.lines
            );
        }
        self.generations.retain(|generation| generation.misses <= MAX_MISSES);
    }

    fn can_grow(&self) -> bool {
        self.mode == Mode::Follow && matches!(self.members, Members::Around(..))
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

pub fn saved_files(position: Option<&serde_json::Value>) -> Vec<SavedFile> {
    position.and_then(|position| FILE_POSITION.load_or_report::<Position>(position)).unwrap_or_default().files
}
