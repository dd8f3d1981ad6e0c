//! Pages for what a real etcd does not log, through a real Alertmanager.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::alerts_recipe::{listed, real_alertmanager};
use crate::binary::{Invocation, Running, etcdship, wait_until};
use crate::harness::listen;
use crate::receiver::Receiver;

struct Cluster {
    folder: tempfile::TempDir,
    /// Each member's client URL and peer URL.
    urls: Vec<[String; 2]>,
}

impl Cluster {
    fn new(members: usize) -> Self {
        let listeners = Vec::from_iter((0..members).map(|_| [listen(), listen()]));
        let urls =
            listeners.iter().map(|pair| pair.each_ref().map(|(address, _)| format!("http://{address}")));
        Self { folder: tempfile::tempdir().unwrap(), urls: urls.collect() }
    }

    /// The members are killed when the result is dropped.
    fn start(&self) -> Vec<Running> {
        let program = std::env::var("ETCD_BIN").expect("ETCD_BIN is not set");
        let peers =
            Vec::from_iter(self.urls.iter().enumerate().map(|(at, [_, peer])| format!("m{at}={peer}")));
        let folder = self.folder.path().display();
        let start = |(at, [client, peer]): (usize, &[String; 2])| {
            let script = format!(
                "exec {program} --name m{at} --data-dir {folder}/m{at} --quota-backend-bytes 2000000 \
                 --listen-client-urls {client} --advertise-client-urls {client} --initial-cluster {} \
                 --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} 2>> {folder}/m{at}.log",
                peers.join(",")
            );
            Invocation::of("/bin/sh", &["-c", &script]).start()
        };
        let members = self.urls.iter().enumerate().map(start).collect();
        wait_until(|| self.etcdctl(&["endpoint", "health", "--cluster"]).is_some());
        members
    }

    /// Its output, if it succeeds.
    fn etcdctl(&self, arguments: &[&str]) -> Option<String> {
        let mut command = std::process::Command::new("etcdctl");
        let output = command.args(["--endpoints", &self.urls[0][0]]).args(arguments).output().unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
    }

    /// Returns once every member has been sampled. Only the waits of the alerts differ from the defaults.
    fn watch(&self, alertmanager: &str) -> (Running, Receiver) {
        let (samples, logs) = (Receiver::accepting(), self.folder.path().join("*.log"));
        let endpoints = Vec::from_iter(self.urls.iter().map(|[client, _]| client));
        let pipeline = json!({
            "sources": {
                "log": { "type": "file", "include": [logs], "follow": true },
                "metrics": { "type": "etcd_metrics", "endpoints": endpoints },
            },
            "transforms": {
                "parsed": { "type": "parse_etcd", "inputs": ["log", "metrics"], "cluster_name": "lab" },
                "tagged": { "type": "incidents", "inputs": ["parsed"] },
            },
            "sinks": {
                "samples": { "type": "http", "inputs": ["parsed"], "uri": samples.url, "include_samples": true },
                "pager": {
                    "type": "alertmanager", "inputs": ["tagged"], "endpoints": [format!("http://{alertmanager}")],
                    "for": "0s", "catch_up_wait": "1s",
                },
            },
        });
        let running = etcdship(&["run", "p.yaml"]).file("p.yaml", pipeline.to_string()).start();
        let is_from =
            |url: &String, record: &Value| record["log_stream"] == *url && record["sample"]["health"] == "ok";
        wait_until(|| {
            endpoints.iter().all(|url| samples.records().iter().any(|record| is_from(url, record)))
        });
        (running, samples)
    }
}

fn paged_kinds(alertmanager: &str) -> Vec<Value> {
    listed(alertmanager).unwrap().iter().map(|alert| alert["annotations"]["kind"].clone()).collect()
}

#[test]
#[ignore = "needs ALERTMANAGER_BIN, ETCD_BIN and etcdctl, and takes a minute"]
fn real_alertmanager_pages_while_all_members_are_dead() {
    let (cluster, on_call) = (Cluster::new(3), Receiver::accepting());
    let (_alertmanager, address) = real_alertmanager("group_wait: 0s", &on_call);
    let members = cluster.start();
    let _watching = cluster.watch(&address);
    drop(members);
    let killed = Instant::now();
    wait_until(|| !on_call.requests().is_empty());
    println!("paged after {:?}", killed.elapsed());
    assert_eq!(paged_kinds(&address), ["quorum_loss"]);
    std::thread::sleep(Duration::from_secs(10));
    assert_eq!(paged_kinds(&address), ["quorum_loss"]);
    let _members = cluster.start();
    wait_until(|| paged_kinds(&address).is_empty());
}

#[test]
#[ignore = "needs ALERTMANAGER_BIN, ETCD_BIN and etcdctl, and takes a minute"]
fn real_alertmanager_pages_for_a_space_alarm_until_it_is_disarmed() {
    let (cluster, on_call) = (Cluster::new(1), Receiver::accepting());
    let (_alertmanager, address) = real_alertmanager("group_wait: 0s", &on_call);
    let _members = cluster.start();
    let _watching = cluster.watch(&address);
    wait_until(|| cluster.etcdctl(&["put", "key", &"x".repeat(100_000)]).is_none());
    wait_until(|| paged_kinds(&address) == ["no_space"]);

    let status: Value =
        serde_json::from_str(&cluster.etcdctl(&["del", "key", "-w", "json"]).unwrap()).unwrap();
    cluster.etcdctl(&["compact", "--physical", &status["header"]["revision"].to_string()]).unwrap();
    cluster.etcdctl(&["defrag"]).unwrap();
    // Longer than an alert takes to resolve.
    std::thread::sleep(Duration::from_secs(40));
    assert_eq!(paged_kinds(&address), ["no_space"]);
    cluster.etcdctl(&["alarm", "disarm"]).unwrap();
    wait_until(|| paged_kinds(&address).is_empty());
}
