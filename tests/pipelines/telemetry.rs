//! Metrics, probes, heartbeats and etcdship's own log.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::binary::{Running, dead_address, etcdship, repository, wait_until};
use crate::receiver::Receiver;

struct Watched {
    running: Running,
    address: String,
}

impl Watched {
    fn start(running: Running) -> Self {
        let address =
            || Some(running.stderr().split_once("telemetry is at http://")?.1.split_once('/')?.0.to_owned());
        wait_until(|| address().is_some());
        Self { address: address().unwrap(), running }
    }

    fn get(&self, path: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: etcdship\r\n\r\n").as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    /// The sum of the series whose lines start so.
    fn metric(&self, start: &str) -> f64 {
        let (page, start) = (self.get("/metrics").1, format!("etcdship_{start}"));
        let lines = page.lines().filter(|line| line.starts_with(&start));
        lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap()).sum()
    }
}

fn outage() -> String {
    repository("examples/outage/etcd-3.log")
}

fn follow(log: &str, more: &[&str]) -> Watched {
    Watched::start(
        etcdship(&[&["-f", log, "--cluster", "prod", "--telemetry", "127.0.0.1:0"], more].concat()).start(),
    )
}

#[test]
fn the_metrics_agree_with_the_report_and_with_what_arrived() {
    let report = etcdship(&["report", &outage(), "--format", "json"]).run();
    let (report, receiver) = (serde_json::from_str::<Value>(&report.stdout).unwrap(), Receiver::accepting());
    let log = std::fs::read_to_string(outage()).unwrap();
    let watched = follow(&outage(), &["--http", &receiver.url]);
    let incidents = report["incidents"].as_array().unwrap();
    let leaderless: f64 = incidents.iter().map(|incident| incident["leaderless_ms"].as_f64().unwrap()).sum();
    assert!(leaderless > 0.0 && report["requests"]["failed"].as_f64() > Some(0.0));
    wait_until(|| {
        (watched.metric("leaderless_seconds_total{cluster_name=\"prod\"}") * 1000.0 - leaderless).abs() < 1.0
    });
    wait_until(|| {
        watched.metric("incidents_total") + watched.metric("open_incidents") == incidents.len() as f64
    });
    wait_until(|| watched.metric("sink_pending_records") == 0.0);

    assert_eq!(
        report["requests"]["slow"],
        watched.metric("slow_requests_total{cluster_name=\"prod\",") as u64
    );
    assert_eq!(report["requests"]["failed"], watched.metric("failed_requests_total") as u64);
    assert_eq!(watched.metric("source_bytes_total{component=\"files\"}"), log.len() as f64);
    assert_eq!(watched.metric("source_records_total"), watched.metric("transform_received_records_total"));
    assert_eq!(
        watched.metric("sink_delivered_records_total{component=\"http\"}"),
        receiver.records().len() as f64
    );
    let bytes: usize = receiver.requests().iter().map(|request| request.body.len()).sum();
    assert_eq!(watched.metric("sink_bytes_total"), bytes as f64);
    assert_eq!(
        [watched.metric("sink_up"), watched.metric("source_lag_bytes"), watched.metric("sink_lag")],
        [1.0, 0.0, 0.0]
    );
}

#[test]
fn a_dead_sink_shows_in_the_metrics_and_never_in_a_probe() {
    let ((dead, _reserved), folder) = (dead_address(), tempfile::tempdir().unwrap());
    let log = folder.path().join("etcd.log");
    std::fs::write(&log, std::fs::read_to_string(outage()).unwrap().repeat(200)).unwrap();
    let more = [
        "--http",
        &format!("http://{dead}"),
        "--when-full",
        "block",
        "--buffer",
        "1MiB",
        "--drain-for",
        "2s",
    ];
    let watched = follow(log.to_str().unwrap(), &more);
    wait_until(|| {
        watched.metric("sink_retries_total") >= 2.0 && watched.metric("buffer_bytes") >= f64::from(1 << 20)
    });
    let _idle: Vec<_> = (0..100).map(|_| TcpStream::connect(&watched.address).unwrap()).collect();

    assert_eq!([watched.metric("sink_up"), watched.metric("buffer_max_bytes")], [0.0, f64::from(1 << 20)]);
    for metric in ["sink_errors_total", "sink_pending_records", "sink_lag_seconds", "source_lag_bytes"] {
        assert!(watched.metric(metric) > 0.0, "{metric}");
    }
    assert_eq!(["/healthz", "/readyz", "/"].map(|path| watched.get(path).0), [200, 200, 404]);
    watched.running.signal(Signal::TERM);
    wait_until(|| watched.get("/readyz").0 == 503);
    assert_eq!(watched.get("/healthz").0, 200);
}

