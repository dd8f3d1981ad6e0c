//! The same lines give the same incidents, however they arrive.
//!
//! `RECORDINGS` may name a folder of other recordings, each a folder with a log for each member.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::binary::{Invocation, etcdship, repository, wait_until};
use crate::http::tier::{Site, invoke};
use crate::receiver::Receiver;

#[derive(Clone)]
pub struct Recording {
    pub name: String,
    /// Each member's lines, by the name of its stream.
    pub logs: BTreeMap<String, Vec<String>>,
}

fn time_of(line: &str) -> Option<Timestamp> {
    match serde_json::from_str::<Value>(line) {
        Ok(json) => json["ts"].as_str()?.parse().ok(),
        Err(_) => format!("{}Z", line.get(.."2026-01-01 00:00:00.000000".len())?).parse().ok(),
    }
}

fn calm_line(time: Timestamp) -> String {
    json!({ "level": "info", "ts": format!("{time:.6}"), "msg": "nothing to tell" }).to_string()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    paths.sort();
    paths
}

fn text(lines: &[String]) -> String {
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}

fn parsed(output: &str) -> Vec<Value> {
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

impl Recording {
    fn all() -> Vec<Self> {
        let folder = std::env::var("RECORDINGS").unwrap_or_else(|_| repository("tests/fixtures/lab"));
        let all = entries(Path::new(&folder))
            .into_iter()
            .filter(|path| path.is_dir())
            .map(|path| Self::read(&path));
        all.map(Self::with_calm_end).collect()
    }

    pub fn named(name: &str) -> Self {
        Self::read(Path::new(&repository(&format!("tests/fixtures/lab/{name}"))))
    }

    fn read(folder: &Path) -> Self {
        let log = |path: PathBuf| {
            let member = path.file_name()?.to_str()?.split_once(".log")?.0.to_owned();
            let file = std::fs::File::open(&path).unwrap();
            let text = match path.extension()? == "gz" {
                true => std::io::read_to_string(flate2::read::GzDecoder::new(file)),
                false => std::io::read_to_string(file),
            };
            Some((member, text.unwrap().lines().map(str::to_owned).collect()))
        };
        let name = folder.file_name().unwrap().to_string_lossy().into_owned();
        Self { name, logs: entries(folder).into_iter().filter_map(log).collect() }
    }

    /// A follower goes on to the present, where `report` ends with the log. After two calm hours that is the same.
    pub fn with_calm_end(mut self) -> Self {
        let last_of = |log: &Vec<String>| log.iter().rev().find_map(|line| time_of(line));
        let end =
            self.logs.values().filter_map(last_of).max().unwrap_or("2026-12-01T00:00:00Z".parse().unwrap());
        let later = [7200, 7201, 7202].map(|seconds| calm_line(end + Duration::from_secs(seconds)));
        self.logs.values_mut().for_each(|log| log.extend(later.clone()));
        self
    }

    fn lines(&self) -> usize {
        self.logs.values().map(Vec::len).sum()
    }

    fn command(&self, arguments: &[&str]) -> Invocation {
        let mut run = etcdship(&[arguments, &["--cluster", &self.name]].concat());
        run.command.args(self.logs.keys());
        self.logs.iter().fold(run, |run, (member, log)| run.file(member, text(log)))
    }

    fn records(&self) -> Vec<Value> {
        parsed(&self.command(&[]).run().exits(0).stdout)
    }

    /// What `report` lists.
    pub fn incidents(&self) -> Vec<Value> {
        let outcome = self.command(&["report", "--format=json"]).run();
        let report: Value = serde_json::from_str(&outcome.exits(0).stdout).unwrap();
        accounts(report["incidents"].as_array().unwrap())
    }

    /// What each member's sidecar would send, from what the filter has printed of all.
    fn through_sidecars(&self, printed: &str) -> Self {
        let records = |member: &String| {
            let stream = format!("\"log_stream\":\"{member}\"");
            (
                member.clone(),
                printed.lines().filter(|line| line.contains(&stream)).map(str::to_owned).collect(),
            )
        };
        Self { name: self.name.clone(), logs: self.logs.keys().map(records).collect() }
    }

    /// Each member's lines in pieces, which keep their order within a member and have any order among them.
    pub fn interleaved(&self, random: &mut fastrand::Rng) -> Vec<(&str, &[String])> {
        let mut left = Vec::from_iter(self.logs.iter().map(|(member, log)| (member.as_str(), &log[..])));
        let (mut pieces, most) = (Vec::new(), (self.lines() / [1, 4, 16][random.usize(..3)]).max(2));
        while !left.is_empty() {
            let pick = random.usize(..left.len());
            let (member, log) = &mut left[pick];
            // A request ends any open record, so none begins inside a panic.
            let is_start = |at: &usize| log[*at].starts_with('{') || log[*at].starts_with("20");
            let (piece, rest) =
                log.split_at((random.usize(1..most)..log.len()).find(is_start).unwrap_or(log.len()));
            pieces.push((*member, piece));
            *log = rest;
            left.retain(|(_, log)| !log.is_empty());
        }
        pieces
    }
}

/// All of each incident that does not depend on the files' names, the earliest first.
fn accounts<'a>(incidents: impl IntoIterator<Item = &'a Value>) -> Vec<Value> {
    let account = |incident: &Value| {
        let mut incident = incident.clone();
        let (summary, name) = (incident["summary"].as_str().unwrap(), incident["cluster_name"].as_str());
        // The name can begin any sentence.
        let named = format!(". {} ", name.unwrap_or("The cluster"));
        incident["summary"] = format!(". {summary}").replace(&named, ". The cluster ")[2..].into();
        incident
            .as_object_mut()
            .unwrap()
            .retain(|key, _| !["id", "next_steps", "cluster_name"].contains(&&**key));
        for citation in incident["evidence"].as_array_mut().unwrap() {
            citation.as_object_mut().unwrap().retain(|key, _| !key.starts_with("log_") && key != "record_id");
        }
        incident
    };
    let mut accounts = Vec::from_iter(incidents.into_iter().map(account));
    accounts.sort_by_key(|account| format!("{} {}", account["started_at"], account["kind"]));
    accounts
}

