//! What to do about an incident: shell commands, each with its purpose as a comment.

use std::collections::BTreeSet;

use super::assess::Facts;
use super::case::Case;
use super::causes::Finding;
use super::evidence::Mark;
use super::member::{Member, Who};
use super::narrative::{missing_logs, names};
use super::{Cause, Confidence};
use crate::record::Timestamp;
use crate::record::text::printable;
use crate::wording::shell_word;

pub fn next_steps(case: &Case, facts: &Facts<'_>, finding: &Finding) -> Vec<String> {
    let named = |members: &[Who], nobody: &str| match members {
        [] => nobody.to_owned(),
        _ => inert(names(facts.roster, members, Member::label)),
    };
    let inputs = inputs(case, facts);
    // Some formats give whole seconds only.
    let (since, until) = (whole_second(case.started_at, 0), whole_second(case.last_evidence, 1));
    let lines = format!("etcdship{inputs} --since {since} --until {until}");
    let mut steps = vec![format!("{lines}  # its lines")];

    let missing = missing_logs(facts);
    let lacks_logs = !facts.roster.is_single() && (facts.roster.logs() < 2 || !missing.is_empty());
    if lacks_logs && finding.confidence != Confidence::High && finding.cause != Cause::Planned {
        let whose = named(&missing, "the other members");
        steps.push(format!("etcdship report{inputs} OTHER_LOGS  # the logs of {whose} would settle it"));
    }
    if finding.cause == Cause::ExpensiveRequest {
        steps.push(format!("{lines} --tag large_request  # the stats lines name the client"));
    }
    let hosts = named(&finding.suspects, "each member");
    steps.extend(commands(finding.cause, facts).iter().map(|command| command.replace("{}", &hosts)));
    steps
}

/// `{}` stands for the suspects.
fn commands(cause: Cause, facts: &Facts<'_>) -> &'static [&'static str] {
    match cause {
        Cause::SlowDisk => &[
            "iostat -xz 1 10  # on {}: disk wait and use",
            "etcdctl endpoint status --cluster -w table  # move-leader if {} leads",
        ],
        Cause::CpuStarvation => &[
            "cat /proc/pressure/cpu /proc/pressure/io  # on {}: which is short",
            "vmstat 1 10  # on {}: run queue and steal time",
        ],
        Cause::MemberDown => &[
            "journalctl -k | grep -i 'killed process'  # on {}: an out-of-memory kill",
            "etcdctl endpoint health --cluster  # whether it is back",
        ],
        Cause::Network => {
            &["ss -tni '( dport = :2380 or sport = :2380 )'  # on {}: round trips and retransmits"]
        }
        Cause::NoSpace if facts.evidence.has(Mark::DiskFull) => {
            &["df -h /var/lib/etcd  # on {}, or wherever its data is"]
        }
        Cause::NoSpace => &[
            "etcdctl endpoint status --cluster -w table  # sizes and revision",
            "etcdctl compact REVISION && etcdctl defrag --cluster && etcdctl alarm disarm  # blocks each member in turn",
        ],
        Cause::Corruption => &[
            "etcdctl endpoint hashkv --cluster -w table  # which member differs",
            "etcdctl snapshot save backup.db  # from a sound member, before any repair",
        ],
        Cause::TlsFailure => &[
            "openssl x509 -noout -dates -issuer -ext subjectAltName -in CERTIFICATE  # on {}, and the other end",
        ],
        Cause::AuthFailure => &["etcdctl user get USER --detail  # the user in the cited line"],
        Cause::ClusterMismatch => &["etcdctl endpoint status --cluster -w json  # compare each cluster_id"],
        Cause::ClockDrift => &["timedatectl  # on {}: whether the clock is synchronised"],
        Cause::ResourceExhaustion => {
            &["cat /proc/$(pidof etcd)/limits; ss -s  # on {}: limits and connections"]
        }
        Cause::Unknown => &["etcdctl endpoint status --cluster -w table  # how the cluster is now"],
        Cause::ExpensiveRequest | Cause::Planned => &[],
    }
}

/// The cluster's files as arguments, or a placeholder if its lines came by a pipe.
fn inputs(case: &Case, facts: &Facts<'_>) -> String {
    if case.files.is_empty() {
        return " THIS_LOG".to_owned();
    }
    let logs = facts.roster.members.iter().filter_map(|member| member.file.as_ref());
    let files: BTreeSet<&str> = case.files.iter().chain(logs).map(|file| outermost(file)).collect();
    files.into_iter().fold(String::new(), |words, file| words + " " + &printable(&shell_word(file)))
}

/// The archive that a file was read from, or the file itself.
fn outermost(file: &str) -> &str {
    let is_archive =
        |path: &&str| [".tar", ".tar.gz", ".tgz", ".tar.zst"].iter().any(|ending| path.ends_with(ending));
    file.match_indices('/').map(|(slash, _)| &file[..slash]).find(is_archive).unwrap_or(file)
}

fn whole_second(time: Timestamp, later_by: i64) -> String {
    let time = Timestamp::from_micros((time.micros() / 1_000_000 + later_by) * 1_000_000);
    format!("{time:.19}Z")
}

/// Names come from a log, and an interactive zsh runs what follows a `#`.
fn inert(names: String) -> String {
    let is_live =
        |each: char| !each.is_alphanumeric() && !matches!(each, ' ' | '.' | ',' | ':' | '-' | '_' | '/');
    if names.contains(is_live) { names.replace(is_live, "_") } else { names }
}
