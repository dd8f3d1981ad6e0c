//! `etcdship state`: what a state folder holds. It changes nothing, so a follower may be running.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use anyhow::Context;

use super::{Status, print};
use crate::delivery::{dead_letters, disk};
use crate::record::text::printable;
use crate::sources;
use crate::state::Format;
use crate::state::formats::ENDPOINT_POSITION;
use crate::wording::{bytes, counted};

pub fn show(dir: &Path) -> Status {
    let checkpoint = match crate::pipeline::state_folder::read(dir) {
        Ok(Some(checkpoint)) if checkpoint.was_damaged => return Status::Incomplete,
        Ok(Some(checkpoint)) => checkpoint,
        Ok(None) if dir.join("lock").exists() || !disk::list(dir).is_empty() => Default::default(),
        Ok(None) => {
            tracing::error!("{} is not a state folder of etcdship's", dir.display());
            return Status::Incomplete;
        }
        Err(error) => {
            tracing::error!("{error:#}");
            return Status::Incomplete;
        }
    };
    let mut lines = Vec::new();
    for (source, streams) in &checkpoint.streams {
        for (key, position) in streams.iter().filter_map(|(key, saved)| Some((key, saved.position.as_ref()?)))
        {
            if let Some(cursor) = position["state"]["cursor"].as_str() {
                lines.push(format!("source {source}: {key}: after cursor {cursor}"));
                continue;
            }
            if Format::name_of(position) == Some(ENDPOINT_POSITION.name) {
                lines.push(format!("source {source}: {key}: sampled"));
                continue;
            }
            let files = sources::progress(key, position);
            lines.push(format!(
                "source {source}: {key}: {} behind",
                bytes(files.iter().map(|file| file.unread).sum())
            ));
            lines.extend(files.iter().map(|file| {
                let missing = if file.is_missing { ", and the file is gone" } else { "" };
                format!(
                    "  {}: at byte {}, after {}; {} unread{missing}",
                    file.path,
                    file.offset,
                    counted(file.lines, "line"),
                    bytes(file.unread)
                )
            }));
        }
    }
    if lines.is_empty() {
        lines.push("no position has been saved".to_owned());
    }
    let mut is_whole = true;
    for line in buffers(dir).chain(dead_letter_files(dir)) {
        is_whole &=
            line.map(|line| lines.push(line)).inspect_err(|error| tracing::error!("{error:#}")).is_ok();
    }
    let status = print(&lines.iter().map(|line| printable(line).into_owned() + "\n").collect::<String>());
    if is_whole { status } else { Status::Incomplete }
}

fn buffers(dir: &Path) -> impl Iterator<Item = anyhow::Result<String>> {
    disk::list(dir).into_iter().map(|disk::Folder { sink, dir: folder, .. }| {
        let contents =
            disk::Contents::of(&folder).with_context(|| format!("cannot read {}", folder.display()))?;
        Ok(format!("buffer {sink}: {}, {}", counted(contents.records(), "record"), bytes(contents.bytes())))
    })
}

fn dead_letter_files(dir: &Path) -> impl Iterator<Item = anyhow::Result<String>> {
    let entries = std::fs::read_dir(dir.join(dead_letters::FOLDER)).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).filter(|path| path.is_file()).collect();
    paths.sort();
    paths.into_iter().map(|path| {
        let (lines, size) = measure(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(format!("dead letters {}: {}, {}", path.display(), counted(lines, "record"), bytes(size)))
    })
}

/// A file's lines and bytes.
fn measure(path: &Path) -> io::Result<(u64, u64)> {
    let (mut file, mut lines, mut size) = (BufReader::new(File::open(path)?), 0, 0);
    while let length @ 1.. = file.skip_until(b'\n')? {
        (lines, size) = (lines + 1, size + length as u64);
    }
    Ok((lines, size))
}
