//! One output of Fluent Bit, and its pipeline.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use etcdship::{Embedded, Sender};

use crate::{chunk, messages};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20);

/// The result of a call, with Fluent Bit's return codes.
pub enum Answer {
    /// Fluent Bit gives the chunk up, and counts it.
    Error = 0,
    Ok = 1,
    Retry = 2,
}

/// The options as they were written.
pub struct Settings {
    pipeline: Option<String>,
    cluster_name: Option<String>,
    stream: Option<String>,
    timeout: Option<String>,
}

impl Settings {
    pub fn read(option: impl Fn(&CStr) -> Option<String>) -> Self {
        let [pipeline, cluster_name, stream, timeout] = [c"pipeline", c"cluster_name", c"stream", c"timeout"]
            // An unset variable leaves an empty value.
            .map(|name| option(name).filter(|value| !value.is_empty()));
        Self { pipeline, cluster_name, stream, timeout }
    }
}

/// What Fluent Bit keeps for the plugin, and never looks into.
pub struct Output {
    pipeline: Embedded,
    file: String,
    sender: Sender,
    timeout: Duration,
    is_behind: AtomicBool,
}

impl Output {
    /// Starts the pipeline. On failure, prints the error and returns `None`.
    pub(crate) fn start(settings: Settings) -> Option<Self> {
        messages::start();
        Self::try_start(settings).inspect_err(|error| messages::say("error: ", &format!("{error:#}"))).ok()
    }

    fn try_start(Settings { pipeline, cluster_name, stream, timeout }: Settings) -> anyhow::Result<Self> {
        let file = pipeline.context("the output needs the option `pipeline`: the path of a pipeline file")?;
        let timeout = timeout.as_deref().map_or(Ok(DEFAULT_TIMEOUT), seconds)?;
        let mut sender = Sender::default();
        (sender.cluster_name, sender.stream) = (cluster_name, stream);
        Ok(Self { pipeline: Embedded::start(&file)?, file, sender, timeout, is_behind: false.into() })
    }

    pub(crate) fn flush(&self, chunk: &[u8], tag: String) -> Answer {
        let ((lines, damage), mut sender) = (chunk::to_json_lines(chunk), self.sender.clone());
        sender.name = tag;
        if !lines.is_empty() {
            let outcome = self.pipeline.deliver(&sender, lines, self.timeout);
            let was_behind = self.is_behind.swap(outcome.is_err(), Ordering::Relaxed);
            if let Err(error) = outcome {
                if !was_behind {
                    tracing::warn!("{}: {error:#}; Fluent Bit is asked to retry", self.file);
                }
                return Answer::Retry;
            }
        }
        let Some(damage) = damage else { return Answer::Ok };
        // A retry would not fix it.
        tracing::error!("a chunk of `{}` is delivered only up to its damage: {damage}", sender.name);
        Answer::Error
    }

    pub(crate) fn stop(self) {
        let summary = self.pipeline.stop();
        tracing::info!("{}: {summary}", self.file);
    }
}

fn seconds(written: &str) -> anyhow::Result<Duration> {
    let seconds = written.strip_suffix('s').unwrap_or(written).parse().ok();
    let timeout = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    timeout.filter(|timeout| !timeout.is_zero()).with_context(|| {
        format!("`timeout` is {written:?}, but must be a number of seconds above 0, such as 20")
    })
}
