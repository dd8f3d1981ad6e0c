//! What the rules about a database's size share.

use super::{Advice, Finding, Repeat, members_with};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::load::Direction;
use crate::incidents::member::Member;
use crate::incidents::{Confidence, offender};
use crate::wording::{bytes, rough_duration};

/// From this share of unused space, defragmenting is worth its pause.
const UNUSED_PERCENT: u64 = 20;

pub const STOP_THE_CLIENT: Advice = Advice::new("", "stop {offender}, and delete what it has left behind")
    .only_if(|facts, finding| finding.culprit(facts).is_some());

pub const DEFRAGMENT: Advice = Advice::new(
    "{suspect} defrag --command-timeout=10m",
    "free the unused space of {member}. It blocks the member, so take the leader last",
)
.only_if(|facts, finding| unused_percent(largest(facts, finding)) >= UNUSED_PERCENT)
.repeated(Repeat::ForEachMember);

pub const MAKE_ROOM: &[Advice] = &[
    STOP_THE_CLIENT,
    DEFRAGMENT,
    Advice::new(
        "kubectl get --raw /metrics | grep -E '^apiserver_(storage|resource)_objects' | sort -gk2 | tail",
        "on Kubernetes: find the resource that grows, and delete what is not needed",
    )
    .only_if(|facts, finding| finding.culprit(facts).is_none()),
    Advice::new("", "or raise --quota-backend-bytes on every member"),
];

/// The members with this risk, if it is the incident's most severe.
pub fn suspects(facts: &Facts<'_>, risk: EvidenceKind) -> Option<Vec<usize>> {
    members_with(facts, risk).filter(|_| facts.space_risk() == Some(risk))
}

pub fn check_quota(
    facts: &Facts<'_>,
    risk: EvidenceKind,
    confidence: Confidence,
    reasoning: &'static str,
) -> Option<Finding> {
    let suspects = suspects(facts, risk)?;
    let finding = match facts.roster[suspects[0]].settings.quota_bytes {
        Some(_) => Finding::new(confidence, suspects, reasoning),
        None => Finding::new(
            Confidence::Low,
            suspects,
            "No start-up line gives the quota, so etcd's default of 2 GiB is assumed.",
        ),
    };
    Some(finding.with_load(Direction::Writes))
}

pub fn largest<'a>(facts: &Facts<'a>, finding: &Finding) -> &'a Member {
    let members = finding.suspects.iter().map(|&who| &facts.roster[who]);
    members.max_by_key(|member| member.database.map(|size| size.bytes)).expect("the check found a suspect")
}

pub fn unused_percent(member: &Member) -> u64 {
    let in_use =
        member.database.and_then(|size| size.in_use_bytes?.saturating_mul(100).checked_div(size.bytes));
    100u64.saturating_sub(in_use.unwrap_or(100))
}

/// How full it is, how long that leaves, and why. Empty once there is room again.
pub fn outlook(facts: &Facts<'_>, finding: &Finding) -> String {
    let member = largest(facts, finding);
    let forecast = facts.forecast();
    if !member.is_near_quota() && forecast.is_none() {
        return String::new();
    }
    let (size, quota) = (member.database.map_or(0, |size| size.bytes), member.quota_bytes());
    let mut text =
        format!("it has {} of {} ({}%)", bytes(size), bytes(quota), size.saturating_mul(100) / quota);
    if let Some(forecast) = forecast {
        let (left, time) = (rough_duration(forecast.time_left), facts.time(forecast.exhausted_at));
        text += &format!(", and is full in about {left}, at {time}");
    }
    let trends = facts.roster.members.iter().filter_map(|member| member.trends.as_ref());
    if let Some(culprit) = finding.culprit(facts) {
        text += &format!(". {}", offender::describe_requests(culprit, None));
    } else if member.has_risk(EvidenceKind::NoCompaction) {
        text += ". Its history is not being compacted";
    } else if let Some(list) = trends.into_iter().find_map(|trends| trends.growing_list(facts.now)) {
        let objects = list.request.split_once(' ').map_or(&*list.request, |(_, objects)| objects);
        text +=
            &format!(". The {objects} have grown from {} to {}", bytes(list.first.1), bytes(list.largest.1));
    } else if let Some(forecast) = forecast {
        text += &format!(". It grows by {} an hour", bytes(forecast.bytes_per_hour));
    }
    if let percent @ UNUSED_PERCENT.. = unused_percent(member) {
        text += &format!(". A defragmentation would free {percent}%");
    }
    text
}
