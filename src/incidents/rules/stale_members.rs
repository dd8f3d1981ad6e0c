use super::{Advice, Basis, Finding, Rule, SERVICE, peers_never_started};
use crate::incidents::assess::Facts;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::MemberDown,
    reason: Some("stale_members"),
    subject: SERVICE,
    basis: Basis::Ended,
    about: "A member restarts with old data, and no majority of the members that it lists has answered once. Low confidence.",
    check,
    fault,
    advice: &[
        Advice::new("", "start {member} again, or open the way to their peer port"),
        Advice::new(
            "",
            "only if they are gone for good: back up the data, start the remaining member once with --force-new-cluster, and add new members",
        ),
    ],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let suspects =
        peers_never_started::never_answered(facts).filter(|_| facts.evidence.any(|own| own.is_stuck))?;
    let reasoning = "{member} never answered since this start. They may be down, cut off, or gone for good.";
    Some(Finding::new(Confidence::Low, suspects, reasoning))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    format!(
        "its data lists {}, which may be down or gone for good",
        facts.roster.full_names(&finding.suspects)
    )
}
