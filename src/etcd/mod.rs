//! Everything about etcd's log: its formats, what a line means, and who wrote it. No I/O, no async, no wrappers.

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
