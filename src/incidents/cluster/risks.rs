//! Risks: trouble that has done no harm yet. Each kind lasts for as long as any member has it.

use std::time::Duration;

use super::{Cluster, Evaluation};
use crate::incidents::evidence::EvidenceKind;
use crate::incidents::member::{Member, MemberState};
use crate::incidents::observe::DatabaseSize;
use crate::incidents::open_incident::Track;
use crate::incidents::trends::Trends;
use crate::wording::bytes;

/// etcd's alerts fire for a file that is less than half in use, and OpenShift defragments from 100 MiB.
const FRAGMENTED_BYTES: u64 = 100 << 20;

impl Cluster {
    /// `None` for a track that is not one of risks.
    pub(super) fn has_risk(&self, track: Track) -> Option<bool> {
        let mut members = self.roster.members.iter().filter(|member| member.life != MemberState::Removed);
        Some(match track {
            Track::Risk => {
                members.any(|member| EvidenceKind::SPACE_RISKS.iter().any(|&risk| member.has_risk(risk)))
            }
            Track::Slowing => members.any(|member| member.has_risk(EvidenceKind::Slowing)),
            Track::Version => members.any(|member| bad_version(member).is_some()),
            _ => return None,
        })
    }
}

/// The releases in which any kill under load can lose data. Rarer faults are among the report's risky settings.
fn bad_version(member: &Member) -> Option<&str> {
    member.version.as_deref().filter(|version| matches!(*version, "3.5.0" | "3.5.1" | "3.5.2"))
}

impl Evaluation<'_> {
    pub(super) fn trends(&mut self) -> &mut Trends {
        self.cluster.roster[self.who].trends.get_or_insert_default()
    }

    /// Adds a risk as evidence if the member has it, and otherwise notes when the last risk of its track has ended.
    fn note_risk(&mut self, track: Track, risk: EvidenceKind, holds: bool, detail: impl FnOnce() -> String) {
        let (who, time) = (self.who, self.time);
        if holds {
            self.add_evidence_in(track, risk, who, |cited| cited.detail = Some(detail()));
        }
        let Some(index) = self.cluster.incidents.iter().position(|incident| incident.track == track) else {
            return;
        };
        let has_ended = self.cluster.has_risk(track) == Some(false);
        let incident = &mut self.cluster.incidents[index];
        if has_ended && incident.last_trouble < Some(incident.last_evidence) {
            (incident.last_evidence, incident.last_trouble) = (time, Some(time));
        }
        incident.is_due = true;
    }

    pub(super) fn note_size(&mut self, size: DatabaseSize) {
        let (time, has_alarm) = (self.time, self.cluster.space_alarm);
        let (quota, trends) = (self.cluster.roster[self.who].quota_bytes(), self.trends());
        trends.sizes.note(time, size.bytes);
        trends.forecast = trends.sizes.forecast(quota).filter(|_| !has_alarm);
        let unused = size.in_use_bytes.map_or(0, |in_use| size.bytes.saturating_sub(in_use));
        let is_fragmented = unused >= FRAGMENTED_BYTES.max(size.bytes / 2);
        trends.fragmented_since = is_fragmented.then(|| trends.fragmented_since.unwrap_or(time));
        // Free pages are used again, so only what outlasts a compaction and any regular defragmentation is waste.
        trends.stays_fragmented = time > trends.sizes.defragmentation_due()
            && trends.fragmented_since.is_some_and(|since| time.since(since) >= Duration::from_secs(3600));
    }

    pub(super) fn check_space(&mut self) {
        for risk in EvidenceKind::SPACE_RISKS {
            let member = &self.cluster.roster[self.who];
            let size = member.database.map_or(0, |size| size.bytes);
            self.note_risk(Track::Risk, risk, member.has_risk(risk), || bytes(size));
        }
    }

    pub(super) fn compacted(&mut self) {
        let (time, took) = (self.time, self.line.observation.duration);
        let trends = self.trends();
        trends.compactions.note(time);
        if took.is_some_and(|took| trends.compaction_times.note(time, took, 1)) {
            self.check_slowing();
        }
    }

    /// For a line that is not of a compaction.
    #[inline]
    pub(super) fn check_compactions(&mut self) {
        let (time, member) = (self.time, &mut self.cluster.roster[self.who]);
        if member.sampled.is_none() && member.trends.as_mut().is_some_and(|it| it.compactions.note_line(time))
        {
            self.check_space();
        }
    }

    pub(super) fn check_slowing(&mut self) {
        let holds = self.cluster.roster[self.who].has_risk(EvidenceKind::Slowing);
        self.note_risk(Track::Slowing, EvidenceKind::Slowing, holds, String::new);
    }

    pub(super) fn check_version(&mut self) {
        let version = bad_version(&self.cluster.roster[self.who]).map(str::to_owned);
        self.note_risk(Track::Version, EvidenceKind::BadVersion, version.is_some(), || {
            version.unwrap_or_default()
        });
    }
}
