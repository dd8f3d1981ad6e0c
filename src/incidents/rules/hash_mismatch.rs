use super::{Advice, Basis, Finding, Rule, SERVICE, blamed};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::Corruption,
    reason: Some("hash_mismatch"),
    subject: SERVICE,
    basis: Basis::Data,
    about: "The corruption alarm stands, or members find that their hashes differ. High confidence.",
    check,
    fault,
    advice: &[
        Advice::new(
            r#"{etcdctl} endpoint hashkv --rev="$({others} endpoint status -w json | grep -o '"revision":[0-9]*' | cut -d: -f2 | sort -n | head -1)""#,
            "which member differs, at one revision for all",
        ),
        Advice::new(
            "{others} member remove {id}",
            "once that shows {member} alone: then empty its data, add it back, and run etcdctl alarm disarm",
        )
        .only_if(|_, finding| finding.suspects.len() == 1),
    ],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let evidence = facts.evidence;
    let differ = evidence.has(EvidenceKind::CorruptAlarm) || evidence.has_hash_mismatch;
    differ.then(|| {
        Finding::new(Confidence::High, blamed(facts), "etcd itself reports that members hold different data.")
    })
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    if finding.suspects.len() == 1 {
        format!("the hash of {} differs from the others", facts.roster.names(&finding.suspects))
    } else {
        String::new()
    }
}
