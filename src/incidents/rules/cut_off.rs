use super::{Advice, Basis, Finding, Rule, SERVICE, high_if, medium_if};
use crate::incidents::assess::Facts;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::Network,
    reason: None,
    subject: SERVICE,
    basis: Basis::Observed,
    about: "A member kept running and campaigning, and nobody logged a stop, a slow disk or a heartbeat that was seconds late. High confidence with timeouts and several logs, low from one log.",
    check,
    fault,
    advice: &[Advice::new(
        "ss -tnip | grep -A1 etcd",
        "on {member}: look at round trips and retransmits, and for a change of firewall, route or MTU",
    )],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let (by_member, seekers) = (&facts.evidence.by_member, facts.cut_off());
    let most = by_member[*seekers.first()?].campaigns;
    // A leader that stood still itself explains why another sought one.
    if facts.evidence.any(|member| member.longest_lateness >= facts.thresholds.outage_after.0) {
        return None;
    }
    let suspects = Vec::from_iter(seekers.into_iter().filter(|&who| by_member[who].campaigns * 2 > most));
    let timeouts = facts.evidence.any(|member| member.timed_out);
    if facts.roster.logs() < 2 {
        let reasoning = "Connections from {member} to its peers timed out. Either it was cut off, or their hosts were down.";
        return timeouts.then(|| Finding::new(Confidence::Low, suspects, reasoning));
    }
    let reasoning =
        "{member} kept running and seeking a leader, while no member logged a stop or a slow disk.";
    let confidence =
        if timeouts { high_if(most >= 3) } else { medium_if(suspects.len() < facts.roster.blocking_count()) };
    Some(Finding::new(confidence, suspects, reasoning))
}

pub fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    ["the network around ", &facts.roster.full_names(&finding.suspects)].concat()
}
