//! `--encoding`, and reading compact lines back from Loki.

use std::collections::BTreeSet;
use std::io::Read;

use serde_json::{Value, json};

use crate::binary::{etcdship, repository};
use crate::loki_double::{Limits, Loki};
use crate::receiver::Receiver;
use crate::samples::line;

fn loki(has_metadata: bool) -> Loki {
    let forever = jiff::SignedDuration::from_hours(24 * 365 * 30);
    Loki::start(Limits {
        query_length: forever,
        age: forever,
        allows_metadata: has_metadata,
        ..Limits::default()
    })
}

fn ship_compact(loki: &Loki, inputs: &str) {
    etcdship(&[inputs, "--loki", &loki.receiver.url, "--encoding", "compact"]).run().exits(0);
}

fn gist(flags: &[&str]) -> Value {
    let outcome = etcdship(&[&["report", "--format", "json"], flags].concat()).run();
    let report: Value = serde_json::from_str(&outcome.exits(0).stdout).unwrap();
    let (verdict, requests) = (&report["verdict"], &report["requests"]);
    let parts = ["severity", "cause", "reason", "confidence", "suspects"].map(|name| &verdict[name]);
    json!([parts, report["incidents"].as_array().unwrap().len(), requests["slow"], requests["failed"]])
}

#[test]
fn compact_lines_in_loki_give_the_verdict_of_the_files() {
    let folders = ["lab", "mistakes"]
        .map(|set| std::fs::read_dir(repository(&format!("tests/fixtures/{set}"))).unwrap());
    let folders =
        folders.into_iter().flatten().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir());
    for (index, folder) in folders.enumerate() {
        let (loki, logs) = (loki(index % 4 > 0), format!("{}/*.log*", folder.display()));
        ship_compact(&loki, &logs);
        let range = ["--since", "2026-01-01T00:00:00Z", "--until", "2028-01-01T00:00:00Z"];
        assert_eq!(
            gist(&[&["--from-loki", &loki.receiver.url], &range[..]].concat()),
            gist(&[&logs]),
            "{logs}"
        );
    }
}

#[test]
fn loki_counts_no_more_bytes_than_the_log_has_and_still_has_the_constants() {
    let (loki, path) = (loki(true), repository("tests/fixtures/lab/leader_cut/m1.log.gz"));
    ship_compact(&loki, &path);
    let entries = loki.entries();
    let metadata = entries.iter().flat_map(|entry| &entry.metadata);
    let counted = entries
        .iter()
        .map(|entry| entry.line.len())
        .chain(metadata.clone().map(|(name, value)| name.len() + value.len()));
    let raw = flate2::read::GzDecoder::new(std::fs::File::open(&path).unwrap())
        .read_to_end(&mut Vec::new())
        .unwrap();
    assert!(counted.clone().sum::<usize>() <= raw, "{} of {raw}", counted.sum::<usize>());
    assert_eq!(
        BTreeSet::from_iter(metadata.map(|(name, _)| name.as_str())),
        ["event_name", "incident_id", "level", "tags"].into()
    );
    assert!(entries.iter().all(|entry| entry.line.starts_with("msg=\"") && !entry.line.contains(" level=")));
    let last = etcdship(&[&path]).run().logs().pop().unwrap();
    for constant in ["member_id", "cluster_id", "etcd_version"].map(|name| last[name].as_str().unwrap()) {
        assert!(entries.iter().any(|entry| entry.line.contains(constant)), "{constant}");
    }
}

#[test]
fn equal_lines_of_one_time_stay_distinct_in_loki() {
    for (time, copies) in [("2026-01-05T10:00:00.123456Z", 100), ("2026-01-05T10:00:00Z", 2500)] {
        let (loki, log) = (loki(true), line(time.parse().unwrap(), "hello").repeat(copies));
        etcdship(&["--loki", &loki.receiver.url, "--encoding", "compact"]).feed(log).exits(0);
        let entries = loki.entries();
        assert_eq!(BTreeSet::from_iter(entries.iter().map(|entry| (entry.time, &entry.line))).len(), copies);
    }
}

#[test]
fn a_destination_gets_what_standard_output_would() {
    let logs = repository("examples/outage");
    for encoding in ["json", "compact", "logfmt", "raw"] {
        let receiver = Receiver::accepting();
        etcdship(&[&logs, "--http", &receiver.url, "--encoding", encoding]).run().exits(0);
        let requests = receiver.requests();
        let posted = Vec::from_iter(requests.iter().flat_map(|request| request.body.clone()));
        assert!(posted == etcdship(&[&logs, "--encoding", encoding]).run().stdout.as_bytes(), "{encoding}");
        assert_eq!(requests[0].header("content-type").starts_with("text/plain"), encoding != "json");
    }
}

#[test]
fn an_old_log_of_etcd_3_4_keeps_its_order_in_loki_also_through_another_etcdship() {
    let log = "[WARNING] Deprecated '--logger=capnslog' flag is set; use '--logger=zap' flag instead\n\
               2026-01-05 10:00:01.250000 I | etcdserver: starting member 8e9e05c52164694d in cluster cdf818194e3a8c32\n\
               raft2026/01/05 10:00:01 INFO: 8e9e05c52164694d became follower at term 0\n\
               2026-01-05 10:00:01.750000 I | etcdserver: setting up the initial cluster version to 3.4\n";
    let records = etcdship(&[]).feed(log).exits(0).stdout.clone();
    for input in [log, &records] {
        let loki = loki(true);
        etcdship(&["--loki", &loki.receiver.url, "--encoding", "compact"]).feed(input).exits(0);
        let mut entries = loki.entries();
        entries.sort_by_key(|entry| entry.time);
        assert_eq!(entries.len(), 4);
        for (entry, words) in
            entries.iter().zip(["Deprecated", "starting member", "became follower", "setting up"])
        {
            assert!(entry.line.contains(words), "{}", entry.line);
        }
    }
}
