use super::{Basis, Finding, Rule, Subject, space};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::open_incident::Track;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::NoSpace,
    reason: Some("quota_forecast"),
    subject: Subject::Track(Track::Risk),
    basis: Basis::Named,
    about: "A database has grown steadily, and reaches its quota within three days and within four times as long as that has lasted, with no regular defragmentation due before. Medium confidence.",
    check,
    fault: space::outlook,
    advice: space::MAKE_ROOM,
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let reasoning =
        "The time assumes that it goes on growing at the same rate. At the quota, etcd refuses all writes.";
    space::check_quota(facts, EvidenceKind::Growing, Confidence::Medium, reasoning)
}
