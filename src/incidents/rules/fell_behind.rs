use super::{Advice, Basis, Finding, Rule, SERVICE, inferred_slow_disk, no_more};
use crate::incidents::assess::Facts;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::Unknown,
    reason: None,
    subject: SERVICE,
    basis: Basis::Inferred,
    about: "A member was slow itself, with too few signs to tell its disk from its CPU. Low confidence.",
    check,
    fault: no_more,
    advice: &[Advice::new(
        "cat /proc/pressure/cpu /proc/pressure/io",
        "on {member}: see which is short. Lift the CPU limit of etcd, or move other work away",
    )],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let (who, _) = inferred_slow_disk::slowest(facts)?;
    Some(Finding::new(
        Confidence::Low,
        vec![who],
        "{member} fell behind, which a slow disk and a starved CPU both cause.",
    ))
}
