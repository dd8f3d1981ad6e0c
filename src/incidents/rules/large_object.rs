use super::{Advice, Basis, Finding, Rule, SERVICE, large_list};
use crate::incidents::Cause;
use crate::incidents::assess::Facts;

pub const RULE: Rule = Rule {
    cause: Cause::ExpensiveRequest,
    reason: Some("large_object"),
    subject: SERVICE,
    basis: Basis::Observed,
    about: "A quarter of a member's slow requests write 1 MB or more. High confidence from three, if they are three quarters.",
    check,
    fault: large_list::RULE.fault,
    advice: &[Advice::new("", "make the object smaller, or keep its data outside etcd")],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    large_list::find_heavy(facts).filter(|_| facts.evidence.is_heaviest_write)
}
