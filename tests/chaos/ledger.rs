//! What has arrived, and from which run.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Value, json};

use crate::rotation::Scheme;

#[derive(Clone, Copy)]
struct Arrival {
    id: u128,
    run: u64,
}

pub struct Ledger {
    /// By the line's number.
    lines: Vec<Vec<Arrival>>,
    /// Each incident's closing events, or none while it is open.
    incidents: BTreeMap<String, Vec<Value>>,
    /// Lines that came before the one above them in their log.
    early: Vec<usize>,
    pub records: u64,
}

impl Ledger {
    pub fn new(lines: u64) -> Self {
        Self {
            lines: vec![Vec::new(); lines as usize],
            incidents: BTreeMap::new(),
            early: Vec::new(),
            records: 0,
        }
    }

    pub fn add(&mut self, record: &str) {
        self.records += 1;
        // Parsing millions of records would take a debug build longer than the trial.
        if let Some(n) = number_after(record, r#""n":"#) {
            let id = u128::from_str_radix(&after(record, r#""record_id":""#).unwrap()[..32], 16).unwrap();
            let run = number_after(record, r#""run":""#).unwrap();
            let above = (n as usize).checked_sub(Scheme::ALL.len());
            self.early.extend(above.filter(|&above| self.lines[above].is_empty()).map(|_| n as usize));
            return self.lines[n as usize].push(Arrival { id, run });
        }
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
    pub fn must_equal(&self, unbroken: &Self, drained_runs: &HashSet<u64>) -> (usize, usize) {
        let lost: Vec<usize> = (0..self.lines.len()).filter(|&n| self.lines[n].is_empty()).collect();
        assert!(lost.is_empty(), "{} lines were lost, from {:?}", lost.len(), &lost[..lost.len().min(20)]);
        assert!(self.early.is_empty(), "lines came out of order: {:?}", self.early);
        for (n, (arrivals, wanted)) in self.lines.iter().zip(&unbroken.lines).enumerate() {
            assert_eq!(wanted.len(), 1, "line {n} in the unbroken run");
            assert!(arrivals.iter().all(|arrival| arrival.id == wanted[0].id), "line {n} has another id");
            let runs = || arrivals.iter().map(|arrival| arrival.run);
            if let Some(drained) = runs().filter(|run| drained_runs.contains(run)).min() {
                assert_eq!(runs().max(), Some(drained), "line {n} came again after a stop that drained");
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
}

fn after<'a>(record: &'a str, key: &str) -> Option<&'a str> {
    Some(&record[memchr::memmem::find(record.as_bytes(), key.as_bytes())? + key.len()..])
}

fn number_after(record: &str, key: &str) -> Option<u64> {
    after(record, key)?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
