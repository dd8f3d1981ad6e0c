//! A refused record becomes a dead letter; a refused sender holds its records.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::binary::etcdship;
use crate::harness::{all_but, log, log_with, numbers, ship, wait_until};
use crate::receiver::{Receiver, Reply, Request};

fn holds(request: &Request, word: &str) -> bool {
    memchr::memmem::find(&request.body, word.as_bytes()).is_some()
}

#[test]
fn a_long_run_of_bad_records_does_not_stop_those_behind_it() {
    // The worst kind of server: it answers an empty request as it does a bad record.
    let is_bad = |request: &Request| request.body.is_empty() || holds(request, "poison");
    for (bad, good) in [(40, 1), (40, 60), (700, 100)] {
        let receiver =
            Receiver::answering(move |request| Reply::new(if is_bad(request) { 400 } else { 200 }, ""));
        let mut running = etcdship(&["-f", "--http", &receiver.url]).start();
        running.write(&log_with(bad + good, |number| (number < bad).then(|| "poison".into())));
        wait_until(|| numbers(&receiver.records()).len() == good);
        running.finish().exits(1).says(&format!("{good} delivered, {bad} rejected"));
    }
}

#[test]
fn bad_records_at_the_end_are_rejected_too() {
    let receiver =
        Receiver::answering(|request| Reply::new(if holds(request, "poison") { 400 } else { 200 }, ""));
    for first_bad in [0, 10] {
        let log = log_with(first_bad + 40, |number| (number >= first_bad).then(|| "poison".into()));
        ship(&log, json!({"type": "http", "uri": receiver.url})).settles(first_bad, 40);
    }
}

#[test]
fn a_setup_that_breaks_in_mid_run_rejects_nothing() {
    for (status, lines) in [(400, 3), (400, 3000), (413, 20), (422, 20)] {
        let is_broken = Arc::<AtomicBool>::default();
        let seen = Arc::clone(&is_broken);
        let receiver = Receiver::answering(move |_| match seen.load(Ordering::Relaxed) {
            true => Reply::new(status, format!("no such dataset; request_id=7{:x}", fastrand::u64(..))),
            false => Reply::new(200, ""),
        });
        let (mut running, log) = (etcdship(&["-f", "--http", &receiver.url]).start(), log(lines + 1));
        let (first, rest) = log.split_at(log.find('\n').unwrap() + 1);
        running.write(first);
        wait_until(|| receiver.records().len() == 1);
        is_broken.store(true, Ordering::Relaxed);
        running.write(rest);
        wait_until(|| running.stderr().contains("it refuses every record"));
        is_broken.store(false, Ordering::Relaxed);
        running.finish().exits(0).says(&format!("{} delivered, 0 rejected", lines + 1));
        let mut delivered = numbers(&receiver.records());
        delivered.sort_unstable();
        assert_eq!(delivered, all_but(lines + 1, &[]));
    }
}

#[test]
fn no_sink_makes_dead_letters_of_an_answer_about_the_sender() {
    let each_item = |error: serde_json::Value| {
        move |request: &Request| {
            let items = vec![
                json!({"create": {"status": 400, "error": error}});
                request.body.split(|byte| *byte == b'\n').count() / 2
            ];
            Reply::new(200, json!({"items": items}).to_string())
        }
    };
    let always = |status, text: &'static str| Receiver::answering(move |_| Reply::new(status, text));
    let shard_limit = "Validation Failed: 1: this action would add [2] shards, but this cluster currently has \
                       [1000]/[1000] maximum normal shards open;";
    let cases = [
        ("loki", always(400, "unsupported path requested: \"/loki/api/v1/push\""), "VictoriaLogs"),
        ("loki", always(400, "cannot parse accountID"), "refuses every record"),
        (
            "otlp",
            always(400, "includes structured metadata, but this feature is disallowed"),
            "allow_structured",
        ),
        ("otlp", always(400, "something new"), "refuses every record"),
        ("otlp", always(500, "data refused due to high memory usage"), "high memory"),
        (
            "elasticsearch",
            Receiver::answering(each_item(
                json!({"type": "illegal_argument_exception", "reason": shard_limit}),
            )),
            "shards open",
        ),
        (
            "elasticsearch",
            Receiver::answering(each_item(json!({"type": "something_new", "reason": "no"}))),
            "refuses every record",
        ),
    ];
    for (kind, receiver, words) in cases {
        let mut sink = json!({"type": kind, "retry_for": "0s"});
        match kind {
            "elasticsearch" => sink["endpoints"] = json!([receiver.url]),
            _ => sink["endpoint"] = json!(receiver.url),
        }
        ship(&log(500), sink).exits(1).says(words).says("0 delivered, 0 rejected, 500 not delivered");
    }
}

/// Long lines at level `warn` where `is_held` says so, and short ones at `info` elsewhere.
fn log_of_two_keys(lines: usize, is_held: fn(usize) -> bool) -> String {
    let log = log_with(lines, |number| is_held(number).then(|| "x".repeat(20_000)));
    let lines = log.split_inclusive('\n').enumerate();
    lines.map(|(number, line)| line.replace("info", if is_held(number) { "warn" } else { "info" })).collect()
}

#[test]
fn a_key_that_stays_held_gives_way_to_the_others_and_loses_nothing() {
    let mixed: fn(usize) -> bool = |number| number % 2 == 0;
    for is_held in [mixed, |number| (500..1500).contains(&number)] {
        let receiver =
            Receiver::answering(|request| Reply::new(if request.target == "/warn" { 404 } else { 200 }, ""));
        let uri = format!("{}/{{{{ level }}}}", receiver.url);
        let outcome = ship(
            &log_of_two_keys(2000, is_held),
            json!({"type": "http", "uri": uri, "dead_letter_path": "dead"}),
        );
        assert_eq!(
            numbers(&receiver.records()),
            Vec::from_iter((0..2000).filter(|number| !is_held(*number)))
        );
        let kept = outcome.file("dead").matches("\"kind\":\"held_too_long\"").count();
        let balance =
            format!("1000 delivered, {kept} rejected (kept in dead), {} not delivered", 1000 - kept);
        outcome.exits(1).says(&balance);
    }
}
