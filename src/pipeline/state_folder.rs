//! The state folder: its lock and its checkpoint.
//!
//! Files have mode 0600. Each is replaced by writing a new file beside it, syncing that and renaming it.
//!
//! - `lock` is empty. A second instance cannot lock it, and exits with status 2.
//! - `checkpoint` is the line `etcdship-checkpoint VERSION CHECKSUM`, then JSON. The checksum is the XXH3-64 hash of
//!   the JSON, XOR the version, in 16 hex digits.
//! - `alerts/SINK.json` is the line `{"etcdship_alerts":VERSION,"incidents":{ID:ENTRY}}`, then a line `{ID:ENTRY}`
//!   for each later save, with `null` for an entry that has gone.
//! - `buffer/`, `buffered-SINK.json` and `dead-letters/` belong to `delivery`.
//!
//! The checkpoint's JSON has these members:
//!
//! - `streams.SOURCE.KEY` is one stream. The key is its path, its journal or its Kafka partition. Pushed streams are
//!   under the cluster name that their sender gives, or else the stream name, or else `""`.
//! - A stream's `position` is where to read on, and its `context` is the decoder's state there.
//! - Its `records_past_position` counts the records beyond the position that were delivered too, and
//!   `first_past_position` is the id of the first.
//! - `transforms.NAME` is a transform's state.
//!
//! Positions, contexts and transforms' states carry their own format and version, as `crate::state` describes.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use serde_json::Value;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{Checkpoint, Control};
use crate::state::formats::{self, CHECKPOINT};
use crate::state::{LoadError, write_atomically};

const FILE: &str = "checkpoint";
const MAGIC: &str = "etcdship-checkpoint";
/// A process that was just killed can hold its lock for a moment longer.
const LOCK_WAIT: Duration = Duration::from_secs(1);

/// Locks the folder, and has the run resume from it and save its checkpoints there.
pub fn attach(dir: PathBuf, control: &mut Control) -> anyhow::Result<()> {
    let lock = lock(&dir).with_context(|| format!("cannot use the state folder {}", dir.display()))?;
    control.restored = read(&dir)?.unwrap_or_default();
    control.state_dir = Some(dir.clone());
    let (mut last, mut failing) = (String::new(), false);
    control.store = Some(Box::new(move |checkpoint| {
        let _held_for_as_long_as_checkpoints_are_saved = &lock;
        let header = header_of(checkpoint);
        if header != last {
            match write_atomically(&dir.join(FILE), |file| write(&header, checkpoint, file)) {
                Ok(()) => (last, failing) = (header, false),
                Err(error) if !std::mem::replace(&mut failing, true) => {
                    tracing::warn!(
                        "cannot save the checkpoint in {}, so a restart would send records again: {error}",
                        dir.display()
                    );
                }
                Err(_) => {}
            }
        }
    }));
    Ok(())
}

/// Takes the lock, which is held until the file is closed or the process dies.
fn lock(dir: &Path) -> anyhow::Result<File> {
    // Positions are harmless, but buffers and open incidents hold log text.
    fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let (file, since) = (File::options().create(true).append(true).open(dir.join("lock"))?, Instant::now());
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if since.elapsed() < LOCK_WAIT => {
                std::thread::sleep(LOCK_WAIT / 20)
            }
            Err(TryLockError::WouldBlock) => {
                bail!("another etcdship is using it; give each instance a folder of its own")
            }
            Err(TryLockError::Error(error)) => return Err(error.into()),
        }
    }
}

/// `None` if there is none yet. A damaged one is reported, and stands for "read everything again".
pub fn read(dir: &Path) -> anyhow::Result<Option<Checkpoint>> {
    let path = dir.join(FILE);
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let Some((version, body)) = decode(&bytes) else {
        tracing::warn!("the checkpoint {} is damaged, so everything is read again", path.display());
        return Ok(Some(Checkpoint { was_damaged: true, ..Checkpoint::default() }));
    };
    let load = || -> Result<_, LoadError> {
        let checkpoint: Checkpoint = CHECKPOINT.load_version(version, &body)?;
        formats::check_versions(checkpoint.nested_states())?;
        Ok(Some(checkpoint))
    };
    load().map_err(|error| {
        anyhow!(
            "cannot use {}, as {error}; run the etcdship that wrote it, or remove the file to read everything again",
            path.display()
        )
    })
}

/// A fleet's checkpoint is too large to copy, so it is serialized twice: for its checksum, and into the file.
fn header_of(checkpoint: &Checkpoint) -> String {
    let mut hasher = BufWriter::new(Xxh3::new());
    serde_json::to_writer(&mut hasher, checkpoint).expect("a checkpoint is plain data");
    hasher.flush().expect("hashing cannot fail");
    header(CHECKPOINT.version(), hasher.get_ref().digest())
}

fn write(header: &str, checkpoint: &Checkpoint, file: &mut dyn Write) -> io::Result<()> {
    file.write_all(header.as_bytes())?;
    Ok(serde_json::to_writer(file, checkpoint)?)
}

/// The checksum covers the version too, so that a flipped digit is not taken for a newer format.
fn header(version: u64, hash_of_body: u64) -> String {
    format!("{MAGIC} {version} {:016x}\n", hash_of_body ^ version)
}

fn decode(bytes: &[u8]) -> Option<(u64, Value)> {
    let (first_line, body) = bytes.split_at(memchr::memchr(b'\n', bytes)? + 1);
    let version = str::from_utf8(first_line).ok()?.split(' ').nth(1)?.parse().ok()?;
    let is_whole = first_line == header(version, xxh3_64(body)).as_bytes();
    is_whole.then(|| (version, serde_json::from_slice(body).unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_cut_or_flipped_byte_reads_as_damage() {
        let dir = tempfile::tempdir().unwrap();
        let checkpoint =
            Checkpoint { transforms: [("a".to_owned(), 7.into())].into(), ..Checkpoint::default() };
        let mut whole = Vec::new();
        write(&header_of(&checkpoint), &checkpoint, &mut whole).unwrap();
        let flipped = (0..whole.len()).map(|at| [&whole[..at], &[whole[at] ^ 2], &whole[at + 1..]].concat());
        for damaged in (0..whole.len())
            .map(|length| whole[..length].to_vec())
            .chain(flipped)
            .chain([vec![0; whole.len()]])
        {
            fs::write(dir.path().join(FILE), &damaged).unwrap();
            assert!(read(dir.path()).unwrap().unwrap().was_damaged, "{}", String::from_utf8_lossy(&damaged));
        }
        write_atomically(&dir.path().join(FILE), |file| file.write_all(&whole)).unwrap();
        assert_eq!(read(dir.path()).unwrap(), Some(checkpoint));
    }

    #[test]
    fn a_newer_format_is_refused_also_inside_a_current_one() {
        let dir = tempfile::tempdir().unwrap();
        let nested = formats::DEDUPE.tag(formats::DEDUPE.version() + 1, Value::Null);
        let checkpoint =
            Checkpoint { transforms: [("a".to_owned(), nested)].into(), ..Checkpoint::default() };
        let newer = (header(CHECKPOINT.version() + 1, xxh3_64(b"other")), b"other".to_vec());
        let nested = (header_of(&checkpoint), serde_json::to_vec(&checkpoint).unwrap());
        for ((header, body), format) in [(newer, "checkpoint"), (nested, "dedupe")] {
            fs::write(dir.path().join(FILE), [header.as_bytes(), &body].concat()).unwrap();
            let error = read(dir.path()).unwrap_err().to_string();
            assert!(error.contains(&format!("newer etcdship: `{format}`")), "{error}");
        }
    }
}
