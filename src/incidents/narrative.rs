//! An incident in words: its summary, its evidence, and what to do next.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::Duration;

use super::assess::{Assessment, Facts};
use super::case::{Case, Cited, Track};
use super::causes::{self, Finding};
use super::evidence::Mark;
use super::member::{Member, Roster, Who};
use super::next_steps::next_steps;
use super::{Cause, Citation, CloseReason, Confidence, Incident, Kind, Scope, Status};
use crate::wording::{bytes, counted, duration, listed};

pub fn describe(
    case: &Case,
    facts: &Facts<'_>,
    assessment: Assessment,
    status: Status,
    close_reason: Option<CloseReason>,
) -> Incident {
    let (evidence, roster) = (facts.evidence, facts.roster);
    let (Assessment { kind, scope, severity }, finding) = (assessment, causes::find(facts, assessment.kind));
    let millis = |duration: Duration| ((duration.as_micros() + 500) / 1000) as u64;
    let citation = |cited: &Cited| Citation {
        timestamp: cited.time,
        kind: cited.mark,
        log_file: cited.file.clone(),
        log_line: cited.line,
        note: note(cited, roster),
    };
    let mut citations: Vec<Citation> = case.cited.iter().map(citation).collect();
    citations.sort_by_key(|citation| citation.timestamp);
    Incident {
        settling: case.is_settling && status != Status::Closed,
        id: case.id,
        status,
        close_reason,
        kind,
        scope,
        severity,
        cluster_name: None,
        cluster_id: None,
        started_at: case.started_at,
        ended_at: case.last_evidence,
        duration_ms: millis(case.last_evidence.since(case.started_at)),
        leaderless_ms: millis(evidence.leaderless()),
        slow_requests: evidence.slow_requests,
        failed_requests: evidence.failed_requests,
        abandoned_requests: evidence.abandoned_requests,
        worst_ms: millis(evidence.worst),
        cause: finding.cause,
        confidence: finding.confidence,
        suspects: finding.suspects.iter().filter_map(|&who| roster[who].id).collect(),
        summary: format!(
            "{}{}.{}",
            headline(case, facts, assessment, &finding),
            impact(facts),
            verdict(facts, kind, &finding)
        ),
        reasoning: finding.reasoning.replace("{}", &names(roster, &finding.suspects, Member::label)),
        evidence: citations,
        next_steps: next_steps(case, facts, &finding),
    }
}

pub fn names(roster: &Roster, members: &[Who], label: fn(&Member) -> Cow<'_, str>) -> String {
    match members {
        [] => "a member".to_owned(),
        [only] => label(&roster[*only]).into_owned(),
        _ => listed(members.iter().map(|&who| label(&roster[who])).collect::<BTreeSet<_>>().into_iter()),
    }
}

