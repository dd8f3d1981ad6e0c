//! Decides which generation each listed file is: a known one, a copy of one, or a new one.

use std::io::ErrorKind;

use super::{FEW_GENERATIONS, LAST_WRITES, MAX_GENERATIONS, RotatedFileSet};
use crate::sources::file::content::Encoding;
use crate::sources::file::fingerprint::{Log, OpenError};
use crate::sources::file::generation::{Generation, SavedFile};
use crate::sources::file::siblings::{Members, Sibling};
use crate::sources::file::{Mode, paths};

impl RotatedFileSet {
    /// Lists and identifies the stream's files. Returns false if a file was rotated in the meantime.
    pub(super) fn identify_all(&mut self) -> bool {
        self.notice_truncations(|_| true);
        let former = self.generations.iter().filter_map(|generation| generation.saved.target.as_deref());
        let had_too_many = self.listing.len() > MAX_GENERATIONS;
        let all = self
            .members
            .list(&Vec::from_iter(former.map(paths::from_text)), std::mem::take(&mut self.listing));
        if let Some(Sibling { path, .. }) = all.get(MAX_GENERATIONS).filter(|_| !had_too_many) {
            self.reading.fail(format_args!("cannot read {path} or older files: {MAX_GENERATIONS} are newer"));
        }
        let listing = &all[..all.len().min(MAX_GENERATIONS)];
        let is_listed = |id| listing.iter().any(|sibling| sibling.id == id);
        self.skipped.retain(|id, _| is_listed(*id));
        for generation in &mut self.generations {
            // A plain copy is checked again in each scan: what it held while it was being made proves little.
            generation.copy.take_if(|(copy, _)| !copy.is_encoded() || !is_listed(copy.id()));
            // One that is being looked for keeps its place in the order.
            if generation.log.is_some() {
                generation.rank = None;
            }
        }
        let missed = listing.iter().filter(|sibling| !self.identify(sibling)).count();
        self.listing = all;
        missed == 0
    }

    fn notice_truncations(&mut self, is_due: fn(&Generation) -> bool) {
        if self.mode == Mode::Once {
            return;
        }
        for generation in &mut self.generations {
            if is_due(generation) && !generation.look() {
                generation.detach();
            }
        }
        // One that had nothing in it cannot be found again, and must not hold back the later ones.
        self.generations.retain(|it| {
            it.log.is_some() || it.saved.seen.length + it.saved.read.length + it.not_in_copy > 0
        });
    }

    /// False if the name no longer leads to that file.
    fn identify(&mut self, sibling: &Sibling) -> bool {
        if self.recognise(sibling) {
            return true;
        }
        let is_fixed = matches!(self.members, Members::Fixed(_));
        let stored = match sibling.open() {
            Ok(stored) if is_fixed || stored.id == sibling.id => stored,
            Err(error) if is_fixed || error.kind() != ErrorKind::NotFound => {
                self.skip(sibling, None, Some(error.into()));
                return true;
            }
            _ => return false,
        };
        let size = stored.size().ok();
        if size.is_none() || self.skipped.get(&sibling.id) != Some(&size) {
            match Log::open(stored) {
                Ok(log) => self.adopt(log, sibling),
                // An archive is no rotation of a log. If it is an input, the search opens it.
                Err(OpenError::Archive) if !is_fixed => self.skip(sibling, size, None),
                Err(error @ OpenError::Io(_)) => self.skip(sibling, None, Some(error)),
                Err(error) => self.skip(sibling, size, Some(error)),
            }
        }
        true
    }

    /// Whether the file is open already, in which case its name is noted.
    fn recognise(&mut self, sibling: &Sibling) -> bool {
        for generation in &mut self.generations {
            match (&generation.log, &mut generation.copy) {
                (Some(log), _) if log.id() == sibling.id => {
                    generation.saved.path.clone_from(&sibling.path);
                    note_target(generation, sibling);
                }
                (_, Some((copy, path))) if copy.id() == sibling.id => path.clone_from(&sibling.path),
                _ => continue,
            }
            // The file that is still written to goes by its own name, not by that of its copy.
            generation.rank = generation.rank.take().max(sibling.rank.clone());
            return true;
        }
        false
    }

