//! A run's counters, which can be read while the driver is held up.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::{Reading, SinkCounters};
use crate::telemetry::MetricsSnapshot;
use crate::telemetry::metrics::{self, Metric};

#[derive(Default)]
pub struct RunMetrics(Mutex<Published>);

#[derive(Default)]
pub struct Published {
    pub(super) sinks: Vec<(String, Arc<SinkCounters>)>,
    /// As of the driver's last tick.
    pub(super) transforms: MetricsSnapshot,
    /// How many were applied and refused, and whether the last was refused.
    reloads: ([u64; 2], bool),
}

impl RunMetrics {
    pub(super) fn published(&self) -> MutexGuard<'_, Published> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_reload(&self, was_refused: bool) {
        let (counts, last) = &mut self.published().reloads;
        (counts[usize::from(was_refused)], *last) = (counts[usize::from(was_refused)] + 1, was_refused);
    }

    pub fn read(&self, reading: &Reading) -> MetricsSnapshot {
        let published = self.published();
        let (mut readings, ([applied, refused], is_stale)) =
            (published.transforms.clone(), published.reloads);
        let mut add = |name: &str, metric: &'static Metric, value: f64| {
            readings.samples.push(metric.sample(&[name], value))
        };
        let count = |counter: &AtomicU64| counter.load(Relaxed) as f64;
        for (name, source) in reading.sources() {
            add(&name, metrics::SOURCE_RECORDS, count(&source.records));
            add(&name, metrics::SOURCE_BYTES, count(&source.bytes_read));
            add(&name, metrics::SOURCE_ERRORS, source.failures() as f64 + count(&source.refusals));
            add(&name, metrics::SOURCE_DAMAGED, count(&source.damaged));
            add(&name, metrics::SOURCE_GAPS, count(&source.gaps));
            add(&name, metrics::SOURCE_LAG_BYTES, count(&source.lag_bytes));
            add(&name, metrics::SOURCE_LAG_MESSAGES, count(&source.lag_messages));
        }
        for (name, sink) in &published.sinks {
            add(name, metrics::SINK_RECEIVED, count(&sink.given));
            add(name, metrics::SINK_DELIVERED, count(&sink.delivered));
            add(name, metrics::SINK_REJECTED, count(&sink.rejected));
            add(name, metrics::SINK_DROPPED, count(&sink.dropped));
            add(name, metrics::SINK_BYTES, count(&sink.bytes));
            add(name, metrics::SINK_ERRORS, count(&sink.errors));
            add(name, metrics::SINK_RETRIES, count(&sink.retries));
            add(name, metrics::SINK_UP, f64::from(!sink.is_down()));
            add(name, metrics::SINK_BLOCKING, f64::from(sink.is_blocking.load(Relaxed)));
            add(name, metrics::SINK_PENDING, sink.pending() as f64);
            add(name, metrics::SINK_LAG, sink.lag().as_secs_f64());
            if count(&sink.buffer_max_bytes) > 0.0 {
                add(name, metrics::BUFFER_BYTES, count(&sink.buffer_bytes));
                add(name, metrics::BUFFER_MAX_BYTES, count(&sink.buffer_max_bytes));
            }
        }
        add("applied", metrics::RELOADS, applied as f64);
        add("refused", metrics::RELOADS, refused as f64);
        add("", metrics::CONFIG_CURRENT, f64::from(!is_stale));
        add(env!("CARGO_PKG_VERSION"), metrics::BUILD_INFO, 1.0);
        readings
    }
}
