//! An incident in words: its summary, its evidence, and what to do next.

use std::borrow::Cow;
use std::fmt::Write;
use std::time::Duration;

use super::assess::{Assessment, Facts};
use super::causes::{self, Finding};
use super::evidence::EvidenceKind;
use super::member::{Member, MemberIndex, Roster};
use super::next_steps::next_steps;
use super::notes::note;
use super::open_incident::{Cited, OpenIncident, Track};
use super::{Cause, Citation, CloseReason, Confidence, Incident, Kind, Scope, Status};
use crate::record::text;
use crate::wording::{bytes, counted, duration, listed};

/// `write!` to a string, which cannot fail.
macro_rules! say {
    ($($arguments:tt)+) => {{ _ = write!($($arguments)+); }};
}

pub fn describe(
    case: &OpenIncident,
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
        summary: summary(case, facts, assessment, &finding),
        reasoning: about(finding.reasoning, &names(roster, &finding.suspects, Member::label)),
        evidence: citations,
        next_steps: next_steps(case, facts, &finding),
    }
}

pub fn names<'a>(
    roster: &'a Roster,
    members: &[MemberIndex],
    label: fn(&Member) -> Cow<'_, str>,
) -> Cow<'a, str> {
    match members {
        [] => "a member".into(),
        [only] => label(&roster[*only]),
        _ => {
            let mut labels: Vec<_> = members.iter().map(|&who| label(&roster[who])).collect();
            labels.sort_unstable();
            labels.dedup();
            listed(labels.iter()).into()
        }
    }
}

/// Puts `names` in place of the one `{}` that `template` may have.
pub fn about(template: &str, names: &str) -> String {
    match text::find_byte(template.as_bytes(), 0, b'{') {
        Some(at) => [&template[..at], names, &template[at + "{}".len()..]].concat(),
        None => template.to_owned(),
    }
}

fn summary(case: &OpenIncident, facts: &Facts<'_>, assessment: Assessment, finding: &Finding) -> String {
    let mut summary = String::with_capacity(256);
    headline(case, facts, assessment, finding, &mut summary);
    impact(facts, &mut summary);
    summary.push('.');
    verdict(facts, assessment.kind, finding, &mut summary);
    summary
}

