//! Reads the pipeline file again, on SIGHUP and when it changes.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use xxhash_rust::xxh3::xxh3_64;

use super::diagnostics;
use crate::config::{Description, RunOptions};
use crate::pipeline::{Reload, RunMetrics};

/// The file's content is compared, which also sees the kubelet swap a ConfigMap's links.
const POLL: Duration = Duration::from_millis(500);

pub struct Watcher {
    file: PathBuf,
    running: RunOptions,
    /// The hash of the content that was read last, whether it was valid or not.
    loaded: Option<u64>,
}

impl Watcher {
    pub fn new(file: PathBuf, running: RunOptions) -> Self {
        Self { loaded: content_hash(&file), file, running }
    }

    pub fn start(self, meters: Arc<RunMetrics>) -> std::io::Result<mpsc::Receiver<Reload>> {
        let (reloads, receiver) = mpsc::channel(1);
        tokio::spawn(self.run(signal(SignalKind::hangup())?, reloads, meters));
        Ok(receiver)
    }

    async fn run(mut self, mut hangup: Signal, reloads: mpsc::Sender<Reload>, meters: Arc<RunMetrics>) {
        let mut seen = self.loaded;
        loop {
            let is_asked = tokio::select! {
                _ = hangup.recv() => true,
                () = tokio::time::sleep(POLL), if self.running.watch => false,
            };
            let before = std::mem::replace(&mut seen, content_hash(&self.file));
            // Half of a file that is being written can be a valid pipeline, so it has to hold still first.
            if is_asked || seen.is_some() && seen == before && seen != self.loaded {
                self.loaded = seen;
                let file = self.file.display().to_string();
                let outcome = self.reload(&reloads).await;
                meters.note_reload(outcome.is_err());
                match outcome {
                    Ok(changes) => tracing::info!("reloaded {file}: {changes}"),
                    Err(error) => {
                        tracing::error!("cannot reload {file}, so the pipeline runs on as it was: {error:#}")
                    }
                }
            }
        }
    }

    async fn reload(&mut self, reloads: &mpsc::Sender<Reload>) -> anyhow::Result<String> {
        let description = Description::from_file(&self.file).map_err(|problems| {
            problems.iter().for_each(|problem| diagnostics::say_lines(tracing::Level::ERROR, problem));
            anyhow::anyhow!("it has {}", crate::wording::counted(problems.len() as u64, "fault"))
        })?;
        let (next, running) = (description.run.clone(), &self.running);
        ensure!(next.state_dir == running.state_dir, "to change `state_dir` takes a restart");
        ensure!(next.drain_for == running.drain_for, "to change `drain_for` takes a restart");
        ensure!(next.telemetry == running.telemetry, "to change `telemetry` takes a restart");
        let (answer, answered) = oneshot::channel();
        // The answer is dropped too if nobody takes the pipeline.
        let _ = reloads.send(Reload(description.build()?, answer)).await;
        let changes = answered.await.context("etcdship is stopping")??;
        self.running = next;
        Ok(changes)
    }
}

/// `None` for a pipe too, as in `run <(…)`, which cannot be read twice.
fn content_hash(file: &Path) -> Option<u64> {
    file.is_file().then(|| std::fs::read(file).ok()).flatten().map(|content| xxh3_64(&content))
}
