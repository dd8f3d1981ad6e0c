//! What a live pipeline does with default settings while a destination is down.

use std::fs;
use std::io::Write;
use std::sync::atomic::Ordering;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::binary::{Running, etcdship};
use crate::buffer::{noise, pour, resting};
use crate::harness::{Pipeline, all_but, dead_address, log, log_of, numbers, wait_until};
use crate::receiver::{Receiver, Reply};
use crate::state_folder::{StateFolder, lost};

fn alarm() -> String {
    let line = json!({
        "level": "warn", "ts": jiff::Timestamp::now(), "caller": "etcdserver/apply.go:737", "msg": "alarm raised",
        "alarm": "NOSPACE", "from": "8e9e05c52164694d",
    });
    format!("{line}\n")
}

/// Follows `etcd.log` into an Alertmanager and a sink named `out`.
fn paging(
    alertmanager: &Receiver,
    mut out: Value,
    state_dir: Option<&str>,
    log: &str,
) -> (Running, fs::File) {
    out["inputs"] = json!(["tagged"]);
    let pipeline = json!({
        "state_dir": state_dir,
        "telemetry": {"address": "127.0.0.1:0"},
        "sources": {"etcd": {"type": "file", "include": ["etcd.log"], "follow": true}},
        "transforms": {
            "parsed": {"type": "parse_etcd", "inputs": ["etcd"]},
            "tagged": {"type": "incidents", "inputs": ["parsed"]},
        },
        "sinks": {"out": out, "pager": {"type": "alertmanager", "inputs": ["tagged"], "endpoints": [alertmanager.url]}},
    });
    let invocation = etcdship(&["run", "p.yaml"]).file("p.yaml", pipeline.to_string()).file("etcd.log", log);
    let file = fs::File::options().append(true).open(invocation.path("etcd.log")).unwrap();
    (invocation.start(), file)
}

fn has_alert(alertmanager: &Receiver, name: &str) -> bool {
    alertmanager.records().iter().any(|alert| alert["labels"]["alertname"] == name)
}

fn metrics(running: &Running) -> String {
    let stderr = running.stderr();
    let address =
        stderr.split("http://").find_map(|rest| Some(rest.split_once("/metrics")?.0)).expect(&stderr);
    let mut stream = std::net::TcpStream::connect(address).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    std::io::read_to_string(stream).unwrap()
}

#[test]
fn pages_go_on_while_another_destination_is_down() {
    for state_dir in [None, Some("state")] {
        let (alertmanager, (receiver, is_up)) = (Receiver::accepting(), resting());
        let out = json!({"type": "http", "uri": receiver.url});
        let (running, mut file) = paging(&alertmanager, out, state_dir, &log(8000));
        wait_until(|| running.stderr().contains("503"));
        file.write_all(alarm().as_bytes()).unwrap();
        wait_until(|| has_alert(&alertmanager, "EtcdIncident"));
        is_up.store(true, Ordering::Relaxed);
        wait_until(|| receiver.records().iter().any(|record| record["message"] == "alarm raised"));
        assert_eq!(numbers(&receiver.records()), all_but(8000, &[]));
    }
}

#[test]
fn a_full_buffer_is_paged_and_shown_in_the_metrics() {
    let (alertmanager, (receiver, is_up)) = (Receiver::accepting(), resting());
    let out = json!({"type": "http", "uri": receiver.url, "buffer": {"type": "memory", "max_size": "64KiB"}});
    let (running, _file) = paging(&alertmanager, out, None, &noise(5000));
    wait_until(|| has_alert(&alertmanager, "EtcdshipReadingStopped"));
    assert!(metrics(&running).contains("etcdship_sink_blocks_reading{component=\"out\"} 1"));
    is_up.store(true, Ordering::Relaxed);
    wait_until(|| {
        metrics(&running).contains("etcdship_sink_delivered_records_total{component=\"out\"} 5000")
    });
    assert!(metrics(&running).contains("etcdship_sink_blocks_reading{component=\"out\"} 0"));
}

