use super::{Advice, Basis, Finding, Rule, SERVICE, members_with};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::ResourceExhaustion,
    reason: None,
    subject: SERVICE,
    basis: Basis::Named,
    about: "A member reports that it lacks memory or threads. High confidence.",
    check,
    fault,
    advice: &[Advice::new(
        "cat /proc/$(pidof -s etcd)/limits",
        "on {member}: raise the limit that was reached",
    )],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let members = members_with(facts, EvidenceKind::Exhausted)?;
    Some(Finding::new(
        Confidence::High,
        members,
        "{member} reports that it has reached a limit of its process.",
    ))
}

fn fault(facts: &Facts<'_>, _: &Finding) -> String {
    facts.detail(EvidenceKind::Exhausted).unwrap_or_default().to_owned()
}
