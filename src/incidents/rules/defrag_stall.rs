use super::{Advice, Basis, Finding, Rule, Subject, members_with, no_more};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::Planned,
    reason: Some("defrag_stall"),
    subject: Subject::Planned,
    basis: Basis::Observed,
    about: "Requests went unanswered while a member defragmented. High confidence.",
    check,
    fault: no_more,
    advice: &[Advice::new(
        "",
        "defragment one member at a time, the leader last and at a quiet hour, and keep the database small",
    )],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let has_stalled = facts.longest_unanswered() >= facts.thresholds.outage_after.0;
    let suspects = members_with(facts, EvidenceKind::Defrag).filter(|_| has_stalled)?;
    Some(Finding::new(
        Confidence::High,
        suspects,
        "A member answers nothing while it defragments, and {member} did.",
    ))
}