#[test]
fn nothing_is_written_to_the_buffer_of_a_healthy_destination() {
    let (state, receiver) = (StateFolder::new(), Receiver::accepting());
    let _running =
        state.etcdship(&["-f", "etcd.log", "--http", &receiver.url]).file("etcd.log", log(500)).start();
    wait_until(|| state.shown().contains("500 lines"));
    let cursor = fs::read_to_string(state.buffer().join("cursor")).unwrap();
    assert_eq!(cursor.split(' ').nth(3).unwrap().parse(), Ok(0), "records were written: {cursor}");
}

/// Leaves 20,000 lines from a pipe in the default buffer of `http`.
fn left_by_an_outage() -> StateFolder {
    let (state, (dead, _reserved)) = (StateFolder::new(), dead_address());
    let mut running = state.etcdship(&["-f", "--http", &format!("http://{dead}")]).start();
    pour(&mut running, log(20_000));
    running.signal(Signal::TERM);
    running.wait().exits(0).says("20000 left in the buffer");
    state
}

#[test]
fn a_pipe_is_not_blocked_and_the_next_run_delivers_it() {
    let (state, receiver) = (left_by_an_outage(), Receiver::accepting());
    // These runs have no buffer of their own.
    let (dead, _reserved) = dead_address();
    let failing = state.etcdship(&["empty.log", "--retry-for", "1ms", "--http", &format!("http://{dead}")]);
    failing.file("empty.log", "").run().exits(1).says("20000 left in the buffer");
    state.etcdship(&["empty.log", "--http", &receiver.url]).file("empty.log", "").run().exits(0);
    assert_eq!(numbers(&receiver.records()), all_but(20_000, &[]));
}

#[test]
fn a_buffer_that_no_sink_will_send_fails_the_run_and_can_be_replayed() {
    let state = left_by_an_outage();
    let buffer = state.buffer().display().to_string();
    state.etcdship(&[]).run().exits(1).says("holds 20000 records").says(&format!("etcdship replay {buffer}"));
    assert_eq!(numbers(&etcdship(&["replay", &buffer]).run().logs()), all_but(20_000, &[]));
    fs::remove_dir_all(buffer).unwrap();
    state.etcdship(&[]).run().exits(0);
}

#[test]
fn a_buffer_whose_folder_is_gone_is_reported_once() {
    let state = left_by_an_outage();
    fs::remove_dir_all(state.buffer().parent().unwrap()).unwrap();
    let (outcome, records) = state.drain();
    outcome.exits(1).says("lost 20000 records");
    assert_eq!(lost(&records), 20_000);
    state.drain().0.exits(0);
}

#[test]
fn a_buffer_that_is_deleted_during_an_outage_is_made_again_and_its_loss_reported() {
    let (state, (receiver, is_up)) = (StateFolder::new(), resting());
    let mut running = state.etcdship(&["-f", "--http", &receiver.url]).start();
    let log = log(20_000);
    let (first, second) = log.split_at(log.match_indices('\n').nth(14_999).unwrap().0 + 1);
    pour(&mut running, first.to_owned());
    wait_until(|| state.shown().contains("buffer http: 15000 records"));
    fs::remove_dir_all(state.buffer()).unwrap();
    pour(&mut running, second.to_owned());
    wait_until(|| state.shown().contains("buffer http: 20000 records"));
    is_up.store(true, Ordering::Relaxed);
    wait_until(|| numbers(&receiver.records()).contains(&19_999));
    running.finish().exits(1).says("is damaged");
    let records = receiver.records();
    assert_eq!(numbers(&records).len() + lost(&records), 20_000);
    assert!(numbers(&records).ends_with(&Vec::from_iter(15_000..20_000)));
}

#[test]
fn a_sink_that_is_renamed_between_runs_takes_its_buffer_along() {
    let (state, (receiver, is_up)) = (StateFolder::new(), resting());
    state.etcdship(&["-f", "--http", &receiver.url]).feed(log(50)).exits(0).says("50 left in the buffer");
    is_up.store(true, Ordering::Relaxed);
    let renamed = Pipeline::piped(json!({"type": "http", "uri": receiver.url}));
    let mut pipeline: Value =
        serde_json::from_slice(&fs::read(renamed.path("pipeline.yaml")).unwrap()).unwrap();
    pipeline["state_dir"] = json!(state.path());
    renamed.file("pipeline.yaml", pipeline.to_string()).run().settles(50, 0);
}

