//! While the sink takes nothing.

use std::io::Write;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::line;
use super::tier::{Site, Tier};
use crate::binary::wait_until;
use crate::receiver::{Receiver, Reply};

struct Stalled {
    tier: Tier,
    receiver: Receiver,
    is_open: Arc<AtomicBool>,
    _site: Site,
}

impl Stalled {
    fn new(source: Value) -> Self {
        let is_open = Arc::<AtomicBool>::default();
        let gate = Arc::clone(&is_open);
        let receiver =
            Receiver::answering(move |_| Reply::new(if gate.load(Ordering::SeqCst) { 200 } else { 503 }, ""));
        let mut site = Site::new(source);
        site.pipeline["sinks"]["out"] = json!({ "type": "http", "inputs": ["tagged"], "uri": receiver.url });
        Self { tier: site.start(), receiver, is_open, _site: site }
    }

    fn wait_for_the_sink_to_try(&self) {
        wait_until(|| !self.receiver.requests().is_empty());
    }

    fn open(&self) {
        self.is_open.store(true, Ordering::SeqCst);
    }
}

#[test]
fn a_flood_gets_its_share_of_the_memory_and_of_the_queue_and_no_more() {
    let limits = json!({
        "max_body_size": "16KiB", "max_unpacked_size": "16KiB", "max_memory": "100KiB",
        "max_requests_per_sender": 8, "delivery_timeout": "20ms",
    });
    let stalled = Stalled::new(limits);
    // A 503 tells of a request that was taken, and that still counts after its sender has given up.
    let taken = |cluster: &str, body: &str| {
        let answers = (0..20).map(|_| stalled.tier.post(&format!("/?cluster_name={cluster}"), body));
        let (late, refused): (Vec<_>, Vec<_>) = answers.partition(|answer| answer.status == 503);
        late.iter().for_each(|answer| _ = answer.is(503, "`delivery_timeout`"));
        refused.iter().for_each(|answer| _ = answer.is(429, "its share"));
        late.len()
    };
    let large = "x".repeat(10 << 10);
    assert_eq!([taken("heavy", &large), taken("chatty", &line("x")), taken("third", &large)], [5, 8, 2]);
    stalled.tier.post("/?cluster_name=quiet", line("x")).is(503, "");

    stalled.open();
    wait_until(|| stalled.receiver.records().len() == 16);
    wait_until(|| stalled.tier.post("/?cluster_name=heavy", &large).status == 200);
}

#[test]
fn a_sender_that_hangs_up_does_not_free_its_share() {
    let stalled = Stalled::new(json!({ "max_requests_per_sender": 1 }));
    let mut hasty = stalled.tier.send("/", "", line("first"));
    stalled.wait_for_the_sink_to_try();
    hasty.0.shutdown(std::net::Shutdown::Write).unwrap();
    assert!(hasty.is_closed_in_silence());
    stalled.tier.post("/", line("second")).is(429, "its share");
    stalled.open();
    wait_until(|| stalled.tier.post("/", line("third")).status == 200);
    let messages = stalled.receiver.records().into_iter().map(|record| record["message"].clone());
    assert_eq!(Vec::from_iter(messages), ["first", "third"]);
}

#[test]
fn one_address_gets_half_of_the_connections() {
    let site = Site::new(json!({ "max_connections": 4 }));
    let tier = site.start();
    let mut held = [(); 2].map(|()| tier.send("/", "", line("x")));
    held.iter_mut().for_each(|wire| wire.answer().is_ok());
    tier.post("/", line("x")).is(429, "`max_connections`");
    drop(held);
    wait_until(|| tier.post("/", line("x")).status == 200);
}

#[test]
fn a_stop_answers_what_was_accepted_and_waits_for_nobody_else() {
    let Stalled { tier, receiver, is_open, _site } = Stalled::new(json!({ "read_timeout": "1h" }));
    let (mut idle, _half_a_head) = (tier.send("/", "", ""), tier.open("POST / HT"));
    idle.answer().is_ok();
    let mut unfinished = tier.open("POST / HTTP/1.1\r\nexpect: 100-continue\r\ncontent-length: 9\r\n\r\n");
    std::io::Read::read_exact(&mut unfinished.0, &mut [0; b"HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
    unfinished.0.write_all(b"half").unwrap();
    let mut accepted = tier.send("/", "", line("accepted"));
    wait_until(|| !receiver.requests().is_empty());

    tier.running.signal(Signal::TERM);
    unfinished.answer().is(503, "stopping");
    assert!(idle.is_closed_in_silence());
    wait_until(|| TcpStream::connect(&tier.address).is_err());
    is_open.store(true, Ordering::SeqCst);
    accepted.answer().is_ok();
    tier.running.wait().exits(0);
    assert_eq!(receiver.records().len(), 1);
}
