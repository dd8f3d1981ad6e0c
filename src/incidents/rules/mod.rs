//! Finds an incident's cause. Each rule is one file, and each reason that a single line proves is a row of the
//! catalogue. All are tried, and the finding with the firmest [`Basis`] wins.

mod catalogue;
mod load;
mod space;

use super::assess::Facts;
use super::evidence::{EvidenceKind, Proven};
use super::load::{Culprit, Direction};
use super::member::MemberIndex;
use super::open_incident::Track;
use super::sampled::Measured;
use super::{Cause, Confidence, Kind, Offender};
use crate::etcd::catalogue::reasons::Row;
pub use catalogue::{REPLACE, cause_of, confidence_of};

macro_rules! rules {
    ($($name:ident),+ $(,)?) => {
        $(mod $name;)+
        /// Of two findings with the same basis, the earlier here wins.
        pub const RULES: &[&Rule] = &[$(&$name::RULE),+];
    };
}

rules![
    hash_mismatch,
    damaged_files,
    started_empty,
    disk_full,
    quota_exceeded,
    resource_exhaustion,
    cluster_mismatch,
    peer_tls,
    version_skip,
    wrong_peer_url,
    added_member_never_started,
    peers_never_started,
    restart_loop,
    member_down,
    too_many_stopped,
    voter_added,
    cpu_throttled,
    frozen,
    sampled_slow_disk,
    measured_slow_disk,
    stale_members,
    cut_off,
    login_storm,
    large_list,
    large_object,
    write_flood,
    memory_pressure,
    slow_link,
    inferred_slow_disk,
    cpu_pressure,
    cpu_starvation,
    fell_behind,
    unanswering_peer,
    lossy_network,
    defrag_stall,
    planned,
    client_tls,
    auth_failure,
    clock_drift,
    quota_near,
    quota_forecast,
    no_compaction,
    fragmentation,
    slower_fsyncs,
    slower_compactions,
    known_bad_version,
    unusable_endpoint,
    unknown,
];

/// What a finding rests on, the firmest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    /// etcd reports harm to its data or its space, which often hides behind a crash.
    Data,
    /// One line gives the reason.
    Proven,
    /// The lines name the kind of fault, or show a mistake in the setup.
    Named,
    /// etcd exited with words that no rule knows.
    Quoted,
    /// A process ended, which explains what its peers saw.
    Ended,
    /// Samples show which resource a member lacked.
    Measured,
    /// etcd measured or logged the fault's own effect.
    Observed,
    /// Only the pattern of symptoms points to it.
    Inferred,
    Nothing,
}

/// Which incidents a rule is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    /// Those of this track that are not planned.
    Track(Track),
    Planned,
    Any,
}

pub const SERVICE: Subject = Subject::Track(Track::Service);

pub struct Rule {
    pub cause: Cause,
    pub reason: Option<&'static str>,
    pub subject: Subject,
    pub basis: Basis,
    /// When it holds and how firmly, for `explain` and the manual.
    pub about: &'static str,
    pub check: fn(&Facts<'_>) -> Option<Finding>,
    /// What is at fault, for the summary. Empty if the kind of incident says it all.
    pub fault: fn(&Facts<'_>, &Finding) -> String,
    pub advice: &'static [Advice],
}

/// A next step. Its texts may hold [placeholders](super::placeholders).
pub struct Advice {
    /// Empty if there is none.
    pub command: &'static str,
    pub purpose: &'static str,
    pub fits: fn(&Facts<'_>, &Finding) -> bool,
    pub repeat: Repeat,
}

/// A step that is repeated has each member in turn as its only suspect.
#[derive(Clone, Copy)]
pub enum Repeat {
    Once,
    /// The leader last.
    ForEachMember,
    ForEachSuspect,
}

impl Advice {
    const fn new(command: &'static str, purpose: &'static str) -> Self {
        Self { command, purpose, fits: |_, _| true, repeat: Repeat::Once }
    }

    const fn only_if(self, fits: fn(&Facts<'_>, &Finding) -> bool) -> Self {
        Self { fits, ..self }
    }

    const fn repeated(self, repeat: Repeat) -> Self {
        Self { repeat, ..self }
    }
}

#[derive(Clone)]
pub struct Finding {
    pub confidence: Confidence,
    pub suspects: Vec<MemberIndex>,
    /// Why this cause was chosen, and why the confidence is not higher. It may hold placeholders.
    pub reasoning: &'static str,
    /// The kind of load that is to blame, if any is. Only then is a client named.
    load: Option<Direction>,
}

impl Finding {
    fn new(confidence: Confidence, suspects: Vec<MemberIndex>, reasoning: &'static str) -> Self {
        Self { confidence, suspects, reasoning, load: None }
    }

    fn with_load(self, direction: Direction) -> Self {
        Self { load: Some(direction), ..self }
    }

    pub fn for_suspect(&self, who: MemberIndex) -> Self {
        Self { suspects: vec![who], ..*self }
    }

    #[inline]
    pub fn culprit<'a>(&self, facts: &Facts<'a>) -> Option<&'a Culprit> {
        facts.evidence.surge(self.load?)?.client.as_ref().filter(|_| self.confidence > Confidence::Low)
    }

    /// Where no input names the client, etcd's keys may still show what it asked for.
    pub fn offender(&self, facts: &Facts<'_>) -> Option<Offender> {
        let named = self.culprit(facts).map(|culprit| culprit.offender.clone());
        named.or_else(|| facts.evidence.heaviest_object(self.load?))
    }
}

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Rule(&'static Rule),
    Catalogue(&'static Row, &'a Proven),
}

#[derive(Clone)]
pub struct Diagnosis<'a> {
    pub cause: Cause,
    pub reason: Option<&'static str>,
    pub basis: Basis,
    pub finding: Finding,
    pub source: Source<'a>,
}

impl<'a> Diagnosis<'a> {
    pub fn row(&self) -> Option<&'static Row> {
        if let Source::Catalogue(row, _) = self.source { Some(row) } else { None }
    }

