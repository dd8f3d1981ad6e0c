use super::{Basis, Finding, Rule, Subject, space};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::open_incident::Track;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::NoSpace,
    reason: Some("quota_near"),
    subject: Subject::Track(Track::Risk),
    basis: Basis::Named,
    about: "A sample or a compaction finds a database at 80% of its quota or more. High confidence if a sample or a start-up line gave the quota, and otherwise low.",
    check,
    fault: space::outlook,
    advice: space::MAKE_ROOM,
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let reasoning = "At the quota, etcd raises an alarm and refuses all writes.";
    space::check_quota(facts, EvidenceKind::NearQuota, Confidence::High, reasoning)
}
