//! The alerts that follow from the table's pages.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::event::LabelSet;
use super::table::{AlertTable, Page, Rules, TrackedIncident};
use crate::record::Timestamp;

/// Limit: Incident ids in an alert's `other_incident_ids` annotation. Further ids are left out.
const MAX_OTHER_IDS: usize = 32;

/// One alert as Alertmanager's API takes it.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Alert {
    pub labels: LabelSet,
    pub annotations: LabelSet,
    pub starts_at: Timestamp,
    pub ends_at: Timestamp,
    #[serde(rename = "generatorURL", skip_serializing_if = "Option::is_none")]
    pub generator_url: Option<String>,
    /// The incidents for which it fires: none if it is resolved.
    #[serde(skip)]
    pub firing: Vec<String>,
}

/// Which alerts an endpoint needs.
#[derive(Clone, Copy)]
pub struct Wanted {
    /// The alerts that have changed in this revision of the table or a later one.
    pub from_revision: u64,
    /// Whether to include all firing alerts as well.
    pub is_renewal: bool,
}

/// Incidents with the same labels are one alert, which fires until the last of them has closed.
pub fn alerts(table: &AlertTable, wanted: Wanted, now: Timestamp, rules: &Rules) -> Vec<Alert> {
    let pages = || table.entries().values().filter_map(|entry| Some((entry, entry.page.as_ref()?)));
    let is_wanted = |(entry, page): &(&TrackedIncident, &Page)| {
        entry.revision >= wanted.from_revision || wanted.is_renewal && page.resolved_at.is_none()
    };
    let mut groups: BTreeMap<_, _> =
        pages().filter(is_wanted).map(|(_, page)| (&page.labels, Vec::new())).collect();
    for (entry, page) in pages() {
        if let Some(group) = groups.get_mut(&page.labels) {
            group.push((entry, page));
        }
    }
    groups.into_values().filter_map(|group| alert(group, now, rules)).collect()
}

/// `None` while all of its open incidents are held.
fn alert(mut group: Vec<(&TrackedIncident, &Page)>, now: Timestamp, rules: &Rules) -> Option<Alert> {
    // First comes the most severe that is open, or else the last to resolve.
    group.sort_by_key(|(TrackedIncident { latest, .. }, page)| {
        (page.resolved_at.map(Reverse), latest.is_closed, Reverse(latest.severity), page.starts_at)
    });
    let &(first, page) = group.first()?;
    if let Some(resolved_at) = page.resolved_at {
        return Some(Alert {
            labels: page.labels.clone(),
            annotations: annotations(first),
            starts_at: page.starts_at,
            // The last evidence is in the past even for an Alertmanager whose clock is a little behind.
            ends_at: first.latest.ended_at.min(resolved_at).max(page.starts_at),
            generator_url: first.latest.generator_url.clone(),
            firing: Vec::new(),
        });
    }
    group.retain(|(entry, page)| page.resolved_at.is_none() && !entry.is_held(now));
    let mut annotations = annotations(group.first()?.0);
    let firing: Vec<_> = group.iter().map(|(entry, _)| entry.latest.id.clone()).collect();
    if firing.len() > 1 {
        annotations
            .insert("other_incident_ids".into(), firing[1..firing.len().min(1 + MAX_OTHER_IDS)].join(","));
    }
    Some(Alert {
        labels: page.labels.clone(),
        annotations,
        starts_at: group.iter().map(|(_, page)| page.starts_at).min()?,
        ends_at: now.plus(rules.validity()),
        generator_url: group.first()?.0.latest.generator_url.clone(),
        firing,
    })
}

fn annotations(TrackedIncident { latest, .. }: &TrackedIncident) -> LabelSet {
    let mut annotations = latest.annotations.clone();
    annotations.entry("started_at".into()).or_insert_with(|| latest.started_at.to_string());
    annotations
}
