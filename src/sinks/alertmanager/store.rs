//! Keeps the table for the next run: a checkpoint does not replay the events behind it.
//!
//! The file's first line holds all entries, and each further line the changes of one save. So a save costs what has
//! changed, and not what is open.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, bail};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinHandle;

use super::table::{AlertTable, Rules, TrackedIncident};
use crate::pipeline::{Ack, SinkInput};
use crate::record::Timestamp;
use crate::state::formats::ALERTS;
use crate::state::{LoadError, write_atomically};

/// The folder of these files, inside the state folder.
const FOLDER: &str = "alerts";
/// Batches that can wait for a stalled disk before the input does.
const MAX_UNSAVED: usize = 4096;
const WRITE_AGAIN_AFTER: Duration = Duration::from_secs(1);
/// The file is rewritten once its changes take as much as its first line, and at least this.
const MIN_APPENDED_BYTES: usize = 64 << 10;

/// Entries as JSON by their ids. `None` for one that has gone.
type Changes = BTreeMap<String, Option<Box<RawValue>>>;

#[derive(Serialize)]
struct FirstLine<T> {
    etcdship_alerts: u64,
    incidents: T,
}

#[derive(Default)]
struct Pending {
    changes: Mutex<Changes>,
    added: Notify,
}

pub struct Store {
    pending: Arc<Pending>,
    /// Absent once it is closed.
    acks: Option<mpsc::Sender<Ack>>,
    /// A task of its own, as the disk may be the very one whose slowness is to be paged.
    writer: JoinHandle<()>,
}

impl Store {
    /// Opens the store. Also returns the table of the sink that this one replaces, or else that of the last run.
    pub fn open(input: &SinkInput, rules: &Rules) -> anyhow::Result<(Self, AlertTable)> {
        let path =
            input.context.state_dir.as_ref().map(|dir| dir.join(FOLDER).join(format!("{}.json", input.name)));
        let inherited = input.carried_state.lock().unwrap_or_else(PoisonError::into_inner).take();
        let now = Timestamp::now();
        let mut table = match (inherited.and_then(|saved| ALERTS.load_or_report(&saved)), &path) {
            (Some(entries), _) => AlertTable::resuming(entries, now),
            (None, Some(path)) => {
                let mut table = AlertTable::resuming(read(path)?, now);
                table.hold_all(now, rules);
                table
            }
            (None, None) => AlertTable::default(),
        };
        let file = path.map(|path| Journal { path, entries: serialized(&mut table), room: None });
        let (pending, (acks, waiting)) = (Arc::<Pending>::default(), mpsc::channel(MAX_UNSAVED));
        let writer = tokio::spawn(write_and_confirm(file, Arc::clone(&pending), waiting));
        Ok((Self { pending, acks: Some(acks), writer }, table))
    }

    pub fn save(&self, table: &mut AlertTable) {
        let changes = serialized(table);
        if !changes.is_empty() {
            self.pending.changes.lock().unwrap_or_else(PoisonError::into_inner).extend(changes);
            self.pending.added.notify_one();
        }
    }

    /// Confirms once what was last saved is on disk.
    pub async fn confirm(&self, ack: Ack) {
        if let Some(acks) = &self.acks {
            // Only a panic ends the writer early, and the dropped ack reports that.
            let _ = acks.send(ack).await;
        }
    }

    pub async fn close(&mut self) -> anyhow::Result<()> {
        self.acks = None;
        Ok((&mut self.writer).await?)
    }
}

/// Leaves the table to the sink that a reload puts in this one's place.
pub fn hand_over(table: &AlertTable, input: &SinkInput) {
    *input.carried_state.lock().unwrap_or_else(PoisonError::into_inner) =
        Some(ALERTS.save_compact(table.entries()));
}

fn serialized(table: &mut AlertTable) -> Changes {
    let json = |entry| to_raw_value::<TrackedIncident>(entry).expect("an entry is plain data");
    table.take_unsaved().map(|(id, entry)| (id, entry.map(json))).collect()
}

