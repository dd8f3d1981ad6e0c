//! The sinks, through the real binary. Tests that need a real server are ignored by default.

#[path = "../support/binary.rs"]
mod binary;
#[path = "../support/certificates.rs"]
mod certificates;
#[allow(dead_code, reason = "the chaos test uses the rest")]
#[path = "../support/loki.rs"]
mod loki_double;
#[allow(dead_code, reason = "the chaos test uses the rest")]
#[path = "../support/receiver.rs"]
mod receiver;

mod alerts;
mod alerts_real_etcd;
mod alerts_recipe;
mod buffer;
mod buffer_damage;
mod connection;
mod dead_letters;
mod elasticsearch;
mod harness;
mod http;
#[cfg(feature = "kafka")]
mod kafka;
mod lines;
mod loki;
mod options;
mod otlp;
mod outages;
mod probes;
mod refusals;
mod state_folder;
mod templates;
mod tls;
