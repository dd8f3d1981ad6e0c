//! The `file` source.
//!
//! `find` expands the inputs, and `search` tells logs from archives and from the rest. `streams` groups the logs,
//! and `rotated` reads each group in order, whether once, from a checkpoint or for ever. `piped` takes what cannot
//! be read twice. All of them open bytes through `content`.

mod archive;
mod content;
mod find;
mod fingerprint;
mod generation;
mod paths;
mod pipe;
mod piped;
mod reader;
mod rotated;
mod search;
mod siblings;
mod skip;
mod storage;
mod streams;

use std::convert::Infallible;
use std::fs::File;
use std::pin::pin;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::mpsc;

use crate::options::{ByteSize, Fault, Options};
use crate::pipeline::{Source, SourceOutput};
pub use paths::to_text as path_to_text;
pub use piped::read_pipe;
use reader::{ReadBudget, in_thread};
pub use streams::progress;
use streams::{Discovered, FileStreams};

const POLL: Duration = Duration::from_millis(250);
/// How long inputs may still take to open after a stop. A pipe may have no writer, and an archive may be large.
const OPENING_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// The files that were found are read to their end, and no position is kept.
    Once,
    /// They and their rotations are read from the saved positions to their end.
    Resume,
    Follow,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileOptions {
    /// Files, folders, archives and globs.
    include: Vec<String>,
    /// Globs for paths to leave out.
    #[serde(default)]
    exclude: Vec<String>,
    /// Whether to keep reading, across rotation, and to wait for files that appear later.
    #[serde(default)]
    follow: bool,
    /// Where a first run starts in the files that are there. Later files are read whole.
    #[serde(default)]
    read_from: ReadFrom,
    /// For each stream, the most unread bytes of deleted files to keep on disk by holding them open.
    #[serde(default = "default_pinned_size")]
    max_pinned_size: ByteSize,
}

#[derive(Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ReadFrom {
    #[default]
    Beginning,
    End,
}

fn default_pinned_size() -> ByteSize {
    ByteSize(1 << 30)
}

impl Options<Box<dyn Source>> for FileOptions {
    fn check(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        if self.include.is_empty() {
            faults.push(Fault::new(&["include"], "name at least one file"));
        }
        if self.read_from == ReadFrom::End && !self.follow {
            faults.push(Fault::new(&["read_from"], "starting at the end needs `follow: true`"));
        }
        for (index, pattern) in self.exclude.iter().enumerate() {
            if let Err(error) = glob::Pattern::new(pattern) {
                faults.push(Fault::new(
                    &["exclude", &index.to_string()],
                    format!("`{pattern}` is not a glob: {}", error.msg),
                ));
            }
        }
        faults
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Source>> {
        Ok(self)
    }
}

impl Source for FileOptions {
    fn is_live(&self) -> bool {
        self.follow
    }

    fn is_replaceable(&self) -> bool {
        self.follow
    }

    fn run(self: Box<Self>, output: SourceOutput) -> BoxFuture<'static, ()> {
        let mode = match (self.follow, output.resumes) {
            (true, _) => Mode::Follow,
            (false, true) => Mode::Resume,
            (false, false) => Mode::Once,
        };
        let table = FileStreams::new(*self, mode, Arc::clone(&output.reading), output.positions());
        Box::pin(async move {
            if mode == Mode::Follow {
                follow(table, &output).await;
            } else if let Some((discovered, table)) = unless_stopped(poll(table), &output).await {
                announce(discovered, table.len(), mode, &output).await;
            }
        })
    }
}

async fn poll(mut table: FileStreams) -> (Discovered, FileStreams) {
    in_thread(move || (table.poll(), table)).await
}

async fn announce(discovered: Discovered, streams: usize, mode: Mode, output: &SourceOutput) {
    let count = streams + discovered.pipes.len();
    reader::announce(discovered.streams, mode, ReadBudget::among(count), output).await;
    let pipes = discovered
        .pipes
        .into_iter()
        .map(|path| read_pipe(Some(paths::to_text(&path)), move || File::open(path), count, output));
    pipes.collect::<FuturesUnordered<_>>().collect().await
}

async fn follow(table: FileStreams, output: &SourceOutput) {
    let (news, mut changes) = mpsc::unbounded_channel();
    let (_keep_polling, ended) = std::sync::mpsc::channel();
    let mut polling = pin!(in_thread(move || poll_until(&ended, table, &news)));
    // New streams wait here, so that back-pressure does not stop the poll.
    let mut announcing = FuturesUnordered::new();
    let mut problems = Vec::new();
    loop {
        tokio::select! {
            biased;
            Some(change) = changes.recv() => {
                problems = change.lasting_problems;
                announcing.push(announce(change.discovered, change.streams, Mode::Follow, output).boxed());
            }
            Some(()) = announcing.next() => {}
            // After a start, a poll may unpack every archive, which can take longer than there is to drain.
            () = output.stop.cancelled() => break,
            () = &mut polling => break,
        }
    }
    for problem in problems {
        output.reading.fail_unless_unwanted(problem);
    }
}

/// What a poll has found that the one before it had not.
struct Change {
    discovered: Discovered,
    streams: usize,
    lasting_problems: Vec<String>,
}

/// Polls until the sender of `ended` is dropped. It stays on one thread and wakes no other without news, as waking
/// threads is most of what a quiet sidecar does.
fn poll_until(ended: &Receiver<Infallible>, mut table: FileStreams, news: &mpsc::UnboundedSender<Change>) {
    let mut problems = Vec::new();
    loop {
        let discovered = table.poll();
        let earlier_problems = std::mem::replace(&mut problems, table.lasting_problems());
        if !discovered.streams.is_empty() || !discovered.pipes.is_empty() || problems != earlier_problems {
            let _ =
                news.send(Change { discovered, streams: table.len(), lasting_problems: problems.clone() });
        }
        if ended.recv_timeout(POLL) == Err(RecvTimeoutError::Disconnected) {
            return;
        }
    }
}

async fn unless_stopped<T>(opening: impl Future<Output = T>, output: &SourceOutput) -> Option<T> {
    let given_up = async {
        output.stop.cancelled().await;
        tokio::time::sleep(OPENING_GRACE).await;
    };
    tokio::select! {
        opened = opening => Some(opened),
        () = given_up => {
            output.reading.fail("stopped before the inputs were open");
            None
        }
    }
}
