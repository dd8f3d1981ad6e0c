//! The `sample` transform: keeps one record in `rate`, chosen by a hash so that every run keeps the same ones.

use schemars::JsonSchema;
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use super::exemptions::{self, Exemptions};
use crate::conditions::{Condition, FieldPath};
use crate::options::{Fault, Mention, Options};
use crate::pipeline::Transform;
use crate::record::{Batch, Record};

/// Keeps about one record in `rate`, chosen by a hash of `request_id`, or of `record_id` where there is none. The
/// lines of a request are therefore kept or dropped together, and a rerun, a restart or a second shipper keeps the
/// same records. For the same reason, two `sample` transforms in a row with the same rate keep what one would.
///
/// Put it after `incidents`, which needs every line and sets `request_id`. A `key_field` or an `exclude` that fits
/// only some lines of a request separates them from the others. etcd logs a failed request as a warning, which is not
/// exempt; `exclude: has(error_type)` keeps those.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SampleOptions {
    /// Keeps about one in this many. Required.
    rate: u64,
    /// The field whose value is hashed, so that each value is kept always or never. Records without it are sampled as
    /// usual. Default: none.
    key_field: Option<FieldPath>,
    /// Records for which this holds are all kept. Default: none.
    exclude: Option<Condition>,
    /// Whether to keep all lines of level `error` or above, and all records that are not log lines, such as incident
    /// events, gaps and summaries. Default: true.
    spare_important: Option<bool>,
}

impl Options<Box<dyn Transform>> for SampleOptions {
    fn check(&self) -> Vec<Fault> {
        let fault = || Fault::new(&["rate"], "must be more than zero; 10 keeps one record in ten");
        (self.rate == 0).then(fault).into_iter().collect()
    }

    fn mentions(&self) -> Vec<Mention> {
        exemptions::mentions(self.key_field.as_ref(), self.exclude.as_ref())
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Transform>> {
        let Self { rate, key_field, exclude, spare_important } = *self;
        Ok(Box::new(Sample {
            rate,
            key_field,
            exemptions: Exemptions { important: spare_important, exclude },
        }))
    }
}

struct Sample {
    rate: u64,
    key_field: Option<FieldPath>,
    exemptions: Exemptions,
}

impl Sample {
    fn hash(&self, record: Record<'_>) -> u64 {
        self.key_field.as_ref().and_then(|field| field.hash(record, 0)).unwrap_or_else(|| {
            xxh3_64(record.fields.request.id.unwrap_or(record.fields.record_id).hex().as_flattened())
        })
    }
}

impl Transform for Sample {
    fn apply(&mut self, batch: &mut Batch) {
        batch
            .retain(|record| self.hash(record).is_multiple_of(self.rate) || self.exemptions.includes(record));
    }
}
