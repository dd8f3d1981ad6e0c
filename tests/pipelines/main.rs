//! The pipeline language, through the real binary.

#[path = "../support/binary.rs"]
mod binary;
#[allow(dead_code, reason = "the sinks' tests use the rest")]
#[path = "../support/receiver.rs"]
mod receiver;

mod condense;
mod conditions;
mod editing;
mod record_schema;
mod reload;
mod schema;
mod slips;
mod telemetry;
mod testing;
mod thinning;
mod validate;
