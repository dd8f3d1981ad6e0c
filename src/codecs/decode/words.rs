//! The values of the table's `word` fields that this version can write.

use std::sync::LazyLock;

use foldhash::HashSet;

use crate::etcd::{self, catalogue};
use crate::incidents::{Kind, Severity};
use crate::record::RecordType;

static WORDS: LazyLock<HashSet<&'static str>> = LazyLock::new(|| {
    (catalogue::EVENTS.iter().map(|event| event.about.name))
        // A heartbeat's event has the name of its type.
        .chain(RecordType::NAMES.iter().copied())
        .chain(etcd::request_ops())
        .chain(etcd::K8S_VERBS)
        .chain(catalogue::error_types())
        .chain(Kind::ALL.iter().map(|kind| kind.name()))
        .chain(Severity::ALL.iter().map(|severity| severity.name()))
        .collect()
});

#[inline]
pub fn find(word: &str) -> Option<&'static str> {
    WORDS.get(word).copied()
}
