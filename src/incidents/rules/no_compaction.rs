use super::{Advice, Basis, Finding, Rule, Subject, space};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::open_incident::Track;
use crate::incidents::{Cause, Confidence};
use crate::wording::counted_in_thousands;

pub const RULE: Rule = Rule {
    cause: Cause::Misconfiguration,
    reason: Some("no_compaction"),
    subject: Subject::Track(Track::Risk),
    basis: Basis::Named,
    about: "Regular compactions have stopped for an hour and six of their intervals, or samples have shown none for 25 hours. High confidence if samples show 10,000 revisions since, and low from a log alone.",
    check,
    fault,
    advice: &[Advice::new(
        "",
        "check the --etcd-compaction-interval of kube-apiserver and its log for compact failed, or give etcd an --auto-compaction-retention",
    )],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let suspects = space::suspects(facts, EvidenceKind::NoCompaction)?;
    Some(match facts.roster[suspects[0]].sampled {
        Some(_) => Finding::new(
            Confidence::High,
            suspects,
            "etcd keeps every revision until it is compacted, so the database grows with each write.",
        ),
        None => Finding::new(
            Confidence::Low,
            suspects,
            "The log goes on without compactions. An etcd that nobody writes to, or a filtered log, looks the same.",
        ),
    })
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    let compactions = facts.roster[finding.suspects[0]].trends.as_ref().map(|trends| &trends.compactions);
    let Some((compactions, since)) =
        compactions.and_then(|it| Some((it, it.since.filter(|_| it.are_missing)?)))
    else {
        return String::new();
    };
    let written = compactions
        .uncompacted
        .map(|count| format!(", while {} were written", counted_in_thousands(count, "revision")));
    format!("there has been no compaction since {}{}", facts.time(since), written.unwrap_or_default())
}
