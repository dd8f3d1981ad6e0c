use super::{Advice, Basis, Finding, Rule, Subject, no_more};
use crate::incidents::assess::Facts;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::Unknown,
    reason: None,
    subject: Subject::Any,
    basis: Basis::Nothing,
    about: "No other rule holds. The next steps name the logs that are missing. Low confidence.",
    check,
    fault: no_more,
    advice: &[Advice::new(
        "{etcdctl} endpoint status -w table",
        "which members answer now, and which one leads",
    )],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let reasoning = match facts.roster {
        _ if facts.evidence.any(|member| member.is_stuck) => {
            "The start has not ended, and no line says what it waits for."
        }
        roster if roster.is_single() => {
            "Requests waited for raft, which on a single member means its disk or its CPU."
        }
        roster if roster.logs() < 2 => {
            "One member's log shows that it waited for its peers, not why they were slow or silent."
        }
        _ => "No member logged a reason.",
    };
    Some(Finding::new(Confidence::Low, Vec::new(), reasoning))
}
