//! The HTML report's chart. Each member has a lane with its leadership, incidents, slow requests, starts, fsync time
//! and database size.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::Report;
use super::history::Bucket;
use super::incidents::MAX_WITH_LINES;
use super::model::Member;
use super::outline::{self, millis};
use crate::incidents::{Incident, Scope};
use crate::record::Timestamp;
use crate::record::text::printable;
use crate::wording::{bytes, counted, shortened};

const WIDTH: f64 = 1000.0;
const LABELS: f64 = 150.0;
const LANE: f64 = 62.0;
/// The height of a curve at its largest, which leaves room for the bar of leadership.
const CURVE: f64 = LANE - 16.0;
const AXIS: f64 = 22.0;
/// The width of a bar of slow requests.
const BAR: f64 = 3.0;
/// Limit: Members in a chart of an HTML report. The rest are not drawn.
const MAX_LANES: usize = 24;
const MAX_BANDS: usize = 300;

pub struct Chart<'a> {
    pub report: &'a Report,
    pub from: Timestamp,
    pub to: Timestamp,
    /// Show only the members of this incident's cluster.
    pub about: Option<&'a Incident>,
}

impl Chart<'_> {
    pub fn draw(&self) -> Markup {
        let members = self
            .report
            .members
            .iter()
            .filter(|member| self.about.is_none_or(|incident| is_in_cluster(member, incident)));
        let members: Vec<&Member> = members.take(MAX_LANES).collect();
        let sizes =
            members.iter().flat_map(|member| &member.history.buckets).map(|(_, bucket)| bucket.db_bytes);
        let largest_database = sizes.fold(1, u64::max);
        let height = AXIS + LANE * members.len() as f64;
        html! {
            svg viewBox={ "0 0 " (WIDTH) " " (height) } role="img" aria-label="Leadership, incidents and slow requests of each member over time" {
                @for (time, label) in self.ticks() {
                    line.grid x1=(self.x(time)) x2=(self.x(time)) y1=(AXIS - 4.0) y2=(height) {}
                    text.tick x=(self.x(time)) y="12" { (label) }
                }
                @for (index, member) in members.iter().enumerate() {
                    g transform={ "translate(0 " (AXIS + LANE * index as f64) ")" } { (self.lane(member, largest_database)) }
                }
            }
        }
    }

    fn lane(&self, member: &Member, largest_database: u64) -> Markup {
        let incidents =
            self.report.incidents.iter().enumerate().filter(|(_, incident)| concerns(incident, member));
        let bands = incidents.filter_map(|(rank, incident)| {
            Some((rank, incident, self.span(incident.started_at, incident.ended_at)?))
        });
        let bands: Vec<_> = bands.take(MAX_BANDS).collect();
        let terms = self.report.leaders.iter().filter(|leader| Some(leader.leader_id) == member.member_id);
        let columns = self.columns(member);
        html! {
            line.grid x1="0" x2=(WIDTH) y1=(LANE) y2=(LANE) {}
            text.name x="0" y="16" { (printable(&shortened(&member.label(), 21))) }
            @for (row, note) in notes(member, &columns).enumerate() { text.note x="0" y=(30 + 13 * row) { (note) } }
            // The most severe is drawn last, on top.
            @for (rank, incident, (x, width)) in bands.into_iter().rev() {
                a href=[(rank < MAX_WITH_LINES).then(|| format!("#i{}", incident.id))] {
                    rect class={ "band " (incident.severity.name()) } x=(x) width=(width) y="1" height=(LANE - 2.0) { title { (printable(&incident.summary)) } }
                }
            }
            @for leader in terms {
                @if let Some((x, width)) = self.span(leader.from, leader.to.or(self.report.log.to).unwrap_or(self.to)) {
                    rect.leads x=(x) width=(width) y="3" height="6" rx="3" { title { "leads in term " (leader.raft_term) } }
                }
            }
            @for (&column, bucket) in columns.iter().filter(|(_, bucket)| bucket.worst_ms > 0.0) {
                // From 100 ms to 10 s, on a logarithmic scale.
                @let height = (4.0 + 17.0 * (bucket.worst_ms / 100.0).log10().clamp(0.0, 2.0)).round();
                rect class=(if bucket.failed > 0 { "failed" } else { "slow" }) x=(column as f64 * BAR) width=(BAR - 0.5) y=(LANE - height) height=(height) {
                    title { (counted(bucket.requests.into(), "slow request")) ", worst " (millis(bucket.worst_ms)) ", " (bucket.failed) " unserved" }
                }
            }
            (curve("size", &columns, |bucket| bucket.db_bytes as f64 / largest_database as f64))
            // From 0.1 ms to 1 s, on a logarithmic scale.
            (curve("fsync", &columns, |bucket| if bucket.fsync_ms > 0.0 { (bucket.fsync_ms.log10().max(-0.99) + 1.0) / 4.0 } else { 0.0 }))
            @for &start in member.starts.iter().filter(|start| (self.from..=self.to).contains(start)) {
                path.start d={ "M" (self.x(start)) " 13l8 5l-8 5z" } { title { "starts at " (outline::date_time(start)) } }
            }
        }
    }

    fn columns(&self, member: &Member) -> BTreeMap<i64, Bucket> {
        let (bits, mut columns) = (member.history.width_bits, BTreeMap::<i64, Bucket>::new());
        let shown = self.from.micros() >> bits..=self.to.micros() >> bits;
        for (start, bucket) in member.history.buckets.iter().filter(|(start, _)| shown.contains(start)) {
            let column = (self.x(Timestamp::from_micros(start << bits)).min(WIDTH - BAR) / BAR) as i64;
            columns.entry(column).or_default().add(*bucket);
        }
        columns
    }

    fn x(&self, time: Timestamp) -> f64 {
        let share = time.since(self.from).as_secs_f64() / self.to.since(self.from).as_secs_f64().max(1e-6);
        ((LABELS + (WIDTH - LABELS) * share.min(1.0)) * 10.0).round() / 10.0
    }

    /// The left edge and the width, never too narrow to see or click.
    fn span(&self, from: Timestamp, to: Timestamp) -> Option<(f64, f64)> {
        let width = (self.x(to) - self.x(from)).round().max(4.0);
        (from <= self.to && to >= self.from).then(|| (self.x(from).min(WIDTH - width), width))
    }

    fn ticks(&self) -> Vec<(Timestamp, String)> {
        const STEPS: [i64; 17] =
            [1, 2, 5, 10, 15, 30, 60, 120, 300, 900, 1800, 3600, 10_800, 21_600, 86_400, 259_200, 604_800];
        let seconds = self.to.since(self.from).as_secs() as i64;
        let step = STEPS.into_iter().find(|step| seconds / step < 8).unwrap_or(seconds / 6 / 86_400 * 86_400);
        let label = if step < 60 {
            11..19
        } else if seconds < 86_400 {
            11..16
        } else if step < 86_400 {
            5..16
        } else {
            0..10
        };
        let times = (self.from.micros() / 1_000_000 / step + 1..)
            .take(10)
            .map(|count| Timestamp::from_micros(count * step * 1_000_000));
        times
            .filter(|&time| self.x(time) < WIDTH - 30.0)
            .map(|time| (time, outline::date_time(time)[label.clone()].to_owned()))
            .collect()
    }
}

