//! Runs a pipeline as a process: the runtime, signals, the progress bar and the closing summary.

use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::Status;
use super::diagnostics::PROGRESS;
use super::reload::Watcher;
use crate::config::{Description, RunOptions};
use crate::pipeline::{Pipeline, Reading, Summary};

/// Further threads would only wait for the steps that run in order.
const MAX_WORKERS: usize = 8;
/// Smaller inputs are done before a bar could be read.
const BAR_FROM_BYTES: u64 = 32 << 20;
/// A longer drain would look like a hang.
const QUIET_DRAIN: Duration = Duration::from_millis(1500);

/// `complete` adds to the built pipeline what no file can describe.
pub fn run(description: Description, complete: impl FnOnce(Pipeline) -> anyhow::Result<Pipeline>) -> Status {
    let (prints, ships) = (description.prints, description.ships);
    let options = description.run.clone();
    let watcher = description.file.clone().map(|file| Watcher::new(file, options.clone()));
    match run_watched(|| complete(description.build()?), &options, prints, watcher) {
        Ok(summary) => conclude(&summary, ships),
        Err(status) => status,
    }
}

/// `prints` is whether records go to standard output while it runs.
pub fn run_pipeline(
    build: impl FnOnce() -> anyhow::Result<Pipeline>,
    options: &RunOptions,
    prints: bool,
) -> Result<Summary, Status> {
    run_watched(build, options, prints, None)
}

fn run_watched(
    build: impl FnOnce() -> anyhow::Result<Pipeline>,
    options: &RunOptions,
    prints: bool,
    watcher: Option<Watcher>,
) -> Result<Summary, Status> {
    let fail = |status, error: anyhow::Error| {
        tracing::error!("{error:#}");
        status
    };
    // The merge holds one file of every stream open. A refusal shows later, as an error that names a file.
    let most_files = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files });
    let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build();
    let runtime = runtime.map_err(|error| fail(Status::Incomplete, error.into()))?;
    let summary = runtime.block_on(async {
        let mut control = options.control().map_err(|error| fail(Status::Misused, error))?;
        let pipeline = build().map_err(|error| fail(Status::Misused, error))?;
        stop_on_signals(control.stop.clone()).map_err(|error| fail(Status::Incomplete, error.into()))?;
        control.serve_telemetry(options.telemetry).await.map_err(|error| fail(Status::Misused, error))?;
        let meters = control.meters.clone().unwrap_or_default();
        let reloads = watcher.filter(|_| pipeline.is_live()).map(|watcher| watcher.start(meters)).transpose();
        control.reloads = reloads.map_err(|error| fail(Status::Incomplete, error.into()))?;
        if control.reloads.is_none() && pipeline.is_live() {
            handle_hangups(control.stop.clone()).map_err(|error| fail(Status::Incomplete, error.into()))?;
        }
        if has_room_for_bar(prints) {
            tokio::spawn(show_progress(Arc::clone(&control.reading)));
        }
        Ok(pipeline.run_with(control).await)
    });
    // A thread may still be blocked on a pipe.
    runtime.shutdown_background();
    PROGRESS.get().inspect(|bar| bar.finish_and_clear());
    summary
}

pub fn conclude(summary: &Summary, ships: bool) -> Status {
    if ships || summary.sinks.iter().any(|sink| sink.error.is_some()) {
        tracing::info!("{summary}");
    }
    // Records that were kept elsewhere or dropped are acknowledged too.
    let is_all_delivered = summary
        .sinks
        .iter()
        .all(|sink| sink.rejected + sink.dropped + sink.buffered == 0 && !sink.is_damaged);
    if is_all_delivered
        && summary.sinks.iter().any(|sink| sink.error.is_some())
        && (1..=8).contains(&summary.acknowledged.len())
    {
        tracing::info!("every sink has everything up to {}", summary.acknowledged.join(", "));
    }
    if summary.succeeded() { Status::Done } else { Status::Incomplete }
}

/// The first signal drains; the second ends the process at once.
fn stop_on_signals(stop: CancellationToken) -> std::io::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if stop.is_cancelled() {
                tracing::error!(
                    "stopped at once by a second signal; some records may not have been delivered"
                );
                std::process::exit(Status::Incomplete as i32);
            }
            stop.cancel();
            tokio::spawn(async {
                tokio::time::sleep(QUIET_DRAIN).await;
                tracing::info!("delivering what was read; signal again to stop at once");
            });
        }
    });
    Ok(())
}

/// For a follower that has no file to reload. SIGHUP from a terminal that has gone is a stop like any other; from
/// anyone else, such as logrotate, it changes nothing.
fn handle_hangups(stop: CancellationToken) -> std::io::Result<()> {
    let has_terminal = || {
        std::io::stdin().is_terminal() || std::io::stdout().is_terminal() || std::io::stderr().is_terminal()
    };
    let (mut hangup, had_terminal) = (signal(SignalKind::hangup())?, has_terminal());
    tokio::spawn(async move {
        while hangup.recv().await.is_some() {
            if had_terminal && !has_terminal() {
                return stop.cancel();
            }
            tracing::info!("SIGHUP: there is no pipeline file to reload, so nothing changes");
        }
    });
    Ok(())
}

/// A pipe usually ends on the same terminal, in a pager or in jq.
fn has_room_for_bar(prints: bool) -> bool {
    let stdout = std::io::stdout();
    let file_type =
        stdout.as_fd().try_clone_to_owned().and_then(|stdout| std::fs::File::from(stdout).metadata());
    let is_piped =
        file_type.is_ok_and(|metadata| metadata.file_type().is_fifo() || metadata.file_type().is_socket());
    std::io::stderr().is_terminal() && !(prints && (stdout.is_terminal() || is_piped))
}

async fn show_progress(reading: Arc<Reading>) {
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let found = reading.total(|source| &source.bytes_found);
        if found >= BAR_FROM_BYTES {
            let bar = PROGRESS.get_or_init(|| {
                let style = ProgressStyle::with_template(
                    "{wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left",
                );
                ProgressBar::new(found).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            });
            bar.set_length(found);
            bar.set_position(reading.total(|source| &source.bytes_read));
        }
    }
}
