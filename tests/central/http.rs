//! What the `http` source takes, and what it refuses.

mod access;
mod first_format;
mod pressure;
mod push;
pub mod tier;

use std::io::Write;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::binary::wait_until;
use tier::{Site, addresses, invoke};

pub fn line(message: &str) -> String {
    json!({ "level": "info", "ts": "2026-01-05T10:00:00.000001Z", "msg": message }).to_string() + "\n"
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_form_of_body_is_delivered_before_it_is_answered() {
    let (site, hello) = (Site::new(json!({})), line("hello"));
    let tier = site.start();
    let envelope = json!({ "date": 1.5, "log": hello });
    let bodies: [(&str, Vec<u8>, usize); 7] = [
        ("", hello.trim_end().into(), 1),
        ("", Vec::new(), 0),
        ("content-type: application/x-ndjson\r\n", format!("{envelope}\n{envelope}\n").into(), 2),
        ("content-type: application/json\r\n", json!([envelope, envelope, hello]).to_string().into(), 3),
        ("content-encoding: gzip\r\n", gzip(hello.repeat(5000)), 5000),
        ("content-encoding: GZIP\r\n", [gzip(&hello), gzip(&hello)].concat(), 2),
        ("", gzip(&hello), 1),
    ];
    let mut sent = 0;
    for (headers, body, count) in bodies {
        tier.send("/any/path", headers, body).answer().is_ok();
        sent += count;
        assert_eq!(site.count_logs(), sent, "{headers}");
    }
    let chunks = format!("{:x}\r\n{hello}\r\n", hello.len()).repeat(3);
    tier.open(format!("PUT / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n{chunks}0\r\n\r\n"))
        .answer()
        .is_ok();
    assert!(site.logs().iter().all(|record| record["message"] == "hello"));
    tier.stop().exits(0).says("read 5012 records");
}

#[test]
fn the_query_names_a_stream_before_the_headers_the_envelope_and_the_address() {
    let site = Site::new(json!({}));
    let tier = site.start();
    let headers = "X-Log-Stream: h\r\nX-Cluster-Name: hc\r\n";
    let envelope =
        json!({ "host": "n1", "file": "/e.log", "cluster_name": "ec", "message": line("x") }).to_string();
    tier.send("/?other=1&stream=a%2Fb+c&cluster_name=qc", headers, &envelope).answer().is_ok();
    tier.send("/?stream=", headers, &envelope).answer().is_ok();
    tier.post("/", &envelope).is_ok();
    tier.post("/", line("x")).is_ok();
    let names = site.logs().into_iter().map(|record| json!([record["log_stream"], record["cluster_name"]]));
    assert_eq!(
        Value::from_iter(names),
        json!([["a/b c", "qc"], ["h", "hc"], ["n1:/e.log", "ec"], ["127.0.0.1", null]])
    );
}

#[test]
fn a_bad_request_is_told_why_and_delivers_nothing() {
    let site = Site::new(json!({ "max_body_size": "4KiB", "max_unpacked_size": "8KiB" }));
    let (tier, packed) = (site.start(), gzip(line("x")));
    tier.post("/", vec![b'x'; 1 << 20]).is(413, "`max_body_size`, which is 4096 bytes");
    tier.post("/", gzip([b'x'; 8193])).is(413, "`max_unpacked_size`");
    let chunks = format!("800\r\n{}\r\n", "x".repeat(0x800)).repeat(3);
    let chunked = |chunks| format!("POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n{chunks}0\r\n\r\n");
    tier.open(chunked(&*chunks)).answer().is(413, "`max_body_size`");
    tier.open(chunked("no\r\n")).answer().is(400, "malformed");
    tier.open("POST / HTTP/1.1\r\nexpect: 100-continue\r\ncontent-length: 5000\r\n\r\n").answer().is(413, "");
    tier.post("/", &packed[..packed.len() - 4]).is(400, "not valid gzip");
    tier.send("/", "content-encoding: gzip\r\n", line("x")).answer().is(400, "not valid gzip");
    tier.send("/", "content-encoding: br\r\n", "x").answer().is(415, "gzip");
    tier.send("/", "content-type: application/msgpack\r\n", "x").answer().is(415, "json_lines");
    tier.open("GET / HTTP/1.1\r\n\r\n").answer().is(405, "allow: POST, PUT");
    assert_eq!(site.count_logs(), 0);

    tier.post("/", [b'x'; 4096]).is_ok();
    tier.post("/", gzip([b'x'; 8192])).is_ok();
    tier.stop().exits(0).says("answered 413 to 127.0.0.1").says("read 2 records");
}

#[test]
fn a_slow_sender_is_told_so_and_an_idle_one_is_let_go() {
    let site = Site::new(json!({ "read_timeout": "500ms" }));
    let tier = site.start();
    let [mut head, mut body, mut idle] =
        ["POST / HT", "POST / HTTP/1.1\r\ncontent-length: 9\r\n\r\nhalf\n", ""].map(|bytes| tier.open(bytes));
    head.answer().is(408, "`read_timeout`");
    body.answer().is(408, "`read_timeout`");
    assert!(idle.is_closed_in_silence());
    assert_eq!(site.count_logs(), 0);
}

#[test]
fn an_address_that_is_taken_ends_the_run() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let site = Site::new(json!({ "address": address }));
    invoke("run", &site.pipeline).run().exits(1).says(&format!("cannot listen on {address}"));
}

