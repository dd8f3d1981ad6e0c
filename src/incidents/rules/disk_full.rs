use super::{Advice, Basis, Finding, Rule, SERVICE, members_with};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::NoSpace,
    reason: Some("disk_full"),
    subject: SERVICE,
    basis: Basis::Data,
    about: "A write failed because the file system is full. High confidence.",
    check,
    fault,
    advice: &[Advice::new(
        "df -h {data_dir}",
        "on {member}: free space or grow the volume, but delete nothing under member/, and start etcd again",
    )],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let full = members_with(facts, EvidenceKind::DiskFull)?;
    Some(Finding::new(Confidence::High, full, "A write failed because the file system of {member} is full."))
}

fn fault(facts: &Facts<'_>, _: &Finding) -> String {
    facts.detail(EvidenceKind::DiskFull).unwrap_or_default().to_owned()
}
