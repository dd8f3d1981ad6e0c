use super::{Basis, Finding, Rule, Subject, no_more};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::Planned,
    reason: None,
    subject: Subject::Planned,
    basis: Basis::Observed,
    about: "etcd logged a stop, a transfer of leadership, a change of members or a defragmentation. High confidence from the member's own log.",
    check,
    fault: no_more,
    advice: &[],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let stopped = facts.evidence.members(|member| member.has(EvidenceKind::Stopped));
    Some(match stopped.into_iter().any(|who| facts.roster[who].log.is_none()) {
        true => Finding::new(
            Confidence::Medium,
            Vec::new(),
            "A peer closed its connections in good order, as on SIGTERM. Its own log would confirm that.",
        ),
        false => Finding::new(Confidence::High, Vec::new(), "etcd logged the operation as it was asked for."),
    })
}
