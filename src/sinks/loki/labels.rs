//! Labels and structured metadata: their options, and which stream a record belongs to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use crate::codecs::json::write_string;
use crate::record::{Record, Route};
use crate::sinks::template::{Cap, Defaults, Headers, Names, Pairs, Template};

/// Limit: Bytes in the value of a Loki label or of structured metadata. The rest is cut.
///
/// This is half of Loki's limit on a label. With the most pairs, metadata stays under its limit too.
pub const MAX_VALUE_BYTES: usize = 1024;
/// Loki limits the streams that are active, so those of long ago need not count.
const STREAM_CAP_WINDOW: Duration = Duration::from_secs(3600);

/// Limit: Labels of a `loki` sink, including the defaults. More are a configuration error.
const MAX_LABELS: usize = 15;
/// Limit: Pairs of structured metadata of a `loki` sink, including the defaults. More are a configuration error.
const MAX_METADATA_PAIRS: usize = 48;
const CLUSTER_LABEL: &str = "cluster_name";

pub const LABELS: Defaults = Defaults {
    key: "labels",
    pairs: &[
        ("job", "etcd"),
        ("instance", "{{ instance }}"),
        ("record_type", "{{ record_type }}"),
        ("cluster_name", "{{ cluster_name }}"),
    ],
    fewest: 1,
    most: MAX_LABELS,
};

pub const METADATA: Defaults = Defaults {
    key: "structured_metadata",
    pairs: &[
        ("level", "{{ level }}"),
        ("event_name", "{{ event_name }}"),
        ("record_id", "{{ record_id }}"),
        ("incident_id", "{{ incident_id }}"),
        ("tags", "{{ tags }}"),
    ],
    fewest: 0,
    most: MAX_METADATA_PAIRS,
};

/// Gives each record its stream's key: the values of any headers, the tenant, a line end, and the label set in the
/// syntax of a push.
pub struct Streams {
    labels: Pairs,
    pub tenant: Option<Names>,
    pub headers: Headers,
    is_per_origin: bool,
    json: bool,
    cap: Cap,
    /// The streams beyond the cap are one for each cluster, up to as many again.
    overflow_cap: Cap,
}