/// The last event of each of a cluster's incidents.
pub fn final_incidents(records: &[Value], cluster: &str) -> Vec<Value> {
    let events = records.iter().filter(|it| it["record_type"] == "incident" && it["cluster_name"] == cluster);
    accounts(
        BTreeMap::from_iter(events.map(|it| (it["incident_id"].to_string(), &it["incident"]))).into_values(),
    )
}

#[track_caller]
pub fn assert_same(found: &[Value], expected: &[Value], case: &str) {
    let summaries = |all: &[Value]| Value::from_iter(all.iter().map(|incident| incident["summary"].clone()));
    assert_eq!(
        found.len(),
        expected.len(),
        "{case}: {:#} is not {:#}",
        summaries(found),
        summaries(expected)
    );
    for (found, expected) in found.iter().zip(expected) {
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(&found[key], value, "{case}: `{key}` of {}", expected["summary"]);
        }
    }
}

/// The events of a run that resumes from this state and finds that the input has ended.
fn end_of_input(state: &Path) -> Vec<Value> {
    parsed(
        &etcdship(&["--state-dir", state.to_str().unwrap(), "empty"]).file("empty", "").run().exits(0).stdout,
    )
}

/// All that `-f` prints, and then what is left open.
fn followed(recording: &Recording, logs: usize) -> Vec<Value> {
    let state = TempDir::new().unwrap();
    let mut follower = recording.command(&["-f", "--state-dir", state.path().to_str().unwrap()]).start();
    let (mut next, mut records, mut seen) = (follower.lines(), Vec::new(), 0);
    while let Some(line) = next() {
        records.push(serde_json::from_str::<Value>(&line).unwrap());
        if records[records.len() - 1]["record_type"] == "log" {
            seen += 1;
            if seen == logs {
                follower.signal(Signal::TERM);
            }
        }
    }
    follower.wait().exits(0);
    [records, end_of_input(state.path())].concat()
}

/// All that a central tier writes, which is restarted halfway, and then what is left open.
fn posted(clusters: &[&[(String, String)]]) -> Vec<Value> {
    let mut site = Site::new(json!({}));
    let state = site.folder.path().join("state");
    site.pipeline["state_dir"] = json!(state);
    for half in 0..2 {
        let tier = site.start();
        let posts = clusters.iter().filter_map(|posts| posts.chunks(posts.len().div_ceil(2)).nth(half));
        posts.flatten().for_each(|(target, body)| tier.post(target, body).is_ok());
        tier.stop().exits(0);
    }
    let written = std::fs::read_to_string(site.folder.path().join("out.json")).unwrap();
    [parsed(&written), end_of_input(&state)].concat()
}

