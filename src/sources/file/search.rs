//! One search of a source's inputs: finds the files, classifies them, and opens archives.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::SystemTime;

use super::archive::Unpacker;
use super::content::{self, Content, Format, HEAD_BYTES};
use super::find::{self, Match, Problem};
use super::paths::to_text;
use super::siblings::{self, Sibling};
use super::skip::{is_named_as_log, not_log};
use super::storage::{FileId, Section};
use crate::pipeline::Reading;

#[derive(Default)]
pub struct Findings {
    /// Every log on disk.
    pub files: Vec<Sibling>,
    /// The archives that are new or have changed, each with its logs.
    pub archives: Vec<(PathBuf, Vec<Sibling>)>,
    pub pipes: Vec<PathBuf>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Log,
    /// Read as a log, but still too short to rule out that it is an archive.
    ShortLog,
    /// Treated as a log, so that its stream reports the error and tries again.
    Unreadable,
    Empty,
    Skipped,
    Archive,
    /// It is opened once it has stopped changing, as it may be in the middle of a download.
    ChangingArchive,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Version {
    id: FileId,
    size: u64,
    modified: Option<SystemTime>,
}

/// Caches each file's classification, so that a following source inspects and reports a file only once.
#[derive(Default)]
pub struct Searcher {
    verdicts: HashMap<PathBuf, (Version, Verdict)>,
    skipped: HashSet<String>,
    has_searched: bool,
}

impl Searcher {
    pub fn search(&mut self, include: &[String], exclude: &[String], reading: &Reading) -> Findings {
        let found = find::find(include, exclude);
        let mut findings = Findings { problems: found.problems, ..Findings::default() };
        let (mut unpacker, mut verdicts) = (Unpacker::new(reading), HashMap::new());
        for file in found.files {
            if !file.metadata.is_file() {
                findings.pipes.push(file.path);
                continue;
            }
            let (id, size) = (FileId::of(&file.metadata), file.metadata.len());
            let version = Version { id, size, modified: file.metadata.modified().ok() };
            let verdict = self.classify(&file, version, &mut unpacker, &mut findings);
            if matches!(verdict, Verdict::Log | Verdict::ShortLog | Verdict::Unreadable) {
                findings.files.push(Sibling::on_disk(&siblings::preferred_path(&file.path), &file.metadata));
            }
            verdicts.insert(file.path, (version, verdict));
        }
        for (kind, path) in found.skipped.iter().filter(|(_, path)| !self.skipped.contains(path)) {
            unpacker.skipped.add(*kind, path);
        }
        unpacker.skipped.report();
        let skipped = found.skipped.into_iter().map(|(_, path)| path).collect();
        *self = Self { verdicts, skipped, has_searched: true };
        findings
    }

    pub fn has(&self, path: &PathBuf) -> bool {
        self.verdicts.contains_key(path)
    }

    fn classify(
        &self,
        file: &Match,
        version: Version,
        unpacker: &mut Unpacker<'_>,
        findings: &mut Findings,
    ) -> Verdict {
        let earlier = self.verdicts.get(&file.path).copied();
        let is_unchanged = earlier.is_some_and(|(earlier, _)| earlier == version);
        match earlier {
            Some((_, Verdict::ChangingArchive | Verdict::Unreadable)) => {}
            Some((_, verdict)) if is_unchanged => return verdict,
            Some((earlier, Verdict::Log)) if earlier.id == version.id && earlier.size <= version.size => {
                return Verdict::Log;
            }
            _ => {}
        }
        let path = to_text(&file.path);
        if version.size == 0 && !file.asked_for && !is_named_as_log(&path) {
            return Verdict::Empty;
        }
        let Ok(stored) = Section::open(&file.path) else { return Verdict::Unreadable };
        let Ok(content) = content::open(Box::new(stored.clone())) else { return Verdict::Unreadable };
        match content {
            Content { format: Format::Lines, head, .. } => {
                let Some(kind) = not_log(&path, &head).filter(|_| !file.asked_for) else {
                    return if (head.len() as u64) < HEAD_BYTES { Verdict::ShortLog } else { Verdict::Log };
                };
                if earlier.is_none_or(|(_, verdict)| verdict != Verdict::Skipped) {
                    unpacker.skipped.add(kind, &path);
                }
                Verdict::Skipped
            }
            _ if self.has_searched && !is_unchanged => Verdict::ChangingArchive,
            archive => {
                findings.archives.push((file.path.clone(), unpacker.logs_in(&path, archive, Some(stored))));
                Verdict::Archive
            }
        }
    }
}