impl Streams {
    /// The tenant and the label set.
    pub fn split_key<'a>(&self, key: &'a str) -> (Option<&'a str>, &'a str) {
        let (tenant, labels) = self.headers.rest_of(key).rsplit_once('\n').unwrap_or_default();
        (Some(tenant).filter(|tenant| !tenant.is_empty()), labels)
    }

    fn templates(&self) -> impl Iterator<Item = &Template> {
        let names = self.tenant.iter().chain(self.headers.names());
        self.labels.iter().map(|(_, template)| template).chain(names.map(Names::template))
    }

    pub fn new(
        labels: Pairs,
        tenant: Option<Names>,
        headers: Headers,
        max_streams: usize,
        json: bool,
    ) -> Self {
        let warning = format!(
            "the labels make more than {max_streams} Loki streams, so further ones are merged under overflow=\"true\"; \
             move fields with many values to `structured_metadata`, or raise `max_streams`"
        );
        let overflow_warning = format!(
            "more than {max_streams} clusters are over `max_streams`, so further ones share a stream without `{CLUSTER_LABEL}`"
        );
        let [cap, overflow_cap] =
            [warning, overflow_warning].map(|warning| Cap::new(max_streams, STREAM_CAP_WINDOW, warning));
        let streams = Self { labels, tenant, headers, is_per_origin: false, json, cap, overflow_cap };
        let is_per_origin = streams.templates().all(Template::is_per_origin);
        Self { is_per_origin, ..streams }
    }

    pub fn of_batch<'a>(&'a self, keys: &'a mut Vec<Arc<str>>) -> BatchStreams<'a> {
        BatchStreams {
            streams: self,
            keys,
            by_origin: HashMap::default(),
            by_values: HashMap::default(),
            values: Vec::new(),
        }
    }

    pub fn route(&self, record: Record<'_>) -> Route {
        self.admit(record).0
    }

    /// The record's stream, and its key.
    fn admit(&self, record: Record<'_>) -> (Route, Arc<str>) {
        let with_key = |labels, tenant: Option<&String>| {
            let tenant = tenant.cloned().or_else(|| Some(self.tenant.as_ref()?.of(record).to_string()));
            let route = Route { labels, tenant };
            let key = self.headers.add_to_key(record, &self.key(&route));
            (route, key)
        };
        if let Some(route) = record.origin.route.as_ref().filter(|route| !route.labels.is_empty()) {
            return with_key(route.labels.clone(), route.tenant.as_ref());
        }
        let mut labels = self.render(record, |_, _| true);
        if labels.is_empty() {
            labels.insert("job".into(), "etcd".into());
        }
        let own = with_key(labels, None);
        if self.cap.admits(&own.1) {
            return own;
        }
        let mut labels =
            self.render(record, |name, template| template.is_constant() || name == CLUSTER_LABEL);
        labels.insert("overflow".into(), "true".into());
        let of_cluster = with_key(labels.clone(), None);
        if self.overflow_cap.admits(&of_cluster.1) {
            return of_cluster;
        }
        labels.remove(CLUSTER_LABEL);
        with_key(labels, None)
    }

    fn render(&self, record: Record<'_>, is_wanted: fn(&str, &Template) -> bool) -> BTreeMap<String, String> {
        let mut labels = BTreeMap::new();
        for (name, template) in self.labels.iter().filter(|(name, template)| is_wanted(name, template)) {
            let mut value = Vec::new();
            if template.write(record, MAX_VALUE_BYTES, &mut value) > 0 {
                // Loki's parser takes the replacement character for a broken byte and refuses the push.
                labels.insert(name.clone(), String::from_utf8_lossy(&value).replace('\u{fffd}', "?"));
            }
        }
        labels
    }

    fn key(&self, route: &Route) -> Arc<str> {
        let mut key = format!("{}\n{{", route.tenant.as_deref().unwrap_or_default()).into_bytes();
        for (name, value) in &route.labels {
            // A name from a dead letter has not been checked.
            let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            key.extend(if self.json { format!("\"{name}\":") } else { format!("{name}=") }.bytes());
            // Loki's label syntax reads every escape that this writes.
            write_string(value, &mut key);
            key.push(b',');
        }
        key.pop();
        key.push(b'}');
        String::from_utf8_lossy(&key).into()
    }
}

/// The streams of one batch. Its maps have at most an entry for each record.
pub struct BatchStreams<'a> {
    streams: &'a Streams,
    keys: &'a mut Vec<Arc<str>>,
    by_origin: HashMap<(usize, u8), usize>,
    by_values: HashMap<Vec<u8>, usize>,
    values: Vec<u8>,
}

impl BatchStreams<'_> {
    /// The position of the record's key.
    #[inline]
    pub fn index(&mut self, record: Record<'_>) -> usize {
        let mut add = || {
            self.keys.push(self.streams.admit(record).1);
            self.keys.len() - 1
        };
        if self.streams.is_per_origin && record.has_typed_fields_intact() || record.origin.route.is_some() {
            return *self
                .by_origin
                .entry((record.origin_index(), record.fields.record_type as u8))
                .or_insert_with(add);
        }
        self.values.clear();
        for template in self.streams.templates() {
            template.write_with(record, &mut self.values, |text, out| {
                out.extend(text[..text.floor_char_boundary(MAX_VALUE_BYTES)].bytes().chain([0xfe]));
            });
            // No UTF-8 text holds these two bytes.
            self.values.push(0xff);
        }
        self.by_values.get(&self.values).copied().unwrap_or_else(|| {
            let index = add();
            self.by_values.insert(self.values.clone(), index);
            index
        })
    }
}
