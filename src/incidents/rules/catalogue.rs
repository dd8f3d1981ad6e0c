//! Findings from the rows of the catalogue of reasons.

use std::collections::BTreeSet;

use super::{Advice, Basis, Diagnosis, Finding, Repeat, Source, peer_tls};
use crate::etcd::catalogue::reasons::{Row, When};
use crate::incidents::assess::Facts;
use crate::incidents::evidence::{EvidenceKind, Proven};
use crate::incidents::member::MemberIndex;
use crate::incidents::open_incident::Track;
use crate::incidents::{Cause, Confidence};

/// For a member whose data is of no more use. Changing the members needs a majority without it.
pub const REPLACE: &[Advice] = &[
    Advice::new(
        "{others} member remove {id} && {others} member add {name} --peer-urls={peer_url}",
        "replace {member}: run this, move its {data_dir} aside, and start it with the flags that this prints",
    )
    .only_if(|facts, _| !facts.is_outage())
    .repeated(Repeat::ForEachSuspect),
    Advice::new(
        "etcdutl snapshot restore BACKUP --data-dir=NEW_DIRECTORY --name={name} --initial-advertise-peer-urls={peer_url} --initial-cluster=ALL_NAMES_AND_PEER_URLS",
        "if no majority has sound data: keep a copy of {data_dir}, and restore every member from one backup, each with its own name and peer URL",
    )
    .only_if(|facts, _| facts.is_outage()),
];

pub fn cause_of(row: &Row) -> Cause {
    Cause::ALL.iter().copied().find(|cause| cause.name() == row.cause).unwrap_or(Cause::Unknown)
}

pub fn confidence_of(row: &Row) -> Confidence {
    Confidence::ALL.iter().copied().find(|it| it.name() == row.confidence).unwrap_or(Confidence::Low)
}

/// An exit takes precedence over what other members logged about it. Otherwise the earlier row wins.
pub fn diagnose<'a>(facts: &Facts<'a>) -> Option<Diagnosis<'a>> {
    let counted = || {
        let proofs = facts.evidence.proofs.iter().filter_map(|proven| Some((proven.proof.row()?, proven)));
        proofs.filter(|(row, proven)| counts(facts, row, proven))
    };
    let basis = |row: &Row| if row.when == When::OtherExit { Basis::Quoted } else { Basis::Proven };
    let (row, proven) = counted().min_by_key(|(row, _)| (basis(row), !row.when.is_exit(), row.rank))?;
    let (suspects, reasoning) = match (row.when, facts.track) {
        (When::Tls, Track::Service) => {
            // Whoever finds a certificate wrong has found the other end's.
            let holders =
                counted().filter(|(other, _)| other.rank == row.rank).filter_map(|(_, proven)| proven.about);
            let holders = Vec::from_iter(BTreeSet::from_iter(holders));
            let is_unclear = !holders.is_empty()
                && row.reason != "scheme_mismatch"
                && facts.evidence.common_party().len() != 1;
            (
                if is_unclear { holders } else { peer_tls::suspects(facts) },
                "The failed handshakes give this reason.",
            )
        }
        (When::Tls, _) => (
            facts.evidence.members(|member| member.has(EvidenceKind::Tls)),
            "The failed handshakes give this reason.",
        ),
        _ => {
            let alike = counted().filter(|(other, _)| other.reason == row.reason);
            let mut suspects = Vec::from_iter(alike.map(|(row, proven)| at_fault(row, proven)));
            suspects.sort_unstable();
            suspects.dedup();
            let reasoning = match row.when {
                When::OtherExit | When::Error => {
                    "No rule knows these words, so they are given as etcd logged them."
                }
                _ => "etcd's own error gives this reason.",
            };
            (suspects, reasoning)
        }
    };
    Some(Diagnosis {
        cause: cause_of(row),
        reason: Some(row.reason),
        basis: basis(row),
        finding: Finding::new(confidence_of(row), suspects, reasoning),
        source: Source::Catalogue(row, proven),
    })
}

fn at_fault(row: &Row, proven: &Proven) -> MemberIndex {
    proven.about.filter(|_| matches!(row.when, When::Peer | When::RepeatForPeer)).unwrap_or(proven.who)
}

fn counts(facts: &Facts<'_>, row: &Row, proven: &Proven) -> bool {
    let of = |who: MemberIndex| facts.evidence.by_member.get(who);
    match row.when {
        When::Start | When::Join | When::Alone | When::Exit | When::OtherExit => facts.has_exited(proven.who),
        When::Fault => true,
        When::Wait => of(proven.who).is_some_and(|own| own.is_stuck),
        When::Tls => facts.evidence.failures.count >= facts.thresholds.repeated_failures,
        When::Repeat | When::RepeatForPeer | When::Error => facts.is_repeated(proven),
        // The name of a pod goes with the pod, so it explains only a peer that runs, or that was never reached.
        When::Peer => proven.about.is_some_and(|peer| {
            let (member, has_ended) =
                (&facts.roster[peer], of(peer).is_some_and(|own| own.has(EvidenceKind::Stopped)));
            let is_missed =
                of(peer).is_some_and(|own| own.unreachable) || of(proven.who).is_some_and(|own| own.is_stuck);
            is_missed
                && !has_ended
                && !facts.was_down(peer)
                && (!member.was_ever_active || member.last_line > proven.first_at)
        }),
    }
}