    fn skip(&mut self, sibling: &Sibling, size: Option<u64>, error: Option<OpenError>) {
        if let (None, Some(error)) = (self.skipped.insert(sibling.id, size), error) {
            self.reading.fail(format_args!("cannot read {}: {error}", sibling.path));
        }
    }

    /// Takes in a file that was not there before: a missing generation, a copy of one, or a new one.
    fn adopt(&mut self, log: Log, sibling: &Sibling) {
        let may_be_copy = sibling.is_rotated() || log.encoding == Encoding::Compressed;
        if may_be_copy {
            if self.is_copy_or_unfinished(&log, sibling) {
                return;
            }
            // The original may have been truncated since this scan began.
            self.notice_truncations(|it| it.rank.as_ref().is_none_or(|rank| !rank.is_rotated()));
        }
        let missing = |holds: fn(&Generation, &Log) -> bool| {
            self.generations
                .iter()
                .rposition(|generation| generation.log.is_none() && holds(generation, &log))
        };
        // The best match first, which also needs no unpacking.
        let whole = self.is_searching().then(|| log.whole()).flatten().filter(|whole| whole.length > 0);
        let found =
            (self.generations.iter().rposition(|it| it.log.is_none() && Some(it.saved.seen) == whole))
                .or_else(|| missing(Generation::is_in))
                .or_else(|| may_be_copy.then(|| missing(Generation::starts_in)).flatten());
        let generation = match found {
            Some(index) => &mut self.generations[index],
            None if sibling.rank.is_none() => return,
            None => self.generations.push_mut(Generation::new(SavedFile::default())),
        };
        match self.mode {
            Mode::Once => generation.attach_unseen(log, sibling.path.clone()),
            Mode::Resume | Mode::Follow => generation.attach(log, sibling.path.clone()),
        }
        generation.rank.clone_from(&sibling.rank);
        note_target(generation, sibling);
    }

    /// Whether `log` has no lines of its own for now: it is a copy, is empty, or is still being compressed.
    fn is_copy_or_unfinished(&mut self, log: &Log, sibling: &Sibling) -> bool {
        let can_grow = self.can_grow();
        // What a followed file started with when it was opened may have been overwritten since.
        let compares_all = can_grow && self.generations.len() <= FEW_GENERATIONS;
        let is_alike = |generation: &Generation| {
            generation.log.as_ref().is_some_and(|original| compares_all || original.starts_like(log))
        };
        if self.mode == Mode::Once && !self.generations.iter().any(is_alike) {
            return false;
        }
        let whole = match log.whole() {
            // An empty copy says nothing yet.
            Some(whole) if whole.length == 0 => return true,
            Some(whole) => whole,
            // A file that is being compressed cannot be read yet.
            None if can_grow && is_young(sibling) => return true,
            None => return self.is_unfinished_copy(log, sibling),
        };
        let is_original = |generation: &&mut Generation| {
            is_alike(generation)
                && generation.log.as_ref().is_some_and(|original| match original.is_encoded() {
                    true => original.whole() == Some(whole),
                    false => original.continues(whole),
                })
        };
        let Some(generation) = self.generations.iter_mut().find(is_original) else { return false };
        generation.rank = generation.rank.take().max(sibling.rank.clone());
        generation.keep_copy(log.clone(), sibling.path.clone(), whole);
        true
    }

    /// Whether `log` is a partly written compressed copy of a file that still exists, so that skipping it loses
    /// nothing.
    fn is_unfinished_copy(&mut self, log: &Log, sibling: &Sibling) -> bool {
        let is_original = |generation: &Generation| {
            sibling.path.rsplit_once('.').is_some_and(|(plain, _)| plain == generation.saved.path)
                && generation.log.as_ref().is_some_and(|original| original.continues(log.readable_part()))
        };
        let is_copy = log.is_encoded() && self.generations.iter().any(is_original);
        if is_copy {
            self.skip(sibling, Some(log.opened_size), None);
        }
        is_copy
    }
}

fn note_target(generation: &mut Generation, sibling: &Sibling) {
    if let Some(target) = &sibling.target {
        generation.saved.target = Some(paths::to_text(target));
    }
}

fn is_young(sibling: &Sibling) -> bool {
    let modified = sibling.disk_path().and_then(|path| path.metadata().ok()?.modified().ok());
    modified.is_some_and(|time| time.elapsed().is_ok_and(|age| age < LAST_WRITES))
}
