//! What has arrived, and from which run.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use serde_json::{Value, json};

use crate::pipe::Fate;
use crate::rotation::Scheme;

#[derive(Clone, Copy)]
struct Arrival {
    id: u128,
    run: u64,
}

pub struct Ledger {
    /// These three are by the line's number.
    lines: Vec<Vec<Arrival>>,
    piped: Vec<Vec<Arrival>>,
    posted: Vec<Vec<Arrival>>,
    /// Each incident's closing events, or none while it is open.
    incidents: BTreeMap<String, Vec<Value>>,
    checks_order: bool,
    /// Lines that came before the one above them in their file.
    early: Vec<usize>,
    /// What earlier runs have read has all been delivered.
    oldest_expected_run: u64,
    pub records: u64,
}

impl Ledger {
    pub fn new(lines: u64, checks_order: bool) -> Self {
        Self {
            lines: vec![Vec::new(); lines as usize],
            piped: Vec::new(),
            posted: Vec::new(),
            incidents: BTreeMap::new(),
            checks_order,
            early: Vec::new(),
            oldest_expected_run: 0,
            records: 0,
        }
    }

    pub fn expect_nothing_before(&mut self, run: u64) {
        self.oldest_expected_run = run;
    }

    pub fn add(&mut self, record: &str) {
        if let Some(n) = self.store(record).filter(|_| self.checks_order) {
            let above = n.checked_sub(Scheme::ALL.len());
            self.early.extend(above.filter(|&above| self.lines[above].is_empty()).map(|_| n));
        }
    }

    /// A dead letter is ahead of what its run has left in the buffer.
    pub fn add_dead_letter(&mut self, record: &str) {
        self.store(record);
    }

    /// Returns the number of a file's line.
    fn store(&mut self, record: &str) -> Option<usize> {
        self.records += 1;
        // Parsing millions of records would take a debug build longer than the trial.
        let kinds = [
            (r#""n":"#, &mut self.lines),
            (r#""piped":"#, &mut self.piped),
            (r#""posted":"#, &mut self.posted),
        ];
        for (index, (key, lines)) in kinds.into_iter().enumerate() {
            let Some(n) = number_after(record, key).map(|n| n as usize) else { continue };
            let id = u128::from_str_radix(&after(record, r#""record_id":""#).unwrap()[..32], 16).unwrap();
            let run = number_after(record, r#""run":""#).unwrap();
            assert!(run >= self.oldest_expected_run, "this came after a stop that drained: {record}");
            lines.resize(lines.len().max(n + 1), Vec::new());
            lines[n].push(Arrival { id, run });
            return (index == 0).then_some(n);
        }
        self.store_event(record);
        None
    }

    fn store_event(&mut self, record: &str) {
        let mut event: Value = serde_json::from_str(record).unwrap();
        assert_eq!(event["record_type"], "incident", "{record}");
        let closings = self.incidents.entry(event["incident_id"].to_string()).or_default();
        if event["event_name"] == "incident.closed" {
            // These name files as they were called just then.
            let mut incident = event["incident"].take();
            incident["next_steps"].take();
            incident["evidence"]
                .as_array_mut()
                .unwrap()
                .iter_mut()
                .for_each(|line| _ = line["log_file"].take());
            closings.push(json!([event["record_id"], incident]));
        }
    }

    pub fn has_last(&self, count: usize) -> bool {
        self.lines.iter().rev().take(count).all(|arrivals| !arrivals.is_empty())
    }

    /// Returns how many duplicates and incidents there were.
    pub fn files_must_equal(&self, unbroken: &Self, clean_stops: &HashSet<u64>) -> (usize, usize) {
        must_have("files", &self.lines, 0..self.lines.len());
        assert!(self.early.is_empty(), "lines came out of order: {:?}", self.early);
        for (n, (arrivals, wanted)) in self.lines.iter().zip(&unbroken.lines).enumerate() {
            assert_eq!(wanted.len(), 1, "line {n} in the unbroken run");
            assert!(arrivals.iter().all(|arrival| arrival.id == wanted[0].id), "line {n} has another id");
            let runs = || arrivals.iter().map(|arrival| arrival.run);
            if let Some(stopped) = runs().filter(|run| clean_stops.contains(run)).min() {
                assert_eq!(runs().max(), Some(stopped), "line {n} was read again after a clean stop");
            }
        }
        assert!(!unbroken.incidents.is_empty(), "the logs have no incidents");
        for (id, closings) in &self.incidents {
            let wanted =
                unbroken.incidents.get(id).unwrap_or_else(|| panic!("{id} is extra: {}", json!(closings)));
            assert!(!closings.is_empty(), "{id} was never closed");
            closings.iter().for_each(|closing| assert_eq!(Some(closing), wanted.last()));
        }
        assert_eq!(self.incidents.len(), unbroken.incidents.len(), "incidents are missing");
        (self.lines.iter().map(|arrivals| arrivals.len() - 1).sum(), self.incidents.len())
    }

    /// Returns how many duplicates there were.
    pub fn posts_must_be_whole(&self, acknowledged: u64) -> usize {
        must_have("http source", &self.posted, 0..acknowledged as usize);
        must_keep_ids("http source", &self.posted);
        self.posted.iter().map(|arrivals| arrivals.len() - 1).sum()
    }

    /// Only a kill may cost lines. Returns how many, and how long before its kill the oldest was read.
    pub fn pipe_losses(&self, fates: &[Fate]) -> (usize, Duration) {
        must_have("pipe", &self.piped, (0..fates.len()).filter(|&n| matches!(fates[n], Fate::Stopped)));
        must_keep_ids("pipe", &self.piped);
        let lost = missing(&self.piped, 0..fates.len());
        let ages =
            lost.iter().filter_map(|&n| if let Fate::Killed(age) = fates[n] { Some(age) } else { None });
        (lost.len(), ages.max().unwrap_or_default())
    }
}

fn missing(lines: &[Vec<Arrival>], wanted: impl Iterator<Item = usize>) -> Vec<usize> {
    wanted.filter(|&n| lines.get(n).is_none_or(Vec::is_empty)).collect()
}

fn must_have(source: &str, lines: &[Vec<Arrival>], wanted: impl Iterator<Item = usize>) {
    let lost = missing(lines, wanted);
    assert!(
        lost.is_empty(),
        "{source}: {} lines were lost, from {:?}",
        lost.len(),
        &lost[..lost.len().min(20)]
    );
}

/// Each line has one id, which is its own.
fn must_keep_ids(source: &str, lines: &[Vec<Arrival>]) {
    let mut ids = HashSet::new();
    for (n, arrivals) in lines.iter().enumerate().filter(|(_, arrivals)| !arrivals.is_empty()) {
        assert!(arrivals.iter().all(|it| it.id == arrivals[0].id), "{source}: line {n} has several ids");
        assert!(ids.insert(arrivals[0].id), "{source}: line {n} has the id of another");
    }
}

fn after<'a>(record: &'a str, key: &str) -> Option<&'a str> {
    Some(&record[memchr::memmem::find(record.as_bytes(), key.as_bytes())? + key.len()..])
}

fn number_after(record: &str, key: &str) -> Option<u64> {
    after(record, key)?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
