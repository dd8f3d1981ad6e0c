//! The central tier, through the real binary.

#[path = "../support/binary.rs"]
mod binary;
#[path = "../support/certificates.rs"]
mod certificates;
#[allow(dead_code, reason = "the sinks' tests use the rest")]
#[path = "../support/receiver.rs"]
mod receiver;

mod agents;
mod http;
#[cfg(feature = "kafka")]
mod kafka;
mod order;
mod tiers;
