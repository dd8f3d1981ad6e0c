//! The options that every sink has.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Sink, SinkContext};
use crate::options::{ByteSize, Fault};
use crate::record::{Record, RecordType};

const MIN_BUFFER_BYTES: u64 = 64 << 10;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommonSinkOptions {
    /// Holds records while the destination is slow or down. Default, in a live pipeline and for all sinks but
    /// `stdout` and `alertmanager`: on disk with `state_dir`, else in memory.
    buffer: Option<BufferOptions>,
    /// The file for records that are refused for good. Default: `dead-letters/<sink>.ndjson` in `state_dir`.
    pub dead_letter_path: Option<PathBuf>,
    /// The most that this file may hold. Default: `256MiB`.
    pub(super) dead_letter_max_size: Option<ByteSize>,
    /// Whether to send `sample` records too, as an etcdship further on needs them. Default: `false`.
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
    /// Default: `256MiB` on disk, `16MiB` in memory.
    max_size: Option<ByteSize>,
    /// `block` or `drop_newest`. Default: `block`.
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
    /// A hash of the options that say where records go. A renamed sink is known by it.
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
