//! The `filter` transform: keeps the records that pass every test it is given.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::options::{Fault, Moment, Options, Period, Zone};
use crate::pipeline::Transform;
use crate::record::{Batch, Level, Record, RecordType, Tag, Tags, Timestamp};
use crate::wording;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FilterOptions {
    /// This level and above.
    level: Option<Level>,
    /// Any of these tags.
    #[serde(default)]
    tags: Vec<String>,
    /// From this time on: a time, or a span back from the start of the run.
    since: Option<Moment>,
    /// Up to and including this time.
    until: Option<Moment>,
    /// The zone of `since` and `until` if they name none. Default: UTC.
    timezone: Option<Zone>,
    /// Only the lines of requests that took longer than this.
    slower_than: Option<Period>,
    /// Only records of this type.
    record_type: Option<RecordType>,
}

impl FilterOptions {
    fn window(&self) -> [Option<Timestamp>; 2] {
        [self.since, self.until].map(|moment| moment.map(|moment| moment.resolve(self.timezone.as_ref())))
    }
}

impl Options<Box<dyn Transform>> for FilterOptions {
    fn check(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        for (index, tag) in self.tags.iter().enumerate().filter(|(_, tag)| Tag::named(tag).is_none()) {
            let hint = wording::suggestion(tag, Tag::ALL.iter().map(|tag| tag.name()));
            let hint = if hint.is_empty() { "; `etcdship explain` lists them" } else { &hint };
            faults.push(Fault::new(&["tags", &index.to_string()], format!("there is no tag `{tag}`{hint}")));
        }
        if let [Some(since), Some(until)] = self.window()
            && until < since
        {
            faults.push(Fault::new(&["until"], format!("{until} is before the start of the range, {since}")));
        }
        faults
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Transform>> {
        let tags = self.tags.iter().filter_map(|tag| Tag::named(tag)).collect();
        Ok(Box::new(Filter { tags, window: self.window(), options: *self }))
    }
}

struct Filter {
    options: FilterOptions,
    tags: Tags,
    window: [Option<Timestamp>; 2],
}

impl Filter {
    fn keeps(&self, record: Record<'_>) -> bool {
        let (fields, [since, until]) = (record.fields, self.window);
        self.options.level.is_none_or(|level| fields.level >= level)
            && self.options.record_type.is_none_or(|wanted| fields.record_type == wanted)
            && (self.tags.is_empty() || self.tags.overlaps(fields.tags))
            && since.is_none_or(|since| fields.timestamp >= since)
            && until.is_none_or(|until| fields.timestamp <= until)
            && self
                .options
                .slower_than
                .is_none_or(|Period(least)| fields.request.line.is_some() && fields.duration > Some(least))
    }
}

impl Transform for Filter {
    fn apply(&mut self, batch: &mut Batch) {
        batch.retain(|record| self.keeps(record));
    }
}
