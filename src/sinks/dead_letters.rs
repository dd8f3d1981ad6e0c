//! The files that keep records which a destination has refused for good, one to a line.

use std::borrow::Cow;
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::pipeline::SinkInput;
use crate::record::Timestamp;
use crate::wording;

pub const VERSION: u32 = 1;
/// In the state folder.
pub const FOLDER: &str = "dead-letters";
const DEFAULT_MAX_BYTES: u64 = 256 << 20;

/// One line of a dead-letter file.
#[derive(Serialize, Deserialize)]
pub struct Letter<'a> {
    /// The version of this format.
    pub etcdship_dead_letter: u32,
    pub rejected_at: Timestamp,
    pub sink: Cow<'a, str>,
    pub kind: Cow<'a, str>,
    pub reason: Cow<'a, str>,
    pub possibly_delivered: bool,
    /// Loki's label of that name, which the record itself does not hold.
    pub instance: Cow<'a, str>,
    #[serde(borrow)]
    pub record: &'a RawValue,
}

/// Where dead letters go when a run has no state folder.
pub fn default_folder() -> PathBuf {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let state = variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
    state.map_or_else(|| format!("etcdship-{FOLDER}").into(), |state| state.join("etcdship").join(FOLDER))
}

#[derive(Clone)]
pub struct DeadLetterFile {
    pub path: PathBuf,
    max_bytes: u64,
}

impl DeadLetterFile {
    pub fn of(input: &SinkInput) -> Self {
        let folder = || input.state_dir.as_ref().map_or_else(default_folder, |dir| dir.join(FOLDER));
        let path =
            input.dead_letter_path.clone().unwrap_or_else(|| folder().join(format!("{}.ndjson", input.name)));
        Self { path, max_bytes: input.dead_letter_max_bytes.unwrap_or(DEFAULT_MAX_BYTES) }
    }

    /// Appends all the lines or none, and syncs them. It blocks.
    ///
    /// The file is opened each time, so that moving it away makes room.
    pub fn append(&self, lines: &[u8]) -> io::Result<()> {
        let folder = self.path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut file = File::options().read(true).append(true).create(true).mode(0o600).open(&self.path)?;
        // Other sinks and other processes may have the same file.
        file.lock()?;
        let length = file.metadata()?.len();
        if length + lines.len() as u64 > self.max_bytes {
            let most = wording::bytes(self.max_bytes);
            return Err(io::Error::other(format!(
                "it would pass its limit of {most}; move it away, or raise `dead_letter_max_size`"
            )));
        }
        let mut last = *b"\n";
        match length.checked_sub(1) {
            Some(offset) => file.read_exact_at(&mut last, offset)?,
            // A new name survives a power cut only once its folder is synced, which not all allow.
            None => folder
                .ancestors()
                .take(2)
                .for_each(|folder| drop(File::open(folder).and_then(|it| it.sync_all()))),
        }
        // A killed run can leave half a line, which must not spoil the next one.
        let mend: &[u8] = if last == *b"\n" { b"" } else { b"\n" };
        let written =
            file.write_all(mend).and_then(|()| file.write_all(lines)).and_then(|()| file.sync_data());
        written.inspect_err(|_| drop(file.set_len(length)))
    }
}
