//! Standard output.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use futures_util::future::BoxFuture;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use schemars::JsonSchema;
use serde::Deserialize;

use super::lines;
use crate::codecs::columns::Columns;
use crate::codecs::{Codec, Encoding, Format};
use crate::delivery::{Ack, EncodedBatches};
use crate::options::{Fault, Mention, Options};
use crate::pipeline::{Sink, SinkCounters, SinkInput};
use crate::wording;

/// How long a pipe's reader must outlive what it has read.
const READER_GRACE: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// Limit: Time that the end of a run with `state_dir` waits for a stalled reader of standard output. The next run
/// prints the unread lines again.
const MAX_READER_STALL: Duration = Duration::from_secs(2);

/// Writes records to standard output, each batch at once. A closed pipe ends the sink quietly. With `state_dir`, a
/// line in a pipe is acknowledged only once the reader has taken it and is still there, so the next run repeats what
/// `head` did not show. This sink has no buffer by default, so a reader that stalls stops the pipeline.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StdoutOptions {
    /// How records are written. Default: `pretty` on a terminal, else `json`.
    #[serde(default)]
    encoding: Encoding,
}

impl Options<Box<dyn Sink>> for StdoutOptions {
    fn check(&self) -> Vec<Fault> {
        Vec::from_iter(self.encoding.check())
    }

    fn mentions(&self) -> Vec<Mention> {
        self.encoding.mentions()
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Sink>> {
        let terminal = io::stdout().is_terminal();
        let format = self.encoding.codec.unwrap_or(if terminal { Format::Pretty } else { Format::Json });
        Ok(Box::new(Stdout(Codec {
            format,
            colour: wording::wants_colour(terminal),
            terminal,
            width: wording::terminal_width(),
            ..self.encoding.codec()
        })))
    }
}

struct Stdout(Codec);

impl Sink for Stdout {
    fn run(self: Box<Self>, input: SinkInput) -> BoxFuture<'static, anyhow::Result<()>> {
        let (counters, has_checkpoints) = (input.counters(), input.context.state_dir.is_some());
        let Codec { format, ref only_fields, width, colour, .. } = self.0;
        let columns = (format == Format::Pretty && !only_fields.is_empty())
            .then(|| Columns::new(only_fields, width, colour));
        let write = move |batches| {
            // A descriptor of its own avoids the standard library's line buffer.
            let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
            if has_checkpoints && stdout.metadata()?.file_type().is_fifo() {
                print_to_pipe(&stdout, batches, columns, &counters)
            } else {
                print(&stdout, batches, columns, &counters, |_, ack| ack.confirm())
            }
        };
        Box::pin(lines::write_on_thread("standard output", input, self.0, write))
    }
}

/// `on_written` is given each batch's size in bytes and its acknowledgement.
fn print(
    stdout: &File,
    mut batches: EncodedBatches,
    mut columns: Option<Columns>,
    counters: &SinkCounters,
    mut on_written: impl FnMut(u64, Ack),
) -> anyhow::Result<()> {
    while let Some((batch, ack)) = batches.blocking_next()? {
        let bytes = columns
            .as_mut()
            .map_or(batch.bytes.clone(), |it| it.align(&String::from_utf8_lossy(&batch.bytes)).into());
        match lines::write_all(stdout, &bytes) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
            written => written?,
        }
        counters.add_bytes(bytes.len());
        counters.add_delivered(batch.items.len() as u64);
        on_written(bytes.len() as u64, ack);
    }
    Ok(())
}

/// A line in a pipe is not delivered yet. It counts as read once it has left the pipe and the reader is still
/// there a moment later, as `head` takes more than it shows and then exits.
fn print_to_pipe(
    pipe: &File,
    batches: EncodedBatches,
    columns: Option<Columns>,
    counters: &SinkCounters,
) -> anyhow::Result<()> {
    std::thread::scope(|scope| {
        // The runner bounds the batches that are not acknowledged.
        let (sender, written) = mpsc::channel();
        let confirming = scope.spawn(move || confirm_as_read(pipe, &written));
        print(pipe, batches, columns, counters, move |bytes, ack| drop(sender.send((bytes, ack))))?;
        Ok(confirming.join().map_err(|_| anyhow!("the thread that watches its reader panicked"))??)
    })
}

fn confirm_as_read(pipe: &File, written: &Receiver<(u64, Ack)>) -> io::Result<()> {
    let (mut unread, mut last_progress) = (VecDeque::new(), (0, Instant::now()));
    loop {
        if unread.is_empty() {
            let Ok(first) = written.recv() else { return Ok(()) };
            unread.push_back(first);
        }
        let has_ended = loop {
            match written.try_recv() {
                Ok(batch) => unread.push_back(batch),
                Err(error) => break error == TryRecvError::Disconnected,
            }
        };
        let in_pipe = rustix::io::ioctl_fionread(pipe)?;
        // Without events to wait for, this ends early only if the reader has gone.
        if retry_on_intr(|| poll(&mut [PollFd::new(pipe, PollFlags::empty())], Some(&READER_GRACE)))? > 0 {
            return Ok(());
        }
        let mut taken = unread.iter().map(|(bytes, _)| bytes).sum::<u64>().saturating_sub(in_pipe);
        while let Some((bytes, ack)) = unread.pop_front_if(|(bytes, _)| *bytes <= taken) {
            taken -= bytes;
            ack.confirm();
        }
        if !has_ended || last_progress.0 != in_pipe {
            last_progress = (in_pipe, Instant::now());
        } else if !unread.is_empty() && last_progress.1.elapsed() >= MAX_READER_STALL {
            tracing::warn!(
                "the last lines have not been read from standard output, so the next run prints them again"
            );
            return Ok(());
        }
    }
}
