//! Everything about etcd's log. No I/O, no async, no pipelines.
//!
//! Reading has three steps. A [`Framer`] cuts one stream into records and takes off their wrappers,
//! in order. A [`Parser`] turns those into a batch; it is pure, so blocks are parsed in parallel.
//! A [`Context`] then adds what only earlier lines can tell, in order again.

pub mod catalogue;
mod context;
pub mod duration;
mod enrich;
mod formats;
mod framing;
mod identity;
pub mod json;
mod mask;
pub mod own_record;
mod parser;
mod reader;
pub mod relayed;
pub mod time;

pub use context::{Context, Given};
pub use enrich::{K8S_VERBS, request_ops};
pub use framing::{Framer, Frames};
pub use identity::MAX_PEERS;
pub use parser::{Parsed, Parser};
pub use reader::LogReader;
