//! Sidecars enrich, and a central tier correlates.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Write;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::binary::{Invocation, etcdship, repository, wait_until};
use crate::http::line;
use crate::http::tier::{Site, Tier, invoke, pipeline};

const MEMBERS: [&str; 3] = ["m1", "m2", "m3"];
/// How many seconds of its log each member's stream is behind.
const LAGS: [i64; 3] = [6, 0, 3];
/// How many seconds of the logs are written at a time.
const STEP: i64 = 3;

fn recorded(recording: &str, member: &str) -> String {
    let file = File::open(repository(&format!("tests/fixtures/lab/{recording}/{member}.log.gz"))).unwrap();
    std::io::read_to_string(flate2::read::GzDecoder::new(file)).unwrap()
}

fn with_logs(recording: &str, invocation: Invocation) -> Invocation {
    MEMBERS.iter().fold(invocation, |it, member| it.file(member, recorded(recording, member)))
}

fn verdict(incident: &Value) -> Value {
    ["severity", "kind", "scope", "cause", "suspects"].iter().map(|name| incident[name].clone()).collect()
}

fn reported(recording: &str) -> Vec<Value> {
    let outcome = with_logs(recording, etcdship(&["report", "--format=json", "m1", "m2", "m3"])).run();
    let report: Value = serde_json::from_str(&outcome.exits(0).stdout).unwrap();
    report["incidents"].as_array().unwrap().iter().map(verdict).collect()
}

fn ids(records: &[Value]) -> BTreeSet<String> {
    records.iter().map(|record| record["record_id"].to_string()).collect()
}

fn site_with_state() -> Site {
    let mut site = Site::new(json!({}));
    site.pipeline["state_dir"] = json!(site.folder.path().join("state"));
    site
}

/// A live run tells of new suspects only with its next event, so this has it close every incident.
fn last_words(site: &mut Site) -> Vec<Value> {
    site.pipeline["transforms"]["tagged"]["evict_after"] = "1ms".into();
    let tier = site.start();
    wait_until(|| site.incidents().iter().all(|event| event["incident"]["status"] == "closed"));
    tier.stop().exits(0);
    site.incidents()
}

/// Each step's lines of each member, with the members' lags.
fn steps(recording: &str) -> BTreeMap<(i64, usize), String> {
    let mut steps = BTreeMap::<_, String>::new();
    for (number, member) in MEMBERS.iter().enumerate() {
        let mut second = 0;
        for line in recorded(recording, member).lines() {
            let time = |line: Value| line["ts"].as_str()?.parse::<jiff::Timestamp>().ok();
            second =
                serde_json::from_str(line).ok().and_then(time).map_or(0, |time| time.as_second()).max(second);
            steps.entry(((second + LAGS[number]) / STEP, number)).or_default().extend([line, "\n"]);
        }
    }
    steps
}

/// Every sidecar calls its log `etcd.log`, as on hosts that are set up alike.
fn sidecar(tier: &Tier) -> Invocation {
    let sink = json!({ "type": "http", "uri": format!("http://{}", tier.address), "compression": "gzip" });
    let mut pipeline = pipeline(json!({ "type": "file", "include": ["etcd.log"], "follow": true }), sink);
    pipeline["transforms"]["parsed"]["cluster_name"] = "prod".into();
    pipeline["sinks"]["out"]["batch"] = json!({ "timeout_secs": 0.01 });
    invoke("run", &pipeline).file("etcd.log", "")
}

