//! The one thing to read first, and what the inputs cannot show.

use super::model::{Coverage, Diagnosis, Member, UnexplainedWarning, Verdict};
use crate::etcd::minor_version;
use crate::incidents::Incident;
use crate::wording::{counted, counted_in_thousands, listed, shortened};

/// `ok` means that nothing is unexplained, and that no start was left unfinished.
pub fn verdict(
    first: Option<&Incident>,
    (log, samples): (&Coverage, u64),
    members: &[Member],
    unexplained: &[UnexplainedWarning],
) -> Verdict {
    if let Some(first) = first {
        let diagnosis = Diagnosis {
            incident_id: first.id,
            cause: first.cause,
            reason: first.reason.clone(),
            offender: first.offender.clone(),
            exhausted_at: first.exhausted_at,
            confidence: first.confidence,
            suspects: first.suspects.clone(),
        };
        return Verdict {
            severity: first.severity.name(),
            diagnosis: Some(diagnosis),
            summary: first.summary.clone(),
        };
    }
    let mut caveats = Vec::new();
    let starting = Vec::from_iter(members.iter().filter(|member| member.start_unfinished).map(Member::label));
    if !starting.is_empty() {
        caveats.push(format!("the log ends before {} had finished starting", listed(starting.iter())));
    }
    if log.gaps > 0 {
        caveats.push(log.loss());
    }
    if let Some(most_frequent) = unexplained.first() {
        let count = counted(unexplained.iter().map(|warning| warning.count).sum(), "warning");
        caveats
            .push(format!("nothing explains {count}, such as '{}'", shortened(&most_frequent.message, 80)));
    }
    if members.is_empty() {
        caveats.push("no member answered".to_owned());
    }
    let read =
        [(log.records, "etcd log line"), (samples, "sample")].into_iter().filter(|(count, _)| *count > 0);
    let read = Vec::from_iter(read.map(|(count, noun)| counted_in_thousands(count, noun)));
    let calm = format!("No incidents in {}", listed(read.iter()));
    match caveats.is_empty() {
        true => Verdict { severity: "ok", diagnosis: None, summary: calm + "." + &unread_logs(members) },
        false => {
            let summary = shortened(&format!("{calm}, but {}.", listed(caveats.iter())), 299).into_owned();
            Verdict { severity: "info", diagnosis: None, summary }
        }
    }
}

/// A member's own trouble may show in no other log.
fn unread_logs(members: &[Member]) -> String {
    match members.iter().filter(|member| is_unread(member)).count() {
        0 => String::new(),
        1 => " The log of one member was not read.".to_owned(),
        count => format!(" The logs of {count} members were not read."),
    }
}

fn is_unread(member: &Member) -> bool {
    !member.log_seen && !member.sampled && !member.removed
}

pub fn blind_spots(members: &[Member]) -> Vec<&'static str> {
    let minors = members.iter().filter_map(|member| minor_version(member.etcd_version.as_ref()?));
    let spots = [
        (
            minors.max().is_none_or(|minor| minor >= 6)
                && !members.iter().any(|member| member.has_health_samples),
            "From 3.6 on, etcd's log may be silent about a space alarm. `etcdctl alarm list` shows one.",
        ),
        (
            !members.iter().any(|member| member.sampled),
            "Without samples of the metrics, a load or a growth that slows no request goes unseen.",
        ),
        (
            members.iter().any(is_unread),
            "Some members' logs were not read, so their own trouble shows only as their peers saw it.",
        ),
    ];
    spots.into_iter().filter(|(holds, _)| *holds).map(|(_, spot)| spot).collect()
}