fn read(path: &Path) -> anyhow::Result<BTreeMap<String, TrackedIncident>> {
    let bytes = match fs::read(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(BTreeMap::new());
        }
        read => read.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let mut lines = bytes.split(|&byte| byte == b'\n');
    let mut first: Map<_, _> =
        lines.next().and_then(|line| serde_json::from_slice(line).ok()).unwrap_or_default();
    let version = first.get("etcdship_alerts").and_then(Value::as_u64).unwrap_or_default();
    let mut incidents = first.remove("incidents").unwrap_or_default();
    if let Some(incidents) = incidents.as_object_mut() {
        // A line that a crash has cut short was never acknowledged, so its events come again.
        incidents.extend(lines.filter_map(|line| serde_json::from_slice::<Map<_, _>>(line).ok()).flatten());
        incidents.retain(|_, entry| !entry.is_null());
    }
    match ALERTS.load_version(version, &incidents) {
        Ok(entries) => Ok(entries),
        Err(error @ LoadError::Newer { .. }) => bail!(
            "cannot use {}, as {error}; run the etcdship that wrote it, or remove the file to forget its alerts",
            path.display()
        ),
        Err(error) => {
            tracing::warn!("{} is damaged, so its alerts fire anew or expire: {error}", path.display());
            Ok(BTreeMap::new())
        }
    }
}

/// The file, and what it holds.
struct Journal {
    path: PathBuf,
    entries: Changes,
    /// How many bytes may still be appended. `None` if the file must be rewritten first.
    room: Option<usize>,
}

impl Journal {
    fn write(&mut self, changes: Changes, is_last: bool) -> io::Result<()> {
        let line = serde_json::to_string(&changes)? + "\n";
        for (id, entry) in changes {
            match entry {
                Some(_) => self.entries.insert(id, entry),
                None => self.entries.remove(&id),
            };
        }
        let room = self.room.take().and_then(|room| room.checked_sub(line.len()));
        if room.is_some() && !is_last && self.append(&line).is_ok() {
            self.room = room;
            return Ok(());
        }
        let all =
            serde_json::to_vec(&FirstLine { etcdship_alerts: ALERTS.version(), incidents: &self.entries })?;
        write_atomically(&self.path, |file| file.write_all(&all).and_then(|()| file.write_all(b"\n")))?;
        self.room = Some(all.len().max(MIN_APPENDED_BYTES));
        Ok(())
    }

    fn append(&self, line: &str) -> io::Result<()> {
        let mut file = File::options().append(true).open(&self.path)?;
        file.write_all(line.as_bytes())?;
        file.sync_data()
    }
}

async fn write_and_confirm(
    mut file: Option<Journal>,
    pending: Arc<Pending>,
    mut waiting: mpsc::Receiver<Ack>,
) {
    let (mut is_open, mut is_failing) = (true, false);
    while is_open {
        let mut acks = Vec::new();
        tokio::select! {
            count = waiting.recv_many(&mut acks, MAX_UNSAVED) => is_open = count > 0,
            () = pending.added.notified() => {}
            () = tokio::time::sleep(WRITE_AGAIN_AFTER), if is_failing => {}
        }
        let changes = std::mem::take(&mut *pending.changes.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(mut journal) = file.take_if(|_| !changes.is_empty() || is_failing || !is_open) {
            let writing = tokio::task::spawn_blocking(move || (journal.write(changes, !is_open), journal));
            let Ok((written, journal)) = writing.await else { return };
            // The batches are confirmed anyway. Holding them would in the end stop all alerts, just when a disk is
            // full.
            if let (Err(error), false) = (&written, is_failing) {
                tracing::warn!(
                    "cannot save {}, so a restart would forget open alerts: {error}",
                    journal.path.display()
                );
            }
            is_failing = written.is_err();
            file = Some(journal);
        }
        acks.into_iter().for_each(Ack::confirm);
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{RULES, at, closed, urgent};
    use super::*;

    #[test]
    fn saves_write_a_bounded_multiple_of_what_changed_and_read_back_whatever_the_last_line_lacks() {
        let dir = tempfile::tempdir().unwrap();
        let (path, mut table) = (dir.path().join("pager.json"), AlertTable::default());
        let mut journal = Journal { path: path.clone(), entries: Changes::new(), room: None };
        let (mut written, mut length) = (0, 0);
        for number in 0..400 {
            table.observe(urgent(&number.to_string(), 0), at(0), &RULES);
            journal.write(serialized(&mut table), false).unwrap();
            let bytes = fs::read(&path).unwrap();
            let was_rewritten = memchr::memchr(b'\n', &bytes) == Some(bytes.len() - 1);
            written += if was_rewritten { bytes.len() } else { bytes.len() - length };
            length = bytes.len();
        }
        assert!(written < 3 * length, "{written} bytes for {length}");

        table.observe(closed("7", 1), at(1), &RULES);
        journal.write(serialized(&mut table), false).unwrap();
        assert!(read(&path).unwrap().keys().eq(table.entries().keys()) && table.entries().len() == 399);
        let whole = fs::read(&path).unwrap();
        fs::write(&path, &whole[..whole.len() - 3]).unwrap();
        assert_eq!(read(&path).unwrap().len(), 400);
    }
}
