use std::sync::Arc;

use bytes::Bytes;

/// Past this, a record is cut and marked. etcd's longest lines are a few kilobytes.
pub const MAX_RECORD_BYTES: usize = 1 << 20;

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
    /// Lines, or a JSON array.
    pub body: Bytes,
    pub postmark: Arc<Postmark>,
    /// Tells it from an equal message, and is the same if it is read again. 0 if there is nothing like that.
    pub position: u64,
}

/// What the way that a message came by says of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Postmark {
    /// These two overrule the envelopes.
    pub stream: Option<String>,
    pub cluster_name: Option<String>,
    /// These two are for lines whose envelopes name none.
    pub usual_stream: String,
    pub usual_cluster_name: Option<String>,
}

impl Postmark {
    /// Messages with the same key are decoded in order. Nothing else is sure to come with each message of a stream.
    pub fn routing_key(&self) -> &str {
        const MAX_BYTES: usize = 512;
        let name = self.cluster_name.as_deref().or(self.stream.as_deref()).unwrap_or_default();
        &name[..name.floor_char_boundary(MAX_BYTES)]
    }
}
