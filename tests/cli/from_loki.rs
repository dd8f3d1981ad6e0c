//! `--from-loki`, against the double and against a real Loki.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::binary::{Outcome, dead_address, etcdship, repository};
use crate::loki_double::{Entry, Limits, Loki, Pairs};
use crate::receiver::{Receiver, Reply};
use crate::samples::line;

const START: &str = "2026-01-05T10:00:00Z";
const RANGE: [&str; 4] = ["--since", START, "--until", "2026-01-09T10:00:00Z"];
const EMPTY: &str = r#"{"status":"success","data":{"resultType":"streams","result":[]}}"#;

fn at(seconds: i64) -> Timestamp {
    START.parse::<Timestamp>().unwrap() + SignedDuration::from_secs(seconds)
}

fn entry(pod: &str, seconds: i64, line: &str) -> Entry {
    let labels = Pairs::from([("job".into(), "etcd".into()), ("pod".into(), pod.into())]);
    Entry { labels, time: at(seconds), line: line.trim_end().into(), metadata: Pairs::new() }
}

fn numbered(pod: &str, seconds: i64, number: usize) -> Entry {
    entry(pod, seconds, &line(at(seconds), &format!("line {number}")))
}

fn holding(limits: Limits, entries: impl IntoIterator<Item = Entry>) -> Loki {
    let loki = Loki::start(limits);
    loki.insert(entries);
    loki
}

fn read(url: &str, flags: &[&str]) -> Outcome {
    etcdship(&[&["--from-loki", url], flags].concat()).run()
}

fn numbers(run: &Outcome) -> Vec<usize> {
    run.logs().iter().map(|log| log["message"].as_str().unwrap()[5..].parse().unwrap()).collect()
}

#[test]
fn every_entry_comes_once_and_in_order_wherever_pages_end() {
    let mut random = fastrand::Rng::with_seed(14);
    for entries_a_query in [2, 7, 50, 5000] {
        let (mut seconds, mut times) = (0, Vec::new());
        while times.len() < 150 {
            times.extend([seconds].repeat(random.usize(1..12)));
            seconds += [1, 1, 1, 20_000][random.usize(..4)];
        }
        let entries = times.iter().zip(0..).map(|(&seconds, n)| numbered(["a", "b", "c"][n % 3], seconds, n));
        let limits =
            Limits { entries_a_query, query_length: SignedDuration::from_hours(3), ..Limits::default() };
        let loki = holding(limits, entries);
        let mut read = numbers(read(&loki.receiver.url, &RANGE).is_quiet());
        assert!(read.iter().map(|&number| times[number]).is_sorted(), "{entries_a_query}");
        read.sort();
        assert_eq!(read, Vec::from_iter(0..times.len()), "{entries_a_query}");
    }
}

#[test]
fn both_ends_of_the_range_are_included() {
    let loki = holding(Limits::default(), (0..5).map(|n| numbered("a", n as i64 - 1, n)));
    let push_url = format!("{}/loki/api/v1/push", loki.receiver.url);
    assert_eq!(numbers(&read(&push_url, &["--since", START, "--until", &at(2).to_string()])), [1, 2, 3]);
}

#[test]
fn equal_lines_of_one_time_that_fill_a_page_are_an_error() {
    let twins = (0..5).map(|pod| numbered(&pod.to_string(), 9, 1));
    let loki =
        holding(Limits { entries_a_query: 4, ..Limits::default() }, twins.chain([numbered("a", 0, 0)]));
    let run = read(&loki.receiver.url, &RANGE);
    run.exits(1).says("from 2026-01-05T10:00:09").says("max_entries_limit_per_query").prints("line 0");
}

#[test]
fn twins_have_different_ids_that_do_not_depend_on_the_pages() {
    let twins =
        (0..9).flat_map(|n| [entry("a", n, "no time of its own"), entry("b", n, &line(at(0), "own time"))]);
    let loki = holding(Limits { entries_a_query: 5, ..Limits::default() }, twins);
    let ids = || {
        let logs = read(&loki.receiver.url, &RANGE).logs();
        BTreeSet::from_iter(logs.iter().map(|log| log["record_id"].to_string()))
    };
    let in_small_pages = ids();
    assert_eq!(in_small_pages.len(), 18);
    loki.change_limits(|limits| limits.entries_a_query = 5000);
    assert_eq!(ids(), in_small_pages);
}

