//! One run of journalctl.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe::Receiver;
use tokio::task::JoinHandle;

use super::entry::FIELDS;
use super::selection::Selection;
use crate::record::MAX_RECORD_BYTES;

/// Limit: Size of one journal entry in journalctl's JSON. It is replaced by a `gap` record, and the exit status is 1.
///
/// This leaves room for the longest record written as a list of numbers.
const MAX_LINE_BYTES: usize = 8 << 20;
const _: () = assert!(MAX_LINE_BYTES >= 8 * MAX_RECORD_BYTES);
/// How much of its standard error is kept.
const MAX_STDERR_BYTES: u64 = 2048;
/// What journalctl prints, whatever its exit status, if it may not open the system's journal.
const PERMISSION_ERRORS: [&str; 3] =
    ["insufficient permissions", "not seeing messages from", "Permission denied"];

pub struct Query {
    pub program: PathBuf,
    pub directory: Option<PathBuf>,
    pub selection: Selection,
    pub current_boot_only: bool,
    pub follow: bool,
}

/// Dropping it ends the process. If etcdship is killed, journalctl ends because its output has no reader.
pub struct Journalctl {
    process: Process,
    output: BufReader<Receiver>,
    line: Vec<u8>,
    stderr_task: JoinHandle<String>,
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Journalctl {
    /// Starts at the entry of `cursor` itself, not after it. If that entry comes first, nothing is missing.
    pub fn start(
        query: &Query,
        cursor: Option<&str>,
        since: Option<i64>,
        follow: bool,
    ) -> anyhow::Result<Self> {
        let mut command = Command::new(&query.program);
        command.args(["--output=json", "--all", "--no-pager", "--no-tail"]);
        command.arg(format!("--output-fields={FIELDS}"));
        command.args(cursor.map(|cursor| format!("--cursor={cursor}")));
        let since = since.filter(|_| cursor.is_none());
        command.args(since.map(|second| format!("--since=@{second}")));
        let is_one_boot = cursor.is_none() && since.is_none() && query.current_boot_only;
        command.args(is_one_boot.then_some("--boot"));
        if let Some(directory) = &query.directory {
            // Without `--merge` a follower stays in one boot, and a folder's machine can boot again meanwhile.
            command.arg("--directory").arg(directory).args((!is_one_boot).then_some("--merge"));
        }
        command.args(follow.then_some("--follow")).args(query.selection.arguments());
        command.env("LC_ALL", "C").env("SYSTEMD_COLORS", "0").env("SYSTEMD_LOG_TARGET", "console");
        // In its own process group, so that Ctrl-C does not kill it before etcdship has handled the signal.
        command.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = Process(command.spawn().with_context(|| {
            format!("cannot run `{}` (`journalctl_path` says where it is)", query.program.display())
        })?);
        let output = BufReader::with_capacity(1 << 16, pipe(process.0.stdout.take())?);
        let stderr_task = tokio::spawn(read_stderr(pipe(process.0.stderr.take())?));
        Ok(Self { process, output, line: Vec::new(), stderr_task })
    }

    /// `None` at the end. A line that the process's death has cut is dropped, as the next run prints it
    /// again. Nothing is lost if the wait is cancelled.
    pub async fn next_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        loop {
            let bytes = self.output.fill_buf().await?;
            if bytes.is_empty() {
                return Ok(None);
            }
            let end = memchr::memchr(b'\n', bytes);
            let length = end.map_or(bytes.len(), |end| end + 1);
            self.line.extend_from_slice(&bytes[..length.min(MAX_LINE_BYTES - self.line.len())]);
            self.output.consume(length);
            if end.is_some() {
                return Ok(Some(std::mem::take(&mut self.line)));
            }
        }
    }

    /// Call after the last line. Fails if journalctl has failed, and otherwise returns its standard error.
    pub async fn wait_for_exit(mut self, has_printed: bool) -> anyhow::Result<String> {
        let status = loop {
            match self.process.0.try_wait()? {
                Some(status) => break status,
                None => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        };
        let stderr = self.stderr_task.await.unwrap_or_default();
        if !has_printed && PERMISSION_ERRORS.iter().any(|words| stderr.contains(words)) {
            bail!(
                "this user may not read it; add it to the group `systemd-journal`. journalctl says: {stderr}"
            );
        }
        if !status.success() {
            bail!("journalctl has ended ({status}){}{stderr}", if stderr.is_empty() { "" } else { ": " });
        }
        if stderr.contains("No journal files were found") {
            bail!("journalctl has found no journal files");
        }
        Ok(stderr)
    }
}

fn pipe(end: Option<impl Into<OwnedFd>>) -> io::Result<Receiver> {
    Receiver::from_owned_fd(end.expect("a pipe was asked for").into())
}

/// Reads to the end, or the process would stall on a full pipe.
async fn read_stderr(mut errors: Receiver) -> String {
    let mut kept = Vec::new();
    let _ = (&mut errors).take(MAX_STDERR_BYTES).read_to_end(&mut kept).await;
    let _ = tokio::io::copy(&mut errors, &mut tokio::io::sink()).await;
    Vec::from_iter(String::from_utf8_lossy(&kept).split_whitespace()).join(" ")
}
