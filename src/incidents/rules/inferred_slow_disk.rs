//! A mildly slow disk has no line of its own. It shows as writes that are slow to apply, behind a commit. A starved
//! process is slow anywhere.

use super::{Basis, Finding, Rule, SERVICE, medium_if};
use crate::incidents::Cause;
use crate::incidents::assess::Facts;
use crate::incidents::evidence::{EvidenceKind, MemberEvidence};
use crate::incidents::member::MemberIndex;

pub const RULE: Rule = Rule {
    cause: Cause::SlowDisk,
    reason: None,
    subject: SERVICE,
    basis: Basis::Inferred,
    about: "A member's writes are slow to apply, or its traces wait for the store's lock. Medium confidence at most.",
    check,
    fault,
    advice: super::measured_slow_disk::RULE.advice,
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let (who, own) = slowest(facts).filter(|(_, own)| !seems_paused(facts, own))?;
    if own.measured.as_ref().is_some_and(|measured| measured.has_sound_disk()) {
        return None;
    }
    let waits_for_disk = disk_signs(own) > own.compute_waits * 2
        && (is_behind_commits(own) || own.lock_waits >= 3 || own.slow_applies < 8);
    let reasoning = match own.lock_waits {
        0 => {
            "Writes on {member} were slow to apply, as behind a commit to disk. A starved CPU can look much the same."
        }
        _ => {
            "Work on {member} waited for the store's lock, which a commit to disk holds. A starved CPU can look much the same."
        }
    };
    waits_for_disk.then(|| {
        Finding::new(medium_if(facts.sees_all_sides() && disk_signs(own) >= 4), vec![who], reasoning)
    })
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    ["a slow disk on ", &facts.roster.full_names(&finding.suspects)].concat()
}

/// The member with most slowness of its own.
pub fn slowest<'a>(facts: &Facts<'a>) -> Option<(MemberIndex, &'a MemberEvidence)> {
    let members = facts.evidence.by_member.iter().enumerate();
    members.filter(|(_, own)| own_slowness(own) > 0).max_by_key(|(_, own)| own_slowness(own))
}

pub fn own_slowness(own: &MemberEvidence) -> u32 {
    own.late_heartbeats
        + own.slow_write_applies
        + own.lock_waits
        + own.compute_waits
        + u32::from(own.has(EvidenceKind::MissedTick))
}

/// Whether it kept the others waiting, but timed almost nothing as slow itself.
pub fn seems_paused(facts: &Facts<'_>, own: &MemberEvidence) -> bool {
    let waited_for_it = facts.evidence.by_member.iter().map(|other| other.slow_requests).max().unwrap_or(0);
    own.late_heartbeats >= 10
        && waited_for_it >= 20
        && own.slow_requests * 8 < waited_for_it
        && disk_signs(own) < 3
}

fn is_behind_commits(own: &MemberEvidence) -> bool {
    own.slow_write_applies * 10 >= own.slow_applies
}

fn disk_signs(own: &MemberEvidence) -> u32 {
    own.lock_waits + if is_behind_commits(own) { own.slow_write_applies } else { 0 }
}
