use super::{Advice, Basis, Finding, Rule, SERVICE, some};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::Planned,
    reason: None,
    subject: SERVICE,
    basis: Basis::Ended,
    about: "A voter was added to a cluster of one, which has no majority until the new member runs. Medium confidence.",
    check,
    fault,
    advice: &[Advice::new("", "next time, add a member with --learner and promote it once it has caught up")],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let has_lost_leader =
        facts.evidence.has(EvidenceKind::SteppedDown) || facts.evidence.has(EvidenceKind::LostLeader);
    (has_lost_leader && facts.roster.voters.len() == 2).then_some(())?;
    let added = facts.cited.iter().filter(|cited| {
        cited.evidence_kind == EvidenceKind::Membership && cited.detail.as_deref() == Some("added")
    });
    let reasoning = "A cluster of two needs both members, so it had no majority until {member} had started.";
    Some(Finding::new(Confidence::Medium, some(added.map(|cited| cited.who).collect())?, reasoning))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    format!("{} was added as a voter before it ran", facts.roster.full_names(&finding.suspects))
}
