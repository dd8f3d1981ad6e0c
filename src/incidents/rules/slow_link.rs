use super::{Basis, Finding, Rule, SERVICE, cut_off, inferred_slow_disk, medium_if};
use crate::incidents::Cause;
use crate::incidents::assess::Facts;
use crate::incidents::evidence::SlowLink;
use crate::incidents::member::MemberIndex;
use crate::wording::duration;

pub const RULE: Rule = Rule {
    cause: Cause::Network,
    reason: None,
    subject: SERVICE,
    basis: Basis::Observed,
    about: "Round trips between members have jumped or take 150 ms, and the member that the slow links have in common is not slow itself. Medium confidence at most.",
    check,
    fault,
    advice: cut_off::RULE.advice,
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let links = &facts.evidence.slow_links;
    let slowest = links.iter().max_by_key(|link| link.took)?;
    // A link that is only a little slow beside that one says nothing.
    let is_party = |who: &MemberIndex| {
        let is_slow = |link: &&SlowLink| link.took >= slowest.took / 4;
        links.iter().filter(is_slow).all(|link| [link.from, link.to].contains(who))
    };
    let common = Vec::from_iter([slowest.to, slowest.from].into_iter().filter(is_party));
    // A member that is short of CPU answers its peers late too.
    let is_slow_itself = |who: &MemberIndex| {
        facts.evidence.by_member.get(*who).is_some_and(|own| inferred_slow_disk::own_slowness(own) >= 3)
    };
    if common.iter().any(is_slow_itself) {
        return None;
    }
    let reasoning =
        "The members measure their round trips, every 30 s. A member that is short of CPU answers late too.";
    Some(Finding::new(medium_if(common.len() == 1), common, reasoning))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    let took = duration(facts.evidence.slow_links.iter().map(|link| link.took).max().unwrap_or_default());
    let place = if finding.suspects.is_empty() {
        "the network between the members".to_owned()
    } else {
        cut_off::fault(facts, finding)
    };
    format!("{place}, with round trips of {took}")
}
