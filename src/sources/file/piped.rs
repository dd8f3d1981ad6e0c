//! Inputs that can be read only once, and so have no position and no generations.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures_util::{StreamExt, stream};

use super::archive::Unpacker;
use super::content::{self, Content, Format, Reader};
use super::pipe::Pipe;
use super::reader::{self, ReadBudget, SharedSet, in_thread};
use super::rotated::RotatedFileSet;
use super::siblings::{Members, Sibling};
use super::streams::{self, NewStream};
use super::{Mode, unless_stopped};
use crate::pipeline::{Feed, Reading, SourceEvent, SourceOutput};
use crate::record::naming::{self, Named};
use crate::sources::lines::{LinePosition, LineReader};

enum Opened {
    Lines(u64, Reader),
    Archive(Vec<NewStream>),
}

/// Announces a pipe, or the logs of the archive in it. Standard input has no `path`. `open` may wait for a writer.
pub async fn read_pipe(
    path: Option<String>,
    open: impl FnOnce() -> io::Result<File> + Send + 'static,
    budget_among: usize,
    output: &SourceOutput,
) {
    let shown = path.clone().unwrap_or_else(|| "stdin".to_owned());
    let (name, stop, reading) = (shown.clone(), output.stop.clone(), Arc::clone(&output.reading));
    let opening = in_thread(move || -> anyhow::Result<Opened> {
        let content = content::open(Box::new(Pipe::new(open()?, stop)))?;
        if content.format != Format::Lines {
            return Ok(Opened::Archive(unpack(&name, content, &reading)));
        }
        let (offset, text) = content::skip_hole(content.reader)?;
        Ok(Opened::Lines(offset, text))
    });
    output.reading.silent_pipes.fetch_add(1, Ordering::Relaxed);
    match unless_stopped(opening, output).await {
        Some(Ok(Opened::Lines(offset, text))) => {
            let (budget, start) =
                (ReadBudget::among(budget_among), LinePosition { offset, ..LinePosition::default() });
            let lines = LineReader::new(text, path.map(Arc::from), budget.block_bytes, start);
            let Named { stream: name, place, .. } = naming::name(&shown);
            let reader = PipeReader {
                shown: shown.clone(),
                lines,
                caught_up: false,
                reading: Arc::clone(&output.reading),
            };
            let reads = stream::unfold(Some(reader), |reader| async { in_thread(|| reader?.next()).await });
            output.announce(Feed::of_lines(shown, name, place, budget.parallelism, reads.boxed())).await;
        }
        Some(Ok(Opened::Archive(streams))) => {
            let budget = ReadBudget::among(streams.len().max(budget_among));
            reader::announce(streams, Mode::Once, budget, output).await;
        }
        Some(Err(error)) => output.reading.fail(format_args!("cannot read {shown}: {error}")),
        None => {}
    }
    output.reading.silent_pipes.fetch_sub(1, Ordering::Relaxed);
}

fn unpack(path: &str, archive: Content, reading: &Arc<Reading>) -> Vec<NewStream> {
    let (mut unpacker, mut groups) = (Unpacker::new(reading), BTreeMap::<String, Vec<Sibling>>::new());
    for log in unpacker.logs_in(path, archive, None) {
        groups.entry(naming::name(&log.path).key).or_default().push(log);
    }
    unpacker.skipped.report();
    let mut groups = Vec::from_iter(groups);
    let left_out = streams::leave_out(&mut groups, 0);
    if let Some((_, logs)) = left_out.first() {
        streams::report_too_many(left_out.len(), &logs[0].path, reading);
    }
    let stream = |(key, logs): (String, Vec<Sibling>)| {
        let path = logs[0].path.clone();
        let mut set =
            RotatedFileSet::new(Members::Fixed(logs), Mode::Once, None, Arc::clone(reading), u64::MAX);
        set.scan();
        NewStream { key, path, set: SharedSet::new(set) }
    };
    groups.into_iter().map(stream).collect()
}

struct PipeReader {
    shown: String,
    lines: LineReader<Reader>,
    caught_up: bool,
    reading: Arc<Reading>,
}

impl PipeReader {
    /// The next event, and the reader unless the pipe has ended. `Pipe` ends by itself soon after a stop.
    fn next(mut self) -> Option<(SourceEvent, Option<Self>)> {
        let ended = loop {
            match self.lines.next_block() {
                Ok(Some(block)) => {
                    self.caught_up = false;
                    return Some((SourceEvent::Lines(block, None), Some(self)));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if !std::mem::replace(&mut self.caught_up, true) {
                        return Some((SourceEvent::Idle, Some(self)));
                    }
                }
                ended => break ended,
            }
        };
        if let Err(error) = ended {
            self.reading.fail(format_args!("cannot read {} to its end: {error}", self.shown));
        }
        Some((SourceEvent::Lines(self.lines.take_rest()?, None), None))
    }
}
