//! One scrape of a member as text, which the `etcd_metrics` source writes and a file can hold.
//!
//! ```text
//! # scraped_at 2026-01-05T10:00:00Z
//! etcd_server_has_leader 1              Prometheus text, or `# failed [refused|timeout|unusable] [CAUSE]`
//! # health ok
//! # file cpu.stat                       a file of etcd's cgroup, or of /proc/pressure
//! nr_periods 145
//! # EOF                                 may be left out
//! ```

use std::fmt::Write;

use serde::de::{Deserialize, IntoDeserializer, value};

use super::time::Calendar;
use crate::record::{
    Clock, Draft, Health, Level, MemberId, Metrics, ParseProblem, PeerMetrics, Pressure, RecordType, Sample,
    ScrapeFailure, text,
};
use crate::wording::shortened;

pub const START: &str = "# scraped_at ";
pub const FAILED: &str = "# failed";
pub const HEALTH: &str = "# health ";
pub const FILE: &str = "# file ";
pub const END: &str = "# EOF";
/// A reply without this is not etcd's.
pub const REQUIRED_METRIC: &str = "etcd_server_has_leader";

/// etcd advises at most seven members. The rest is room for those that were replaced.
const MAX_PEERS: usize = 16;
const MAX_CAUSE_CHARACTERS: usize = 300;
const MAX_VERSION_BYTES: usize = 64;

pub fn is_loopback(endpoint: &str) -> bool {
    match url::Url::parse(endpoint).as_ref().map(url::Url::host) {
        Ok(Some(url::Host::Ipv4(address))) => address.is_loopback(),
        Ok(Some(url::Host::Ipv6(address))) => address.is_loopback(),
        host => host == Ok(Some(url::Host::Domain("localhost"))),
    }
}

/// Where a metric goes.
enum Slot {
    Number(fn(&mut Metrics) -> &mut u64),
    /// The metric is in seconds.
    Micros(fn(&mut Metrics) -> &mut u64),
    Flag(fn(&mut Metrics) -> &mut bool),
    /// With the label that names the peer.
    OfPeer(&'static str, fn(&mut PeerMetrics, f64)),
    Id,
    Version,
}

fn slot_of(name: &str, labels: &str) -> Option<Slot> {
    use Slot::{Flag, Micros, Number, OfPeer};
    Some(match name {
        "etcd_server_id" => Slot::Id,
        "etcd_server_version" => Slot::Version,
        "process_start_time_seconds" => Number(|it| &mut it.process_start_seconds),
        REQUIRED_METRIC => Flag(|it| &mut it.has_leader),
        "etcd_server_is_leader" => Flag(|it| &mut it.is_leader),
        "etcd_server_is_learner" => Flag(|it| &mut it.is_learner),
        "etcd_disk_defrag_inflight" => Flag(|it| &mut it.is_defragmenting),
        "etcd_mvcc_db_total_size_in_bytes" => Number(|it| &mut it.db_bytes),
        "etcd_mvcc_db_total_size_in_use_in_bytes" => Number(|it| &mut it.db_in_use_bytes),
        "etcd_server_quota_backend_bytes" => Number(|it| &mut it.quota_bytes),
        "etcd_debugging_mvcc_current_revision" => Number(|it| &mut it.revision),
        "etcd_debugging_mvcc_compact_revision" => Number(|it| &mut it.compact_revision),
        "etcd_debugging_server_alarms" if labels.contains("NOSPACE") => {
            Number(|it| &mut it.alarm_activations)
        }
        "etcd_disk_wal_fsync_duration_seconds_count" => Number(|it| &mut it.fsyncs),
        "etcd_disk_wal_fsync_duration_seconds_sum" => Micros(|it| &mut it.fsync_micros),
        "etcd_disk_backend_commit_duration_seconds_count" => Number(|it| &mut it.commits),
        "etcd_disk_backend_commit_duration_seconds_sum" => Micros(|it| &mut it.commit_micros),
        "etcd_mvcc_put_total" => Number(|it| &mut it.puts),
        "etcd_debugging_mvcc_total_put_size_in_bytes" => Number(|it| &mut it.put_bytes),
        "etcd_network_client_grpc_sent_bytes_total" => Number(|it| &mut it.sent_bytes),
        "grpc_server_started_total" if labels.contains("\"Snapshot\"") => Number(|it| &mut it.backups),
        "etcd_network_active_peers" => OfPeer("Remote", |peer, value| peer.is_active = value > 0.0),
        "etcd_network_peer_round_trip_time_seconds_count" => {
            OfPeer("To", |peer, value| peer.round_trips = value as u64)
        }
        "etcd_network_peer_round_trip_time_seconds_sum" => {
            OfPeer("To", |peer, value| peer.round_trip_micros = (value * 1e6) as u64)
        }
        _ => return None,
    })
}

/// What one line of a scrape is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Needed,
    /// A comment, or a metric that a sample does not hold.
    Unneeded,
    Unreadable,
    End,
}