fn headline(
    case: &Case,
    facts: &Facts<'_>,
    Assessment { kind, scope, .. }: Assessment,
    finding: &Finding,
) -> String {
    let (evidence, roster) = (facts.evidence, facts.roster);
    let named = |members: &[Who]| names(roster, members, Member::label);
    let with = |marks: &[Mark]| named(&evidence.members(|member| marks.iter().any(|&mark| member.has(mark))));
    let (leaderless, unanswered) = (duration(evidence.leaderless()), facts.longest_unanswered());
    // The figure that made it an outage must be among those given.
    let leaderless = if evidence.leaderless() < facts.thresholds.outage_after.0 {
        format!("{leaderless}, with reads unanswered for {}", duration(unanswered))
    } else {
        leaderless
    };
    match kind {
        Kind::QuorumLoss if facts.downtime().length() > evidence.leaderless() => {
            format!("Too few members ran for a majority, for {}", duration(facts.downtime().length()))
        }
        Kind::QuorumLoss if scope == Scope::Cluster => format!("The cluster had no leader for {leaderless}"),
        Kind::QuorumLoss => format!(
            "{} had no leader for {leaderless}: either quorum was lost, or only the link to the majority",
            with(&[Mark::LostLeader, Mark::SteppedDown])
        ),
        Kind::LeaderChange => match (evidence.first_leader, evidence.new_leader, evidence.forced_elections) {
            (_, Some(new), forced @ 2..) => {
                format!("{forced} forced elections, the last won by {}", named(&[new]))
            }
            (Some(old), Some(new), _) if old != new => {
                format!("{} lost the leadership to {}", named(&[old]), named(&[new]))
            }
            (_, Some(new), _) => format!("An election was forced, and {} won it", named(&[new])),
            _ => format!("{} lost the leader", with(&[Mark::LostLeader, Mark::SteppedDown])),
        },
        Kind::Latency => {
            match evidence.members(|member| member.slow_requests > 0 || member.has(Mark::ReadStall)) {
                slow if slow.is_empty() => format!(
                    "{} fell behind",
                    with(&[
                        Mark::SlowFsync,
                        Mark::LateHeartbeat,
                        Mark::MissedTick,
                        Mark::SlowRequest,
                        Mark::FailedRequest
                    ])
                ),
                slow if facts.longest_unanswered() >= facts.thresholds.outage_after.0 => {
                    format!(
                        "Reads on {} went unanswered for up to {}",
                        named(&slow),
                        duration(facts.longest_unanswered())
                    )
                }
                slow => format!("Requests were slow on {}", named(&slow)),
            }
        }
        Kind::PeerUnreachable => match facts.cut_off().first() {
            Some(&who) => format!(
                "{} was cut off from the leader for {}",
                named(&[who]),
                duration(evidence.conduct[who].unanswered_for())
            ),
            None => format!("{} could not be reached", named(&facts.away())),
        },
        Kind::Crash => match evidence.conduct.iter().map(|member| member.crashes).sum() {
            0 => format!("{} went down without a word", with(&[Mark::Vanished])),
            1 => format!("{} crashed", with(&[Mark::Crashed, Mark::Vanished])),
            crashes => format!("{} crashed {crashes} times", with(&[Mark::Crashed, Mark::Vanished])),
        },
        Kind::Planned if facts.majority_was_down() => {
            format!(
                "Planned: {}; the cluster was down for {}",
                planned(case, facts),
                duration(facts.downtime().length())
            )
        }
        Kind::Planned => format!("Planned: {}", planned(case, facts)),
        Kind::NoSpace if evidence.has(Mark::Alarm) => {
            "The database reached its quota, and the cluster refused writes".to_owned()
        }
        Kind::NoSpace => format!("The disk of {} was full", with(&[Mark::DiskFull])),
        Kind::Corruption if evidence.has(Mark::CorruptAlarm) => {
            "Members disagreed about the data, and the cluster refused requests".to_owned()
        }
        Kind::Corruption => format!("The data of {} is damaged", named(&finding.suspects)),
        Kind::TlsFailure if case.track == Track::Service => {
            format!("TLS handshakes between {} and its peers kept failing", named(&finding.suspects))
        }
        Kind::TlsFailure => format!("TLS handshakes kept failing on {}", with(&[Mark::Tls])),
        Kind::AuthFailure => format!("Clients of {} were refused again and again", named(&finding.suspects)),
        Kind::ClusterMismatch => match finding.suspects.len() {
            0 => "Members refused one another, as their cluster ids differ".to_owned(),
            1 => format!("The cluster id of {} differs from that of its peers", named(&finding.suspects)),
            _ => format!("The cluster ids of {} differ", named(&finding.suspects)),
        },
        Kind::ClockDrift => {
            let drift = case.cited.iter().filter_map(|cited| cited.duration).max();
            format!(
                "Members' clocks differ by {}",
                drift.map_or_else(|| "over a second".to_owned(), duration)
            )
        }
        Kind::ResourceExhaustion => {
            format!("{} ran out of file descriptors, memory or threads", with(&[Mark::Exhausted]))
        }
    }
}

fn planned(case: &Case, facts: &Facts<'_>) -> String {
    let mut steps = Vec::new();
    for (mark, verb) in [(Mark::Stopped, "stopped"), (Mark::Defrag, "defragmented")] {
        let members = facts.evidence.members(|member| member.has(mark));
        let back = mark == Mark::Stopped && members.iter().all(|&who| !facts.roster[who].is_in_trouble());
        steps.extend((!members.is_empty()).then(|| {
            format!(
                "{} {}",
                names(facts.roster, &members, Member::label),
                if back { "restarted" } else { verb }
            )
        }));
    }
    for change in ["added", "promoted", "updated", "removed"] {
        let cited = case
            .cited
            .iter()
            .filter(|cited| cited.mark == Mark::Membership && cited.detail.as_deref() == Some(change));
        let members: Vec<Who> = cited.map(|cited| cited.who).collect();
        steps.extend(
            (!members.is_empty())
                .then(|| format!("{} {change}", names(facts.roster, &members, Member::label))),
        );
    }
    if let (true, Some(leader)) = (facts.evidence.has(Mark::Transfer), facts.evidence.new_leader) {
        steps.push(format!("leadership handed to {}", facts.roster[leader].label()));
    }
    if steps.is_empty() { "leadership is being handed over".to_owned() } else { steps.join(", ") }
}

