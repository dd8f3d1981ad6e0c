//! An entry's structured metadata, in protobuf.

use foldhash::HashMap;

use super::labels::MAX_VALUE_BYTES;
use crate::record::{Record, RecordId, Tags};
use crate::sinks::protobuf::{Field, write_bytes};
use crate::sinks::template::Template;

/// The fields of a [`Category`].
const CATEGORY_FIELDS: [&str; 4] = ["level", "event_name", "tags", "incident_id"];

/// What a record has in common with many others of its batch.
#[derive(PartialEq, Eq, Hash)]
struct Category {
    level: u8,
    event_name: &'static str,
    tags: Tags,
    incident_id: Option<RecordId>,
}

type Pair = (String, Template);

/// Writes for the records of one batch. The pairs that follow from a record's category are encoded once for each.
pub struct MetadataWriter<'a> {
    of_category: Vec<&'a Pair>,
    of_record: Vec<&'a Pair>,
    encoded: HashMap<Category, Vec<u8>>,
}

impl<'a> MetadataWriter<'a> {
    pub fn new(pairs: &'a [Pair]) -> Self {
        let (of_category, of_record) = pairs.iter().partition(|(_, template)| {
            template.is_constant() || CATEGORY_FIELDS.iter().any(|field| template.is_field(field))
        });
        Self { of_category, of_record, encoded: HashMap::default() }
    }

    #[inline]
    pub fn write(&mut self, record: Record<'_>, out: &mut Vec<u8>) {
        if record.has_typed_fields_intact() {
            let fields = record.fields;
            let category = Category {
                level: fields.level as u8,
                event_name: fields.event_name,
                tags: fields.tags,
                incident_id: fields.incident_stamp.map(|stamp| stamp.id),
            };
            out.extend_from_slice(self.encoded.entry(category).or_insert_with(|| {
                let mut encoded = Vec::with_capacity(192);
                write_pairs(&self.of_category, record, &mut encoded);
                encoded
            }));
        } else {
            write_pairs(&self.of_category, record, out);
        }
        write_pairs(&self.of_record, record, out);
    }
}

/// A pair without a value is left out.
#[inline]
fn write_pairs(pairs: &[&Pair], record: Record<'_>, out: &mut Vec<u8>) {
    for (name, template) in pairs {
        let before = out.len();
        let pair = Field::<2>::open(3, out);
        write_bytes(1, name.as_bytes(), out);
        let value = Field::<2>::open(2, out);
        if template.write(record, MAX_VALUE_BYTES, out) == 0 {
            out.truncate(before);
        } else {
            value.close(out);
            pair.close(out);
        }
    }
}
