use super::{Advice, Basis, Finding, Rule, SERVICE, blamed};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::member::MemberIndex;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::TlsFailure,
    reason: None,
    subject: SERVICE,
    basis: Basis::Named,
    about: "TLS handshakes between members keep failing, and no line gives the reason. High confidence.",
    check,
    fault,
    advice: &[Advice::new(
        "openssl x509 -noout -dates -issuer -ext subjectAltName,extendedKeyUsage -in {certificate_file}",
        "on {member}: check the dates, the issuer, the names and the usages",
    )],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let reasoning = "TLS handshakes between members keep failing. The end that refuses them logs why.";
    let is_repeated = facts.evidence.failures.count >= facts.thresholds.repeated_failures;
    is_repeated.then(|| Finding::new(Confidence::High, suspects(facts), reasoning))
}

fn fault(facts: &Facts<'_>, _: &Finding) -> String {
    facts.detail(EvidenceKind::Tls).unwrap_or_default().to_owned()
}

/// A member that is refused says so, but so does one that meets a peer with the wrong authority.
pub fn suspects(facts: &Facts<'_>) -> Vec<MemberIndex> {
    let common = facts.evidence.common_party();
    if common.len() == 1 { common } else { blamed(facts) }
}
