//! A sink's queue on disk. `docs/buffers.md` describes its files.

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
