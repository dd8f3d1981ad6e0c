//! The `etcd_metrics` source, against a stand-in for a member.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::binary::{Invocation, dead_address, etcdship, wait_until};
use crate::receiver::{Receiver, Reply};

const METRICS: &str = "# HELP etcd_server_id The member's id.\netcd_server_id{server_id=\"a1\"} 1\n\
    etcd_server_has_leader 1\netcd_server_is_leader 1\netcd_mvcc_db_total_size_in_bytes 2.048e+06\ngo_threads 9\n";

fn member(has_alarm: &Arc<AtomicBool>) -> Receiver {
    let has_alarm = Arc::clone(has_alarm);
    Receiver::answering(move |request| match (request.target.as_str(), has_alarm.load(Relaxed)) {
        ("/metrics", _) => Reply::new(200, METRICS),
        (_, false) => Reply::new(200, r#"{"health":"true","reason":""}"#),
        (_, true) => Reply::new(503, r#"{"health":"false","reason":"ALARM NOSPACE"}"#),
    })
}

/// `with` is sent the samples, and `without` has the default.
fn sampler(url: &str, with: &Receiver, without: &Receiver) -> Invocation {
    let pipeline = json!({
        "state_dir": "${STATE:-state}",
        "sources": { "member": {
            "type": "etcd_metrics", "endpoints": [url], "scrape_interval_secs": 1, "cgroups": ["cgroup", "absent"],
        } },
        "transforms": {
            "parsed": { "type": "parse_etcd", "inputs": ["member"], "cluster_name": "prod" },
            "tagged": { "type": "incidents", "inputs": ["parsed"] },
        },
        "sinks": {
            "with": { "type": "http", "inputs": ["tagged"], "uri": with.url, "include_samples": true },
            "without": { "type": "http", "inputs": ["tagged"], "uri": without.url },
        },
    });
    etcdship(&["run", "p.yaml"]).file("p.yaml", pipeline.to_string())
}

fn first(receiver: &Receiver, fits: impl Fn(&Value) -> bool) -> Value {
    wait_until(|| receiver.records().iter().any(&fits));
    receiver.records().into_iter().find(fits).unwrap()
}

#[test]
fn samples_reach_only_the_sinks_that_ask_and_their_incidents_reach_all() {
    let has_alarm = Arc::new(AtomicBool::new(false));
    let (member, with, without) = (member(&has_alarm), Receiver::accepting(), Receiver::accepting());
    let running = sampler(&member.url, &with, &without)
        .file("cgroup/cpu.stat", "nr_periods 9\nnr_throttled 4\n")
        .start();
    let record = first(&with, |record| record["record_type"] == "sample");
    assert_eq!(
        [&record["member_id"], &record["cluster_name"], &record["sample"]["health"]],
        ["a1", "prod", "ok"]
    );
    assert_eq!(record["sample"]["metrics"]["db_bytes"], 2_048_000);
    assert_eq!(record["sample"]["cgroup"]["throttled_periods"], 4);
    has_alarm.store(true, Relaxed);
    assert_eq!(first(&without, |_| true)["incident_kind"], "no_space");
    running.signal(Signal::TERM);
    running.finish().exits(0);
    assert!(without.records().iter().all(|record| record["record_type"] == "incident"));
    assert!(
        member.requests().iter().all(|request| ["/metrics", "/health"].contains(&request.target.as_str()))
    );
}

#[test]
fn a_central_tier_judges_the_samples_that_are_relayed_to_it() {
    let (member, with) = (member(&Arc::new(AtomicBool::new(true))), Receiver::accepting());
    let _running = sampler(&member.url, &with, &Receiver::accepting()).start();
    let sample = first(&with, |record| record["record_type"] == "sample");
    etcdship(&["report"]).feed(format!("{sample}\n")).prints("CRITICAL").prints("space quota");
}

#[test]
fn an_address_without_metrics_is_said_to_be_so_and_a_redirect_is_not_followed() {
    let elsewhere = member(&Arc::default());
    let location = format!("{}/metrics", elsewhere.url);
    let redirects = Receiver::answering(move |_| Reply::with_header(302, "location", &location));
    let huge = Receiver::answering(|_| Reply::new(200, METRICS.repeat(60_000)));
    let (dead, _held) = dead_address();
    for (url, cause) in
        [(&format!("http://{dead}"), "refused"), (&huge.url, "over 8 MiB"), (&redirects.url, "302")]
    {
        let running = etcdship(&["--metrics", url]).start();
        wait_until(|| running.stderr().contains("no metrics from"));
        assert!(running.stderr().contains(cause), "{}", running.stderr());
    }
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn a_later_run_knows_that_an_address_has_answered() {
    let (member, with, without) = (member(&Arc::default()), Receiver::accepting(), Receiver::accepting());
    let (url, state) = (member.url.clone(), tempfile::tempdir().unwrap());
    let start = || sampler(&url, &with, &without).env("STATE", state.path()).start();
    let running = start();
    first(&with, |record| record["record_type"] == "sample");
    running.signal(Signal::TERM);
    running.finish().exits(0);
    drop(member);
    let _running = start();
    assert_eq!(first(&without, |_| true)["incident"]["cause"], "member_down");
}

#[test]
fn an_election_that_ends_between_two_health_checks_of_3_4_is_no_alarm() {
    let mut answers = ["false"].into_iter().chain(std::iter::repeat("true"));
    let member = Receiver::answering(move |request| match request.target.as_str() {
        "/metrics" => Reply::new(200, METRICS),
        _ => Reply::new(200, json!({ "health": answers.next() }).to_string()),
    });
    let with = Receiver::accepting();
    let _running = sampler(&member.url, &with, &Receiver::accepting()).start();
    assert_eq!(first(&with, |record| record["record_type"] == "sample")["sample"]["health"], "failing");
}
