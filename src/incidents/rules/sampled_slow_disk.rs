use std::time::Duration;

use super::{Basis, Finding, Rule, SERVICE, high_if, load, measured, measured_slow_disk, worst};
use crate::incidents::Cause;
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::wording::duration;

/// etcd's heartbeat interval. One interval with syncs this slow is enough to explain slow requests.
const VERY_SLOW: Duration = Duration::from_millis(100);
/// From this share of the time, the wait for I/O is worth telling.
const IO_WAIT_PERCENT: u8 = 25;

pub const RULE: Rule = Rule {
    cause: Cause::SlowDisk,
    reason: None,
    subject: SERVICE,
    basis: Basis::Measured,
    about: "A member's metrics show syncs of 50 ms on average, or of 20 ms and three times the usual. High confidence from three such samples.",
    check,
    fault,
    advice: measured_slow_disk::RULE.advice,
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let mut suspects = measured(facts, EvidenceKind::SlowDisk, |it| {
        it.slow_disk_intervals >= 2 || it.worst_sync >= VERY_SLOW
    })?;
    if load::strains_all(facts, &suspects) {
        return None;
    }
    suspects.sort_by_key(|&who| std::cmp::Reverse(worst(facts, &[who], |it| it.worst_sync)));
    let is_sure =
        worst(facts, &suspects, |it| it.is_severe && it.slow_disk_intervals >= 3) && !load::has_surge(facts);
    Some(Finding::new(
        high_if(is_sure),
        suspects,
        "The metrics of {member} measure how long its syncs to disk take. A sound disk takes under 10 ms.",
    ))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    let (suspects, who) = (&finding.suspects, facts.roster.full_names(&finding.suspects));
    let took = duration(worst(facts, suspects, |it| it.worst_sync));
    let wait = match worst(facts, suspects, |it| it.io_wait_percent) {
        percent @ IO_WAIT_PERCENT.. => format!(" and waits for I/O {percent}% of the time"),
        _ => String::new(),
    };
    format!("a slow disk on {who}, with syncs of {took} on average{wait}")
}
