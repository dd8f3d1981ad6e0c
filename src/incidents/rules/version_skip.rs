use super::{Advice, Basis, Finding, Rule, SERVICE, some};
use crate::etcd::minor_version;
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::member::{MemberIndex, MemberState};
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::Misconfiguration,
    reason: Some("version_skip"),
    subject: SERVICE,
    basis: Basis::Named,
    about: "A member exits or cannot join while one runs two or more minor versions ahead of another, or of its own last run. High confidence.",
    check,
    fault,
    advice: &[Advice::new(
        "",
        "stop {member}, bring back the old version, and upgrade all members one minor version at a time. Restore a backup if members go on crashing",
    )],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    facts.evidence.any(|member| member.crashes > 0 || member.is_stuck).then_some(())?;
    let suspects = (0..facts.roster.members.len()).filter(|&who| older_version(facts, who).is_some());
    let reasoning = "etcd supports only one minor version of difference, and {member} has more.";
    Some(Finding::new(Confidence::High, some(suspects.collect())?, reasoning))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    let who = finding.suspects[0];
    let (own, older) = (
        facts.roster[who].version.as_deref().unwrap_or_default(),
        older_version(facts, who).unwrap_or_default(),
    );
    format!("the upgrade of {} from {older} to {own} skips a minor version", facts.roster.names(&[who]))
}

/// A version that is two or more behind this member's: another member's, or its own before this incident's restart.
fn older_version<'a>(facts: &Facts<'a>, who: MemberIndex) -> Option<&'a str> {
    let member = &facts.roster[who];
    let own = minor_version(member.version.as_ref().filter(|_| member.life != MemberState::Removed)?)?;
    let has_restarted = facts.evidence.by_member.get(who).is_some_and(|own| own.has(EvidenceKind::Restarted));
    let of_others = facts.roster.voting().filter_map(|(_, other)| other.version.as_deref());
    let mut versions = of_others.chain(member.earlier_version.as_deref().filter(|_| has_restarted));
    versions.find(|version| minor_version(version).is_some_and(|minor| minor + 2 <= own))
}
