//! Buffers: outages, restarts, and what happens when one is full.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;

use crate::binary::{Running, etcdship, repository};
use crate::harness::{Pipeline, all_but, dead_address, log, log_with, numbers, wait_until};
use crate::loki_double::{Limits, Loki};
use crate::receiver::{Receiver, Reply};
use crate::state_folder::{StateFolder, lost};

/// Answers 503 until the flag is set.
pub fn resting() -> (Receiver, Arc<AtomicBool>) {
    let is_up = Arc::<AtomicBool>::default();
    let seen = Arc::clone(&is_up);
    (
        Receiver::answering(move |_| Reply::new(if seen.load(Ordering::Relaxed) { 200 } else { 503 }, "")),
        is_up,
    )
}

/// Lines that do not compress, of about a kilobyte.
pub fn noise(lines: usize) -> String {
    log_with(lines, |_| Some(std::iter::repeat_with(fastrand::alphanumeric).take(1000).collect()))
}

/// Fails if the pipe stays blocked.
pub fn pour(running: &mut Running, log: String) {
    let mut stdin = running.child.stdin.take().unwrap();
    let writer = std::thread::spawn(move || stdin.write_all(log.as_bytes()).map(|()| stdin));
    wait_until(|| writer.is_finished());
    running.child.stdin = Some(writer.join().unwrap().unwrap());
}

#[test]
fn a_sink_that_keeps_up_gets_everything_and_leaves_nothing() {
    let (state, receiver) = (StateFolder::new(), Receiver::accepting());
    let outcome = state.etcdship(&["--buffer", "64KiB", "--http", &receiver.url]).feed(log(5000));
    assert_eq!(outcome.exits(0).stderr, "etcdship: read 5000 records; http: 5000 delivered, 0 rejected\n");
    assert_eq!(numbers(&receiver.records()), all_but(5000, &[]));
    assert!(state.segments().is_empty());
}

#[test]
fn records_survive_a_kill_and_a_changed_url() {
    let (state, hanging) = (StateFolder::new(), Receiver::answering(|_| Reply::Never));
    let mut running = state.etcdship(&["-f", "--buffer", "8MiB", "--http", &hanging.url]).start();
    pour(&mut running, log(3000));
    wait_until(|| state.shown().contains("buffer http: 3000 records"));
    drop(running);
    for file in state.segments().into_iter().chain([state.buffer().join("cursor")]) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    let (outcome, records) = state.drain();
    outcome
        .exits(0)
        .says("read 0 records; http: 3000 delivered, 0 rejected (with 3000 recovered from the buffer)");
    assert_eq!(numbers(&records), all_but(3000, &[]));
    assert!(state.drain().1.is_empty());
}

#[test]
fn kills_at_any_moment_lose_no_line_of_a_file() {
    let (state, mut random) = (StateFolder::new(), fastrand::Rng::with_seed(1));
    let receiver = Receiver::answering(|_| Reply::new(if fastrand::u8(..3) == 0 { 503 } else { 200 }, ""));
    let path = format!("{}/etcd.log", state.path());
    let mut file = std::fs::File::create(&path).unwrap();
    let flags = [&path, "--buffer", "256KiB", "--http", &receiver.url];
    for lines in log(6000).split_inclusive('\n').collect::<Vec<_>>().chunks(1000) {
        let _killed = state.etcdship(&[&flags[..], &["-f"]].concat()).start();
        for few in lines.chunks(100) {
            file.write_all(few.concat().as_bytes()).unwrap();
            std::thread::sleep(Duration::from_millis(random.u64(..240)));
        }
    }
    state.etcdship(&flags).run().exits(0);
    let mut seen = numbers(&receiver.records());
    seen.sort();
    seen.dedup();
    assert_eq!(seen, all_but(6000, &[]));
}

#[test]
fn what_comes_back_from_disk_is_what_loki_would_have_got() {
    let (state, (dead, _reserved)) = (StateFolder::new(), dead_address());
    let (direct, buffered) = (Loki::start(Limits::default()), Loki::start(Limits::default()));
    let (log, flags) = (log(50), ["--member", "m1", "--cluster", "lab", "--buffer", "1MiB", "--loki"]);
    etcdship(&[&flags[..4], &["--loki", &direct.receiver.url]].concat()).feed(&log).exits(0);
    state.etcdship(&[&flags[..], &[&format!("http://{dead}"), "-f"]].concat()).feed(&log).exits(0);
    state.etcdship(&[&flags[4..], &[&buffered.receiver.url]].concat()).run().exits(0);
    let entries = |loki: &Loki| -> Vec<_> {
        loki.entries()
            .into_iter()
            .map(|entry| (entry.labels, entry.time, entry.line, entry.metadata))
            .collect()
    };
    assert_eq!(direct.entries().len(), 50);
    assert_eq!(entries(&buffered), entries(&direct));
}

#[test]
fn a_dead_sink_does_not_hold_up_another_nor_the_stop() {
    let (state, (dead, _reserved)) = (StateFolder::new(), dead_address());
    let loki = Loki::start(Limits::default());
    let flags =
        ["-f", "--buffer", "64MiB", "--http", &format!("http://{dead}"), "--loki", &loki.receiver.url];
    let mut running = state.etcdship(&flags).start();
    pour(&mut running, log(8000));
    wait_until(|| loki.entries().len() == 8000);
    let stopped = Instant::now();
    running.signal(Signal::TERM);
    running.wait().exits(0).says("http: 0 delivered, 0 rejected, 8000 left in the buffer");
    assert!(stopped.elapsed() < Duration::from_secs(15));
}

