//! `pipelines/alerts.yaml` as it is shipped, while Loki hangs.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::alerts::{append, is_firing, said};
use crate::binary::{Invocation, Running, etcdship, repository};
use crate::harness::{line, listen, wait_until};
use crate::receiver::{Receiver, Reply};

fn recipe(alertmanager: &str, loki: &Receiver) -> Invocation {
    let run = etcdship(&["run", &repository("pipelines/alerts.yaml")]).file("etcd.log", "");
    let run = run.env("ETCD_LOGS", "etcd.log").env("STATE_DIR", "state");
    run.env("ALERTMANAGER_URL", alertmanager).env("LOKI_URL", &loki.url)
}

fn append_lines(log: &Path) {
    append(log, &(0..100).map(|number| line(number, jiff::Timestamp::now(), "hello")).collect::<String>());
}

/// Returns once Loki has a backlog. The path is that of the log.
fn start(alertmanager: &str) -> (Running, PathBuf, Receiver) {
    let loki = Receiver::answering(|_| Reply::Never);
    let run = recipe(alertmanager, &loki);
    let (log, running) = (run.path("etcd.log"), run.start());
    wait_until(|| {
        append_lines(&log);
        !loki.requests().is_empty()
    });
    (running, log, loki)
}

#[test]
fn a_page_gets_past_a_loki_that_hangs() {
    let receiver = Receiver::accepting();
    let (_running, log, _loki) = start(&receiver.url);
    append(&log, &said("alarm raised", 0));
    wait_until(|| receiver.records().iter().any(is_firing));
}

#[test]
fn a_full_buffer_is_paged_and_the_alarm_behind_it_follows_once_loki_is_back() {
    let (receiver, is_up) = (Receiver::accepting(), Arc::new(AtomicBool::new(false)));
    let seen = Arc::clone(&is_up);
    let loki = Receiver::answering(move |_| Reply::new(if seen.load(Relaxed) { 204 } else { 503 }, ""));
    let run = recipe(&receiver.url, &loki).env("LOKI_BUFFER", "64KiB");
    let (log, _running) = (run.path("etcd.log"), run.start());
    let has = |name: &str, fires: bool| {
        receiver
            .records()
            .iter()
            .any(|alert| alert["labels"]["alertname"] == name && is_firing(alert) == fires)
    };
    wait_until(|| {
        append_lines(&log);
        has("EtcdshipReadingStopped", true)
    });
    assert_eq!(receiver.records()[0]["labels"]["sink"], "loki");
    append(&log, &said("alarm raised", 0));
    is_up.store(true, Relaxed);
    wait_until(|| has("EtcdshipReadingStopped", false) && has("EtcdIncident", true));
}

/// The alerts that Alertmanager lists, or `None` if it does not answer.
pub fn listed(address: &str) -> Option<Vec<Value>> {
    let (mut stream, mut answer) = (TcpStream::connect(address).ok()?, String::new());
    stream.write_all(b"GET /api/v2/alerts HTTP/1.0\r\n\r\n").ok()?;
    stream.read_to_string(&mut answer).ok()?;
    serde_json::from_str(answer.split_once("\r\n\r\n")?.1).ok()
}

/// With its address.
pub fn real_alertmanager(route: &str, on_call: &Receiver) -> (Running, String) {
    let program = std::env::var("ALERTMANAGER_BIN").expect("ALERTMANAGER_BIN is not set");
    let address = listen().0;
    let config = format!(
        "route: {{ receiver: hook, group_interval: 1s, {route} }}\n\
         receivers: [{{ name: hook, webhook_configs: [{{ url: '{}' }}] }}]\n\
         inhibit_rules: [{{ source_matchers: [severity=critical], target_matchers: [severity=warning] }}]",
        on_call.url
    );
    let listens = format!("--web.listen-address={address}");
    let arguments = ["--config.file=am.yaml", "--storage.path=data", "--cluster.listen-address=", &listens];
    let running = Invocation::of(&program, &arguments).file("am.yaml", config).start();
    wait_until(|| listed(&address).is_some());
    (running, address)
}

fn notifications(on_call: &Receiver) -> Vec<Value> {
    on_call.requests().iter().map(|request| serde_json::from_slice(&request.body).unwrap()).collect()
}