fn agrees_with_the_report(recording: &str, kind_and_scope: [&str; 2]) {
    let mut site = site_with_state();
    let tier = site.start();
    let sidecars = MEMBERS.map(|_| sidecar(&tier));
    let logs = sidecars.each_ref().map(|it| File::options().append(true).open(it.path("etcd.log")).unwrap());
    let (sidecars, mut written) = (sidecars.map(Invocation::start), 0);
    for ((_, member), lines) in steps(recording) {
        (&logs[member]).write_all(lines.as_bytes()).unwrap();
        written += lines.lines().count();
        wait_until(|| site.count_logs() == written);
    }
    for sidecar in sidecars {
        sidecar.signal(Signal::TERM);
        sidecar.wait().exits(0);
    }
    tier.stop().exits(0).says("of an earlier tier");

    let direct = with_logs(recording, etcdship(&MEMBERS)).run().logs();
    assert_eq!((site.count_logs(), ids(&site.logs())), (direct.len(), ids(&direct)));
    let [event] = &last_words(&mut site)[..] else { panic!("{:#?}", site.incidents()) };
    assert_eq!([verdict(&event["incident"])], reported(recording)[..]);
    assert_eq!([&event["incident"]["kind"], &event["incident"]["scope"]], kind_and_scope);
    let stamps = site.logs().into_iter().filter_map(|record| record.get("incident_id").map(Value::to_string));
    assert_eq!(BTreeSet::from_iter(stamps), [event["incident_id"].to_string()].into());
}

#[test]
fn a_member_that_is_cut_off_is_no_outage() {
    agrees_with_the_report("leader_cut", ["peer_unreachable", "member"]);
}

#[test]
fn an_outage_that_three_sidecars_see_is_one_incident() {
    agrees_with_the_report("followers_killed", ["quorum_loss", "cluster"]);
}

#[test]
fn clones_stay_apart_by_their_names() {
    let mut site = site_with_state();
    let tier = site.start();
    let steps = steps("followers_killed");
    for (index, ((_, member), lines)) in steps.iter().enumerate() {
        // The third has only started, as the others did, and has had no trouble.
        let clones = ["one", "two", "calm"].into_iter().take(if index < 2 { 3 } else { 2 });
        clones.for_each(|clone| tier.post(&format!("/?cluster_name={clone}&stream={member}"), lines).is_ok());
    }
    tier.stop().exits(0);
    let logs = site.logs();
    assert_eq!(ids(&logs).len(), logs.len());
    assert_eq!(BTreeSet::from_iter(logs.iter().filter_map(|record| record["cluster_id"].as_str())).len(), 1);
    let mut found = last_words(&mut site);
    found.sort_by_key(|event| event["cluster_name"].to_string());
    let found = found.iter().map(|event| json!([event["cluster_name"], verdict(&event["incident"])]));
    let expected = &reported("followers_killed")[0];
    assert_eq!(Value::from_iter(found), json!([["one", expected], ["two", expected]]));
}

#[test]
fn a_kill_loses_nothing_that_was_answered() {
    let (site, mut answered) = (site_with_state(), BTreeSet::new());
    for life in 0..3 {
        let tier = site.start();
        let messages =
            (0..24).map(|sender| Vec::from_iter((0..50).map(|at| format!("{life} {sender} {at}"))));
        let send = |messages: Vec<String>| {
            let body = String::from_iter(messages.iter().map(|message| line(message)));
            (tier.send(&format!("/?stream={}", messages[0].replace(' ', "-")), "", body), messages)
        };
        let mut waiting = Vec::from_iter(messages.map(send));
        for (mut wire, messages) in waiting.drain(..8) {
            wire.answer().is_ok();
            answered.extend(messages);
        }
        tier.running.signal(Signal::KILL);
        assert_eq!(tier.running.wait().status, None);
        let delivered = site.logs().into_iter().map(|record| record["message"].as_str().unwrap().to_owned());
        assert!(answered.is_subset(&delivered.collect()));
    }
}

#[test]
fn a_restart_remembers_who_each_stream_is() {
    let site = site_with_state();
    let say_hello = |tier: Tier| {
        MEMBERS.iter().for_each(|member| tier.post(&format!("/?stream={member}"), line("hello")).is_ok());
        tier.stop().exits(0);
        let names = ["member_name", "member_id", "cluster_id", "etcd_version"];
        Vec::from_iter(site.logs().iter().rev().take(3).map(|record| names.map(|name| record[name].clone())))
    };
    let tier = site.start();
    MEMBERS
        .iter()
        .for_each(|member| tier.post(&format!("/?stream={member}"), recorded("healthy", member)).is_ok());
    let before = say_hello(tier);
    assert!(before.as_flattened().iter().all(Value::is_string) && before[0] != before[1], "{before:?}");
    assert_eq!(say_hello(site.start()), before);
}
