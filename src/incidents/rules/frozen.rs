use super::{Advice, Basis, Finding, Rule, SERVICE, some};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::member::MemberIndex;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::CpuStarvation,
    reason: None,
    subject: SERVICE,
    basis: Basis::Measured,
    about: "A member answers no sample and logs nothing, but keeps its connections or comes back as the same process. Medium confidence.",
    check,
    fault,
    advice: &[Advice::new(
        "ps -o stat,wchan,cmd -C etcd",
        "on {member}: T is stopped, and D waits for a disk. Otherwise look for a paused machine, swapping or a CPU limit",
    )],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    facts.evidence.has(EvidenceKind::NoAnswer).then_some(())?;
    let is_frozen = |who: MemberIndex| {
        let own = &facts.evidence.by_member[who];
        let Some(measured) = own.measured.as_ref().filter(|_| own.has(EvidenceKind::NoAnswer)) else {
            return false;
        };
        let was_still =
            measured.stayed_connected == Some(true) || facts.roster[who].log.is_some() && own.campaigns < 2;
        was_still && !measured.was_refused && own.slow_fsyncs < 3 && measured.slow_disk_intervals < 2
    };
    let reasoning = "{member} answered nothing while its process lived on, as when it is stopped, swapped out or on a paused machine.";
    Some(Finding::new(Confidence::Medium, some(facts.evidence.those(is_frozen))?, reasoning))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    format!("a frozen process on {}", facts.roster.full_names(&finding.suspects))
}
