//! The version of everything that is saved, its migrations, and the atomic write. See `docs/state.md`.

mod atomic;
mod format;
pub mod formats;
mod migrations;

pub use atomic::write_atomically;
pub use format::{Format, LoadError};