#[test]
fn open_incidents_are_listed_and_are_still_there_after_a_restart() {
    let (folder, receiver) = (tempfile::tempdir().unwrap(), Receiver::accepting());
    let [log, state] =
        ["etcd.log", "state"].map(|name| folder.path().join(name).to_str().unwrap().to_owned());
    let line =
        json!({ "level": "warn", "ts": jiff::Timestamp::now(), "msg": "slow fdatasync", "took": "2s" });
    std::fs::write(&log, format!("{line}\n")).unwrap();
    let lists = [0, 1].map(|_| {
        let watched = follow(&log, &["--http", &receiver.url, "--state-dir", &state]);
        wait_until(|| {
            watched.metric("open_incidents{cluster_name=\"prod\",kind=\"latency\",cause=\"slow_disk\"") == 1.0
        });
        let list: Value = serde_json::from_str(&watched.get("/incidents").1).unwrap();
        watched.running.signal(Signal::TERM);
        watched.running.wait().exits(0);
        list
    });
    assert_eq!((&lists[0][0]["id"], &lists[0]), (&receiver.records()[0]["incident_id"], &lists[1]));
}

#[test]
fn a_silent_stream_has_heartbeats_in_its_own_name() {
    let receiver = Receiver::accepting();
    let _watched = follow(&outage(), &["--http", &receiver.url, "--heartbeat", "1s"]);
    let beats = || {
        Vec::from_iter(receiver.records().into_iter().filter(|record| record["record_type"] == "heartbeat"))
    };
    wait_until(|| beats().len() >= 3);
    let (beats, records) = (beats(), receiver.records());
    let last_line = records.iter().rfind(|record| record["record_type"] == "log").unwrap();
    for field in ["cluster_name", "member_id", "leader_id", "log_stream"] {
        assert!(beats[2][field].is_string() && beats[2][field] == last_line[field], "{field}");
    }
    assert_ne!(beats[1]["record_id"], beats[2]["record_id"]);
}

#[test]
fn an_address_that_is_taken_is_refused_at_the_start() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    etcdship(&[&outage(), "--telemetry", &address])
        .run()
        .exits(2)
        .says(&format!("cannot listen on {address}"));
}

#[test]
fn its_own_log_can_be_json_and_a_flood_is_cut_short() {
    let absent: Vec<String> = (0..300).map(|number| format!("absent-{number}.log")).collect();
    let outcome =
        etcdship(&Vec::from_iter(absent.iter().map(String::as_str))).env("ETCDSHIP_LOG_FORMAT", "json").run();
    let lines: Vec<Value> =
        outcome.exits(1).stderr.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines[0]["level"] == "error" && lines[0]["message"].as_str().unwrap().contains("absent-0.log"));
    assert!(lines.len() < 250, "{}", lines.len());
    outcome.says("some are left out");
    etcdship(&["validate", "absent.yaml", "--log-format", "json"]).run().exits(2).says("\"level\":\"error\"");
}

#[test]
#[ignore = "needs promtool, named by PROMTOOL_BIN"]
fn promtool_takes_the_live_metrics() {
    let receiver = Receiver::accepting();
    let watched = follow(&outage(), &["--http", &receiver.url, "--when-full", "block"]);
    wait_until(|| watched.metric("slow_requests_total") > 0.0);
    let promtool =
        crate::binary::Invocation::of(&std::env::var("PROMTOOL_BIN").unwrap(), &["check", "metrics"]);
    promtool.feed(watched.get("/metrics").1).exits(0).is_quiet();
}