fn posts(recording: &Recording, cluster: &str, random: &mut fastrand::Rng) -> Vec<(String, String)> {
    let post = |(member, lines)| (format!("/?cluster_name={cluster}&stream={member}"), text(lines));
    recording.interleaved(random).into_iter().map(post).collect()
}

fn logs_of(records: &[Value]) -> Vec<&Value> {
    records.iter().filter(|record| record["record_type"] == "log").collect()
}

fn stamps(records: &[Value]) -> Vec<[&Value; 5]> {
    let names = ["record_id", "request_id", "request_primary", "incident_id", "incident_severity"];
    logs_of(records).into_iter().map(|record| names.map(|name| &record[name])).collect()
}

/// One recording, once it has been read from files.
struct Case {
    expected: Vec<Value>,
    records: Vec<Value>,
    /// The name of a cluster and its posts, for raw lines and for sidecars' records.
    posts: [(String, Vec<(String, String)>); 2],
}

fn check_files_and_pipes(recording: &Recording, expected: Vec<Value>, seed: u64) -> Case {
    let (name, output) = (&recording.name, recording.command(&[]).run().exits(0).stdout.clone());
    let (records, mut random) = (parsed(&output), fastrand::Rng::with_seed(seed));
    assert_same(&final_incidents(&records, name), &expected, &format!("{name} from files"));

    let again = parsed(&etcdship(&[]).feed(&output).exits(0).stdout);
    assert_same(&final_incidents(&again, name), &expected, &format!("{name} from its own output"));

    let printed = followed(recording, logs_of(&records).len());
    assert_same(&final_incidents(&printed, name), &expected, &format!("{name} followed"));
    assert!(stamps(&printed) == stamps(&records), "{name}: a follower gives other stamps, or another order");

    let posts =
        [("lines", recording), ("records", &recording.through_sidecars(&output))].map(|(form, sent)| {
            let cluster = format!("{name}-{form}-{seed}");
            (cluster.clone(), posts(sent, &cluster, &mut random))
        });
    Case { expected, records, posts }
}

/// All go to one central tier.
fn check_posts(cases: &[Case]) {
    let all = Vec::from_iter(cases.iter().flat_map(|case| &case.posts).map(|(_, posts)| &posts[..]));
    let written = posted(&all);
    let requests = |records: &[&Value]| {
        let count = |test: fn(&Value) -> bool| records.iter().filter(|record| test(record)).count();
        [count(|it| it["request_id"].is_string()), count(|it| it["request_primary"] == true)]
    };
    for (case, (cluster, _)) in
        cases.iter().flat_map(|case| case.posts.iter().map(move |posts| (case, posts)))
    {
        assert_same(&final_incidents(&written, cluster), &case.expected, cluster);
        let mut logs = logs_of(&written);
        logs.retain(|record| record["cluster_name"] == **cluster);
        assert_eq!(requests(&logs), requests(&logs_of(&case.records)), "{cluster}");
    }
}

#[test]
fn files_a_follower_posts_in_any_interleaving_and_its_own_output_give_the_same_incidents() {
    let (all, seed) = (Recording::all(), std::env::var("SEED").map_or(0, |seed| seed.parse().unwrap()));
    assert!(!all.is_empty());
    // Two at a time, as each spends part of its time waiting.
    std::thread::scope(|scope| {
        for half in all.chunks(all.len().div_ceil(2)) {
            let check = |(it, seed): (&Recording, u64)| check_files_and_pipes(it, it.incidents(), seed);
            scope.spawn(move || check_posts(&Vec::from_iter(half.iter().zip(seed..).map(check))));
        }
    });
}

#[test]
fn one_line_with_a_wrong_date_changes_no_incident() {
    let recording = Recording::named("followers_killed").with_calm_end();
    let (expected, log) = (recording.incidents(), &recording.logs["m1"]);
    let mut cases = Vec::new();
    let in_outage = log.len() * 2 / 3;
    let hour_ahead = time_of(&log[in_outage]).unwrap() + Duration::from_secs(3600);
    let [year_2099, year_1970] =
        ["2099-01-01T00:00:00Z", "1970-01-01T00:00:01Z"].map(|time| time.parse().unwrap());
    for (seed, (at, time)) in
        (0..).zip([(in_outage, year_2099), (in_outage, hour_ahead), (in_outage, year_1970), (0, year_2099)])
    {
        let mut spoilt = recording.clone();
        spoilt.logs.get_mut("m1").unwrap().insert(at, calm_line(time));
        cases.push(check_files_and_pipes(&spoilt, expected.clone(), seed));
    }
    check_posts(&cases);
}

