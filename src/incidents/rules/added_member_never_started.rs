use super::{Advice, Basis, Finding, Rule, SERVICE, some};
use crate::incidents::assess::Facts;
use crate::incidents::member::{Member, MemberIndex, MemberState};
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::Misconfiguration,
    reason: Some("added_member_never_started"),
    subject: SERVICE,
    basis: Basis::Named,
    about: "A member was added, has never answered, and has no log here. Medium confidence.",
    check,
    fault,
    advice: &[
        Advice::new(
            "",
            "start {member} with --initial-cluster-state=existing, and next time add a member with --learner",
        ),
        Advice::new(
            "{others} member remove {id}",
            "or take it out again",
        )
        .only_if(|facts, _| !facts.is_outage()),
        Advice::new(
            "",
            "if it cannot be started, back up the data of a remaining member and start that once with --force-new-cluster",
        )
        .only_if(|facts, _| facts.is_outage()),
    ],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let is_missed = |who: MemberIndex| {
        let own = facts.evidence.by_member.get(who);
        own.is_some_and(|own| own.unreachable) || facts.is_outage() && facts.roster.votes(who)
    };
    let never_came = |(who, member): &(MemberIndex, &Member)| {
        member.added_at.is_some()
            && !member.was_ever_active
            && member.log.is_none()
            && member.life != MemberState::Removed
            && is_missed(*who)
    };
    let suspects = facts.roster.members.iter().enumerate().filter(never_came).map(|(who, _)| who);
    let reasoning =
        "{member} has not answered once since it was added. It counts towards the majority from then on.";
    Some(Finding::new(Confidence::Medium, some(suspects.collect())?, reasoning))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    format!("{} was added as a member, and has never started", facts.roster.full_names(&finding.suspects))
}