fn headline(
    case: &OpenIncident,
    facts: &Facts<'_>,
    Assessment { kind, scope, .. }: Assessment,
    finding: &Finding,
    out: &mut String,
) {
    let (evidence, roster) = (facts.evidence, facts.roster);
    let named = |members: &[MemberIndex]| names(roster, members, Member::label);
    let with = |marks: &[EvidenceKind]| {
        named(&evidence.members(|member| marks.iter().any(|&mark| member.has(mark))))
    };
    // The figure that made it an outage must be among those given.
    let leaderless = || match evidence.leaderless() {
        long if long >= facts.thresholds.outage_after.0 => duration(long),
        short => {
            format!("{}, with reads unanswered for {}", duration(short), duration(facts.longest_unanswered()))
        }
    };
    match kind {
        Kind::QuorumLoss if facts.downtime().length() > evidence.leaderless() => {
            say!(out, "Too few members ran for a majority, for {}", duration(facts.downtime().length()))
        }
        Kind::QuorumLoss if scope == Scope::Cluster => {
            say!(out, "The cluster had no leader for {}", leaderless())
        }
        Kind::QuorumLoss => say!(
            out,
            "{} had no leader for {}: either quorum was lost, or only the link to the majority",
            with(&[EvidenceKind::LostLeader, EvidenceKind::SteppedDown]),
            leaderless()
        ),
        Kind::LeaderChange => match (evidence.first_leader, evidence.new_leader, evidence.forced_elections) {
            (_, Some(new), forced @ 2..) => {
                say!(out, "{forced} forced elections, the last won by {}", named(&[new]))
            }
            (Some(old), Some(new), _) if old != new => {
                say!(out, "{} lost the leadership to {}", named(&[old]), named(&[new]))
            }
            (_, Some(new), _) => say!(out, "An election was forced, and {} won it", named(&[new])),
            _ => {
                say!(out, "{} lost the leader", with(&[EvidenceKind::LostLeader, EvidenceKind::SteppedDown]))
            }
        },
        Kind::Latency => {
            match evidence.members(|member| member.slow_requests > 0 || member.has(EvidenceKind::ReadStall)) {
                slow if slow.is_empty() => say!(
                    out,
                    "{} fell behind",
                    with(&[
                        EvidenceKind::SlowFsync,
                        EvidenceKind::LateHeartbeat,
                        EvidenceKind::MissedTick,
                        EvidenceKind::SlowRequest,
                        EvidenceKind::FailedRequest
                    ])
                ),
                slow if facts.longest_unanswered() >= facts.thresholds.outage_after.0 => {
                    say!(
                        out,
                        "Reads on {} went unanswered for up to {}",
                        named(&slow),
                        duration(facts.longest_unanswered())
                    )
                }
                slow => say!(out, "Requests were slow on {}", named(&slow)),
            }
        }
        Kind::PeerUnreachable => match facts.cut_off().first() {
            Some(&who) => say!(
                out,
                "{} was cut off from the leader for {}",
                named(&[who]),
                duration(evidence.by_member[who].unanswered_for())
            ),
            None => say!(out, "{} could not be reached", named(&facts.away())),
        },
        Kind::Crash => match evidence.by_member.iter().map(|member| member.crashes).sum() {
            0 => say!(out, "{} went down without a word", with(&[EvidenceKind::Vanished])),
            1 => say!(out, "{} crashed", with(&[EvidenceKind::Crashed, EvidenceKind::Vanished])),
            crashes => say!(
                out,
                "{} crashed {crashes} times",
                with(&[EvidenceKind::Crashed, EvidenceKind::Vanished])
            ),
        },
        Kind::Planned if facts.majority_was_down() => {
            say!(
                out,
                "Planned: {}; the cluster was down for {}",
                planned(case, facts),
                duration(facts.downtime().length())
            )
        }
        Kind::Planned => say!(out, "Planned: {}", planned(case, facts)),
        Kind::NoSpace if evidence.has(EvidenceKind::Alarm) => {
            say!(out, "The database reached its quota, and the cluster refused writes")
        }
        Kind::NoSpace => say!(out, "The disk of {} was full", with(&[EvidenceKind::DiskFull])),
        Kind::Corruption if evidence.has(EvidenceKind::CorruptAlarm) => {
            say!(out, "Members disagreed about the data, and the cluster refused requests")
        }
        Kind::Corruption => say!(out, "The data of {} is damaged", named(&finding.suspects)),
        Kind::TlsFailure if case.track == Track::Service => {
            say!(out, "TLS handshakes between {} and its peers kept failing", named(&finding.suspects))
        }
        Kind::TlsFailure => say!(out, "TLS handshakes kept failing on {}", with(&[EvidenceKind::Tls])),
        Kind::AuthFailure => {
            say!(out, "Clients of {} were refused again and again", named(&finding.suspects))
        }
        Kind::ClusterMismatch => match finding.suspects.len() {
            0 => say!(out, "Members refused one another, as their cluster ids differ"),
            1 => say!(out, "The cluster id of {} differs from that of its peers", named(&finding.suspects)),
            _ => say!(out, "The cluster ids of {} differ", named(&finding.suspects)),
        },
        Kind::ClockDrift => {
            let drift = case.cited.iter().filter_map(|cited| cited.duration).max();
            say!(
                out,
                "Members' clocks differ by {}",
                drift.map_or_else(|| "over a second".to_owned(), duration)
            )
        }
        Kind::ResourceExhaustion => {
            say!(out, "{} ran out of file descriptors, memory or threads", with(&[EvidenceKind::Exhausted]))
        }
    }
}

