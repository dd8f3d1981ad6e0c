//! The report's wording, shared by text, Markdown and HTML.

use std::time::Duration;

use super::Report;
use super::model::{Leadership, Member, RequestGroup, Times, UnexplainedWarning, WitnessKind};
use crate::incidents::{Citation, Incident, Offender, Scope, Severity};
use crate::record::Timestamp;
use crate::wording::{self, bytes, counted, listed};

pub fn requests_caveat(report: &Report) -> String {
    let which = report
        .requests
        .threshold_ms
        .map_or("slow requests".to_owned(), |over| format!("requests over {}", millis(over)));
    format!(
        "etcd logs only {which}, and samples in a storm: counts are lower bounds. Failed includes abandoned."
    )
}

pub struct Table {
    pub header: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

pub fn millis(millis: f64) -> String {
    match Duration::from_secs_f64(millis.clamp(0.0, 1e15) / 1e3) {
        Duration::ZERO => "0s".to_owned(),
        duration => wording::duration(duration),
    }
}

/// `2026-03-30 20:45:10`.
pub fn date_time(time: Timestamp) -> String {
    time.to_string()[..19].replace('T', " ")
}

/// `20:45:10.496`, with the date if it is not that of `near`.
pub fn clock(time: Timestamp, near: Timestamp) -> String {
    let (time, near) = (time.to_string(), near.to_string());
    if time[..10] == near[..10] { time[11..23].to_owned() } else { time[5..23].replace('T', " ") }
}

pub fn coverage(report: &Report) -> String {
    let log = &report.log;
    let logs = report.members.iter().filter(|member| member.log_seen).count() as u64;
    let mut text =
        format!("{} from {}", wording::counted_in_thousands(log.records, "line"), counted(logs, "member"));
    for witness in &report.witnesses {
        let noun = match witness.kind {
            WitnessKind::EtcdLog => continue,
            WitnessKind::Metrics => "metrics sample",
            WitnessKind::Pressure => "pressure sample",
            WitnessKind::ApiServerLog => "API server line",
            WitnessKind::AuditLog => "audit event",
        };
        text += &format!(", {}", wording::counted_in_thousands(witness.records, noun));
    }
    if let (Some(from), Some(to)) = (log.from, log.to) {
        let (from, to) = (date_time(from), date_time(to));
        text += &format!(", {from} to {} UTC", to.strip_prefix(&from[..11]).unwrap_or(&to));
    }
    if log.foreign_records > 0 {
        text += &format!("; {} from other programs skipped", counted(log.foreign_records, "line"));
    }
    if log.damaged_records > 0 {
        text += &format!("; {}", counted(log.damaged_records, "damaged line"));
    }
    if log.gaps > 0 {
        text += &format!("; {}", log.loss());
    }
    text
}

/// The incidents to show in full, at least one if there are any, and how many others there are.
pub fn featured(report: &Report, most: usize) -> (&[Incident], u64) {
    let (all, is_folded) = (&report.incidents, report.incidents.len() > 2 * most + 2);
    // Among many incidents, one represents those that are similar to it.
    let is_worth = |&index: &usize| {
        let Incident { severity, kind, cause, .. } = all[index];
        let is_repeat = all[..index].iter().any(|earlier| (earlier.kind, earlier.cause) == (kind, cause));
        index == 0 || severity > Severity::Info && !(is_folded && is_repeat)
    };
    let shown = &all[..(0..all.len().min(most)).take_while(is_worth).count()];
    (shown, report.incident_groups.iter().map(|group| group.count).sum::<u64>() - shown.len() as u64)
}

pub fn title(report: &Report, incident: &Incident) -> String {
    let state = incident.close_reason.map_or("ongoing when the log ends", |reason| reason.name());
    let is_one_cluster = report.members.iter().all(|member| {
        let ids = member.cluster_id.zip(incident.cluster_id).filter(|_| incident.cluster_name.is_none());
        member.cluster_name == incident.cluster_name && ids.is_none_or(|(own, other)| own == other)
    });
    let cluster = incident
        .cluster_name
        .clone()
        .or_else(|| incident.cluster_id.map(|id| id.to_string()))
        .filter(|_| !is_one_cluster);
    format!(
        "{}{}, {} UTC, {}, {state}, id {:.7}",
        incident.kind.name(),
        cluster.map(|cluster| format!(" in cluster {cluster}")).unwrap_or_default(),
        date_time(incident.started_at),
        millis(incident.duration_ms as f64),
        incident.id.to_string()
    )
}

pub fn impact(incident: &Incident) -> String {
    let mut parts = vec![
        match incident.scope {
            Scope::Cluster => "the whole cluster",
            Scope::Member => "a minority of the members",
            Scope::Unknown => "unknown whether the other members were affected",
        }
        .to_owned(),
    ];
    parts.extend(
        (incident.leaderless_ms >= 1)
            .then(|| format!("{} without a leader", millis(incident.leaderless_ms as f64))),
    );
    if incident.slow_requests > 0 {
        let (slow, worst) =
            (counted(incident.slow_requests, "slow request"), millis(incident.worst_ms as f64));
        parts.push(format!("{slow} (worst {worst})"));
    }
    for (count, what) in [(incident.failed_requests, "failed"), (incident.abandoned_requests, "abandoned")] {
        let number = if incident.slow_requests > 0 { count.to_string() } else { counted(count, "request") };
        parts.extend((count > 0).then(|| format!("{number} {what}")));
    }
    parts.join(", ")
}

pub fn cause(incident: &Incident) -> String {
    let reason = incident.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    format!(
        "{}{reason} ({} confidence). {}",
        incident.cause.name(),
        incident.confidence.name(),
        incident.reasoning
    )
}

/// In full, as the summary may have shortened the names.
pub fn offender(incident: &Incident) -> Option<String> {
    let Offender { user, user_agent, resource, verb } = incident.offender.as_ref()?;
    let names = [("user", user), ("user agent", user_agent)];
    let names = names.into_iter().filter_map(|(what, name)| Some(format!("{what} {}, ", name.as_ref()?)));
    Some(format!("{}{verb} {resource}", String::from_iter(names)))
}

/// `file:line`, with enough of the path to distinguish the incident's files.
pub fn place(cited: &Citation, incident: &Incident) -> String {
    let path = &cited.log_file;
    let starts = [0].into_iter().chain(path.match_indices('/').map(|(slash, _)| slash + 1));
    let is_shared =
        |&start: &usize| incident.evidence.iter().all(|other| other.log_file.starts_with(&path[..start]));
    format!("{}:{}", &path[starts.filter(is_shared).max().unwrap_or(0)..], cited.log_line)
}

/// A heading, and the incidents after the first `shown`: one by one if they are few, else all folded by kind.
pub fn others(report: &Report, shown: usize, most_rows: usize) -> (String, Table) {
    let total: u64 = report.incident_groups.iter().map(|group| group.count).sum();
    if total as usize - shown <= most_rows {
        let row = |incident: &Incident| {
            vec![
                incident.severity.name().to_owned(),
                date_time(incident.started_at),
                incident.summary.clone(),
            ]
        };
        let rows = report.incidents[shown..].iter().map(row).collect();
        return (
            counted(total - shown as u64, "other incident"),
            Table { header: &["severity", "start", "what"], rows },
        );
    }
    let mut groups: Vec<_> = report.incident_groups.iter().collect();
    groups.sort_by_key(|group| std::cmp::Reverse((group.severity, group.total_ms)));
    let rows = groups.into_iter().map(|group| {
        let what = format!(
            "{} × {}, cause {}, {} in all",
            group.count,
            group.kind.name(),
            group.cause.name(),
            millis(group.total_ms as f64)
        );
        vec![group.severity.name().to_owned(), date_time(group.last_at), what]
    });
    let heading = format!("All {total} incidents by kind, with the start of the latest");
    (heading, Table { header: &["severity", "latest", "what"], rows: rows.collect() })
}

pub fn members(report: &Report) -> Table {
    let row = |member: &Member| {
        let id = member.member_id.map(|id| id.to_string());
        let [name, address, id, version] = [&member.member_name, &member.address, &id, &member.etcd_version]
            .map(|text| text.clone().unwrap_or_else(|| "-".to_owned()));
        vec![
            if member.member_id.is_none() { member.label() } else { name },
            address,
            id,
            version,
            member_notes(member),
        ]
    };
    Table {
        header: &["member", "address", "id", "etcd", "notes"],
        rows: report.members.iter().map(row).collect(),
    }
}

fn member_notes(member: &Member) -> String {
    let size = |size: u64| {
        let quota = member
            .quota_bytes
            .filter(|&quota| quota > 0)
            .map(|quota| format!(" ({}% of quota)", size.saturating_mul(100) / quota));
        let used = member.db_in_use_bytes.map(|used| format!(", {} in use", bytes(used)));
        format!("database {}{}{}", bytes(size), quota.unwrap_or_default(), used.unwrap_or_default())
    };
    let last_start =
        member.starts.last().map(|&time| format!(" (last {})", date_time(time))).unwrap_or_default();
    let notes = [
        member.removed.then(|| "removed".to_owned()),
        member.start_unfinished.then(|| "still starting when its log ends".to_owned()),
        (!member.log_seen).then(|| "log not read".to_owned()),
        (member.restarts > 0).then(|| counted(member.restarts, "restart") + &last_start),
        (member.compactions > 0).then(|| {
            format!(
                "{} (slowest {})",
                counted(member.compactions, "compaction"),
                millis(member.slowest_compaction_ms)
            )
        }),
        member.db_bytes.map(size),
    ];
    notes.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// The latest `most` leaders in one sentence.
pub fn leaders(report: &Report, most: usize) -> String {
    let Some(near) = report.log.from.filter(|_| !report.leaders.is_empty()) else {
        return "no election in these logs".to_owned();
    };
    // Of several clusters, the one that the verdict is about.
    let cluster = report.incidents.first().and_then(|incident| incident.cluster_id);
    let is_other = |leader: &Leadership, cluster: Option<_>| {
        leader.cluster_id.zip(cluster).is_some_and(|(own, wanted)| own != wanted)
    };
    let cluster = cluster
        .filter(|_| !report.leaders.iter().all(|leader| is_other(leader, cluster)))
        .or(report.leaders[0].cluster_id);
    let own: Vec<&Leadership> = report.leaders.iter().filter(|leader| !is_other(leader, cluster)).collect();
    let each = own[own.len().saturating_sub(most)..].iter().map(|leader| {
        let (name, from) = (report.member_label(leader.leader_id), clock(leader.from, near));
        format!("{name} from {from} (term {})", leader.raft_term)
    });
    let lead = match cluster {
        Some(cluster) if own.len() < report.leaders.len() => format!("the latest in cluster {cluster}: "),
        _ if own.len() > most => format!("{}; the latest: ", counted(report.leader_changes, "change")),
        _ => String::new(),
    };
    lead + &each.collect::<Vec<_>>().join(", then ")
}

/// The slow requests in all, then the top of each grouping.
pub fn requests(report: &Report) -> Table {
    let requests = &report.requests;
    let row = |by: &str, name: &str, slow: u64, failed: u64, times: Times| {
        let times = [times.p50_ms, times.p90_ms, times.p99_ms, times.worst_ms].map(millis);
        [by.to_owned(), name.to_owned(), slow.to_string(), failed.to_string()]
            .into_iter()
            .chain(times)
            .collect()
    };
    let mut rows = vec![row("all", "", requests.slow, requests.failed + requests.abandoned, requests.times)];
    for (by, groups) in
        [("resource", &requests.by_resource), ("key", &requests.by_key), ("client", &requests.by_client)]
    {
        let group_row = |(index, group): (usize, &RequestGroup)| {
            row(if index == 0 { by } else { "" }, &group.name, group.slow, group.failed, group.times)
        };
        rows.extend(groups.iter().enumerate().map(group_row));
    }
    Table { header: &["by", "", "slow", "failed", "p50", "p90", "p99", "worst"], rows }
}

pub fn settings(report: &Report) -> Vec<String> {
    let whom = |members: &[String]| {
        if members.len() > 5 {
            counted(members.len() as u64, "member")
        } else {
            listed(members.iter().cloned())
        }
    };
    report
        .risky_settings
        .iter()
        .map(|setting| format!("{}: {}", whom(&setting.members), setting.note))
        .collect()
}

/// The most frequent of the warnings that nothing explains.
pub fn unexplained_warnings(report: &Report, most: usize) -> Vec<String> {
    let line = |warning: &UnexplainedWarning| {
        let UnexplainedWarning { message, log_file, log_line, count } = warning;
        format!(
            "{count} × {message} (first at {}:{log_line})",
            log_file.rsplit('/').next().unwrap_or(log_file)
        )
    };
    report.unexplained_warnings.iter().take(most).map(line).collect()
}
