use super::{Advice, Basis, Finding, Rule, SERVICE, high_if, load, measured, worst};
use crate::incidents::Cause;
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;

pub const RULE: Rule = Rule {
    cause: Cause::CpuStarvation,
    reason: Some("cpu_throttled"),
    subject: SERVICE,
    basis: Basis::Measured,
    about: "A CPU limit cuts a quarter or more of a member's scheduler periods short. High confidence from half of them in two samples in a row.",
    check,
    fault,
    advice: &[Advice::new("", "remove the CPU limit of etcd on {member}, and keep only a request")],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let suspects = measured(facts, EvidenceKind::Throttled, |it| {
        it.throttled_intervals >= 2 || it.throttled_percent >= 75
    })?;
    if load::strains_all(facts, &suspects) {
        return None;
    }
    let is_sure = worst(facts, &suspects, |it| it.is_severe) && !load::has_surge(facts);
    Some(Finding::new(
        high_if(is_sure),
        suspects,
        "The cgroup of {member} counts the periods in which its CPU limit stopped it.",
    ))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    let percent = worst(facts, &finding.suspects, |it| it.throttled_percent);
    format!(
        "a CPU limit on {}, which throttled it in up to {percent}% of the periods",
        facts.roster.full_names(&finding.suspects)
    )
}
