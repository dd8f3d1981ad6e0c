use super::{Advice, Basis, Finding, Rule, Subject, members_with};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::open_incident::Track;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::TlsFailure,
    reason: None,
    subject: Subject::Track(Track::Tls),
    basis: Basis::Named,
    about: "Clients' TLS handshakes keep failing, and no line gives the reason. High confidence.",
    check,
    fault,
    advice: &[Advice::new(
        "openssl x509 -noout -dates -issuer -ext subjectAltName,extendedKeyUsage -in {certificate_file}",
        "for the certificates of both ends: check the dates, the issuer, the names and the usages",
    )],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let reasoning = "TLS handshakes with {member} keep failing. The fault may be in the client's certificate or in the member's.";
    Some(Finding::new(Confidence::High, members_with(facts, EvidenceKind::Tls)?, reasoning))
}

fn fault(facts: &Facts<'_>, _: &Finding) -> String {
    facts.detail(EvidenceKind::Tls).unwrap_or_default().to_owned()
}
