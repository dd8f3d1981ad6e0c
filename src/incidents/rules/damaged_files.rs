use super::{Basis, Finding, REPLACE, Rule, SERVICE, blamed};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::Corruption,
    reason: Some("damaged_files"),
    subject: SERVICE,
    basis: Basis::Data,
    about: "A member finds its database, its write-ahead log or a snapshot damaged. High confidence.",
    check,
    fault,
    advice: REPLACE,
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let is_damaged = facts.evidence.has(EvidenceKind::Corrupt)
        || facts.evidence.has(EvidenceKind::DataLost) && !facts.has_exit_reason();
    is_damaged.then(|| Finding::new(Confidence::High, blamed(facts), "etcd itself reports damaged files."))
}

fn fault(facts: &Facts<'_>, _: &Finding) -> String {
    facts
        .detail(EvidenceKind::Corrupt)
        .or(facts.detail(EvidenceKind::DataLost))
        .unwrap_or_default()
        .to_owned()
}
