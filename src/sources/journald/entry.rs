//! One entry of the journal, from journalctl's JSON to a line that is the same whenever it is read.

use serde::{Deserialize, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

use crate::etcd::journal;
use crate::record::{Block, MAX_RECORD_BYTES, Timestamp};

/// The fields of [`Entry`] that journalctl prints only on request.
pub const FIELDS: &str = "MESSAGE,PRIORITY,SYSLOG_IDENTIFIER,CONTAINER_NAME,_COMM,_HOSTNAME,_TRANSPORT,_STREAM_ID,\
                          _LINE_BREAK,_SYSTEMD_UNIT,CONTAINER_PARTIAL_MESSAGE,CONTAINER_PARTIAL_LAST";

/// journald's notice that its rate limit has dropped messages.
pub struct Suppression {
    pub count: u64,
    pub unit: String,
}

/// Only the fields that framing reads are serialised, in a fixed order: journalctl's order differs from run to run.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub struct Entry {
    #[serde(rename = "__CURSOR", skip_serializing)]
    pub cursor: String,
    #[serde(rename = "__REALTIME_TIMESTAMP")]
    micros: String,
    #[serde(rename = "_HOSTNAME", skip_serializing_if = "Option::is_none")]
    hostname: Option<Field>,
    #[serde(rename = "_TRANSPORT", skip_serializing_if = "Option::is_none")]
    transport: Option<Field>,
    #[serde(rename = "_COMM", skip_serializing_if = "Option::is_none")]
    command: Option<Field>,
    #[serde(skip_serializing_if = "Option::is_none")]
    syslog_identifier: Option<Field>,
    #[serde(skip_serializing_if = "Option::is_none")]
    container_name: Option<Field>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<Field>,
    #[serde(rename = "_STREAM_ID", skip_serializing)]
    stream_id: Option<Field>,
    #[serde(rename = "_LINE_BREAK", skip_serializing)]
    line_break: Option<Field>,
    #[serde(rename = "_SYSTEMD_UNIT", skip_serializing)]
    unit: Option<Field>,
    #[serde(skip_serializing)]
    container_partial_message: Option<Field>,
    #[serde(skip_serializing)]
    container_partial_last: Option<Field>,
    #[serde(default)]
    message: Field,
}

/// Bytes, as journald may have split a line inside a character.
#[derive(Default, Deserialize, PartialEq)]
#[serde(from = "Option<Spelling>")]
struct Field(Vec<u8>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "a field is not text, bytes or a list of them")]
enum Spelling {
    Text(String),
    Bytes(Vec<u8>),
    /// An entry can have a field more than once.
    Several(Vec<Field>),
}

impl From<Option<Spelling>> for Field {
    fn from(spelling: Option<Spelling>) -> Self {
        Self(match spelling {
            None => Vec::new(),
            Some(Spelling::Text(text)) => text.into_bytes(),
            Some(Spelling::Bytes(bytes)) => bytes,
            Some(Spelling::Several(all)) => Vec::from_iter(all.into_iter().map(|one| one.0)).join(&b' '),
        })
    }
}

impl Serialize for Field {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&String::from_utf8_lossy(&self.0))
    }
}

impl Entry {
    pub fn time(&self) -> Option<Timestamp> {
        self.micros.parse().ok().map(Timestamp::from_micros)
    }

    pub fn is_before(&self, micros: i64) -> bool {
        self.time().is_some_and(|own| own.micros() < micros)
    }

    pub fn bytes(&self) -> usize {
        self.message.0.len()
    }

    /// The unit that wrote it.
    pub fn unit(&self) -> Option<&str> {
        str::from_utf8(&self.unit.as_ref()?.0).ok()
    }

    pub fn suppression(&self) -> Option<Suppression> {
        // Only journald can set this transport, so a service that logs the same words is not believed.
        let is_journalds = has(&self.transport, "driver")
            || self.transport.is_none() && has(&self.syslog_identifier, "systemd-journald");
        let (count, unit) =
            journal::read_suppression(is_journalds.then(|| str::from_utf8(&self.message.0))?.ok()?)?;
        Some(Suppression { count, unit: unit.to_owned() })
    }

    /// Whether more of its line follows: journald has cut it at `LineMax`, or Docker or Podman at their own limit.
    pub fn is_unfinished(&self) -> bool {
        has(&self.line_break, "line-max")
            || has(&self.container_partial_message, "true") && !has(&self.container_partial_last, "true")
    }

    /// A container's two outputs differ only in their priority.
    pub fn is_continued_by(&self, next: &Self) -> bool {
        self.stream_id == next.stream_id
            && self.container_name == next.container_name
            && (self.container_name.is_none() || self.priority == next.priority)
    }

    /// Appends the next part of a split line. The entry keeps its time, and takes the cursor of `next`.
    pub fn append(&mut self, next: Self) {
        self.message.0.extend(next.message.0);
        self.message.0.truncate(MAX_RECORD_BYTES + 1);
        self.cursor = next.cursor;
        self.line_break = next.line_break;
        self.container_partial_message = next.container_partial_message;
        self.container_partial_last = next.container_partial_last;
    }

    /// A block for each entry, as the ids of a block's later lines would depend on where it began.
    pub fn into_block(self, lines_before: u64) -> Block {
        let mut line = serde_json::to_vec(&self).expect("an entry is only strings");
        // Framing would truncate the JSON, so the bare message is passed on instead.
        if line.len() > MAX_RECORD_BYTES {
            line = self.message.0;
        }
        line.push(b'\n');
        Block {
            bytes: line.into(),
            first_line_hash: identity(&self.cursor),
            lines_before,
            ..Block::default()
        }
    }
}

fn has(field: &Option<Field>, value: &str) -> bool {
    field.as_ref().is_some_and(|field| field.0 == value.as_bytes())
}

/// A hash that identifies a cursor's entry. The sequence number is left out, because it can change when journald
/// moves the entry from `/run` to `/var`. That leaves the boot, two times and a hash of the content.
pub fn identity(cursor: &str) -> u64 {
    xxh3_64(cursor.split_once(";b=").map_or(cursor, |(_, lasting)| lasting).as_bytes())
}

/// Whether a search for `cursor` has stopped short at `found`. A moved entry is looked up by its time, which
/// it shares with all the lines that journald read together with it.
pub fn is_short_of(found: &str, cursor: &str) -> bool {
    fn sequence_and_time(cursor: &str) -> Option<(&str, &str)> {
        Some((cursor.split_once(';')?.0, cursor.split_once(";b=")?.1.split_once(";x=")?.0))
    }
    let both = sequence_and_time(found).zip(sequence_and_time(cursor));
    both.is_some_and(|(found, wanted)| found.0 != wanted.0 && found.1 == wanted.1)
}
