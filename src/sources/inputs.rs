//! Inputs that are read once: files, pipes, and the files inside archives.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};

use anyhow::bail;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use tokio_util::sync::CancellationToken;

use super::archive::Section;
use super::content::{self, Content, Reader};
use super::lines::{LineReader, Mark};
use super::pipe::Pipe;
use crate::pipeline::{Feed, MAX_STREAMS, Reading, SourceEvent, SourceOutput};
use crate::record::Block;
use crate::record::naming::{self, Named};
use crate::wording::counted;

const LARGEST_BLOCK: usize = 128 << 10;
const SMALLEST_BLOCK: usize = 4 << 10;
/// One read of each stream together come to about this, until the smallest size is reached.
const READS_OF_ALL_STREAMS: usize = 512 << 10;
/// Archives inside archives.
const MAX_ARCHIVE_DEPTH: usize = 3;

/// What one of several streams may use, so that all together use about what a single one would.
#[derive(Clone, Copy)]
pub struct ReadBudget {
    pub block_bytes: usize,
    /// Each read wakes a thread, which costs as much as parsing dozens of lines.
    pub blocks_per_read: usize,
    pub parallelism: usize,
}

impl ReadBudget {
    pub fn among(streams: usize) -> Self {
        static CORES: LazyLock<usize> =
            LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
        let read_bytes = (READS_OF_ALL_STREAMS / streams.max(1)).max(SMALLEST_BLOCK);
        let block_bytes = read_bytes.min(LARGEST_BLOCK);
        let parallelism = CORES.min(8).div_ceil(streams.max(1));
        Self { block_bytes, blocks_per_read: read_bytes / block_bytes, parallelism }
    }
}

pub enum Stored {
    Path(PathBuf),
    Section(Section),
    /// Something that can be read only once.
    Open(Reader),
}

impl Stored {
    /// A file is opened again when its turn comes, so that a large folder does not hold all open.
    pub fn of(file: File, path: Option<PathBuf>, stop: &CancellationToken) -> io::Result<Self> {
        Ok(match (file.metadata()?.is_file(), path) {
            (true, Some(path)) => Self::Path(path),
            _ => Self::Open(Box::new(Pipe::new(file, stop.clone()))),
        })
    }

    fn length(&self) -> u64 {
        match self {
            Self::Path(path) => path.metadata().map_or(0, |metadata| metadata.len()),
            Self::Section(section) => section.length,
            Self::Open(_) => 0,
        }
    }

    fn again(&self) -> Option<Self> {
        match self {
            Self::Path(path) => Some(Self::Path(path.clone())),
            Self::Section(section) => Some(Self::Section(section.clone())),
            Self::Open(_) => None,
        }
    }

    fn reader(self) -> io::Result<Reader> {
        Ok(match self {
            Self::Path(path) => Box::new(File::open(path)?),
            Self::Section(section) => Box::new(section),
            Self::Open(reader) => reader,
        })
    }
}

struct Listed {
    /// Absent for standard input.
    path: Option<String>,
    named: Named,
    stored: Stored,
}

/// Collects the logs that a source was pointed at, by stream.
pub struct Listing {
    streams: BTreeMap<String, Vec<Listed>>,
    reading: Arc<Reading>,
    not_logs: Vec<String>,
}

impl Listing {
    /// Announces the streams that `list` adds. It may block, as on a pipe that has no writer yet.
    pub async fn announce_from(list: impl FnOnce(&mut Self) + Send + 'static, output: &SourceOutput) {
        let mut listing =
            Self { streams: BTreeMap::new(), reading: Arc::clone(&output.reading), not_logs: Vec::new() };
        let listed = tokio::task::spawn_blocking(move || {
            list(&mut listing);
            listing
        });
        let given_up = async {
            output.stop.cancelled().await;
            tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        };
        tokio::select! {
            listed = listed => match listed {
                Ok(listing) => listing.announce(output).await,
                Err(error) => output.reading.fail(error),
            },
            () = given_up => output.reading.fail("stopped before the inputs were open"),
        }
    }

    /// With `asked_for`, it is read whatever it holds; otherwise it was merely in a folder.
    pub fn add(&mut self, path: Option<String>, stored: Stored, asked_for: bool) {
        self.add_within(path, stored, asked_for, 0);
    }

    fn add_within(&mut self, path: Option<String>, stored: Stored, asked_for: bool, depth: usize) {
        let shown = path.clone().unwrap_or_else(|| "stdin".to_owned());
        match self.look_into(&shown, stored, asked_for, depth) {
            Ok(Some(stored)) => {
                let named = naming::name(&shown);
                if self.streams.len() == MAX_STREAMS && !self.streams.contains_key(&named.key) {
                    return self.reading.fail(format_args!(
                        "cannot read {shown}: there are over {MAX_STREAMS} logs; name fewer"
                    ));
                }
                self.reading.bytes_found.fetch_add(stored.length(), Ordering::Relaxed);
                self.streams.entry(named.key.clone()).or_default().push(Listed { path, named, stored });
            }
            Ok(None) => {}
            Err(error) => self.reading.fail(error.context(format!("cannot read {shown}"))),
        }
    }

