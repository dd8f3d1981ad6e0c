//! The `filter` transform: keeps the records that pass every test it is given.

mod context;
mod grep;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::conditions::{AnyTag, Condition};
use crate::options::{Fault, Mention, Moment, Name, Options, Period, Window, Zone};
use crate::pipeline::{Flush, Transform};
use crate::record::{Batch, Clock, Level, Record, RecordType};
use context::Context;
use grep::Grep;

/// Keeps the records that pass every test it is given, and needs at least one test. The options are those behind the
/// command's flags, such as `--level` and `--where`.
///
/// No record is exempt, so add `|| record_type != "log"` to a condition to keep incident events. Put it after
/// `incidents`, which needs every line, and before transforms that edit or tag records, as edited records are slower
/// to test. What it drops is counted as `filtered` in the line that ends a run.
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
    /// From this time on: a time, a time of day on the log's first date, or a span back from the start of the run. Default: no limit.
    since: Option<Moment>,
    /// Up to and including this time. Default: no limit.
    until: Option<Moment>,
    /// The zone of `since` and `until` if they name none. Default: UTC.
    timezone: Option<Zone>,
    /// Only the lines of requests that took longer than this. Default: any record.
    slower_than: Option<Period>,
    /// Only records of this type. Default: any type.
    record_type: Option<RecordType>,
    /// Any of these regular expressions, in the line as it was logged or in any field. Default: any text.
    #[serde(default)]
    grep: Vec<String>,
    /// Only the lines and events of the incident whose id starts like this. Default: any record.
    incident: Option<String>,
    /// Also keeps this many lines of the same stream before and after each line that passes. The earlier lines come
    /// out with the match, so they can follow later lines of another stream. Default: 0.
    #[serde(default)]
    context: usize,
}

/// Rejects a `condition:` with no value, which is more likely a mistake than a wish to keep every record.
fn not_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Condition>, D::Error> {
    Condition::deserialize(deserializer).map(Some)
}

impl FilterOptions {
    fn has_test(&self) -> bool {
        let Self {
            condition,
            level,
            tags,
            since,
            until,
            timezone: _,
            slower_than,
            record_type,
            grep,
            incident,
            context: _,
        } = self;
        condition.is_some()
            || !grep.is_empty()
            || incident.is_some()
            || level.is_some()
            || !tags.is_empty()
            || since.or(*until).is_some()
            || slower_than.is_some()
            || record_type.is_some()
    }
}

impl Options<Box<dyn Transform>> for FilterOptions {
    fn check(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        let dated = |moment: Option<Moment>| {
            moment.filter(|it| !it.is_time_of_day()).map(|it| it.resolve(self.timezone.as_ref()))
        };
        if let [Some(since), Some(until)] = [self.since, self.until].map(dated)
            && until < since
        {
            faults.push(Fault::new(&["until"], format!("{until} is before the start of the range, {since}")));
        }
        faults.extend(Grep::new(&self.grep).err().map(|why| Fault::new(&["grep"], why)));
        let is_id = |id: &String| {
            (1..=32).contains(&id.len()) && id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
        };
        if !self.incident.iter().all(is_id) {
            faults.push(Fault::new(&["incident"], "expected an incident's id, or its first hex digits"));
        }
        if self.context > context::MAX_LINES {
            faults.push(Fault::new(&["context"], format!("this can be at most {}", context::MAX_LINES)));
        }
        if !self.has_test() {
            let advice = "it tests nothing; give `condition`, `grep`, `incident`, `level`, `tags`, `since`, `until`, `slower_than` or `record_type`";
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
        let grep =
            (!self.grep.is_empty()).then(|| Grep::new(&self.grep)).transpose().map_err(anyhow::Error::msg)?;
        let window =
            self.since.or(self.until).map(|_| Window::new(self.since, self.until, self.timezone.clone()));
        let context = (self.context > 0).then(|| Context::new(self.context));
        Ok(Box::new(Filter {
            tests: Tests { tags, grep, window, has_met_incident: false, options: *self },
            context,
        }))
    }
}

struct Filter {
    tests: Tests,
    context: Option<Context>,
}

struct Tests {
    options: FilterOptions,
    tags: Option<AnyTag>,
    grep: Option<Grep>,
    window: Option<Window>,
    has_met_incident: bool,
}

impl Tests {
    #[inline]
    fn pass(&mut self, record: Record<'_>) -> bool {
        let (fields, options) = (record.fields, &self.options);
        let is_of_incident = options.incident.as_ref().is_none_or(|start| {
            (fields.incident_stamp.is_some() || record.is_edited())
                && record.get("incident_id").is_some_and(|id| id.to_string().starts_with(start))
        });
        self.has_met_incident |= is_of_incident;
        self.window
            .as_mut()
            .is_none_or(|window| window.admits(fields.timestamp, fields.clock != Clock::Reading))
            && options.level.is_none_or(|level| fields.level >= level)
            && options.record_type.is_none_or(|wanted| fields.record_type == wanted)
            && self.tags.as_ref().is_none_or(|tags| tags.is_on(record) == Some(true))
            && options
                .slower_than
                .is_none_or(|Period(least)| fields.request.line.is_some() && fields.duration > Some(least))
            && is_of_incident
            && options.condition.as_ref().is_none_or(|condition| condition.matches(record))
            && self.grep.as_mut().is_none_or(|grep| grep.finds(record))
    }
}

impl Transform for Filter {
    fn apply(&mut self, batch: &mut Batch) {
        self.tests.grep.iter_mut().for_each(|grep| grep.start_batch(batch));
        match &mut self.context {
            Some(context) => *batch = context.select(batch, |record| self.tests.pass(record)),
            None => batch.retain(|record| self.tests.pass(record)),
        }
    }

    fn flush(&mut self, why: Flush<'_>) -> Batch {
        if let (Flush::End, Some(note)) = (why, self.tests.window.as_ref().and_then(Window::note)) {
            tracing::info!("{note}");
        }
        if let (Flush::End, Some(id), false) =
            (why, &self.tests.options.incident, self.tests.has_met_incident)
        {
            tracing::info!(
                "no incident's id starts with {id}; ids depend on which logs are read, so give the same as to `report`"
            );
        }
        Batch::default()
    }
}
