//! Dead-letter files, which keep the records that could not be delivered. `etcdship replay` reads them.
//!
//! A file has mode 0600, and is synced before the batches of its records are acknowledged. Each line is one JSON
//! object with these members:
//!
//! | Member | Value |
//! |---|---|
//! | `etcdship_dead_letter` | The format's version, 1. Every later etcdship reads it; a newer format is refused |
//! | `rejected_at`, `sink` | When, and by which sink |
//! | `kind`, `reason` | Why: one of the kinds below, and a sentence |
//! | `possibly_delivered` | The response named no records, or an unanswered attempt may have stored this one |
//! | `instance` | The value of `{{ instance }}` |
//! | `loki` | For a Loki sink, the `labels` and `tenant` |
//! | `record` | The record as JSON. Always the last member |
//!
//! The kinds are:
//!
//! - `refused`, `too_large`: the destination refused this record.
//! - `too_old`, `too_new`, `too_far_behind`, `too_long`, `unexplained`, `partial_success`: a response from Loki or an
//!   OTLP receiver named the record, or may have meant it.
//! - `held_too_long`: its ordering key was held, and was using the memory that other keys needed.
//! - `sink_removed`: a reload removed its sink. Always `possibly_delivered`.
//! - `stopped`: it came from a pipe, and was neither delivered nor on disk at a stop. Always `possibly_delivered`.

use std::borrow::Cow;
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::anyhow;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{ConfiguredSink, Reason, SinkContext};
use crate::codecs::json::JsonEncoder;
use crate::record::{Batch, Record, Route, Timestamp};
use crate::wording;

pub const VERSION: u32 = 1;
/// The folder of dead-letter files, inside the state folder.
pub const FOLDER: &str = "dead-letters";
/// The part of a message that tells the user to name a destination. Without one, `etcdship replay` only prints.
pub const REPLAY_DESTINATION: &str = "a destination, such as `--loki URL` or `--pipeline FILE --sink NAME`";
const DEFAULT_MAX_BYTES: u64 = 256 << 20;

/// Returns where a sink sends a record.
pub type Router = Arc<dyn Fn(Record<'_>) -> Option<Route> + Send + Sync>;

/// One line of a dead-letter file, but for its last member, `record`.
#[derive(Serialize, Deserialize)]
pub struct Envelope<'a> {
    /// The version of this format.
    pub etcdship_dead_letter: u32,
    pub rejected_at: Timestamp,
    pub sink: Cow<'a, str>,
    pub kind: Cow<'a, str>,
    pub reason: Cow<'a, str>,
    pub possibly_delivered: bool,
    /// The value of `{{ instance }}`, which the record itself does not hold.
    pub instance: Cow<'a, str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loki: Option<Route>,
}

/// Where dead letters go when a run has no state folder.
pub fn default_folder() -> PathBuf {
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let state = variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
    state.map_or_else(|| format!("etcdship-{FOLDER}").into(), |state| state.join("etcdship").join(FOLDER))
}

/// One sink's dead-letter file.
#[derive(Clone)]
pub struct DeadLetters {
    sink: String,
    path: PathBuf,
    max_bytes: u64,
    router: Option<Router>,
}

impl DeadLetters {
    pub fn new(name: &str, sink: &ConfiguredSink, context: &SinkContext) -> Self {
        let folder = || context.state_dir.as_ref().map_or_else(default_folder, |dir| dir.join(FOLDER));
        let default_path = || folder().join(format!("{name}.ndjson"));
        Self {
            sink: name.to_owned(),
            path: sink.options.dead_letter_path.clone().unwrap_or_else(default_path),
            max_bytes: sink.options.dead_letter_max_size.map_or(DEFAULT_MAX_BYTES, |size| size.0),
            router: sink.sink.router(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Appends the line for one record of a batch to `out`.
    pub fn encode(
        &self,
        batch: &Batch,
        index: usize,
        reason: &Reason,
        possibly_delivered: bool,
        out: &mut Vec<u8>,
    ) {
        // An encoder prepares every origin of its batch, and this one record needs only its own.
        let mut alone = Batch::default();
        alone.copy_from(batch, index..index + 1);
        let record = alone.record(0);
        let envelope = Envelope {
            etcdship_dead_letter: VERSION,
            rejected_at: Timestamp::now(),
            sink: self.sink.as_str().into(),
            kind: reason.kind.into(),
            reason: (*reason.text).into(),
            possibly_delivered,
            instance: record.origin.instance.as_str().into(),
            loki: self.router.as_ref().and_then(|router| router(record)),
        };
        serde_json::to_writer(&mut *out, &envelope).expect("writing to memory cannot fail");
        // The record goes before the closing brace.
        out.pop();
        out.extend_from_slice(b",\"record\":");
        JsonEncoder::new(&alone).write(record, out);
        out.extend_from_slice(b"}\n");
    }

    /// Appends all the lines or none, and syncs them.
    pub async fn append(&self, lines: Bytes) -> anyhow::Result<()> {
        let file = self.clone();
        let appended = tokio::task::spawn_blocking(move || file.append_blocking(&lines)).await?;
        appended.map_err(|error| anyhow!("cannot keep rejected records in {}: {error}", self.path.display()))
    }

    /// The file is opened each time, so that moving it away makes room.
    fn append_blocking(&self, lines: &[u8]) -> io::Result<()> {
        let folder = self.path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut file = File::options().read(true).append(true).create(true).mode(0o600).open(&self.path)?;
        // Other sinks and other processes may have the same file.
        file.lock()?;
        let length = file.metadata()?.len();
        // An empty file takes lines of any size, which could otherwise never be kept.
        if length > 0 && length + lines.len() as u64 > self.max_bytes {
            let most = wording::bytes(self.max_bytes);
            return Err(io::Error::other(format!(
                "it would pass its limit of {most}; move it away, or raise `dead_letter_max_size`"
            )));
        }
        let mut last = *b"\n";
        match length.checked_sub(1) {
            Some(offset) => file.read_exact_at(&mut last, offset)?,
            // A new name survives a power cut only once its folder is synced, which not all allow.
            None => folder
                .ancestors()
                .take(2)
                .for_each(|folder| drop(File::open(folder).and_then(|it| it.sync_all()))),
        }
        // A killed run can leave half a line, which must not spoil the next one.
        let line_end: &[u8] = if last == *b"\n" { b"" } else { b"\n" };
        let written =
            file.write_all(line_end).and_then(|()| file.write_all(lines)).and_then(|()| file.sync_data());
        written.inspect_err(|_| drop(file.set_len(length)))
    }
}
