//! The sinks, through the real binary. Tests that need a real server are ignored by default.

#[path = "../support/binary.rs"]
mod binary;
#[path = "../support/loki.rs"]
mod loki_double;
#[path = "../support/receiver.rs"]
mod receiver;

mod connection;
mod harness;
mod http;
#[cfg(feature = "kafka")]
mod kafka;
mod lines;
mod loki;
mod options;