#[test]
#[ignore = "needs ALERTMANAGER_BIN, and takes a minute"]
fn real_alertmanager_keeps_one_nodes_alert_when_the_other_resolves() {
    let on_call = Receiver::accepting();
    let (_alertmanager, address) = real_alertmanager("group_wait: 0s", &on_call);
    let nodes = [(); 2].map(|()| start(&format!("http://{address}")));
    nodes.iter().for_each(|(_, log, _)| append(log, &said("alarm raised", 0)));
    wait_until(|| listed(&address).unwrap().len() == 2);
    append(&nodes[0].1, &said("alarm disarmed", 0));
    wait_until(|| notifications(&on_call).iter().any(|told| told.to_string().contains("resolved")));
    assert_eq!(listed(&address).unwrap().len(), 1);
    assert!(notifications(&on_call).iter().all(|told| told["status"] == "firing"));
}

#[test]
#[ignore = "needs ALERTMANAGER_BIN"]
fn real_alertmanager_waits_for_the_page_that_inhibits_a_warning() {
    let on_call = Receiver::accepting();
    let (_alertmanager, address) = real_alertmanager("group_wait: 8s, group_by: [severity]", &on_call);
    let sink = |severity: &str, wait: &str| {
        json!({
            "type": "alertmanager", "inputs": ["tagged"], "endpoints": [format!("http://{address}")],
            "min_severity": severity, "catch_up_wait": wait,
        })
    };
    let pipeline = json!({
        "sources": {"log": {"type": "file", "include": ["etcd.log"], "follow": true}},
        "transforms": {
            "parsed": {"type": "parse_etcd", "inputs": ["log"]},
            "tagged": {"type": "incidents", "inputs": ["parsed"]},
        },
        "sinks": {"early": sink("warning", "1s"), "late": sink("critical", "3s")},
    });
    let run = etcdship(&["run", "p.yaml"]).file("p.yaml", pipeline.to_string());
    let _running = run.file("etcd.log", said("alarm raised", 600)).start();
    wait_until(|| !on_call.requests().is_empty());
    assert_eq!(listed(&address).unwrap().len(), 2);
    assert!(notifications(&on_call).iter().all(|told| told["commonLabels"]["severity"] == "critical"));
}

#[test]
#[ignore = "needs ALERTMANAGER_BIN, and takes a minute"]
fn real_alertmanager_notifies_of_an_outage_and_its_end() {
    let on_call = Receiver::accepting();
    let (_alertmanager, address) = real_alertmanager("group_wait: 0s", &on_call);
    let url = format!("http://{address}");
    etcdship(&["validate", "--connect", "p.yaml"])
        .file("p.yaml", std::fs::read(repository("pipelines/alerts.yaml")).unwrap())
        .env("ALERTMANAGER_URL", &url)
        .env("LOKI_URL", &Receiver::accepting().url)
        .run()
        .prints("Alertmanager takes alerts");
    let (_running, log, _loki) = start(&url);

    // The default `for`, and then the default `settle_after`.
    let after_half_a_minute = |lines: String, alerts: usize| {
        let logged = Instant::now();
        append(&log, &lines);
        wait_until(|| listed(&address).is_some_and(|listed| listed.len() == alerts));
        println!("{alerts} listed after {:?}", logged.elapsed());
        assert!((Duration::from_secs(29)..Duration::from_secs(45)).contains(&logged.elapsed()));
    };
    after_half_a_minute(
        said("raft.node: a1 lost leader b2 at term 2", 4)
            + &said("a1 is starting a new election at term 2", 0),
        1,
    );
    assert_eq!(listed(&address).unwrap()[0]["annotations"]["kind"], "quorum_loss");
    after_half_a_minute(said("raft.node: a1 elected leader b2 at term 3", 0), 0);

    wait_until(|| on_call.requests().len() == 2);
    let told = notifications(&on_call);
    assert_eq!([&told[0]["status"], &told[1]["status"]], ["firing", "resolved"]);
    assert_eq!(told[0]["alerts"][0]["fingerprint"], told[1]["alerts"][0]["fingerprint"]);
}
