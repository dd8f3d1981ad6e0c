//! What outlives a run: the state folder, and the version of everything that is saved. See `docs/state.md`.

mod atomic;
mod folder;
mod format;
pub mod formats;
mod migrations;

pub use atomic::write_atomically;
pub use folder::{control, read};
pub use format::{Format, LoadError};
