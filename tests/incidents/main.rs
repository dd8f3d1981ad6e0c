//! Incidents and the report, through the real binary and the library.

#[path = "../support/binary.rs"]
mod binary;
#[allow(dead_code, reason = "the sinks' tests use the rest")]
#[path = "../support/receiver.rs"]
mod receiver;

mod causes;
mod chromium;
mod closing;
mod grouping;
mod harness;
mod mistakes;
mod offenders;
mod planned;
mod real_etcd;
mod report;
mod risks;
mod samples;
mod scrapes;
mod story;
mod streams;
mod telling;
