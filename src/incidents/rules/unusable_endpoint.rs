use super::{Advice, Basis, Finding, Rule, Subject};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::open_incident::Track;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::Misconfiguration,
    reason: Some("metrics_unreachable"),
    subject: Subject::Track(Track::Endpoints),
    basis: Basis::Named,
    about: "An address has given no metrics for `startup_grace`, and it has never answered, or its member is known to run. Medium confidence.",
    check,
    fault,
    advice: &[Advice::new(
        "",
        "check that etcd runs, and that this is the URL in its --listen-metrics-urls. Its loopback needs the same network namespace, and its client port the tls options",
    )],
};

fn check(_: &Facts<'_>) -> Option<Finding> {
    let reasoning = "This is taken for a fault of the setup, and not an outage, as no member has stopped answering there.";
    Some(Finding::new(Confidence::Medium, Vec::new(), reasoning))
}

fn fault(facts: &Facts<'_>, _: &Finding) -> String {
    let detail = facts.detail(EvidenceKind::UnusableEndpoint).unwrap_or_default();
    format!(
        "{}. Until that is fixed, its member's death may go unseen",
        detail.strip_prefix("no answer: ").unwrap_or(detail)
    )
}
