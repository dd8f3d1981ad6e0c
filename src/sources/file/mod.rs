//! The `file` source.
//!
//! Discovery: `find` expands paths, folders and globs. `search` classifies each file as a log, an archive (opened by
//! `archive`) or something to skip (`skip`). `streams` groups the logs into streams by name, and polls for changes.
//!
//! Reading: each file of a stream is a `generation`. `siblings` lists a stream's files, and `rotated` matches them to
//! the known generations by `fingerprint`, not by name or inode. It reads them oldest first, and `reader` turns the
//! blocks into a feed. `piped` and `pipe` handle inputs that can be read only once. All bytes are decompressed by
//! `content`, and files are opened through `storage`.
//!
//! The same files give the same lines whether they are read once, resumed or followed. A saved position always lies
//! between two lines. Polling continues under back-pressure, so that no rotation is missed.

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
    /// The files and their rotations are read from the saved positions to their end.
    Resume,
    Follow,
}

/// Reads files, folders, globs, archives and named pipes. The content decides how a file is read, not its name. An
/// input that cannot be read to its end gets an error and exit status 1, and the others are still read. With
/// `follow`, an unreadable folder or a dangling link gets a warning and is tried again; it is a failure only if it
/// lasts until the stop.
///
/// | Content | Handling |
/// |---|---|
/// | UTF-8, or UTF-16 with a BOM; LF or CRLF | Read. Leading NULs are skipped |
/// | gzip, zstd, xz | Read up to any damage |
/// | tar, zip | Each log is read as `ARCHIVE/NAME`. All but a plain tar file are unpacked into `TMPDIR` |
/// | UTF-16 without a BOM, CR-only lines, bzip2, lz4, 7z, RAR, a binary journal | An error that says what to do |
///
/// Links are followed, and a file with several names is read once. Write a byte of a name that is not UTF-8 as
/// `\xff`. A file that is named, or matches a glob, is always read. Inside folders and archives, YAML documents,
/// Kubernetes objects, metrics and binary data are skipped with one warning, unless they are named like `*.log`,
/// `syslog` or `messages`. So are `.tmp` files, special files, state folders and links to a parent folder, and links
/// in archives.
///
/// A stream is one member's log. Its files are read oldest first, and streams are merged by time. Any of these names
/// may also end in `.gz`, `.zst` or `.xz`; `etcd.1` and `etcd.2` are taken for two members. The last four kinds of
/// path also give the pod, its namespace and its container, or the node.
///
/// | Files | `log_stream` |
/// |---|---|
/// | `etcd.log`, `etcd.log.2`, `etcd.log-20260101`, `etcd-2026-01-02T15-04-05.000.log` | `etcd.log` |
/// | `syslog`, `syslog.1`; likewise `messages` | `syslog` |
/// | The kubelet's `NAMESPACE_POD_UID/CONTAINER/*`, or a link to such a file | `NAMESPACE_POD/CONTAINER` |
/// | `POD_NAMESPACE_CONTAINER-ID.log`, copied from `/var/log/containers` | `POD_NAMESPACE_CONTAINER` |
/// | OpenShift must-gather's `logs/current.log`, `previous.log` and `rotated/` | `…/logs` |
/// | Talos's `NODE/service-logs/etcd.log` | The path |
///
/// With `follow` or a `state_dir`, the rotated files of a matched file are read too, whatever `include` and `exclude`
/// say. Files are recognised by their content, so nothing is read twice after rotation by the kubelet, by logrotate
/// (`create` or `copytruncate`) or by etcd. A renamed or deleted file is held open until it has been read. Lines that
/// were seen but vanish unread give a `gap` record and exit status 1. Logs in archives have positions too, so a newer
/// bundle under the same name gives only what is new. A file that is rotated to another kind of name, and still
/// matches the glob, is read again.
///
/// Lines written between `copytruncate`'s copy and its truncation are lost. At most half of the process's file
/// descriptors hold logs open; further files are opened for each read, so a deletion can lose their lines.
///
/// With `follow`, files are polled four times a second and globs twice. A line without its newline waits for it, or
/// for a newer file to have lines.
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
    /// Where a first run starts in the files that exist. With `end` they are still parsed, to learn the member's
    /// identity. Files that appear later are read whole.
    #[serde(default)]
    read_from: ReadFrom,
    /// For each stream, the most unread bytes of deleted files to keep on disk by holding them open. Past it the
    /// oldest are closed, and a `gap` record reports the loss.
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

/// What is new since the previous poll.
struct Change {
    discovered: Discovered,
    streams: usize,
    lasting_problems: Vec<String>,
}

/// Polls until the sender of `ended` is dropped. It stays on one thread and wakes others only for a change, as
/// waking threads is most of the CPU cost of an idle sidecar.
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
