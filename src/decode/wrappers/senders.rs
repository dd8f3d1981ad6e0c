//! The members that wrappers distinguish within one stream.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::decode::envelope::Envelope;
use crate::decode::short_name;
use crate::record::{Place, naming, text};

/// Limit: Members distinguished by prefixes or envelopes in one stream. Further members share the stream's own
/// identity.
const MAX_SENDERS: usize = 4096;
/// The size of the cache of senders' names, to which each rotation of a file adds an entry. When full, it is cleared.
const MAX_SPELLINGS: usize = 4 * MAX_SENDERS;

/// One of the members that wrappers distinguish within a stream.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sender {
    pub cluster_name: Option<String>,
    pub place: Place,
    /// Any other name that the wrappers give.
    pub label: Option<String>,
}

impl Sender {
    pub fn named_by(envelope: &Envelope<'_>) -> Self {
        let [cluster_name, node_name, pod_namespace, pod_name, container_name, file, label] =
            envelope.names().map(plain_name);
        let told = Place { node_name, pod_name, pod_namespace, container_name };
        let Some(named) = file.as_deref().map(naming::name) else {
            return Self { cluster_name, place: told, label };
        };
        let place = told.or(&named.place);
        let label = label.or(place.pod_name.is_none().then_some(named.stream));
        Self { cluster_name, place, label }
    }

    /// Node, namespace, pod, container and label, as far as they are known.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let Place { node_name, pod_namespace, pod_name, container_name } = &self.place;
        [node_name, pod_namespace, pod_name, container_name, &self.label]
            .into_iter()
            .flatten()
            .map(String::as_str)
    }
}

pub fn plain_name(escaped: &str) -> Option<String> {
    (!escaped.is_empty()).then(|| short_name(&text::unescape(escaped)).to_owned())
}

/// A stream's senders. Index 0 is not stored, and stands for lines whose wrappers name no member.
#[derive(Debug, Default)]
pub struct Senders {
    named: Vec<Sender>,
    by_sender: HashMap<Sender, u16>,
    by_spelling: HashMap<String, u16>,
    /// Working space.
    spelling: String,
}

impl Senders {
    pub fn get(&self, index: u16) -> Option<&Sender> {
        self.named.get(usize::from(index).checked_sub(1)?)
    }

    /// How many names it keeps.
    pub fn len(&self) -> usize {
        self.named.len().max(self.by_spelling.len())
    }

    #[inline]
    pub fn index_of(&mut self, envelope: &Envelope<'_>) -> u16 {
        if envelope.names().iter().all(|name| name.is_empty()) { 0 } else { self.find_or_add(envelope) }
    }

    fn find_or_add(&mut self, envelope: &Envelope<'_>) -> u16 {
        self.spelling.clear();
        self.spelling.extend(envelope.names().into_iter().flat_map(|name| [short_name(name), "\n"]));
        if let Some(&index) = self.by_spelling.get(&self.spelling) {
            return index;
        }
        let sender = Sender::named_by(envelope);
        let index = match self.by_sender.get(&sender) {
            Some(&index) => index,
            None if self.named.len() == MAX_SENDERS => return 0,
            None => {
                self.named.push(sender.clone());
                *self.by_sender.entry(sender).or_insert(self.named.len() as u16)
            }
        };
        if self.by_spelling.len() == MAX_SPELLINGS {
            self.by_spelling.clear();
        }
        self.by_spelling.insert(self.spelling.clone(), index);
        index
    }
}
