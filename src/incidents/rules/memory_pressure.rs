use super::{Advice, Basis, Finding, Rule, SERVICE, members_with, worst};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::ResourceExhaustion,
    reason: Some("memory_pressure"),
    subject: SERVICE,
    basis: Basis::Observed,
    about: "A member, or its host, waits for memory a quarter of the time, and no client explains it. Medium confidence.",
    check,
    fault,
    advice: &[Advice::new(
        "cat /proc/pressure/memory /proc/swaps",
        "on {member}: give etcd enough memory to keep its database in the page cache, and no swap",
    )],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let reasoning = "The kernel counts the time in which tasks waited for memory on {member}.";
    Some(Finding::new(Confidence::Medium, members_with(facts, EvidenceKind::MemoryWait)?, reasoning))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    let percent = worst(facts, &finding.suspects, |it| it.memory_wait_percent);
    format!(
        "too little memory on {}, with waits of {percent}% of the time",
        facts.roster.full_names(&finding.suspects)
    )
}
