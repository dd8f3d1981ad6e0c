//! The records that `sample` and `throttle` never drop.

use crate::conditions::{Condition, FieldPath};
use crate::options::Mention;
use crate::record::{Level, Record, RecordType};

/// The records that always pass.
pub struct Exemptions {
    /// The option `spare_important`, as given.
    pub important: Option<bool>,
    pub exclude: Option<Condition>,
}

impl Exemptions {
    #[inline]
    pub fn includes(&self, record: Record<'_>) -> bool {
        let is_important =
            record.fields.record_type != RecordType::Log || record.fields.level >= Level::Error;
        is_important && self.important != Some(false)
            || self.exclude.as_ref().is_some_and(|exclude| exclude.matches(record))
    }
}

pub fn mentions(key_field: Option<&FieldPath>, exclude: Option<&Condition>) -> Vec<Mention> {
    let excluding = exclude.into_iter().flat_map(|exclude| exclude.mentions(&["exclude"]));
    key_field.map(|field| field.name().at(&["key_field"])).into_iter().chain(excluding).collect()
}
