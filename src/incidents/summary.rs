//! Writes an incident's summary: who, what, whether it continues, and what is at fault.
//!
//! Trouble that continues is described in the present tense with its start time, as a duration would be stale by the
//! time it is read.

use std::borrow::Cow;

use super::assess::{Assessment, Facts};
use super::evidence::{EvidenceKind, MemberEvidence};
use super::member::{MemberIndex, MemberState};
use super::narrative::State;
use super::open_incident::{OpenIncident, Track};
use super::placeholders::Placeholders;
use super::rules::{Basis, Diagnosis, Source};
use super::{Cause, Confidence, Kind, Scope, Severity};
use crate::record::Timestamp;
use crate::wording::{counted, duration, listed, shortened};

/// Limit: Characters in an incident's `summary`. It is shortened to fit.
const MAX_CHARACTERS: usize = 300;

pub struct Summary<'a> {
    pub incident: &'a OpenIncident,
    pub facts: &'a Facts<'a>,
    pub assessment: Assessment,
    pub diagnosis: &'a Diagnosis<'a>,
    pub state: State<'a>,
}

impl Summary<'_> {
    pub fn write(&self) -> String {
        let failed = self.failed_starts();
        let mut summary = if failed.is_empty() { self.of_trouble() } else { self.of_start(&failed) };
        if let Cow::Owned(cut) = shortened(&summary, MAX_CHARACTERS - 1) {
            summary = cut;
        }
        summary
    }

    /// The members whose failed or hung start is the incident itself, and not just an effect of an outage.
    fn failed_starts(&self) -> Vec<MemberIndex> {
        let is_own_fault = self.diagnosis.basis <= Basis::Quoted && self.assessment.kind != Kind::QuorumLoss
            || self.diagnosis.row().is_some_and(|row| row.when.is_exit());
        let suspects = &self.diagnosis.finding.suspects;
        self.facts.evidence.those(|who| {
            let own = &self.facts.evidence.by_member[who];
            (own.failed_starts > 0 || own.is_stuck)
                && is_own_fault
                && (suspects.is_empty() || suspects.contains(&who))
        })
    }

    fn of_start(&self, failed: &[MemberIndex]) -> String {
        let (facts, who) = (self.facts, self.names(failed));
        let goes_on =
            self.state.close_reason.is_none() && failed.iter().any(|who| facts.not_started().contains(who));
        let is_first = |kind| matches!(kind, EvidenceKind::Crashed | EvidenceKind::StartWaits);
        let first = self
            .incident
            .cited
            .iter()
            .find(|cited| failed.contains(&cited.who) && is_first(cited.evidence_kind));
        let first = self.time(first.map_or(self.incident.started_at, |cited| cited.time));
        let attempts =
            failed.iter().map(|&who| facts.evidence.by_member[who].failed_starts).max().unwrap_or(0);
        let when = match (attempts, goes_on) {
            (0, true) => format!("waiting since {first}"),
            (0 | 1, _) => format!("at {first}"),
            (_, true) => format!("{attempts} attempts since {first}"),
            (_, false) => format!("{attempts} attempts from {first}"),
        };
        let serving = facts
            .roster
            .voting()
            .filter(|(who, member)| !failed.contains(who) && member.is_serving())
            .count();
        let rest = match (self.assessment.severity, self.assessment.scope, serving) {
            _ if !goes_on => String::new(),
            (Severity::Critical, Scope::Cluster, _) => format!(" {} is down.", self.cluster()),
            (Severity::Critical, ..) | (.., 0) => String::new(),
            (.., 1) => " Another member is serving.".to_owned(),
            _ => format!(" {serving} other members are serving."),
        };
        let verb = if goes_on { "cannot start" } else { "could not start" };
        let fault = self.fault();
        let lead = match fault.as_str() {
            "" => "",
            own if failed.len() > 1 && own.starts_with("it") => ": for each, ",
            _ => ": ",
        };
        let room =
            MAX_CHARACTERS.saturating_sub(who.len() + verb.len() + lead.len() + when.len() + rest.len() + 7);
        format!("{who} {verb}{lead}{} ({when}).{rest}", shortened(&fault, room.max(MAX_CHARACTERS / 3)))
    }

    fn of_trouble(&self) -> String {
        let (mut summary, fault) = (self.headline(), self.fault());
        summary.reserve(160);
        let is_stated =
            self.diagnosis.basis <= Basis::Quoted || self.diagnosis.reason == Some("restart_loop");
        if is_stated && !fault.is_empty() {
            summary.push_str(": ");
            if self.diagnosis.row().is_some_and(|row| row.when.is_exit())
                && !matches!(self.assessment.kind, Kind::Crash | Kind::ResourceExhaustion)
            {
                summary.extend([&self.names(&self.diagnosis.finding.suspects), " is down, as "]);
            }
            summary.push_str(&fault);
        }
        self.add_impact(&mut summary);
        summary.push('.');
        let slow_disks = self
            .facts
            .evidence
            .members(|member| member.measured.as_ref().is_some_and(|it| it.slow_disk_intervals >= 2));
        if self.diagnosis.cause == Cause::MemberDown && !slow_disks.is_empty() {
            summary.extend([" The disk of ", &self.names(&slow_disks), " was slow too."]);
        }
        let lead = match (self.diagnosis.cause, self.diagnosis.finding.confidence) {
            _ if is_stated => return summary,
            (Cause::Unknown, _) if self.facts.missing_logs().is_empty() => " The logs do not show why.",
            (Cause::Unknown, _) => " The other members' logs are needed to tell why.",
            (Cause::MemberDown, _) if self.assessment.kind == Kind::Crash => return summary,
            _ if fault.is_empty() => return summary,
            (_, Confidence::High) => " Cause: ",
            (_, Confidence::Medium) => " Probable cause: ",
            (_, Confidence::Low) => " Possible cause: ",
        };
        summary.push_str(lead);
        if !fault.is_empty() {
            summary.extend([&fault, "."]);
        }
        summary
    }

    fn fault(&self) -> String {
        match self.diagnosis.source {
            Source::Rule(rule) => (rule.fault)(self.facts, &self.diagnosis.finding),
            Source::Catalogue(row, _) => {
                Placeholders { facts: self.facts, diagnosis: self.diagnosis }.in_prose(row.fault)
            }
        }
    }

    fn headline(&self) -> String {
        let (facts, evidence, goes_on) = (self.facts, self.facts.evidence, self.state.goes_on);
        let (suspects, since) =
            (self.names(&self.diagnosis.finding.suspects), self.time(self.incident.started_at));
        let lasting = |subject: &str, present: &str, past: &str| match goes_on {
            true => [subject, " ", present, " since ", &since].concat(),
            false => [subject, " ", past].concat(),
        };
        match self.assessment.kind {
            Kind::QuorumLoss => self.quorum_loss(),
            Kind::LeaderChange => self.leader_change(),
            Kind::Latency => self.latency(&since),
            Kind::PeerUnreachable => self.peer_unreachable(),
            Kind::Crash => self.crash(),
            Kind::Planned if facts.majority_was_down() && facts.roster.majority_down().is_some() => {
                format!(
                    "Planned: {}. {} has been down since {}",
                    self.planned(),
                    self.cluster(),
                    self.time(facts.downtime().stretch.from)
                )
            }
            Kind::Planned if facts.majority_was_down() => {
                format!(
                    "Planned: {}. {} was down for {}",
                    self.planned(),
                    self.cluster(),
                    duration(facts.downtime().length())
                )
            }
            Kind::Planned => ["Planned: ", &self.planned()].concat(),
            Kind::NoSpace if evidence.has(EvidenceKind::Alarm) => lasting(
                self.cluster(),
                "is over its space quota, and has refused writes",
                "reached its space quota, and refused writes",
            ),
            Kind::NoSpace => lasting(
                &format!("The file system of {}", self.with(&[EvidenceKind::DiskFull])),
                "has been full",
                "was full",
            ),
            Kind::Corruption if evidence.has(EvidenceKind::CorruptAlarm) => lasting(
                self.cluster(),
                "has members that disagree about the data, and has refused requests",
                "had members that disagreed about the data, and refused requests",
            ),
            Kind::Corruption if evidence.has_hash_mismatch => "Members disagree about the data".to_owned(),
            Kind::Corruption if evidence.has(EvidenceKind::StartedEmpty) => {
                format!("{suspects} started without its keys at {since}")
            }
            Kind::Corruption => format!("The data of {suspects} is damaged or incomplete"),
            Kind::TlsFailure if self.incident.track == Track::Service => {
                lasting("TLS handshakes between members", "have failed", "kept failing")
            }
            Kind::TlsFailure => lasting(
                &format!("TLS handshakes with {}", self.with(&[EvidenceKind::Tls])),
                "have failed",
                "kept failing",
            ),
            Kind::AuthFailure => lasting(
                &format!("Clients of {suspects}"),
                "have been refused",
                "were refused again and again",
            ),
            Kind::ClusterMismatch => match self.diagnosis.finding.suspects.len() {
                0 => "Members refuse one another, as their cluster ids differ".to_owned(),
                1 => format!("The cluster id of {suspects} differs from that of its peers"),
                _ => format!("The cluster ids of {suspects} differ"),
            },
            Kind::ClockDrift => {
                let drift = self.incident.cited.iter().filter_map(|cited| cited.duration).max();
                format!(
                    "Members' clocks differ by {}",
                    drift.map_or_else(|| "over a second".to_owned(), duration)
                )
            }
            Kind::ResourceExhaustion if evidence.has(EvidenceKind::Crashed) => {
                format!("{suspects} went down at {since}")
            }
            Kind::ResourceExhaustion => {
                lasting(&self.with(&[EvidenceKind::Exhausted]), "has been at a limit", "reached a limit")
            }
            Kind::RepeatedError if self.incident.track == Track::Service => {
                [if goes_on { "Since " } else { "From " }, &since].concat()
            }
            Kind::RepeatedError => {
                lasting(&format!("An error on {suspects}"), "has kept coming", "kept coming")
            }
            Kind::Risk => self.risk(&suspects),
        }
    }

    fn risk(&self, suspects: &str) -> String {
        let risk = self.facts.space_risk();
        let first = self.incident.cited.iter().find(|cited| Some(cited.evidence_kind) == risk);
        let since = self.time(first.map_or(self.incident.started_at, |cited| cited.time));
        let database = format!("The database of {suspects}");
        let (subject, present, past) = match (self.incident.track, risk) {
            (Track::Endpoints, _) => {
                let endpoints = listed(self.incident.cited.iter().map(|cited| &cited.file));
                (
                    format!("etcdship's setup is at fault: {endpoints}"),
                    format!("has given no metrics since {since}"),
                    "gave no metrics",
                )
            }
            (Track::Version, _) => {
                (suspects.to_owned(), "should be upgraded".to_owned(), "ran a release that can lose data")
            }
            (Track::Slowing, _) => {
                (format!("etcd on {suspects}"), "is getting slower".to_owned(), "was getting slower")
            }
            (_, Some(EvidenceKind::Growing)) => {
                (database, "is growing towards its quota".to_owned(), "was growing towards its quota")
            }
            (_, Some(EvidenceKind::NoCompaction)) => {
                (database, "keeps all its history".to_owned(), "was not compacted for a while")
            }
            (_, Some(EvidenceKind::Fragmented)) => (database, "is fragmented".to_owned(), "was fragmented"),
            _ => (database, format!("has been near its quota since {since}"), "was near its quota"),
        };
        [subject.as_str(), " ", if self.state.goes_on { present.as_str() } else { past }].concat()
    }

    fn quorum_loss(&self) -> String {
        let (facts, evidence) = (self.facts, self.facts.evidence);
        let is_down = facts.downtime().length() > evidence.leaderless();
        let open_gap = evidence.gap.filter(|gap| gap.is_open).map(|gap| gap.stretch.from);
        let start = open_gap.filter(|_| !is_down).or(facts.roster.majority_down().map(|(since, _)| since));
        let when = match evidence.leaderless() {
            _ if self.state.goes_on => {
                ["since ", &self.time(start.unwrap_or(self.incident.started_at))].concat()
            }
            _ if is_down => ["for ", &duration(facts.downtime().length())].concat(),
            long if long >= facts.thresholds.outage_after.0 => ["for ", &duration(long)].concat(),
            // The figure that made it an outage must be among those given.
            short => format!(
                "for {}, with reads unanswered for {}",
                duration(short),
                duration(facts.longest_unanswered())
            ),
        };
        let had = if self.state.goes_on { "has had" } else { "had" };
        match self.assessment.scope {
            _ if is_down => format!("{} {had} too few running members for a majority {when}", self.cluster()),
            Scope::Cluster => format!("{} {had} no leader {when}", self.cluster()),
            _ => {
                let who = self.with(&[
                    EvidenceKind::LostLeader,
                    EvidenceKind::SteppedDown,
                    EvidenceKind::StartWaits,
                ]);
                let doubt = match self.state.goes_on {
                    _ if self.diagnosis.basis <= Basis::Ended => "",
                    true => ": either the cluster is down, or this member is cut off",
                    false => ": either the cluster was down, or this member was cut off",
                };
                format!("{who} {had} no leader {when}{doubt}")
            }
        }
    }

    fn leader_change(&self) -> String {
        let evidence = self.facts.evidence;
        match (evidence.first_leader, evidence.new_leader, evidence.forced_elections) {
            (_, Some(new), forced @ 2..) => {
                format!("{forced} forced elections, the last won by {}", self.names(&[new]))
            }
            (Some(old), Some(new), _) if old != new => {
                format!("{} lost the leadership to {}", self.names(&[old]), self.names(&[new]))
            }
            (_, Some(new), _) => format!("An election was forced, and {} won it", self.names(&[new])),
            _ => format!(
                "{} lost the leader",
                self.with(&[EvidenceKind::LostLeader, EvidenceKind::SteppedDown])
            ),
        }
    }

    fn latency(&self, since: &str) -> String {
        use EvidenceKind::{FailedRequest, LateHeartbeat, MissedTick, ReadStall, SlowFsync, SlowRequest};
        let facts = self.facts;
        let slow = facts.evidence.members(|member| member.slow_requests > 0 || member.has(ReadStall));
        if slow.is_empty() {
            let kinds = [SlowFsync, LateHeartbeat, MissedTick, SlowRequest, FailedRequest];
            let is_behind = |member: &MemberEvidence| {
                member.is_measured_slow() && !member.has(EvidenceKind::SlowLink)
                    || kinds.iter().any(|&it| member.has(it))
            };
            let (subject, present, past) = match facts.evidence.members(is_behind) {
                behind if !behind.is_empty() => return [&self.names(&behind), " fell behind"].concat(),
                _ if facts.evidence.surges.is_none() => ("Round trips", "have been slow", "were slow"),
                _ => ("The load", "has been far above the usual", "was far above the usual"),
            };
            return if self.state.goes_on {
                format!("{subject} {present} since {since}")
            } else {
                format!("{subject} {past}")
            };
        }
        match (self.names(&slow), facts.longest_unanswered()) {
            (slow, longest) if longest >= facts.thresholds.outage_after.0 => {
                let ending =
                    if self.state.goes_on { [" at a time since ", since].concat() } else { String::new() };
                let went = if self.state.goes_on { "have gone" } else { "went" };
                format!("Reads on {slow} {went} unanswered for up to {}{ending}", duration(longest))
            }
            (slow, _) if self.state.goes_on => {
                ["Requests have been slow on ", &slow, " since ", since].concat()
            }
            (slow, _) => ["Requests were slow on ", &slow].concat(),
        }
    }

    fn peer_unreachable(&self) -> String {
        let (facts, since) = (self.facts, self.time(self.incident.started_at));
        let stuck = facts.evidence.members(|member| member.is_stuck);
        match (facts.cut_off().first(), self.state.goes_on) {
            (_, true) if !stuck.is_empty() => {
                format!("{} has not finished starting since {since}", self.names(&stuck))
            }
            (_, false) if !stuck.is_empty() => format!("{} took long to start", self.names(&stuck)),
            (Some(&who), true) => {
                format!("{} has been cut off from the leader since {since}", self.names(&[who]))
            }
            (Some(&who), false) => {
                let took = duration(facts.evidence.by_member[who].unanswered_for());
                format!("{} was cut off from the leader for {took}", self.names(&[who]))
            }
            (None, true) => {
                let mut away = facts.away();
                if away.iter().any(|&who| facts.roster[who].silent_since().is_some()) {
                    away.retain(|&who| {
                        facts.roster[who].sampled.is_none() || facts.roster[who].silent_since().is_some()
                    });
                }
                let silent_since = away.iter().filter_map(|&who| facts.roster[who].silent_since()).min();
                let is_alone =
                    facts.roster.is_outage_unconfirmed() && !facts.evidence.has(EvidenceKind::PeerLost);
                let doubt = if is_alone { ", and nothing shows whether the other members serve" } else { "" };
                let since = silent_since.map_or(since, |time| self.time(time));
                format!("There has been no answer from {} since {since}{doubt}", self.names(&away))
            }
            (None, false) => format!("{} could not be reached", self.names(&facts.away())),
        }
    }

    fn crash(&self) -> String {
        use EvidenceKind::{Crashed, NoAnswer, PeerLost, RestartLoop, SelfRemoved, Vanished};
        let (facts, evidence) = (self.facts, self.facts.evidence);
        let (who, start) =
            (self.with(&[Crashed, Vanished, SelfRemoved]), self.time(self.incident.started_at));
        let crashes: u32 = evidence.by_member.iter().map(|member| member.crashes).sum();
        let restart = self.incident.cited.iter().find(|cited| cited.evidence_kind == Vanished);
        let was_seen = self.incident.cited.iter().find(|cited| {
            matches!(cited.evidence_kind, PeerLost | NoAnswer)
                && restart.is_none_or(|it| [Some(cited.who), cited.other].contains(&Some(it.who)))
        });
        match (crashes, was_seen) {
            (0, _) if evidence.has(RestartLoop) => {
                let looping = evidence.members(|member| member.has(RestartLoop));
                let count = looping
                    .iter()
                    .map(|&who| facts.roster[who].starts.restarts.count_since(self.incident.started_at))
                    .max();
                format!(
                    "{} keeps restarting, {} since {start}",
                    self.names(&looping),
                    counted(count.unwrap_or(0) as u64, "time")
                )
            }
            (0, _) if evidence.has(SelfRemoved) => format!("{who} stopped at {start}"),
            (0, _) if facts.all_vanished() && !facts.roster.is_single() => {
                let back = self.time(facts.first_start_without_stop().unwrap_or(self.incident.started_at));
                format!("{} was down until {back}: {who} stopped without logging a shutdown", self.cluster())
            }
            (0, Some(lost)) => format!(
                "{who} stopped at {} without logging a shutdown, and started again",
                self.time(lost.time)
            ),
            (0, None) => format!("{who} stopped without logging a shutdown, and started again at {start}"),
            (1, _) if self.state.goes_on => format!("{who} has been down since a crash at {start}"),
            (1, _) => format!("{who} crashed at {start}"),
            _ if self.state.goes_on => format!("{who} crashed {crashes} times since {start}"),
            _ => format!("{who} crashed {crashes} times"),
        }
    }

    fn planned(&self) -> String {
        let (evidence, roster) = (self.facts.evidence, self.facts.roster);
        let mut steps = Vec::new();
        let stopped = evidence.members(|member| member.has(EvidenceKind::Stopped));
        let is_back = stopped.iter().all(|&who| !matches!(roster[who].life, MemberState::Stopped(_)));
        let mut add = |members: Vec<MemberIndex>, verb: &str| {
            if !members.is_empty() {
                steps.push([&roster.names(&members), " ", verb].concat());
            }
        };
        add(stopped, if is_back { "restarted" } else { "stopped" });
        add(evidence.members(|member| member.has(EvidenceKind::Defrag)), "defragmented");
        for change in ["added", "promoted", "updated", "removed"] {
            let cited =
                self.incident.cited.iter().filter(|cited| cited.evidence_kind == EvidenceKind::Membership);
            add(
                cited
                    .filter(|cited| cited.detail.as_deref() == Some(change))
                    .map(|cited| cited.who)
                    .collect(),
                change,
            );
        }
        if let Some(leader) = evidence.new_leader.filter(|_| evidence.has(EvidenceKind::Transfer)) {
            steps.push(["leadership handed to ", &roster[leader].label()].concat());
        }
        if steps.is_empty() { "leadership is being handed over".to_owned() } else { steps.join(", ") }
    }

    /// Counts would be stale in an outage that goes on, and say little beside it.
    fn add_impact(&self, out: &mut String) {
        let (evidence, mut separator) = (self.facts.evidence, "; ");
        if self.state.goes_on && !matches!(self.assessment.kind, Kind::Latency | Kind::LeaderChange) {
            return;
        }
        if evidence.slow_requests > 0 {
            let (slow, worst) = (counted(evidence.slow_requests, "slow request"), duration(evidence.worst));
            out.extend([std::mem::replace(&mut separator, ", "), &slow, " (worst ", &worst, ")"]);
        }
        for (count, fate) in
            [(evidence.failed_requests, " failed"), (evidence.abandoned_requests, " abandoned")]
        {
            if count > 0 {
                let number = if separator == "; " { counted(count, "request") } else { count.to_string() };
                out.extend([std::mem::replace(&mut separator, ", "), &number, fate]);
            }
        }
    }

    fn cluster(&self) -> &str {
        self.state.cluster_name.unwrap_or("The cluster")
    }

    fn names(&self, members: &[MemberIndex]) -> Cow<'_, str> {
        self.facts.roster.names(members)
    }

    fn with(&self, kinds: &[EvidenceKind]) -> Cow<'_, str> {
        self.names(&self.facts.evidence.members(|member| kinds.iter().any(|&kind| member.has(kind))))
    }

    fn time(&self, time: Timestamp) -> String {
        self.facts.time(time)
    }
}
