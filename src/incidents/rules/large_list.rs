use super::{Advice, Basis, Finding, Rule, SERVICE, high_if, load};
use crate::incidents::assess::Facts;
use crate::incidents::load::Direction;
use crate::incidents::{Cause, Confidence, offender};
use crate::wording::bytes;

pub const RULE: Rule = Rule {
    cause: Cause::ExpensiveRequest,
    reason: Some("large_list"),
    subject: SERVICE,
    basis: Basis::Observed,
    about: "A quarter of a member's slow requests return 2 MB or 10,000 keys, and did not wait for raft. High confidence from three, if they are three quarters. Or a member sends five times the usual bytes, and 2 MB a second, in three samples. Medium confidence.",
    check,
    fault,
    advice: &[
        Advice::new("", "have {offender} list in pages, or from a cache such as an informer"),
        load::NAME_THE_CLIENT,
    ],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let reasoning =
        "The members sent far more than usual to their clients, and none showed a fault of its own.";
    find_heavy(facts, Direction::Reads).or_else(|| {
        load::major(facts, Direction::Reads).map(|_| load::of_surge(facts, Direction::Reads, reasoning))
    })
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    let rate = facts
        .evidence
        .surge(Direction::Reads)
        .map(|surge| surge.mean_bytes_per_second())
        .filter(|&rate| rate > 0);
    let rate = rate.map(|rate| format!("{}/s", bytes(rate)));
    let keys = facts.evidence.heaviest_keys.filter(|_| !facts.evidence.is_heaviest_write);
    match (finding.culprit(facts), heaviest(facts, Direction::Reads), rate) {
        (Some(culprit), _, Some(rate)) => format!("{}, {rate}", offender::describe_requests(culprit, keys)),
        (Some(culprit), _, None) => offender::describe_requests(culprit, keys),
        (None, Some(heaviest), _) => heaviest,
        (None, None, rate) => format!("large reads of {}", rate.unwrap_or_default()),
    }
}

pub fn heaviest(facts: &Facts<'_>, direction: Direction) -> Option<String> {
    let (request, size) = facts.evidence.heaviest_of(direction)?;
    Some(format!("expensive requests, such as {request} ({})", bytes(*size)))
}

pub fn find_heavy(facts: &Facts<'_>, direction: Direction) -> Option<Finding> {
    facts.evidence.heaviest_of(direction)?;
    let suspects = facts
        .evidence
        .members(|member| member.heavy_requests > 0 && member.heavy_requests * 4 >= member.slow_requests);
    let own = &facts.evidence.by_member[*suspects.first()?];
    let mostly = own.heavy_requests * 4 >= own.slow_requests * 3;
    let confidence = match own.heavy_requests {
        3.. => high_if(mostly),
        _ if load::major(facts, direction).is_some() => Confidence::Medium,
        _ => Confidence::Low,
    };
    let reasoning = "The slow requests on {member} are themselves very large, and did not spend their time waiting for raft.";
    Some(Finding::new(confidence, suspects, reasoning).with_load(direction))
}
