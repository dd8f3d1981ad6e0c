use super::{Advice, Basis, Finding, Rule, SERVICE, members_with};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::Planned,
    reason: None,
    subject: SERVICE,
    basis: Basis::Ended,
    about: "Members were stopped on request until no majority was left. Medium confidence.",
    check,
    fault,
    advice: &[Advice::new("", "start {member} again, and stop only one member at a time")],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let stopped = members_with(facts, EvidenceKind::Stopped).filter(|_| facts.majority_was_down())?;
    Some(Finding::new(
        Confidence::Medium,
        stopped,
        "{member} stopped on request, which left too few members for a majority.",
    ))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    facts.roster.full_names(&finding.suspects).into_owned() + " stopped on request"
}
