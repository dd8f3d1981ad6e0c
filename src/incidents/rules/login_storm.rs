use super::{Advice, Basis, Finding, Rule, SERVICE, some};
use crate::incidents::assess::Facts;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::Overload,
    reason: Some("login_storm"),
    subject: SERVICE,
    basis: Basis::Observed,
    about: "Most of a member's slow requests, and at least ten, are logins. Medium confidence.",
    check,
    fault,
    advice: &[Advice::new("", "have the client keep its connection and its token, or log in by certificate")],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let suspects = some(
        facts
            .evidence
            .members(|member| member.slow_logins >= 10 && member.slow_logins * 2 > member.slow_requests),
    )?;
    let reasoning = "Most slow requests on {member} are logins, each of which checks a password with bcrypt.";
    Some(Finding::new(Confidence::Medium, suspects, reasoning))
}

fn fault(_: &Facts<'_>, _: &Finding) -> String {
    "a storm of logins, as a client authenticates again and again".to_owned()
}
