//! The command line, through the real binary.

#[path = "../support/binary.rs"]
mod binary;

mod real_etcd;
