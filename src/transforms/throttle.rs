//! The `throttle` transform: passes up to `threshold` records in each window of event time.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::exemptions::{self, Exemptions};
use crate::conditions::{Condition, FieldPath};
use crate::options::{Fault, Mention, Options};
use crate::pipeline::{Keys, State, Transform};
use crate::record::{Batch, Record};
use crate::state::formats::THROTTLE;
use crate::warnings::WarningLimiter;

/// Limit: Windows for which a `throttle` keeps counts. The least recently used is forgotten, and a later record in
/// that window starts its count afresh.
///
/// Several are kept, as live streams are not merged by time, and one may be catching up.
const MAX_WINDOWS: usize = 4;
/// Limit: Values of `key_field` that a `throttle` counts in one window. Records with other values all pass, and one
/// warning says so.
const MAX_KEYS: usize = 4096;

/// Passes the first `threshold` records of each window, and drops the rest. Windows go by the records' own times and
/// start on multiples of `window_secs`, so an old file gives the same records however fast it is read.
///
/// Unlike in Vector, the allowance comes back all at once, so a burst across the edge of a window can pass twice the
/// threshold. The limit can fall between the lines of a request. Put it after `incidents`, which needs every line.
/// etcd logs a failed request as a warning, which is not exempt; `exclude: has(error_type)` passes those.
///
/// The counts are saved in the checkpoint. They survive a new `threshold`, and start afresh with a new `window_secs`
/// or `key_field`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ThrottleOptions {
    /// How many records pass in each window, for each key. Required.
    threshold: u64,
    /// The length of a window in seconds, by the records' own times. Required.
    window_secs: f64,
    /// Each value of this field has its own allowance, and records without it share one. Default: all
    /// records share one.
    key_field: Option<FieldPath>,
    /// Records for which this holds all pass, and are not counted. Default: none.
    exclude: Option<Condition>,
    /// Whether to pass, uncounted, all lines of level `error` or above, and all records that are not log lines, such
    /// as incident events, gaps and summaries. Default: true.
    spare_important: Option<bool>,
}

impl Options<Box<dyn Transform>> for ThrottleOptions {
    fn check(&self) -> Vec<Fault> {
        let faults = [
            (self.threshold == 0).then(|| Fault::new(&["threshold"], "must be more than zero")),
            (self.window_secs < 0.001).then(|| Fault::new(&["window_secs"], "must be at least 0.001")),
        ];
        faults.into_iter().flatten().collect()
    }

    fn mentions(&self) -> Vec<Mention> {
        exemptions::mentions(self.key_field.as_ref(), self.exclude.as_ref())
    }

    fn build(self: Box<Self>) -> anyhow::Result<Box<dyn Transform>> {
        let Self { threshold, window_secs, key_field, exclude, spare_important } = *self;
        let counts = Counts {
            window_micros: (window_secs * 1e6).round() as i64,
            key_field: key_field.as_ref().map(|field| field.as_str().to_owned()),
            windows: Vec::new(),
        };
        let exemptions = Exemptions { important: spare_important, exclude };
        Ok(Box::new(Throttle { threshold, key_field, exemptions, counts, warning: WarningLimiter::once() }))
    }
}

struct Throttle {
    threshold: u64,
    key_field: Option<FieldPath>,
    exemptions: Exemptions,
    counts: Counts,
    warning: WarningLimiter,
}

/// The saved state. It includes the options that the counts depend on, so that a change to them is detected.
#[derive(Serialize, Deserialize)]
struct Counts {
    window_micros: i64,
    key_field: Option<String>,
    /// The one that was used last comes first.
    windows: Vec<Window>,
}

#[derive(Serialize, Deserialize)]
struct Window {
    /// Counted from the Unix epoch.
    number: i64,
    /// By the hash of the key.
    passed: BTreeMap<u64, u64>,
}

impl Counts {
    fn window_of(&mut self, record: Record<'_>) -> &mut Window {
        let number = record.timestamp().micros() / self.window_micros;
        match self.windows.iter().position(|window| window.number == number) {
            Some(known) => self.windows[..=known].rotate_right(1),
            None => {
                self.windows.truncate(MAX_WINDOWS - 1);
                self.windows.insert(0, Window { number, passed: BTreeMap::new() });
            }
        }
        &mut self.windows[0]
    }
}

impl Throttle {
    fn admits(&mut self, record: Record<'_>) -> bool {
        let key = self.key_field.as_ref().and_then(|field| field.hash(record, 0)).unwrap_or_default();
        let passed = &mut self.counts.window_of(record).passed;
        // A record that cannot be counted is not known to be over the limit, so it passes.
        if passed.len() >= MAX_KEYS && !passed.contains_key(&key) {
            if self.warning.is_due() {
                let field = self.counts.key_field.as_deref().unwrap_or_default();
                tracing::warn!(
                    "`{field}` has more than {MAX_KEYS} values in one window; the others are not throttled"
                );
            }
            return true;
        }
        let passed = passed.entry(key).or_default();
        let has_room = *passed < self.threshold;
        *passed += u64::from(has_room);
        has_room
    }
}

impl Transform for Throttle {
    fn apply(&mut self, batch: &mut Batch) {
        batch.retain(|record| self.exemptions.includes(record) || self.admits(record));
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(self)
    }
}

impl State for Throttle {
    fn save(&self, keys: Keys<'_>) -> Option<serde_json::Value> {
        let Keys::All = keys else { return None };
        Some(THROTTLE.save(&self.counts))
    }

    fn load(&mut self, snapshot: &serde_json::Value) -> anyhow::Result<()> {
        let saved: Counts = THROTTLE.load(snapshot)?;
        if (saved.window_micros, &saved.key_field) == (self.counts.window_micros, &self.counts.key_field) {
            self.counts = saved;
        }
        Ok(())
    }
}
