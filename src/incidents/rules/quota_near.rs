use super::{Advice, Basis, Finding, Repeat, Rule, Subject, marked};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::member::Member;
use crate::incidents::open_incident::Track;
use crate::incidents::{Cause, Confidence};
use crate::wording::bytes;

/// From this share of unused space, defragmenting is worth its pause.
const UNUSED_PERCENT: u64 = 20;

pub const RULE: Rule = Rule {
    cause: Cause::NoSpace,
    reason: Some("quota_near"),
    subject: Subject::Track(Track::Risk),
    basis: Basis::Named,
    about: "A compaction finds a database at 80% of its quota or more. High confidence if a start-up line gave the quota, and otherwise low.",
    check,
    fault,
    advice: &[
        Advice::new(
            "{suspect} defrag --command-timeout=10m",
            "free the unused space of {member}. It blocks the member, so take the leader last",
        )
        .only_if(|facts, finding| unused_percent(largest(facts, finding)) >= UNUSED_PERCENT)
        .repeated(Repeat::ForEachMember),
        Advice::new(
            "",
            "find the resource that grows and delete what is not needed, or raise --quota-backend-bytes on every member",
        ),
    ],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let suspects = marked(facts, EvidenceKind::NearQuota)?;
    Some(match facts.roster[suspects[0]].settings.quota_bytes {
        Some(_) => Finding::new(
            Confidence::High,
            suspects,
            "At the quota, etcd raises an alarm and refuses all writes.",
        ),
        None => Finding::new(
            Confidence::Low,
            suspects,
            "No start-up line gives the quota, so etcd's default of 2 GiB is assumed.",
        ),
    })
}

fn largest<'a>(facts: &Facts<'a>, finding: &Finding) -> &'a Member {
    let members = finding.suspects.iter().map(|&who| &facts.roster[who]);
    members.max_by_key(|member| member.database.map(|size| size.bytes)).expect("the check found a suspect")
}

fn unused_percent(member: &Member) -> u64 {
    let in_use =
        member.database.and_then(|size| size.in_use_bytes?.saturating_mul(100).checked_div(size.bytes));
    100u64.saturating_sub(in_use.unwrap_or(100))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    let member = largest(facts, finding);
    if !member.is_near_quota() {
        return String::new();
    }
    let (size, quota) = (member.database.map_or(0, |size| size.bytes), member.quota_bytes());
    let unused = match unused_percent(member) {
        percent @ UNUSED_PERCENT.. => format!(", and a defragmentation would free {percent}% of that"),
        _ => String::new(),
    };
    format!("it has {} of {} ({}%){unused}", bytes(size), bytes(quota), size.saturating_mul(100) / quota)
}
