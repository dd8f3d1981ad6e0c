use super::{Advice, Basis, Finding, Rule, SERVICE, members_with};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::{Cause, Confidence};

pub const RULE: Rule = Rule {
    cause: Cause::MemberDown,
    reason: Some("restart_loop"),
    subject: SERVICE,
    basis: Basis::Ended,
    about: "A member restarts four times in half an hour, without an error and without the others. Medium confidence.",
    check,
    fault,
    advice: &[Advice::new(
        "journalctl -u kubelet -u etcd | grep -i -e probe -e killing -e stopping",
        "on {member}: find who stops it. Loosen the probe, and check that the kubelet and the runtime have the same cgroup driver",
    )],
};

fn check(facts: &Facts<'_>) -> Option<Finding> {
    let suspects = members_with(facts, EvidenceKind::RestartLoop)?;
    let reasoning = match facts.evidence.by_member[suspects[0]].has(EvidenceKind::Stopped) {
        true => "{member} is told to stop again and again, as by a failing liveness probe or a supervisor.",
        false => "{member} is killed again and again, as by the out-of-memory killer or a supervisor.",
    };
    Some(Finding::new(Confidence::Medium, suspects, reasoning))
}

fn fault(facts: &Facts<'_>, finding: &Finding) -> String {
    let is_signalled = facts.evidence.by_member[finding.suspects[0]].has(EvidenceKind::Stopped);
    if is_signalled {
        "a restart loop, in which something outside etcd sends it a signal to stop"
    } else {
        "a restart loop, in which something kills it"
    }
    .to_owned()
}