pub fn part_of(line: &str) -> Part {
    if line.starts_with('#') || line.is_empty() {
        return match line {
            END => Part::End,
            _ if [FAILED, HEALTH, FILE].iter().any(|start| line.starts_with(start)) => Part::Needed,
            _ => Part::Unneeded,
        };
    }
    match split_metric(line) {
        Some(("nr_periods" | "nr_throttled", ..)) => Part::Needed,
        Some((name, labels, _)) if slot_of(name, labels).is_some() => Part::Needed,
        Some(_) => Part::Unneeded,
        None if line.starts_with("some avg10=") => Part::Needed,
        // The other lines of a cgroup's files.
        None if line.starts_with("full avg10=") || line.parse::<i64>().is_ok() => Part::Unneeded,
        None => Part::Unreadable,
    }
}

/// The name, the labels and the value.
fn split_metric(line: &str) -> Option<(&str, &str, f64)> {
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b':' | b'.');
    let (name, rest) = line.split_at(line.bytes().take_while(is_in_name).count());
    let (labels, rest) = rest.strip_prefix('{').map_or(Some(("", rest)), |rest| rest.rsplit_once('}'))?;
    let (value, time) = rest.strip_prefix(' ').map(|rest| rest.split_once(' ').unwrap_or((rest, "0")))?;
    Some((name, labels, value.parse().ok().filter(|_| time.parse::<i64>().is_ok())?))
}

fn label<'a>(labels: &'a str, name: &str) -> Option<&'a str> {
    labels.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix("=\"")?.strip_suffix('"'))
}

fn parse_variant<'a, T: Deserialize<'a>>(text: &'a str) -> Option<T> {
    T::deserialize(IntoDeserializer::<value::Error>::into_deserializer(text)).ok()
}

#[derive(Default)]
struct Scrape<'a> {
    sample: Sample,
    member_id: Option<MemberId>,
    version: Option<&'a str>,
    /// Why it failed.
    cause: &'a str,
}

impl<'a> Scrape<'a> {
    fn of(lines: impl Iterator<Item = &'a str>) -> Self {
        let (mut scrape, mut metrics) = (Self::default(), Metrics::default());
        let (mut file, mut is_etcds) = (None, false);
        for line in lines {
            if let Some(rest) = line.strip_prefix(FAILED) {
                let (kind, cause) = rest.trim_start().split_once(' ').unwrap_or((rest.trim_start(), ""));
                (scrape.sample.failure, scrape.cause) = (parse_variant(kind), cause);
            } else if let Some(health) = line.strip_prefix(HEALTH) {
                scrape.sample.health = parse_variant(health);
            } else if let Some(path) = line.strip_prefix(FILE) {
                file = Some(path);
            } else if let Some(path) = file {
                scrape.add_pressure(path, line);
            } else if let Some((name, labels, value)) = split_metric(line) {
                is_etcds |= name == REQUIRED_METRIC;
                scrape.add_metric(name, labels, value, &mut metrics);
            }
        }
        scrape.sample.metrics = is_etcds.then_some(metrics);
        scrape
    }