/// `share` is of the full height, and 0 where nothing was measured.
fn curve(class: &str, columns: &BTreeMap<i64, Bucket>, share: impl Fn(&Bucket) -> f64) -> Markup {
    let shares = columns.iter().map(|(&column, bucket)| (column as f64 * BAR, share(bucket).min(1.0)));
    let points = shares.filter(|(_, share)| *share > 0.0);
    let points = Vec::from_iter(points.map(|(x, share)| format!("{x},{:.1}", LANE - 2.0 - CURVE * share)));
    html! { @if points.len() > 1 { polyline class=(class) points=(points.join(" ")) {} } }
}

/// The caption under a member's name. The peaks give the curves their scale.
fn notes(member: &Member, columns: &BTreeMap<i64, Bucket>) -> impl Iterator<Item = String> {
    let mut peak = Bucket::default();
    columns.values().for_each(|bucket| peak.add(*bucket));
    let notes = [
        (!member.log_seen).then(|| "log not read".to_owned()),
        (peak.fsync_ms > 0.0).then(|| format!("fsync up to {}", millis(peak.fsync_ms))),
        (peak.db_bytes > 0).then(|| format!("database up to {}", bytes(peak.db_bytes))),
    ];
    notes.into_iter().flatten()
}

fn is_in_cluster(member: &Member, incident: &Incident) -> bool {
    let ids = member.cluster_id.zip(incident.cluster_id).filter(|_| incident.cluster_name.is_none());
    member.cluster_name == incident.cluster_name && ids.is_none_or(|(own, other)| own == other)
}

/// An incident of one member lies in its suspect's lane, and any other in all lanes that have a log.
fn concerns(incident: &Incident, member: &Member) -> bool {
    match incident.scope {
        Scope::Member if !incident.suspects.is_empty() => {
            member.member_id.is_some_and(|id| incident.suspects.contains(&id))
        }
        scope => {
            is_in_cluster(member, incident) && (member.log_seen || member.sampled || scope == Scope::Cluster)
        }
    }
}
