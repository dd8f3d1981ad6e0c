//! The state of an open incident: its evidence, and what its events have reported so far.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::assess::Assessment;
use super::evidence::{Evidence, EvidenceKind};
use super::member::{MemberIndex, Roster};
use super::observe::Line;
use super::{Cause, Offender, Severity};
use crate::record::{IncidentStamp, Origin, RecordId, Timestamp};

/// Limit: Lines cited in an incident's `evidence`. After that, only the first line of a new kind of evidence is added.
const MAX_CITED: usize = 32;
/// Files named in the command that shows its lines.
const MAX_FILES: usize = 12;

/// A category of trouble, of which a cluster has at most one open incident. Tracks keep unrelated trouble apart: a
/// client that uses a wrong password all day must not be taken for the cause of an outage. The numbers are part of
/// incidents' ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Track {
    Service = 0,
    Tls = 1,
    Auth = 2,
    Drift = 3,
    Errors = 4,
    /// The risks of a database's size.
    Risk = 5,
    Slowing = 6,
    Version = 7,
    /// Addresses that give no samples.
    Endpoints = 8,
}

/// A line that an incident rests on. Its note is written late, when more names may be known.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cited {
    pub evidence_kind: EvidenceKind,
    pub who: MemberIndex,
    pub other: Option<MemberIndex>,
    pub time: Timestamp,
    pub duration: Option<Duration>,
    pub detail: Option<String>,
    pub file: String,
    pub line: u64,
    /// Absent if the first release saved it.
    pub record_id: Option<RecordId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenIncident {
    pub id: RecordId,
    pub track: Track,
    /// The origin that its events are given.
    pub origin: Arc<Origin>,
    pub started_at: Timestamp,
    pub last_evidence: Timestamp,
    /// The last time that requests went unanswered, or an alarm stood.
    pub last_critical: Option<Timestamp>,
    /// The last time that a member was away or without a leader. If this is set, the incident can end in a recovery.
    pub last_trouble: Option<Timestamp>,
    /// The last line of a fault that can only end by going quiet, such as a slow sync.
    pub last_fault: Option<Timestamp>,
    /// The multiplier of its quiet period, which grows when similar trouble keeps coming back.
    pub quiet_factor: u32,
    pub evidence: Evidence,
    pub cited: Vec<Cited>,
    pub files: BTreeSet<String>,
    /// What its last event reported. Absent while it is too minor to report.
    pub reported: Option<(Assessment, Cause)>,
    pub reported_reason: Option<String>,
    pub reported_client: Option<Offender>,
    pub events: u64,
    /// Its last evidence when an input last ended, so that a run with nothing new does not report it again.
    pub ongoing_as_of: Option<Timestamp>,
    /// Whether its last event had `settling` set.
    pub is_settling: bool,
    /// For how many seconds of this run its end may have been in a backlog.
    #[serde(skip)]
    pub undecided_for: u64,
    /// Whether to assess it again at once, and when it was last assessed.
    pub is_due: bool,
    pub judged_at: Timestamp,
}

impl OpenIncident {
    pub fn new(track: Track, line: Line<'_>, time: Timestamp, quiet_factor: u32) -> Self {
        let from = line.origin;
        let origin = Origin {
            log_stream: from.log_stream.clone(),
            instance: from.instance.clone(),
            cluster_name: from.cluster_name.clone(),
            labels: from.labels.clone(),
            cluster_id: from.cluster_id,
            ..Origin::default()
        };
        let id = line.observation.id.mixed_with(track as u64, u64::MAX);
        Self { quiet_factor, ..Self::blank(id, track, Arc::new(origin), time) }
    }

    fn blank(id: RecordId, track: Track, origin: Arc<Origin>, time: Timestamp) -> Self {
        Self {
            id,
            track,
            origin,
            started_at: time,
            last_evidence: time,
            last_critical: None,
            last_trouble: None,
            last_fault: None,
            quiet_factor: 1,
            evidence: Evidence::default(),
            cited: Vec::new(),
            files: BTreeSet::new(),
            reported: None,
            reported_reason: None,
            reported_client: None,
            events: 0,
            ongoing_as_of: None,
            is_settling: false,
            undecided_for: 0,
            is_due: true,
            judged_at: time,
        }
    }

