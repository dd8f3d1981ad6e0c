use super::{Basis, Finding, Rule, Subject, measured_slow_disk, members_with, some};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::member::MemberIndex;
use crate::incidents::open_incident::Track;
use crate::incidents::series::Slowing;
use crate::incidents::{Cause, Confidence};
use crate::wording::{counted, duration};

pub const RULE: Rule = Rule {
    cause: Cause::SlowDisk,
    reason: Some("getting_slower"),
    subject: Subject::Track(Track::Slowing),
    basis: Basis::Named,
    about: "A member's syncs have taken 10 ms on average for two days, half as long again as earlier in the week. Medium confidence.",
    check,
    fault,
    advice: measured_slow_disk::RULE.advice,
};

fn slowing(facts: &Facts<'_>, who: MemberIndex) -> Option<Slowing> {
    facts.roster[who].trends.as_ref()?.slowing_fsyncs()
}

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let mut suspects = members_with(facts, EvidenceKind::Slowing)?;
    suspects.retain(|&who| slowing(facts, who).is_some());
    Some(Finding::new(
        Confidence::Medium,
        some(suspects)?,
        "A disk that wears out or is shared with more work does this, and so do larger writes.",
    ))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    slowing(facts, finding.suspects[0]).map(|slowing| describe("syncs", slowing)).unwrap_or_default()
}

pub fn describe(what: &str, Slowing { from, to, days }: Slowing) -> String {
    format!(
        "{what} take {} on average, up from {} within {}",
        duration(to),
        duration(from),
        counted(days, "day")
    )
}
