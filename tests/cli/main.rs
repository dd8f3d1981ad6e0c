//! The command line, through the real binary.

#[path = "../support/binary.rs"]
mod binary;
#[allow(dead_code, reason = "the sinks' tests use the rest")]
#[path = "../support/loki.rs"]
mod loki_double;
#[allow(dead_code, reason = "the sinks' tests use the rest")]
#[path = "../support/receiver.rs"]
mod receiver;

mod api_server;
#[cfg(feature = "kafka")]
mod destinations;
#[cfg(feature = "kafka")]
mod docs;
mod encodings;
mod explain;
mod filter;
mod formats;
mod from_loki;
mod layers;
mod pipeline_files;
mod process;
mod questions;
mod real_etcd;
mod references;
mod samples;
mod shipping;
#[cfg(target_os = "linux")]
mod terminal;