#[test]
fn what_a_stop_leaves_of_a_pipe_without_a_state_folder_becomes_dead_letters() {
    let (dead, _reserved) = dead_address();
    let flags = ["-f", "--drain-for", "1s", "--dead-letters", ".", "--http", &format!("http://{dead}")];
    let outcome = etcdship(&flags).feed(log(3000));
    outcome.exits(1).says("0 delivered, 3000 rejected").says("etcdship replay ./http.ndjson");
    let replay = etcdship(&["replay", "dead"]).file("dead", outcome.file("http.ndjson")).run();
    assert_eq!(numbers(&replay.logs()), all_but(3000, &[]));
}

#[test]
fn a_follower_without_a_pipeline_file_outlives_sighup() {
    let receiver = Receiver::answering(|_| Reply::new(200, ""));
    let mut running = etcdship(&["-f", "--http", &receiver.url]).start();
    running.write(&log(1));
    wait_until(|| receiver.records().len() == 1);
    running.signal(Signal::HUP);
    wait_until(|| running.stderr().contains("SIGHUP"));
    running.write(&log(1));
    running.finish().exits(0).says("2 delivered");
}

#[test]
fn a_buffer_that_cannot_be_made_does_not_stop_the_delivery() {
    let (state, receiver) = (StateFolder::new(), Receiver::accepting());
    fs::write(state.buffer().parent().unwrap(), "not a folder").unwrap();
    let outcome = state.etcdship(&["-f", "--http", &receiver.url]).feed(log(10));
    outcome.exits(0).says("its buffer is in memory").says("10 delivered");
}

#[test]
fn a_stop_waits_for_the_last_lines_of_an_etcd_that_is_shutting_down_too() {
    let receiver = Receiver::accepting();
    let mut running = etcdship(&["-f", "--http", &receiver.url]).start();
    running.write(&log_of(&["received signal; shutting down"]));
    wait_until(|| receiver.records().iter().any(|record| record["record_type"] == "log"));
    running.signal(Signal::INT);
    wait_until(|| running.stderr().contains("delivering what was read"));
    running.write(&log_of(&["leadership transfer failed"]));
    running.finish().exits(0);
    assert!(receiver.records().iter().any(|record| record["message"] == "leadership transfer failed"));
}

#[test]
fn a_destination_that_is_too_slow_is_paged_too() {
    let slow = Receiver::answering(|_| {
        std::thread::sleep(std::time::Duration::from_millis(500));
        Reply::new(200, "")
    });
    let buffer = json!({"type": "memory", "max_size": "64KiB"});
    let out = json!({"type": "http", "uri": slow.url, "batch": {"max_events": 20}, "buffer": buffer});
    let alertmanager = Receiver::accepting();
    let _running = paging(&alertmanager, out, None, &noise(8000));
    wait_until(|| has_alert(&alertmanager, "EtcdshipReadingStopped"));
}

#[test]
fn standard_output_that_nobody_reads_is_paged_too() {
    let alertmanager = Receiver::accepting();
    let _running = paging(&alertmanager, json!({"type": "stdout"}), None, &noise(5000));
    wait_until(|| has_alert(&alertmanager, "EtcdshipReadingStopped"));
}

#[test]
fn a_stop_answers_a_waiting_sender_from_the_disk_buffer() {
    let (state, hanging) = (StateFolder::new(), Receiver::answering(|_| Reply::Never));
    let pipeline = json!({
        "state_dir": state.path(),
        "drain_for": "2s",
        "sources": {"posted": {"type": "http", "address": "127.0.0.1:0"}},
        "transforms": {"parsed": {"type": "parse_etcd", "inputs": ["posted"]}},
        "sinks": {"out": {"type": "http", "inputs": ["parsed"], "uri": hanging.url}},
    });
    let tier = etcdship(&["run", "p.yaml"]).file("p.yaml", pipeline.to_string()).start();
    wait_until(|| tier.stderr().contains("listening on") && tier.stderr().ends_with('\n'));
    let url = tier.stderr().split_whitespace().last().unwrap().to_owned();
    let sender = etcdship(&["etcd.log", "--http", &url]).file("etcd.log", log(5)).start();
    wait_until(|| !hanging.requests().is_empty());
    tier.signal(Signal::TERM);
    tier.wait().exits(0).says("5 left in the buffer");
    sender.finish().exits(0).says("5 delivered");
}
