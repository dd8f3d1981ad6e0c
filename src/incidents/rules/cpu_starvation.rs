use super::{Advice, Basis, Finding, Rule, SERVICE, inferred_slow_disk, medium_if};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::CpuStarvation,
    reason: None,
    subject: SERVICE,
    basis: Basis::Inferred,
    about: "A member loses time in steps that wait for nothing, or keeps others waiting and times little itself. Medium confidence at most.",
    check,
    fault,
    advice: &[
        Advice::new(
            "cat /proc/pressure/cpu /proc/pressure/io",
            "on {member}: see which is short. Lift the CPU limit of etcd, or move other work away",
        ),
        Advice::new("vmstat 1 10", "on {member}: look at the run queue and the steal time"),
    ],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let (who, own) = inferred_slow_disk::slowest(facts)?;
    let (confidence, reasoning) = if inferred_slow_disk::seems_paused(facts, own) {
        (
            Confidence::Medium,
            "{member} kept the others waiting but timed almost nothing as slow itself, as when a whole process is paused.",
        )
    } else if own.measured.as_ref().is_some_and(|it| it.has_sound_disk())
        && inferred_slow_disk::own_slowness(own) >= 3
    {
        (Confidence::Medium, "{member} was slow itself, while its metrics show that its disk was not.")
    } else if own.compute_waits > 0 {
        (
            medium_if(facts.sees_all_sides() && own.compute_waits >= 3),
            "{member} lost time in steps that wait for no disk or peer, while its writes were seldom slow to apply.",
        )
    } else if facts.evidence.slow_requests >= 10 || own.has(EvidenceKind::MissedTick) {
        (
            Confidence::Low,
            "{member} fell behind with few signs of waiting for its disk. A slow disk is not ruled out.",
        )
    } else {
        return None;
    };
    Some(Finding::new(confidence, vec![who], reasoning))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    ["CPU starvation on ", &facts.roster.full_names(&finding.suspects)].concat()
}