#[test]
fn a_follower_that_is_stopped_in_a_backlog_goes_on_in_order() {
    let mut recording = Recording::named("followers_killed").with_calm_end();
    // Enough for a stop to find every file half read.
    for log in recording.logs.values_mut() {
        let (start, padding) = (time_of(&log[0]).unwrap(), "x".repeat(3000));
        let early =
            |second: u64| calm_line(start - Duration::from_secs(1000 - second)).replace("tell", &padding);
        log.splice(0..0, (0..1000).map(early));
    }
    let (folder, mut records) = (TempDir::new().unwrap(), Vec::<Value>::new());
    for (member, log) in &recording.logs {
        std::fs::write(folder.path().join(member), text(log)).unwrap();
    }
    for stop_at in [100, recording.lines()] {
        let mut run = etcdship(&["-f", "--state-dir", "state", "--cluster", &recording.name]);
        run.command.args(recording.logs.keys()).current_dir(folder.path());
        let mut follower = run.start();
        let (mut next, mut seen) = (follower.lines(), logs_of(&records).len());
        while let Some(line) = next() {
            records.push(serde_json::from_str(&line).unwrap());
            if records[records.len() - 1]["record_type"] == "log" {
                seen += 1;
                (seen == stop_at).then(|| follower.signal(Signal::TERM));
            }
        }
        follower.wait().exits(0);
        assert!(stop_at > 100 || seen < recording.lines(), "the stop came too late to show anything");
    }
    let ids = |records: &[Value]| Vec::from_iter(logs_of(records).iter().map(|it| it["record_id"].clone()));
    assert!(ids(&records) == ids(&recording.records()));
    assert_same(&final_incidents(&records, &recording.name), &recording.incidents(), "stopped");
}

#[test]
fn a_backlog_pages_only_for_what_is_going_on_at_its_end() {
    let receiver = Receiver::accepting();
    let mut site = Site::new(json!({}));
    site.pipeline["transforms"]["tagged"]["reorder_wait"] = "9s".into();
    site.pipeline["sinks"]["pager"] = json!({
        "type": "alertmanager", "inputs": ["tagged"], "endpoints": [receiver.url], "catch_up_wait": "4s",
    });
    invoke("validate", &site.pipeline).run().exits(0);
    let (tier, recording) = (site.start(), Recording::named("followers_killed"));
    let end: Timestamp = recording.incidents()[0]["ended_at"].as_str().unwrap().parse().unwrap();
    let start: Timestamp = recording.incidents()[0]["started_at"].as_str().unwrap().parse().unwrap();
    let middle = start + end.duration_since(start) / 2;
    let halves =
        |log: &[String]| log.iter().position(|line| time_of(line) > Some(middle)).unwrap_or(log.len());
    let post = |cluster: &str, member: &str, lines: &[String]| {
        tier.post(&format!("/?cluster_name={cluster}&stream={member}"), text(lines)).is_ok();
    };
    for (member, log) in &recording.logs {
        post("goes-on", member, &log[..halves(log)]);
    }
    // The survivor's sidecar pauses in the middle of the outage, for longer than the pager would wait by itself.
    let (survivor, log) = recording.logs.iter().max_by_key(|(_, log)| halves(log)).unwrap();
    recording
        .logs
        .iter()
        .filter(|(member, _)| *member != survivor)
        .for_each(|(member, log)| post("over", member, log));
    post("over", survivor, &log[..halves(log)]);
    wait_until(|| site.incidents().iter().any(|it| it["cluster_name"] == "over" && it["level"] == "error"));
    std::thread::sleep(Duration::from_secs(5));
    post("over", survivor, &log[halves(log)..]);

    wait_until(|| final_incidents(&site.incidents(), "over").iter().all(|it| it["status"] == "closed"));
    wait_until(|| !receiver.records().is_empty());
    tier.stop().exits(0);
    assert!(receiver.records().iter().all(|alert| alert["labels"]["cluster_name"] == "goes-on"));
}
