//! Reads an incident event from its record, and renders the alert's labels and annotations.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::incidents::{Kind, Severity, Status};
use crate::record::{Record, Timestamp, text};
use crate::sinks::template::{Pairs, Template};
use crate::wording;

/// The label that keeps two etcdships from resolving each other's alert.
pub const SHIPPER: &str = "shipper";
/// Limit: Bytes in the value of an alert's label. The rest is cut.
const MAX_LABEL_BYTES: usize = 256;
/// Limit: Length of an alert's annotation, in characters, or in bytes for one from `annotations`. The rest is cut.
const MAX_ANNOTATION_LENGTH: usize = 2048;
/// Limit: Characters in an alert's `next_steps` annotation. The rest is cut.
const MAX_STEPS_CHARACTERS: usize = 4096;
/// How much of the log before an incident its report needs.
const LEAD_UP: Duration = Duration::from_secs(600);

pub type LabelSet = BTreeMap<String, String>;

/// What the latest event has said of an incident.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub id: String,
    pub time: Timestamp,
    pub is_closed: bool,
    pub is_settling: bool,
    pub severity: Severity,
    /// Whether the incident cannot end by itself, and so fires without waiting for `for`.
    pub is_urgent: bool,
    pub started_at: Timestamp,
    pub ended_at: Timestamp,
    pub labels: LabelSet,
    pub annotations: LabelSet,
    pub generator_url: Option<String>,
}

/// The parts of the `incident` object that an alert needs. It is lenient, as a transform may have changed the rest.
#[derive(Deserialize)]
struct Incident {
    id: String,
    status: Status,
    #[serde(default)]
    settling: bool,
    kind: Kind,
    severity: Severity,
    started_at: Timestamp,
    ended_at: Timestamp,
    #[serde(default)]
    next_steps: Vec<String>,
    #[serde(flatten)]
    rest: BTreeMap<String, serde_json::Value>,
}

pub struct AlertTemplates {
    pub severity: Severity,
    pub labels: Pairs,
    pub annotations: Pairs,
    pub generator_url: Option<Template>,
    /// See [`shipper_name`]. It is known once the sink runs.
    pub shipper: String,
    /// False if the user sets or removes that label.
    pub adds_shipper: bool,
}

/// Tells this etcdship from any other, and is the same after a restart. Two on one host differ in their state folders.
pub fn shipper_name(state_dir: Option<&Path>) -> String {
    let host = plain(&rustix::system::uname().nodename().to_string_lossy());
    let Some(dir) = state_dir else { return host };
    let dir = dir.canonicalize().unwrap_or_else(|_| dir.to_owned());
    format!("{host}/{:08x}", xxh3_64(dir.as_os_str().as_encoded_bytes()) as u32)
}

impl AlertTemplates {
    /// For alerts about etcdship itself, which have no record to fill a template from.
    pub fn health_labels(&self) -> LabelSet {
        let own = [("instance", self.shipper.as_str()), ("severity", Severity::Critical.name())];
        let constant = self.labels.iter().filter(|(_, template)| template.is_constant());
        let constant = constant.map(|(name, template)| (name.clone(), plain(&template.filled_with(""))));
        own.into_iter().map(|(name, value)| (name.into(), value.into())).chain(constant).collect()
    }

