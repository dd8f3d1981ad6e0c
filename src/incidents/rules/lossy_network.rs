use super::{Basis, Finding, Rule, SERVICE, cut_off};
use crate::incidents::assess::Facts;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::Network,
    reason: None,
    subject: SERVICE,
    basis: Basis::Inferred,
    about: "Members waited for one another again and again, and none was slow itself. Low confidence.",
    check,
    fault: cut_off::fault,
    advice: cut_off::RULE.advice,
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let evidence = facts.evidence;
    (facts.roster.logs() > 1 && evidence.seconds.count >= 4).then_some(())?;
    let waiting = evidence.members(|member| member.slow_requests >= 3);
    // When several wait, what they have in common is the leader.
    let suspects = if waiting.len() == 1 { waiting } else { evidence.first_leader.into_iter().collect() };
    let reasoning = "Requests waited for raft while no member logged slowness of its own, which leaves the links between them.";
    Some(Finding::new(Confidence::Low, suspects, reasoning))
}
