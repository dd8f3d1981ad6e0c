use super::{Advice, Basis, Finding, Rule, Subject, blamed};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::open_incident::Track;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::AuthFailure,
    reason: None,
    subject: Subject::Track(Track::Auth),
    basis: Basis::Named,
    about: "Logins, tokens or requests keep being refused. High confidence.",
    check,
    fault,
    advice: &[Advice::new(
        "{etcdctl} --user=root user get USER --detail",
        "correct the password or the role of the user in the cited line",
    )],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let reasoning = "etcd keeps refusing logins, tokens or requests. The suspects are only the members that the client addressed.";
    Some(Finding::new(Confidence::High, blamed(facts), reasoning))
}

fn fault(facts: &Facts<'_>, _: &Finding) -> String {
    facts.detail(EvidenceKind::Auth).unwrap_or_default().to_owned()
}
