use super::{Advice, Basis, Finding, Rule, SERVICE, high_if};
use crate::incidents::Cause;
use crate::incidents::assess::Facts;
use crate::wording::duration;

pub const RULE: Rule = Rule {
    cause: Cause::SlowDisk,
    reason: None,
    subject: SERVICE,
    basis: Basis::Observed,
    about: "A member measured fsyncs of over a second. High confidence from three, as a frozen process measures one too.",
    check,
    fault,
    advice: &[
        Advice::new(
            "iostat -xz 1 10",
            "on {member}: find what else writes to its disk, and give etcd a fast disk of its own",
        ),
        Advice::new("{suspect} move-leader {other_id}", "until then, let another member lead")
            .only_if(leads_others),
    ],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let most =
        facts.evidence.by_member.iter().map(|member| member.slow_fsyncs).max().filter(|&most| most > 0)?;
    let mut suspects = facts.evidence.members(|member| member.slow_fsyncs * 2 > most);
    suspects.sort_by_key(|&who| std::cmp::Reverse(facts.evidence.by_member[who].longest_fsync));
    Some(Finding::new(
        high_if(most >= 3),
        suspects,
        "{member} measured syncs of the write-ahead log that took over a second.",
    ))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    let (worst, all) = (finding.suspects[0], facts.roster.full_names(&finding.suspects));
    let took = duration(facts.evidence.by_member[worst].longest_fsync);
    match finding.suspects.len() {
        1 => ["a slow disk on ", &all, ", with syncs of up to ", &took].concat(),
        _ => format!("slow disks on {all}, with syncs of up to {took} on {}", facts.roster.names(&[worst])),
    }
}

fn leads_others(facts: &Facts<'_>, finding: &Finding) -> bool {
    let has_sound_voter =
        facts.roster.voting().any(|(who, member)| !finding.suspects.contains(&who) && member.is_up());
    has_sound_voter && facts.leader.is_some() && facts.leader == finding.suspects.first().copied()
}
