//! The one thing to read first, and what the inputs cannot show.

use super::model::{Coverage, Diagnosis, Member, UnexplainedWarning, Verdict};
use crate::etcd::minor_version;
use crate::incidents::Incident;
use crate::wording::{counted, counted_in_thousands, listed, shortened};

/// `ok` means that nothing is unexplained, and that no start was left unfinished.
pub fn verdict(
    first: Option<&Incident>,
    log: &Coverage,
    members: &[Member],
    unexplained: &[UnexplainedWarning],
) -> Verdict {
    if let Some(first) = first {
        let diagnosis = Diagnosis {
            incident_id: first.id,
            cause: first.cause,
            reason: first.reason.clone(),
            confidence: first.confidence,
            suspects: first.suspects.clone(),
        };
        return Verdict {
            severity: first.severity.name(),
            diagnosis: Some(diagnosis),
            summary: first.summary.clone(),
        };
    }
    let mut doubts = Vec::new();
    let starting = Vec::from_iter(members.iter().filter(|member| member.start_unfinished).map(Member::label));
    if !starting.is_empty() {
        doubts.push(format!("the log ends before {} had finished starting", listed(starting.iter())));
    }
    if log.gaps > 0 {
        doubts.push(log.loss());
    }
    if let Some(most_frequent) = unexplained.first() {
        let count = counted(unexplained.iter().map(|warning| warning.count).sum(), "warning");
        doubts.push(format!("nothing explains {count}, such as '{}'", shortened(&most_frequent.message, 80)));
    }
    let calm = format!("No incidents in {}", counted_in_thousands(log.records, "etcd log line"));
    match doubts.is_empty() {
        true => Verdict { severity: "ok", diagnosis: None, summary: calm + "." },
        false => {
            let summary = shortened(&format!("{calm}, but {}.", listed(doubts.iter())), 299).into_owned();
            Verdict { severity: "info", diagnosis: None, summary }
        }
    }
}

pub fn blind_spots(members: &[Member]) -> Vec<&'static str> {
    let minors = members.iter().filter_map(|member| minor_version(member.etcd_version.as_ref()?));
    let spots = [
        (
            minors.max().is_none_or(|minor| minor >= 6),
            "From 3.6 on, etcd's log may be silent about a space alarm. `etcdctl alarm list` shows one.",
        ),
        (
            members.iter().any(|member| !member.log_seen && !member.removed),
            "Some members' logs were not read, so their own trouble shows only as their peers saw it.",
        ),
    ];
    spots.into_iter().filter(|(holds, _)| *holds).map(|(_, spot)| spot).collect()
}
