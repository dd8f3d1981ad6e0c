//! Labels and structured metadata: their options, and which stream a record belongs to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use crate::codecs::json::write_string;
use crate::record::Record;
use crate::sinks::template::{Cap, Defaults, Pairs};

/// Half of Loki's limit on a label. With the most pairs, metadata stays under its limit too.
pub const LONGEST_VALUE: usize = 1024;
/// Loki limits the streams that are active, so those of long ago need not count.
const STREAM_MEMORY: Duration = Duration::from_secs(3600);

pub const LABELS: Defaults = Defaults {
    key: "labels",
    pairs: &[
        ("job", "etcd"),
        ("instance", "{{ instance }}"),
        ("record_type", "{{ record_type }}"),
        ("cluster_name", "{{ cluster_name }}"),
    ],
    fewest: 1,
    most: 15,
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
    most: 48,
};

/// Gives each record its label set, written as a push needs it.
pub struct Streams {
    labels: Pairs,
    steady: bool,
    json: bool,
    cap: Cap,
}

impl Streams {
    pub fn new(labels: Pairs, most: usize, json: bool) -> Self {
        let steady = labels.iter().all(|(_, template)| template.is_steady());
        let warning = format!(
            "the labels make more than {most} Loki streams, so further ones are merged under overflow=\"true\"; \
             move fields with many values to `structured_metadata`, or raise `max_streams`"
        );
        Self { labels, steady, json, cap: Cap::new(most, STREAM_MEMORY, warning) }
    }

    pub fn of_batch<'a>(&'a self, sets: &'a mut Vec<Arc<str>>) -> BatchStreams<'a> {
        BatchStreams {
            streams: self,
            sets,
            by_origin: HashMap::default(),
            by_values: HashMap::default(),
            values: Vec::new(),
        }
    }

    fn admit(&self, record: Record<'_>) -> Arc<str> {
        let set = self.label_set(record, false);
        if self.cap.admits(&set) { set } else { self.label_set(record, true) }
    }

    fn label_set(&self, record: Record<'_>, overflow: bool) -> Arc<str> {
        let mut values = BTreeMap::new();
        for (name, template) in self.labels.iter().filter(|(_, template)| !overflow || template.is_constant())
        {
            let mut value = Vec::new();
            if template.write(record, LONGEST_VALUE, &mut value) > 0 {
                // Loki's parser takes the replacement character for a broken byte and refuses the push.
                values.insert(&**name, String::from_utf8_lossy(&value).replace('\u{fffd}', "?"));
            }
        }
        if overflow {
            values.insert("overflow", "true".into());
        } else if values.is_empty() {
            values.insert("job", "etcd".into());
        }
        let mut set = vec![b'{'];
        for (name, value) in values {
            set.extend(if self.json { format!("\"{name}\":") } else { format!("{name}=") }.bytes());
            // Loki's label syntax reads every escape that this writes.
            write_string(&value, &mut set);
            set.push(b',');
        }
        set.pop();
        set.push(b'}');
        String::from_utf8_lossy(&set).into()
    }
}

/// The streams of one batch. Its maps have at most an entry for each record.
pub struct BatchStreams<'a> {
    streams: &'a Streams,
    sets: &'a mut Vec<Arc<str>>,
    by_origin: HashMap<(usize, u8), usize>,
    by_values: HashMap<Vec<u8>, usize>,
    values: Vec<u8>,
}

impl BatchStreams<'_> {
    /// The position of the record's label set.
    #[inline]
    pub fn index(&mut self, record: Record<'_>) -> usize {
        let mut add = || {
            self.sets.push(self.streams.admit(record));
            self.sets.len() - 1
        };
        if self.streams.steady && !record.is_edited() {
            return *self
                .by_origin
                .entry((record.origin_index(), record.fields.record_type as u8))
                .or_insert_with(add);
        }
        self.values.clear();
        for (_, template) in &self.streams.labels {
            template.write(record, LONGEST_VALUE, &mut self.values);
            // No UTF-8 text holds this byte.
            self.values.push(0xff);
        }
        self.by_values.get(&self.values).copied().unwrap_or_else(|| {
            let index = add();
            self.by_values.insert(self.values.clone(), index);
            index
        })
    }
}
