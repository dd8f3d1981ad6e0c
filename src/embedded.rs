//! A pipeline file that runs inside another program, which feeds its `host` source.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::config::Description;
use crate::pipeline::Summary;
use crate::record::{Body, Message, MessageMetadata};
use crate::sources::host::{self, HostMessage};

/// Limit: Worker threads of an embedded pipeline, such as one output of the Fluent Bit plugin. Further cores are left
/// to the host program.
const MAX_WORKERS: usize = 4;
/// Messages that wait for the `host` source.
const QUEUE: usize = 16;
/// Limit: Timed-out chunks that the Fluent Bit plugin or an embedded pipeline recognises when they are retried. An
/// older one is delivered twice.
const REMEMBERED: usize = 1024;
/// For a thread that is still blocked on a file or a pipe after the drain.
const LAST_WAIT: Duration = Duration::from_secs(1);
const STOPPED: &str = "a sink has failed for good, or the pipeline has stopped";

/// A timed-out message: its hash, the receiver of its acknowledgement, and whether its sender waited at all.
type Overdue = (u128, oneshot::Receiver<()>, bool);

/// Whose lines are handed to [`Embedded::deliver`].
#[derive(Clone, Debug, Default, Hash)]
#[non_exhaustive]
pub struct Sender {
    /// The base of the stream's name, where the envelopes around the lines name no host.
    pub name: String,
    /// The one stream that all lines belong to. Overrides the envelopes.
    pub stream: Option<String>,
    /// The cluster that all lines belong to. Overrides the envelopes and the pipeline.
    pub cluster_name: Option<String>,
}

/// A pipeline file with one source of `type: host`, running on threads of its own, with its `state_dir`, disk buffers
/// and `telemetry`. The Fluent Bit plugin is built on it.
///
/// It installs no signal handler, does not reload its file, and logs through `tracing`. Ignore `SIGPIPE` if your
/// program is not written in Rust. Its methods block, so they are not for async code. Dropping it does not drain;
/// [`Self::stop`] does.
#[derive(Debug)]
pub struct Embedded {
    runtime: Runtime,
    messages: mpsc::Sender<HostMessage>,
    /// Messages that the pipeline has, and whose senders have stopped waiting. Oldest first.
    overdue: Mutex<VecDeque<Overdue>>,
    stop: CancellationToken,
    run: JoinHandle<Summary>,
}

impl Embedded {
    /// Starts the pipeline in this file, from its `state_dir` if it has one. The error lists every fault.
    pub fn start(file: impl AsRef<Path>) -> anyhow::Result<Self> {
        let file = file.as_ref();
        let description = Description::from_file(file).map_err(|problems| anyhow!(problems.join("\n")))?;
        let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(workers).thread_name("etcdship").enable_all().build()?;
        let (messages, unclaimed) = mpsc::channel(QUEUE);
        let mut control = description.run.control()?;
        runtime.block_on(control.serve_telemetry(description.run.telemetry))?;
        let (pipeline, is_fed) = host::feeding(unclaimed, || {
            let _inside = runtime.enter();
            description.build()
        });
        let pipeline = pipeline?;
        ensure!(is_fed, "{} has no source of `type: host`", file.display());
        let (stop, run) = (control.stop.clone(), runtime.spawn(pipeline.run_with(control)));
        Ok(Self { runtime, messages, overdue: Mutex::default(), stop, run })
    }

    /// Hands over lines, bare or in an agent's JSON envelopes, and returns once every sink or its disk
    /// buffer has their records.
    ///
    /// It fails after `timeout`, and at once while earlier lines are overdue. Offer the same lines again
    /// later: if the pipeline still has them, or has delivered them since, it does not take them twice.
    ///
    /// Several threads may call it at once.
    pub fn deliver(&self, sender: &Sender, lines: Vec<u8>, timeout: Duration) -> anyhow::Result<()> {
        let key = xxh3_128_with_seed(&lines, seed_of(sender));
        let (known, is_stalled) = {
            let mut overdue = self.overdue();
            let known =
                overdue.iter().position(|(other, ..)| *other == key).and_then(|at| overdue.remove(at));
            (known, overdue.iter().any(|(_, answer, waited)| *waited && answer.is_empty()))
        };
        // A host with a backlog would otherwise wait out the timeout for each message, even as it stops.
        let max_wait = if is_stalled { Duration::ZERO } else { timeout };
        let deadline = Instant::now() + max_wait.min(Duration::from_secs(u32::MAX.into()));
        self.runtime.block_on(async {
            let mut answer = match known {
                Some((_, answer, _)) => answer,
                None => {
                    let (delivered, answer) = oneshot::channel();
                    let message = HostMessage { message: message_of(sender, lines), delivered };
                    let sent = timeout_at(deadline, self.messages.send(message)).await;
                    sent.ok()
                        .context("the sinks are behind, and the queue is full")?
                        .ok()
                        .context(STOPPED)?;
                    answer
                }
            };
            if let Ok(outcome) = timeout_at(deadline, &mut answer).await {
                return outcome.ok().context(STOPPED);
            }
            let mut overdue = self.overdue();
            if overdue.len() == REMEMBERED {
                overdue.pop_front();
            }
            overdue.push_back((key, answer, !is_stalled));
            bail!("the sinks are behind, and did not deliver the records in time")
        })
    }

    /// Drains for at most the pipeline's `drain_for`, saves its state, and ends its threads.
    ///
    /// # Panics
    ///
    /// If the pipeline has panicked.
    pub fn stop(self) -> Summary {
        self.stop.cancel();
        let summary = self.runtime.block_on(self.run);
        self.runtime.shutdown_timeout(LAST_WAIT);
        summary.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }

    fn overdue(&self) -> MutexGuard<'_, VecDeque<Overdue>> {
        self.overdue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn seed_of(sender: &Sender) -> u64 {
    std::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::default(), sender)
}

fn message_of(sender: &Sender, lines: Vec<u8>) -> Message {
    let Sender { name: default_stream, stream, cluster_name } = sender.clone();
    let metadata =
        Arc::new(MessageMetadata { stream, cluster_name, default_stream, ..MessageMetadata::default() });
    Message { body: Body::Text(lines.into()), metadata, position: 0 }
}
