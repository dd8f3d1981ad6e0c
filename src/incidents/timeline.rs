//! Picks the few cited lines that make an incident's timeline.

use super::{Citation, EvidenceKind};

const MAX_LINES: usize = 12;
/// Of too many turning points, this many from the end are kept, as they show the recovery.
const KEPT_FROM_END: usize = 4;

/// From citations in order of time: the turning points, and as room allows the first line of each kind of symptom.
pub fn turning_points(citations: &[Citation]) -> Vec<&Citation> {
    let is_first =
        |index: usize| citations[..index].iter().all(|earlier| earlier.kind != citations[index].kind);
    let (mut picked, symptoms): (Vec<usize>, Vec<usize>) =
        (0..citations.len()).partition(|&index| is_turning_point(citations[index].kind));
    if picked.len() > MAX_LINES {
        picked.drain(MAX_LINES - KEPT_FROM_END..picked.len() - KEPT_FROM_END);
    }
    let (first, repeated): (Vec<usize>, Vec<usize>) =
        symptoms.into_iter().partition(|&index| is_first(index));
    let is_short = citations.len() <= MAX_LINES;
    picked.extend(
        first.into_iter().chain(repeated.into_iter().filter(|_| is_short)).take(MAX_LINES - picked.len()),
    );
    picked.sort_unstable();
    picked.into_iter().map(|index| &citations[index]).collect()
}

fn is_turning_point(kind: EvidenceKind) -> bool {
    use EvidenceKind::{
        Answers, Corrupt, DataLost, Disarmed, Elected, RestartLoop, SelfRemoved, SlowFsync, SteppedDown,
        Transfer,
    };
    kind.is_sudden() && kind != Transfer
        || matches!(
            kind,
            Answers
                | SteppedDown
                | Elected
                | Disarmed
                | Corrupt
                | DataLost
                | SelfRemoved
                | RestartLoop
                | SlowFsync
        )
}
