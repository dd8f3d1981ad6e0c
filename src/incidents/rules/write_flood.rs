use super::{Advice, Basis, Finding, Rule, SERVICE, load};
use crate::incidents::assess::Facts;
use crate::incidents::load::Direction;
use crate::incidents::{Cause, offender};

pub const RULE: Rule = Rule {
    cause: Cause::Overload,
    reason: Some("write_flood"),
    subject: SERVICE,
    basis: Basis::Observed,
    about: "Writes have risen to five times the usual, and to 50 or 1 MB a second, before any other trouble. Medium confidence.",
    check,
    fault,
    advice: &[
        Advice::new("", "stop {offender} or slow it down, on Kubernetes with a FlowSchema of its own"),
        load::NAME_THE_CLIENT,
    ],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    load::major(facts, Direction::Writes)?;
    Some(load::of_surge(
        facts,
        Direction::Writes,
        "Writes rose far above their usual rate, and no member showed a fault of its own.",
    ))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    let Some(surge) = facts.evidence.surge(Direction::Writes) else { return String::new() };
    let flood = format!("a flood of {} writes a second, up from {}", surge.peak.puts, surge.usual.puts);
    match finding.culprit(facts) {
        Some(culprit) => format!("{flood}: {}", offender::describe_requests(culprit, None)),
        None => flood,
    }
}
