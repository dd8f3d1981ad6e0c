use super::{Advice, Basis, Finding, Rule, SERVICE, some};
use crate::incidents::assess::Facts;
use crate::incidents::member::{Member, MemberIndex, MemberState, host_of, port_of};
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::Misconfiguration,
    reason: Some("wrong_peer_url"),
    subject: SERVICE,
    basis: Basis::Named,
    about: "A member runs, its peers cannot reach it, and it does not listen at the peer address that the cluster has for it. Medium confidence.",
    check,
    fault,
    advice: &[Advice::new(
        "{others} member update {id} --peer-urls={listen_url}",
        "register the URL at which {member} listens, and put the same in its --initial-advertise-peer-urls",
    )],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let is_missed = |who: MemberIndex| {
        facts.evidence.by_member[who].unreachable || facts.evidence.by_member[who].is_stuck
    };
    let suspects = some(facts.evidence.those(|who| is_missed(who) && listens_elsewhere(&facts.roster[who])))?;
    let reasoning = "{member} runs, but not at the address that its peers dial. With a proxy or NAT between them, that may be meant.";
    Some(Finding::new(Confidence::Medium, suspects, reasoning))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    let member = &facts.roster[finding.suspects[0]];
    let listened = member.settings.listen_peer_urls.as_deref().unwrap_or_default().join(",");
    format!(
        "the cluster dials {} at {}, but it listens on {listened}",
        member.label(),
        member.address.as_deref().unwrap_or_default()
    )
}

fn listens_elsewhere(member: &Member) -> bool {
    let (Some(address), Some(urls)) = (&member.address, &member.settings.listen_peer_urls) else {
        return false;
    };
    let ip = |url: &str| host_of(url).trim_matches(['[', ']']).parse::<std::net::IpAddr>().ok();
    // A name may resolve to any address.
    let may_be = |url: &String| {
        let is_other_host =
            ip(url).zip(ip(address)).is_some_and(|(own, dialled)| own != dialled && !own.is_unspecified());
        port_of(url) == port_of(address) && !is_other_host
    };
    matches!(member.life, MemberState::Starting | MemberState::Running)
        && !urls.is_empty()
        && !urls.iter().any(may_be)
}
