use super::{Advice, Basis, Finding, Repeat, Rule, SERVICE, blamed, load, members_with, space};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::load::Direction;
use crate::incidents::{Cause, Confidence, offender};
use crate::wording::bytes;

pub const RULE: Rule = Rule {
    cause: Cause::NoSpace,
    reason: Some("quota_exceeded"),
    subject: SERVICE,
    basis: Basis::Data,
    about: "The space alarm was raised, writes are refused for it, or a database is over its quota. High confidence.",
    check,
    fault,
    advice: &[
        space::STOP_THE_CLIENT,
        Advice::new(
            r#"{etcdctl} compact --physical --command-timeout=10m "$({etcdctl} endpoint status -w json | grep -o '"revision":[0-9]*' | cut -d: -f2 | sort -n | head -1)""#,
            "first drop the history",
        ),
        Advice::new(
            "{suspect} defrag --command-timeout=10m",
            "then shrink the file of {member}. It blocks the member, so take the leader last",
        )
        .repeated(Repeat::ForEachMember),
        Advice::new(
            "{etcdctl} alarm disarm",
            "last, allow writes again. If the live keys fill the quota, delete some or raise --quota-backend-bytes",
        ),
        load::NAME_THE_CLIENT,
    ],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let reasoning = "The database reached its quota, so etcd refuses writes until the alarm is disarmed.";
    members_with(facts, EvidenceKind::Alarm)
        .map(|_| Finding::new(Confidence::High, blamed(facts), reasoning).with_load(Direction::Writes))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    let quota = facts.roster.members.iter().find_map(|member| member.settings.quota_bytes);
    // A restart may have raised it.
    let quota = quota.filter(|_| !facts.evidence.has(EvidenceKind::Restarted));
    let quota = quota.map(|quota| format!("--quota-backend-bytes is {}", bytes(quota)));
    let client = finding.culprit(facts).map(|culprit| {
        format!("{} filled it with {}", offender::name(&culprit.offender), culprit.offender.resource)
    });
    Vec::from_iter(quota.into_iter().chain(client)).join(", and ")
}
