//! The Alertmanager sink against a double. Its rules of time are tested beside the ledger.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::binary::{Running, etcdship};
use crate::harness::{dead_address, log, wait_until, with};
use crate::receiver::{Receiver, Reply};

pub fn said(message: &str, seconds_ago: u64) -> String {
    let time = format!("{:.6}", Timestamp::now() - Duration::from_secs(seconds_ago));
    format!("{}\n", json!({"level": "warn", "ts": time, "msg": message, "alarm": "NOSPACE", "from": "a1"}))
}

pub fn append(path: &Path, lines: &str) {
    std::fs::File::options()
        .append(true)
        .create(true)
        .open(path)
        .unwrap()
        .write_all(lines.as_bytes())
        .unwrap();
}

pub fn is_firing(alert: &Value) -> bool {
    alert["endsAt"].as_str().unwrap().parse::<Timestamp>().unwrap() > Timestamp::now()
}

fn firing(receiver: &Receiver) -> usize {
    receiver.records().iter().filter(|alert| is_firing(alert)).count()
}

fn has_resolved(receiver: &Receiver) -> bool {
    receiver.records().last().is_some_and(|alert| !is_firing(alert))
}

/// A log, a pipeline file and a state folder that outlive a run.
struct Site(TempDir);

impl Site {
    fn new(log: &str, sink: Value) -> Self {
        let site = Self(TempDir::new().unwrap());
        site.logs(log);
        site.configure(sink, true);
        site
    }

    fn configure(&self, sink: Value, follow: bool) {
        let base = json!({"type": "alertmanager", "inputs": ["tagged"], "renew_every": "200ms", "catch_up_wait": "1s"});
        let pipeline = json!({
            "state_dir": self.0.path().join("state"),
            "sources": {"log": {"type": "file", "include": [self.0.path().join("m1.log")], "follow": follow}},
            "transforms": {
                "parsed": {"type": "parse_etcd", "inputs": ["log"], "cluster_name": "prod"},
                "tagged": {"type": "incidents", "inputs": ["parsed"], "settle_after": "1s"},
            },
            "sinks": {"out": with(base, sink)},
        });
        std::fs::write(self.0.path().join("p.yaml"), format!("{pipeline:#}")).unwrap();
    }

    fn logs(&self, lines: &str) {
        append(&self.0.path().join("m1.log"), lines);
    }

    fn start(&self) -> Running {
        etcdship(&["run", self.0.path().join("p.yaml").to_str().unwrap()]).start()
    }

    fn has_saved(&self, file: &str, words: &str) -> bool {
        std::fs::read_to_string(self.0.path().join("state").join(file)).is_ok_and(|text| text.contains(words))
    }
}

