//! What to do about an incident: shell commands, each with its purpose as a comment.

use std::borrow::Cow;
use std::time::Duration;

use super::assess::Facts;
use super::causes::Finding;
use super::evidence::EvidenceKind;
use super::member::{Member, MemberIndex};
use super::narrative::{about, missing_logs, names};
use super::open_incident::OpenIncident;
use super::{Cause, Confidence};
use crate::record::Timestamp;
use crate::record::text::printable;
use crate::wording::shell_word;

pub fn next_steps(case: &OpenIncident, facts: &Facts<'_>, finding: &Finding) -> Vec<String> {
    let named = |members: &[MemberIndex], nobody: &'static str| match members {
        [] => nobody.into(),
        _ => inert(names(facts.roster, members, Member::label)),
    };
    let inputs = &*inputs(case, facts);
    // Some formats give whole seconds only.
    let times = [case.started_at, case.last_evidence.plus(Duration::from_secs(1))].map(Timestamp::rfc3339);
    let [since, until] = times.each_ref().map(whole_second);
    let lines = |rest| ["etcdship", inputs, " --since ", since, "Z --until ", until, "Z", rest].concat();
    let mut steps = Vec::with_capacity(4);
    steps.push(lines("  # its lines"));

    if finding.confidence != Confidence::High && finding.cause != Cause::Planned && !facts.roster.is_single()
    {
        let missing: Vec<MemberIndex> = missing_logs(facts).collect();
        if !missing.is_empty() || facts.roster.logs() < 2 {
            let whose = &*named(&missing, "the other members");
            steps.push(
                ["etcdship report", inputs, " OTHER_LOGS  # the logs of ", whose, " would settle it"]
                    .concat(),
            );
        }
    }
    if finding.cause == Cause::ExpensiveRequest {
        steps.push(lines(" --tag large_request  # the stats lines name the client"));
    }
    let hosts = named(&finding.suspects, "each member");
    steps.extend(commands(finding.cause, facts).iter().map(|command| about(command, &hosts)));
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
        Cause::NoSpace if facts.evidence.has(EvidenceKind::DiskFull) => {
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
fn inputs(case: &OpenIncident, facts: &Facts<'_>) -> String {
    if case.files.is_empty() {
        return " THIS_LOG".to_owned();
    }
    let logs = facts.roster.members.iter().filter_map(|member| member.file.as_ref());
    let mut files: Vec<&str> = case.files.iter().chain(logs).map(String::as_str).collect();
    files.dedup();
    files.iter_mut().for_each(|file| *file = outermost(file));
    files.sort_unstable();
    files.dedup();
    files
        .into_iter()
        .fold(String::with_capacity(128), |words, file| words + " " + &printable(&shell_word(file)))
}

/// The archive that a file was read from, or the file itself.
fn outermost(file: &str) -> &str {
    let is_archive =
        |path: &&str| [".tar", ".tar.gz", ".tgz", ".tar.zst"].iter().any(|ending| path.ends_with(ending));
    memchr::memchr_iter(b'/', file.as_bytes()).map(|slash| &file[..slash]).find(is_archive).unwrap_or(file)
}

fn whole_second(rfc3339: &[u8; 27]) -> &str {
    str::from_utf8(&rfc3339[.."0000-00-00T00:00:00".len()]).unwrap_or_default()
}

/// Names come from a log, and an interactive zsh runs what follows a `#`.
fn inert(names: Cow<'_, str>) -> Cow<'_, str> {
    let is_live =
        |each: char| !each.is_alphanumeric() && !matches!(each, ' ' | '.' | ',' | ':' | '-' | '_' | '/');
    if names.contains(is_live) { names.replace(is_live, "_").into() } else { names }
}
