//! Versions and migrations of everything that is saved, and the atomic write.
//!
//! etcdship reads what any earlier release has saved. It refuses what a newer one has saved, and leaves it untouched.
//! `formats` lists each [`Format`] with its `migrations`, and `docs/contributing.md` has the table of versions.
//! `pipeline::state_folder` describes the files of the state folder.
//!
//! A state inside another, such as a position or a transform's state, is `{"format":NAME,"version":N,"state":…}`. A
//! large `state` is a string of JSON.
//!
//! # In Kafka
//!
//! The `kafka` source saves two things for each partition:
//!
//! - The commit's metadata is `{"etcdship":VERSION,"offset":N,"state":{"partition":P,"offset":O}}`, which points into
//!   the state topic.
//! - The message in the state topic is one byte of version, the offset in eight big-endian bytes, and zstd of
//!   `{"decoder":…,"transforms":{NAME:…}}`.
//!
//! # State that cannot be read
//!
//! | State | Result |
//! |---|---|
//! | From a newer release, in the checkpoint | Exit status 2 |
//! | From a newer release, in an alerts file or in Kafka | The sink or source fails, and the status is 1 |
//! | A checkpoint that fails its checksum | A warning, and everything is read again |
//! | A damaged alerts file | A warning, and incidents that are still open fire again |
//! | A missing, unknown or mistyped field | A message names it, and that one state starts empty |
//! | Such a field of the checkpoint itself | Exit status 2 |
//!
//! # Changing a format
//!
//! To add, remove or rename a saved field, write a function over the JSON in `migrations.rs`, and append it to the
//! format in `formats.rs`. That raises the version. A type such as `Origin` is part of several formats, and each
//! needs the migration.
//!
//! Loading saves the state again and compares the fields, so a change without a migration fails the tests that resume
//! from `tests/fixtures/state-v1`. When a new version is released, freeze its state beside that folder.

mod atomic;
mod format;
pub mod formats;
mod migrations;

pub use atomic::write_atomically;
pub use format::{Format, LoadError};
