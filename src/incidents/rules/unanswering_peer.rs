use super::{Basis, Finding, Rule, SERVICE, cut_off, some};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::Network,
    reason: None,
    subject: SERVICE,
    basis: Basis::Inferred,
    about: "Connections to a member timed out. Low confidence, as a frozen process or a host without power looks the same.",
    check,
    fault: cut_off::fault,
    advice: cut_off::RULE.advice,
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let suspects = some(
        facts
            .evidence
            .members(|member| member.unreachable && member.timed_out || member.has(EvidenceKind::NoAnswer)),
    )?;
    let reasoning =
        "Connections to {member} timed out. A frozen process or a host that lost power looks the same.";
    Some(Finding::new(Confidence::Low, suspects, reasoning))
}
