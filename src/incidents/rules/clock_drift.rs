use super::{Advice, Basis, Finding, Rule, Subject, no_more};
use crate::incidents::assess::Facts;
use crate::incidents::open_incident::Track;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::ClockDrift,
    reason: None,
    subject: Subject::Track(Track::Drift),
    basis: Basis::Named,
    about: "Members measure that their clocks differ. High confidence.",
    check,
    fault: no_more,
    advice: &[Advice::new("timedatectl", "on {member}: turn on time synchronisation")],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let suspects = facts.evidence.common_party();
    let reasoning = match suspects.len() {
        1 => "Every report of differing clocks involves {member}.",
        _ => "Members measure that their clocks differ. The reports do not single out which is wrong.",
    };
    Some(Finding::new(Confidence::High, suspects, reasoning))
}
