//! A sink's disk buffer: a queue of batches in segment files.
//!
//! `worker.rs` runs the blocking calls of `queue.rs` on another thread. The queue appends frames (`frame.rs`) to
//! segments (`files.rs`), and `reader.rs` reads them back and detects damage. `folder.rs` matches queues to sinks.
//!
//! # Stored format
//!
//! Paths are inside the state folder, and files have mode 0600. Every later etcdship opens format 1. A newer format
//! is refused and left alone. `<check>` is the XXH3-64, in hex, of the text before its space.
//!
//! - `buffer/<sink>/<n>.segment` has the line `etcdship-buffer 1 <check>`, and then frames. Records are numbered
//!   through the buffer's life, and `n` is the number of the segment's first. A segment is deleted when all its
//!   records are acknowledged.
//! - `buffer/<sink>/cursor` has the line `etcdship-cursor 1 <acknowledged> <written> <unreported drops> <check>`. If
//!   it is damaged, everything in the segments is sent again.
//! - `buffered-<sink>.json` exists while the buffer holds records, so that the loss of its folder is noticed.
//!
//! A frame holds one batch. Its integers are little-endian.
//!
//! | Bytes | Content |
//! |---|---|
//! | 4 | The marker `ff 65 73 fe` |
//! | 8 | The XXH3-64 of all that follows |
//! | 8 | The number of the first record |
//! | 4 | The count of records |
//! | 4 | The length of the body |
//! | The rest | The body: lines of JSON, compressed with zstd |
//!
//! The body's first line lists the batch's origins. Each record then has two lines:
//! `[origin, kind of request line, raw text]`, and the record itself.

mod files;
mod folder;
mod frame;
mod queue;
mod reader;
mod worker;

pub use files::{CURSOR_FILE, Contents};
pub use folder::{Folder, assign_to_sinks, left_behind, list};
pub use reader::{Damage, Taken, read_unsent};
pub use worker::{DiskWorker, Job, JobResult};
