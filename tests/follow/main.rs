//! Following files, checkpoints and stopping, through the real binary.

#[path = "../support/binary.rs"]
mod binary;
#[allow(dead_code, reason = "the sinks' tests use the rest")]
#[path = "../support/receiver.rs"]
mod receiver;
#[allow(dead_code, reason = "the chaos test uses the rest")]
#[path = "../support/rotation.rs"]
mod rotation;

mod bundles;
mod checkpoints;
mod exports;
mod identity;
mod incidents;
mod journald;
mod lines;
mod metrics;
mod modes;
mod packing;
mod released_state;
mod rotating;
mod scene;
mod stopping;
mod unread;
