use super::{Basis, Finding, Rule, SERVICE, cpu_starvation, measured, medium_if, worst};
use crate::incidents::Cause;
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;

pub const RULE: Rule = Rule {
    cause: Cause::CpuStarvation,
    reason: None,
    subject: SERVICE,
    basis: Basis::Inferred,
    about: "A member that is slow, or its host, waits for a CPU half of the time, while its disk is sound. Medium confidence at most, as any busy host waits.",
    check,
    fault,
    advice: cpu_starvation::RULE.advice,
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let mut suspects = measured(facts, EvidenceKind::CpuWait, |it| it.slow_disk_intervals == 0)?;
    let most = worst(facts, &suspects, |it| it.cpu_wait_percent);
    suspects.retain(|&who| worst(facts, &[who], |it| it.cpu_wait_percent) >= most / 4 * 3);
    let has_sound_disk = worst(facts, &suspects, |it| it.has_sound_disk());
    let reasoning = "The kernel counts the time in which tasks waited for a CPU on {member}.";
    // Any busy host waits, so one hiccup is no sign of it.
    (facts.evidence.seconds.count >= 4).then(|| Finding::new(medium_if(has_sound_disk), suspects, reasoning))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    let percent = worst(facts, &finding.suspects, |it| it.cpu_wait_percent);
    format!(
        "too little CPU on {}, with waits of {percent}% of the time",
        facts.roster.full_names(&finding.suspects)
    )
}
