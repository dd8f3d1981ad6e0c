//! The `filter` transform: keeps the records that pass every test it is given.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::conditions::{AnyTag, Condition};
use crate::options::{Fault, Mention, Moment, Name, Options, Period, Zone};
use crate::pipeline::Transform;
use crate::record::{Batch, Level, Record, RecordType, Timestamp};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FilterOptions {
    /// Only records for which this holds. Default: any record.
    #[serde(default, deserialize_with = "not_empty")]
    condition: Option<Condition>,
    /// This level and above. Default: any level.
    level: Option<Level>,
    /// Any of these tags, which may come from a `tag` transform. Default: tagged or not.
    #[serde(default)]
    tags: Vec<String>,
    /// From this time on: a time, or a span back from the start of the run. Default: no limit.
    since: Option<Moment>,
    /// Up to and including this time. Default: no limit.
    until: Option<Moment>,
    /// The zone of `since` and `until` if they name none. Default: UTC.
    timezone: Option<Zone>,
    /// Only the lines of requests that took longer than this. Default: any record.
    slower_than: Option<Period>,
    /// Only records of this type. Default: any type.
    record_type: Option<RecordType>,
}

/// A key with nothing after it is a slip, and not a wish for every record.
fn not_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Condition>, D::Error> {
    Condition::deserialize(deserializer).map(Some)
}

impl FilterOptions {
    fn has_test(&self) -> bool {
        let Self { condition, level, tags, since, until, timezone: _, slower_than, record_type } = self;
        condition.is_some()
            || level.is_some()
            || !tags.is_empty()
            || since.or(*until).is_some()
            || slower_than.is_some()
            || record_type.is_some()
    }

    fn window(&self) -> [Option<Timestamp>; 2] {
        [self.since, self.until].map(|moment| moment.map(|moment| moment.resolve(self.timezone.as_ref())))
    }
}

impl Options<Box<dyn Transform>> for FilterOptions {
    fn check(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        if let [Some(since), Some(until)] = self.window()
            && until < since
        {
            faults.push(Fault::new(&["until"], format!("{until} is before the start of the range, {since}")));
        }
        if !self.has_test() {
            let advice = "it tests nothing; give `condition`, `level`, `tags`, `since`, `until`, `slower_than` or `record_type`";
            faults.push(Fault::new(&[], advice));
        }
        faults
    }

    fn removals(&self) -> Vec<Name> {
        Vec::from_iter(
            self.record_type.filter(|&kept| kept != RecordType::Incident).map(|_| Name::IncidentEvents),
        )
    }

    fn mentions(&self) -> Vec<Mention> {
        let tags = self.tags.iter().enumerate();
        let tags = tags.map(|(index, tag)| Name::Tag(tag.clone()).at(&["tags", &index.to_string()]));
        let events = (self.record_type == Some(RecordType::Incident))
            .then(|| Name::IncidentEvents.at(&["record_type"]));
        self.condition
            .iter()
            .flat_map(|condition| condition.mentions(&["condition"]))
            .chain(tags)
            .chain(events)
            .collect()
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Transform>> {
        let tags = (!self.tags.is_empty()).then(|| AnyTag::of(self.tags.clone()));
        Ok(Box::new(Filter { tags, window: self.window(), options: *self }))
    }
}

struct Filter {
    options: FilterOptions,
    tags: Option<AnyTag>,
    window: [Option<Timestamp>; 2],
}

impl Filter {
    fn keeps(&self, record: Record<'_>) -> bool {
        let (fields, [since, until]) = (record.fields, self.window);
        self.options.level.is_none_or(|level| fields.level >= level)
            && self.options.record_type.is_none_or(|wanted| fields.record_type == wanted)
            && self.tags.as_ref().is_none_or(|tags| tags.is_on(record) == Some(true))
            && since.is_none_or(|since| fields.timestamp >= since)
            && until.is_none_or(|until| fields.timestamp <= until)
            && self
                .options
                .slower_than
                .is_none_or(|Period(least)| fields.request.line.is_some() && fields.duration > Some(least))
            && self.options.condition.as_ref().is_none_or(|condition| condition.matches(record))
    }
}

impl Transform for Filter {
    fn apply(&mut self, batch: &mut Batch) {
        batch.retain(|record| self.keeps(record));
    }
}
