//! Keeps the ledger for the next run and the next sink: a checkpoint does not replay the events behind it.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

use super::ledger::{Ledger, Rules};
use crate::pipeline::{Ack, SinkInput};
use crate::record::Timestamp;

/// In the state folder.
const FOLDER: &str = "alerts";
const VERSION_KEY: &str = "etcdship_alerts";
const VERSION: u64 = 1;
/// Batches that can wait for a stalled disk before the input does.
const MOST_UNSAVED: usize = 4096;
const WRITE_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub struct Store {
    carried_state: Arc<Mutex<Option<Value>>>,
    latest: watch::Sender<Value>,
    acks: mpsc::Sender<Ack>,
    /// A task of its own, as the disk may be the very one whose slowness is to be paged.
    writer: JoinHandle<()>,
}

impl Store {
    pub fn open(input: &SinkInput, rules: &Rules) -> anyhow::Result<(Self, Ledger)> {
        let path =
            input.context.state_dir.as_ref().map(|dir| dir.join(FOLDER).join(format!("{}.json", input.name)));
        let inherited =
            input.carried_state.lock().unwrap_or_else(PoisonError::into_inner).as_ref().and_then(ledger_in);
        let ledger = match (inherited, &path) {
            (Some(ledger), _) => ledger,
            (None, Some(path)) => {
                let mut ledger = read(path)?;
                ledger.hold_all(Timestamp::now(), rules);
                ledger
            }
            (None, None) => Ledger::default(),
        };
        let ((latest, changes), (acks, waiting)) = (watch::channel(Value::Null), mpsc::channel(MOST_UNSAVED));
        let writer = tokio::spawn(write_and_confirm(path, changes, waiting));
        let store = Self { carried_state: Arc::clone(&input.carried_state), latest, acks, writer };
        store.save(&ledger);
        Ok((store, ledger))
    }

    pub fn save(&self, ledger: &Ledger) {
        let state = json!({ VERSION_KEY: VERSION, "incidents": ledger });
        *self.carried_state.lock().unwrap_or_else(PoisonError::into_inner) = Some(state.clone());
        self.latest.send_replace(state);
    }

    /// Confirms once what was last saved is on disk.
    pub async fn confirm(&self, ack: Ack) {
        // Only a panic ends the writer early, and the dropped ack reports that.
        let _ = self.acks.send(ack).await;
    }

    pub async fn close(self) -> anyhow::Result<()> {
        drop(self.acks);
        Ok(self.writer.await?)
    }
}

fn ledger_in(state: &Value) -> Option<Ledger> {
    Ledger::deserialize(&state["incidents"]).ok().filter(|_| state[VERSION_KEY] == VERSION)
}

fn read(path: &Path) -> anyhow::Result<Ledger> {
    let state: Value = match fs::read(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Ledger::default());
        }
        read => serde_json::from_slice(&read.with_context(|| format!("cannot read {}", path.display()))?)
            .unwrap_or_default(),
    };
    ensure!(
        state[VERSION_KEY].as_u64() <= Some(VERSION),
        "{} is from a newer etcdship; use that, or remove the file to forget its alerts",
        path.display()
    );
    Ok(ledger_in(&state).unwrap_or_else(|| {
        tracing::warn!("{} is damaged, so alerts that were firing will expire", path.display());
        Ledger::default()
    }))
}

async fn write_and_confirm(
    path: Option<PathBuf>,
    mut changes: watch::Receiver<Value>,
    mut waiting: mpsc::Receiver<Ack>,
) {
    let (mut is_open, mut is_failing) = (true, false);
    while is_open {
        let mut acks = Vec::new();
        tokio::select! {
            count = waiting.recv_many(&mut acks, MOST_UNSAVED) => is_open = count > 0,
            Ok(()) = changes.changed() => changes.mark_changed(),
            () = tokio::time::sleep(WRITE_AGAIN_AFTER), if is_failing => {}
        }
        let state = Some(changes.borrow_and_update())
            .filter(|state| state.has_changed() || is_failing)
            .map(|state| state.to_string());
        if let (Some(path), Some(state)) = (&path, state) {
            let target = path.clone();
            let written = tokio::task::spawn_blocking(move || write(&target, &state)).await;
            let error = written.unwrap_or_else(|panic| Err(panic.into())).err();
            // Holding the batches would in the end stop the pages, and a full disk is a time for them.
            if let Some(error) = error.as_ref().filter(|_| !is_failing) {
                tracing::warn!(
                    "cannot save {}, so a restart would forget open alerts: {error}",
                    path.display()
                );
            }
            is_failing = error.is_some();
        }
        acks.into_iter().for_each(Ack::confirm);
    }
}

/// Whenever the power goes, either the old file or the new one is there, whole.
fn write(path: &Path, state: &str) -> io::Result<()> {
    let (folder, fresh) = (path.parent().unwrap_or(path), path.with_extension("new"));
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&fresh)?;
    file.write_all(state.as_bytes())?;
    file.sync_data()?;
    fs::rename(fresh, path)?;
    File::open(folder)?.sync_all()
}
