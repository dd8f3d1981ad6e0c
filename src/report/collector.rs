use super::incidents::Incidents;
use super::members::Members;
use super::model::{Coverage, Report, WitnessKind};
use super::requests::RequestTally;
use super::unexplained::UnexplainedWarnings;
use super::verdict::{blind_spots, verdict};
use super::witnesses::{self, Witnesses};
use crate::options::Window;
use crate::record::{Batch, Clock, Record, RecordType, Timestamp};
use crate::wording::counted;

/// Takes the output of the `incidents` transform, so that a report cannot differ from the stream.
pub struct Collector {
    window: Window,
    /// The window's limits, which may depend on the first record.
    since: Timestamp,
    until: Timestamp,
    log: Coverage,
    members: Members,
    requests: RequestTally,
    incidents: Incidents,
    unexplained: UnexplainedWarnings,
    witnesses: Witnesses,
}

impl Collector {
    /// Counts only what falls in the window, and lists the incidents that reach into it.
    pub fn new(window: Window) -> Self {
        let (since, until) = Default::default();
        let (members, requests) = (Members::default(), RequestTally::default());
        Self {
            window,
            since,
            until,
            log: Coverage::default(),
            members,
            requests,
            incidents: Incidents::default(),
            unexplained: UnexplainedWarnings::default(),
            witnesses: Witnesses::default(),
        }
    }

    pub fn read(&mut self, batch: &Batch) {
        let mut member_of = vec![None; batch.origins().len()];
        for record in batch.iter() {
            let fields = record.fields;
            let in_window = self.window.admits(fields.timestamp, fields.clock != Clock::Reading);
            [self.since, self.until] = self.window.known_limits();
            if fields.record_type == RecordType::Gap {
                self.count_gap(record);
            }
            if !matches!(fields.record_type, RecordType::Log | RecordType::Sample) {
                self.incidents.read(record, [self.since, self.until]);
                continue;
            }
            if fields.is_cited {
                self.incidents.keep_line(record);
            }
            if fields.event_name == "foreign" {
                self.log.foreign_records += u64::from(in_window);
                continue;
            }
            if fields.record_type == RecordType::Sample {
                self.read_sample(record, in_window);
                continue;
            }
            if let Some(kind) = witnesses::of_api_server(record) {
                self.witnesses.add(kind, u64::from(in_window));
                self.log.damaged_records += u64::from(in_window && fields.parse_problem.is_some());
                continue;
            }
            let member =
                *member_of[record.origin_index()].get_or_insert_with(|| self.members.of(record.origin));
            if fields.request.line.is_none() && fields.timestamp <= self.until {
                self.members.read(member, record, in_window);
            }
            if !in_window {
                self.log.outside_window += 1;
                continue;
            }
            self.log.records += 1;
            self.log.damaged_records += u64::from(fields.parse_problem.is_some());
            if fields.clock != Clock::Reading {
                self.cover(fields.timestamp);
            }
            self.unexplained.read(record);
            self.requests.read(record);
            self.members.note_request(member, record);
        }
    }

    #[inline]
    fn cover(&mut self, time: Timestamp) {
        self.log.from = Some(self.log.from.map_or(time, |from| from.min(time)));
        self.log.to = self.log.to.max(Some(time));
    }

    fn read_sample(&mut self, record: Record<'_>, in_window: bool) {
        self.log.outside_window += u64::from(!in_window);
        let Some(sample) = record.sample().filter(|_| in_window) else { return };
        self.log.damaged_records += u64::from(record.fields.parse_problem.is_some());
        self.witnesses.add_sample(&sample);
        self.members.read_sample(record, &sample);
        self.cover(record.timestamp());
    }

    fn count_gap(&mut self, gap: Record<'_>) {
        // A gap that was found in reading has the time of reading, so it may be anywhere.
        if gap.fields.clock == Clock::Reading || (self.since..=self.until).contains(&gap.timestamp()) {
            self.log.gaps += 1;
            self.log.lost_records =
                self.log.lost_records.saturating_add(gap.fields.lost_records.unwrap_or(0));
        }
    }

    /// An input without etcd's lines or metrics is an error, never `ok`.
    pub fn finish(mut self) -> Result<Report, String> {
        let Coverage { records, foreign_records, outside_window, .. } = self.log;
        self.witnesses.add(WitnessKind::EtcdLog, records);
        let samples = self.witnesses.count(WitnessKind::Metrics);
        let others = [WitnessKind::Pressure, WitnessKind::ApiServerLog, WitnessKind::AuditLog];
        let others = foreign_records + others.map(|kind| self.witnesses.count(kind)).iter().sum::<u64>();
        match (records + samples, outside_window, others) {
            (1.., _, _) => {}
            (0, 1.., _) => {
                return Err(format!(
                    "none of the {} is between --since and --until{}",
                    counted(outside_window, "etcd line"),
                    self.window.span().map(|span| format!(": {span}")).unwrap_or_default()
                ));
            }
            (0, 0, 0) => return Err("the input has no etcd lines: it is empty".to_owned()),
            (0, 0, _) => {
                return Err(format!(
                    "the input has no etcd lines, only {} of something else",
                    counted(others, "line")
                ));
            }
        }
        self.window.note().inspect(|note| tracing::info!("{note}"));
        let (incidents, incident_groups, cited_lines) = self.incidents.finish();
        let (members, leaders, leader_changes, risky_settings) = self.members.finish(self.since);
        let unexplained_warnings = self.unexplained.finish(&members);
        let verdict = verdict(incidents.first(), (&self.log, samples), &members, &unexplained_warnings);
        let missing_witness = incidents.first().and_then(|first| self.witnesses.missing(first, &members));
        let (log, requests) = (self.log, self.requests.finish());
        Ok(Report {
            verdict,
            log,
            witnesses: self.witnesses.finish(),
            missing_witness,
            unexplained_warnings,
            blind_spots: blind_spots(&members),
            members,
            requests,
            leaders,
            leader_changes,
            risky_settings,
            incidents,
            incident_groups,
            cited_lines,
        })
    }
}