#[test]
fn every_endpoint_is_told_of_firing_renewal_and_end_whatever_the_others_do() {
    let (receivers, hung) = ([(); 2].map(|()| Receiver::accepting()), Receiver::answering(|_| Reply::Never));
    let sink = json!({
        "endpoints": [hung.url, receivers[0].url, receivers[1].url],
        "labels": {"team": "db", "first": "{{ event_name }}"},
        "annotations": {"runbook_url": "wiki/{{ incident_kind }}"},
        "generator_url": "https://grafana.test/explore?kind={{ incident_kind }}",
    });
    let site = Site::new(&said("alarm raised", 0), sink);
    let running = site.start();
    wait_until(|| receivers.iter().all(|receiver| firing(receiver) >= 3));
    site.logs(&said("alarm disarmed", 0));
    wait_until(|| receivers.iter().all(has_resolved));
    running.signal(Signal::TERM);
    running.wait().exits(0).says("out: 4 delivered, 0 rejected").hides("not delivered");

    let labels = json!({
        "alertname": "EtcdIncident", "job": "etcd", "cluster_name": "prod", "severity": "critical",
        "team": "db", "first": "incident.opened",
    });
    assert_eq!(receivers[0].requests()[0].target, "/api/v2/alerts");
    for mut alert in receivers.iter().flat_map(Receiver::records) {
        assert!(alert["labels"].as_object_mut().unwrap().remove("shipper").is_some());
        assert_eq!(alert["labels"], labels);
        assert_eq!(alert["annotations"]["cause"], "no_space");
        assert_eq!(alert["annotations"]["runbook_url"], "wiki/no_space");
        assert_eq!(alert["annotations"]["reason"], "quota_exceeded");
        assert_eq!(alert["generatorURL"], "https://grafana.test/explore?kind=no%5Fspace");
        let (id, steps) =
            (&alert["annotations"]["incident_id"], alert["annotations"]["next_steps"].as_str().unwrap());
        assert_eq!(
            alert["annotations"]["logql"],
            format!(r#"{{job="etcd", cluster_name="prod"}} | incident_id={id}"#)
        );
        assert!(
            steps.starts_with("etcdctl ")
                && steps.contains("--from-loki")
                && !steps.contains("m1.log --since"),
            "{steps}"
        );
    }
}

#[test]
fn an_outage_fires_on_the_timer_though_etcd_says_no_more() {
    let receiver = Receiver::accepting();
    let log = said("raft.node: a1 lost leader b2 at term 2", 4)
        + &said("a1 is starting a new election at term 2", 0);
    let logged = std::time::Instant::now();
    let site = Site::new(&log, json!({"endpoints": [receiver.url], "for": "2s"}));
    let _running = site.start();
    wait_until(|| firing(&receiver) > 0);
    assert!(receiver.requests()[0].arrived - logged >= Duration::from_millis(1900));
    assert_eq!(receiver.records()[0]["annotations"]["kind"], "quorum_loss");
}

#[test]
fn of_old_incidents_only_the_one_that_is_still_open_pages() {
    let receiver = Receiver::accepting();
    let over = said("alarm raised", 9000) + &said("alarm disarmed", 8000);
    let site = Site::new(&(over + &said("alarm raised", 4000)), json!({"endpoints": [receiver.url]}));
    let _running = site.start();
    wait_until(|| firing(&receiver) >= 2);
    for alert in receiver.records() {
        let time = |time: &Value| time.as_str().unwrap().parse::<Timestamp>().unwrap();
        let (fired, started) = (time(&alert["startsAt"]), time(&alert["annotations"]["started_at"]));
        assert!(
            is_firing(&alert) && (4000..5000).contains(&fired.duration_since(started).as_secs()),
            "{alert}"
        );
    }
}

#[test]
fn two_shippers_of_one_cluster_have_an_alert_each_unless_the_label_is_removed() {
    for (labels, are_apart) in [(json!({}), true), (json!({"shipper": null}), false)] {
        let [first, second] = [(); 2].map(|()| {
            let receiver = Receiver::accepting();
            let site =
                Site::new(&said("alarm raised", 0), json!({"endpoints": [receiver.url], "labels": labels}));
            let _running = site.start();
            wait_until(|| firing(&receiver) > 0);
            receiver.records()[0]["labels"].clone()
        });
        assert_eq!(first != second, are_apart, "{first} {second}");
    }
}

#[test]
fn a_killed_run_is_continued_with_its_alert() {
    let receiver = Receiver::accepting();
    let site = Site::new(&said("alarm raised", 0), json!({"endpoints": [receiver.url]}));
    let running = site.start();
    wait_until(|| firing(&receiver) > 0 && site.has_saved("checkpoint", "no_space"));
    drop(running);
    let before = receiver.take_accepted()[0].records().remove(0);

    let _running = site.start();
    wait_until(|| firing(&receiver) >= 2);
    site.logs(&said("alarm disarmed", 0));
    wait_until(|| has_resolved(&receiver));
    let after = receiver.records().pop().unwrap();
    assert_eq!((&after["labels"], &after["startsAt"]), (&before["labels"], &before["startsAt"]));
}

#[test]
fn a_reload_neither_resolves_nor_relabels() {
    let [old, new] = [(); 2].map(|()| Receiver::accepting());
    let site = Site::new(&said("alarm raised", 0), json!({"endpoints": [old.url]}));
    let running = site.start();
    wait_until(|| firing(&old) > 0);
    // A sink that went by the file would wait this long.
    site.configure(json!({"endpoints": [new.url], "labels": {"team": "db"}, "catch_up_wait": "1h"}), true);
    running.signal(Signal::HUP);
    wait_until(|| firing(&new) > 0);
    assert!(old.records().iter().all(is_firing));
    assert_eq!(new.records()[0]["labels"], old.records()[0]["labels"]);
}

#[test]
fn a_dead_alertmanager_stalls_nothing_and_gets_the_page_when_it_is_back() {
    let is_up = Arc::new(AtomicBool::new(false));
    let seen = Arc::clone(&is_up);
    let receiver = Receiver::answering(move |_| Reply::new(if seen.load(Relaxed) { 200 } else { 503 }, ""));
    let site = Site::new(&said("alarm raised", 0), json!({"endpoints": [receiver.url]}));
    let running = site.start();
    wait_until(|| running.stderr().contains("503"));
    site.logs(&(said("alarm disarmed", 0) + &log(5000)));
    wait_until(|| site.has_saved("alerts/out.json", "close_reason"));
    is_up.store(true, Relaxed);
    wait_until(|| firing(&receiver) > 0);
    assert_eq!(receiver.records()[0]["annotations"]["close_reason"], "recovered");
}

#[test]
fn a_finite_run_fails_if_its_page_is_not_taken_and_the_next_hands_it_over() {
    let ((address, _held), receiver) = (dead_address(), Receiver::accepting());
    let site = Site::new(&said("alarm raised", 20), json!({}));
    site.configure(json!({"endpoints": [format!("http://{address}")], "retry_for": "0s"}), false);
    site.start().wait().exits(1).says("no Alertmanager has taken 1 page").says("refused");
    site.configure(json!({"endpoints": [receiver.url]}), false);
    site.start().wait().exits(0);
    assert_eq!(firing(&receiver), 1);
}

#[test]
fn a_damaged_file_is_reported_and_a_newer_one_left_alone() {
    let receiver = Receiver::accepting();
    let site = Site::new("", json!({}));
    site.configure(json!({"endpoints": [receiver.url]}), false);
    let folder = site.0.path().join("state/alerts");
    std::fs::create_dir_all(&folder).unwrap();
    for (content, status, words) in
        [("{\"etcd", 0, "is damaged"), (r#"{"etcdship_alerts":99}"#, 1, "newer etcdship")]
    {
        std::fs::write(folder.join("out.json"), content).unwrap();
        site.start().wait().exits(status).says(words);
    }
    assert!(site.has_saved("alerts/out.json", ":99}"));
}
