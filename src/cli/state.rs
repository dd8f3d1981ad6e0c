//! `etcdship state`: what a state folder holds. It changes nothing, so a follower may be running.

use std::path::Path;

use super::{Status, print};
use crate::record::text::printable;
use crate::wording::{bytes, counted};
use crate::{sources, state};

pub fn show(dir: &Path) -> Status {
    let checkpoint = match state::read(dir) {
        Ok(Some(checkpoint)) if checkpoint.was_damaged => return Status::Incomplete,
        Ok(Some(checkpoint)) => checkpoint,
        Ok(None) if dir.join("lock").exists() => Default::default(),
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
    print(&lines.iter().map(|line| printable(line).into_owned() + "\n").collect::<String>())
}
