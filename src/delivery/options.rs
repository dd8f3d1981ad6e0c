//! The options that every sink has.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Sink, SinkContext};
use crate::options::{ByteSize, Fault};
use crate::record::{Record, RecordType};

/// Limit: Smallest `buffer.max_size` of a sink. A smaller one is a configuration error.
const MIN_BUFFER_BYTES: u64 = 64 << 10;

/// Every sink takes these options. A sink acknowledges a batch once each record is delivered, or rejected and kept as
/// a dead letter.
///
/// **Ordering.** A network sink gives each record an ordering key, such as its Loki stream or Kafka topic. Different
/// keys are sent concurrently, and a failing key holds only its own records until the sink's memory is full. Then all
/// keys wait in the buffer. The exception is a key that the destination refuses as such, like a missing topic: while
/// other keys are being delivered, its oldest records become dead letters instead.
///
/// **Failures.** Retries use exponential backoff with jitter, and obey `Retry-After`.
///
/// | Failure | Examples | The request is |
/// |---|---|---|
/// | Transient | No connection, time-out, 408, 5xx | Retried. It may arrive twice: deduplicate on `record_id` |
/// | Wrong setup | 401, 403, 404, 415, a redirect, a bad certificate | Held, and retried until the setup is fixed |
/// | Rate limit | 429 | Retried, and halved from the third failure on |
/// | Too large | 413 | Halved until one record is left. Later requests start smaller |
/// | Refused | 400, 409, 422 | Halved until a record is refused alone |
///
/// **A refused record or a refused sender.** A plain 400 does not say whether the record or the setup is at fault. So
/// when a record is refused alone, later records of its key are tried one by one, and one of them may arrive out of
/// order. If one is stored and the first is refused again, the first is rejected. If none is stored, a live run sends
/// a request without records; if that gets the same answer, all are held as for a wrong setup. Otherwise a few
/// records are rejected, and a larger number are held.
///
/// **Long records.** For Loki and Kafka, a record over the destination's limit is cut to fit, with a warning. It
/// keeps its `record_id` and the start of each text. A cut text ends in `… [N bytes cut to fit the destination]`, and
/// `parse_problem` is `too_long`.
///
/// **Templates.** `{{ field }}` stands for a field of the record, such as `{{ labels.env }}`. `{{ instance }}` is the
/// configured member, else the pod or node, else the stream's name. An unknown field is an error at start-up.
///
/// In a topic, index, path, URI, tenant or header, a value starts at its first ASCII letter or digit, and all other
/// characters but `.` and `-` become `_`. So `../../x` becomes `x`. A tenant or header that this changes also ends in
/// a hash. A missing field becomes `none`. Options such as `max_topics` cap the number of names, counted anew in each
/// run. Beyond the cap, each field and date becomes `overflow`, with one warning. No record is dropped.
///
/// **Probes.** `etcdship validate --connect` contacts each destination with the sink's TLS settings and credentials,
/// and stores nothing. Unless a sink says otherwise, it posts a request without records, which cannot reveal limits
/// on records.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommonSinkOptions {
    /// Holds records while the destination is slow or down. Default, in a live pipeline and for all sinks but
    /// `stdout` and `alertmanager`: on disk with `state_dir`, else in memory.
    buffer: Option<BufferOptions>,
    /// The file for records that are refused for good. Default: `dead-letters/<sink>.ndjson` in `state_dir`, else in
    /// `$XDG_STATE_HOME/etcdship` or `~/.local/state/etcdship`.
    pub dead_letter_path: Option<PathBuf>,
    /// The largest size of that file. When it is full or cannot be written, a finite run fails, and a live one holds
    /// its records until the file is moved away or can be written. Default: `256MiB`.
    pub(super) dead_letter_max_size: Option<ByteSize>,
    /// Whether to send `sample` records too, which a downstream etcdship needs. Default: `false`.
    #[serde(default)]
    include_samples: bool,
}

impl CommonSinkOptions {
    pub const KEYS: [&str; 4] = ["buffer", "dead_letter_path", "dead_letter_max_size", "include_samples"];

    pub fn buffers_on_disk(&self) -> bool {
        self.buffer.is_some_and(|buffer| buffer.medium == Medium::Disk)
    }

    pub fn check(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        if self.buffer.is_some_and(|buffer| buffer.max_bytes() < MIN_BUFFER_BYTES) {
            faults.push(Fault::new(&["buffer", "max_size"], "this must be at least 64KiB"));
        }
        if self.dead_letter_path.as_ref().is_some_and(|path| path.file_name().is_none()) {
            faults.push(Fault::new(&["dead_letter_path"], "this must name a file"));
        }
        faults
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BufferOptions {
    /// `disk`, which needs `state_dir`; or `memory`.
    #[serde(rename = "type")]
    pub medium: Medium,
    /// The buffer's capacity. Records on disk are compressed. An empty buffer takes one batch of any size. Default:
    /// `256MiB` on disk, `16MiB` in memory.
    max_size: Option<ByteSize>,
    /// `block` stops the reading. `drop_newest`, or `drop`, drops whole batches with a warning, and sends a `gap`
    /// record with `lost_records` once there is room. Default: `block`.
    #[serde(default)]
    pub when_full: WhenFull,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Medium {
    Disk,
    Memory,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WhenFull {
    #[default]
    Block,
    #[serde(alias = "drop")]
    DropNewest,
}

impl BufferOptions {
    pub fn default_on(medium: Medium, when_full: WhenFull) -> Self {
        Self { medium, max_size: None, when_full }
    }

    pub fn max_bytes(&self) -> u64 {
        match (self.max_size, self.medium) {
            (Some(size), _) => size.0,
            (None, Medium::Disk) => 256 << 20,
            (None, Medium::Memory) => 16 << 20,
        }
    }
}

/// A sink, with all that its runner needs to know of it.
pub struct ConfiguredSink {
    pub sink: Box<dyn Sink>,
    pub options: CommonSinkOptions,
    /// A hash of the options that say where records go. It lets a renamed sink find its disk buffer.
    pub destination_id: Option<u64>,
}

impl From<Box<dyn Sink>> for ConfiguredSink {
    fn from(sink: Box<dyn Sink>) -> Self {
        Self { sink, options: CommonSinkOptions::default(), destination_id: None }
    }
}

/// The kinds of record that only some sinks are given.
#[derive(Clone, Copy, Default)]
pub struct OptionalRecords {
    pub reminders: bool,
    pub samples: bool,
    pub only_logs: bool,
}

impl OptionalRecords {
    pub fn admit(self, record: Record<'_>) -> bool {
        (self.reminders || !record.fields.is_reminder)
            && (self.samples || record.fields.record_type != RecordType::Sample)
            && (!self.only_logs || record.fields.record_type == RecordType::Log)
    }
}

impl ConfiguredSink {
    pub fn extras(&self) -> OptionalRecords {
        OptionalRecords {
            reminders: self.sink.takes_reminders(),
            samples: self.options.include_samples || self.sink.takes_samples(),
            only_logs: self.sink.takes_only_logs(),
        }
    }

    /// The buffer that was configured, or else the default one.
    pub(super) fn buffer(&self, context: &SinkContext) -> Option<BufferOptions> {
        let medium = if context.state_dir.is_some() { Medium::Disk } else { Medium::Memory };
        let needs_one = self.sink.waits_out_outages() && (!context.finite || context.reads_pipe);
        self.options.buffer.or(needs_one.then(|| BufferOptions::default_on(medium, WhenFull::Block)))
    }
}
