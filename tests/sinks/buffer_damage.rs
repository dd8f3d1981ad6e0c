//! Disk buffers that are cut, flipped, or out of space.

use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering;

use crate::binary::Invocation;
use crate::buffer::{noise, resting};
use crate::harness::{all_but, log, numbers, wait_until};
use crate::state_folder::{StateFolder, lost};

const MARKER: &[u8] = b"\xffes\xfe";

/// Two segments, each with three frames of ten records.
fn filled() -> StateFolder {
    let (state, (receiver, _)) = (StateFolder::new(), resting());
    let (log, mut written) = (log(60), 0);
    for run in log.split_inclusive('\n').collect::<Vec<_>>().chunks(30) {
        let mut running = state.etcdship(&["-f", "--buffer", "8MiB", "--http", &receiver.url]).start();
        for frame in run.chunks(10) {
            running.write(&frame.concat());
            written += 10;
            wait_until(|| state.shown().contains(&format!("buffer http: {written} records")));
        }
        running.finish().exits(0);
    }
    state
}

/// Drains a copy of `state` in which one file was changed. Returns the numbers of the missing records.
#[track_caller]
fn missing_after(state: &StateFolder, file: &Path, damage: impl FnOnce(&mut Vec<u8>)) -> Vec<usize> {
    let (copy, mut bytes) = (StateFolder::with_buffer(&state.buffer()), fs::read(file).unwrap());
    damage(&mut bytes);
    fs::write(copy.buffer().join(file.file_name().unwrap()), bytes).unwrap();
    let (outcome, records) = copy.drain();
    let missing = all_but(60, &numbers(&records));
    assert_eq!(numbers(&records), all_but(60, &missing));
    assert_eq!(lost(&records), missing.len(), "{}", outcome.stderr);
    outcome.exits(i32::from(!missing.is_empty()));
    if !missing.is_empty() {
        outcome.says("is damaged").says(&format!("{} dropped", missing.len()));
    }
    assert!(copy.segments().is_empty());
    missing
}

#[test]
fn a_flipped_byte_or_a_cut_costs_only_the_frames_that_it_hits() {
    let state = filled();
    for (index, segment) in state.segments().iter().enumerate() {
        let bytes = fs::read(segment).unwrap();
        let starts: Vec<usize> = memchr::memmem::find_iter(&bytes, MARKER).collect();
        let head = [0, 5, 12, 20, 24, 27].map(|offset| starts[1] + offset);
        for at in (0..bytes.len()).step_by(bytes.len() / 9).chain(head).chain([16, bytes.len() - 1]) {
            let frame = starts.iter().rposition(|&start| start <= at);
            let first = index * 30 + frame.unwrap_or(0) * 10;
            let flipped = missing_after(&state, segment, |bytes| bytes[at] ^= 2);
            assert_eq!(flipped, Vec::from_iter(first..first + frame.map_or(0, |_| 10)), "flipped at {at}");
            let cut = missing_after(&state, segment, |bytes| bytes.truncate(at));
            assert_eq!(cut, Vec::from_iter(first..index * 30 + 30), "cut at {at}");
        }
    }
}

#[test]
fn a_damaged_cursor_or_a_torn_write_costs_nothing() {
    let state = filled();
    let (cursor, last) = (state.buffer().join("cursor"), state.segments().pop().unwrap());
    for at in (0..fs::read(&cursor).unwrap().len()).step_by(16) {
        assert!(missing_after(&state, &cursor, |bytes| bytes[at] ^= 2).is_empty());
        assert!(missing_after(&state, &cursor, |bytes| bytes.truncate(at)).is_empty());
    }
    assert!(missing_after(&state, &last, |bytes| bytes.extend_from_within(35..100)).is_empty());
}

#[test]
fn a_deleted_segment_is_counted_and_a_newer_format_left_alone() {
    let state = filled();
    for segment in state.segments() {
        let copy = StateFolder::with_buffer(&state.buffer());
        fs::remove_file(copy.buffer().join(segment.file_name().unwrap())).unwrap();
        let (outcome, records) = copy.drain();
        outcome.exits(1).says("lost 30 records");
        assert_eq!((lost(&records), numbers(&records).len()), (30, 30));
    }
    let magic = "etcdship-buffer 2";
    let header = format!("{magic} {:016x}\n", xxhash_rust::xxh3::xxh3_64(magic.as_bytes()));
    fs::write(&state.segments()[0], header).unwrap();
    state.drain().0.exits(1).says("from a newer etcdship");
    assert_eq!(state.segments().len(), 2);
}

/// The binary, with no file allowed past 32 KiB. That is less than a batch of noise.
fn cramped(flags: &[&str]) -> Invocation {
    let script = r#"trap '' XFSZ; ulimit -f 64; exec "$0" --state-dir state --buffer 64MiB "$@""#;
    Invocation::of("/bin/sh", &[&["-c", script, env!("CARGO_BIN_EXE_etcdship")], flags].concat())
}

#[test]
fn a_working_sink_gets_everything_past_a_full_disk() {
    let (receiver, is_up) = resting();
    let running = cramped(&["-f", "etcd.log", "--http", &receiver.url]).file("etcd.log", noise(4000)).start();
    wait_until(|| running.stderr().contains("so it counts as full"));
    is_up.store(true, Ordering::Relaxed);
    wait_until(|| numbers(&receiver.records()).len() >= 4000);
    assert_eq!(numbers(&receiver.records()), all_but(4000, &[]));
}

#[test]
fn a_full_disk_drops_and_counts_if_told_to() {
    let (receiver, is_up) = resting();
    let mut running = cramped(&["-f", "--when-full", "drop", "--http", &receiver.url]).start();
    running.write(&noise(10_000));
    wait_until(|| running.stderr().contains("new records are dropped"));
    is_up.store(true, Ordering::Relaxed);
    running.finish().exits(0).says("so it counts as full").says(" dropped");
    let records = receiver.records();
    assert_eq!(lost(&records) + numbers(&records).len(), 10_000);
}
