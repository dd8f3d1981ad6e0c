//! The test for tags, whether etcdship's own or a user's.

use crate::record::{Record, Tag, Tags, Value};

#[derive(Clone, Debug)]
pub struct AnyTag {
    own: Tags,
    names: Vec<String>,
}

impl AnyTag {
    pub fn of(names: Vec<String>) -> Self {
        Self { own: names.iter().filter_map(|name| Tag::named(name)).collect(), names }
    }

    /// `None` if a transform has taken the record's tags away.
    #[inline]
    pub fn is_on(&self, record: Record<'_>) -> Option<bool> {
        if !record.is_edited() {
            return Some(self.own.overlaps(record.fields.tags));
        }
        let Value::List(tags) = record.get("tags")? else { return None };
        Some(tags.iter().any(|tag| self.names.iter().any(|name| name == tag)))
    }
}
