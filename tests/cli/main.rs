//! The command line, through the real binary.

#[path = "../support/binary.rs"]
mod binary;
#[allow(dead_code, reason = "the sinks' tests use the rest")]
#[path = "../support/loki.rs"]
mod loki_double;
#[allow(dead_code, reason = "the sinks' tests use the rest")]
#[path = "../support/receiver.rs"]
mod receiver;

#[cfg(feature = "kafka")]
mod api_server;
mod destinations;
#[cfg(feature = "kafka")]
mod docs;
mod explain;
mod filter;
mod formats;
mod from_loki;
mod pipeline_files;
mod process;
mod real_etcd;
mod samples;
mod shipping;
#[cfg(target_os = "linux")]
mod terminal;