fn impact(facts: &Facts<'_>) -> String {
    let evidence = facts.evidence;
    let slow = || {
        format!("{} (worst {})", counted(evidence.slow_requests, "slow request"), duration(evidence.worst))
    };
    let parts = [
        (evidence.slow_requests > 0).then(slow),
        (evidence.failed_requests > 0).then(|| format!("{} failed", evidence.failed_requests)),
        (evidence.abandoned_requests > 0).then(|| format!("{} abandoned", evidence.abandoned_requests)),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    if parts.is_empty() { String::new() } else { format!("; {}", parts.join(", ")) }
}

/// Nothing where the headline has named the cause already.
fn verdict(facts: &Facts<'_>, kind: Kind, finding: &Finding) -> String {
    let suspects = || names(facts.roster, &finding.suspects, Member::full_label);
    let what = match finding.cause {
        cause if cause.name() == kind.name() => return String::new(),
        Cause::Unknown if missing_logs(facts).is_empty() => return " The logs do not show why.".to_owned(),
        Cause::Unknown => return " The other members' logs are needed to tell why.".to_owned(),
        Cause::MemberDown if kind == Kind::Crash => return String::new(),
        Cause::SlowDisk => format!("a slow disk on {}", suspects()),
        Cause::CpuStarvation => format!("CPU starvation on {}", suspects()),
        Cause::ExpensiveRequest => match &facts.evidence.heaviest {
            Some((request, size)) => format!("expensive requests, such as {request} ({})", bytes(*size)),
            None => "expensive requests".to_owned(),
        },
        Cause::MemberDown => format!("{} went down", suspects()),
        Cause::Planned => format!("{} stopped on request", suspects()),
        Cause::Network => format!("the network around {}", suspects()),
        other => format!("{} on {}", other.name().replace('_', " "), suspects()),
    };
    let lead = match finding.confidence {
        Confidence::High => "Cause",
        Confidence::Medium => "Probable cause",
        Confidence::Low => "Possible cause",
    };
    format!(" {lead}: {what}.")
}

fn note(cited: &Cited, roster: &Roster) -> String {
    let (who, other) = (
        roster[cited.who].label(),
        cited.other.map_or_else(|| "a peer".into(), |other| roster[other].label()),
    );
    let (detail, took) =
        (cited.detail.as_deref().unwrap_or_default(), cited.duration.map(duration).unwrap_or_default());
    match cited.mark {
        Mark::SlowRequest => format!("{detail} takes {took} on {who}"),
        Mark::FailedRequest => format!("a request fails on {who} after {took}: {detail}"),
        Mark::SlowWrite => format!("{detail} takes {took} to apply on {who}"),
        Mark::HeavyRequest => format!("{detail} takes {took} on {who}"),
        Mark::ComputeWait if detail.is_empty() => {
            format!("{who} loses {took} between the steps of a request")
        }
        Mark::ComputeWait => format!("{who} takes {took} for a request, the slowest step being '{detail}'"),
        Mark::ReadStall => format!("reads stall on {who}"),
        Mark::SlowFsync => format!("{who} takes {took} to sync its log to disk"),
        Mark::LateHeartbeat => format!("{who}, the leader, sends a heartbeat {took} late"),
        Mark::MissedTick => format!("{who} misses a raft tick"),
        Mark::LostLeader => format!("{who} has no leader"),
        Mark::SteppedDown => format!("{who} steps down as leader: it hears no majority"),
        Mark::Elected if cited.other == Some(cited.who) => format!("{who} is elected leader ({detail})"),
        Mark::Elected => format!("{who} has {other} as leader ({detail})"),
        Mark::Transfer => format!("{who} hands the leadership to {other}"),
        Mark::PeerLost if detail.is_empty() => format!("{other} loses {who}"),
        Mark::PeerLost => format!("{other} loses {who}: {detail}"),
        Mark::PeerBack => format!("{other} reaches {who} again"),
        Mark::Stopped => format!("{who} stops on request"),
        Mark::Restarted => format!("{who} starts again"),
        Mark::Vanished => format!("{who} starts again, without having logged a stop"),
        Mark::Crashed => format!("{who} crashes: {detail}"),
        Mark::Membership => format!("{who} is {detail}"),
        Mark::Defrag => format!("{who} defragments"),
        Mark::Disarmed => "the alarm is over".to_owned(),
        Mark::Drift => format!("{who} finds its clock {took} off that of {other}"),
        Mark::Alarm
        | Mark::CorruptAlarm
        | Mark::DiskFull
        | Mark::Corrupt
        | Mark::Exhausted
        | Mark::Mismatch
        | Mark::Tls
        | Mark::Auth => {
            let about = if cited.other.is_some() { format!(" about {other}") } else { String::new() };
            format!("{who} reports{about}: {detail}")
        }
    }
}

pub fn missing_logs(facts: &Facts<'_>) -> Vec<Who> {
    facts.roster.voting().filter(|(_, member)| member.log.is_none()).map(|(who, _)| who).collect()
}
