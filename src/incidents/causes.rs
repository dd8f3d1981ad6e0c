//! Why it happened. Each rule stands alone; the first that finds something is the answer.

use super::assess::Facts;
use super::evidence::{EvidenceKind, MemberEvidence};
use super::member::MemberIndex;
use super::open_incident::Track;
use super::{Cause, Confidence, Kind};
use crate::etcd::catalogue::{self, Explanation};

pub struct Finding {
    pub cause: Cause,
    pub confidence: Confidence,
    pub suspects: Vec<MemberIndex>,
    /// A sentence in which `{}` stands for the suspects.
    pub reasoning: &'static str,
}

type Rule = fn(&Facts<'_>) -> Option<Finding>;

/// Causes that name themselves come first, as they often hide behind a crash or a restart.
const SERVICE_RULES: &[Rule] = &[
    corruption,
    no_space,
    resource_exhaustion,
    cluster_mismatch,
    peer_tls,
    member_down,
    too_many_stopped,
    measured_slow_disk,
    cut_off,
    expensive_request,
    starved_or_slow_member,
    unanswering_peer,
    lossy_network,
];

pub fn explanations() -> impl Iterator<Item = Explanation> {
    catalogue::explanations(include_str!("causes.tsv"))
}

pub fn find(facts: &Facts<'_>, kind: Kind) -> Finding {
    let found = match facts.track {
        Track::Service if kind == Kind::Planned => planned(facts),
        Track::Service => SERVICE_RULES.iter().find_map(|rule| rule(facts)),
        Track::Tls => client_tls(facts),
        Track::Auth => auth(facts),
        Track::Drift => clock_drift(facts),
    };
    found.unwrap_or_else(|| unknown(facts))
}

fn finding(
    cause: Cause,
    confidence: Confidence,
    suspects: Vec<MemberIndex>,
    reasoning: &'static str,
) -> Option<Finding> {
    Some(Finding { cause, confidence, suspects, reasoning })
}

fn sure_if(sure: bool) -> Confidence {
    if sure { Confidence::High } else { Confidence::Medium }
}

fn fair_if(fair: bool) -> Confidence {
    if fair { Confidence::Medium } else { Confidence::Low }
}

#[inline]
fn marked(facts: &Facts<'_>, mark: EvidenceKind) -> Option<Vec<MemberIndex>> {
    let has_it = |member: &MemberEvidence| member.has(mark);
    facts.evidence.any(has_it).then(|| facts.evidence.members(has_it))
}

/// Those that a line blames, else those that every dispute has in common.
fn blamed(facts: &Facts<'_>) -> Vec<MemberIndex> {
    let named = facts.evidence.members(|member| member.blamed);
    if named.is_empty() { facts.evidence.common_party() } else { named }
}

fn corruption(facts: &Facts<'_>) -> Option<Finding> {
    facts.evidence.has(EvidenceKind::Corrupt).then_some(())?;
    finding(
        Cause::Corruption,
        Confidence::High,
        blamed(facts),
        "etcd itself reports damaged or differing data.",
    )
}

fn no_space(facts: &Facts<'_>) -> Option<Finding> {
    if let Some(full) = marked(facts, EvidenceKind::DiskFull) {
        return finding(
            Cause::NoSpace,
            Confidence::High,
            full,
            "A write failed because the file system of {} is full.",
        );
    }
    marked(facts, EvidenceKind::Alarm)?;
    finding(
        Cause::NoSpace,
        Confidence::High,
        blamed(facts),
        "The database reached its quota, so etcd refuses writes until the alarm is disarmed.",
    )
}

fn resource_exhaustion(facts: &Facts<'_>) -> Option<Finding> {
    let members = marked(facts, EvidenceKind::Exhausted)?;
    finding(
        Cause::ResourceExhaustion,
        Confidence::High,
        members,
        "{} reports that it is out of file descriptors, memory or threads, or nearly so.",
    )
}

fn cluster_mismatch(facts: &Facts<'_>) -> Option<Finding> {
    marked(facts, EvidenceKind::Mismatch)?;
    finding(
        Cause::ClusterMismatch,
        Confidence::High,
        blamed(facts),
        "Members refuse one another because their cluster ids differ.",
    )
}

fn peer_tls(facts: &Facts<'_>) -> Option<Finding> {
    (facts.evidence.failures.count >= facts.thresholds.repeated_failures).then_some(())?;
    // A member that is refused says so, but so does one that meets a peer with the wrong authority.
    let common = facts.evidence.common_party();
    let suspects = if common.len() == 1 { common } else { blamed(facts) };
    finding(Cause::TlsFailure, Confidence::High, suspects, "TLS handshakes between members keep failing.")
}

fn client_tls(facts: &Facts<'_>) -> Option<Finding> {
    let reasoning = "TLS handshakes with {} keep failing; the fault may be in the client's certificate or in the member's.";
    finding(Cause::TlsFailure, Confidence::High, marked(facts, EvidenceKind::Tls)?, reasoning)
}

fn auth(facts: &Facts<'_>) -> Option<Finding> {
    let reasoning = "etcd keeps refusing logins, tokens or requests. The suspects are only the members that the client addressed.";
    finding(Cause::AuthFailure, Confidence::High, blamed(facts), reasoning)
}

fn clock_drift(facts: &Facts<'_>) -> Option<Finding> {
    let suspects = facts.evidence.common_party();
    let reasoning = match suspects.len() {
        1 => "Every report of differing clocks involves {}.",
        _ => "Members measure that their clocks differ; the reports do not single out which is wrong.",
    };
    finding(Cause::ClockDrift, Confidence::High, suspects, reasoning)
}

/// Never `high`: whatever ended the process is the real cause, and a kill leaves no line.
fn member_down(facts: &Facts<'_>) -> Option<Finding> {
    let down = facts.evidence.those(|who| facts.was_down(who));
    let any = |mark| down.iter().any(|&who| facts.evidence.by_member[who].has(mark));
    let reasoning = match down.first()? {
        _ if any(EvidenceKind::Crashed) => {
            "{} logged a fatal error or a panic; the cited line has the reason."
        }
        _ if any(EvidenceKind::Vanished) => {
            "{} started again without having logged a stop: a kill, the out-of-memory killer or a reboot."
        }
        &first if facts.is_overdue(first) => "{} was stopped on purpose, but has not come back.",
        _ => {
            "Connections to {} were dropped or refused, as when a process ends. A firewall that rejects looks the same."
        }
    };
    finding(Cause::MemberDown, Confidence::Medium, down, reasoning)
}

fn too_many_stopped(facts: &Facts<'_>) -> Option<Finding> {
    let stopped = marked(facts, EvidenceKind::Stopped)?;
    let reasoning = "{} stopped on request, which left too few members for a majority.";
    finding(Cause::Planned, Confidence::Medium, stopped, reasoning).filter(|_| facts.majority_was_down())
}

/// A process that is frozen during one sync also measures it as slow, so it takes several to be sure.
fn measured_slow_disk(facts: &Facts<'_>) -> Option<Finding> {
    let most =
        facts.evidence.by_member.iter().map(|member| member.slow_fsyncs).max().filter(|&most| most > 0)?;
    let suspects = facts.evidence.members(|member| member.slow_fsyncs * 2 > most);
    finding(
        Cause::SlowDisk,
        sure_if(most >= 3),
        suspects,
        "{} measured syncs of its write-ahead log that took over a second.",
    )
}

fn cut_off(facts: &Facts<'_>) -> Option<Finding> {
    let (conduct, seekers) = (&facts.evidence.by_member, facts.cut_off());
    let most = conduct[*seekers.first()?].campaigns;
    // A leader that stood still itself explains why another sought one.
    if facts.evidence.any(|member| member.longest_lateness >= facts.thresholds.outage_after.0) {
        return None;
    }
    let suspects: Vec<MemberIndex> =
        seekers.into_iter().filter(|&who| conduct[who].campaigns * 2 > most).collect();
    let timeouts = facts.evidence.any(|member| member.timed_out);
    if facts.roster.logs() < 2 {
        let reasoning =
            "Connections from {} to its peers timed out. Either it was cut off, or their hosts were down.";
        return finding(Cause::Network, Confidence::Low, suspects, reasoning).filter(|_| timeouts);
    }
    let reasoning = "{} kept running and seeking a leader, while no member logged a stop or a slow disk.";
    let confidence =
        if timeouts { sure_if(most >= 3) } else { fair_if(suspects.len() < facts.roster.blocking_count()) };
    finding(Cause::Network, confidence, suspects, reasoning)
}

fn expensive_request(facts: &Facts<'_>) -> Option<Finding> {
    let suspects = facts
        .evidence
        .members(|member| member.heavy_requests > 0 && member.heavy_requests * 4 >= member.slow_requests);
    let conduct = &facts.evidence.by_member[*suspects.first()?];
    let mostly = conduct.heavy_requests * 4 >= conduct.slow_requests * 3;
    let confidence = if conduct.heavy_requests >= 3 { sure_if(mostly) } else { Confidence::Low };
    finding(
        Cause::ExpensiveRequest,
        confidence,
        suspects,
        "The slow requests on {} are themselves very large, and did not spend their time waiting for raft.",
    )
}

/// A mildly slow disk has no line of its own. It shows as writes that are slow to apply, behind a
/// commit; a starved process is slow anywhere.
fn starved_or_slow_member(facts: &Facts<'_>) -> Option<Finding> {
    let own_slowness = |member: &MemberEvidence| {
        member.late_heartbeats
            + member.slow_write_applies
            + member.lock_waits
            + member.compute_waits
            + u32::from(member.has(EvidenceKind::MissedTick))
    };
    let conduct = facts.evidence.by_member.iter().enumerate();
    let (who, member) = conduct
        .filter(|(_, member)| own_slowness(member) > 0)
        .max_by_key(|(_, member)| own_slowness(member))?;
    let behind_commits = member.slow_write_applies * 10 >= member.slow_applies;
    let disk_signs = member.lock_waits + if behind_commits { member.slow_write_applies } else { 0 };
    let informed = facts.roster.logs() > 1 || facts.roster.is_single();
    let waited_for_it = facts.evidence.by_member.iter().map(|other| other.slow_requests).max().unwrap_or(0);
    if member.late_heartbeats >= 10
        && waited_for_it >= 20
        && member.slow_requests * 8 < waited_for_it
        && disk_signs < 3
    {
        let reasoning = "{} kept the others waiting but timed almost nothing as slow itself, as when a whole process is paused.";
        return finding(Cause::CpuStarvation, Confidence::Medium, vec![who], reasoning);
    }
    if disk_signs > member.compute_waits * 2
        && (behind_commits || member.lock_waits >= 3 || member.slow_applies < 8)
    {
        let reasoning = "Work on {} waited for the store's lock, which a commit to disk holds. A starved CPU can look much the same.";
        return finding(Cause::SlowDisk, fair_if(informed && disk_signs >= 4), vec![who], reasoning);
    }
    let others_waited = facts.evidence.slow_requests >= 10;
    match member {
        MemberEvidence { compute_waits: 1.., .. } => {
            let reasoning = "{} lost time in steps that wait for no disk or peer, while its writes were seldom slow to apply.";
            finding(
                Cause::CpuStarvation,
                fair_if(informed && member.compute_waits >= 3),
                vec![who],
                reasoning,
            )
        }
        _ if others_waited || member.has(EvidenceKind::MissedTick) => {
            let reasoning =
                "{} fell behind with few signs of waiting for its disk. A slow disk is not ruled out.";
            finding(Cause::CpuStarvation, Confidence::Low, vec![who], reasoning)
        }
        _ => finding(
            Cause::Unknown,
            Confidence::Low,
            vec![who],
            "{} fell behind, which a slow disk and a starved CPU both cause.",
        ),
    }
}

fn unanswering_peer(facts: &Facts<'_>) -> Option<Finding> {
    let suspects = facts.evidence.members(|member| member.unreachable && member.timed_out);
    let reasoning = "Connections to {} timed out. A frozen process or a host that lost power looks the same.";
    (!suspects.is_empty()).then_some(())?;
    finding(Cause::Network, Confidence::Low, suspects, reasoning)
}

/// Members waited for one another again and again, and none was slow itself.
fn lossy_network(facts: &Facts<'_>) -> Option<Finding> {
    let evidence = facts.evidence;
    (facts.roster.logs() > 1 && evidence.seconds.count >= 4).then_some(())?;
    let waiting = evidence.members(|member| member.slow_requests >= 3);
    // When several wait, what they have in common is the leader.
    let suspects = if waiting.len() == 1 { waiting } else { evidence.first_leader.into_iter().collect() };
    let reasoning = "Requests waited for raft while no member logged slowness of its own, which leaves the links between them.";
    finding(Cause::Network, Confidence::Low, suspects, reasoning)
}

fn planned(facts: &Facts<'_>) -> Option<Finding> {
    let unseen = facts
        .evidence
        .members(|member| member.has(EvidenceKind::Stopped))
        .into_iter()
        .any(|who| facts.roster[who].log.is_none());
    match unseen {
        true => finding(
            Cause::Planned,
            Confidence::Medium,
            Vec::new(),
            "A peer closed its connections in good order, as on SIGTERM; its own log would confirm that.",
        ),
        false => finding(
            Cause::Planned,
            Confidence::High,
            Vec::new(),
            "etcd logged the operation as it was asked for.",
        ),
    }
}

fn unknown(facts: &Facts<'_>) -> Finding {
    let reasoning = match facts.roster {
        roster if roster.is_single() => {
            "Requests waited for raft, which on a single member means its disk or its CPU."
        }
        roster if roster.logs() < 2 => {
            "One member's log shows that it waited for its peers, not why they were slow or silent."
        }
        _ => "No member logged a reason.",
    };
    Finding { cause: Cause::Unknown, confidence: Confidence::Low, suspects: Vec::new(), reasoning }
}
