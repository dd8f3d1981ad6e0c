//! The state folder: its lock and its checkpoint. `docs/delivery.md` describes the format.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use xxhash_rust::xxh3::xxh3_64;

use crate::config::RunOptions;
use crate::pipeline::{Checkpoint, Control};

const FILE: &str = "checkpoint";
const MAGIC: &str = "etcdship-checkpoint";
const VERSION: u32 = 1;
/// A process that was just killed can hold its lock for a moment longer.
const LOCK_WAIT: Duration = Duration::from_secs(1);

/// How to run with these options: locks the state folder, if there is one, and resumes from it.
pub fn control(options: &RunOptions) -> anyhow::Result<Control> {
    let mut control = Control::default();
    control.drain_for = options.drain_for.map_or(control.drain_for, |period| period.0);
    let Some(dir) = options.state_dir.clone() else { return Ok(control) };
    let lock = lock(&dir).with_context(|| format!("cannot use the state folder {}", dir.display()))?;
    control.restored = read(&dir)?.unwrap_or_default();
    control.state_dir = Some(dir.clone());
    crate::sinks::buffer::warn_of_unused(&dir, &options.buffered_sinks);
    let (mut last, mut failing) = (String::new(), false);
    control.store = Some(Box::new(move |checkpoint| {
        let _held_for_as_long_as_checkpoints_are_saved = &lock;
        // The header has a checksum of the rest, which for a fleet is too large to keep or to copy.
        let (header, body) = encode(checkpoint);
        if header != last {
            match write(&dir, &[header.as_bytes(), &body]) {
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
    Ok(control)
}

/// Held until the file is closed, also by a kill.
pub fn lock(dir: &Path) -> anyhow::Result<File> {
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
    match decode(&bytes) {
        Some((VERSION, body)) if let Ok(checkpoint) = serde_json::from_slice(body) => Ok(Some(checkpoint)),
        Some((version, _)) if version > VERSION => {
            bail!(
                "{} has format {version}, from a newer etcdship; use that, or remove the file to read everything again",
                path.display()
            )
        }
        _ => {
            tracing::warn!("the checkpoint {} is damaged, so everything is read again", path.display());
            Ok(Some(Checkpoint { was_damaged: true, ..Checkpoint::default() }))
        }
    }
}

fn encode(checkpoint: &Checkpoint) -> (String, Vec<u8>) {
    let body = serde_json::to_vec(checkpoint).expect("a checkpoint is plain data");
    (header(VERSION, &body), body)
}

/// The checksum covers the version too, so that a flipped digit is not taken for a newer format.
fn header(version: u32, body: &[u8]) -> String {
    format!("{MAGIC} {version} {:016x}\n", xxh3_64(body) ^ u64::from(version))
}

fn decode(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (first_line, body) = bytes.split_at(memchr::memchr(b'\n', bytes)? + 1);
    let version = str::from_utf8(first_line).ok()?.split(' ').nth(1)?.parse().ok()?;
    (first_line == header(version, body).as_bytes()).then_some((version, body))
}

/// Whenever the power goes, either the old checkpoint or the new one is there, whole.
fn write(dir: &Path, parts: &[&[u8]]) -> std::io::Result<()> {
    let fresh = dir.join(format!("{FILE}.new"));
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&fresh)?;
    parts.iter().try_for_each(|part| file.write_all(part))?;
    file.sync_data()?;
    fs::rename(fresh, dir.join(FILE))?;
    File::open(dir)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_cut_or_flipped_byte_reads_as_damage() {
        let dir = tempfile::tempdir().unwrap();
        let checkpoint =
            Checkpoint { transforms: [("a".to_owned(), 7.into())].into(), ..Checkpoint::default() };
        let (header, body) = encode(&checkpoint);
        let whole = [header.as_bytes(), &body].concat();
        let flipped = (0..whole.len()).map(|at| [&whole[..at], &[whole[at] ^ 2], &whole[at + 1..]].concat());
        for damaged in (0..whole.len())
            .map(|length| whole[..length].to_vec())
            .chain(flipped)
            .chain([vec![0; whole.len()]])
        {
            fs::write(dir.path().join(FILE), &damaged).unwrap();
            assert!(read(dir.path()).unwrap().unwrap().was_damaged, "{}", String::from_utf8_lossy(&damaged));
        }
        write(dir.path(), &[&whole]).unwrap();
        assert_eq!(read(dir.path()).unwrap(), Some(checkpoint));
    }

    #[test]
    fn a_newer_format_is_left_alone() {
        let dir = tempfile::tempdir().unwrap();
        write(dir.path(), &[header(VERSION + 1, b"{}").as_bytes(), b"{}"]).unwrap();
        assert!(read(dir.path()).unwrap_err().to_string().contains("newer etcdship"));
    }
}
