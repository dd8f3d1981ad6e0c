use std::sync::Arc;

use bytes::Bytes;

use super::Timestamp;

/// Limit: Bytes in a record, where a control character counts as six, as in JSON. The rest is skipped, and
/// `parse_problem` is `too_long`.
///
/// etcd's longest lines are a few kilobytes.
pub const MAX_RECORD_BYTES: usize = 1 << 20;

/// Limit: Bytes in a name that a sender gives, such as a stream's or a cluster's. The name is cut. A relayed record
/// keeps its names whole, except its cluster's, but incident events have the cut ones.
pub const MAX_NAME_BYTES: usize = 512;

/// Whole lines of one file, before parsing. The last lacks its newline only at the file's end, or
/// where it is longer than [`MAX_RECORD_BYTES`] and the rest was skipped.
#[derive(Clone, Debug, Default)]
pub struct Block {
    pub bytes: Bytes,
    pub file: Option<Arc<str>>,
    pub first_line_hash: u64,
    /// Where `bytes` start in the uncompressed file.
    pub offset: u64,
    /// How many lines of the file come before them.
    pub lines_before: u64,
}

/// What a sender has pushed: lines, envelopes around lines, or records, of any number of streams.
#[derive(Clone, Debug)]
pub struct Message {
    pub body: Body,
    pub metadata: Arc<MessageMetadata>,
    /// Distinguishes it from an identical message, and is the same if it is read again. 0 if the source has no
    /// positions.
    pub position: u64,
}

#[derive(Clone, Debug)]
pub enum Body {
    /// Lines, JSON or CSV, as a file could hold them.
    Text(Bytes),
    /// What a protocol has taken apart already.
    Entries(Vec<Entry>),
}

impl Body {
    /// The bytes of its text, or of its entries' lines.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Entries(entries) => entries.iter().map(|entry| entry.line.len()).sum(),
        }
    }
}

/// Names and values, as plain text.
pub type Labels = Arc<[(String, String)]>;

/// One line as a log store holds it.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    /// Whose line it is, under the store's names, such as `pod` or `k8s.pod.name`. Entries in a row share them.
    pub labels: Labels,
    pub time: Option<Timestamp>,
    /// Anything that a line of a file can be, an envelope or a record included.
    pub line: Bytes,
}

/// What the transport, such as a request's path or a Kafka header, says about a message.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MessageMetadata {
    /// This and `cluster_name` override the envelopes.
    pub stream: Option<String>,
    pub cluster_name: Option<String>,
    /// This and `default_cluster_name` are for lines whose envelopes name none.
    pub default_stream: String,
    pub default_cluster_name: Option<String>,
    /// Whether several members may be writing to `default_stream`.
    pub is_default_shared: bool,
}

impl MessageMetadata {
    /// Messages with the same key are decoded in order. Nothing else is sure to come with each message of a stream.
    pub fn routing_key(&self) -> &str {
        let name = self.cluster_name.as_deref().or(self.stream.as_deref()).unwrap_or_default();
        &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
    }
}
