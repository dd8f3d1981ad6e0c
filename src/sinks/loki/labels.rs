//! Labels and structured metadata: their options, and which stream a record belongs to.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::codecs::json::write_string;
use crate::options::Fault;
use crate::record::Record;
use crate::sinks::template::Template;

/// Half of Loki's limit on a label. With the most pairs, metadata stays under its limit too.
pub const LONGEST_VALUE: usize = 1024;
const LONGEST_NAME: usize = 128;
/// Loki limits the streams that are active, so those of long ago need not count.
const STREAM_MEMORY: Duration = Duration::from_secs(3600);

/// A string that YAML may have taken for a number or a flag.
#[derive(schemars::JsonSchema)]
#[schemars(inline)]
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => Ok(Self(text)),
            plain @ (serde_json::Value::Number(_) | serde_json::Value::Bool(_)) => {
                Ok(Self(plain.to_string()))
            }
            _ => Err(D::Error::custom("expected text; put \"{{ field }}\" in quotes")),
        }
    }
}

pub type Changes = BTreeMap<String, Option<Text>>;
pub type Pairs = Vec<(String, Template)>;

/// An option that holds pairs.
pub struct Defaults {
    key: &'static str,
    pairs: &'static [(&'static str, &'static str)],
    fewest: usize,
    most: usize,
}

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

impl Defaults {
    /// The sound pairs, in order of name, and what is wrong with the others.
    pub fn with(&self, changes: &Changes) -> (Pairs, Vec<Fault>) {
        let mut all: BTreeMap<_, _> = self.pairs.iter().map(|&(name, value)| (name, Some(value))).collect();
        all.extend(changes.iter().map(|(name, value)| (&**name, value.as_ref().map(|value| &*value.0))));
        let (mut pairs, mut faults) = (Vec::new(), Vec::new());
        for (name, value) in all {
            let Some(value) = value else { continue };
            match check_name(name).and_then(|()| Template::parse(value)) {
                Ok(template) => pairs.push((name.to_owned(), template)),
                Err(why) => faults.push(Fault::new(&[self.key, name], why)),
            }
        }
        let Self { key, fewest, most, .. } = *self;
        if !(fewest..=most).contains(&pairs.len()) {
            let why =
                format!("with the defaults these are {}, but there must be {fewest} to {most}", pairs.len());
            faults.push(Fault::new(&[key], why));
        }
        (pairs, faults)
    }
}

fn check_name(name: &str) -> Result<(), String> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let starts_well = name.starts_with(|c: char| !c.is_ascii_digit()) && !name.starts_with("__");
    if plain && starts_well && name.len() <= LONGEST_NAME {
        return Ok(());
    }
    Err(format!(
        "a name in Loki is up to {LONGEST_NAME} letters, digits and `_`, and starts with neither a digit nor `__`"
    ))
}

/// Gives each record its label set, written as a push needs it.
pub struct Streams {
    labels: Pairs,
    steady: bool,
    json: bool,
    most: usize,
    /// The at most `most` label sets in use, and since when they have been collected.
    active: Mutex<(HashSet<Arc<str>>, Instant)>,
    warning: std::sync::Once,
}

impl Streams {
    pub fn new(labels: Pairs, most: usize, json: bool) -> Self {
        let steady = labels.iter().all(|(_, template)| template.is_steady());
        let active = Mutex::new((HashSet::default(), Instant::now()));
        Self { labels, steady, json, most, active, warning: std::sync::Once::new() }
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
        let (active, since) = &mut *self.active.lock().unwrap_or_else(PoisonError::into_inner);
        if since.elapsed() > STREAM_MEMORY {
            (*active, *since) = (HashSet::default(), Instant::now());
        }
        if active.len() < self.most || active.contains(&set) {
            active.insert(Arc::clone(&set));
            return set;
        }
        self.warning.call_once(|| {
            tracing::warn!(
                "the labels make more than {} Loki streams, so further ones are merged under overflow=\"true\"; \
                 move fields with many values to `structured_metadata`, or raise `max_streams`",
                self.most
            );
        });
        self.label_set(record, true)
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