    /// Returns the input if it is a log, and adds its files if it is an archive.
    fn look_into(
        &mut self,
        shown: &str,
        stored: Stored,
        asked_for: bool,
        depth: usize,
    ) -> anyhow::Result<Option<Stored>> {
        let again = stored.again();
        let archive = match (content::open(stored.reader()?), again) {
            (Ok((Content::Tar(_), false)), Some(Stored::Section(section))) => section,
            (Ok((Content::Tar(_), false)), Some(Stored::Path(path))) => Section::whole(File::open(path)?)?,
            (Ok((Content::Tar(reader), _)), _) => Section::unpacked(reader)?,
            (Ok((Content::Binary(_), _)), _) if !asked_for => return Ok(self.pass_over(shown)),
            (Err(error), _) if !asked_for && error.kind() == ErrorKind::Unsupported => {
                return Ok(self.pass_over(shown));
            }
            (Ok((Content::Text(reader) | Content::Binary(reader), _)), again) => {
                return Ok(again.or(Some(Stored::Open(reader))));
            }
            (Err(error), _) => return Err(error.into()),
        };
        if depth == MAX_ARCHIVE_DEPTH {
            bail!("it is an archive inside {depth} others");
        }
        archive.list_tar(|path, section| {
            self.add_within(Some(format!("{shown}/{path}")), Stored::Section(section), false, depth + 1)
        })?;
        Ok(None)
    }

    fn pass_over(&mut self, shown: &str) -> Option<Stored> {
        self.not_logs.push(shown.to_owned());
        None
    }

    async fn announce(self, output: &SourceOutput) {
        if let Some(first) = self.not_logs.first() {
            tracing::warn!(
                "skipped {} that cannot be read as text, such as {first}",
                counted(self.not_logs.len() as u64, "file")
            );
        }
        let budget = ReadBudget::among(self.streams.len());
        for (key, mut files) in self.streams {
            // While the kubelet compresses a generation, both forms exist.
            files.sort_by(|a, b| (&a.named.generation, &a.path).cmp(&(&b.named.generation, &b.path)));
            files
                .dedup_by(|a, b| a.named.generation == b.named.generation && a.named.generation.is_rotated());
            let Named { stream: name, place, .. } = files[0].named.clone();
            let (reading, stop) = (Arc::clone(&self.reading), output.stop.clone());
            let reader =
                StreamReader { files: files.into(), current: None, budget, caught_up: false, reading, stop };
            output.announce(Feed::of_lines(key, name, place, budget.parallelism, reader.into_inputs())).await;
        }
    }
}

/// Reads the files of one stream, one after the other.
struct StreamReader {
    files: VecDeque<Listed>,
    current: Option<Current>,
    budget: ReadBudget,
    caught_up: bool,
    reading: Arc<Reading>,
    stop: CancellationToken,
}

struct Current {
    shown: String,
    lines: LineReader<Reader>,
    /// A pipe ends by itself soon after a stop.
    is_pipe: bool,
}

impl StreamReader {
    fn into_inputs(self) -> BoxStream<'static, SourceEvent> {
        let step = |reader: Option<Self>| async move {
            let reader = reader?;
            let reading = tokio::task::spawn_blocking(move || reader.next_few());
            Some(reading.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())))
        };
        stream::unfold(Some(self), step).flat_map(stream::iter).boxed()
    }

    /// Returns itself too, unless it has ended. A pipe's lines do not wait for more.
    fn next_few(mut self) -> (Vec<SourceEvent>, Option<Self>) {
        let mut inputs = Vec::new();
        while let Some(input) = self.next() {
            inputs.push(input);
            if inputs.len() == self.budget.blocks_per_read
                || self.current.as_ref().is_none_or(|it| it.is_pipe)
            {
                return (inputs, Some(self));
            }
        }
        (inputs, None)
    }

    fn next(&mut self) -> Option<SourceEvent> {
        loop {
            let Some(current) = &mut self.current else {
                let listed = self.files.pop_front()?;
                self.current = self.open(listed);
                continue;
            };
            if self.stop.is_cancelled() && !current.is_pipe {
                self.reading
                    .fail_unless_unwanted(format_args!("stopped before the end of {}", current.shown));
                return None;
            }
            let block = match current.lines.next_block() {
                Ok(Some(block)) => Some(block),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if !std::mem::replace(&mut self.caught_up, true) {
                        return Some(SourceEvent::Idle);
                    }
                    None
                }
                ended => self.end_file(ended.err()),
            };
            if let Some(block) = block {
                self.caught_up = false;
                return Some(SourceEvent::Lines(block, None));
            }
        }
    }

    fn end_file(&mut self, error: Option<io::Error>) -> Option<Block> {
        let mut current = self.current.take()?;
        if let Some(error) = error {
            self.reading.fail(format_args!("cannot read {} to its end: {error}", current.shown));
        }
        current.lines.take_rest()
    }

    fn open(&self, Listed { path, stored, .. }: Listed) -> Option<Current> {
        let (shown, is_pipe) =
            (path.clone().unwrap_or_else(|| "stdin".to_owned()), matches!(stored, Stored::Open(_)));
        let opened = stored.reader().and_then(|reader| match is_pipe {
            true => Ok(reader),
            false => content::open(Box::new(Counted(reader, Arc::clone(&self.reading))))
                .map(|(content, _)| content.into_reader()),
        });
        let reader =
            opened.map_err(|error| self.reading.fail(format_args!("cannot read {shown}: {error}"))).ok()?;
        Some(Current {
            shown,
            lines: LineReader::new(reader, path.map(Arc::from), self.budget.block_bytes, Mark::default()),
            is_pipe,
        })
    }
}

struct Counted(Reader, Arc<Reading>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.bytes_read.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_ahead_takes_no_more_memory_with_more_streams() {
        for streams in 1..=MAX_STREAMS {
            let ReadBudget { block_bytes, blocks_per_read, .. } = ReadBudget::among(streams);
            let most = READS_OF_ALL_STREAMS.max(streams * SMALLEST_BLOCK);
            assert!((1..=most).contains(&(streams * blocks_per_read * block_bytes)), "{streams} streams");
        }
    }
}
