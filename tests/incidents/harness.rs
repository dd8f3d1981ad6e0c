//! Runs the report and the tracker on logs in memory.

use std::io::Read;

use etcdship::{Batch, IncidentTracker, LogReader, Timestamp};
use serde_json::Value;

use crate::binary::{Invocation, etcdship, repository};

/// The members' logs of a recording in `tests/fixtures/lab`, and its truth.
pub fn recording(name: &str) -> (Vec<String>, Value) {
    let folder = repository(&format!("tests/fixtures/lab/{name}"));
    let files = (1..).map_while(|member| std::fs::File::open(format!("{folder}/m{member}.log.gz")).ok());
    let logs = files.map(|file| {
        let mut log = String::new();
        flate2::read::GzDecoder::new(file).read_to_string(&mut log).unwrap();
        log
    });
    let truth = std::fs::read_to_string(format!("{folder}/truth.json")).unwrap();
    (logs.collect(), serde_json::from_str(&truth).unwrap())
}

/// The binary, with the logs as `logs/m0.log` and so on.
pub fn with_logs(arguments: &[&str], logs: &[String]) -> Invocation {
    let add = |run: Invocation, (member, log)| run.file(&format!("logs/m{member}.log"), log);
    logs.iter().enumerate().fold(etcdship(&[arguments, &["logs"]].concat()), add)
}

#[track_caller]
pub fn report(logs: &[String]) -> Value {
    serde_json::from_str(&with_logs(&["report", "--format", "json"], logs).run().is_quiet().stdout).unwrap()
}

#[track_caller]
pub fn report_of_pipe(log: &str) -> Value {
    serde_json::from_str(&etcdship(&["report", "--format", "json"]).feed(log).is_quiet().stdout).unwrap()
}

/// `critical quorum_loss closed`.
pub fn gist(incident: &Value) -> String {
    ["severity", "kind", "status"].map(|name| incident[name].as_str().unwrap()).join(" ")
}

/// The gist of each incident of a report, the earliest first.
pub fn gists(report: &Value) -> Vec<String> {
    let mut incidents = report["incidents"].as_array().unwrap().clone();
    incidents.sort_by_key(|incident| incident["started_at"].to_string());
    // Shown when a test fails.
    incidents
        .iter()
        .take(9)
        .for_each(|incident| println!("{}: {}", incident["started_at"], incident["summary"]));
    incidents.iter().map(gist).collect()
}

/// The incident events of the filter's stream.
pub fn events(logs: &[String]) -> Vec<Value> {
    let outcome = with_logs(&["--incidents"], logs).run();
    outcome.is_quiet().stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The tracker as a live source drives it: line by line, with ticks.
#[derive(Default)]
pub struct Live {
    tracker: IncidentTracker,
    readers: Vec<LogReader>,
    /// The gist of each event so far.
    pub told: Vec<String>,
}

impl Live {
    pub fn read(&mut self, member: usize, line: &str) {
        while self.readers.len() <= member {
            self.readers.push(LogReader::new(&format!("m{}", self.readers.len())));
        }
        let mut batch = self.readers[member].read(format!("{line}\n"));
        self.tracker.read(&mut batch);
        self.note(&batch);
    }

    pub fn tick(&mut self, now: Timestamp) {
        let batch = self.tracker.tick(now);
        self.note(&batch);
    }

    fn note(&mut self, batch: &Batch) {
        self.told.extend(batch.iter().filter_map(|record| {
            let field = |name: &str| Some(record.get(&format!("incident.{name}"))?.to_string());
            Some([field("severity")?, field("kind")?, field("status")?].join(" "))
        }));
    }

    pub fn last(&self) -> &str {
        self.told.last().map_or("", String::as_str)
    }
}