    pub fn proven(&self) -> Option<&'a Proven> {
        if let Source::Catalogue(_, proven) = self.source { Some(proven) } else { None }
    }
}

pub fn diagnose<'a>(facts: &Facts<'a>, kind: Kind) -> Diagnosis<'a> {
    let subject = if kind == Kind::Planned { Subject::Planned } else { Subject::Track(facts.track) };
    let mut best = (kind != Kind::Planned).then(|| catalogue::diagnose(facts)).flatten();
    for &rule in RULES.iter().filter(|rule| rule.subject == subject || rule.subject == Subject::Any) {
        // A rule that could not win need not be asked.
        if best.as_ref().is_none_or(|best| rule.basis < best.basis)
            && let Some(finding) = (rule.check)(facts)
        {
            let (cause, reason, basis) = (rule.cause, rule.reason, rule.basis);
            best = Some(Diagnosis { cause, reason, basis, finding, source: Source::Rule(rule) });
        }
    }
    best.expect("the rule `unknown` always holds")
}

fn high_if(is_sure: bool) -> Confidence {
    if is_sure { Confidence::High } else { Confidence::Medium }
}

fn medium_if(is_fair: bool) -> Confidence {
    if is_fair { Confidence::Medium } else { Confidence::Low }
}

fn some(members: Vec<MemberIndex>) -> Option<Vec<MemberIndex>> {
    (!members.is_empty()).then_some(members)
}

#[inline]
fn members_with(facts: &Facts<'_>, kind: EvidenceKind) -> Option<Vec<MemberIndex>> {
    facts.evidence.has(kind).then(|| facts.evidence.members(|member| member.has(kind))).and_then(some)
}

/// The members with this kind of evidence whose measurements pass the test.
#[inline]
fn measured(facts: &Facts<'_>, kind: EvidenceKind, test: fn(&Measured) -> bool) -> Option<Vec<MemberIndex>> {
    let mut members = members_with(facts, kind)?;
    members.retain(|&who| worst(facts, &[who], test));
    some(members)
}

/// The highest value among the measurements of some members.
fn worst<T: Ord + Default>(facts: &Facts<'_>, members: &[MemberIndex], value: fn(&Measured) -> T) -> T {
    let measured = members.iter().filter_map(|&who| facts.evidence.by_member.get(who)?.measured.as_deref());
    measured.map(value).max().unwrap_or_default()
}

/// Those that a line blames, else those that every dispute has in common.
fn blamed(facts: &Facts<'_>) -> Vec<MemberIndex> {
    some(facts.evidence.members(|member| member.blamed)).unwrap_or_else(|| facts.evidence.common_party())
}

/// For a rule whose kind of incident says it all.
fn no_more(_: &Facts<'_>, _: &Finding) -> String {
    String::new()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::catalogue::reasons::ROWS;

    #[test]
    fn no_purpose_has_what_a_shell_would_act_on() {
        let of_rules = RULES.iter().flat_map(|rule| rule.advice).chain(REPLACE).map(|advice| advice.purpose);
        for purpose in of_rules.chain(ROWS.iter().map(|row| row.fix)) {
            assert!(!purpose.contains([';', '|', '&', '(', ')', '\'', '"', '`', '$', '<', '>']), "{purpose}");
        }
    }

    #[test]
    fn every_row_has_a_cause_and_a_confidence_that_exist() {
        for row in &*ROWS {
            assert_eq!((cause_of(row).name(), confidence_of(row).name()), (row.cause, row.confidence));
        }
    }
}
