//! The labels of an envelope that the user wants kept, such as `env` or a pod's labels.

use std::collections::BTreeMap;
use std::sync::Once;

use foldhash::HashMap;

use crate::etcd::json;
use crate::record::text;

/// Limit: Names in `envelope_labels`. The configuration is rejected.
pub const MAX_NAMES: usize = 16;
/// Limit: Bytes in the value of a label kept by `envelope_labels`. The value is cut.
const MAX_VALUE_BYTES: usize = 256;
/// Limit: Combinations of `envelope_labels` values that one decoder holds at a time. Records with further combinations
/// lack these labels, and a warning is logged.
const MAX_SETS: usize = 16_384;
/// The objects in which agents and stores put labels.
const HOLDERS: [&str; 9] = [
    "kubernetes",
    "labels",
    "pod_labels",
    "fields",
    "resource",
    "attributes",
    "metadata",
    "stream",
    "_source",
];
const MAX_DEPTH: usize = 3;

type Labels = BTreeMap<String, String>;

/// The index of an interned set of labels. The default is the empty set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LabelSet(u16);

#[derive(Debug, Default)]
pub struct KeptLabels {
    names: Vec<String>,
    sets: Vec<Labels>,
    known: HashMap<Labels, LabelSet>,
}

impl KeptLabels {
    pub fn new(names: Vec<String>) -> Self {
        Self { names, ..Self::default() }
    }

    pub fn get(&self, set: LabelSet) -> Option<&Labels> {
        self.sets.get(usize::from(set.0).checked_sub(1)?)
    }

    /// Interns the wanted labels among a store's labels for a line. The first of each name wins.
    #[inline]
    pub fn of_pairs(&mut self, pairs: &[(String, String)]) -> LabelSet {
        let wanted = pairs.iter().rev().filter(|(name, _)| self.names.contains(name));
        self.add(wanted.map(|(name, value)| (name.clone(), cut(value))).collect())
    }

    /// Interns the wanted labels of an envelope, added to `outer`.
    #[inline]
    pub fn of_object(&mut self, object: &str, outer: LabelSet) -> LabelSet {
        if self.names.is_empty() {
            return outer;
        }
        let mut labels = self.get(outer).cloned().unwrap_or_default();
        if self.find(object, 0, &mut labels).is_none() {
            self.find(&json::normalize(object).object, 0, &mut labels);
        }
        self.add(labels)
    }

    fn find(&self, object: &str, depth: usize, labels: &mut Labels) -> Option<usize> {
        json::scan(object, 0, |member| match member.value.as_bytes()[0] {
            b'{' if depth < MAX_DEPTH && HOLDERS.contains(&member.name) => {
                self.find(member.value, depth + 1, labels);
            }
            b'{' | b'[' | b'n' => {}
            _ => {
                let name = text::unescape(member.name);
                if self.names.iter().any(|wanted| *wanted == name) {
                    labels.insert(
                        name.into(),
                        cut(&text::unescape(json::string(member.value).unwrap_or(member.value))),
                    );
                }
            }
        })
    }

    fn add(&mut self, labels: Labels) -> LabelSet {
        static WARNING: Once = Once::new();
        match self.known.get(&labels) {
            _ if labels.is_empty() => LabelSet::default(),
            Some(&set) => set,
            None if self.sets.len() == MAX_SETS => {
                WARNING.call_once(|| {
                    tracing::warn!("`envelope_labels` has over {MAX_SETS} sets of values, so some records lack their labels; list fewer names");
                });
                LabelSet::default()
            }
            None => {
                self.sets.push(labels.clone());
                *self.known.entry(labels).or_insert(LabelSet(self.sets.len() as u16))
            }
        }
    }

    pub fn is_crowded(&self) -> bool {
        self.sets.len() >= MAX_SETS / 2
    }

    /// Clears all sets. Call it only while nothing refers to one.
    pub fn forget(&mut self) {
        *self = Self::new(std::mem::take(&mut self.names));
    }
}

fn cut(value: &str) -> String {
    value[..value.floor_char_boundary(MAX_VALUE_BYTES)].to_owned()
}
