//! Keeps the final event of each incident, ranks the incidents, and keeps the text of the lines that they cite.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use super::model::IncidentGroup;
use crate::incidents::{Cause, Confidence, Incident, Kind, Severity};
use crate::record::{Record, Timestamp};
use crate::wording::shortened;

/// Limit: Incidents listed in a report. The most severe are kept, and the rest are only counted in `incident_groups`.
const MAX_LISTED: usize = 5000;
/// Limit: Incidents shown in full, with their cited lines, in an HTML report. The rest are summarised.
pub const MAX_WITH_LINES: usize = 50;
const MAX_LINES: usize = 8192;
/// Cited lines are pruned at this count, which is well over what [`MAX_WITH_LINES`] incidents can cite.
const MAX_KEPT_LINES: usize = 4096;
const LINE_CHARACTERS: usize = 2000;

pub type CitedLines = HashMap<(String, u64), String>;

#[derive(Default)]
pub struct Incidents {
    /// The most severe first, and among equals the first to end.
    listed: BTreeMap<(Reverse<Rank>, u64), Box<Incident>>,
    ended: u64,
    groups: BTreeMap<(Reverse<Severity>, Kind, Cause), IncidentGroup>,
    /// The latest cited lines, oldest first, kept until their incidents end.
    fresh_lines: std::collections::VecDeque<((String, u64), String)>,
    lines: CitedLines,
    /// The rank that an incident must beat for its lines to be kept.
    least_with_lines: Option<Rank>,
}

type Rank = (Severity, Urgency, u64, Confidence, u64, u64, Reverse<Timestamp>);

/// Among incidents of one severity. A full quota is an outage to come, and any other risk can wait.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Risk,
    Trouble,
    QuotaRisk,
}

/// Outages are ranked by their harm. Among lesser incidents, the better explained comes first.
fn rank(incident: &Incident) -> Rank {
    let failures = incident.failed_requests + incident.abandoned_requests;
    let harm =
        if incident.severity == Severity::Critical { failures + incident.leaderless_ms / 100 } else { 0 };
    let urgency = match (incident.kind, incident.reason.as_deref()) {
        (Kind::Risk, Some("quota_near" | "quota_forecast")) => Urgency::QuotaRisk,
        (Kind::Risk, _) => Urgency::Risk,
        _ => Urgency::Trouble,
    };
    (
        incident.severity,
        urgency,
        harm,
        incident.confidence,
        failures + incident.slow_requests,
        incident.duration_ms,
        Reverse(incident.started_at),
    )
}

impl Incidents {
    pub fn keep_line(&mut self, record: Record<'_>) {
        if self.fresh_lines.len() == MAX_LINES {
            self.fresh_lines.pop_front();
        }
        let file = record.origin.log_file.as_ref().unwrap_or(&record.origin.log_stream);
        self.fresh_lines.push_back((
            (file.clone(), record.fields.log_line),
            shortened(record.raw(), LINE_CHARACTERS).into_owned(),
        ));
    }

    /// Every incident of a finite input ends with one `closed` or `ongoing` event.
    pub fn read(&mut self, event: Record<'_>, [since, until]: [Timestamp; 2]) {
        let object = event
            .fields
            .incident
            .filter(|_| matches!(event.event_name(), "incident.closed" | "incident.ongoing"));
        let incident = object.and_then(|members| {
            serde_json::from_str::<Incident>(&["{", event.escaped(members), "}"].concat()).ok()
        });
        let reaches_window = |incident: &Incident| {
            let lasts = incident.close_reason.is_none() && incident.kind != Kind::Latency;
            incident.started_at <= until && (incident.ended_at >= since || lasts)
        };
        let Some(incident) = incident.filter(reaches_window) else { return };
        let Incident { severity, kind, cause, started_at, .. } = incident;
        let empty = IncidentGroup {
            severity,
            kind,
            cause,
            count: 0,
            total_ms: 0,
            first_at: started_at,
            last_at: started_at,
        };
        let group = self.groups.entry((Reverse(severity), kind, cause)).or_insert(empty);
        (group.count, group.total_ms) = (group.count + 1, group.total_ms + incident.duration_ms);
        (group.first_at, group.last_at) = (group.first_at.min(started_at), group.last_at.max(started_at));

        let rank = rank(&incident);
        let keeps_lines = Some(rank) > self.least_with_lines;
        if keeps_lines {
            for cited in &incident.evidence {
                let line = self
                    .fresh_lines
                    .iter()
                    .rev()
                    .find(|((file, line), _)| *line == cited.log_line && *file == cited.log_file);
                self.lines.extend(line.cloned());
            }
        }
        self.ended += 1;
        self.listed.insert((Reverse(rank), self.ended), Box::new(incident));
        if self.listed.len() > MAX_LISTED {
            self.listed.pop_last();
        }
        if keeps_lines {
            self.least_with_lines = self.listed.keys().nth(MAX_WITH_LINES).map(|(rank, _)| rank.0);
        }
        if self.lines.len() >= MAX_KEPT_LINES {
            self.keep_lines_of_most_severe();
        }
    }

    fn keep_lines_of_most_severe(&mut self) {
        let cited = self.listed.values().take(MAX_WITH_LINES).flat_map(|incident| &incident.evidence);
        let wanted: HashSet<(&str, u64)> =
            cited.map(|cited| (cited.log_file.as_str(), cited.log_line)).collect();
        self.lines.retain(|(file, line), _| wanted.contains(&(file.as_str(), *line)));
    }

    pub fn finish(mut self) -> (Vec<Incident>, Vec<IncidentGroup>, CitedLines) {
        self.keep_lines_of_most_severe();
        (
            self.listed.into_values().map(|incident| *incident).collect(),
            self.groups.into_values().collect(),
            self.lines,
        )
    }
}
