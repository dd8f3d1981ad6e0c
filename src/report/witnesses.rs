//! Counts the kinds of input that a report read, and suggests another that would make the verdict more certain.

use std::collections::BTreeMap;

use super::model::{Member, Witness, WitnessKind};
use crate::apiserver;
use crate::incidents::{Cause, Confidence, Incident};
use crate::record::{Record, Sample};
use crate::wording::listed;

#[derive(Default)]
pub struct Witnesses(BTreeMap<WitnessKind, u64>);

/// `None` for a line that is not the API server's.
pub fn of_api_server(record: Record<'_>) -> Option<WitnessKind> {
    match record.event_name() {
        apiserver::AUDIT => Some(WitnessKind::AuditLog),
        apiserver::TRACE | apiserver::HTTP => Some(WitnessKind::ApiServerLog),
        _ => apiserver::is_etcd_client_line(record).then_some(WitnessKind::ApiServerLog),
    }
}

impl Witnesses {
    pub fn add(&mut self, kind: WitnessKind, records: u64) {
        if records > 0 {
            *self.0.entry(kind).or_default() += records;
        }
    }

    pub fn add_sample(&mut self, sample: &Sample) {
        self.add(WitnessKind::Metrics, u64::from(sample.metrics.is_some() || sample.failure.is_some()));
        self.add(WitnessKind::Pressure, u64::from(sample.cgroup.is_some() || sample.host.is_some()));
    }

    pub fn count(&self, kind: WitnessKind) -> u64 {
        self.0.get(&kind).copied().unwrap_or(0)
    }

    /// What to collect, if the incident's cause or client is in doubt.
    pub fn missing(&self, incident: &Incident, members: &[Member]) -> Option<String> {
        let lacks = |kind: WitnessKind| self.count(kind) == 0;
        if matches!(incident.cause, Cause::ExpensiveRequest | Cause::Overload) {
            let has_user = incident.offender.as_ref().is_some_and(|offender| offender.user.is_some());
            return (!has_user && lacks(WitnessKind::AuditLog)).then(|| {
                "On Kubernetes, the API server's audit log would name the user behind these requests."
                    .to_owned()
            });
        }
        if incident.confidence == Confidence::High {
            return None;
        }
        let is_slowness = matches!(
            incident.cause,
            Cause::Unknown | Cause::SlowDisk | Cause::CpuStarvation | Cause::Network
        );
        let is_unread_suspect = |member: &&Member| {
            !member.log_seen && member.member_id.is_some_and(|id| incident.suspects.contains(&id))
        };
        let unread = Vec::from_iter(members.iter().filter(is_unread_suspect).map(Member::label));
        if !unread.is_empty() {
            Some(format!("The log of {} would show what happened there.", listed(unread.iter())))
        } else if is_slowness && lacks(WitnessKind::Metrics) {
            Some(
                "Samples of the members' metrics (`etcdship --metrics URL --include-samples`) would tell disk, CPU and network apart."
                    .to_owned(),
            )
        } else if is_slowness && lacks(WitnessKind::Pressure) {
            Some(
                "The pressure files of etcd's cgroup and host would show whether it waited for a CPU."
                    .to_owned(),
            )
        } else {
            None
        }
    }

    pub fn finish(self) -> Vec<Witness> {
        self.0.into_iter().map(|(kind, records)| Witness { kind, records }).collect()
    }
}
