use super::{Advice, Basis, Finding, Rule, SERVICE, large_list, load};
use crate::incidents::assess::Facts;
use crate::incidents::load::{Direction, Surge};
use crate::incidents::{Cause, offender};
use crate::wording::bytes;

pub const RULE: Rule = Rule {
    cause: Cause::ExpensiveRequest,
    reason: Some("large_object"),
    subject: SERVICE,
    basis: Basis::Observed,
    about: "A quarter of a member's slow requests write 1 MB or more. High confidence from three, if they are three quarters. Or writes have risen to 1 MB a second, in objects of 50 kB or more. Medium confidence.",
    check,
    fault,
    advice: &[
        Advice::new("", "have {offender} make the object smaller, or keep its data outside etcd"),
        load::NAME_THE_CLIENT,
    ],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let reasoning =
        "Far more bytes than usual were written, in few requests, and no member showed a fault of its own.";
    large_list::find_heavy(facts, Direction::Writes).or_else(|| {
        load::major(facts, Direction::Writes)?.large_object_bytes()?;
        Some(load::of_surge(facts, Direction::Writes, reasoning))
    })
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    let surge = facts.evidence.surge(Direction::Writes);
    let sizes = surge
        .and_then(Surge::large_object_bytes)
        .zip(surge)
        .map(|(each, surge)| format!("about {} each, {}/s", bytes(each), bytes(surge.peak.bytes)));
    match (finding.culprit(facts), large_list::heaviest(facts, Direction::Writes), sizes) {
        (Some(culprit), _, Some(sizes)) => format!("{}, {sizes}", offender::describe_requests(culprit, None)),
        (Some(culprit), _, None) => offender::describe_requests(culprit, None),
        (None, Some(heaviest), _) => heaviest,
        (None, None, sizes) => format!("large writes of {}", sizes.unwrap_or_default()),
    }
}