fn planned(case: &OpenIncident, facts: &Facts<'_>) -> String {
    let mut steps = String::with_capacity(128);
    let mut step = |first: &str, second: &str| {
        steps.extend([if steps.is_empty() { "" } else { ", " }, first, " ", second]);
    };
    for (mark, verb) in [(EvidenceKind::Stopped, "stopped"), (EvidenceKind::Defrag, "defragmented")] {
        let members = facts.evidence.members(|member| member.has(mark));
        let back =
            mark == EvidenceKind::Stopped && members.iter().all(|&who| !facts.roster[who].is_in_trouble());
        if !members.is_empty() {
            step(&names(facts.roster, &members, Member::label), if back { "restarted" } else { verb });
        }
    }
    for change in ["added", "promoted", "updated", "removed"] {
        let cited = case.cited.iter().filter(|cited| {
            cited.mark == EvidenceKind::Membership && cited.detail.as_deref() == Some(change)
        });
        let members: Vec<MemberIndex> = cited.map(|cited| cited.who).collect();
        if !members.is_empty() {
            step(&names(facts.roster, &members, Member::label), change);
        }
    }
    if let (true, Some(leader)) = (facts.evidence.has(EvidenceKind::Transfer), facts.evidence.new_leader) {
        step("leadership handed to", &facts.roster[leader].label());
    }
    if steps.is_empty() { "leadership is being handed over".to_owned() } else { steps }
}

fn impact(facts: &Facts<'_>, out: &mut String) {
    let (evidence, mut separator) = (facts.evidence, "; ");
    if evidence.slow_requests > 0 {
        let (slow, worst) = (counted(evidence.slow_requests, "slow request"), duration(evidence.worst));
        out.extend([std::mem::replace(&mut separator, ", "), &slow, " (worst ", &worst, ")"]);
    }
    for (count, fate) in [(evidence.failed_requests, "failed"), (evidence.abandoned_requests, "abandoned")] {
        if count > 0 {
            say!(out, "{}{count} {fate}", std::mem::replace(&mut separator, ", "));
        }
    }
}

/// Nothing where the headline has named the cause already.
fn verdict(facts: &Facts<'_>, kind: Kind, finding: &Finding, out: &mut String) {
    let lead = match (finding.cause, finding.confidence) {
        (cause, _) if cause.name() == kind.name() => return,
        (Cause::MemberDown, _) if kind == Kind::Crash => return,
        (Cause::Unknown, _) if missing_logs(facts).next().is_none() => {
            return say!(out, " The logs do not show why.");
        }
        (Cause::Unknown, _) => return say!(out, " The other members' logs are needed to tell why."),
        (_, Confidence::High) => " Cause: ",
        (_, Confidence::Medium) => " Probable cause: ",
        (_, Confidence::Low) => " Possible cause: ",
    };
    out.push_str(lead);
    let suspects = names(facts.roster, &finding.suspects, Member::full_label);
    match finding.cause {
        Cause::SlowDisk => say!(out, "a slow disk on {suspects}."),
        Cause::CpuStarvation => say!(out, "CPU starvation on {suspects}."),
        Cause::ExpensiveRequest => match &facts.evidence.heaviest {
            Some((request, size)) => say!(out, "expensive requests, such as {request} ({}).", bytes(*size)),
            None => say!(out, "expensive requests."),
        },
        Cause::MemberDown => say!(out, "{suspects} went down."),
        Cause::Planned => say!(out, "{suspects} stopped on request."),
        Cause::Network => say!(out, "the network around {suspects}."),
        other => say!(out, "{} on {suspects}.", other.name().replace('_', " ")),
    }
}

pub fn missing_logs(facts: &Facts<'_>) -> impl Iterator<Item = MemberIndex> {
    facts.roster.voting().filter(|(_, member)| member.log.is_none()).map(|(who, _)| who)
}
