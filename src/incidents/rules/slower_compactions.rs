use super::{Advice, Basis, Finding, Rule, Subject, members_with, slower_fsyncs};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::open_incident::Track;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::Unknown,
    reason: Some("getting_slower"),
    subject: Subject::Track(Track::Slowing),
    basis: Basis::Named,
    about: "A member's compactions have taken 250 ms on average for two days, half as long again as earlier in the week. Low confidence.",
    check,
    fault,
    advice: &[Advice::new(
        "{etcdctl} endpoint status -w table",
        "see whether the database has grown as much. If not, measure the disk",
    )],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let reasoning = "More keys, more writes and a slower disk all make a compaction longer.";
    Some(Finding::new(Confidence::Low, members_with(facts, EvidenceKind::Slowing)?, reasoning))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    let slowing =
        finding.suspects.iter().find_map(|&who| facts.roster[who].trends.as_ref()?.slowing_compactions());
    slowing.map(|slowing| slower_fsyncs::describe("compactions", slowing)).unwrap_or_default()
}
