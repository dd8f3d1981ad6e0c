//! Everything about etcd's log: its formats, what a line means, and which member wrote it.
//!
//! [`crate::decode`] removes a line's wrappers, and then calls these in order:
//!
//! 1. `mask` hides credentials in the line's text, so every field is made from the masked line.
//! 2. `formats` reads the line into an `Entry`, with the help of `json` and `time`.
//! 3. `enrich` fills the record's typed fields from the entry. It looks up the event, its tags and the type of any
//!    error in `catalogue`, whose knowledge is in `.tsv` files.
//! 4. `identity` learns the member's ids, name, version, peers and leader from its records.
//!
//! `scrape` turns a scrape of a member's metrics into a `sample` record, and `journal` reads journald's notices of
//! dropped lines. Only `identity` keeps state between lines, so the rest can run on any thread. There is no I/O and no
//! async here.

mod author;
pub mod catalogue;
pub mod duration;
pub mod enrich;
pub mod formats;
mod identity;
pub mod journal;
pub mod json;
pub mod mask;
mod parser;
pub mod scrape;
pub mod time;

pub use author::Author;
pub use enrich::{K8S_VERBS, request_ops};
pub use identity::{Identity, MAX_PEERS};
pub use parser::Parser;

/// The name under which a program logs through etcd's client library, in the very format of etcd's own lines.
pub const CLIENT_LOGGER: &str = "etcd-client";

/// The 6 of `3.6.14`.
pub fn minor_version(version: &str) -> Option<u32> {
    version.split('.').nth(1)?.parse().ok()
}
