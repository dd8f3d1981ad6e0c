use super::{Advice, Basis, Finding, Rule, Subject, members_with};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::open_incident::Track;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::Misconfiguration,
    reason: Some("known_bad_version"),
    subject: Subject::Track(Track::Version),
    basis: Basis::Named,
    about: "A member runs etcd 3.5.0 to 3.5.2. High confidence.",
    check,
    fault,
    advice: &[Advice::new(
        "",
        "take a backup, and upgrade {member} to the latest patch release, one member at a time",
    )],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let reasoning = "etcd's changelog lists the fault, and advises at least 3.4.22 or 3.5.6 for production.";
    Some(Finding::new(Confidence::High, members_with(facts, EvidenceKind::BadVersion)?, reasoning))
}

fn fault(facts: &Facts<'_>, _: &Finding) -> String {
    let version = facts.detail(EvidenceKind::BadVersion).unwrap_or_default();
    format!("in {version}, a member that is killed under load can be left with different data")
}
