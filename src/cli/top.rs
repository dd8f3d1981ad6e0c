//! `--top`: a ranking in place of records, in bounded memory.

use std::io::IsTerminal;

use foldhash::HashMap;
use futures_util::future::BoxFuture;

use super::args::Measure;
use crate::codecs::columns::{self, Columns};
use crate::codecs::{self, Format};
use crate::pipeline::{Sink, SinkInput};
use crate::record::{Record, RecordType, Value};
use crate::wording;

/// Limit: Different values that `--top` ranks. The lower half is forgotten, and a warning says how far the figures
/// can be off.
const MAX_GROUPS: usize = 100_000;
/// Limit: Bytes of values that `--top` holds. The lower half is forgotten, and a warning says how far the figures can
/// be off.
const MAX_BYTES: usize = 16 << 20;
/// Limit: Characters in a value that `--top` ranks. A longer value is shortened.
const MAX_VALUE_CHARACTERS: usize = 1024;
pub const MEASURES: [&str; 3] = ["count", "total_ms", "worst_ms"];

pub struct Top {
    pub fields: Vec<String>,
    /// Which of the fields and [`MEASURES`] to print.
    pub shown: Vec<String>,
    pub by: Measure,
    pub limit: usize,
    pub record_type: RecordType,
    pub format: Option<Format>,
}

struct Group {
    values: Vec<Value<'static>>,
    /// As in [`MEASURES`].
    measures: [f64; 3],
}

#[derive(Default)]
struct Ranking {
    groups: HashMap<String, Group>,
    bytes: usize,
    /// Once groups have been forgotten, the most by which any figure of the ranking can be too low.
    forgotten: Option<f64>,
}

impl Sink for Top {
    fn run(self: Box<Self>, mut input: SinkInput) -> BoxFuture<'static, anyhow::Result<()>> {
        Box::pin(async move {
            let mut ranking = Ranking::default();
            while let Some(delivery) = input.next().await {
                let records =
                    delivery.batch.iter().filter(|record| record.fields.record_type == self.record_type);
                records.for_each(|record| self.count(record, &mut ranking));
                input.counters().add_delivered(delivery.batch.len() as u64);
                delivery.ack.confirm();
            }
            if let Some(lacking) = ranking.forgotten {
                let measure = MEASURES[self.by as usize];
                tracing::warn!(
                    "there are too many values to count exactly: each `{measure}` may be too low by up to {lacking:.0}"
                );
            } else if ranking.groups.is_empty() {
                tracing::info!("no selected record has {}", wording::listed(self.fields.iter()));
            }
            anyhow::ensure!(
                super::print(&self.render(ranking)) == super::Status::Done,
                "the ranking was not written"
            );
            Ok(())
        })
    }
}

impl Top {
    fn count(&self, record: Record<'_>, ranking: &mut Ranking) {
        let Some(mut values) = self.fields.iter().map(|name| record.get(name)).collect::<Option<Vec<_>>>()
        else {
            return;
        };
        let millis = record.fields.duration.map_or(0.0, |duration| duration.as_nanos() as f64 / 1e6);
        // Each item of a list, such as each tag, is ranked on its own.
        match values
            .iter()
            .position(|value| matches!(value, Value::List(_)))
            .map(|at| (at, values[at].clone()))
        {
            Some((at, Value::List(items))) => {
                for item in items {
                    values[at] = Value::Text(item);
                    ranking.add(&values, millis, self.by);
                }
            }
            _ => ranking.add(&values, millis, self.by),
        }
    }

    fn render(&self, ranking: Ranking) -> String {
        let terminal = std::io::stdout().is_terminal();
        let format = self.format.unwrap_or(if terminal { Format::Pretty } else { Format::Json });
        let mut out = Vec::new();
        for (_, Group { values, measures: [count, total, worst] }) in
            ranking.sorted(self.by).into_iter().take(self.limit)
        {
            let [total, worst] = [total, worst].map(|millis| Value::Number((millis * 1e3).round() / 1e3));
            let names = self.fields.iter().map(String::as_str).chain(MEASURES);
            let row = Vec::from_iter(names.zip(values.into_iter().chain([
                Value::Integer(count as u64),
                total,
                worst,
            ])));
            let get = |name: &str| row.iter().find(|(own, _)| *own == name).map(|(_, value)| value.clone());
            codecs::write_fields(&self.shown, get, format, &mut out);
            out.push(b'\n');
        }
        let rows = String::from_utf8_lossy(&out);
        match format {
            Format::Pretty => {
                Columns::new(&self.shown, wording::terminal_width(), wording::wants_colour(terminal))
                    .align(&rows)
            }
            _ => crate::record::text::printable_json(&rows).into_owned(),
        }
    }
}

impl Ranking {
    fn add(&mut self, values: &[Value<'_>], millis: f64, by: Measure) {
        let cut = |value: &Value<'_>| match value {
            Value::Text(text) | Value::Json(text) if text.len() > MAX_VALUE_CHARACTERS => {
                Value::Text(wording::shortened(text, MAX_VALUE_CHARACTERS).into_owned().into())
            }
            other => other.clone().into_owned(),
        };
        let values = Vec::from_iter(values.iter().map(cut));
        let key = String::from_iter(values.iter().map(|value| format!("{value}{}", columns::SEPARATOR)));
        let [count, total, worst] = &mut self
            .groups
            .entry(key)
            .or_insert_with_key(|key| {
                self.bytes += 2 * key.len();
                Group { values, measures: [0.0; 3] }
            })
            .measures;
        (*count, *total, *worst) = (*count + 1.0, *total + millis, worst.max(millis));
        if self.groups.len() >= MAX_GROUPS || self.bytes >= MAX_BYTES {
            let (before, mut groups) = (self.forgotten.unwrap_or(0.0), std::mem::take(self).sorted(by));
            let highest_forgotten = groups[groups.len() / 2].1.measures[by as usize];
            groups.truncate(groups.len() / 2);
            let bytes = groups.iter().map(|(key, _)| 2 * key.len()).sum();
            *self = Self {
                groups: groups.into_iter().collect(),
                bytes,
                forgotten: Some(before + highest_forgotten),
            };
        }
    }

    /// The highest first, and equals by their values.
    fn sorted(self, by: Measure) -> Vec<(String, Group)> {
        let mut groups = Vec::from_iter(self.groups);
        groups.sort_by(|a, b| {
            b.1.measures[by as usize].total_cmp(&a.1.measures[by as usize]).then_with(|| a.0.cmp(&b.0))
        });
        groups
    }
}
