//! Any bytes as a log: the line formats, JSON, crashes, the catalogue and masking.

#![no_main]

libfuzzer_sys::fuzz_target!(|log: &[u8]| etcdship_fuzz::check(log));