    /// The incident of the members that are still away when this one ends.
    pub fn follow_up(&self, roster: &Roster, time: Timestamp) -> Self {
        let mut follow_up =
            Self::blank(self.id.mixed_with(0, u64::MAX), self.track, Arc::clone(&self.origin), time);
        let is_away = |who: MemberIndex| roster[who].is_in_trouble();
        for (who, member_evidence) in
            self.evidence.by_member.iter().enumerate().filter(|(who, _)| is_away(*who))
        {
            *follow_up.evidence.of(who) = member_evidence.absence();
        }
        for cited in self
            .cited
            .iter()
            .filter(|cited| is_away(cited.who) && EvidenceKind::ABSENCE.contains(&cited.evidence_kind))
        {
            follow_up.evidence.kinds.add(cited.evidence_kind);
            follow_up.started_at = follow_up.started_at.min(cited.time);
            follow_up.cited.push(cited.clone());
        }
        follow_up.evidence.proofs.extend(self.evidence.proofs.iter().filter(|it| is_away(it.who)).cloned());
        Self { files: self.files.clone(), ..follow_up }
    }

    /// Notes a kind of evidence about `who`. The first of its kind is cited, and returned to be filled in.
    #[inline]
    pub fn add_evidence(
        &mut self,
        evidence_kind: EvidenceKind,
        who: MemberIndex,
        line: Line<'_>,
        time: Timestamp,
    ) -> Option<&mut Cited> {
        let is_first_of_any = self.evidence.kinds.add(evidence_kind);
        if matches!(
            evidence_kind,
            EvidenceKind::SlowFsync
                | EvidenceKind::SlowDisk
                | EvidenceKind::Mismatch
                | EvidenceKind::Tls
                | EvidenceKind::Exhausted
        ) {
            self.last_fault = Some(time);
        }
        if !self.evidence.of(who).kinds.add(evidence_kind) {
            return None;
        }
        self.is_due = true;
        // Every member logs these alike.
        let is_shared = matches!(
            evidence_kind,
            EvidenceKind::Membership
                | EvidenceKind::Alarm
                | EvidenceKind::CorruptAlarm
                | EvidenceKind::Disarmed
                | EvidenceKind::Transfer
                | EvidenceKind::Auth
                | EvidenceKind::SlowRequest
        );
        if is_shared && !is_first_of_any { None } else { self.cite(evidence_kind, who, line, time) }
    }

    pub fn cite(
        &mut self,
        evidence_kind: EvidenceKind,
        who: MemberIndex,
        line: Line<'_>,
        time: Timestamp,
    ) -> Option<&mut Cited> {
        let origin = line.origin;
        if let Some(file) = origin
            .log_file
            .as_ref()
            .filter(|file| self.files.len() < MAX_FILES && !self.files.contains(*file))
        {
            self.files.insert(file.clone());
        }
        // A kind that is not cited yet always gets in, so that a cause never lacks its line.
        if self.cited.len() >= MAX_CITED
            && self.cited.iter().any(|cited| cited.evidence_kind == evidence_kind)
        {
            return None;
        }
        let file = origin.log_file.as_ref().unwrap_or(&origin.log_stream).clone();
        Some(self.cited.push_mut(Cited {
            evidence_kind,
            who,
            other: None,
            time,
            duration: line.observation.duration,
            detail: None,
            file,
            line: line.observation.line,
            record_id: Some(line.observation.id),
        }))
    }

    /// Whether more than `wait` has passed since its outage, or else since its last evidence.
    #[inline]
    pub fn has_waited(&self, wait: Duration, now: Timestamp) -> bool {
        now > self.last_critical.unwrap_or(self.last_evidence).plus(wait)
    }

    /// Whether its end, if it ends now, is the recovery of something rather than a fault going quiet.
    pub fn ends_in_recovery(&self, aftermath: Duration) -> bool {
        self.last_trouble.is_some_and(|trouble| {
            self.last_evidence.since(trouble) <= aftermath && self.last_fault <= Some(trouble)
        })
    }

    pub fn severity(&self) -> Option<Severity> {
        self.reported.map(|(assessment, _)| assessment.severity)
    }

    pub fn stamp(&self) -> Option<IncidentStamp> {
        let (Assessment { kind, severity, .. }, _) = self.reported?;
        Some(IncidentStamp { id: self.id, kind: kind.name(), severity: severity.name() })
    }
}
