use super::{Advice, Basis, Finding, Rule, SERVICE, blamed, members_with, no_more};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::ClusterMismatch,
    reason: None,
    subject: SERVICE,
    basis: Basis::Named,
    about: "Members refuse one another for their cluster ids. The suspect is the one that all complaints have in common. High confidence.",
    check,
    fault: no_more,
    advice: &[
        Advice::new(
            "",
            "stop {member}, which has formed a cluster of its own, move its data aside, and add it to the right cluster with --initial-cluster-state=existing",
        )
        .only_if(|facts, finding| finding.suspects.len() == 1 && facts.roster.logs() > 2),
        Advice::new(
            "{etcdctl} endpoint status -w json",
            "compare each cluster_id. The odd member has another --initial-cluster-token, or started as new with empty data",
        ),
    ],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let reasoning = "Members refuse one another because their cluster ids differ.";
    members_with(facts, EvidenceKind::Mismatch)
        .map(|_| Finding::new(Confidence::High, blamed(facts), reasoning))
}
