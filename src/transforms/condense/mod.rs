//! The `condense` transform: one record for a request's lines, and one for a line's repeats.
//!
//! `requests` joins the lines of a request, `repeats` counts the lines that `similarity` hashes alike, and `snapshot`
//! saves what both hold back. Time is measured by each stream's own timestamps, so the output depends neither on how
//! records were batched nor on how far one stream lags behind another.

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

/// The estimated memory of a stream, or of a line that may be repeated, as counted against `max_size`.
const ENTRY_BYTES: usize = 128;

/// Joins the lines of each request into one record, and replaces a line's repeats with a count. The sum of
/// `line_count`, taken as 1 where absent, always equals the number of lines that went in. Other records pass
/// untouched. Put it after `incidents`, which needs every line and sets `request_id`.
///
/// **Requests.** The apply, trace and stats lines become one `log` record, of which the `raw` codec writes all the
/// lines. A write that is slow on several members keeps a record for each, so count `request_primary`. A request is
/// never treated as a repeat.
///
/// | Field | Comes from |
/// |---|---|
/// | `record_id`, `timestamp`, `message`, `event_name`, `caller`, `log_line` | The first line |
/// | `level`, the sizes, `response_count` | The highest value |
/// | `duration_ms`, `started_at` | The line with the longest duration |
/// | `tags`, `etcd` | All lines. If a member of `etcd` differs, the later is named `trace-NAME` or `stats-NAME` |
/// | The `incident_` fields | The last line that has them |
/// | Any other | The first line that has it |
///
/// **Repeats.** A line is sent at once. Its repeats in the same stream become one `summary` record for each `window`,
/// until a window passes without any. The summary has the fields of the slowest repeat, or else the first.
/// `line_count` repeats lie from `first_timestamp` to `timestamp`, and `repeat_of` names the line that was sent.
/// Their order is lost, and the `raw` codec omits summaries. Lines at level `panic` or `fatal`, and lines that an
/// incident cites, are always sent.
///
/// Lines are alike if their member, level, message, peer, error, stack, incident, added tags and fields, and `etcd`
/// members are equal. These differences are ignored:
///
/// - ids of traces and retried reads, and the indices in a `read.loop_trace`
/// - client ports (32768 and up) after an IP address
/// - RFC 3339 times
/// - timings of a line with a duration, within one band: under 1 s, 1 to 4 s, 4 to 16 s, and so on
///
/// **Delay.** Waits are measured in each stream's own time, so finite input always gives the same output. A follower
/// also releases records by the wall clock. Held records come out late, so keep `window` within what the destination
/// accepts out of order: an hour for Loki, by default.
///
/// A stop releases everything. With a `state_dir`, held records survive a kill. Records sent after the last
/// checkpoint are then sent again with the same ids, unless the wall clock had cut a request or window short; then
/// the counts can be off by those lines.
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
    /// The estimated memory for all that is held back, from `1KiB` to `1GiB`. On reaching it, everything is sent on.
    /// Default: `8MiB`.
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

/// The event that advances time: a line, a tick of the wall clock, or the end of input.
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

    /// Releases what is due in all streams, sorted by time.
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

/// The estimated memory of a held line. It is the same after a restore, so that `max_size` is met at the same line.
fn weight(line: Record<'_>) -> usize {
    size_of::<Fields>() + 2 * line.raw().len()
}

#[cfg(test)]
mod tests;
