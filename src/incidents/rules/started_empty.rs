use super::{Advice, Basis, Finding, Rule, SERVICE, members_with};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::Misconfiguration,
    reason: Some("started_empty"),
    subject: SERVICE,
    basis: Basis::Data,
    about: "The only member has served before, and starts as a new one. High confidence.",
    check,
    fault,
    advice: &[Advice::new(
        "",
        "unless that was meant: stop {member} before clients write to it, and check its --data-dir and its volume",
    )],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let reasoning = "{member} found no data, and has begun a new cluster without any of the old keys.";
    Some(Finding::new(Confidence::High, members_with(facts, EvidenceKind::StartedEmpty)?, reasoning))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    let folder = facts.roster[finding.suspects[0]].settings.data_dir.as_deref();
    format!(
        "{} was empty",
        folder.map_or("its data directory".to_owned(), |it| format!("its data directory {it}"))
    )
}
