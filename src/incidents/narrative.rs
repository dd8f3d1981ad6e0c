//! An incident as users see it, put together from its evidence and its diagnosis.

use std::time::Duration;

use super::assess::{Assessment, Facts};
use super::next_steps::next_steps;
use super::notes::note;
use super::open_incident::{Cited, OpenIncident};
use super::placeholders::Placeholders;
use super::summary::Summary;
use super::{Citation, CloseReason, Incident, Status, rules};

/// The state of an incident at the time of an event.
#[derive(Clone, Copy)]
pub struct State<'a> {
    pub status: Status,
    pub close_reason: Option<CloseReason>,
    /// Whether the trouble continues. An incident stays open for a while after its trouble has ended.
    pub goes_on: bool,
    pub cluster_name: Option<&'a str>,
}

pub fn describe(
    incident: &OpenIncident,
    facts: &Facts<'_>,
    assessment: Assessment,
    state: State<'_>,
) -> Incident {
    let (evidence, roster) = (facts.evidence, facts.roster);
    let diagnosis = &rules::diagnose(facts, assessment.kind);
    let placeholders = Placeholders { facts, diagnosis };
    let millis = |duration: Duration| ((duration.as_micros() + 500) / 1000) as u64;
    let citation = |cited: &Cited| Citation {
        timestamp: cited.time,
        kind: cited.evidence_kind,
        log_file: cited.file.clone(),
        log_line: cited.line,
        record_id: cited.record_id,
        note: note(cited, roster),
    };
    let mut citations: Vec<Citation> = incident.cited.iter().map(citation).collect();
    citations.sort_by_key(|citation| citation.timestamp);
    Incident {
        settling: incident.is_settling && state.status != Status::Closed,
        id: incident.id,
        status: state.status,
        close_reason: state.close_reason,
        kind: assessment.kind,
        scope: assessment.scope,
        severity: assessment.severity,
        cluster_name: state.cluster_name.map(str::to_owned),
        cluster_id: None,
        started_at: incident.started_at,
        ended_at: incident.last_evidence,
        duration_ms: millis(incident.last_evidence.since(incident.started_at)),
        leaderless_ms: millis(evidence.leaderless()),
        slow_requests: evidence.slow_requests,
        failed_requests: evidence.failed_requests,
        abandoned_requests: evidence.abandoned_requests,
        worst_ms: millis(evidence.worst),
        cause: diagnosis.cause,
        reason: diagnosis.reason.map(str::to_owned),
        offender: diagnosis.finding.offender(facts),
        exhausted_at: facts.forecast().map(|forecast| forecast.exhausted_at),
        confidence: diagnosis.finding.confidence,
        suspects: diagnosis.finding.suspects.iter().filter_map(|&who| roster[who].id).collect(),
        summary: Summary { incident, facts, assessment, diagnosis, state }.write(),
        reasoning: placeholders.in_prose(diagnosis.finding.reasoning),
        next_steps: next_steps(incident, placeholders, &citations),
        evidence: citations,
    }
}
