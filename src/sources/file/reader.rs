//! Turns the files of one stream into a feed, whether they are read once, resumed or followed.

use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use futures_util::StreamExt;
use futures_util::stream;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::Mode;
use super::rotated::RotatedFileSet;
use super::streams::NewStream;
use crate::pipeline::{Feed, Reading, SourceEvent, SourceOutput};
use crate::record::naming::{self, Named};

const MAX_BLOCK_BYTES: usize = 128 << 10;
const MIN_BLOCK_BYTES: usize = 4 << 10;
/// The bytes of one read, summed over all streams. It is exceeded only when each is down to `MIN_BLOCK_BYTES`.
const READS_OF_ALL_STREAMS: usize = 512 << 10;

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
        let read_bytes = (READS_OF_ALL_STREAMS / streams.max(1)).max(MIN_BLOCK_BYTES);
        let block_bytes = read_bytes.min(MAX_BLOCK_BYTES);
        let parallelism = CORES.min(8).div_ceil(streams.max(1));
        Self { block_bytes, blocks_per_read: read_bytes / block_bytes, parallelism }
    }
}

/// A stream's files, shared by its reader and the poll. The poll continues under back-pressure, so that no rotation
/// is missed.
pub struct SharedSet {
    set: Mutex<RotatedFileSet>,
    pub scanned: Notify,
    pub forgotten: CancellationToken,
}

impl SharedSet {
    pub fn new(set: RotatedFileSet) -> Arc<Self> {
        Arc::new(Self { set: Mutex::new(set), scanned: Notify::new(), forgotten: CancellationToken::new() })
    }

    pub fn lock(&self) -> MutexGuard<'_, RotatedFileSet> {
        self.set.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Announces streams that were found together. None is read until all are known, so that their backlogs can be
/// merged by time, and so that a sink which one of them has filled does not hold back the others.
pub async fn announce(streams: Vec<NewStream>, mode: Mode, budget: ReadBudget, output: &SourceOutput) {
    let all_announced = CancellationToken::new();
    let _on_return = all_announced.clone().drop_guard();
    for NewStream { key, path, set } in streams {
        let (stop, reading) = (output.stop.clone(), Arc::clone(&output.reading));
        let reader = StreamReader { set, mode, budget, caught_up: false, stop, reading };
        let reads = stream::unfold(Some(reader), |reader| async { reader?.next_few().await });
        let start = stream::once(all_announced.clone().cancelled_owned()).map(|()| Vec::new());
        let inputs = start.chain(reads).flat_map(stream::iter).boxed();
        let Named { stream: name, place, .. } = naming::name(&path);
        output.announce(Feed::of_lines(key, name, place, budget.parallelism, inputs)).await;
    }
}

/// Runs blocking work on another thread, and propagates its panic.
pub async fn in_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

struct StreamReader {
    set: Arc<SharedSet>,
    mode: Mode,
    budget: ReadBudget,
    caught_up: bool,
    stop: CancellationToken,
    reading: Arc<Reading>,
}

impl StreamReader {
    async fn next_few(mut self) -> Option<(Vec<SourceEvent>, Option<Self>)> {
        let is_live = self.mode == Mode::Follow;
        loop {
            if self.stop.is_cancelled() {
                self.report_stop();
                return None;
            }
            let (set, budget, reading) = (Arc::clone(&self.set), self.budget, Arc::clone(&self.reading));
            let read = in_thread(move || read(&mut set.lock(), budget, is_live, &reading));
            // A read waits for a poll, which may be unpacking a large file. The next run reads the same again.
            let (inputs, is_searching) = tokio::select! {
                biased;
                read = read => read,
                () = self.stop.cancelled(), if is_live => return None,
            };
            if !inputs.is_empty() {
                self.caught_up = false;
                return Some((inputs, Some(self)));
            }
            if !is_live {
                return self.set.lock().is_empty().then(|| (vec![SourceEvent::End], None));
            }
            if !is_searching && !std::mem::replace(&mut self.caught_up, true) {
                return Some((vec![SourceEvent::Idle], Some(self)));
            }
            tokio::select! {
                () = self.set.scanned.notified() => {}
                () = self.stop.cancelled() => {}
                () = self.set.forgotten.cancelled() => return Some((vec![SourceEvent::End], None)),
            }
        }
    }

    fn report_stop(&self) {
        let sequel = match self.mode {
            Mode::Once => "",
            Mode::Resume => "; the next run goes on from there",
            Mode::Follow => return,
        };
        if let Some(path) = self.set.lock().unfinished_file() {
            self.reading.fail_unless_unwanted(format_args!("stopped before the end of {path}{sequel}"));
        }
    }
}

/// Also returns whether a file is still being looked for. A run that does not follow has no poll, so it scans here.
fn read(
    set: &mut RotatedFileSet,
    budget: ReadBudget,
    is_live: bool,
    reading: &Reading,
) -> (Vec<SourceEvent>, bool) {
    let inputs = loop {
        let inputs = set.read(budget.blocks_per_read, budget.block_bytes);
        if !inputs.is_empty() || is_live || !set.is_searching() {
            break inputs;
        }
        set.scan();
    };
    reading.bytes_read.fetch_add(set.take_bytes_read(), Ordering::Relaxed);
    (inputs, set.is_searching())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::MAX_STREAMS;

    #[test]
    fn reading_ahead_takes_no_more_memory_with_more_streams() {
        for streams in 1..=MAX_STREAMS {
            let ReadBudget { block_bytes, blocks_per_read, .. } = ReadBudget::among(streams);
            let most = READS_OF_ALL_STREAMS.max(streams * MIN_BLOCK_BYTES);
            assert!((1..=most).contains(&(streams * blocks_per_read * block_bytes)), "{streams} streams");
        }
    }
}