#[test]
fn the_tenant_the_query_and_the_credentials_are_sent_and_not_shown() {
    let loki = holding(
        Limits { needs_tenant: true, ..Limits::default() },
        [numbered("a", 0, 0), numbered("b", 1, 1)],
    );
    let url = loki.receiver.url.replace("://", "://me:hunter2@");
    read(&url, &RANGE).exits(1).says("--loki-tenant").hides("hunter2");
    let flags =
        [&RANGE[..], &["--loki-tenant", "a|b", "--query", r#"{pod="b"}"#, "--header", "X-Key: sesame"]]
            .concat();
    assert_eq!(numbers(&read(&url, &flags)), [1]);
    let sent = |name| loki.receiver.requests().pop().unwrap().header(name).to_owned();
    assert_eq!(
        ["x-scope-orgid", "x-key", "authorization"].map(sent),
        ["a|b", "sesame", "Basic bWU6aHVudGVyMg=="]
    );

    let http = Receiver::accepting();
    read(&url, &[&flags[..], &["--http", &http.url]].concat()).exits(0);
    assert_eq!((&*sent("x-key"), http.requests()[0].header("x-key")), ("", "sesame"));
}

#[test]
fn a_passing_fault_is_retried_and_a_lasting_one_is_told() {
    let mut faults = vec![503, 429];
    let flaky =
        Receiver::answering(move |_| faults.pop().map_or(Reply::new(200, EMPTY), |it| Reply::new(it, "")));
    read(&flaky.url, &[]).exits(0).says("trying again").says("24 hours").says("has no entries");

    let (dead, _held) = dead_address();
    read(&format!("http://{dead}"), &["--retry-for", "100ms"])
        .exits(1)
        .says(&dead)
        .says("Connection refused");
    for (status, text, words) in [
        (400, "parse error at line 1, col 5: sesame", "parse error at line 1, col 5: <secret>"),
        (200, r#"{"data":{"result":"sesame"}}"#, "not Loki's"),
        (200, r#"{"data":{"result":[{"stream":{},"values":[["1","x"]]}]}}"#, "outside the range"),
    ] {
        let server = Receiver::answering(move |_| Reply::new(status, text));
        read(&server.url, &["--header", "X-Key: sesame"]).exits(1).says(words).hides("sesame");
        assert_eq!(server.requests().len(), 1);
    }
}

#[test]
fn flags_that_do_not_fit_are_refused() {
    let (dead, _held) = dead_address();
    let url = format!("http://{dead}");
    read("me:hunter2@loki", &[]).exits(2).says("--from-loki: the URL must start").hides("hunter2");
    read(&url, &["--query", "rate({job=\"etcd\"}[1m])"]).exits(2).says("--query: expected a log query");
    read(&url, &["--since", "1h", "--until", "2h"]).exits(2).says("--since: ").says("after the end");
    read(&url, &["--loki-tenant", "a b"]).exits(2).says("--loki-tenant: a tenant is");
    for flags in [&["etcd.log"][..], &["-f"], &["--state-dir", "state"]] {
        read(&url, flags).exits(2).says("cannot be used with");
    }
    etcdship(&["report", "--query", "{}"]).run().exits(2).says("--from-loki");
    etcdship(&["report", "--from-loki", &url, "--since", "soon"]).run().exits(2).says("--since: `soon`");
}

fn recording(name: &str) -> [String; 3] {
    ["m1", "m2", "m3"].map(|member| repository(&format!("tests/fixtures/lab/{name}/{member}.log.gz")))
}

fn report(flags: &[&str]) -> Value {
    serde_json::from_str(&etcdship(&[&["report", "--format", "json"], flags].concat()).run().exits(0).stdout)
        .unwrap()
}

/// Ships a recording under a cluster name of its own, and compares what comes back with its files.
fn assert_round_trip(url: &str, name: &str) {
    let (files, cluster) = (recording(name), format!("test-{}", fastrand::u64(..)));
    let from_files = [&files.each_ref().map(String::as_str)[..], &["--cluster", &cluster]].concat();
    etcdship(&[&from_files[..], &["--loki", url, "--loki-timestamp", "now"]].concat()).run().exits(0);
    // The sink's clock runs a microsecond ahead for each record.
    let (query, until) =
        (format!("{{cluster_name=\"{cluster}\"}}"), (Timestamp::now() + SignedDuration::from_mins(1)));
    let from_loki = ["--from-loki", url, "--query", &query, "--since", "10m", "--until", &until.to_string()];
    let by_id = |flags| {
        let mut logs = etcdship(flags).run().logs();
        logs.sort_by_key(|log| log["record_id"].to_string());
        logs
    };
    let (read, shipped) = (by_id(&from_loki), by_id(&from_files));
    assert_eq!(read.len(), shipped.len(), "{name}");
    read.iter().zip(&shipped).for_each(|(read, shipped)| assert_eq!(read, shipped, "{name}"));
    assert_eq!(report(&from_loki), report(&from_files), "{name}");
}

#[test]
fn a_recording_that_was_shipped_gives_the_records_and_the_report_of_its_files() {
    let loki = Loki::start(Limits { entries_a_query: 100, ..Limits::default() });
    assert_round_trip(&loki.receiver.url, "followers_killed");
}

#[test]
fn members_that_were_shipped_one_after_another_are_merged_by_their_own_times() {
    let (loki, files) =
        (Loki::start(Limits { entries_a_query: 100, ..Limits::default() }), recording("majority_frozen"));
    let url = &loki.receiver.url;
    for file in &files {
        etcdship(&[file, "--loki", url, "--loki-timestamp", "now"]).run().exits(0);
    }
    assert_eq!(
        report(&["--from-loki", url])["incidents"],
        report(&files.each_ref().map(String::as_str))["incidents"]
    );
}

#[test]
fn records_of_one_time_come_in_the_order_of_their_lines() {
    let loki = Loki::start(Limits { entries_a_query: 10, ..Limits::default() });
    let now = Timestamp::now();
    let log = String::from_iter((0..40).map(|number| line(now, &format!("line {number}"))));
    etcdship(&["--loki", &loki.receiver.url]).feed(log).exits(0);
    assert_eq!(numbers(&read(&loki.receiver.url, &[])), Vec::from_iter(0..40));
}

#[test]
fn raw_lines_are_told_apart_by_their_labels_in_a_pipeline_file_too() {
    let says = |pod, id| entry(pod, 0, &line(at(0), &format!("{id} became follower at term 2")));
    let loki = holding(
        Limits::default(),
        [says("a", "a1"), says("b", "b2"), numbered("a", 1, 0), numbered("b", 2, 1)],
    );
    let pipeline = json!({
        "sources": { "in": { "type": "loki", "endpoint": loki.receiver.url, "since": START, "until": at(9) } },
        "transforms": { "parsed": { "type": "parse_etcd", "inputs": ["in"] } },
        "sinks": { "out": { "type": "stdout", "inputs": ["parsed"] } },
    });
    let logs = etcdship(&["run", "p.yaml"]).file("p.yaml", pipeline.to_string()).run().logs();
    let whose = logs[2..].iter().map(|log| json!([log["pod_name"], log["member_id"]]));
    assert_eq!(Value::from_iter(whose), json!([["a", "a1"], ["b", "b2"]]));
}

#[test]
#[ignore = "needs LOKI_URL"]
fn real_loki_gives_back_the_records_and_the_report_of_a_recording() {
    let url = std::env::var("LOKI_URL").expect("LOKI_URL");
    ["followers_killed", "leader_cut", "quota"].into_iter().for_each(|name| assert_round_trip(&url, name));
}

#[test]
#[ignore = "needs LOKI_URL"]
fn real_loki_gives_back_more_entries_of_one_time_than_a_query_may_have() {
    let (url, cluster) =
        (std::env::var("LOKI_URL").expect("LOKI_URL"), format!("test-{}", fastrand::u64(..)));
    let time = |number: i64| Timestamp::now() - SignedDuration::from_secs(3 - number);
    let times = [[time(0); 700].as_slice(), &[time(1); 5500], &[time(2); 1200]].concat();
    let log =
        String::from_iter(times.iter().zip(0..).map(|(&time, number)| line(time, &format!("line {number}"))));
    etcdship(&["--loki", &url, "--cluster", &cluster]).feed(log).exits(0);
    let run =
        read(&url, &["--query", &format!("{{cluster_name=\"{cluster}\"}} # a comment"), "--since", "40d"]);
    assert_eq!(numbers(&run), Vec::from_iter(0..times.len()));
}
