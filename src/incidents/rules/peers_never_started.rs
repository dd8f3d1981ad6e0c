use super::{Advice, Basis, Finding, Rule, SERVICE, some};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::member::MemberIndex;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::Misconfiguration,
    reason: Some("peers_never_started"),
    subject: SERVICE,
    basis: Basis::Named,
    about: "A new cluster waits for members that have never answered, and have no log here. Medium confidence.",
    check,
    fault,
    advice: &[Advice::new(
        "",
        "start {member} with the same --initial-cluster, and open the peer port between all members",
    )],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let is_new = facts.roster.members.iter().any(|member| member.settings.is_first_start == Some(true));
    let suspects = never_answered(facts).filter(|_| is_new)?;
    let reasoning = "{member} never answered since the cluster's first start. A firewall looks the same.";
    Some(Finding::new(Confidence::Medium, suspects, reasoning))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    format!("{} never started, or cannot be reached", facts.roster.full_names(&finding.suspects))
}

/// The voters that a start has waited for in vain, unless a start that failed may be theirs.
pub fn never_answered(facts: &Facts<'_>) -> Option<Vec<MemberIndex>> {
    let is_waiting = facts.evidence.any(|own| own.is_stuck);
    let never_came = |who: MemberIndex| {
        let (own, member) = (&facts.evidence.by_member[who], &facts.roster[who]);
        own.has(EvidenceKind::Awaited)
            && (is_waiting || own.unreachable)
            && !member.was_ever_active
            && member.log.is_none()
            && facts.roster.votes(who)
    };
    some(facts.evidence.those(never_came)).filter(|_| !facts.evidence.has(EvidenceKind::Crashed))
}
