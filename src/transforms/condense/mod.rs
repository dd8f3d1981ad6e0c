//! The `condense` transform: one record for a request's lines, and one for a line's repeats.
//!
//! Each stream is its own clock, so what comes out depends neither on how records were batched nor on
//! how far one stream lags behind another.

mod repeats;
mod requests;
mod similarity;
mod snapshot;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::Deserialize;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::options::{ByteSize, Fault, Options, Period};
use crate::pipeline::{Flush, Keys, State, Transform};
use crate::record::{Batch, Fields, Origin, Record, RecordType, Timestamp};
use repeats::Repeats;
use requests::Requests;

/// What a stream, or a line that may be repeated, counts for against `max_size`.
const ENTRY_BYTES: usize = 128;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct CondenseOptions {
    /// Whether the lines of a request become one record. Needs `incidents` upstream. Default: `true`.
    requests: bool,
    /// How long a request's first line waits for the others. Default: `2s`.
    request_wait: Period,
    /// Whether the repeats of a line become one `summary` record. Default: `true`.
    repeats: bool,
    /// For how long repeats are counted before their summary is sent. Default: `1m`.
    window: Period,
    /// The most that is held back, over all streams. On reaching it, all is sent on. Default: `8MiB`.
    max_size: ByteSize,
}

impl Default for CondenseOptions {
    fn default() -> Self {
        Self {
            requests: true,
            request_wait: Period(Duration::from_secs(2)),
            repeats: true,
            window: Period(Duration::from_secs(60)),
            max_size: ByteSize(8 << 20),
        }
    }
}

impl Options<Box<dyn Transform>> for CondenseOptions {
    fn check(&self) -> Vec<Fault> {
        let faults = [
            (
                self.request_wait.0.is_zero(),
                "request_wait",
                "must be more than zero; or set `requests: false`",
            ),
            (self.window.0.is_zero(), "window", "must be more than zero; or set `repeats: false`"),
            (!(1 << 10..=1 << 30).contains(&self.max_size.0), "max_size", "must be from 1KiB to 1GiB"),
        ];
        faults
            .into_iter()
            .filter(|(applies, ..)| *applies)
            .map(|(_, key, why)| Fault::new(&[key], why))
            .collect()
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Transform>> {
        Ok(Box::new(Condense { options: *self, streams: BTreeMap::new(), held_bytes: 0 }))
    }
}

struct Condense {
    options: CondenseOptions,
    /// By a hash of their names.
    streams: BTreeMap<u64, Stream>,
    held_bytes: usize,
}

#[derive(Default)]
struct Stream {
    requests: Requests,
    repeats: Repeats,
}

/// A moment on both clocks: the stream's, and this machine's.
#[derive(Clone, Copy)]
struct Moment {
    logged: Timestamp,
    seen: Instant,
}

/// What has shown that time passes.
#[derive(Clone, Copy)]
enum Now {
    Line(Moment),
    Timer(Instant),
    End,
}

impl Now {
    fn since(self, then: Moment) -> Duration {
        match self {
            // A clock that was set back must not keep records waiting until it has caught up.
            Self::Line(now) => now.logged.since(then.logged).max(then.logged.since(now.logged)),
            Self::Timer(now) => now - then.seen,
            Self::End => Duration::MAX,
        }
    }
}

impl Stream {
    fn bytes(&self) -> usize {
        ENTRY_BYTES + self.requests.bytes() + self.repeats.bytes()
    }

    /// Sends on whatever has been held for as long as it may be.
    fn release(&mut self, options: &CondenseOptions, now: Now, out: &mut Batch) {
        self.requests.release(now, options.request_wait.0, out);
        self.repeats.release(now, options.window.0, out);
    }
}

impl Condense {
    fn read(&mut self, input: &Batch, index: usize, stream: u64, seen: Instant, out: &mut Batch) {
        let (record, options) = (input.record(index), &self.options);
        let stream = self.streams.entry(stream).or_insert_with(|| {
            self.held_bytes += ENTRY_BYTES;
            Stream::default()
        });
        let (now, before) = (Moment { logged: record.timestamp(), seen }, stream.bytes());
        stream.release(options, Now::Line(now), out);
        let is_taken = match record.fields.request.line {
            Some(_) => options.requests && stream.requests.take(input, index, now, out),
            None => options.repeats && stream.repeats.take(input, index, now),
        };
        if !is_taken {
            out.copy_from(input, index..index + 1);
        }
        self.held_bytes = self.held_bytes + stream.bytes() - before;
    }

    /// In order of time, as far as the streams agree on it.
    fn release(&mut self, now: Now) -> Batch {
        let (mut released, mut sorted) = (Batch::default(), Batch::default());
        self.streams.retain(|_, stream| {
            stream.release(&self.options, now, &mut released);
            stream.bytes() > ENTRY_BYTES
        });
        self.held_bytes = self.streams.values().map(Stream::bytes).sum();
        let mut order: Vec<usize> = (0..released.len()).collect();
        order.sort_by_key(|&index| released.record(index).timestamp());
        order.into_iter().for_each(|index| sorted.copy_from(&released, index..index + 1));
        sorted
    }
}

impl Transform for Condense {
    fn apply(&mut self, batch: &mut Batch) {
        let input = std::mem::replace(batch, Batch::with_capacity(batch.len(), batch.text_bytes() * 2));
        let streams: Vec<u64> = input.origins().iter().map(|origin| stream_of(origin)).collect();
        let seen = Instant::now();
        for (index, record) in input.iter().enumerate() {
            if record.fields.record_type != RecordType::Log || record.fields.condensed.is_some() {
                batch.copy_from(&input, index..index + 1);
                continue;
            }
            self.read(&input, index, streams[record.origin_index()], seen, batch);
            if self.held_bytes as u64 > self.options.max_size.0 {
                let all = self.release(Now::End);
                batch.copy_from(&all, 0..all.len());
            }
        }
    }

    fn flush(&mut self, why: Flush<'_>) -> Batch {
        self.release(if matches!(why, Flush::Tick(_)) { Now::Timer(Instant::now()) } else { Now::End })
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(self)
    }
}

impl State for Condense {
    fn save(&self, keys: Keys<'_>) -> Option<serde_json::Value> {
        let Keys::All = keys else { return None };
        Some(snapshot::save(&self.streams))
    }

    fn load(&mut self, snapshot: &serde_json::Value) -> anyhow::Result<()> {
        self.streams = snapshot::load(snapshot)?;
        self.held_bytes = self.streams.values().map(Stream::bytes).sum();
        Ok(())
    }
}

fn stream_of(origin: &Origin) -> u64 {
    let cluster = xxh3_64(origin.cluster_name.as_deref().unwrap_or_default().as_bytes());
    xxh3_64_with_seed(origin.log_stream.as_bytes(), cluster)
}

/// About what a held line takes. It is the same after a restore, so that `max_size` is met at the same line.
fn weight(line: Record<'_>) -> usize {
    size_of::<Fields>() + 2 * line.raw().len()
}

#[cfg(test)]
mod tests;
