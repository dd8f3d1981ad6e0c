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
