//! The HTTP sink, and through it the delivery layer that all network sinks share.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{all_but, dead_address, log, log_with, numbers, ship, with};
use crate::receiver::{Receiver, Reply};

pub fn sink(receiver: &Receiver, more: Value) -> Value {
    with(json!({"type": "http", "uri": format!("{}/in", receiver.url)}), more)
}

/// Gives these replies, and then accepts.
fn scripted(replies: impl IntoIterator<Item = Reply, IntoIter: Send + 'static>) -> Receiver {
    let mut replies = replies.into_iter();
    Receiver::answering(move |_| replies.next().unwrap_or(Reply::new(200, "")))
}

#[test]
fn every_layout_delivers_in_order() {
    let layouts = [("ndjson", "none"), ("ndjson", "gzip"), ("json_array", "none"), ("json_array", "gzip")];
    for (format, compression) in layouts {
        let receiver = Receiver::accepting();
        ship(&log(6000), sink(&receiver, json!({"format": format, "compression": compression})))
            .settles(6000, 0);
        assert_eq!(numbers(&receiver.records()), all_but(6000, &[]));
        let request = &receiver.requests()[0];
        assert_eq!(request.header("content-encoding") == "gzip", compression == "gzip");
        assert_eq!(request.header("content-type") == "application/x-ndjson", format == "ndjson");
        assert!(!request.header("content-length").is_empty());
    }
}

#[test]
fn requests_keep_to_their_limits() {
    let receiver = Receiver::accepting();
    ship(&log(100), sink(&receiver, json!({"batch": {"max_events": 30}}))).settles(100, 0);
    assert_eq!(receiver.requests().iter().map(|request| request.records().len()).max(), Some(30));

    let receiver = Receiver::accepting();
    ship(&log(100), sink(&receiver, json!({"batch": {"max_bytes": "4kB"}}))).settles(100, 0);
    assert!(receiver.requests().iter().all(|request| request.body.len() <= 4000));
}

#[test]
fn no_input_sends_nothing() {
    let receiver = Receiver::accepting();
    ship("", sink(&receiver, json!({}))).exits(0);
    assert!(receiver.requests().is_empty());
}

#[test]
fn passing_failures_are_retried_with_the_same_bytes() {
    let receiver = scripted([Reply::new(503, "busy"), Reply::Never, Reply::new(408, "")]);
    ship(&log(10), sink(&receiver, json!({"request": {"timeout_secs": 2}}))).settles(10, 0).says("503");
    let requests = receiver.requests();
    assert_eq!(requests.len(), 4);
    assert!(requests.iter().all(|request| request.body == requests[0].body));
}

#[test]
fn the_whole_sink_waits_for_retry_after() {
    let receiver = scripted([Reply::with_header(429, "retry-after", "1")]);
    ship(&log(10), sink(&receiver, json!({"batch": {"max_events": 2}}))).settles(10, 0);
    let requests = receiver.requests();
    assert!(requests[1].arrived - requests[0].arrived >= Duration::from_secs(1));
    assert_eq!(numbers(&receiver.records()), all_but(10, &[]));
}

#[test]
fn only_the_record_above_the_size_limit_is_rejected() {
    let receiver =
        Receiver::answering(|request| Reply::new(if request.body.len() > 20_000 { 413 } else { 200 }, ""));
    let log = log_with(500, |number| (number == 77).then(|| "x".repeat(30_000)));
    ship(&log, sink(&receiver, json!({}))).settles(499, 1).says("m1.log:78").says("413");
    assert_eq!(numbers(&receiver.records()), all_but(500, &[77]));
}

#[test]
fn unacceptable_records_are_rejected_alone_and_the_servers_words_made_safe() {
    let receiver =
        Receiver::answering(|request| match String::from_utf8_lossy(&request.body).contains("poison") {
            true => Reply::new(400, format!("bad\x1b[2J\nrecord {}", "and so on ".repeat(1000))),
            false => Reply::new(200, ""),
        });
    let log = log_with(200, |number| [0, 130].contains(&number).then(|| "poison".into()));
    let outcome = ship(&log, sink(&receiver, json!({})));
    outcome.settles(198, 2).says(r"bad\u{1b}[2J record").hides("\x1b");
    assert!(outcome.stderr.len() < 1000, "{}", outcome.stderr);
    assert_eq!(numbers(&receiver.records()), all_but(200, &[0, 130]));
}

#[test]
fn a_server_that_refuses_everything_does_not_cost_every_record() {
    let receiver = Receiver::answering(|_| Reply::new(400, "unknown dataset"));
    let outcome = ship(&log(2000), sink(&receiver, json!({"retry_for": "0s"})));
    outcome.exits(1).says("refuses every record").says("unknown dataset");
    assert!(receiver.requests().len() < 100);
}

#[test]
fn a_dead_destination_is_named_without_its_secrets() {
    let (address, _held) = dead_address();
    let uri = format!("http://ann:hunter2@{address}/in?key=sesame");
    let outcome = ship(&log(3), json!({"type": "http", "uri": uri, "retry_for": "300ms"}));
    outcome.exits(1).says(&format!("http://{address}: ")).says("refused").hides("hunter2").hides("sesame");
}

#[test]
fn a_redirect_is_not_followed() {
    let receiver = Receiver::answering(|_| Reply::with_header(302, "location", "/login?session=sesame"));
    ship(&log(3), sink(&receiver, json!({"retry_for": "0s"})))
        .exits(1)
        .says("to another path")
        .hides("sesame");
    assert!(receiver.requests().iter().all(|request| request.target == "/in"));
}

#[test]
fn a_wrong_setup_rejects_nothing() {
    for (status, advice) in
        [(401, "check the credentials"), (403, "check the credentials"), (404, "check the URL")]
    {
        let receiver = Receiver::answering(move |_| Reply::new(status, ""));
        let outcome = ship(&log(5), sink(&receiver, json!({"retry_for": "0s"})));
        outcome.exits(1).says(advice).says("0 rejected, 5 not delivered");
    }
}

#[test]
fn a_body_can_be_compressed_with_zstd() {
    let receiver = Receiver::accepting();
    ship(
        &log(3000),
        json!({"type": "http", "uri": receiver.url, "compression": "zstd", "batch": {"max_events": 500}}),
    )
    .settles(3000, 0);
    let requests = receiver.requests();
    assert!(requests.iter().all(|request| request.header("content-encoding") == "zstd"));
    let lines = requests.iter().flat_map(|request| zstd::decode_all(&request.body[..]).unwrap());
    assert_eq!(lines.filter(|&byte| byte == b'\n').count(), 3000);
}