    fn add_metric(&mut self, name: &str, labels: &'a str, value: f64, metrics: &mut Metrics) {
        match slot_of(name, labels) {
            // One that has labels is the sum of its series.
            Some(Slot::Number(place)) => *place(metrics) = place(metrics).saturating_add(value as u64),
            Some(Slot::Micros(place)) => *place(metrics) = (value * 1e6) as u64,
            Some(Slot::Flag(place)) => *place(metrics) = value > 0.0,
            Some(Slot::Id) => self.member_id = label(labels, "server_id").and_then(MemberId::from_hex),
            Some(Slot::Version) => {
                self.version = label(labels, "server_version").filter(|it| it.len() <= MAX_VERSION_BYTES)
            }
            Some(Slot::OfPeer(name, set)) => {
                let Some(id) = label(labels, name).and_then(MemberId::from_hex) else { return };
                if metrics.peers.len() < MAX_PEERS && metrics.peers.iter().all(|peer| peer.id != id) {
                    metrics.peers.push(PeerMetrics {
                        id,
                        is_active: false,
                        round_trips: 0,
                        round_trip_micros: 0,
                    });
                }
                metrics.peers.iter_mut().filter(|peer| peer.id == id).for_each(|peer| set(peer, value));
            }
            None => {}
        }
    }

    fn add_pressure(&mut self, path: &str, line: &str) {
        let name = path.rsplit('/').next().unwrap_or(path);
        let place: fn(&mut Pressure) -> &mut u64 =
            match (name.trim_end_matches(".pressure"), line.split(' ').next()) {
                ("cpu", Some("some")) => |it| &mut it.cpu_micros,
                ("io", Some("some")) => |it| &mut it.io_micros,
                ("memory", Some("some")) => |it| &mut it.memory_micros,
                ("cpu.stat", Some("nr_periods")) => |it| &mut it.periods,
                ("cpu.stat", Some("nr_throttled")) => |it| &mut it.throttled_periods,
                _ => return,
            };
        let Some(total) = line.rsplit([' ', '=']).next().and_then(|total| total.parse().ok()) else { return };
        // A cgroup's files are `cpu.pressure`, and the host's only `cpu`.
        let owner = if name.contains('.') { &mut self.sample.cgroup } else { &mut self.sample.host };
        *place(owner.get_or_insert_default()) = total;
    }

    fn message(&self) -> String {
        let mut message = match (self.sample.failure, self.sample.health) {
            (Some(ScrapeFailure::Unusable), _) => "the answer is not etcd's metrics",
            (Some(_), _) => "no answer",
            (None, Some(Health::SpaceAlarm)) => "the space alarm stands",
            (None, Some(Health::CorruptionAlarm)) => "the corruption alarm stands",
            (None, Some(Health::Failing)) => "the health check fails",
            (None, _) if self.sample.metrics.is_some() => "metrics",
            (None, _) => "pressure",
        }
        .to_owned();
        if !self.cause.is_empty() {
            let _ = write!(message, ": {}", shortened(self.cause, MAX_CAUSE_CHARACTERS));
        }
        message
    }
}

/// Makes a `sample` record of a scrape.
pub fn fill(scrape: &str, calendar: &Calendar, draft: &mut Draft<'_>) {
    let mut lines = scrape.lines();
    let time = lines.next().and_then(|first| calendar.read_json(first.strip_prefix(START)?.trim()));
    let scrape = Scrape::of(lines);
    let object = serde_json::to_string(&scrape.sample).expect("a sample is plain data");
    draft.fields.sample = Some(draft.keep(&object[1..object.len() - 1]));
    draft.fields.message = draft.keep_plain(&scrape.message());
    // Under the name that etcd's lines have for it, so that the stream learns it in the same way.
    draft.fields.etcd =
        scrape.version.map(|it| draft.keep(&format!("\"etcd-version\":\"{}\"", text::escape(it))));
    let (fields, sample) = (&mut *draft.fields, &scrape.sample);
    (fields.record_type, fields.event_name) = (RecordType::Sample, "sample");
    (fields.writer_id, fields.tells_identity) = (scrape.member_id, scrape.version.is_some());
    if sample.shows_trouble() {
        fields.level = Level::Warn;
    }
    match time {
        Some(time) => (fields.timestamp, fields.clock) = (time, Clock::Own),
        None => fields.parse_problem = Some(ParseProblem::InvalidTime),
    }
    if *sample == Sample::default() {
        fields.parse_problem.get_or_insert(ParseProblem::Truncated);
    }
}
