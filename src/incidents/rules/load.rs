//! What the rules about clients' load share. The cause is found first, and a client is named only then.

use super::{Advice, Finding};
use crate::incidents::assess::Facts;
use crate::incidents::load::{Direction, Surge};
use crate::incidents::member::MemberIndex;

pub const NAME_THE_CLIENT: Advice = Advice::new(
    "",
    "on Kubernetes, to name the client: give kube-apiserver an --audit-policy-file at level Metadata, or -v=2 for its slow requests, and read that log too",
)
.only_if(|facts, finding| finding.culprit(facts).is_none());

pub fn major<'a>(facts: &Facts<'a>, direction: Direction) -> Option<&'a Surge> {
    facts.evidence.surge(direction).filter(|surge| surge.is_major)
}

pub fn has_surge(facts: &Facts<'_>) -> bool {
    major(facts, Direction::Reads).or(major(facts, Direction::Writes)).is_some()
}

/// Whether a heavy load has met every measured member short of the same thing, which is then its effect.
pub fn strains_all(facts: &Facts<'_>, strained: &[MemberIndex]) -> bool {
    let is_heavy = |direction| major(facts, direction).is_some_and(Surge::is_heavy);
    let measured = facts.evidence.members(|member| member.measured.is_some());
    (is_heavy(Direction::Reads) || is_heavy(Direction::Writes)) && strained.len() * 2 > measured.len()
}

/// Every member bears the load.
pub fn of_surge(facts: &Facts<'_>, direction: Direction, reasoning: &'static str) -> Finding {
    let suspects =
        facts.roster.voting().filter(|(_, member)| member.is_observed()).map(|(who, _)| who).collect();
    Finding::new(crate::incidents::Confidence::Medium, suspects, reasoning).with_load(direction)
}
