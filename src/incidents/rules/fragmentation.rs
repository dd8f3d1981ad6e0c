use super::{Basis, Finding, Rule, Subject, space};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::open_incident::Track;
use crate::incidents::{Cause, Confidence};
use crate::wording::bytes;

pub const RULE: Rule = Rule {
    cause: Cause::NoSpace,
    reason: Some("fragmentation"),
    subject: Subject::Track(Track::Risk),
    basis: Basis::Named,
    about: "Half of a database's file, and 100 MiB, has been unused for an hour, and no defragmentation has come for 25 hours or its usual interval. High confidence.",
    check,
    fault,
    advice: &[space::DEFRAGMENT],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let reasoning =
        "The whole file counts towards the quota, takes memory, and is sent to a member that joins.";
    Some(Finding::new(Confidence::High, space::suspects(facts, EvidenceKind::Fragmented)?, reasoning))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    let member = space::largest(facts, finding);
    let size = member.database.filter(|_| member.has_risk(EvidenceKind::Fragmented));
    size.map(|size| format!("{}% of its {} is unused", space::unused_percent(member), bytes(size.bytes)))
        .unwrap_or_default()
}
