//! What to do about an incident: the fix first. Each step is a shell command with its purpose as a comment, or only
//! the comment.

use std::time::Duration;

use super::assess::Facts;
use super::open_incident::OpenIncident;
use super::placeholders::{Placeholders, inert};
use super::rules::{Advice, Diagnosis, REPLACE, Repeat, Source};
use super::{Cause, Citation, Confidence, turning_points};
use crate::etcd::catalogue::reasons::When;
use crate::record::Timestamp;
use crate::record::text::printable;
use crate::wording::shell_word;

/// This many digits of a record's id distinguish it from the other records of an incident's period.
const ID_DIGITS: usize = 6;

pub fn next_steps(
    incident: &OpenIncident,
    placeholders: Placeholders<'_>,
    citations: &[Citation],
) -> Vec<String> {
    let Placeholders { facts, diagnosis } = placeholders;
    let mut steps = Vec::with_capacity(5);
    let is_back = diagnosis.finding.suspects.iter().all(|&who| facts.roster[who].is_serving());
    match diagnosis.source {
        // These would undo the repair.
        Source::Catalogue(row, _) if is_back && (row.command == "replace" || row.when == When::Join) => {}
        Source::Rule(rule) => add_advice(rule.advice, placeholders, &mut steps),
        Source::Catalogue(row, _) if row.command == "replace" => {
            add_advice(REPLACE, placeholders, &mut steps)
        }
        Source::Catalogue(row, _) => {
            steps.push(placeholders.in_step(row.command.trim_start_matches('-'), row.fix))
        }
    }
    let inputs = &*inputs(incident, facts);
    // Some formats give whole seconds only.
    let times =
        [incident.started_at, incident.last_evidence.plus(Duration::from_secs(1))].map(Timestamp::rfc3339);
    let [since, until] = times.each_ref().map(whole_second);
    let lines = |filter: &str, purpose: &str| {
        ["etcdship", inputs, " --since ", since, "Z --until ", until, "Z", filter, "  # ", purpose].concat()
    };
    let is_open_question = diagnosis.finding.confidence != Confidence::High
        && diagnosis.cause != Cause::Planned
        && diagnosis.reason.is_none();
    if is_open_question && !facts.roster.is_single() {
        let missing = facts.missing_logs();
        if !missing.is_empty() || facts.roster.logs() < 2 {
            let whose =
                if missing.is_empty() { "the other members".into() } else { facts.roster.names(&missing) };
            let whose = &*inert(whose, &[' ']);
            steps.push(
                ["etcdship report", inputs, " OTHER_LOGS  # the logs of ", whose, " would settle it"]
                    .concat(),
            );
        }
    }
    if diagnosis.cause == Cause::ExpensiveRequest
        && facts.evidence.heaviest.is_some()
        && diagnosis.finding.culprit(facts).is_none()
    {
        steps.push(lines(" --tag large_request", "the stats lines give its address"));
    }
    let samples =
        if facts.roster.members.iter().any(|it| it.sampled.is_some()) { " --include-samples" } else { "" };
    steps.push(lines(&[samples, &only_turning_points(citations).unwrap_or_default()].concat(), "its lines"));
    steps
}

fn add_advice(advice: &[Advice], placeholders: Placeholders<'_>, steps: &mut Vec<String>) {
    let Placeholders { facts, diagnosis } = placeholders;
    for advice in advice.iter().filter(|advice| (advice.fits)(facts, &diagnosis.finding)) {
        let mut members = match advice.repeat {
            Repeat::Once => {
                steps.push(placeholders.in_step(advice.command, advice.purpose));
                continue;
            }
            Repeat::ForEachMember => facts.roster.voting().map(|(who, _)| who).collect(),
            Repeat::ForEachSuspect => diagnosis.finding.suspects.clone(),
        };
        members.sort_by_key(|&who| Some(who) == facts.leader);
        for who in members {
            let finding = diagnosis.finding.for_suspect(who);
            let diagnosis = &Diagnosis { finding, ..*diagnosis };
            steps.push(Placeholders { facts, diagnosis }.in_step(advice.command, advice.purpose));
        }
    }
}

/// A flag that selects only the lines of the timeline.
fn only_turning_points(citations: &[Citation]) -> Option<String> {
    let mut flag = String::with_capacity(128) + " --where 'record_id.matches(\"^(";
    for (index, cited) in turning_points(citations).into_iter().enumerate() {
        let hex = cited.record_id?.hex();
        flag.extend([if index == 0 { "" } else { "|" }, str::from_utf8(&hex[0][..ID_DIGITS]).ok()?]);
    }
    Some(flag + ")\")'")
}

/// The cluster's files as arguments, or a placeholder if its lines came by a pipe.
fn inputs(incident: &OpenIncident, facts: &Facts<'_>) -> String {
    if incident.files.is_empty() {
        return " THIS_LOG".to_owned();
    }
    let logs = facts.roster.members.iter().filter_map(|member| member.file.as_ref());
    let mut files: Vec<&str> = incident.files.iter().chain(logs).map(String::as_str).collect();
    files.dedup();
    files.iter_mut().for_each(|file| *file = outermost(file));
    files.sort_unstable();
    files.dedup();
    files
        .into_iter()
        .fold(String::with_capacity(128), |words, file| words + " " + &printable(&shell_word(file)))
}

/// The archive that a file was read from, or the file itself.
fn outermost(file: &str) -> &str {
    let is_archive = |path: &&str| {
        [".tar", ".tar.gz", ".tgz", ".tar.zst", ".tar.xz", ".zip"].iter().any(|ending| path.ends_with(ending))
    };
    memchr::memchr_iter(b'/', file.as_bytes()).map(|slash| &file[..slash]).find(is_archive).unwrap_or(file)
}

fn whole_second(rfc3339: &[u8; 27]) -> &str {
    str::from_utf8(&rfc3339[.."0000-00-00T00:00:00".len()]).unwrap_or_default()
}
