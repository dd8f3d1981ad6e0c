//! The lines around each match, as grep's `-C` gives them.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::record::{Batch, Record, RecordType};

/// Limit: Lines of context on each side of a match, for `--context` or a `filter`. A larger number is refused.
pub const MAX_LINES: usize = 1000;
/// Limit: Bytes of lines that `--context` or a `filter` holds for all streams, in case a match follows. Further
/// streams hold none, so their matches can lack earlier lines.
const MAX_HELD_BYTES: usize = 64 << 20;
const MAX_STREAMS: usize = 65_536;

#[derive(Default)]
struct Stream {
    /// Its latest lines that were not passed on. `earlier` has those from previous batches, and `current` the indices
    /// of those in this batch.
    earlier: Batch,
    current: VecDeque<usize>,
    /// How many more lines follow the last match.
    after: usize,
}

pub struct Context {
    lines: usize,
    /// By cluster and stream.
    streams: HashMap<(Option<String>, String), Stream>,
}

impl Context {
    pub fn new(lines: usize) -> Self {
        Self { lines, streams: HashMap::default() }
    }

    /// A match has its earlier lines just before it, so the output does not depend on where batches end.
    pub fn select(&mut self, batch: &Batch, mut matches: impl FnMut(Record<'_>) -> bool) -> Batch {
        if self.streams.len() >= MAX_STREAMS {
            self.streams.clear();
        }
        let (mut out, mut streams) = (Batch::default(), Vec::new());
        let key_of = |origin: &std::sync::Arc<crate::record::Origin>| {
            let key = (origin.cluster_name.clone(), origin.log_stream.clone());
            streams.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
                let stream = self.streams.remove(&key).unwrap_or_default();
                streams.push((key, stream));
                streams.len() - 1
            })
        };
        let stream_of = Vec::from_iter(batch.origins().iter().map(key_of));
        for (index, record) in batch.iter().enumerate() {
            let (stream, is_line) = (
                &mut streams[stream_of[record.origin_index()]].1,
                record.fields.record_type == RecordType::Log,
            );
            match (matches(record), is_line) {
                (true, true) => {
                    stream.release(batch, self.lines, &mut out);
                    stream.after = self.lines;
                }
                (true, false) => {}
                (false, true) if stream.after > 0 => stream.after -= 1,
                (false, true) => {
                    stream.current.drain(..stream.current.len().saturating_sub(self.lines - 1));
                    stream.current.push_back(index);
                    continue;
                }
                (false, false) => continue,
            }
            out.copy_from(batch, index..index + 1);
        }
        let mut held_bytes: usize = self.streams.values().map(|stream| stream.earlier.text_bytes()).sum();
        for (key, mut stream) in streams {
            let mut earlier = Batch::default();
            stream.release(batch, if held_bytes < MAX_HELD_BYTES { self.lines } else { 0 }, &mut earlier);
            held_bytes += earlier.text_bytes();
            self.streams.insert(key, Stream { earlier, ..stream });
        }
        out
    }
}

impl Stream {
    /// Moves its last `count` lines to `out`, and forgets the others.
    fn release(&mut self, batch: &Batch, count: usize, out: &mut Batch) {
        let (earlier, skipped) =
            (std::mem::take(&mut self.earlier), self.current.len().saturating_sub(count));
        let from_earlier = count.saturating_sub(self.current.len()).min(earlier.len());
        out.copy_from(&earlier, earlier.len() - from_earlier..earlier.len());
        self.current.drain(..).skip(skipped).for_each(|index| out.copy_from(batch, index..index + 1));
    }
}
