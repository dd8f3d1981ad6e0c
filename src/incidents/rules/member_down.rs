use super::{Advice, Basis, Finding, Rule, SERVICE, some};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::{EvidenceKind, MemberEvidence};
use crate::incidents::member::MemberIndex;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::MemberDown,
    reason: None,
    subject: SERVICE,
    basis: Basis::Ended,
    about: "A member started again without a stop, stopped answering samples, its connections were dropped or refused, or it did not come back from a stop. Medium confidence, as whatever ended it is the real cause.",
    check,
    fault,
    advice: &[
        Advice::new("", "start etcd on {member}, and check that each host is up")
            .only_if(|facts, finding| finding.suspects.iter().any(|&who| !is_back(facts, who))),
        Advice::new(
            "journalctl -k | grep -i 'killed process'",
            "on {member}: look for a kill for lack of memory",
        )
        .only_if(left_no_word),
        Advice::new("{etcdctl} endpoint status -w table", "which members answer now, and which one leads"),
    ],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let down = some(facts.evidence.those(|who| facts.was_down(who)))?;
    let any = |kind| down.iter().any(|&who| facts.evidence.by_member[who].has(kind));
    let reasoning = match () {
        () if any(EvidenceKind::Crashed) => {
            "{member} logged a fatal error or a panic. The cited line has the reason."
        }
        () if any(EvidenceKind::Vanished) => {
            "{member} started again without having logged a stop: a kill, the out-of-memory killer or a reboot."
        }
        () if any(EvidenceKind::NoAnswer) => {
            "{member} stopped answering requests for metrics, and no log shows a stop."
        }
        () if facts.is_overdue(down[0]) => "{member} stopped on purpose, and did not come back.",
        () => {
            "Connections to {member} were dropped or refused, as when a process ends. A firewall that rejects looks the same."
        }
    };
    Some(Finding::new(Confidence::Medium, down, reasoning))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    let is_back = finding.suspects.iter().all(|&who| is_back(facts, who));
    let state = match finding.suspects.len() {
        _ if is_back => " went down",
        1 => " is down",
        _ => " are down",
    };
    facts.roster.full_names(&finding.suspects).into_owned() + state
}

fn left_no_word(facts: &Facts<'_>, finding: &Finding) -> bool {
    let has_spoken = |own: &MemberEvidence| {
        own.has(EvidenceKind::Crashed) || own.has(EvidenceKind::Stopped) && !own.has(EvidenceKind::Vanished)
    };
    finding.suspects.iter().any(|&who| !has_spoken(&facts.evidence.by_member[who]))
}

/// A log that begins in an outage shows no moment at which a peer was lost, only probes that fail.
fn is_back(facts: &Facts<'_>, who: MemberIndex) -> bool {
    let is_leaderless = facts.evidence.gap.is_some_and(|gap| gap.is_open);
    !facts.roster[who].is_in_trouble() && (!is_leaderless || facts.roster[who].was_ever_active)
}