#[test]
fn a_finite_run_that_gives_up_fails_and_keeps_everything() {
    let (state, (dead, _reserved)) = (StateFolder::new(), dead_address());
    let flags = ["--buffer", "64MiB", "--retry-for", "1ms", "--http", &format!("http://{dead}")];
    state.etcdship(&flags).feed(log(8000)).exits(1).says("gave up").says("8000 left in the buffer");
    assert_eq!(numbers(&state.drain().1), all_but(8000, &[]));
}

#[test]
fn a_full_buffer_blocks_keeps_to_its_size_and_loses_nothing() {
    let (state, (receiver, is_up)) = (StateFolder::new(), resting());
    let flags = ["etcd.log", "-f", "--buffer", "1MiB", "--http", &receiver.url];
    let running = state.etcdship(&flags).file("etcd.log", noise(6000)).start();
    wait_until(|| running.stderr().contains("the buffer is full, so reading waits"));
    assert!(state.segments().iter().map(|path| path.metadata().unwrap().len()).sum::<u64>() <= 1 << 20);
    is_up.store(true, Ordering::Relaxed);
    wait_until(|| state.shown().contains("6000 lines") && state.shown().contains("buffer http: 0 records"));
    assert_eq!(numbers(&receiver.records()), all_but(6000, &[]));
}

#[test]
fn with_drop_a_hanging_loki_never_blocks_the_writer() {
    let (state, hanging) = (StateFolder::new(), Receiver::answering(|_| Reply::Never));
    let flags = ["-f", "--when-full", "drop", "--drain-for", "1s", "--loki", &hanging.url];
    for invocation in [etcdship(&flags), state.etcdship(&[&flags[..], &["--buffer", "1MiB"]].concat())] {
        let mut running = invocation.start();
        pour(&mut running, noise(1000).repeat(16));
        // Line by line, these are thousands of batches that the sink does not acknowledge.
        let mut stdin = running.child.stdin.take().unwrap();
        let trickle = std::thread::spawn(move || {
            for line in log(6000).split_inclusive('\n') {
                stdin.write_all(line.as_bytes()).unwrap();
                std::thread::sleep(Duration::from_micros(500));
            }
        });
        wait_until(|| trickle.is_finished());
        let outcome = running.wait();
        outcome.says("read 22000 records").says("the buffer is full, so new records are dropped");
        assert!(outcome.stderr.matches("so far").count() <= 7, "{}", outcome.stderr);
    }
}

#[test]
fn drops_are_counted_and_told_once_there_is_room() {
    let state = StateFolder::new();
    for on_disk in [false, true] {
        let (receiver, is_up) = resting();
        let flags = ["-f", "--buffer", "256KiB", "--when-full", "drop", "--http", &receiver.url];
        let mut running = if on_disk { state.etcdship(&flags) } else { etcdship(&flags) }.start();
        pour(&mut running, noise(4000));
        wait_until(|| running.stderr().contains("new records are dropped"));
        is_up.store(true, Ordering::Relaxed);
        let is_gap = |body: &[u8]| memchr::memmem::find(body, b"lost_records").is_some();
        wait_until(|| receiver.requests().iter().any(|request| is_gap(&request.body)));
        let (outcome, records) = (running.finish(), receiver.records());
        assert_eq!(lost(&records) + numbers(&records).len(), 4000);
        assert!(numbers(&records).is_sorted());
        outcome.exits(0).says(&format!(
            "{} delivered, 0 rejected, {} dropped (with",
            records.len(),
            lost(&records)
        ));
    }
}

#[test]
fn drops_that_were_not_told_are_told_by_the_next_run() {
    let (state, (dead, _reserved)) = (StateFolder::new(), dead_address());
    let flags = ["-f", "--buffer", "256KiB", "--when-full", "drop", "--http", &format!("http://{dead}")];
    state.etcdship(&flags).feed(noise(2000)).exits(0).says(" dropped, ");
    let (outcome, records) = state.drain();
    outcome.exits(0);
    assert_eq!(lost(&records) + numbers(&records).len(), 2000);
}

#[test]
fn any_sink_takes_a_buffer() {
    let log = std::fs::read_to_string(repository("examples/outage/etcd-1.log")).unwrap();
    let buffer = json!({"type": "memory", "max_size": "1MiB", "when_full": "drop_newest"});
    let sink = json!({"type": "stdout", "encoding": {"codec": "raw"}, "buffer": buffer});
    assert_eq!(Pipeline::reading(&log, sink).run().is_quiet().stdout, log);
}

#[test]
fn faults_in_the_options_are_named() {
    let sink = |buffer| Pipeline::reading("", json!({"type": "stdout", "buffer": buffer})).run();
    sink(json!({"type": "disk"})).exits(2).says("sinks.out.buffer: a disk buffer needs a state folder");
    sink(json!({"type": "memory", "when_full": "blok"})).exits(2).says("did you mean `block`?");
    sink(json!({"type": "memory", "max_size": 1})).exits(2).says("at least 64KiB");
    let flags = ["--buffer", "1MiB", "--http", "http://127.0.0.1:1"];
    etcdship(&flags).run().exits(2).says("--buffer: a disk buffer needs a state folder");
}