    /// `None` if a transform has taken the `incident` object away, or spoilt it.
    pub fn event(&self, record: Record<'_>) -> Option<Event> {
        let incident: Incident = serde_json::from_str(&record.get("incident")?.to_string()).ok()?;
        let text_of =
            |name: &str| incident.rest.get(name).and_then(|value| value.as_str()).unwrap_or_default();
        // Commands that read log files are left out, as the person who is paged does not have the files.
        let mut steps =
            Vec::from_iter(incident.next_steps.iter().filter(|step| !step.starts_with("etcdship ")).cloned());
        let selector = loki_selector(record);
        steps.push(report_from_loki(&selector, incident.started_at));
        let steps = Vec::from_iter(steps.iter().map(|step| plain(step)));
        let own = [
            ("summary", plain(&record.get("message").map(|message| message.to_string()).unwrap_or_default())),
            ("description", plain(text_of("reasoning"))),
            ("next_steps", wording::shortened(&steps.join("\n"), MAX_STEPS_CHARACTERS).into_owned()),
            ("logql", plain(&format!("{selector} | incident_id={:?}", incident.id))),
            ("incident_id", plain(&incident.id)),
            ("kind", incident.kind.name().to_owned()),
            ("severity", incident.severity.name().to_owned()),
            ("scope", plain(text_of("scope"))),
            ("cause", plain(text_of("cause"))),
            ("reason", plain(text_of("reason"))),
            ("offender", incident.rest.get("offender").map(|it| plain(&it.to_string())).unwrap_or_default()),
            ("exhausted_at", plain(text_of("exhausted_at"))),
            ("confidence", plain(text_of("confidence"))),
            ("close_reason", plain(text_of("close_reason"))),
        ];
        let mut annotations: LabelSet = own
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(name, text)| (name.into(), text))
            .collect();
        annotations.extend(filled(&self.annotations, record, MAX_ANNOTATION_LENGTH));
        Some(Event {
            time: record.timestamp(),
            is_closed: incident.status == Status::Closed,
            is_settling: incident.settling,
            severity: incident.severity,
            is_urgent: matches!(incident.kind, Kind::NoSpace | Kind::Corruption),
            started_at: incident.started_at,
            ended_at: incident.ended_at,
            labels: self.labels(record),
            annotations,
            generator_url: self.generator_url.as_ref().map(|template| url(template, record)),
            id: incident.id,
        })
    }

    fn labels(&self, record: Record<'_>) -> LabelSet {
        // Without something that tells clusters apart, one's recovery would resolve another's alert.
        let cluster =
            ["cluster_name", "cluster_id", "instance"].map(|name| (name.to_owned(), Template::field(name)));
        let mut labels: LabelSet = filled(&cluster, record, MAX_LABEL_BYTES).take(1).collect();
        labels.insert("severity".into(), self.severity.name().into());
        labels.extend(self.adds_shipper.then(|| (SHIPPER.into(), self.shipper.clone())));
        labels.extend(filled(&self.labels, record, MAX_LABEL_BYTES));
        labels
    }
}

/// The stream selector for the record's cluster, under the `loki` sink's default labels.
fn loki_selector(record: Record<'_>) -> String {
    let cluster = record
        .origin
        .cluster_name
        .as_ref()
        .map(|name| format!(", cluster_name={}", serde_json::Value::from(&**name)));
    format!("{{job=\"etcd\"{}}}", cluster.unwrap_or_default())
}

fn report_from_loki(selector: &str, started_at: Timestamp) -> String {
    let (query, since) = (wording::shell_word(selector), started_at.minus(LEAD_UP).to_string());
    let since = since.split('.').next().unwrap_or_default();
    format!(
        "etcdship report --from-loki LOKI_URL --query {query} --since {since}Z  # the whole report, from anywhere"
    )
}

/// A field's value stays one part of the URL, whatever it holds.
fn url(template: &Template, record: Record<'_>) -> String {
    let mut url = Vec::new();
    template.write_with(record, &mut url, |value, out| {
        let value = wording::shortened(value, MAX_LABEL_BYTES);
        percent_encoding::utf8_percent_encode(&value, percent_encoding::NON_ALPHANUMERIC)
            .for_each(|part| out.extend(part.bytes()));
    });
    String::from_utf8_lossy(&url).into_owned()
}

fn filled(
    pairs: &[(String, Template)],
    record: Record<'_>,
    max_bytes: usize,
) -> impl Iterator<Item = (String, String)> {
    pairs.iter().filter_map(move |(name, template)| {
        let mut value = Vec::new();
        (template.write(record, max_bytes, &mut value) > 0)
            .then(|| (name.clone(), plain(&String::from_utf8_lossy(&value))))
    })
}

fn plain(value: &str) -> String {
    text::printable(&wording::shortened(value, MAX_ANNOTATION_LENGTH)).into_owned()
}