#[test]
fn a_reload_listens_on_the_same_port_and_remembers_the_streams() {
    let mut site = Site::new(json!({}));
    let tier = site.start();
    let mut kept_alive = tier.send("/", "", line("a1 became follower at term 2"));
    kept_alive.answer().is_ok();
    site.pipeline["sources"]["in"] = json!({ "type": "http", "address": tier.address, "max_body_size": 100 });
    std::fs::write(&tier.file, site.pipeline.to_string()).unwrap();
    tier.running.signal(Signal::HUP);
    wait_until(|| addresses(&tier.running).len() == 2);
    assert!(kept_alive.is_closed_in_silence());
    tier.post("/", [b'x'; 101]).is(413, "100 bytes");
    tier.post("/", line("hello")).is_ok();
    assert_eq!(site.logs()[1]["member_id"], "a1");
    tier.stop().exits(0);
}

#[test]
fn limits_that_could_never_be_met_are_faults() {
    let site = Site::new(json!({ "max_memory": "1MiB", "max_connections": 0 }));
    invoke("validate", &site.pipeline).run().exits(2).says("could never be taken").says("more than zero");
}

#[test]
fn a_body_of_nothing_but_short_lines_is_refused_before_it_holds_up_a_decoder() {
    let site = Site::new(json!({}));
    let tier = site.start();
    tier.post("/", "a\n".repeat(500_001)).is(413, "500000 lines");
    tier.post("/", json!({ "log": "\n".repeat(500_001) }).to_string()).is(413, "500000 lines");
    tier.post("/", "\n".repeat(499_000) + "last").is_ok();
    tier.stop();
    assert_eq!(site.count_logs(), 1);
}

#[test]
fn one_connection_takes_requests_in_turn_and_in_a_row() {
    let site = Site::new(json!({}));
    let tier = site.start();
    let request = |message| {
        format!("POST / HTTP/1.1\r\ncontent-length: {}\r\n\r\n{}", line(message).len(), line(message))
    };
    let (third, fourth) = (request("third"), request("fourth"));
    let (start, rest) = third.split_at(10);
    let mut wire = tier.open(request("first") + &request("second") + start);
    wire.answer().is_ok();
    wire.answer().is_ok();
    for bytes in [rest, &fourth] {
        wire.0.write_all(bytes.as_bytes()).unwrap();
        wire.answer().is_ok();
    }
    assert_eq!(site.count_logs(), 4);
}
