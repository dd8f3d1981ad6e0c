use super::{Advice, Basis, Finding, Rule, SERVICE, high_if};
use crate::incidents::assess::Facts;
use crate::incidents::{Cause, Confidence};
use crate::wording::bytes;

pub const RULE: Rule = Rule {
    cause: Cause::ExpensiveRequest,
    reason: Some("large_list"),
    subject: SERVICE,
    basis: Basis::Observed,
    about: "A quarter of a member's slow requests return 2 MB or 10,000 keys, and did not wait for raft. High confidence from three, if they are three quarters.",
    check,
    fault,
    advice: &[Advice::new("", "have the client list in pages, or from a cache such as an informer")],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    find_heavy(facts).filter(|_| !facts.evidence.is_heaviest_write)
}

fn fault(facts: &Facts<'_>, _: &Finding) -> String {
    let Some((request, size)) = &facts.evidence.heaviest else { return "expensive requests".to_owned() };
    format!("expensive requests, such as {request} ({})", bytes(*size))
}

pub fn find_heavy(facts: &Facts<'_>) -> Option<Finding> {
    let suspects = facts
        .evidence
        .members(|member| member.heavy_requests > 0 && member.heavy_requests * 4 >= member.slow_requests);
    let own = &facts.evidence.by_member[*suspects.first()?];
    let mostly = own.heavy_requests * 4 >= own.slow_requests * 3;
    let confidence = if own.heavy_requests >= 3 { high_if(mostly) } else { Confidence::Low };
    let reasoning = "The slow requests on {member} are themselves very large, and did not spend their time waiting for raft.";
    Some(Finding::new(confidence, suspects, reasoning))
}
